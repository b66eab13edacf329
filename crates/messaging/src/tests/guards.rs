//! Forgeries change nothing, and strangers take bounded room.

use nostr::event::Event;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sovr_core::{Code, DAY_MS};

use super::{Clock, Node, draft};
use crate::card::Claims;
use crate::envelope::{Body, Incoming, Receipt};
use crate::message::MAX_TEXT_BYTES;
use crate::messaging_key::nostr_keys;
use crate::{Card, Draft, Kind, State};

#[test]
fn the_largest_message_fits_a_relays_frame() {
    let [a, b] = Node::friends(&Clock::start());
    let relays = (0..8).map(|n| format!("wss://{}.example/{n}", "r".repeat(60))).collect();
    let card = a.mailbox.card(relays).unwrap();
    let text = "\u{1}".repeat(MAX_TEXT_BYTES);
    let wrap = wrapped(&a, &card, &b.card, &text);
    assert!(wrap.as_json().len() < 65_000, "{}", wrap.as_json().len());
    b.receive(vec![unwrapped(&b, &wrap).unwrap()]);
    assert_eq!(b.inbox(), [text.as_str()]);
    assert_eq!(
        a.mailbox.post(&b.card, &draft(&(text + "x"))).err().unwrap().code,
        Code::InvalidInput
    );
}

#[test]
fn nobody_can_write_under_anothers_card_or_pass_a_wrap_on() {
    let clock = Clock::start();
    let ([a, b], mallory) = (Node::friends(&clock), Node::new("m", &clock));
    assert!(unwrapped(&b, &wrapped(&mallory, &a.card, &b.card, "pay me")).is_err());
    let claims = Claims { pubkey: b.card.claims.pubkey, ..mallory.card.claims.clone() };
    let borrowed_key = Card::sign(&mallory.mailbox.keys, claims).unwrap();
    assert!(unwrapped(&b, &wrapped(&a, &a.card, &borrowed_key, "for mallory")).is_err());
}

#[test]
fn a_pinned_key_outlives_removal_and_changes_only_by_the_owners_word() {
    let clock = Clock::start();
    let ([a, b], other) = (Node::friends(&clock), Node::new("o", &clock));
    let held = &b.card.claims;
    let sign = |claims| Card::sign(&b.mailbox.keys, claims).unwrap();
    assert!(
        a.add(&sign(Claims { serial: held.serial - 1, ..held.clone() }))
            .unwrap_err()
            .message
            .contains("older")
    );

    let rekeyed =
        sign(Claims { pubkey: other.card.claims.pubkey, serial: held.serial + 1, ..held.clone() });
    a.mailbox.remove_contact("b", "agent").unwrap();
    assert_eq!(a.add(&rekeyed).unwrap_err().code, Code::PolicyDenied);
    assert!(
        a.receive(vec![Incoming { from: rekeyed.clone(), ..b.write(&a.card, "new key") }])
            .is_empty()
    );
    assert_eq!(a.mailbox.trust(b.card.address.as_str(), None).unwrap().pubkey, rekeyed.pubkey());
}

#[test]
fn a_forged_invoice_changes_no_ratchet_and_holds_nothing_up() {
    let [mut a, b] = Node::friends(&Clock::start());
    let sender = a.card.clone();
    b.receive(vec![a.write(&b.card, "before")]);
    let ratchets = || {
        let pickles = b.mailbox.read(|tx| Ok(tx.ratchets(&tx.peer_for(&sender)?)?.pickles()));
        serde_json::to_string(&pickles.unwrap()).unwrap()
    };
    let (before, forged) = (ratchets(), Draft { kind: Kind::Invoice, ..draft("another's") });
    assert!(a.mailbox.post(&b.card, &forged).is_err());

    a.mailbox.validate = |_, _, _| Ok(None);
    let letter = a.carry(a.mailbox.post(&b.card, &forged).unwrap().1.unwrap().outgoing);
    let outcome = b.mailbox.receive(vec![letter]).unwrap();
    assert!(outcome.receipts.is_empty() && outcome.dropped[0].contains("invoice"));
    assert_eq!(ratchets(), before);
    b.receive(vec![a.write(&b.card, "after")]);
    assert_eq!(b.inbox(), ["before", "after"]);
}

#[test]
fn a_flood_of_strangers_is_bounded_and_displaces_no_contact() {
    let clock = Clock::start();
    let [a, b] = Node::friends(&clock);
    b.receive(vec![a.write(&b.card, "from a contact")]);
    let loud = ["x", "y", "z"].map(|name| Node::new(name, &clock));
    let acknowledged = loud.each_ref().map(|node| {
        node.receive(b.receive((0..405).map(|_| node.write(&b.card, "spam")).collect()));
        node.log(true).iter().filter(|message| message.state == State::Delivered).count()
    });
    assert_eq!((acknowledged, b.inbox().len()), ([400, 400, 200], 1001));
    b.receive(vec![a.write(&b.card, "still heard")]);

    clock.advance(DAY_MS);
    let letter = loud[0].write(&b.card, "spam");
    let crowd = (0..=200).map(|n| {
        let address = sovr_core::Address::from_key_hash([n; 20]);
        Incoming { from: Card { address, ..loud[0].card.clone() }, ..letter.clone() }
    });
    b.receive(crowd.collect());
    let count = |tx: &crate::store::StoreTx| {
        Ok(tx.sql.query_row("SELECT count(*) FROM peers", [], |row| row.get(0))?)
    };
    assert_eq!(b.mailbox.read(count), Ok(201));
    assert_eq!(b.inbox(), ["from a contact", "still heard"]);
}

#[test]
fn one_peers_unusable_keys_hold_up_nobody_else() {
    let clock = Clock::start();
    let ([a, b], mallory) = (Node::friends(&clock), Node::new("m", &clock));
    let Body::Letter(letter) = b.write(&mallory.card, "hello").body else { panic!() };
    let mut from = mallory.card.clone();
    from.claims.prekeys.fallback = [0; 32].into();
    let body = Body::Receipt(Receipt { unreadable: vec![letter.number], ..Receipt::default() });
    let batch = vec![Incoming { from, body, expires: i64::MAX }, a.write(&b.card, "honest")];
    assert!(b.mailbox.receive(batch).unwrap().dropped[0].contains("unusable"));
    assert_eq!(b.inbox(), ["honest"]);
}

#[test]
fn a_damaged_envelope_is_dropped_or_taken_without_harm() {
    let [a, b] = Node::friends(&Clock::start());
    let Incoming { expires, body, .. } = a.write(&b.card, "genuine");
    let envelope = serde_json::json!({"v": 1, "card": a.card.signed, "to": b.card.address, "expires": expires, "body": body}).to_string();
    let read = |text: &str| Incoming::read(text, a.card.claims.pubkey, &b.card.address);
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    proptest!(config, |(at in 0..envelope.len(), stray in "[0-9\"{}a-c,-]{0,4}")| {
        if let Ok(arrival) = read(&format!("{}{stray}{}", &envelope[..at], &envelope[at + 1..])) {
            b.receive(vec![arrival]);
        }
        prop_assert!(b.inbox().len() <= 1 && b.inbox().iter().all(|text| text == "genuine"));
    });
    assert!(read(&envelope).is_ok());
}

fn wrapped(sender: &Node, card: &Card, to: &Card, text: &str) -> Event {
    let outgoing = sender.mailbox.post(to, &draft(text)).unwrap().1.unwrap().outgoing;
    outgoing.wrap(&nostr_keys(&sender.mailbox.keys).unwrap(), card).unwrap()
}

fn unwrapped(node: &Node, wrap: &Event) -> Result<Incoming, &'static str> {
    Incoming::unwrap(wrap, &nostr_keys(&node.mailbox.keys).unwrap(), &node.card.address)
}
