//! Agents on relays that limit, ban, hide wraps or belong to strangers.

use std::cell::Cell;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};
use sovr_testkit::relay_front::{Reading, RelayFront};
use sovr_testkit::{Client, TestHome};

use crate::support::messaging::{ADD, WAIT, WRITE, card, next_texts, states, to};
use crate::support::relay::Relay;
use crate::support::{STATUS, assert_mentions, empty_home, eventually, text};

/// `sovr relay` behind the habits of public ones.
struct Public {
    front: RelayFront,
    relay: Relay,
    _home: TestHome,
}

/// Alice and Bob, in homes of their own on a relay that takes 8 events a minute from an address.
struct Limited {
    public: Public,
    homes: [TestHome; 2],
    seconds_ahead: Cell<i64>,
}

impl Public {
    fn start(flags: &[&str]) -> Self {
        let (front, home) = (RelayFront::start(), empty_home());
        let relay = Relay::start(&home, &[&["--url", &front.url], flags].concat());
        front.state().upstream = relay.url.clone();
        Self { front, relay, _home: home }
    }

    fn home_of(&self, name: &str, source: &str) -> TestHome {
        let mut home = empty_home();
        home.set_env("SOVR_RELAY_URL", format!("{}/?{source}", self.front.url));
        home.init(name);
        home
    }

    fn refused(&self) -> usize {
        self.front.state().refused
    }

    fn accepted(&self, wanted: impl Fn(&Value) -> bool) -> usize {
        self.front.state().accepted.iter().filter(|event| wanted(event)).count()
    }

    fn wraps_for(&self, agent: &mut Client) -> usize {
        let pubkey = agent.call("sovr_contact_card", json!({})).ok()["pubkey"].take();
        self.accepted(|event| event["tags"].as_array().unwrap().contains(&json!(["p", pubkey])))
    }
}

impl Limited {
    fn start([alices, bobs]: [&str; 2]) -> (Self, Client, Client) {
        let public = Public::start(&[]);
        public.front.state().limits_rate = true;
        let homes = [public.home_of("alice", alices), public.home_of("bob", bobs)];
        let [mut alice, mut bob] = homes.each_ref().map(|home| home.mcp().start());
        alice.call(ADD, card(&mut bob)).ok();
        bob.call(ADD, card(&mut alice)).ok();
        eventually("the cards are published", || public.accepted(|_| true) == 4);
        (Self { public, homes, seconds_ahead: Cell::new(0) }, alice, bob)
    }

    fn skip(&self, seconds: i64) {
        let ahead = self.seconds_ahead.get() + seconds;
        self.seconds_ahead.set(ahead);
        self.public.front.state().seconds_ahead = ahead as f64;
        self.homes.iter().for_each(|home| home.shift_clocks(ahead * 1000, ahead * 1000));
    }

    /// Waits with every clock running about ten times as fast.
    fn hurry_until(&self, what: &str, mut happened: impl FnMut() -> bool) {
        eventually(what, || {
            sleep(Duration::from_millis(90));
            self.skip(1);
            happened()
        });
    }

    fn bans(&self) -> usize {
        self.public.front.state().bans
    }
}

fn waiting(agent: &mut Client) -> String {
    agent.call(STATUS, json!({})).ok()["relay"]["waiting"].to_string()
}

/// The level and words of doctor's only finding about relays.
#[track_caller]
fn doctor(home: &TestHome) -> (String, Value) {
    let report: Value = serde_json::from_str(&home.run(&["--json", "doctor"]).stdout).unwrap();
    let mut findings = report["findings"].as_array().unwrap().clone();
    findings.retain(|finding| finding["check"] == "relay");
    assert_eq!(findings.len(), 1, "{findings:?}");
    (text(&findings[0]["level"]).to_owned(), findings.remove(0))
}

#[test]
fn five_messages_at_eight_events_a_minute_earn_few_refusals_and_no_ban() {
    let (world, mut alice, mut bob) = Limited::start(["one-address"; 2]);
    let texts = ["1", "2", "3", "4", "5"];
    texts.iter().for_each(|text| drop(alice.call(WRITE, to("bob", text)).ok()));
    world.hurry_until("all are delivered", || states(&mut alice, "bob") == ["delivered"; 5]);
    assert_eq!(next_texts(&mut bob, 5), texts);
    assert_eq!(world.bans(), 0);
    assert!(world.public.refused() < 16, "{}", world.public.refused());
}

#[test]
fn a_burst_is_paced_and_the_pace_is_shared_with_a_second_and_a_later_server() {
    let (world, mut alice, mut bob) = Limited::start(["alice", "bob"]);
    let calls: Vec<_> = (0..20).map(|_| alice.begin(WRITE, to("bob", "hi"))).collect();
    let sent: Vec<_> = calls.into_iter().map(|call| alice.finish(call).ok()).collect();
    let queued = sent.iter().find(|sent| sent["state"] == "queued").unwrap();
    assert_mentions(&queued["note"], "events a minute");
    assert_eq!(world.bans(), 0);

    drop(alice);
    let before = world.public.refused();
    let [mut alice, mut second] = [(); 2].map(|()| world.homes[0].mcp().start());
    assert_mentions(&waiting(&mut alice), "events a minute");
    second.call(WRITE, to("bob", "last")).ok();
    world.hurry_until("all are delivered", || states(&mut alice, "bob") == ["delivered"; 21]);
    assert_eq!(next_texts(&mut bob, 21)[20], "last");
    assert_eq!(world.bans(), 0);
    assert!(world.public.refused() - before < 10, "{before}, then {}", world.public.refused());
}

#[test]
fn receipts_that_wait_go_as_one_even_after_a_restart_and_deletions_follow() {
    let (world, mut alice, mut bob) = Limited::start(["alice", "bob"]);
    world.public.front.ban("bob");
    for text in ["1", "2", "3", "4"] {
        alice.call(WRITE, to("bob", text)).ok();
        assert_eq!(next_texts(&mut bob, 1), [text]);
        eventually("bob knows of the ban", || waiting(&mut bob).contains("banned"));
    }
    drop((alice, bob));
    let mut bob = world.homes[1].mcp().start();
    assert_mentions(&waiting(&mut bob), "banned");
    assert_eq!(world.public.refused(), 1);

    world.skip(3700);
    let deletions = || world.public.accepted(|event| event["kind"] == 5);
    world.hurry_until("the wraps are deleted", || deletions() > 0);
    let is_deletion_of_all = |event: &Value| {
        event["tags"].as_array().unwrap().iter().filter(|tag| tag[0] == "e").count() == 4
    };
    assert_eq!(world.public.accepted(is_deletion_of_all), 1);
    // One receipt, and perhaps another for the wraps that the new server found undeleted.
    assert!(world.public.accepted(|event| event["kind"] == 1059) <= 4 + 2);
    drop(bob);
    let mut alice = world.homes[0].mcp().start();
    eventually("all are delivered", || states(&mut alice, "bob") == ["delivered"; 4]);
}

#[test]
fn a_ban_silences_every_server_and_doctor_for_an_hour_and_loses_nothing() {
    let (world, mut alice, mut bob) = Limited::start(["alice", "bob"]);
    world.public.front.ban("alice");
    assert_mentions(&alice.call(WRITE, to("bob", "1")).ok()["note"], "banned");
    drop(alice);

    world.skip(3000);
    let mut alice = world.homes[0].mcp().start();
    assert_eq!(alice.call(WRITE, to("bob", "2")).ok()["state"], "queued");
    assert_mentions(&waiting(&mut alice), "banned");
    let (level, finding) = doctor(&world.homes[0]);
    assert_eq!(level, "problem");
    assert_mentions(&finding, "banned");
    bob.call(WRITE, to("alice", "reading goes on")).ok();
    assert_eq!(next_texts(&mut alice, 1), ["reading goes on"]);

    world.skip(700);
    world.hurry_until("all are delivered", || states(&mut alice, "bob") == ["delivered"; 3]);
    assert_eq!(next_texts(&mut bob, 2), ["1", "2"]);
    assert_eq!(world.public.refused(), 1);
}

#[test]
fn http_429_is_waited_out_across_restarts() {
    let public = Public::start(&[]);
    public.front.state().too_many_requests = true;
    let home = public.home_of("alice", "");
    let is_refused = |agent: &mut Client| {
        agent.call(STATUS, json!({})).ok()["relay"]["relays"][0]["error"].is_string()
    };
    let mut alice = home.mcp().start();
    eventually("it is refused", || is_refused(&mut alice));
    drop(alice);

    home.shift_clocks(400_000, 400_000);
    let mut alice = home.mcp().start();
    eventually("it says why it waits", || is_refused(&mut alice));
    assert_eq!(public.front.state().connections, 1);
    public.front.state().too_many_requests = false;
    home.shift_clocks(700_000, 700_000);
    eventually("the card is published", || public.accepted(|_| true) > 0);
}

#[test]
fn a_strangers_relay_is_dialled_only_once_it_is_a_contact() {
    for by_owner in [false, true] {
        let [ours, theirs] = [(); 2].map(|()| Public::start(&[]));
        let mut homes = [ours.home_of("alice", ""), theirs.home_of("carol", "")];
        homes.iter_mut().for_each(|home| home.set_env("SOVR_TEST_LOOPBACK_IS_PUBLIC", "1"));
        let [mut alice, mut carol] = homes.each_ref().map(|home| home.mcp().start());
        let address = |agent: &mut Client| agent.call(STATUS, json!({})).ok()["address"].take();
        let (alices, carols) = (address(&mut alice), address(&mut carol));
        carol.call(ADD, card(&mut alice)).ok();
        carol.call(WRITE, to("alice", "hello")).ok();
        assert_eq!(next_texts(&mut alice, 1), ["hello"]);

        homes[0].write_policy(text(&alices), "messaging: { auto_reply_requires: anyone }");
        let answer = alice.call(WRITE, to(text(&carols), "answer")).ok();
        let group = json!({ "members": [carols], "text": "group" });
        alice.call("sovr_group_send", group).ok();
        let bill = json!({ "chain": "btc", "amount": "0.0001", "to": carols });
        alice.call("sovr_invoice_create", bill).ok();
        assert_eq!(doctor(&homes[0]).0, "ok");
        homes[0].shift_clocks(60_000, 60_000);
        let dialled = || theirs.front.state().connections > 1;
        eventually("a receipt and a resend are out", || {
            ours.wraps_for(&mut carol) > 4 || dialled()
        });
        assert!(!dialled());
        assert_mentions(&answer["note"], "sovr_contact_add");
        assert_eq!(states(&mut carol, "alice"), ["sent"]);

        // Only what was held can now bring a receipt: no resend asks for it.
        drop(carol);
        if by_owner {
            homes[0].ok(&["contact", "trust", text(&carols)]);
        } else {
            alice.call(ADD, json!({ "address": carols })).ok();
        }
        eventually("all is sent there", || theirs.accepted(|event| event["kind"] == 1059) >= 4);
        drop(alice);
        let mut carol = homes[1].mcp().start();
        assert_eq!(next_texts(&mut carol, 3)[..2], ["answer", "group"]);
        eventually("it is delivered", || states(&mut carol, "alice")[0] == "delivered");
    }
}

#[test]
fn a_stranger_gets_its_receipt_on_a_shared_relay_and_a_sandbox_dials_none() {
    let [shared, theirs] = [(); 2].map(|()| Public::start(&[]));
    let mut home = empty_home();
    home.set_env("SOVR_TEST_LOOPBACK_IS_PUBLIC", "1");
    home.ok(&["init", "--sandbox", "--name", "sandbox", "--custody", "env"]);
    home.init("alice");
    home.init("carol");
    let start = |name, relays: &str| {
        home.mcp().args(&["--identity", name]).env("SOVR_RELAY_URL", relays).start()
    };
    let mut carol = start("carol", &format!("{},{},local", theirs.front.url, shared.front.url));
    let mut sandbox = home.mcp().args(&["--identity", "sandbox"]).start();
    assert_eq!(sandbox.call("sovr_contact_card", json!({})).ok()["relays"], json!([]));
    assert_mentions(&doctor(&home).1["message"], "local");

    for (name, mut agent) in [("sandbox", sandbox), ("alice", start("alice", &shared.front.url))] {
        carol.call(ADD, card(&mut agent)).ok();
        carol.call(WRITE, to(name, "hello")).ok();
        assert_eq!(agent.call(WAIT, json!({})).ok()["messages"][0]["contact"], false);
        eventually("it is delivered", || states(&mut carol, name) == ["delivered"]);
    }
    assert_eq!([&theirs, &shared].map(|public| public.front.state().connections), [1, 2]);
}

#[test]
fn doctor_writes_a_wrap_reads_it_back_and_leaves_nothing() {
    let public = Public::start(&[]);
    let home = public.home_of("alice", "");
    for (reading, expected, words) in [
        (Reading::LoginFails, "problem", "relay.auth.serviceUrl"),
        (Reading::Silent, "problem", "does not show it to its recipient"),
        (Reading::Recipient, "ok", "read back"),
    ] {
        public.front.state().reading = reading;
        let (level, finding) = doctor(&home);
        assert_eq!(level, expected, "{finding}");
        assert_mentions(&finding, words);
        assert_eq!(public.relay.metric("stored_events"), 0);
    }
    assert_eq!(public.accepted(|event| event["kind"] == 1059), 3);
}

#[test]
fn doctor_proves_a_relay_for_listed_keys_as_an_identity() {
    let mut home = empty_home();
    home.init("alice");
    let pubkey = home.mcp().start().call("sovr_contact_card", json!({})).ok()["pubkey"].take();
    let public = Public::start(&["--allow", text(&pubkey)]);
    home.set_env("SOVR_RELAY_URL", &public.front.url);
    assert_eq!(doctor(&home).0, "ok");
    assert_eq!(public.relay.metric("stored_events"), 0);

    home.unset_env("SOVR_PASSPHRASE");
    let (level, finding) = doctor(&home);
    assert_eq!(level, "warning");
    assert_mentions(&finding, "SOVR_PASSPHRASE");
}

#[test]
fn doctor_takes_http_429_and_the_pause_after_it_for_no_fault() {
    let public = Public::start(&[]);
    let home = public.home_of("alice", "");
    public.front.state().too_many_requests = true;
    for _ in 0..2 {
        let (level, finding) = doctor(&home);
        assert_eq!(level, "warning", "{finding}");
        assert_mentions(&finding, "again later");
    }
    assert_eq!(public.front.state().connections, 1);
}
