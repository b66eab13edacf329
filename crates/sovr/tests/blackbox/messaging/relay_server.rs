//! `sovr relay`, over real sockets.

use std::fs;
use std::process::Command;

use nostr::key::Keys;
use nostr::types::Timestamp;
use serde_json::json;
use sovr_core::MINUTE_MS;
use sovr_testkit::TestHome;
use tokio_tungstenite::tungstenite::Message;

use crate::support::relay::{Relay, deletion, login, mailbox, sign, wrap};
use crate::support::{eventually, pause_at};

fn home() -> (TestHome, Keys) {
    (TestHome::new(env!("CARGO_BIN_EXE_sovr")), Keys::generate())
}

#[track_caller]
fn assert_begins(reason: &str, start: &str) {
    assert!(reason.starts_with(start), "{reason:?} does not begin with {start:?}");
}

#[test]
fn a_login_is_good_for_one_key_connection_relay_and_moment() {
    let ((home, bob), url) = (home(), "wss://relay.example/mail");
    let relay = Relay::start(&home, &["--url", url]);
    let (mut first, mut second, now) = (relay.connect(), relay.connect(), Timestamp::now());
    let used = login(&bob, "wss://RELAY.example:443/mail/", &first.challenge, now);
    assert_eq!(first.offer("AUTH", &used), "");

    let challenge = second.challenge.clone();
    let mut wrong_key = login(&bob, url, &challenge, now);
    wrong_key.sig = login(&Keys::generate(), url, &challenge, now).sig;
    for (event, reason) in [
        (wrong_key, "invalid: the id or the signature"),
        (used.clone(), "invalid: the challenge"),
        (login(&bob, url, &challenge, now - 3600), "invalid: created_at"),
        (login(&bob, "wss://other.example/mail", &challenge, now), "invalid: the relay tag"),
        (login(&bob, &relay.url, &challenge, now), "invalid: the relay tag"),
        (sign(&bob, 1, now, &[["relay", url], ["challenge", &challenge]], ""), "invalid: AUTH"),
    ] {
        assert_begins(&second.offer("AUTH", &event), reason);
        assert_begins(&second.subscribe("s", &mailbox(&bob)).unwrap_err(), "auth-required:");
    }
    assert_begins(&second.offer("EVENT", &used), "blocked:");
    assert_eq!(first.subscribe("s", &mailbox(&bob)), Ok(vec![]));
}

#[test]
fn only_its_owner_sees_or_deletes_a_wrap_stored_or_live() {
    let ((home, bob), eve) = (home(), Keys::generate());
    let relay = Relay::start(&home, &[]);
    let (stored, live, mut sender) = (wrap(&bob, "1"), wrap(&bob, "2"), relay.connect());
    assert_eq!(sender.offer("EVENT", &stored), "");
    let mut others = [relay.connect(), relay.connect_as(&eve)];
    for other in &mut others {
        assert_eq!(other.offer("EVENT", &deletion(&eve, &stored)), "");
        let filters = [
            json!({}),
            json!({"kinds": []}),
            json!({"kinds": [1059, 5]}),
            json!({"ids": [stored.id, live.id]}),
            json!({"authors": [stored.pubkey, live.pubkey]}),
            json!({"#p": [bob.public_key(), eve.public_key()]}),
            mailbox(&bob),
        ];
        for (id, filter) in filters.iter().enumerate() {
            assert_eq!(other.subscribe(&id.to_string(), filter).unwrap_or_default(), []);
        }
    }
    assert_begins(&others[1].subscribe("s", &mailbox(&bob)).unwrap_err(), "restricted:");

    let mut owner = relay.connect_as(&bob);
    assert_eq!(owner.subscribe("s", &mailbox(&bob)), Ok(vec![stored.clone()]));
    assert_eq!(sender.offer("EVENT", &live), "");
    assert_eq!(owner.next(), json!(["EVENT", "s", live]));
    assert_eq!(owner.offer("EVENT", &deletion(&bob, &stored)), "");
    assert_eq!(owner.subscribe("s", &mailbox(&bob)), Ok(vec![live]));

    let card = sign(&bob, 30078, Timestamp::now(), &[["d", "card"]], "");
    assert_eq!(sender.offer("EVENT", &card), "");
    for other in &mut others {
        assert_eq!(other.next()[2], json!(card), "the first live event is the public one");
    }
}

#[test]
fn pipelined_events_share_commits_and_survive_a_kill() {
    let (mut home, bob) = home();
    let paused = pause_at(&mut home, "relay-commit");
    let events: Vec<_> = (0..100).map(|n| wrap(&bob, &n.to_string())).collect();
    let relay = Relay::start(&home, &[]);
    let mut sender = relay.connect();
    events.iter().for_each(|event| sender.send(json!(["EVENT", event])));
    sender.send(json!([]));
    assert_eq!(sender.next()[0], "NOTICE", "all were read, and none is acknowledged yet");
    eventually("all are stored", || {
        fs::remove_file(&paused).ok();
        relay.metric("stored_events") >= 100
    });
    events.iter().for_each(|event| assert_eq!(sender.verdict(event), ""));
    assert!(relay.metric("commits_total") <= 2);
    drop(relay);

    let relay = Relay::start(&home, &[]);
    assert_eq!(relay.connect_as(&bob).subscribe("s", &mailbox(&bob)).unwrap().len(), 100);
}

#[test]
fn a_failed_commit_is_refused_and_shows_in_healthz() {
    let (mut home, bob) = home();
    home.set_env("SOVR_TEST_FAULT", "fail:relay-commit");
    let relay = Relay::start(&home, &[]);
    assert!(relay.get("/healthz").contains("200 OK"));
    let mut client = relay.connect();
    assert_begins(&client.offer("EVENT", &wrap(&bob, "")), "error:");
    assert_begins(&client.offer("EVENT", &wrap(&bob, "")), "error:");
    assert!(relay.get("/healthz").contains("503 Service"));
}

#[test]
fn a_full_mailbox_refuses_until_its_wraps_are_deleted_or_expire() {
    let (home, bob) = home();
    let relay = Relay::start(&home, &["--mailbox-mib", "1"]);
    let mut sender = relay.connect();
    let events: Vec<_> = (0..17).map(|_| wrap(&bob, &"a".repeat(65_536))).collect();
    events[..15].iter().for_each(|event| assert_eq!(sender.offer("EVENT", event), ""));
    assert_begins(&sender.offer("EVENT", &events[15]), "rate-limited: the mailbox is full");
    assert_eq!(sender.offer("EVENT", &deletion(&bob, &events[0])), "");
    assert_eq!(sender.offer("EVENT", &events[15]), "");

    let mut owner = relay.connect_as(&bob);
    home.shift_clocks(26 * 60 * MINUTE_MS, 0);
    assert_eq!(owner.subscribe("s", &mailbox(&bob)), Ok(vec![]));
    assert_eq!(sender.offer("EVENT", &events[16]), "");
    assert_eq!(relay.metric("stored_events"), 1);
}

#[test]
fn one_address_has_a_rate_and_a_number_of_connections() {
    let (home, bob) = home();
    let relay = Relay::start(&home, &["--rate", "1", "--connections-per-ip", "1"]);
    let (mut sender, event) = (relay.connect(), wrap(&bob, ""));
    assert!((0..1000).any(|_| sender.offer("EVENT", &event).starts_with("rate-limited:")));
    assert_begins(relay.dial().next()[1].as_str().unwrap(), "rate-limited:");
}

#[test]
fn a_list_of_keys_shuts_out_all_others() {
    let ((home, bob), eve) = (home(), Keys::generate());
    let file = home.scratch("keys");
    let flags = ["--allow-file", file.to_str().unwrap()];
    fs::write(&file, "# agents\nbob\n").unwrap();
    let refused = home.run(&[&["relay", "--listen", "127.0.0.1:0"], &flags[..]].concat());
    assert!(refused.stderr.contains("line 2"), "{refused:?}");

    fs::write(&file, format!("{} # bob\n", bob.public_key())).unwrap();
    let relay = Relay::start(&home, &flags);
    let mut client = relay.connect_as(&bob);
    assert_eq!(client.offer("EVENT", &wrap(&bob, "")), "");
    assert_begins(&client.offer("EVENT", &wrap(&eve, "")), "restricted:");
    assert_begins(&client.log_in(&eve, &relay.url), "restricted:");
}

#[test]
fn garbage_gets_a_reason_and_the_relay_goes_on() {
    let (home, bob) = home();
    let relay = Relay::start(&home, &[]);
    let mut client = relay.connect();
    for (frame, answer) in [
        (Message::text("hello"), "NOTICE"),
        (Message::binary(vec![0xff]), "NOTICE"),
        (Message::text("[".repeat(100_000)), "NOTICE"),
        (Message::text(r#"["EVENT",7]"#), "NOTICE"),
        (Message::text(json!(["EVENT", {"id": "0".repeat(64)}]).to_string()), "OK"),
        (Message::text(r#"["REQ","s",{"kinds":"all"}]"#), "CLOSED"),
        (Message::text(format!(r#"["REQ","s"{}]"#, ",{}".repeat(9))), "CLOSED"),
    ] {
        client.socket.send(frame).unwrap();
        let reply = client.next();
        assert!(reply[0] == answer && reply.to_string().contains("invalid: "), "{reply}");
    }
    let opened = (0..40).filter(|id| client.subscribe(&id.to_string(), &json!({})).is_ok());
    assert_eq!(opened.count(), 32);

    client.socket.send(Message::text("a".repeat(200_000))).ok();
    while client.socket.read().is_ok() {}
    assert_eq!(relay.connect().offer("EVENT", &wrap(&bob, "")), "");
}

#[test]
fn a_reader_that_falls_behind_is_dropped_and_loses_nothing() {
    let (home, bob) = home();
    let relay = Relay::start(&home, &[]);
    let (mut reader, mut sender) = (relay.connect_as(&bob), relay.connect());
    // Each subscription gets its own copy, which fills the kernel's buffers early.
    (0..32).for_each(|id| drop(reader.subscribe(&id.to_string(), &mailbox(&bob)).unwrap()));
    for _ in 0..150 {
        assert_eq!(sender.offer("EVENT", &wrap(&bob, &"a".repeat(65_536))), "");
    }
    while reader.socket.read().is_ok() {}
    assert_eq!((relay.metric("slow_readers_total"), relay.metric("stored_events")), (1, 150));
}

#[test]
fn sigterm_closes_connections_and_exits_cleanly() {
    let (home, bob) = home();
    let mut relay = Relay::start(&home, &[]);
    let mut client = relay.connect_as(&bob);
    Command::new("sh").args(["-c", &format!("kill {}", relay.process.id())]).status().unwrap();
    assert!(client.socket.read().unwrap().is_close());
    assert!(relay.process.wait().unwrap().success());
}
