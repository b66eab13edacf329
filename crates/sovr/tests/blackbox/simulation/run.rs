//! One seed's run: the agents' calls, and the servers that take them.

use std::thread;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use sovr_testkit::{Client, MODERN, Outcome, Ticket};

use super::Tally;
use super::intent::{Deed, Intent};
use super::owner::Rules;
use super::stage::{AGENTS, SECRET, Stage};
use crate::chains::stand_in::StandIn;
use crate::world::STATUS;

const STEPS: usize = 14;
const FATES: [&str; 6] = ["kill-before", "tear", "kill-after", "fail", "doubt", "full"];

pub struct Run<'a, N> {
    pub stage: &'a mut Stage,
    pub rng: Rng,
    /// Each agent has its own, since a monero-wallet-rpc holds one wallet.
    pub nodes: [N; 2],
    pub rules: [Rules; 2],
    pub intents: Vec<Intent>,
    /// How many days have really passed.
    pub day: u32,
    /// How far the wall clock and the time since boot are off.
    pub clocks: (i64, i64),
    pub latest_wall: i64,
    pub tally: Tally,
    seed: u64,
    /// Two for each agent, started when they are needed.
    servers: [Option<Client>; 4],
    story: Vec<String>,
}

struct Call {
    intent: usize,
    server: usize,
    ticket: Ticket,
}

impl<'a, N: StandIn> Run<'a, N> {
    pub fn play(stage: &'a mut Stage, seed: u64) -> Tally {
        stage.reset();
        let nodes = [0, 1].map(|agent| {
            let node = N::start();
            node.connect(&mut stage.home);
            node.prepare(&stage.home, AGENTS[agent]);
            node.fund(&stage.wallets[agent], 1000 * N::SMALL);
            node.keep_pace();
            node
        });
        let mut run = Self {
            stage,
            rng: Rng::with_seed(seed),
            nodes,
            rules: Default::default(),
            intents: Vec::new(),
            day: 0,
            clocks: (0, 0),
            latest_wall: 0,
            tally: Tally::from([("runs", 1)]),
            seed,
            servers: Default::default(),
            story: Vec::new(),
        };
        (0..2).for_each(|agent| run.edit_policy(agent));
        for _ in 0..STEPS {
            match run.rng.u8(..20) {
                0..12 => run.race(),
                12 => run.kill_during_a_call(),
                13..16 => run.owner_acts(),
                16..19 => run.node_changes(),
                _ => run.clock_jumps(),
            }
        }
        (0..4).for_each(|server| run.stop(server));
        run.check();
        std::mem::take(&mut run.tally)
    }

    pub fn start_server(&mut self, agent: usize, fate: &str) -> Client {
        self.nodes[agent].connect(&mut self.stage.home);
        let launch = self.stage.home.mcp().args(&["--identity", AGENTS[agent]]);
        launch.env("SOVR_TEST_DISK", fate).revision(MODERN).spawn()
    }

    /// What strikes one of a process's first writes, or none that it will get to.
    pub fn fate(&mut self, writes: u32) -> String {
        let struck = if self.rng.u8(..3) == 0 { u32::MAX } else { self.rng.u32(..writes) };
        format!("{}:{struck}", FATES[self.rng.usize(..FATES.len())])
    }

    /// Mostly alice, so that she gets to her caps.
    pub fn pick_agent(&mut self) -> usize {
        usize::from(self.rng.u8(..4) == 0)
    }

    pub fn note(&mut self, event: String) {
        self.story.push(event);
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// Up to three calls at once, and now and then the owner in the middle of them.
    fn race(&mut self) {
        let calls: Vec<_> = (0..self.rng.usize(1..4)).map(|_| self.begin()).collect();
        if self.rng.u8(..8) == 0 {
            self.owner_acts();
        }
        let mut spent = Vec::new();
        for call in calls {
            let outcome = self.servers[call.server].as_mut().unwrap().try_finish(call.ticket);
            let code = outcome.as_ref().map(|outcome| outcome.body["code"].as_str());
            if matches!(code, None | Some(Some("LOCKED" | "FROZEN"))) {
                spent.push(call.server);
            }
            if outcome.is_none() {
                self.count("deaths");
            }
            self.finish(&call, outcome);
        }
        spent.into_iter().for_each(|server| self.stop(server));
    }

    fn kill_during_a_call(&mut self) {
        // So that the kill finds a server at work, and not at its keystore.
        for server in self.servers.iter_mut().flatten() {
            let ticket = server.begin(STATUS, json!({}));
            server.try_finish(ticket);
        }
        let call = self.begin();
        thread::sleep(Duration::from_micros(self.rng.u64(..8000)));
        self.stop(call.server);
        self.count("kill -9");
        self.finish(&call, None);
    }

    fn begin(&mut self) -> Call {
        let intent = self.pick_intent();
        let agent = self.intents[intent].agent;
        let server = 2 * agent + usize::from(self.rng.u8(..3) == 0);
        if self.servers[server].is_none() {
            let fate = self.fate(48);
            self.note(format!("server {server} starts with {fate}"));
            self.servers[server] = Some(self.start_server(agent, &fate));
        }
        self.intents[intent].meet(&self.rules[agent]);
        let (tool, arguments) = self.intents[intent].call::<N>(self.stage);
        let Intent { approved, denied, .. } = &self.intents[intent];
        if arguments["approvalId"].is_string() && !approved && denied.is_none() {
            self.count("early approval ids");
        }
        self.note(format!("server {server} is asked {tool} {arguments}"));
        Call {
            intent,
            server,
            ticket: self.servers[server].as_mut().unwrap().begin(tool, arguments),
        }
    }

    fn finish(&mut self, call: &Call, outcome: Option<Outcome>) {
        let said = outcome.as_ref().map_or("nothing".to_owned(), |it| it.body.to_string());
        assert!(!said.contains(SECRET), "{said}");
        let intent = &mut self.intents[call.intent];
        self.story.push(format!("server {} says of {}: {said:.400}", call.server, intent.name));
        intent.meet(&self.rules[intent.agent]);
        let Some(outcome) = outcome else { return };
        intent.hear(&outcome);
        assert_ne!(outcome.body["code"], "CORRUPT", "a fault left damage behind");
        self.count(if outcome.is_error { "refusals" } else { "results" });
    }

    fn pick_intent(&mut self) -> usize {
        let open = (0..self.intents.len()).filter(|at| self.intents[*at].repeatable);
        let recent: Vec<_> = open.rev().take(4).collect();
        if !recent.is_empty() && self.rng.u8(..5) < 2 {
            self.count("repeats");
            return recent[self.rng.usize(..recent.len())];
        }
        let (agent, number) = (self.pick_agent(), self.intents.len());
        let amount = self.rng.u64(1..4) * N::SMALL + number as u64;
        let deed = match self.rng.u8(..10) {
            0..6 => Deed::Pay { amount, keyed: self.rng.u8(..4) > 0 },
            6..8 => Deed::Write,
            8 => Deed::Fetch,
            _ => Deed::Remember,
        };
        let paid = self
            .intents
            .iter()
            .filter(|it| it.acknowledged && (it.agent, it.day) == (agent, self.day));
        let paid_before =
            paid.map(|it| if let Deed::Pay { amount, .. } = it.deed { amount } else { 0 }).sum();
        let name = format!("{}-{number}", self.seed);
        let (plain, impatient) = (Intent::new(agent, deed, name, self.day), self.rng.bool());
        self.intents.push(Intent { paid_before, impatient, ..plain });
        number
    }

    /// With SIGKILL.
    fn stop(&mut self, server: usize) {
        if let Some(log) = self.servers[server].take().map(|server| server.log()) {
            assert!(!log.contains("panicked") && !log.contains(SECRET), "{log}");
        }
    }
}

impl<N> Drop for Run<'_, N> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("Seed {} failed, after:\n{}", self.seed, self.story.join("\n"));
        }
    }
}
