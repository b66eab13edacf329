//! What must be true after any run. Each check starts from what the outside world saw.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};
use sovr_core::MINUTE_MS;
use sovr_gate::audit;
use sovr_home::Home;
use sovr_testkit::Client;

use super::intent::{Deed, Intent};
use super::run::Run;
use super::stage::{AGENTS, COLLECTION};
use crate::chains::stand_in::StandIn;
use crate::memory::ids;
use crate::world::{eventually, text};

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

impl<N: StandIn> Run<'_, N> {
    pub fn check(&mut self) {
        // Past every lease and back-off that the run has left behind.
        self.shift_clocks(self.latest_wall - self.clocks.0 + 2 * MINUTE_MS, 2 * MINUTE_MS);
        let mut servers = [0, 1].map(|agent| {
            self.nodes[agent].heal();
            if self.stage.home.file(&self.stage.identities[agent], "FREEZE.json").exists() {
                self.stage.home.ok(&["unfreeze", AGENTS[agent]]);
            }
            self.start_server(agent, &format!("fail:{}", u32::MAX))
        });
        self.check_messages(&mut servers);
        self.check_memory(&mut servers[0]);
        for (agent, mut server) in servers.into_iter().enumerate() {
            let status = server.call("sovr_policy_status", json!({})).ok();
            let spent = N::CHAIN.unit().parse(text(&status["spending"][N::CHAIN.name()]["spent"]));
            server.close();
            self.check_payments(agent, spent.unwrap().0);
            self.check_fetches(agent);
        }
        let home = Home::at(self.stage.home.path());
        for dir in home.identities().unwrap().into_iter().chain([home.commons()]) {
            assert_eq!(audit::verify(&dir, None).unwrap().problem, None);
        }
    }

    fn check_payments(&mut self, agent: usize, counted_today: u64) {
        let (ledger, audit) =
            (self.lines(agent, "spend-ledger.jsonl"), self.lines(agent, "audit.jsonl"));
        let (node, mut paid) = (&self.nodes[agent], BTreeMap::new());
        for txid in node.payments() {
            let signed = ledger.iter().find(|line| line["txid"] == txid);
            let id = &signed.unwrap_or_else(|| panic!("{txid} has no ledger line"))["id"];
            assert!(
                audit.iter().any(|entry| entry["details"]["paymentId"] == *id),
                "{txid} is not audited"
            );
            let reserved = ledger.iter().find(|line| line["id"] == *id).unwrap();
            let amount: u64 = text(&reserved["transfer"]["amount"]).parse().unwrap();
            assert_eq!(paid.insert(amount, txid), None, "{amount} was paid twice");
        }
        assert_eq!(
            node.paid_to(N::PAYEE),
            paid.keys().sum::<u64>(),
            "the ledger and the chain differ"
        );

        let (mut amounts, mut fees, count) = (Days::default(), Days::default(), paid.len());
        for intent in self.intents.iter().filter(|intent| intent.agent == agent) {
            let Deed::Pay { amount, .. } = intent.deed else { continue };
            let Some(txid) = paid.remove(&amount) else {
                assert!(!intent.acknowledged, "acknowledged and not paid: {intent:?}");
                continue;
            };
            assert!(intent.permitted, "paid against the rules: {intent:?}");
            assert!(
                intent.paid_before + amount <= intent.daily_max,
                "beyond a daily cap: {intent:?}"
            );
            assert!(intent.txids.iter().all(|told| *told == txid), "{txid} paid {intent:?}");
            amounts.spend(intent.day, amount, intent.daily_max);
            fees.spend(intent.day, node.fee_of(&txid), intent.daily_fee_max);
        }
        assert!(paid.is_empty(), "nobody asked for {paid:?}");
        assert!(amounts.are_within_caps(), "beyond a daily cap: {amounts:?}");
        assert!(fees.are_within_caps(), "beyond a daily fee cap: {fees:?}");
        let today = amounts.spent_on(self.day);
        assert!(counted_today >= today, "{counted_today} of today's {today} count");
        *self.tally.entry("payments").or_default() += count;
    }

    fn check_messages(&mut self, servers: &mut [Client; 2]) {
        let mut thread = |agent: usize, direction: &str| {
            let peer = json!({ "peer": AGENTS[1 - agent] });
            let mut page = servers[agent].call("sovr_thread_history", peer).ok();
            let all: Vec<Value> = serde_json::from_value(page["messages"].take()).unwrap();
            Vec::from_iter(all.into_iter().filter(|message| message["direction"] == direction))
        };
        let may_expire = self.tally.contains_key("clock jumps");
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
            self.assert_done_once(Deed::Write, Some(agent), &texts(&sent));
            *self.tally.entry("messages").or_default() += received.len();
        }
    }

    fn check_fetches(&mut self, agent: usize) {
        let (seen, audit) = (self.stage.site.seen(), self.lines(agent, "audit.jsonl"));
        let mut done = Vec::new();
        for intent in self.intents_to(Deed::Fetch, Some(agent)) {
            let (path, url) = (intent.path(), self.stage.site.url(&intent.path()));
            for _ in seen.iter().filter(|request| request.uri.path() == path) {
                assert!(
                    audit.iter().any(|entry| entry.to_string().contains(&url)),
                    "{url} is not audited"
                );
                done.push(intent.name.clone());
            }
        }
        self.assert_done_once(Deed::Fetch, Some(agent), &done);
        *self.tally.entry("fetches").or_default() += done.len();
    }

    fn check_memory(&mut self, server: &mut Client) {
        let all = json!({ "collection": COLLECTION, "vector": [1, 2], "k": 50 });
        let found = server.call("arkivector_search", all).ok();
        let held = Vec::from_iter(ids(&found["results"]).iter().map(ToString::to_string));
        self.assert_done_once(Deed::Remember, None, &held);
        *self.tally.entry("memories").or_default() += held.len();
    }

    #[track_caller]
    fn assert_done_once(&self, deed: Deed, agent: Option<usize>, done: &[String]) {
        let mut wanted = 0;
        for intent in self.intents_to(deed, agent) {
            let times = done.iter().filter(|name| **name == intent.name).count();
            let allowed = usize::from(intent.acknowledged)..=usize::from(intent.permitted);
            assert!(allowed.contains(&times), "done {times} times: {intent:?}");
            wanted += times;
        }
        assert_eq!(wanted, done.len(), "nobody asked for some of {done:?}");
    }

    fn intents_to(&self, deed: Deed, agent: Option<usize>) -> impl Iterator<Item = &Intent> {
        let all = self.intents.iter();
        all.filter(move |it| it.deed == deed && agent.is_none_or(|agent| agent == it.agent))
    }

    fn lines(&self, agent: usize, journal: &str) -> Vec<Value> {
        let all = fs::read_to_string(self.stage.home.file(&self.stage.identities[agent], journal));
        all.unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn texts<'a>(messages: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    messages.into_iter().map(|message| text(&message["text"]).to_owned()).collect()
}
