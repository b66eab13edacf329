//! How the follower recovers from outages, reorgs, restarts and gaps in the logs.

use serde_json::json;
use sovr_testkit::MockArkiv;
use sovr_testkit::arkiv::{Attribute, Fault, LOG_HISTORY, Operation, Orphans, vector_bytes};

use super::{Notes, PARTNER, US, definition, member};
use crate::support::{assert_mentions, eventually, text, with};

#[test]
fn reads_are_degraded_while_the_node_fails_and_recover_by_themselves() {
    let notes = Notes::start();
    notes.plant(PARTNER, member("cat"));
    for fault in [Fault::Down, Fault::RateLimited] {
        let before = notes.ids();
        notes.node.inject(fault);
        notes.await_state("degraded");
        notes.plant(PARTNER, member(&format!("{fault:?}")));
        assert!(!notes.sync()["last_error"].is_null());
        let found = notes.post("search", json!({ "vector": [1, 0] })).ok();
        assert_eq!(found["sync_state"], "degraded");
        assert_eq!(found["results"].as_array().unwrap().len(), before.len());
        notes.rest.send("GET", "/readyz", &[], "").expect(503);
        notes.node.heal();
        assert_eq!(notes.ids(), notes.chain_ids());
    }
}

#[test]
fn a_collection_that_has_never_reached_its_node_is_not_ready() {
    let notes = Notes::start();
    notes.node.inject(Fault::Down);
    notes.follow(json!({ "definition": with(definition(), "name", "later") })).expect(201);
    let problem = notes.rest.post("later/count", json!({})).refused(503, "not_ready");
    assert_eq!(problem["retryable"], true);
    notes.node.heal();
    let consistency = json!({ "min_block": notes.node.head(), "timeout_ms": 60_000 });
    notes.rest.post("later/count", json!({ "consistency": consistency })).ok();
}

#[test]
fn a_reorg_of_any_depth_undoes_creates_patches_and_deletes() {
    let notes = Notes::start();
    let [cat, dog] = ["cat", "dog"].map(|id| notes.plant(PARTNER, member(id)));
    notes.settle();
    let before = notes.served();
    for depth in [3, 200] {
        let patch = Operation::Patch(cat, vec![("stars", Attribute::i32(1))]);
        notes.node.write(PARTNER, &[patch, Operation::Delete(dog), member("eel")]);
        notes.node.mine(depth - 1);
        assert_eq!(notes.ids(), ["cat", "eel"]);
        notes.node.reorg(depth, Orphans::Dropped);
        notes.settle();
        assert_eq!(notes.served(), before, "after a reorg of {depth} blocks");
    }
}

#[test]
fn a_restart_resumes_from_the_logs_or_bootstraps_when_they_are_too_old() {
    let notes = Notes::start();
    let cat = notes.plant(PARTNER, member("cat"));
    notes.settle();
    let notes = notes.restart(|_, node| drop(node.write(PARTNER, &[member("dog")])));
    assert_eq!(notes.ids(), ["cat", "dog"]);
    assert!(
        notes
            .node
            .has_heard(&format!("$key = key({})", text(&notes.get("dog").ok()["entity"]["key"])))
    );
    let notes = notes.restart(|_, node| {
        node.write(PARTNER, &[Operation::Delete(cat), member("eel")]);
        node.mine(LOG_HISTORY + 1);
    });
    assert_eq!(notes.ids(), ["dog", "eel"]);
}

#[test]
fn a_chain_that_starts_again_is_followed_from_its_start() {
    let notes = Notes::start();
    notes.plant(PARTNER, member("cat"));
    notes.settle();
    notes.node.reset();
    notes.plant(US, member("dog"));
    assert_eq!(notes.ids(), ["dog"]);
}

#[test]
fn reconciliation_finds_what_the_logs_left_out() {
    let notes = Notes::with(&[("ARKIVECTOR_SYNC_RECONCILE_INTERVAL_S", "1")]);
    notes.node.inject(Fault::MissingLogs);
    let cat = notes.plant(PARTNER, member("cat"));
    eventually("it is found", || notes.rest.count("notes") == 1);
    notes.plant(PARTNER, Operation::Delete(cat));
    eventually("it is dropped", || notes.rest.count("notes") == 0);
}

#[test]
fn a_reorg_brings_back_what_expired_in_the_blocks_that_it_undid() {
    let notes = Notes::start();
    let fly = Operation::member("notes", "fly", vector_bytes(&[1.0, 0.0]), 3);
    let key = notes.plant(PARTNER, fly);
    notes.settle();
    notes.node.mine(3);
    assert!(notes.ids().is_empty());
    notes.node.rewind(3);
    assert_eq!(notes.ids(), ["fly"]);
    notes.plant(PARTNER, Operation::Extend { key, lifetime: 100 });
    notes.node.mine(5);
    assert_eq!(notes.ids(), ["fly"]);
}

/// The node tells only its present state, which may be past the head that a round set out for.
#[test]
fn a_delete_that_is_seen_early_and_then_undone_loses_nothing() {
    let notes = Notes::start();
    let (node, cat) = (&notes.node, notes.plant(PARTNER, member("cat")));
    notes.settle();
    notes.plant(PARTNER, Operation::Patch(cat, vec![("stars", Attribute::i32(1))]));
    notes.settle();
    node.inject(Fault::Holds("arkiv_query"));
    node.reorg(1, Orphans::Dropped);
    notes.await_state("reorg_recovery");

    notes.plant(PARTNER, Operation::Delete(cat));
    node.inject(Fault::Holds("eth_getBlockByNumber"));
    node.lift(Fault::Holds("arkiv_query"));
    notes.await_state("live");
    assert_eq!(notes.rest.count("notes"), 0);
    node.reorg(1, Orphans::Dropped);
    node.heal();
    assert_eq!(notes.ids(), ["cat"]);
}

#[test]
fn a_bootstrap_that_was_cut_short_begins_again() {
    let notes = Notes::start();
    let cat = notes.plant(PARTNER, member("cat"));
    notes.settle();
    notes.node.inject(Fault::Holds("arkiv_query"));
    notes.node.mine(LOG_HISTORY);
    notes.await_state("bootstrap");
    notes.node.write(PARTNER, &[Operation::Delete(cat), member("dog")]);
    let notes = notes.restart(|_, node| node.heal());
    assert_eq!(notes.ids(), ["dog"]);
}

#[test]
fn logs_that_the_node_has_lost_lead_to_a_bootstrap() {
    let notes = Notes::start();
    notes.node.inject(Fault::LostLogs);
    notes.plant(PARTNER, member("cat"));
    assert_eq!(notes.ids(), ["cat"]);
}

#[test]
fn a_fallback_node_of_another_chain_is_not_followed() {
    let (first, second) = (MockArkiv::start(), MockArkiv::start());
    second.inject(Fault::WrongChain);
    first.write(PARTNER, &[member("cat")]);
    let urls = format!("{},{}", first.url(), second.url());
    let notes = Notes::following(first, definition(), &[("ARKIVECTOR_ARKIV_RPC_URLS", &urls)]);
    notes.node.inject(Fault::Down);
    notes.await_state("degraded");
    assert_eq!(notes.rest.count("notes"), 1);
    assert_eq!(second.calls("eth_getBlockByNumber"), 0);
}

#[test]
fn a_node_of_another_chain_is_not_followed() {
    let notes = Notes::start();
    let notes = notes.restart(|_, node| {
        node.inject(Fault::WrongChain);
        node.write(PARTNER, &[member("cat")]);
    });
    notes.await_state("degraded");
    assert_mentions(&notes.sync()["last_error"], "serves chain 1");
    assert_eq!(notes.rest.count("notes"), 0);
    notes.node.heal();
    assert_eq!(notes.ids(), ["cat"]);
}
