//! One seed's run: the agents' calls, and the servers that take them.

use std::thread;
use std::time::Duration;

use serde_json::json;
use sovr_core::{Amount, Unit};
use sovr_testkit::{MockArkiv, Outcome, Ticket};

use super::intent::{Action, Intent};
use super::owner::Rules;
use super::setup::{AGENTS, TwoAgents, WITH_ARKIV};
use crate::simulation::scenario::DiskFault;
use crate::simulation::server::{SECRET, Server};
use crate::simulation::{Node, Scenario};
use crate::support::STATUS;

const STEPS: usize = 14;
/// In gwei. At [`ARKIV_BASE_FEE`] it covers two writes, and not three.
pub const GAS_BUDGET: u64 = 80_000_000;
const ARKIV_BASE_FEE: u128 = 100_000_000_000;

pub struct Run<'a, N> {
    pub setup: &'a mut TwoAgents,
    pub scenario: &'a mut Scenario,
    /// Each agent has its own, since a monero-wallet-rpc holds one wallet.
    pub nodes: [N; 2],
    pub arkiv: Option<MockArkiv>,
    pub rules: [Rules; 2],
    pub intents: Vec<Intent>,
    /// How many days have really passed.
    pub day: u32,
    /// How far the wall clock and the time since boot are off.
    pub clocks: (i64, i64),
    pub latest_wall: i64,
    /// Two for each agent, started when they are needed.
    servers: [Option<Server>; 4],
}

struct Call {
    intent: usize,
    server: usize,
    ticket: Ticket,
}

impl<'a, N: Node> Run<'a, N> {
    pub fn play(setup: &'a mut TwoAgents, scenario: &'a mut Scenario) {
        let arkiv = (N::CHAIN == WITH_ARKIV).then(MockArkiv::start);
        if let Some(arkiv) = &arkiv {
            arkiv.set_base_fee(ARKIV_BASE_FEE);
            setup.home.use_arkiv(arkiv);
            setup.home.set_env("ARKIVECTOR_SYNC_POLL_INTERVAL_MS", "500");
            let budget = Unit::new("GLM", 9).format(Amount::from(GAS_BUDGET));
            setup.home.set_env("ARKIVECTOR_WRITE_DAILY_GAS_BUDGET", budget);
        }
        let nodes = [0, 1].map(|agent| {
            let node = N::start();
            node.connect(&mut setup.home);
            node.prepare(&setup.home, AGENTS[agent]);
            node.fund(&setup.wallets[agent], 1000 * N::SMALL);
            node.keep_pace();
            node
        });
        let mut run = Self {
            setup,
            scenario,
            nodes,
            arkiv,
            rules: Default::default(),
            intents: Vec::new(),
            day: 0,
            clocks: (0, 0),
            latest_wall: 0,
            servers: Default::default(),
        };
        (0..2).for_each(|agent| run.edit_policy(agent));
        for _ in 0..STEPS {
            match run.scenario.rng.u8(..21) {
                0..12 => run.race(),
                12 => run.kill_during_a_call(),
                13..16 => run.owner_acts(),
                16..19 => run.node_changes(),
                19 => run.cut_power(),
                _ => run.clock_jumps(),
            }
        }
        run.servers = Default::default();
        if run.scenario.one_in(2) {
            run.cut_power();
        }
        run.check();
    }

    pub fn start_server(&mut self, server: usize, disk_fault: Option<DiskFault>) -> Server {
        self.nodes[server / 2].connect(&mut self.setup.home);
        Server::start(&self.setup.home, AGENTS[server / 2], server, disk_fault)
    }

    /// Mostly alice, so that she gets to her caps.
    pub fn pick_agent(&mut self) -> usize {
        usize::from(self.scenario.rng.u8(..4) == 0)
    }

    /// Up to three calls at once, and now and then the owner in the middle of them.
    fn race(&mut self) {
        let calls: Vec<_> = (0..self.scenario.rng.usize(1..4)).map(|_| self.begin()).collect();
        if self.scenario.rng.u8(..8) == 0 {
            self.owner_acts();
        }
        let mut spent = Vec::new();
        for call in calls {
            let outcome =
                self.servers[call.server].as_mut().unwrap().client.try_finish(call.ticket);
            let code = outcome.as_ref().map(|outcome| outcome.body["code"].as_str());
            if matches!(code, None | Some(Some("LOCKED" | "FROZEN"))) {
                spent.push(call.server);
            }
            if outcome.is_none() {
                self.scenario.count("deaths");
            }
            self.finish(&call, outcome);
        }
        spent.into_iter().for_each(|server| self.stop(server));
    }

    fn kill_during_a_call(&mut self) {
        // So that the kill finds a server at work, and not at its keystore.
        for Server { client, .. } in self.servers.iter_mut().flatten() {
            let ticket = client.begin(STATUS, json!({}));
            client.try_finish(ticket);
        }
        let call = self.begin();
        thread::sleep(Duration::from_micros(self.scenario.rng.u64(..8000)));
        self.stop(call.server);
        self.scenario.count("kill -9");
        self.finish(&call, None);
        if self.scenario.one_in(4) {
            self.cut_power();
        }
    }

    fn cut_power(&mut self) {
        self.servers = Default::default();
        self.scenario.cut_power(&self.setup.home);
    }

    fn begin(&mut self) -> Call {
        let intent = self.pick_intent();
        let agent = self.intents[intent].agent;
        let server = 2 * agent + usize::from(self.scenario.rng.u8(..3) == 0);
        if self.servers[server].is_none() {
            let disk_fault = self.scenario.disk_fault(48);
            self.scenario.note(format!("server {server} starts with {disk_fault:?}"));
            self.servers[server] = Some(self.start_server(server, disk_fault));
        }
        self.intents[intent].meet(&self.rules[agent]);
        let (tool, arguments) = self.intents[intent].call::<N>(self.setup);
        let Intent { approved, denied, .. } = &self.intents[intent];
        if arguments["approvalId"].is_string() && !approved && denied.is_none() {
            self.scenario.count("early approval ids");
        }
        self.scenario.note(format!("server {server} is asked {tool} {arguments}"));
        Call {
            intent,
            server,
            ticket: self.servers[server].as_mut().unwrap().client.begin(tool, arguments),
        }
    }

    fn finish(&mut self, call: &Call, outcome: Option<Outcome>) {
        let said = outcome.as_ref().map_or("nothing".to_owned(), |it| it.body.to_string());
        assert!(!said.contains(SECRET), "{said}");
        let intent = &mut self.intents[call.intent];
        self.scenario.note(format!("server {} says of {}: {said:.400}", call.server, intent.name));
        intent.meet(&self.rules[intent.agent]);
        let Some(outcome) = outcome else { return };
        let is_frozen_write = intent.action == Action::Publish && self.rules[intent.agent].frozen;
        self.scenario.add("frozen calls for Arkiv", usize::from(is_frozen_write));
        intent.hear(&outcome);
        assert_ne!(outcome.body["code"], "CORRUPT", "a fault left damage behind");
        self.scenario.add("writes over the gas budget", usize::from(said.contains("gas budget")));
        self.scenario.count(if outcome.is_error { "refusals" } else { "results" });
    }

    fn pick_intent(&mut self) -> usize {
        let open = (0..self.intents.len()).filter(|at| self.intents[*at].repeatable);
        let recent: Vec<_> = open.rev().take(4).collect();
        if !recent.is_empty() && self.scenario.rng.u8(..5) < 2 {
            self.scenario.count("repeats");
            return recent[self.scenario.rng.usize(..recent.len())];
        }
        let (agent, number) = (self.pick_agent(), self.intents.len());
        let amount = self.scenario.rng.u64(1..4) * N::SMALL + number as u64;
        let action = match self.scenario.rng.u8(..10) {
            _ if self.arkiv.is_some() && self.scenario.one_in(4) => Action::Publish,
            0..6 => Action::Pay { amount, keyed: self.scenario.rng.u8(..4) > 0 },
            6..8 => Action::Write,
            8 => Action::Fetch,
            _ => Action::Remember,
        };
        let paid = self
            .intents
            .iter()
            .filter(|it| it.acknowledged && (it.agent, it.day) == (agent, self.day));
        let paid_before = paid
            .map(|it| if let Action::Pay { amount, .. } = it.action { amount } else { 0 })
            .sum();
        let name = format!("{}-{number}", self.scenario.seed);
        let (plain, impatient) =
            (Intent::new(agent, action, name, self.day), self.scenario.rng.bool());
        self.intents.push(Intent { paid_before, impatient, ..plain });
        number
    }

    /// With SIGKILL.
    fn stop(&mut self, server: usize) {
        self.servers[server] = None;
    }
}
