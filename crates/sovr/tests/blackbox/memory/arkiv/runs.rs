//! Seeded runs of writes, expiries, reorgs, outages and crashes, after each of which the follower
//! must hold exactly what the chain does.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::{Value, json};
use sovr_testkit::MockArkiv;
use sovr_testkit::arkiv::{Attribute, Entity, Fault, LOG_HISTORY, Operation, Orphans};
use sovr_testkit::arkiv::{Signer, vector_bytes};

use super::{Notes, PARTNER, STRANGER, US, definition};
use crate::support::{eventually, with};

const ROUNDS: usize = 20;
const ACCOUNTS: [Signer; 3] = [US, PARTNER, STRANGER];

/// When the follower gets to see the chain.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    /// After each burst. Reconciliation stays off, so that it cannot hide a mistake.
    AfterBursts,
    /// Between any two of its calls. What a bootstrap misses only because of a block that is
    /// undone at once leaves no trace in the logs, so reconciliation may have the last word.
    Racing,
}

#[test]
fn a_follower_equals_the_chain_after_each_burst() {
    (1..=4).for_each(|seed| run(seed, Pace::AfterBursts));
}

#[test]
fn a_follower_that_races_the_chain_comes_to_equal_it() {
    (5..=6).for_each(|seed| run(seed, Pace::Racing));
}

fn run(seed: u64, pace: Pace) {
    let membership = if seed.is_multiple_of(2) { "owner" } else { "creator" };
    let definition = with(definition(), "membership", membership);
    let settings = [
        ("ARKIVECTOR_SYNC_RECONCILE_INTERVAL_S", if pace == Pace::Racing { "1" } else { "86400" }),
        ("ARKIVECTOR_SYNC_POLL_INTERVAL_MS", "5"),
    ];
    let mut notes = Notes::following(MockArkiv::start(), definition, &settings);
    let (random, mut compared) = (&mut Rng::with_seed(seed), 0);
    for round in 0..ROUNDS {
        let node = &notes.node;
        match random.u8(..8) {
            0 => {
                node.inject(Fault::Down);
                notes.await_state("degraded");
                burst(node, random, |_| {});
                node.heal();
            }
            1 => notes = notes.restart(|_, node| burst(node, random, |_| {})),
            2 => {
                let id = format!("ours-{round}");
                let entity = json!({ "id": id, "vector": [0, 1], "ttl": { "blocks": 40 } });
                notes.upsert([entity]).ok();
            }
            _ if pace == Pace::Racing => burst(node, random, |random| {
                let awaited = node.calls("") + random.usize(..4);
                let early = |_: &u32| node.calls("") < awaited;
                (0..10_000).take_while(early).for_each(|_| sleep(Duration::from_micros(200)));
            }),
            _ => {
                node.inject(Fault::Holds(""));
                burst(node, random, |_| {});
                node.heal();
            }
        }
        if pace == Pace::Racing {
            eventually(&format!("seed {seed} agrees in round {round}"), || {
                let (held, expected) = both_sides(&notes, membership);
                held == expected
            });
        }
        let (held, expected) = both_sides(&notes, membership);
        assert_eq!(held, expected, "seed {seed}, round {round}");
        compared += held.found;
    }
    assert!(compared > 0, "seed {seed} left the collection empty");
}

#[derive(Debug, PartialEq)]
struct Contents {
    served: Vec<Value>,
    quarantined: Value,
    found: usize,
}

/// The follower's and the chain's, at one block. sovr may raise the head too, when it sends a write
/// again that a reorg dropped.
fn both_sides(notes: &Notes, membership: &str) -> (Contents, Contents) {
    loop {
        let head = notes.node.head();
        notes.settle();
        let found = notes.post("search", json!({ "vector": [0, 0], "k": 1000 })).ok();
        let held = Contents {
            served: notes.served(),
            quarantined: notes.rest.get("notes").ok()["stats"]["quarantined"].take(),
            found: found["results"].as_array().unwrap().len(),
        };
        let (sound, malformed): (Vec<_>, Vec<_>) =
            members(&notes.node, membership).partition(|it| it.text("av.vec") != Some("junk"));
        if notes.node.head() == head {
            let served = sound.iter().map(describe).collect();
            return (
                held,
                Contents { served, quarantined: json!(malformed.len()), found: sound.len() },
            );
        }
    }
}

/// Every step raises the head, so the follower is done once it names that number.
fn burst(node: &MockArkiv, random: &mut Rng, between: impl Fn(&mut Rng)) {
    for _ in 0..random.u8(1..10) {
        match random.u8(..40) {
            0 => drop(node.mine(LOG_HISTORY + 1)),
            1..=5 => drop(node.mine(random.u64(1..10))),
            6..=8 => node.reorg(random.u64(1..8), Orphans::Dropped),
            9..=10 => node.reorg(random.u64(1..8), Orphans::MinedAgain),
            _ => write(node, random),
        }
        between(random);
    }
}

fn write(node: &MockArkiv, random: &mut Rng) {
    let mut alive = node.entities();
    alive.retain(|entity| entity.expires_at > node.head() + 1);
    // Keys that sovr makes are random, so their order would spoil the seed.
    alive.sort_by(|a, b| a.text("av.id").cmp(&b.text("av.id")));
    let vector = match random.u8(..8) {
        0 => b"junk".to_vec(),
        _ => vector_bytes(&[random.f32(), random.f32()]),
    };
    let Some(entity) = random.choice(alive).filter(|_| random.u8(..5) < 3) else {
        let lifetime = if random.bool() { random.u64(2..20) } else { 50_000 };
        let create = Operation::member("notes", &random.u64(..).to_string(), vector, lifetime);
        node.write(random.choice(ACCOUNTS).unwrap(), &[create]);
        return;
    };
    let (key, left) = (entity.key, entity.expires_at - node.head());
    let owner = ACCOUNTS.iter().position(|account| account.address() == entity.owner).unwrap();
    let operation = match random.u8(..14) {
        0..=1 => Operation::Delete(key),
        2..=3 => Operation::Extend { key, lifetime: left + random.u64(..10) },
        4..=5 => Operation::Transfer(key, ACCOUNTS[(owner + random.usize(1..3)) % 3].address()),
        6..=7 => Operation::Patch(key, vec![("av.vec", Attribute::bytes(vector))]),
        8..=9 => Operation::Patch(key, vec![("stars", Attribute::i32(random.i32(..)))]),
        10 => Operation::Patch(key, vec![("stars", Attribute::TOMBSTONE)]),
        11 => Operation::Patch(key, vec![("av.doc", Attribute::bytes(left.to_string()))]),
        _ => {
            let tag = ["arkivector.v1.notes", "elsewhere"][random.usize(..2)];
            Operation::Patch(key, vec![("arkiv.schema", Attribute::str(tag))])
        }
    };
    node.write(ACCOUNTS[owner], &[operation]);
}

fn members(node: &MockArkiv, membership: &str) -> impl Iterator<Item = Entity> {
    let stranger = STRANGER.address();
    node.entities().into_iter().filter(move |entity| {
        let party = if membership == "owner" { entity.owner } else { entity.creator };
        party != stranger && entity.text("arkiv.schema") == Some("arkivector.v1.notes")
    })
}

/// The entity as the REST API should give it.
fn describe(entity: &Entity) -> Value {
    let stars = entity.attributes.get("stars");
    let attributes = stars.map(|it| ("stars", json!({ "type": "i32", "value": it.json() })));
    let described = json!({
        "key": entity.key.to_string(),
        "id": entity.text("av.id"),
        "owner": entity.owner.to_string(),
        "creator": entity.creator.to_string(),
        "created_at_block": entity.created_at,
        "updated_at_block": entity.updated_at,
        "expires_at_block": entity.expires_at,
        "attributes": BTreeMap::from_iter(attributes),
        "vector_bytes": BASE64_STANDARD.encode(&entity.attributes["av.vec"].value),
    });
    match entity.text("av.doc") {
        Some(document) => with(described, "document", document),
        None => described,
    }
}
