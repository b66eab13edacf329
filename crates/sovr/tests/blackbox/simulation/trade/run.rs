//! One seed's run: its steps, and the servers that they need.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;
use sovr_testkit::{Outcome, Ticket};

use super::order::{Kind, Order};
use super::owner::Caps;
use super::setup::{BUYER, Party, SELLER};
use crate::simulation::ledger::{self, Payment};
use crate::simulation::server::Server;
use crate::simulation::{Node, Scenario};

const STEPS: usize = 9;
/// A run has only some kinds of fault, so that each of them comes often enough to meet the others.
const FAULTS_A_RUN: usize = 3;
/// The buyer's servers come before it.
pub const SELLERS_SERVER: usize = 2;

pub struct Run<'a, N> {
    pub scenario: &'a mut Scenario,
    pub parties: &'a [Party; 2],
    pub node: N,
    /// Started when they are needed.
    pub servers: [Option<Server>; 3],
    pub orders: Vec<Order>,
    pub caps: Caps,
    pub is_frozen: bool,
    /// Whether the node answers truly, and knows every block.
    pub is_node_sound: bool,
    /// Whether the node may hold a payment that it denies having.
    pub may_hide: bool,
    pub has_bad_disks: bool,
    /// Whether the faults are over.
    pub is_ending: bool,
    pub elapsed_ms: i64,
    /// What strangers have sent to the seller.
    pub gifts: u64,
    pub seller_restores: usize,
    /// The buyer's ledgers, as they were when their homes were lost.
    pub lost: Vec<Payment>,
    /// The versions that have been held against the rules of their time.
    pub judged: BTreeSet<String>,
    amounts: u64,
    /// The ledger's last text, and its payments.
    read: RefCell<(Vec<u8>, Vec<Payment>)>,
}

impl<'a, N: Node> Run<'a, N> {
    pub const FUNDS: u64 = 1000 * N::SMALL;

    pub fn play(parties: &'a mut [Party; 2], scenario: &'a mut Scenario) {
        let node = N::start();
        node.age(0);
        node.connect(&mut parties[BUYER].home);
        node.connect_payee(&mut parties[SELLER].home);
        parties.iter().for_each(|party| node.prepare(&party.home, party.name));
        // With several coins, payments need not depend on each other.
        let coins = scenario.rng.u64(1..3);
        (0..coins).for_each(|_| node.fund(&parties[BUYER].wallet, Self::FUNDS / coins));
        node.finalise();

        let mut run = Self {
            has_bad_disks: scenario.one_in(3),
            scenario,
            parties,
            node,
            servers: Default::default(),
            orders: Vec::new(),
            caps: Caps::generous::<N>(),
            is_frozen: false,
            is_node_sound: true,
            may_hide: false,
            is_ending: false,
            elapsed_ms: 0,
            gifts: 0,
            seller_restores: 0,
            lost: Vec::new(),
            judged: BTreeSet::new(),
            amounts: 0,
            read: RefCell::default(),
        };
        run.write_policy();
        let faults = run.pick_faults();
        for _ in 0..STEPS {
            match run.scenario.rng.u8(..20) {
                _ if run.orders.is_empty() => run.buyer_pays(),
                0..3 => run.buyer_pays(),
                3..5 => run.block_comes(),
                5 => run.round(),
                6..8 => run.seller_looks(),
                _ => faults[run.scenario.rng.usize(..faults.len())](&mut run),
            }
            if !run.is_node_sound && run.scenario.one_in(3) {
                run.heal();
            }
        }
        run.end();
    }

    fn pick_faults(&mut self) -> Vec<fn(&mut Self)> {
        let mut faults: Vec<fn(&mut Self)> = vec![
            Self::node_misbehaves,
            Self::node_evicts,
            Self::node_reorganises,
            Self::node_prunes,
            Self::fees_change,
            Self::fees_change,
            Self::time_passes,
            Self::call_is_cancelled_in_time,
            Self::call_is_interrupted,
            Self::power_fails,
            Self::owner_sends,
            Self::owner_amends,
            Self::owner_amends,
            Self::owner_freezes,
            Self::owner_changes_caps,
            Self::buyer_backs_up_or_restores,
            Self::buyer_backs_up_or_restores,
            Self::seller_backs_up_or_restores,
        ];
        self.scenario.rng.shuffle(&mut faults);
        faults.truncate(FAULTS_A_RUN);
        if self.node.evm().is_some() {
            faults.push(if self.scenario.one_in(3) {
                Self::gas_changes
            } else {
                Self::shop_changes
            });
        }
        faults
    }

    pub fn server(&mut self, slot: usize) -> &mut Server {
        if self.servers[slot].is_none() {
            let disk_fault =
                self.scenario.disk_fault(48).filter(|_| self.has_bad_disks && !self.is_ending);
            let party = &self.parties[if slot == SELLERS_SERVER { SELLER } else { BUYER }];
            self.scenario.note(format!("server {slot} starts with {disk_fault:?}"));
            self.servers[slot] = Some(Server::start(&party.home, party.name, slot, disk_fault));
        }
        self.servers[slot].as_mut().unwrap()
    }

    pub fn begin(&mut self, slot: usize, tool: &str, arguments: Value) -> Ticket {
        let ticket = self.server(slot).client.begin(tool, arguments.clone());
        self.scenario.note(format!("server {slot} is asked {tool} {:.200}", arguments.to_string()));
        ticket
    }

    /// `None` if the server has died.
    pub fn finish(&mut self, slot: usize, ticket: Ticket) -> Option<Outcome> {
        let outcome = self.servers[slot].as_mut()?.client.try_finish(ticket);
        let said = outcome.as_ref().map_or("nothing".to_owned(), |it| it.body.to_string());
        self.scenario.note(format!("server {slot} says {said:.700}"));
        match outcome.as_ref().map(|outcome| outcome.body["code"].as_str()) {
            Some(Some("CORRUPT")) => panic!("a fault left damage behind"),
            Some(Some("LOCKED")) => self.stop(slot),
            Some(_) => {}
            None => {
                self.scenario.count("deaths");
                self.stop(slot);
            }
        }
        outcome
    }

    pub fn call(&mut self, slot: usize, tool: &str, arguments: Value) -> Option<Outcome> {
        let ticket = self.begin(slot, tool, arguments);
        self.finish(slot, ticket)
    }

    /// The buyer's first server follows its payments.
    pub fn round(&mut self) {
        if self.is_frozen {
            return;
        }
        let is_new = self.servers[0].is_none();
        if !(if is_new { self.server(0).await_round() } else { self.server(0).run_round() }) {
            self.stop(0);
        }
        let latest = |it: &Payment| format!("{:.6} {}", it.id, it.steps.last().unwrap());
        self.scenario
            .note(format!("a round leaves {:?}", Vec::from_iter(self.ledger().iter().map(latest))));
    }

    /// With SIGKILL.
    pub fn stop(&mut self, slot: usize) {
        if self.servers[slot].take().is_none() {
            return;
        }
        self.scenario.note(format!("server {slot} is gone"));
        for at in 0..self.orders.len() {
            if self.orders[at].purchase().is_some_and(|it| it.under_way.remove(&slot))
                && !self.is_recorded_as_delivered(at)
            {
                self.orders[at].purchase().unwrap().excuse = Some("killed while it waited");
            }
        }
    }

    pub fn stop_all(&mut self, party: usize) {
        let slots = if party == BUYER { 0..SELLERS_SERVER } else { SELLERS_SERVER..3 };
        slots.for_each(|slot| self.stop(slot));
    }

    pub fn add_order(&mut self, kind: Kind, amount: u64) -> usize {
        let name = format!("order-{:02}", self.orders.len());
        self.orders.push(Order::new(kind, name, amount));
        self.orders.len() - 1
    }

    /// One that has not come up before.
    pub fn new_amount(&mut self) -> u64 {
        self.amounts += 1;
        self.scenario.rng.u64(1..4) * N::SMALL + self.amounts
    }

    pub fn ledger(&self) -> Vec<Payment> {
        let (buyer, mut read) = (&self.parties[BUYER], self.read.borrow_mut());
        let text = fs::read(buyer.file("spend-ledger.jsonl")).unwrap();
        if text != read.0 {
            *read = (text, ledger::payments(&buyer.home, &buyer.identity));
        }
        read.1.clone()
    }

    pub fn is_recorded_as_delivered(&self, order: usize) -> bool {
        self.ledger().iter().any(|it| self.orders[order].is_paid_by(it) && it.has("delivered"))
    }
}
