//! What sovr sends to the chain, what it costs, and what happens when the reply is lost.

use serde_json::json;
use sovr_testkit::arkiv::{Attribute, Fault, Operation, vector_bytes};

use super::{LIFETIME, Notes, PARTNER, STRANGER, US, member, note};
use crate::support::memory::{Answer, Rest, ids};
use crate::support::{assert_mentions, eventually, text, with};

#[test]
fn a_create_has_arkivectors_layout_and_is_found_once_indexed() {
    let notes = Notes::start();
    let attributes = json!({ "stars": 5, "topic": "pets" });
    let cat = with(with(note("cat"), "document", "Cats purr."), "attributes", attributes);
    let written = notes.upsert([cat]).ok();

    let [entity] = notes.node.entities().try_into().unwrap();
    let layout = [
        ("arkiv.schema", Attribute::str("arkivector.v1.notes")),
        ("av.doc", Attribute::bytes("Cats purr.")),
        ("av.id", Attribute::str("cat")),
        ("av.vec", Attribute::bytes(vector_bytes(&[1.0, 0.0]))),
        ("stars", Attribute::i32(5)),
        ("topic", Attribute::str("pets")),
    ];
    assert_eq!(entity.attributes, layout.map(|(name, value)| (name.to_owned(), value)).into());
    assert_eq!((entity.owner, entity.flags), (US.address(), 0));
    assert_eq!(entity.expires_at, entity.created_at + LIFETIME);
    let result = json!({ "id": "cat", "key": entity.key.to_string(), "op": "create" });
    assert_eq!(written["results"], json!([result]));
    assert_eq!(written["tx_hashes"], json!([notes.node.mined()[0].hash.to_string()]));
    assert_eq!(written["block_number"], entity.created_at);

    let found = notes.post("search", json!({ "vector": [1, 0] })).ok();
    assert_eq!(ids(&found["results"]), ["cat"]);
    assert_eq!(found["results"][0]["owner"], US.address().to_string());
}

#[test]
fn entities_are_patched_extended_and_deleted() {
    let notes = Notes::start();
    notes.upsert([with(note("cat"), "document", "purrs"), note("dog")]).ok();
    let on_chain = |id| notes.node.entities().into_iter().find(|it| it.text("av.id") == Some(id));
    let born = on_chain("cat").unwrap();

    let starred = with(note("cat"), "attributes", json!({ "stars": 4 }));
    let shorter = with(starred.clone(), "ttl", json!({ "blocks": 10 }));
    assert_eq!(notes.upsert([shorter]).ok()["results"][0]["op"], "patch");
    let patched = on_chain("cat").unwrap();
    assert_eq!((patched.key, patched.expires_at), (born.key, born.expires_at));
    assert_eq!(patched.text("av.doc"), Some("purrs"));
    assert_eq!(patched.attributes["stars"], Attribute::i32(4));

    assert_eq!(notes.upsert([starred]).ok()["results"][0]["op"], "noop");
    assert_eq!(notes.node.mined().len(), 2);

    let longer = json!({ "where": "stars = 4", "ttl": { "blocks": 9_000 } });
    assert_eq!(notes.post("entities:extend", longer).ok()["affected"], 1);
    assert_eq!(on_chain("cat").unwrap().expires_at, notes.node.head() + 9_000);

    assert_eq!(notes.post("entities:delete", json!({ "refs": ["dog"] })).ok()["affected"], 1);
    assert_eq!(notes.chain_ids(), ["cat"]);
    assert_eq!(notes.ids(), ["cat"]);
}

#[test]
fn a_large_write_is_split_by_operations_and_by_bytes() {
    let notes = Notes::start();
    let small = (0..130).map(|number| note(&format!("small-{number}")));
    let large = (0..5).map(|at| with(note(&format!("large-{at}")), "document", "x".repeat(50_000)));
    let written = notes.upsert(small.chain(large)).ok();
    let mined = notes.node.mined();
    assert_eq!(written["tx_hashes"].as_array().unwrap().len(), mined.len());
    assert!(mined.len() <= 5 && mined.iter().all(|sent| sent.calldata.len() <= 120_000));
    assert_eq!(notes.rest.count("notes"), 135);
    for result in written["results"].as_array().unwrap() {
        assert_eq!(notes.get(text(&result["key"])).ok()["entity"]["id"], result["id"]);
    }
}

#[test]
fn without_waiting_the_keys_are_predicted_and_a_repeat_creates_nothing() {
    let notes = Notes::start();
    notes.node.inject(Fault::Stalled);
    let [cat, dog] = ["cat", "dog"].map(|id| {
        notes.post("entities", json!({ "entities": [note(id)], "wait": "none" })).expect(202)
    });
    assert!(cat["block_number"].is_null());
    hurried(&notes.rest, "cat");
    notes.node.heal();
    assert_eq!(notes.ids(), ["cat", "dog"]);
    for (id, promised) in [("cat", cat), ("dog", dog)] {
        assert_eq!(notes.get(id).ok()["entity"]["key"], promised["results"][0]["key"]);
    }
}

#[test]
fn a_time_out_never_creates_an_entity_twice() {
    for (crash, node_forgets) in [(false, false), (true, false), (true, true)] {
        let mut notes = Notes::start();
        notes.node.inject(Fault::Stalled);
        assert_eq!(hurried(&notes.rest, "cat").refused(504, "timeout")["retryable"], true);
        if crash {
            notes = notes.restart(|_, node| {
                if node_forgets {
                    node.clear_pool();
                }
            });
        }
        hurried(&notes.rest, "cat").refused(504, "timeout");
        notes.node.heal();
        notes.upsert([note("cat")]).ok();
        assert_eq!(notes.chain_ids(), ["cat"], "crash {crash}, forgotten {node_forgets}");
    }
}

#[test]
fn a_lost_reply_never_creates_an_entity_twice() {
    let notes = Notes::start();
    notes.node.inject(Fault::LostReply);
    hurried(&notes.rest, "cat");
    hurried(&notes.rest, "cat");
    notes.node.heal();
    notes.upsert([note("cat")]).ok();
    assert_eq!(notes.chain_ids(), ["cat"]);
}

#[test]
fn a_restart_sends_what_the_node_has_lost() {
    let notes = Notes::start();
    notes.node.inject(Fault::Stalled);
    notes.post("entities", json!({ "entities": [note("cat")], "wait": "none" })).expect(202);
    let notes = notes.restart(|_, node| {
        node.clear_pool();
        node.heal();
    });
    eventually("it is mined", || notes.chain_ids() == ["cat"]);
}

#[test]
fn a_node_whose_state_lags_behind_its_nonces_creates_nothing_twice() {
    let notes = Notes::start();
    notes.upsert([note("cat")]).ok();
    notes.node.inject(Fault::Lagging);
    hurried(&notes.rest, "cat").refused(504, "timeout");
    assert_eq!(notes.chain_ids(), ["cat"]);
}

#[test]
fn two_processes_that_race_to_create_an_id_create_it_once() {
    let notes = Notes::start();
    let other = Rest::start(&notes.home, &[]);
    std::thread::scope(|scope| {
        for rest in [&notes.rest, &other, &notes.rest, &other] {
            scope.spawn(|| {
                for id in ["ant", "bee", "cat"] {
                    rest.post("notes/entities", json!({ "entities": [note(id)] })).ok();
                }
            });
        }
    });
    assert_eq!(notes.chain_ids(), ["ant", "bee", "cat"]);
}

#[test]
fn a_stuck_transaction_is_replaced_at_a_higher_fee() {
    let notes = Notes::start();
    notes.node.inject(Fault::Stalled);
    let written = std::thread::scope(|scope| {
        let writing = scope.spawn(|| notes.upsert([note("cat")]).ok());
        eventually("it is sent", || !notes.node.pooled().is_empty());
        let first = notes.node.pooled().remove(0);
        notes.node.mine(11);
        eventually("it is replaced", || notes.node.pooled()[0].hash != first.hash);
        let [second] = notes.node.pooled().try_into().unwrap();
        assert_eq!((second.nonce, &second.calldata), (first.nonce, &first.calldata));
        notes.node.heal();
        writing.join().unwrap()
    });
    assert_eq!(written["tx_hashes"], json!([notes.node.mined()[0].hash.to_string()]));
    assert_eq!(notes.chain_ids(), ["cat"]);
}

#[test]
fn a_revert_is_named_and_costs_nothing() {
    let notes = Notes::start();
    let Operation::Create { lifetime, attributes, .. } = member("cat") else { unreachable!() };
    notes.plant(US, Operation::Create { lifetime, flags: 1, attributes });
    notes.settle();
    let problem = notes.upsert([with(note("cat"), "document", "new")]).refused(409, "tx_reverted");
    assert_eq!(problem["revert_error"], "ReadOnlyEntity");
    assert_eq!(notes.node.calls("eth_sendRawTransaction"), 0);
}

#[test]
fn what_another_account_owns_is_left_alone() {
    let notes = Notes::start();
    notes.plant(PARTNER, member("theirs").with("stars", Attribute::i32(1)));
    notes.plant(STRANGER, member("ours"));
    notes.settle();
    notes.upsert([note("new"), with(note("theirs"), "document", "x")]).refused(409, "not_owner");
    notes.post("entities:delete", json!({ "refs": ["theirs"] })).refused(409, "not_owner");
    assert_eq!(notes.post("entities:delete", json!({ "where": "stars = 1" })).ok()["affected"], 0);
    assert_eq!(notes.node.calls("eth_sendRawTransaction"), 0);
    assert_eq!(notes.upsert([note("ours")]).ok()["results"][0]["op"], "create");
}

#[test]
fn a_node_that_refuses_or_is_down_does_not_block_later_writes() {
    let notes = Notes::start();
    notes.node.inject(Fault::Unfunded);
    assert_mentions(&hurried(&notes.rest, "cat").body, "insufficient funds");
    notes.node.inject(Fault::Down);
    assert_eq!(hurried(&notes.rest, "cat").body["retryable"], true);
    notes.node.heal();
    notes.upsert([note("cat"), note("dog")]).ok();
    assert_eq!(notes.chain_ids(), ["cat", "dog"]);
}

#[test]
fn gas_stops_at_the_daily_budget_and_a_restart_does_not_renew_it() {
    // At this fee a create may cost about 0.03 GLM.
    let notes = Notes::with(&[("ARKIVECTOR_WRITE_DAILY_GAS_BUDGET", "0.05")]);
    notes.node.set_base_fee(100_000_000_000);
    notes.upsert([note("cat")]).ok();
    let notes = notes.restart(|_, _| {});
    assert_mentions(&notes.upsert([note("dog")]).expect(403), "daily gas budget");
    assert_eq!(notes.chain_ids(), ["cat"]);

    notes.home.shift_clocks(86_500_000, 86_500_000);
    notes.upsert([note("dog")]).ok();
    assert_mentions(&notes.home.ok(&["audit", "@home"]), "gas.denied");
    notes.home.ok(&["audit", "verify"]);
}

#[test]
fn a_wild_fee_meets_the_default_budget() {
    let notes = Notes::start();
    notes.node.set_base_fee(10u128.pow(15));
    assert_mentions(&notes.upsert([note("cat")]).expect(403), "daily gas budget");
    assert_eq!(notes.node.calls("eth_sendRawTransaction"), 0);
}

#[test]
fn nothing_is_signed_while_frozen_or_for_another_chain() {
    let notes = Notes::start();
    notes.home.ok(&["freeze", "@home"]);
    assert_mentions(&hurried(&notes.rest, "cat").body.to_string().to_lowercase(), "frozen");
    notes.home.ok(&["unfreeze", "@home"]);
    let notes = notes.restart(|_, node| node.inject(Fault::WrongChain));
    assert_mentions(&hurried(&notes.rest, "cat").body, "chain");
    assert_eq!(notes.node.calls("eth_sendRawTransaction"), 0);
}

/// An upsert with the shortest time-out, whatever comes of it.
fn hurried(rest: &Rest, id: &str) -> Answer {
    let body = json!({ "entities": [note(id)], "timeout_ms": 1_000 });
    rest.post("notes/entities", body)
}
