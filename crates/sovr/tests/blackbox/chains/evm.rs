//! USDC on the EVM stand-in, and what only that chain does.

mod invoices;
mod logs;
mod networks;
mod payments;

use serde_json::{Value, json};
use sovr_testkit::{Client, MockEvm, TestHome};

use crate::support::chains::{Payer, StandIn};
use crate::support::{empty_home, text};

type Alice = Payer<MockEvm>;

/// Bob, in a home of his own that shares only the node.
struct Seller {
    client: Client,
    home: TestHome,
    address: String,
}

impl Seller {
    fn on(node: &MockEvm) -> Self {
        let mut home = empty_home();
        node.enrol(&mut home, "bob");
        let mut client = home.mcp().start();
        let addresses = client.call("sovr_wallet_addresses", json!({})).ok();
        Self { client, home, address: text(&addresses["usdc"]["address"]).to_owned() }
    }

    fn bill(&mut self, amount: &str) -> Value {
        self.client.call("sovr_invoice_create", json!({ "chain": "usdc", "amount": amount })).ok()
    }

    fn status(&mut self, invoice: &Value) -> Value {
        self.client.call("sovr_invoice_status", json!({ "invoiceId": invoice["invoiceId"] })).ok()
    }

    fn state(&mut self, invoice: &Value) -> String {
        text(&self.status(invoice)["state"]).to_owned()
    }

    fn history(&mut self) -> Value {
        self.client.call("sovr_payment_history", json!({ "chain": "usdc" })).ok()["usdc"].take()
    }

    /// Time passes for him and the chain alike.
    fn wait(&self, node: &MockEvm, seconds: u64) {
        node.chain().age(seconds);
        let ms = node.chain().extra_seconds.cast_signed() * 1000;
        self.home.shift_clocks(ms, ms);
    }
}

fn pay(buyer: &mut Client, invoice: &Value) -> Value {
    buyer.call("sovr_invoice_pay", json!({ "invoice": invoice["invoice"] })).ok()
}

/// Gives what replaces the identity with an archive of its present state. Stop its servers first.
fn back_up(home: &mut TestHome) -> impl Fn(&TestHome) + use<> {
    home.set_env("SOVR_BACKUP_PASSPHRASE", "an archive's own passphrase");
    let file = home.scratch("archive").to_string_lossy().into_owned();
    home.ok(&["backup", "--out", &file]);
    move |home| {
        std::fs::remove_dir_all(home.path().join("identities")).unwrap();
        home.ok(&["restore", "--from", &file]);
    }
}
