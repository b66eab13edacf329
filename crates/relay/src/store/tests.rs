use std::cmp::Reverse;

use nostr::event::{EventBuilder, FinalizeEvent, Kind, Tag};
use nostr::key::Keys;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::{MAX_CONTENT_BYTES, Refusal};

const START: u64 = 1_800_000_000;
const NOW: Timestamp = Timestamp::from_secs(START);
const HOUR: u64 = 3600;

fn open(quotas: Quotas) -> (TempDir, EventStore) {
    let dir = TempDir::new().unwrap();
    let store = EventStore::open(&dir.path().join("events.db"), quotas).unwrap();
    (dir, store)
}

fn keys(number: u8) -> Keys {
    Keys::parse(&format!("{:064x}", u32::from(number) + 1)).unwrap()
}

fn hex(number: u8) -> String {
    keys(number).public_key().to_hex()
}

fn sign(author: u8, kind: u16, at: u64, tags: &[[&str; 2]], content: &str) -> Event {
    EventBuilder::new(Kind::from(kind), content)
        .tags(tags.iter().map(|&tag| Tag::parse(tag).unwrap()))
        .custom_created_at(at.into())
        .finalize(&keys(author))
        .unwrap()
}

fn wrap(to: u8, content: &str) -> Event {
    sign(99, 1059, START - 48 * HOUR, &[["p", &hex(to)]], content)
}

/// The verdict's prefix, which is empty for an accepted event.
fn put(store: &mut EventStore, event: &Event) -> String {
    let verdict = match Verified::check(event.clone()) {
        Ok(event) => store.insert(&[event], NOW).unwrap().remove(0),
        Err(refusal) => Verdict::Refused(refusal),
    };
    verdict.to_string().split(':').next().unwrap().to_owned()
}

#[test]
fn unfit_events_are_refused_by_name() {
    let (_dir, mut store) = open(Quotas::default());
    let mut forged = wrap(0, "a");
    forged.content.push('b');
    for event in [
        forged,
        wrap(0, &"a".repeat(MAX_CONTENT_BYTES + 1)),
        sign(0, 1059, START, &[], ""),
        sign(0, 1059, START, &[["p", &hex(0)], ["p", &hex(1)]], ""),
        sign(0, 1059, START, &[["p", &hex(0).to_uppercase()]], ""),
        sign(0, 30078, u64::MAX, &[], ""),
        sign(0, 30078, START, &[["expiration", &START.to_string()]], ""),
    ] {
        assert_eq!(put(&mut store, &event), "invalid");
    }
    assert!(matches!(Verified::check(sign(0, 22242, START, &[], "")), Err(Refusal::Blocked(_))));
    assert_eq!(put(&mut store, &wrap(0, &"a".repeat(MAX_CONTENT_BYTES))), "");
    assert_eq!(store.usage().unwrap().events, 1);
}

#[test]
fn a_wrap_lasts_26_hours_from_arrival_at_most() {
    let (_dir, mut store) = open(Quotas::default());
    for expiration in [START + HOUR, u64::MAX] {
        let tags = [["p", &hex(0)], ["expiration", &expiration.to_string()]];
        assert_eq!(put(&mut store, &sign(9, 1059, START - 48 * HOUR, &tags, "")), "");
    }
    let owner = keys(0).public_key();
    for (later, left) in [(HOUR - 1, 2), (HOUR, 1), (26 * HOUR - 1, 1), (26 * HOUR, 0)] {
        assert_eq!(store.query(&Filter::new(), Some(&owner), NOW + later).unwrap().len(), left);
        assert_eq!(store.wraps_after(&owner, 0, NOW + later).unwrap().len(), left);
    }
    assert_eq!(store.expire(NOW + 26 * HOUR), Ok(2));
    assert_eq!(store.usage(), Ok(Usage { events: 0, bytes: 0 }));
}

#[test]
fn a_full_mailbox_blocks_nothing_else_and_a_full_store_still_replaces() {
    let (_dir, mut store) = open(Quotas { mailbox_bytes: 2000, total_bytes: 4000 });
    let large = |to, letter: &str| wrap(to, &letter.repeat(1200));
    let card = |author, at| sign(author, 30078, at, &[], &"c".repeat(300));
    for (event, verdict) in [
        (large(0, "a"), ""),
        (large(0, "b"), "rate-limited"),
        (large(0, "a"), "duplicate"),
        (card(0, START - 1), ""),
        (card(1, START), "rate-limited"),
        (large(1, "a"), ""),
        (wrap(2, ""), "rate-limited"),
        (card(0, START), ""),
        (sign(0, 5, START, &[["e", &large(0, "a").id.to_hex()]], ""), ""),
        (large(0, "b"), ""),
    ] {
        assert_eq!(put(&mut store, &event), verdict, "{event:?}");
    }
}

#[test]
fn only_its_author_deletes_a_card_by_address() {
    let (_dir, mut store) = open(Quotas::default());
    put(&mut store, &sign(0, 30078, START, &[["d", "a:b"]], ""));
    let address = format!("30078:{}:a:b", hex(0));
    for (signer, at, left) in [(1, START, 1), (0, START - 1, 1), (0, START, 0)] {
        put(&mut store, &sign(signer, 5, at, &[["a", &address]], ""));
        assert_eq!(store.usage().unwrap().events, left);
    }
}

#[test]
fn a_cursor_sees_another_connections_wrap_after_the_newest_was_deleted() {
    let (dir, mut reader) = open(Quotas::default());
    let mut writer = EventStore::open(&dir.path().join("events.db"), Quotas::default()).unwrap();
    let (owner, first, second) = (keys(0).public_key(), wrap(0, "1"), wrap(0, "2"));
    put(&mut writer, &first);
    let cursor = reader.wraps_after(&owner, 0, NOW).unwrap()[0].0;
    put(&mut reader, &sign(0, 5, START, &[["e", &first.id.to_hex()]], ""));
    put(&mut writer, &second);
    put(&mut writer, &wrap(1, "3"));
    assert_eq!(reader.wraps_after(&owner, cursor, NOW).unwrap(), [(cursor + 1, second)]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), ..Default::default()
    })]

    #[test]
    fn the_store_agrees_with_a_list(
        steps in prop::collection::vec((0..3, 0..3u8, 0..3u64, 0..30usize), 0..30)
    ) {
        let (_dir, mut store) = open(Quotas::default());
        let (mut batch, mut model) = (Vec::new(), Vec::<(u8, Event)>::new());
        let order = |event: &Event| (Reverse(event.created_at), event.id);
        for (action, who, age, pick) in steps {
            let (at, content) = (START - age, pick.to_string());
            let event = match action {
                0 => sign(99, 1059, at, &[["p", &hex(who)]], &content),
                1 => sign(who, 30078, at, &[["d", "card"]], &content),
                _ => {
                    let Some((_, target)) = model.get(pick % 8).cloned() else { continue };
                    model.retain(|(owner, old)| (*owner, old.id) != (who, target.id));
                    sign(who, 5, at, &[["e", &target.id.to_hex()]], "")
                }
            };
            if action < 2 {
                model.push((who, event.clone()));
                model.sort_by_key(|(_, event)| order(event));
                model.dedup_by_key(|(_, event)| event.id);
                let mut has_card = [false; 3];
                model.retain(|(owner, event)| {
                    event.kind == Kind::GiftWrap
                        || !std::mem::replace(&mut has_card[usize::from(*owner)], true)
                });
            }
            batch.push(Verified::check(event).unwrap());
        }
        prop_assert!(store.insert(&batch, NOW).unwrap().iter().all(Verdict::is_ok));

        let by_id = Filter::new().ids(batch.iter().map(|event| event.event().id));
        for reader in 0..4 {
            let visible = model.iter().filter(|(owner, e)| e.kind != Kind::GiftWrap || *owner == reader);
            let visible: Vec<_> = visible.map(|(_, event)| event.clone()).collect();
            let key = (reader < 3).then(|| keys(reader).public_key());
            let mut query = |filter: &Filter| store.query(filter, key.as_ref(), NOW).unwrap();
            prop_assert_eq!(&query(&Filter::new()), &visible);
            prop_assert_eq!(&query(&by_id), &visible);
            let older = visible.into_iter().filter(|event| event.created_at < NOW).take(2);
            prop_assert_eq!(query(&Filter::new().until(NOW - 1).limit(2)), older.collect::<Vec<_>>());
        }
        let bytes = model.iter().map(|(_, e)| serde_json::to_vec(e).unwrap().len() as u64).sum();
        prop_assert_eq!(store.usage(), Ok(Usage { events: model.len() as u64, bytes }));
    }
}
