//! What must be true after any run. Each check starts from what the outside world saw.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sovr_core::MINUTE_MS;
use sovr_gate::audit;
use sovr_home::Home;
use sovr_testkit::Client;

use super::intent::{Action, Intent};
use super::owner::Rules;
use super::run::{GAS_BUDGET, Run};
use super::setup::{AGENTS, COLLECTION};
use crate::simulation::ledger::{self, Payment};
use crate::simulation::server::Server;
use crate::simulation::{Node, has_hooks};
use crate::support::memory::ids;
use crate::support::{eventually, text};

/// For each day, what was spent and the highest cap that it was spent under.
#[derive(Debug, Default)]
struct Days(BTreeMap<u32, (u64, u64)>);

impl Days {
    fn spend(&mut self, day: u32, amount: u64, cap: u64) {
        let (spent, highest) = self.0.entry(day).or_default();
        (*spent, *highest) = (*spent + amount, cap.max(*highest));
    }

    fn spent_on(&self, day: u32) -> u64 {
        self.0.get(&day).map_or(0, |(spent, _)| *spent)
    }

    fn are_within_caps(&self) -> bool {
        self.0.values().all(|(spent, cap)| spent <= cap)
    }
}

impl<N: Node> Run<'_, N> {
    pub fn check(&mut self) {
        // Past every lease and back-off that the run has left behind.
        self.shift_clocks(self.latest_wall - self.clocks.0 + 2 * MINUTE_MS, 2 * MINUTE_MS);
        let mut servers = [0, 1].map(|agent| {
            self.nodes[agent].heal();
            if self.setup.home.file(&self.setup.identities[agent], "FREEZE.json").exists() {
                self.setup.home.ok(&["unfreeze", AGENTS[agent]]);
            }
            // Whatever was within the caps when it was signed may now be sent.
            let (per_tx_max, daily_max) = (1000 * N::SMALL, 1000 * N::SMALL);
            let daily_fee_max = 1000 * N::FEE;
            self.rules[agent] = Rules { per_tx_max, daily_max, daily_fee_max, ..self.rules[agent] };
            self.write_policy(agent);
            self.nodes[agent].finalise();
            self.start_server(2 * agent, None)
        });
        self.check_messages(&mut servers);
        self.check_memory(&mut servers[0].client);
        for (agent, mut server) in servers.into_iter().enumerate() {
            if has_hooks() {
                self.end_payments(agent, &mut server);
            }
            let status = server.client.call("sovr_policy_status", json!({})).ok();
            let spent = N::CHAIN.unit.parse(text(&status["spending"][N::CHAIN.name]["spent"]));
            drop(server);
            self.check_payments(agent, spent.unwrap().to_u64().unwrap());
            self.check_fetches(agent);
        }
        self.check_gas();
        let home = Home::at(self.setup.home.path());
        for dir in home.identities().unwrap().iter().map(|it| (**it).clone()).chain([home.dir()]) {
            assert_eq!(audit::verify(&dir, None).unwrap().problem, None);
        }
    }

    /// Each reaches a final state, which is `confirmed` just if a block has it.
    fn end_payments(&mut self, agent: usize, server: &mut Server) {
        assert!(server.await_round());
        let is_open = |payment: &Payment| payment.end.is_none();
        for _ in 0..self.payments(agent).len() {
            if self.payments(agent).iter().any(is_open) {
                self.nodes[agent].finalise();
                assert!(server.run_round());
            }
        }
        let mined = self.nodes[agent].mined();
        for payment in self.payments(agent) {
            assert!(!is_open(&payment), "never ended: {payment:?}");
            let is_mined = mined.iter().any(|txid| payment.version(txid).is_some());
            assert_eq!(payment.has("confirmed"), is_mined, "the chain differs on {payment:?}");
        }
    }

    fn check_payments(&mut self, agent: usize, counted_today: u64) {
        let (ledger, node, mut paid) = (self.payments(agent), &self.nodes[agent], BTreeMap::new());
        for txid in node.payments() {
            let payment = ledger.iter().find(|payment| payment.version(&txid).is_some());
            let payment = payment.unwrap_or_else(|| panic!("{txid} has no ledger line"));
            assert!(payment.is_audited, "{txid} is not audited");
            let first = paid.insert(payment.amount, (txid, payment));
            assert!(first.is_none(), "{} was paid twice", payment.amount);
        }
        assert_eq!(
            node.paid_to(N::PAYEE),
            paid.keys().sum::<u64>(),
            "the ledger and the chain differ"
        );

        let (mut amounts, mut fees, count) = (Days::default(), Days::default(), paid.len());
        for intent in self.intents.iter().filter(|intent| intent.agent == agent) {
            let Action::Pay { amount, .. } = intent.action else { continue };
            let Some((txid, payment)) = paid.remove(&amount) else {
                assert!(!intent.acknowledged, "acknowledged and not paid: {intent:?}");
                continue;
            };
            assert!(intent.permitted, "paid against the rules: {intent:?}");
            assert!(
                intent.paid_before + amount <= intent.daily_max,
                "beyond a daily cap: {intent:?}"
            );
            let is_its = |told: &String| payment.version(told).is_some();
            assert!(intent.txids.iter().all(is_its), "{txid} paid {intent:?}");
            amounts.spend(intent.day, amount, intent.daily_max);
            // A raise answers to the caps of its own time, which the other kind of run checks.
            let fee = if payment.versions.len() > 1 {
                payment.versions[0].fee
            } else {
                node.fee_of(&txid)
            };
            fees.spend(intent.day, fee, intent.daily_fee_max);
        }
        assert!(paid.is_empty(), "nobody asked for {paid:?}");
        assert!(amounts.are_within_caps(), "beyond a daily cap: {amounts:?}");
        assert!(fees.are_within_caps(), "beyond a daily fee cap: {fees:?}");
        let today = amounts.spent_on(self.day);
        assert!(counted_today >= today, "{counted_today} of today's {today} count");
        self.scenario.add("payments", count);
    }

    fn check_messages(&mut self, servers: &mut [Server; 2]) {
        let mut thread = |agent: usize, direction: &str| {
            let peer = json!({ "peer": AGENTS[1 - agent], "limit": 500 });
            let mut page = servers[agent].client.call("sovr_thread_history", peer).ok();
            let all: Vec<Value> = serde_json::from_value(page["messages"].take()).unwrap();
            Vec::from_iter(all.into_iter().filter(|message| message["direction"] == direction))
        };
        let may_expire = self.scenario.has_had("clock jumps");
        let is_settled = |it: &Value| it["state"] == "delivered" || it["state"] == "expired";
        for agent in 0..2 {
            let mut sent = Vec::new();
            eventually("every message is delivered or expired", || {
                self.shift_clocks(5000, 5000);
                sent = thread(agent, "out");
                sent.iter().all(is_settled)
            });
            let received = thread(1 - agent, "in");
            let has_arrived = |it: &&Value| received.iter().any(|got| got["id"] == it["id"]);
            let (arrived, lost): (Vec<_>, Vec<_>) = sent.iter().partition(has_arrived);
            assert_eq!(texts(arrived), texts(&received), "not once each, in order");
            assert!(lost.iter().all(|it| may_expire && it["state"] == "expired"), "lost: {lost:?}");
            self.assert_done_once(Action::Write, Some(agent), &texts(&sent));
            self.scenario.add("messages", received.len());
        }
    }

    fn check_fetches(&mut self, agent: usize) {
        let audit = self.setup.home.file(&self.setup.identities[agent], "audit.jsonl");
        let (seen, audit) = (self.setup.site.seen(), ledger::lines(&audit));
        let mut done = Vec::new();
        for intent in self.intents_to(Action::Fetch, Some(agent)) {
            let (path, url) = (intent.path(), self.setup.site.url(&intent.path()));
            for _ in seen.iter().filter(|request| request.uri.path() == path) {
                assert!(
                    audit.iter().any(|entry| entry.to_string().contains(&url)),
                    "{url} is not audited"
                );
                done.push(intent.name.clone());
            }
        }
        self.assert_done_once(Action::Fetch, Some(agent), &done);
        self.scenario.add("fetches", done.len());
    }

    fn check_memory(&mut self, server: &mut Client) {
        let all = json!({ "collection": COLLECTION, "vector": [1, 2], "k": 50 });
        let found = server.call("arkivector_search", all).ok();
        let held = Vec::from_iter(ids(&found["results"]).iter().map(ToString::to_string));
        self.assert_done_once(Action::Remember, None, &held);
        self.scenario.add("memories", held.len());
    }

    fn check_gas(&mut self) {
        let Some(arkiv) = &self.arkiv else { return };
        let ids = arkiv.entities().into_iter().filter_map(|it| it.text("av.id").map(str::to_owned));
        self.assert_done_once(Action::Publish, None, &Vec::from_iter(ids));

        let commons = Home::at(self.setup.home.path()).dir();
        let ledger = ledger::lines(&commons.file("spend-ledger.jsonl"));
        let (mut fees, mined) = (Days::default(), arkiv.mined());
        for sent in &mined {
            let gwei = u64::try_from(sent.max_fee * u128::from(sent.gas) / 1_000_000_000).unwrap();
            let covers = |line: &Value| {
                line["gas"]["nonce"] == sent.nonce
                    && text(&line["gas"]["fee"]).parse::<u64>().unwrap() >= gwei
            };
            assert!(ledger.iter().any(covers), "{} has no ledger line", sent.hash);
            let calldata = String::from_utf8_lossy(&sent.calldata);
            let is_its = |it: &&Intent| calldata.contains(&format!("{}\0", it.name));
            let intent = self.intents_to(Action::Publish, None).find(is_its).unwrap();
            fees.spend(intent.day, gwei, GAS_BUDGET);
        }
        assert!(fees.are_within_caps(), "beyond the gas budget: {fees:?}");
        self.scenario.add("writes to Arkiv", mined.len());
    }

    #[track_caller]
    fn assert_done_once(&self, action: Action, agent: Option<usize>, done: &[String]) {
        let mut wanted = 0;
        for intent in self.intents_to(action, agent) {
            let times = done.iter().filter(|name| **name == intent.name).count();
            let allowed = usize::from(intent.acknowledged)..=usize::from(intent.permitted);
            assert!(allowed.contains(&times), "done {times} times: {intent:?}");
            wanted += times;
        }
        assert_eq!(wanted, done.len(), "nobody asked for some of {done:?}");
    }

    fn intents_to(&self, action: Action, agent: Option<usize>) -> impl Iterator<Item = &Intent> {
        let all = self.intents.iter();
        all.filter(move |it| it.action == action && agent.is_none_or(|agent| agent == it.agent))
    }

    fn payments(&self, agent: usize) -> Vec<Payment> {
        ledger::payments(&self.setup.home, &self.setup.identities[agent])
    }
}

fn texts<'a>(messages: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    messages.into_iter().map(|message| text(&message["text"]).to_owned()).collect()
}
