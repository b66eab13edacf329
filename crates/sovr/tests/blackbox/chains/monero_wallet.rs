//! What is particular to Monero: a second signer behind a login, and coins that lock.

mod ending;
mod restoring;

use serde_json::{Value, json};
use sovr_testkit::monero::{FEE, Fault, PASSWORD, USER};
use sovr_testkit::{Client, MockWalletRpc, TestHome};

use crate::support::{SEND, STATUS, assert_mentions, empty_home, request_approval, text, with};

const URL_VAR: &str = "SOVR_XMR_WALLET_RPC_URL";
const PAYEE: &str = "43SMrTtLZsyZL81653f6b3BWpU5u6XZ2SRdAaM1MxLCGDcTq6mKi9D11ZgN2hbmCdS9j66xu8Wz3J9wgiwkYssLnEK44756";
const XMR: u64 = 1_000_000_000_000;
const POLICY: &str = "\
spending:
  per_tx_max: { xmr: 0.5 }
  daily_max: { xmr: 2 }
  require_human_above: { xmr: 0.3 }
";

/// An identity whose wallet is set up and holds one coin of 1 XMR.
struct Funded {
    agent: Client,
    home: TestHome,
    rpc: MockWalletRpc,
    address: String,
}

impl Funded {
    fn new() -> Self {
        let (mut home, rpc) = (empty_home(), MockWalletRpc::start());
        home.set_env(URL_VAR, rpc.url());
        home.write_policy(&home.init("alice"), POLICY);
        let address = text(&home.json(&["xmr", "setup"])["address"]).to_owned();
        rpc.fund(&address, XMR);
        Self { agent: home.mcp().start(), home, rpc, address }
    }

    fn balance(&mut self) -> Value {
        self.agent.call("sovr_wallet_balance", xmr()).ok()
    }
}

fn xmr() -> Value {
    json!({"chain": "xmr"})
}

fn payment(amount: &str) -> Value {
    json!({"chain": "xmr", "to": PAYEE, "amount": amount})
}

#[track_caller]
fn assert_no_file_holds(home: &TestHome, secret: &str) {
    for (path, bytes) in home.files() {
        assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{}", path.display());
    }
}

#[test]
fn without_a_wallet_rpc_there_is_an_address_and_a_next_step_but_no_strike() {
    let mut home = empty_home();
    home.set_env("SOVR_BTC_NETWORK", "regtest");
    home.init("alice");
    let mut agent = home.mcp().start();
    let addresses = agent.call("sovr_wallet_addresses", json!({})).ok();
    assert_eq!(addresses["xmr"]["network"], "mainnet");
    assert_eq!(text(&addresses["xmr"]["address"]).len(), 95);
    assert_mentions(&agent.call("sovr_wallet_balance", xmr()).refused("NOT_CONFIGURED"), URL_VAR);
    for _ in 0..12 {
        assert_mentions(
            &agent.call(SEND, payment("9")).refused("NOT_CONFIGURED"),
            "sovr xmr setup",
        );
    }
    assert!(!agent.call(STATUS, json!({})).ok()["warnings"].to_string().contains("xmr"));
    assert!(!agent.close().stderr.contains("Monero"));
}

#[test]
fn setup_hands_the_key_over_once_and_never_shows_it() {
    let (mut home, rpc) = (empty_home(), MockWalletRpc::start());
    let identity = home.init("alice");
    home.set_env(URL_VAR, rpc.url());
    let refusal = home.mcp().start().call("sovr_wallet_balance", xmr()).refused("NOT_CONFIGURED");
    assert_mentions(&refusal, "sovr xmr setup");

    let ran = home.run(&["xmr", "setup", "--restore-height", "3100000"]);
    assert_eq!((ran.code, rpc.created_with("restore_height")), (Some(0), json!(3_100_000)));
    for secret in ["spendkey", "viewkey", "password"].map(|name| rpc.created_with(name)) {
        assert!(!ran.stdout.contains(text(&secret)) && !ran.stderr.contains(text(&secret)));
        assert_no_file_holds(&home, text(&secret));
    }
    assert_no_file_holds(&home, PASSWORD);
    let log = std::fs::read_to_string(home.file(&identity, "audit.jsonl")).unwrap();
    assert_mentions(&log, "owner.xmr_key_exported");

    rpc.close_wallet();
    rpc.inject(Fault::NoLogin);
    assert_mentions(&home.ok(&["xmr", "setup"]), "--rpc-login");
    assert_eq!(rpc.calls("generate_from_keys"), 1);
}

#[test]
fn the_login_comes_from_the_file_or_variables_and_a_wrong_one_is_named() {
    let Funded { mut home, rpc, .. } = Funded::new();
    let identity = text(&home.mcp().start().call(STATUS, json!({})).ok()["address"]).to_owned();
    let balance = |home: &TestHome| home.mcp().start().call("sovr_wallet_balance", xmr());
    home.set_env(URL_VAR, rpc.url_without_login());
    assert_mentions(&balance(&home).refused("NOT_CONFIGURED"), "needs a login");

    let settings = json!({"xmr": {"walletRpcUser": USER, "walletRpcPassword": PASSWORD}});
    std::fs::write(home.file(&identity, "sovr-wallet.json"), settings.to_string()).unwrap();
    assert_eq!(balance(&home).ok()["confirmed"], "1");

    home.set_env("SOVR_XMR_WALLET_RPC_USER", USER);
    home.set_env("SOVR_XMR_WALLET_RPC_PASSWORD", "wrong");
    assert_mentions(&balance(&home).refused("NOT_CONFIGURED"), "refused the login");
}

#[test]
fn change_is_locked_and_a_refusal_says_for_how_long() {
    let mut it = Funded::new();
    let paid = it.agent.call(SEND, payment("0.25")).ok();
    assert_eq!((text(&paid["state"]), text(&paid["fee"])), ("submitted", "0.00003"));
    assert_eq!(it.balance()["unconfirmed"], "0.74997");
    it.rpc.mine();
    let balance = it.balance();
    assert_eq!([&balance["confirmed"], &balance["locked"]], ["0.74997"; 2]);
    assert_eq!(balance["blocksToUnlock"], 9);
    let refusal = it.agent.call(SEND, payment("0.1")).refused("INSUFFICIENT_FUNDS");
    assert_mentions(&refusal, "0.74997 XMR is locked for 9 more blocks");

    let history = it.agent.call("sovr_payment_history", xmr()).ok();
    assert_eq!(history["xmr"]["records"][0]["counterparty"], PAYEE);
    assert_eq!(history["xmr"]["records"][1]["direction"], "in");
    assert_no_file_holds(&it.home, &it.rpc.accepted()[0].metadata);
}

#[test]
fn an_approved_payment_is_prepared_again() {
    let mut it = Funded::new();
    it.rpc.fund(&it.address, XMR);
    let id = request_approval(&mut it.agent, payment("0.4"));
    // This takes the coin that the first preparation had picked.
    it.agent.call(SEND, payment("0.1")).ok();
    it.home.ok(&["approve", &id]);
    let paid = it.agent.call(SEND, with(payment("0.4"), "approvalId", id)).ok();
    assert_eq!((text(&paid["state"]), it.rpc.paid_to(PAYEE)), ("submitted", XMR / 2));
}

#[test]
fn an_unknown_payment_is_never_prepared_twice_and_keeps_its_coins() {
    for fault in [Fault::RejectButKeep, Fault::RejectBroadcast] {
        let mut it = Funded::new();
        it.rpc.fund(&it.address, XMR);
        it.rpc.inject(fault);
        let first = it.agent.call(SEND, payment("0.1")).ok();
        assert_eq!(first["state"], "unknown");
        assert_eq!(it.agent.call(SEND, payment("0.1")).ok()["txid"], first["txid"]);
        assert_mentions(
            &it.agent.call(SEND, payment("0.2")).refused("UNAVAILABLE"),
            text(&first["txid"]),
        );
        assert_eq!(it.balance()["unconfirmedBase"], (XMR - XMR / 10 - FEE).to_string());
        assert_eq!(it.rpc.calls("transfer"), 1);

        it.rpc.heal();
        assert_eq!(it.agent.call(SEND, payment("0.2")).ok()["state"], "submitted");
        assert_eq!(it.rpc.paid_to(PAYEE), 3 * XMR / 10);
    }
}

#[test]
fn a_payment_that_the_wallet_calls_failed_still_stands() {
    let mut it = Funded::new();
    let order = with(payment("0.1"), "idempotencyKey", "one");
    it.agent.call(SEND, order.clone()).ok();
    it.rpc.inject(Fault::PendingFailed);
    assert_eq!(it.agent.call(SEND, order.clone()).ok()["state"], "submitted");
    it.agent.call(SEND, payment("0.2")).refused("UNAVAILABLE");
    it.rpc.mine();
    assert_eq!(it.agent.call(SEND, order).ok()["state"], "confirmed");
    assert_eq!(it.rpc.calls("transfer"), 1);
}

#[test]
fn a_memo_another_wallet_or_another_payment_is_never_relayed() {
    let mut it = Funded::new();
    it.agent.call(SEND, with(payment("0.1"), "memo", "rent")).refused("INVALID_INPUT");
    for (fault, code) in [
        (Fault::OtherWallet, "NOT_CONFIGURED"),
        (Fault::AlteredAmount, "UNAVAILABLE"),
        (Fault::AlteredRecipient, "UNAVAILABLE"),
        (Fault::NoDaemon, "UNAVAILABLE"),
    ] {
        it.rpc.inject(fault);
        it.agent.call(SEND, payment("0.1")).refused(code);
        it.rpc.heal();
    }
    it.rpc.set_fee(XMR / 10);
    it.agent.call(SEND, payment("0.1")).refused("POLICY_DENIED");
    assert_eq!(it.rpc.calls("relay_tx"), 0);

    it.rpc.inject(Fault::OtherWallet);
    it.agent.call("sovr_wallet_balance", xmr()).refused("NOT_CONFIGURED");
    assert_eq!(it.home.run(&["xmr", "setup"]).code, Some(1));
}

#[test]
fn each_invoice_has_a_subaddress_and_a_time_lock_settles_nothing() {
    let mut it = Funded::new();
    let bill = with(xmr(), "amount", "0.1");
    let invoices = [(); 2].map(|()| it.agent.call("sovr_invoice_create", bill.clone()).ok());
    it.rpc.fund_unconfirmed(text(&invoices[0]["address"]), XMR / 10, 0);
    it.rpc.fund_unconfirmed(text(&invoices[1]["address"]), XMR / 10, 5_000_000);
    let mut settled = || {
        invoices.each_ref().map(|invoice| {
            let id = json!({"invoiceId": invoice["invoiceId"]});
            it.agent.call("sovr_invoice_status", id).ok()["settled"] == true
        })
    };
    assert_eq!(settled(), [false, false]);
    it.rpc.mine();
    assert_eq!(settled(), [true, false]);

    it.rpc.inject(Fault::OtherSubaddress);
    assert_mentions(&it.agent.call("sovr_invoice_create", bill).refused("UNAVAILABLE"), "not ours");
}

#[test]
fn parallel_calls_share_a_connection_and_reopen_the_wallet() {
    let mut it = Funded::new();
    it.rpc.close_wallet();
    let before = it.rpc.connections();
    for ticket in [(); 20].map(|()| it.agent.begin("sovr_wallet_balance", xmr())) {
        assert_eq!(it.agent.finish(ticket).ok()["confirmed"], "1");
    }
    // The client may open a spare while the last connection is on its way back to the pool.
    assert!(it.rpc.connections() - before < 20);
}
