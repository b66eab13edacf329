//! What the two owners do.

use std::fs;
use std::path::Path;

use serde_json::json;
use sovr_core::Amount;
use sovr_home::FileLock;
use sovr_testkit::Ran;

use super::order::Kind;
use super::run::Run;
use super::setup::{BUYER, SELLER};
use crate::simulation::Node;

#[derive(Debug, Clone, Copy)]
pub struct Caps {
    pub per_tx_max: u64,
    pub fee_max: u64,
}

impl Caps {
    pub fn generous<N: Node>() -> Self {
        Self { per_tx_max: 1000 * N::SMALL, fee_max: 1000 * N::FEE }
    }
}

impl<N: Node> Run<'_, N> {
    pub fn owner_sends(&mut self) {
        let earlier =
            self.orders.iter().rposition(|it| it.repeatable && matches!(it.kind, Kind::ByOwner));
        let order = earlier.filter(|_| self.scenario.one_in(3)).unwrap_or_else(|| {
            let amount = self.new_amount();
            self.add_order(Kind::ByOwner, amount)
        });
        self.orders[order].permitted = true;
        self.send(&N::CHAIN.unit.format(Amount::from(self.orders[order].amount)));
    }

    pub fn send(&mut self, amount: &str) -> Ran {
        let to = ["--chain", N::CHAIN.name, "--to", N::PAYEE];
        self.command(&[&["--json", "send", "--amount", amount, "--yes"], &to[..]].concat())
    }

    /// Bumps or cancels a payment that is in no block, as far as the ledger knows.
    pub fn owner_amends(&mut self) {
        if self.node.payments().len() == self.node.mined().len() {
            self.buyer_pays();
        }
        if !N::REPLACES || self.scenario.rng.bool() {
            self.evict();
        }
        let mut open = self.ledger();
        open.retain(|it| {
            it.end.is_none() && !it.is_purchase() && it.steps.last().unwrap() != "mined"
        });
        let chosen =
            if self.scenario.one_in(4) { self.scenario.rng.choice(open) } else { open.pop() };
        let Some(payment) = chosen else { return };
        let cancels = !N::REPLACES || self.scenario.rng.bool();
        // An owner who cancels and sends again means a new payment.
        for order in self.orders.iter_mut().filter(|order| order.is_paid_by(&payment)) {
            order.repeatable &= !(cancels && matches!(order.kind, Kind::ByOwner));
        }
        self.command(&["payment", if cancels { "cancel" } else { "bump" }, &payment.id, "--yes"]);
    }

    pub fn owner_freezes(&mut self) {
        if self.is_frozen {
            return self.unfreeze();
        }
        self.parties[BUYER].home.ok(&["freeze"]);
        self.check_signatures();
        self.is_frozen = true;
        // Its keys are gone, and with them the means to keep an answer.
        let purchases = self.orders.iter_mut().filter_map(|order| order.purchase());
        purchases.filter(|it| !it.under_way.is_empty()).for_each(|it| it.excuse = Some("frozen"));
        self.scenario.count("freezes");
        self.scenario.note("the buyer is frozen".to_owned());
    }

    pub fn unfreeze(&mut self) {
        self.stop_all(BUYER);
        self.check_signatures();
        self.parties[BUYER].home.ok(&["unfreeze"]);
        self.is_frozen = false;
        self.scenario.note("the buyer is not frozen".to_owned());
    }

    pub fn owner_changes_caps(&mut self) {
        let generous = Caps::generous::<N>();
        let caps = match self.scenario.rng.u8(..4) {
            0 => generous,
            1 => Caps { per_tx_max: 2 * N::SMALL, ..generous },
            _ => Caps { fee_max: self.scenario.rng.u64(1..5) * N::FEE, ..generous },
        };
        self.set_caps(caps);
    }

    pub fn set_caps(&mut self, caps: Caps) {
        // So that each signature falls on one side of the change.
        let _commits = FileLock::acquire(&self.parties[BUYER].file("commit.lock")).unwrap();
        self.check_signatures();
        self.caps = caps;
        self.write_policy();
        self.scenario.note(format!("the buyer has {caps:?}"));
    }

    pub fn write_policy(&self) {
        let (Caps { per_tx_max, fee_max }, chain) = (self.caps, N::CHAIN.name);
        let amount = |base| json!({ chain: N::CHAIN.unit.format(Amount::from(base)) });
        let fee = |base| json!({ chain: N::CHAIN.fee_unit.format(Amount::from(base)) });
        let spending = json!({
            "per_tx_max": amount(per_tx_max), "daily_max": amount(Self::FUNDS),
            "fee_max": fee(fee_max), "daily_fee_max": fee(100_000 * N::FEE),
            "sellers": Vec::from_iter(self.node.evm().map(|evm| format!("{}/shop", evm.url()))),
        });
        let buyer = &self.parties[BUYER];
        buyer.home.write_policy(&buyer.identity, &json!({ "spending": spending }).to_string());
    }

    pub fn buyer_backs_up_or_restores(&mut self) {
        if self.backs_up(BUYER) {
            return;
        }
        self.stop_all(BUYER);
        self.check_signatures();
        // No wallet can know of a payment that is in neither its ledger nor the node's answers.
        if self.may_hide {
            self.heal();
            self.node.confirm();
            self.evict();
            self.may_hide = false;
        }
        self.lost.extend(self.ledger());
        self.restore(BUYER);
        self.is_frozen = self.parties[BUYER].file("FREEZE.json").exists();
        self.write_policy();
        for order in &mut self.orders {
            order.repeatable &= order.invoice().is_some();
            if let Some(purchase) = order.purchase() {
                purchase.excuse = Some("its home was lost");
            }
        }
        let is_at_rest = self.node.payments().len() == self.node.mined().len()
            && self.ledger().iter().all(|payment| payment.end.is_some());
        if is_at_rest && !self.is_frozen {
            self.check_first_balance(BUYER);
        }
        let paid = self.orders.iter().rposition(|order| order.repeatable && order.permitted);
        paid.map(|order| self.pay(order));
    }

    pub fn seller_backs_up_or_restores(&mut self) {
        let backs_up = self.backs_up(SELLER);
        if !backs_up {
            self.stop_all(SELLER);
            self.restore(SELLER);
            self.seller_restores += 1;
        }
        let has_archive = Path::new(&self.parties[SELLER].archive()).exists();
        for order in &mut self.orders {
            if let Kind::Invoice(invoice) = &mut order.kind {
                invoice.is_backed_up |= backs_up && !invoice.is_lost;
                invoice.is_lost |= !(invoice.is_backed_up && has_archive);
            }
        }
        if !backs_up {
            self.check_first_balance(SELLER);
        }
    }

    /// Mostly, if there is no archive yet.
    fn backs_up(&mut self, party: usize) -> bool {
        let party = &self.parties[party];
        let is_due = !Path::new(&party.archive()).exists() && !self.scenario.one_in(3);
        if is_due {
            party.home.ok(&["backup", "--out", &party.archive()]);
            self.scenario.note(format!("{} is backed up", party.name));
        }
        is_due
    }

    /// Loses a home, and brings its identity back: from its archive if it has one.
    fn restore(&mut self, party: usize) {
        let party = &self.parties[party];
        fs::remove_dir_all(party.home.path()).unwrap();
        let mut command = party.home.command("sovr");
        command.args(["restore", "--name", party.name, "--custody", "env"]);
        let has_archive = Path::new(&party.archive()).exists();
        if has_archive {
            command.args(["--from", &party.archive()]);
        }
        let ran = Ran::of(&mut command, &party.words);
        assert_eq!(ran.code, Some(0), "{ran:?}");
        self.scenario.count(if has_archive {
            "restores from an archive"
        } else {
            "restores from words"
        });
        self.scenario.note(format!("{} is restored, from an archive: {has_archive}", party.name));
    }

    pub fn command(&mut self, args: &[&str]) -> Ran {
        let disk_fault =
            self.scenario.disk_fault(8).filter(|_| self.has_bad_disks && !self.is_ending);
        self.scenario.command(&self.parties[BUYER].home, args, disk_fault)
    }
}
