//! Whatever the network and the machines do, each message arrives once and in order.

use std::collections::HashMap;
use std::fs;

use fastrand::Rng;
use sovr_core::DAY_MS;
use vodozemac::olm::OlmMessage;

use super::{Clock, Node, draft, settle};
use crate::State;
use crate::envelope::{Body, Incoming};

#[test]
fn loss_repeats_reordering_forgeries_and_kills_deliver_everything_once() {
    for seed in 0..12 {
        let (mut rng, clock) = (Rng::with_seed(seed), Clock::start());
        let mut nodes = Node::friends(&clock);
        let mut written = [Vec::new(), Vec::new()];
        // Everything that was ever sent to each node. A relay may hand over any of it at any time.
        let mut wire: [Vec<Incoming>; 2] = Default::default();
        for step in 0..150 {
            let me = rng.usize(..2);
            let (node, other) = (&nodes[me], 1 - me);
            match rng.u8(..10) {
                action @ 0..4 => {
                    let text = format!("{me}/{step}");
                    if action == 0 {
                        // Killed between the commit and the relay.
                        node.mailbox.post(&nodes[other].card, &draft(&text)).unwrap();
                    } else {
                        wire[other].push(node.write(&nodes[other].card, &text));
                    }
                    written[me].push(text);
                }
                4..8 if !wire[me].is_empty() => {
                    let batch = (0..rng.usize(1..8)).map(|_| pick(&mut rng, &wire[me])).collect();
                    wire[other].extend(node.receive(batch).into_iter().filter(|_| rng.bool()));
                }
                8 => nodes[me].restart(drop),
                _ => {
                    clock.advance(rng.i64(0..60_000));
                    wire[other].extend(node.resend());
                }
            }
            assert!(written[other].starts_with(&nodes[me].inbox()), "seed {seed}, step {step}");
        }
        settle(&nodes);
        assert_eq!([nodes[1].inbox(), nodes[0].inbox()], written, "seed {seed}");
        assert_no_key_repeats(&wire.concat());
    }
}

#[test]
fn crossed_starts_lose_nothing_in_any_order_and_a_replay_resets_nothing() {
    // Two bits for each side: both letters in order, reversed, one lost, or both lost.
    for case in 0..16 {
        let nodes = Node::friends(&Clock::start());
        let first =
            [0, 1].map(|me| ["one", "two"].map(|text| nodes[me].write(&nodes[1 - me].card, text)));
        for me in [0, 1] {
            let order: &[usize] = [&[0, 1][..], &[1, 0], &[1], &[]][(case >> (2 * me)) & 3];
            for at in order {
                nodes[1 - me].receive(vec![first[me][*at].clone()]);
            }
        }
        for me in [0, 1] {
            nodes[1 - me].receive(vec![nodes[me].write(&nodes[1 - me].card, "three")]);
        }
        settle(&nodes);
        for me in [0, 1] {
            nodes[1 - me].receive(first[me].to_vec());
            nodes[1 - me].receive(vec![nodes[me].write(&nodes[1 - me].card, "four")]);
            assert_eq!(nodes[1 - me].inbox(), ["one", "two", "three", "four"], "case {case}");
        }
    }
}

#[test]
fn a_backlog_far_beyond_the_skipped_keys_opens_backwards() {
    let [a, b] = Node::friends(&Clock::start());
    let texts: Vec<_> = (0..120).map(|n| n.to_string()).collect();
    let letters: Vec<_> = texts.iter().map(|text| a.write(&b.card, text)).collect();
    for page in letters.rchunks(25) {
        a.receive(b.receive(page.to_vec()));
    }
    assert_eq!(b.inbox(), texts);
    assert!(a.has_nothing_left_to_send());
}

#[test]
fn a_peer_restored_from_its_words_is_reached_and_heard() {
    for restored_writes_first in [false, true] {
        let mut nodes = conversing();
        let old_card = nodes[1].card.clone();
        let under_way = nodes[0].write(&old_card, "under way");
        nodes[1].restart(|database| fs::remove_file(database).unwrap());
        let [a, b] = &nodes;
        if restored_writes_first {
            a.receive(vec![b.write(&a.card, "back")]);
            assert_eq!(a.inbox().last().unwrap(), "back");
        }
        a.receive(b.receive(vec![under_way, a.write(&old_card, "later")]));
        settle(&nodes);
        assert_eq!(b.inbox(), ["under way", "later"]);
    }
}

#[test]
fn a_store_that_went_back_in_time_loses_nothing_new() {
    let mut nodes = conversing();
    let mut copy = Vec::new();
    nodes[0].restart(|database| copy = fs::read(database).unwrap());
    for (me, text) in [(0, "forgotten"), (1, "also forgotten"), (0, "forgotten too")] {
        nodes[me].write(&nodes[1 - me].card, text);
        settle(&nodes);
    }
    nodes[0].restart(|database| fs::write(database, copy).unwrap());
    for me in [0, 1] {
        nodes[me].write(&nodes[1 - me].card, "new");
    }
    settle(&nodes);
    assert_eq!(nodes[0].inbox(), ["hello", "new"]);
    assert_eq!(nodes[1].inbox(), ["hello", "forgotten", "forgotten too", "new"]);
}

#[test]
fn a_day_without_a_receipt_shows_as_expired_and_blocks_nothing() {
    let [a, b] = conversing();
    let late = a.write(&b.card, "too late");
    let mut copies = 0;
    for _ in 0..25 * 60 {
        a.clock.advance(DAY_MS / 24 / 60);
        copies += a.resend().len();
    }
    assert!((10..60).contains(&copies), "{copies}");
    assert_eq!(a.log(true).last().unwrap().state, State::Expired);
    b.receive(vec![late, a.write(&b.card, "next day")]);
    assert_eq!(b.inbox(), ["hello", "next day"]);
}

#[test]
fn later_receipts_do_not_put_off_the_resend_for_a_lost_one() {
    let [a, b] = conversing();
    b.receive(vec![a.write(&b.card, "its receipt is lost")]);
    for _ in 0..3 {
        a.clock.advance(5000);
        a.receive(b.receive([vec![a.write(&b.card, "busy")], a.resend()].concat()));
    }
    assert!(a.has_nothing_left_to_send());
}

fn conversing() -> [Node; 2] {
    let nodes = Node::friends(&Clock::start());
    for me in [0, 1] {
        nodes[me].write(&nodes[1 - me].card, "hello");
        settle(&nodes);
    }
    nodes
}

/// Mostly something recent, and now and then with its ciphertext damaged.
fn pick(rng: &mut Rng, wire: &[Incoming]) -> Incoming {
    let oldest = if rng.u8(..4) == 0 { 0 } else { wire.len().saturating_sub(8) };
    let mut arrival = wire[rng.usize(oldest..wire.len())].clone();
    if let Body::Letter(letter) = &mut arrival.body
        && rng.u8(..12) == 0
    {
        let (kind, mut bytes) = letter.ciphertext.to_parts();
        *bytes.last_mut().unwrap() ^= 1;
        letter.ciphertext = OlmMessage::from_parts(kind, &bytes).unwrap();
    }
    arrival
}

fn assert_no_key_repeats(wire: &[Incoming]) {
    let mut by_key = HashMap::new();
    for arrival in wire {
        let Body::Letter(letter) = &arrival.body else { continue };
        let message = match &letter.ciphertext {
            OlmMessage::Normal(message) => message,
            OlmMessage::PreKey(start) => start.message(),
        };
        let first = by_key.entry((message.ratchet_key(), message.chain_index())).or_insert(message);
        assert_eq!(first.ciphertext(), message.ciphertext());
    }
    assert!(by_key.len() > 20);
}
