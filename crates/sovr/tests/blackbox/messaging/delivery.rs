//! Two agents on the `local` relay: nothing is lost, repeated or left readable.

use serde_json::{Value, json};
use sovr_testkit::{LEGACY, MODERN};

use crate::support::messaging::{ADD, Pair, WAIT, WRITE, column, next_texts, states, to};
use crate::support::{STATUS, assert_mentions, empty_home, eventually, text, with};

const INBOX: &str = "sovr_message_inbox";
const HOUR_MS: i64 = 3_600_000;

#[test]
fn a_conversation_is_delivered_and_no_file_can_be_read() {
    let pair = Pair::new();
    let (mut alice, mut bob) = (pair.start("alice"), pair.start("bob"));
    alice
        .call(ADD, json!({ "address": pair.bob, "name": "planted name", "notes": "planted note" }))
        .ok();
    alice.call(WRITE, to("Planted Name", "planted text")).ok();
    let message = bob.call(WAIT, json!({})).ok()["messages"][0].take();
    assert_eq!([&message["peer"], &message["text"]], [&json!(pair.alice), &json!("planted text")]);
    assert_eq!([&message["contact"], &message["untrusted"]], [true, true]);
    bob.call(WRITE, to(&pair.alice, "planted answer")).ok();
    assert_eq!(next_texts(&mut alice, 1), ["planted answer"]);
    eventually("both are delivered", || states(&mut alice, &pair.bob) == ["delivered"; 2]);
    assert_eq!(alice.call(STATUS, json!({})).ok()["relay"]["connected"], true);

    for (path, content) in pair.home.files() {
        assert!(!content.windows(7).any(|bytes| bytes == b"planted"), "{}", path.display());
    }
    assert_eq!(alice.close().stderr + &bob.close().stderr, "");
}

#[test]
fn nothing_falls_between_two_calls_or_two_servers() {
    let pair = Pair::new();
    let (mut alice, mut bob) = (pair.start("alice"), pair.start("bob"));
    (1..=5).for_each(|n| drop(alice.call(WRITE, to("bob", &n.to_string())).ok()));
    eventually("all are stored", || states(&mut alice, "bob") == ["delivered"; 5]);

    let newest = bob.call(INBOX, json!({ "limit": "2" })).ok();
    assert_eq!(column(&newest, "text"), ["4", "5"]);
    let first = bob.call(WAIT, json!({ "limit": 1 })).ok();
    assert_eq!(column(&first, "text"), ["1"]);
    assert_eq!(next_texts(&mut bob, 2), ["2", "3"]);
    assert_eq!(bob.call(WAIT, json!({ "timeoutMs": 0 })).ok()["messages"], json!([]));
    let again = bob.call(WAIT, json!({ "cursor": first["cursor"], "limit": 2 })).ok();
    assert_eq!(column(&again, "text"), ["2", "3"]);

    alice.call(WRITE, to("bob", "6")).ok();
    eventually("it is stored", || states(&mut alice, "bob") == ["delivered"; 6]);
    drop(bob);
    assert_eq!(next_texts(&mut pair.start("bob"), 1), ["6"]);
}

#[test]
fn two_servers_on_each_identity_share_one_ratchet() {
    let pair = Pair::new();
    let mut servers = ["alice", "alice", "bob", "bob"].map(|name| pair.start(name));
    servers.iter_mut().for_each(|server| drop(server.call(WAIT, json!({ "timeoutMs": 0 })).ok()));
    let write = |n: usize| to(if n % 4 < 2 { "bob" } else { "alice" }, &format!("{n:02}"));
    let calls: Vec<_> = (0..24).map(|n| servers[n % 4].begin(WRITE, write(n))).collect();
    calls.into_iter().enumerate().for_each(|(n, call)| drop(servers[n % 4].finish(call).ok()));
    for (at, server) in servers.iter_mut().enumerate() {
        let mut texts = next_texts(server, 12);
        texts.sort();
        let expected = (0..24).filter(|n| n % 4 / 2 != at / 2).map(|n| format!("{n:02}"));
        assert_eq!(texts, expected.collect::<Vec<_>>());
    }
}

#[test]
fn a_kill_at_any_step_and_a_retry_deliver_once() {
    for step in [
        "message.encrypted",
        "message.queued",
        "message.published",
        "message.decrypted",
        "message.stored",
    ] {
        let pair = Pair::new();
        let once = with(to("bob", "once"), "idempotencyKey", "k");
        let doomed =
            |name| pair.launch(name).env("SOVR_TEST_FAULT", format!("crash:{step}")).start();
        if matches!(step, "message.decrypted" | "message.stored") {
            let mut bob = doomed("bob");
            let waiting = bob.begin(WAIT, json!({ "types": "request" }));
            pair.start("alice").call(WRITE, once.clone()).ok();
            assert!(bob.try_finish(waiting).is_none(), "{step}");
        } else {
            let mut alice = doomed("alice");
            let sending = alice.begin(WRITE, once.clone());
            assert!(alice.try_finish(sending).is_none(), "{step}");
        }
        pair.home.shift_clocks(60_000, 60_000);
        let (mut alice, mut bob) = (pair.start("alice"), pair.start("bob"));
        assert_eq!(alice.call(WRITE, once.clone()).ok()["duplicate"], step != "message.encrypted");
        alice.call(WRITE, with(once, "text", "other")).refused("IDEMPOTENCY_CONFLICT");
        eventually("it is delivered", || states(&mut alice, "bob") == ["delivered"]);
        assert_eq!(column(&bob.call(INBOX, json!({})).ok(), "text"), ["once"], "{step}");
    }
}

#[test]
fn a_message_to_someone_away_for_25_hours_expires_visibly() {
    let pair = Pair::new();
    let mut alice = pair.start("alice");
    assert_eq!(alice.call(WRITE, to("bob", "stale")).ok()["state"], "sent");
    pair.home.shift_clocks(25 * HOUR_MS, 25 * HOUR_MS);
    assert_eq!(states(&mut alice, "bob"), ["expired"]);
    alice.call(WRITE, to("bob", "fresh")).ok();
    assert_eq!(next_texts(&mut pair.start("bob"), 1), ["fresh"]);
}

#[test]
fn a_peer_on_a_fresh_disk_is_reached_through_a_shared_folder() {
    let words = "legal winner thank year wave sausage worth useful legal winner thank yellow";
    let mut homes = [empty_home(), empty_home(), empty_home()];
    let folder = format!("file://{}", homes[0].scratch("shared").display());
    homes.iter_mut().for_each(|home| home.set_env("SOVR_RELAY_URL", &folder));
    homes[0].init("alice");
    let mut alice = homes[0].mcp().start();
    for (disk, home) in homes[1..].iter().enumerate() {
        let restore = sovr_testkit::Ran::of(
            home.command("sovr").args(["restore", "--custody", "env"]),
            words,
        );
        assert_eq!(restore.code, Some(0), "{restore:?}");
        let mut bob = home.mcp().start();
        let profile = bob.call("sovr_identity_profile", json!({})).ok();
        let named = json!({ "address": profile["address"], "pubkey": profile["messagingPubkey"], "name": "bob" });
        eventually("the card is published", || !alice.call(ADD, named.clone()).is_error);
        alice.call(WRITE, to("bob", &format!("disk {disk}"))).ok();
        assert_eq!(next_texts(&mut bob, 1), [format!("disk {disk}")]);
        eventually("it is delivered", || states(&mut alice, "bob") == vec!["delivered"; disk + 1]);
    }
}

#[test]
fn the_inbox_resource_wakes_a_host_of_either_era_and_holds_no_text() {
    let inbox = json!({ "uri": "sovr://inbox" });
    for revision in [LEGACY, MODERN] {
        let pair = Pair::new();
        let mut bob = pair.launch("bob").revision(revision).start();
        assert_eq!(
            bob.request("resources/list", json!({}))["result"]["resources"][0]["uri"],
            inbox["uri"]
        );
        if revision == LEGACY {
            assert!(bob.request("resources/subscribe", inbox.clone())["error"].is_null());
        } else {
            let wanted = json!({ "notifications": { "resourceSubscriptions": [inbox["uri"]] } });
            let _open_ended = bob.send("subscriptions/listen", wanted);
            bob.receive(|message| message["method"] == "notifications/subscriptions/acknowledged");
        }
        pair.start("alice").call(WRITE, to("bob", "wake up")).ok();
        let update = bob.receive(|message| message["method"] == "notifications/resources/updated");
        assert_eq!(update["params"]["uri"], inbox["uri"]);
        let read = bob.request("resources/read", inbox.clone());
        let summary: Value =
            serde_json::from_str(text(&read["result"]["contents"][0]["text"])).unwrap();
        let ts = bob.call(INBOX, json!({})).ok()["messages"][0]["ts"].take();
        assert_eq!(summary, json!({ "newestTextTs": ts, "count": 1 }));
        assert!(
            bob.request("resources/read", json!({ "uri": "sovr://keys" }))["error"].is_object()
        );
    }
}

#[test]
fn bad_input_is_named_and_sends_nothing() {
    let pair = Pair::new();
    let mut alice = pair.start("alice");
    for (arguments, code, named) in [
        (to("bob", &"é".repeat(8193)), "INVALID_INPUT", "16384"),
        (to("carol", "hi"), "NOT_FOUND", "carol"),
        (to(&pair.bob[..40], "hi"), "INVALID_INPUT", "checksum"),
        (to("alice", "hi"), "NOT_FOUND", "alice"),
        (with(to("bob", "hi"), "type", "memo"), "INVALID_INPUT", "memo"),
        (with(to("bob", "hi"), "pubkey", "00"), "INVALID_INPUT", "messaging key"),
    ] {
        assert_mentions(&alice.call(WRITE, arguments).refused(code)["message"], named);
    }
    let crowd = json!({ "members": vec!["bob"; 257], "text": "hi" });
    assert_mentions(&alice.call("sovr_group_send", crowd).refused("INVALID_INPUT"), "256");
    assert!(states(&mut alice, "bob").is_empty());
}
