//! The follower: what it serves, and as of which block.

use serde_json::json;
use sovr_testkit::MockArkiv;
use sovr_testkit::arkiv::{Attribute, Fault, LOG_HISTORY, Operation, Orphans, vector_bytes};

use super::{LIFETIME, Notes, PARTNER, STRANGER, US, definition, member};
use crate::support::memory::Rest;
use crate::support::{assert_mentions, eventually, with};

#[test]
fn a_bootstrap_pages_through_the_members_and_no_others() {
    let node = MockArkiv::start();
    node.write(PARTNER, &Vec::from_iter((0..230).map(|number| member(&number.to_string()))));
    node.write(STRANGER, &[member("impostor")]);
    node.write(PARTNER, &[Operation::member("other", "x", vector_bytes(&[1.0, 0.0]), LIFETIME)]);
    node.mine(2 * LOG_HISTORY);
    let notes = Notes::following(node, definition(), &[]);
    assert_eq!(notes.rest.count("notes"), 230);
    notes.get("impostor").refused(404, "entity_not_found");
    assert_eq!(notes.rest.send("GET", "/readyz", &[], "").ok()["collections"]["notes"], "live");
}

#[test]
fn more_writers_than_a_query_may_name_are_followed() {
    let mut writers = Vec::from_iter((1..150).map(|number| format!("0x{number:040x}")));
    writers.push(PARTNER.address().to_string());
    let node = MockArkiv::start();
    node.write(PARTNER, &[member("old")]);
    let notes = Notes::following(node, with(definition(), "writers", writers), &[]);
    notes.plant(PARTNER, member("new"));
    notes.plant(STRANGER, member("impostor"));
    assert_eq!(notes.ids(), ["new", "old"]);
}

#[test]
fn under_owner_membership_a_transfer_moves_an_entity_in_or_out() {
    let by_owner = with(definition(), "membership", "owner");
    let notes = Notes::following(MockArkiv::start(), by_owner, &[]);
    let (cat, dog) = (notes.plant(PARTNER, member("cat")), notes.plant(STRANGER, member("dog")));
    assert_eq!(notes.ids(), ["cat"]);
    notes.plant(PARTNER, Operation::Transfer(cat, STRANGER.address()));
    notes.plant(STRANGER, Operation::Transfer(dog, US.address()));
    assert_eq!(notes.ids(), ["dog"]);
}

#[test]
fn an_entity_is_served_until_the_block_at_which_it_expires() {
    let notes = Notes::start();
    notes.plant(PARTNER, Operation::member("notes", "fly", vector_bytes(&[1.0, 0.0]), 5));
    notes.node.mine(4);
    assert_eq!(notes.ids(), ["fly"]);
    notes.node.mine(1);
    assert!(notes.ids().is_empty());
}

#[test]
fn a_malformed_entity_is_quarantined_until_it_is_mended() {
    let notes = Notes::start();
    let half_precision = b"AV\x12\0\x02\0\0\0\0\x3c\0\0".to_vec();
    let malformed =
        [b"junk".to_vec(), vector_bytes(&[1.0]), vector_bytes(&[f32::NAN, 0.0]), half_precision];
    let creates = malformed.map(|bytes| Operation::member("notes", "bad", bytes, LIFETIME));
    let keys = notes.node.write(PARTNER, &creates);
    let good = notes.plant(PARTNER, member("good").with("plain", Attribute::i32(1).unindexed()));
    let quarantined = || notes.rest.get("notes").ok()["stats"]["quarantined"].take();
    assert_eq!(notes.ids(), ["good"]);
    assert_eq!(quarantined(), 4);
    assert_eq!(notes.post("count", json!({ "where": "plain = 1" })).ok()["count"], 1);
    notes.get(&keys[0].to_string()).refused(404, "entity_not_found");

    let mended = vec![("av.vec", Attribute::bytes(vector_bytes(&[0.0, 1.0])))];
    notes.node.write(PARTNER, &[Operation::Patch(keys[0], mended), Operation::Delete(keys[1])]);
    notes.plant(PARTNER, Operation::Patch(good, vec![("av.vec", Attribute::TOMBSTONE)]));
    assert_eq!(notes.ids(), ["bad"]);
    assert_eq!(quarantined(), 3);
}

#[test]
fn odd_values_from_other_writers_do_not_stop_the_follower() {
    let notes = Notes::start();
    let word = Attribute { type_id: 6, value: vec![7; 32] };
    let lowest = Attribute { type_id: 5, value: [vec![0x80], vec![0; 31]].concat() };
    let odd = member("a\0b").with("av.doc", Attribute::bytes([0xff, 0xfe])).with("hash", word);
    notes.plant(PARTNER, odd.with("AND", Attribute::str("\n")).with("lowest", lowest));
    let nameless = notes.plant(PARTNER, member("nameless"));
    notes.plant(PARTNER, Operation::Patch(nameless, vec![("av.id", Attribute::TOMBSTONE)]));
    notes.settle();
    assert!(notes.get(&nameless.to_string()).ok()["entity"]["id"].is_null());
    notes.post("search", json!({ "vector": [1, 0], "include": ["attributes", "document"] })).ok();
}

#[test]
fn of_two_entities_with_one_id_the_later_change_wins() {
    let notes = Notes::start();
    let [first, second] = [US, PARTNER].map(|writer| notes.plant(writer, member("cat")));
    notes.settle();
    assert_eq!(notes.get("cat").ok()["entity"]["key"], second.to_string());
    notes.plant(US, Operation::Patch(first, vec![("stars", Attribute::i32(1))]));
    notes.settle();
    assert_eq!(notes.get("cat").ok()["entity"]["key"], first.to_string());
}

#[test]
fn min_block_holds_a_read_until_that_block_is_applied() {
    let notes = Notes::start();
    let next = notes.node.head() + 1;
    let count = |timeout_ms: u64| {
        notes.post(
            "count",
            json!({ "consistency": { "min_block": next, "timeout_ms": timeout_ms } }),
        )
    };
    assert_eq!(count(50).refused(504, "consistency_timeout")["retryable"], true);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| count(60_000));
        notes.plant(PARTNER, member("cat"));
        let answer = waiting.join().unwrap();
        assert_eq!(answer.header("arkivector-as-of-block"), next.to_string());
        assert_eq!(answer.ok(), json!({ "as_of_block": next, "count": 1 }));
    });
}

#[test]
fn confirmations_hold_a_write_back() {
    let notes = Notes::start();
    let notes = notes.restart(|home, _| home.set_env("ARKIVECTOR_ARKIV_CONFIRMATIONS", "2"));
    notes.plant(PARTNER, member("cat"));
    let written = notes.node.head();
    for (block, count) in [(written - 1, 0), (written, 1)] {
        let head = notes.node.mine(1);
        eventually("the head is seen", || {
            let sync = notes.sync();
            sync["head_block"] == head && sync["state"] == "live"
        });
        let counted = notes.post("count", json!({})).ok();
        assert_eq!(counted, json!({ "as_of_block": block, "count": count }));
    }
}

#[test]
fn each_sync_state_is_reported_and_reads_begin_after_the_bootstrap() {
    let notes = Notes::start();
    let (node, count) = (&notes.node, || notes.post("count", json!({})));
    notes.plant(PARTNER, member("cat"));
    notes.settle();
    let notes_are = |state: &str| {
        notes.await_state(state);
        let readiness = notes.rest.send("GET", "/readyz", &[], "").expect(503);
        assert_eq!(readiness["collections"]["notes"], state);
    };

    node.inject(Fault::Holds("eth_getLogs"));
    let before = node.head();
    node.mine(5);
    notes_are("catch_up");
    assert_eq!(notes.sync()["lag_blocks"], 5);
    assert_eq!(count().ok(), json!({ "as_of_block": before, "count": 1 }));
    node.heal();
    notes.settle();

    node.inject(Fault::Holds("eth_getLogs"));
    node.reorg(1, Orphans::Dropped);
    notes_are("reorg_recovery");
    assert_eq!(count().ok()["count"], 1);
    node.heal();
    notes.settle();

    node.inject(Fault::Holds("arkiv_query"));
    node.mine(LOG_HISTORY);
    notes_are("bootstrap");
    count().refused(503, "not_ready");

    node.inject(Fault::Holds(""));
    let later = notes.follow(json!({ "definition": with(definition(), "name", "later") }));
    assert_eq!(later.expect(201)["sync"]["state"], "init");
    node.heal();
    assert_eq!(notes.ids(), ["cat"]);
}

#[test]
fn answers_that_are_too_large_are_asked_for_in_parts() {
    let large = |at: u32| member(&at.to_string()).with("av.doc", Attribute::bytes([b'x'; 1_000]));
    let node = MockArkiv::start();
    node.inject(Fault::SmallReplies);
    node.write(PARTNER, &Vec::from_iter((0..40).map(large)));
    let notes = Notes::following(node, definition(), &[]);
    let notes = notes.restart(|_, node| {
        for block in 4..10 {
            node.write(PARTNER, &Vec::from_iter((0..10).map(|at| large(10 * block + at))));
        }
    });
    assert_eq!(notes.ids(), notes.chain_ids());
}

#[test]
fn two_processes_follow_one_collection_and_either_may_die() {
    let notes = Notes::start();
    let other = Rest::start(&notes.home, &[]);
    let ids = ["ant", "bee", "cat"];
    for (count, id) in (1..).zip(ids) {
        notes.plant(PARTNER, member(id));
        let consistency = json!({ "min_block": notes.node.head(), "timeout_ms": 60_000 });
        for rest in [&notes.rest, &other] {
            let counted = rest.post("notes/count", json!({ "consistency": consistency })).ok();
            assert_eq!(counted["count"], count);
        }
    }
    drop(notes.rest);
    notes.node.write(PARTNER, &[member("dog")]);
    eventually("the other goes on", || other.count("notes") == 4);
}

#[test]
fn a_manifest_defines_a_collection() {
    let notes = Notes::start();
    notes.plant(PARTNER, member("cat"));
    let attributes = vec![
        ("arkiv.schema", Attribute::str("arkivector.v1.manifest")),
        ("av.doc", Attribute::bytes(definition().to_string())),
    ];
    let key = notes.plant(PARTNER, Operation::Create { lifetime: LIFETIME, flags: 0, attributes });
    let copy = notes.follow(json!({ "manifest_key": key.to_string(), "name": "copy" })).expect(201);
    assert_eq!(copy["manifest_key"], key.to_string());
    assert_eq!(copy["schema_tag"], "arkivector.v1.notes");
    eventually("it is followed", || notes.rest.post("copy/count", json!({})).body["count"] == 1);

    let missing = format!("0x{}", "1".repeat(64));
    assert_mentions(&notes.follow(json!({ "manifest_key": missing })).expect(404), "manifest");
    notes.rest.send("DELETE", "/v1/collections/copy", &[], "").expect(204);
    assert_eq!(notes.chain_ids(), ["cat"]);
}
