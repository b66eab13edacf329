//! What the owner does, and what befalls the nodes and the clock.

use serde_json::json;
use sovr_core::{Amount, DAY_MS};

use super::intent::Action;
use super::run::Run;
use super::setup::AGENTS;
use crate::simulation::Node;
use crate::simulation::node::TROUBLES;

/// The most that an agent may be allowed, as far as the owner knows.
#[derive(Debug, Clone, Copy, Default)]
pub struct Rules {
    pub per_tx_max: u64,
    pub daily_max: u64,
    pub daily_fee_max: u64,
    pub ask_from: u64,
    pub frozen: bool,
}

impl<N: Node> Run<'_, N> {
    pub fn owner_acts(&mut self) {
        let agent = self.pick_agent();
        let waiting = self.intents.iter().rposition(|it| it.approval.is_some() && !it.approved);
        match (self.scenario.rng.u8(..8), waiting) {
            _ if self.rules[agent].frozen => {
                self.rules[agent].frozen = false;
                self.command(&["unfreeze", AGENTS[agent]]);
            }
            (0..5, Some(at)) => {
                let (id, approves) =
                    (self.intents[at].approval.clone().unwrap(), self.scenario.rng.u8(..4) > 0);
                self.intents[at].approved =
                    approves && self.intents[at].denied.as_ref() != Some(&id);
                if self.command(&[if approves { "approve" } else { "deny" }, &id]) && !approves {
                    self.intents[at].denied = Some(id);
                }
            }
            (5..7, _) => self.rules[agent].frozen = self.command(&["freeze", AGENTS[agent]]),
            _ => self.edit_policy(agent),
        }
    }

    pub fn edit_policy(&mut self, agent: usize) {
        let rules = &mut self.rules[agent];
        [rules.per_tx_max, rules.daily_max, rules.ask_from] =
            [3..6, 3..9, 3..5].map(|sizes| self.scenario.rng.u64(sizes) * N::SMALL);
        rules.daily_fee_max = self.scenario.rng.u64(1..7) * N::FEE;
        self.write_policy(agent);
    }

    pub fn write_policy(&mut self, agent: usize) {
        let rules = self.rules[agent];
        let fees = N::CHAIN.fee_unit.format(Amount::from(rules.daily_fee_max));
        let cap = |amount| json!({ N::CHAIN.name: N::CHAIN.unit.format(Amount::from(amount)) });
        let spending = json!({
            "per_tx_max": cap(rules.per_tx_max),
            "daily_max": cap(rules.daily_max),
            "daily_fee_max": { N::CHAIN.name: fees },
            "require_human_above": cap(rules.ask_from),
        });
        let policy = json!({ "spending": spending }).to_string();
        self.setup.home.write_policy(&self.setup.identities[agent], &policy);
        self.scenario.note(format!("{} has {:?}", AGENTS[agent], self.rules[agent]));
    }

    pub fn node_changes(&mut self) {
        let agent = self.pick_agent();
        let (node, trouble) = (&self.nodes[agent], TROUBLES.get(self.scenario.rng.usize(..8)));
        node.heal();
        match trouble {
            Some(trouble) => node.cause(*trouble),
            None => node.confirm(),
        }
        self.scenario.note(format!("the node of {} has {trouble:?}", AGENTS[agent]));
    }

    /// Either a day really passes, or the wall clock only says so.
    pub fn clock_jumps(&mut self) {
        let is_real = self.scenario.rng.u8(..3) == 0;
        let jump =
            if is_real { DAY_MS + 60_000 } else { self.scenario.rng.i64(-3 * DAY_MS..3 * DAY_MS) };
        self.day += u32::from(is_real);
        self.shift_clocks(jump, if is_real { jump } else { 0 });
        // Only the ledger asks both clocks before it forgets a key.
        for intent in &mut self.intents {
            intent.repeatable &= !is_real && matches!(intent.action, Action::Pay { .. });
        }
        self.scenario.count("clock jumps");
        self.scenario.note(format!("the clocks are off by {:?}", self.clocks));
    }

    pub fn shift_clocks(&mut self, wall: i64, monotonic: i64) {
        self.clocks = (self.clocks.0 + wall, self.clocks.1 + monotonic);
        self.latest_wall = self.latest_wall.max(self.clocks.0);
        self.setup.home.shift_clocks(self.clocks.0, self.clocks.1);
    }

    /// Whether it succeeded.
    fn command(&mut self, args: &[&str]) -> bool {
        let disk_fault = self.scenario.disk_fault(8);
        self.scenario.command(&self.setup.home, args, disk_fault).code == Some(0)
    }
}
