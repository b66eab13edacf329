//! One thing that an agent wants done, however often it asks.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sovr_core::Amount;
use sovr_testkit::Outcome;

use super::owner::Rules;
use super::setup::{AGENTS, COLLECTION, PUBLIC_COLLECTION, TwoAgents};
use crate::simulation::Node;
use crate::support::messaging::WRITE;
use crate::support::{SEND, text};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    /// No two amounts of a run are equal, so a transaction shows whose it is.
    Pay {
        amount: u64,
        keyed: bool,
    },
    Write,
    Fetch,
    Remember,
    /// Remembers on Arkiv, which costs gas.
    Publish,
}

#[derive(Debug)]
pub struct Intent {
    pub agent: usize,
    pub action: Action,
    /// Its idempotency key, and its text, path or id.
    pub name: String,
    pub day: u32,
    /// Whether a repeat must still be recognised.
    pub repeatable: bool,
    pub approval: Option<String>,
    /// Whether the owner has tried to approve it.
    pub approved: bool,
    /// Whether the agent presents its approval before the owner has answered.
    pub impatient: bool,
    /// An approval that the owner has refused, and that the agent presents all the same.
    pub denied: Option<String>,
    /// What the agent had been told was paid that day, before it first asked.
    pub paid_before: u64,
    /// Whether the rules allowed it at any moment of any of its calls.
    pub permitted: bool,
    /// The highest daily caps at those moments.
    pub daily_max: u64,
    pub daily_fee_max: u64,
    pub acknowledged: bool,
    pub txids: BTreeSet<String>,
}

impl Intent {
    pub fn new(agent: usize, action: Action, name: String, day: u32) -> Self {
        Self {
            agent,
            action,
            name,
            day,
            repeatable: true,
            approval: None,
            approved: false,
            impatient: false,
            denied: None,
            paid_before: 0,
            permitted: false,
            daily_max: 0,
            daily_fee_max: 0,
            acknowledged: false,
            txids: BTreeSet::new(),
        }
    }

    pub fn call<N: Node>(&self, setup: &TwoAgents) -> (&'static str, Value) {
        let name = &self.name;
        match self.action {
            Action::Pay { amount, keyed } => {
                let amount = N::CHAIN.unit.format(Amount::from(amount));
                let latest = self.approval.as_ref().filter(|_| self.approved || self.impatient);
                let (key, approval) = (keyed.then_some(name), latest.or(self.denied.as_ref()));
                let payment = json!({
                    "chain": N::CHAIN, "to": N::PAYEE, "amount": amount,
                    "idempotencyKey": key, "approvalId": approval,
                });
                (SEND, payment)
            }
            Action::Write => {
                let to = AGENTS[1 - self.agent];
                (WRITE, json!({ "to": to, "text": name, "idempotencyKey": name }))
            }
            Action::Fetch => {
                let url = setup.site.url(&self.path());
                ("sovr_fetch", json!({ "url": url, "method": "POST", "idempotencyKey": name }))
            }
            Action::Remember | Action::Publish => {
                let is_public = self.action == Action::Publish;
                let collection = if is_public { PUBLIC_COLLECTION } else { COLLECTION };
                let entities = json!([{ "id": name, "vector": [1, 2] }]);
                let wait = is_public.then_some("none");
                let write = json!({ "collection": collection, "entities": entities, "wait": wait });
                ("arkivector_upsert", write)
            }
        }
    }

    pub fn path(&self) -> String {
        format!("/{}/echo", self.name)
    }

    pub fn meet(&mut self, rules: &Rules) {
        let within_policy = match self.action {
            Action::Pay { amount, .. } => {
                amount <= rules.per_tx_max && (amount < rules.ask_from || self.approved)
            }
            _ => true,
        };
        if within_policy && !rules.frozen {
            self.permitted = true;
            self.daily_max = self.daily_max.max(rules.daily_max);
            self.daily_fee_max = self.daily_fee_max.max(rules.daily_fee_max);
        }
    }

    pub fn hear(&mut self, Outcome { is_error, body }: &Outcome) {
        if body["code"] == "APPROVAL_REQUIRED" {
            self.approval = Some(text(&body["approvalId"]).to_owned());
        }
        if !is_error {
            self.acknowledged |= body["state"] != "unknown" && body["state"] != "stuck";
            self.txids.extend(body["txid"].as_str().map(str::to_owned));
        }
    }
}
