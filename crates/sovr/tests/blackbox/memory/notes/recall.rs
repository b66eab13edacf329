//! Which notes a question finds, in which order, and how much of each.

use serde_json::json;
use sovr_core::DAY_MS;
use sovr_core::result_size::{RESULT_BYTES, json_bytes};
use sovr_testkit::embeddings::Fault;

use super::{Alice, MAY_8, dated, note, now_ms, query};
use crate::support::memory::ids;
use crate::support::{assert_mentions, empty_home, eventually, text, with};

#[test]
fn the_pages_of_a_search_agree_with_one_long_page() {
    let mut alice = Alice::start();
    for n in 0..23 {
        alice.save(note(&format!("n{n}"), &format!("A walrus {}", "swims ".repeat(n / 3))));
    }
    let all = alice.found(with(query("walrus"), "limit", 100));
    assert_eq!(all.len(), 23);
    assert_eq!(alice.paged(with(query("walrus"), "limit", 4)), all);
}

#[test]
fn a_date_in_the_question_favours_the_notes_from_then() {
    let mut alice = Alice::start();
    // Wednesday, 17 July 2024.
    alice.home.shift_clocks(MAY_8 + 70 * DAY_MS + DAY_MS / 2 - now_ms(), 0);
    for at in ["2023-03-20", "2024-05-08", "2024-06-20", "2024-07-10", "2024-09-30"] {
        alice.save(dated(at, "The team fixed an outage.", at));
    }
    alice.save(dated("lunch", "Lunch was late.", "2024-05-09"));
    for (when, wanted) in [
        ("", "2024-09-30"),
        ("in May", "2024-05-08"),
        ("on 20 June 2024", "2024-06-20"),
        ("in 2023", "2023-03-20"),
        ("last month", "2024-06-20"),
        ("last week", "2024-07-10"),
        ("on 7 May 2024", "2024-05-08"),
    ] {
        let found = alice.found(query(&format!("Which outage was fixed {when}?")));
        assert_eq!((found[0].as_str(), found.len()), (wanted, 6), "{when}");
    }
}

#[test]
fn a_match_lifts_its_neighbours_in_a_thread_and_no_others() {
    let mut alice = Alice::start();
    let turns = ["Hello.", "Good morning.", "Rain again.", "Which venue for the party?"];
    let later = ["Old Mill.", "Lovely.", "Goodbye."];
    for (n, turn) in turns.into_iter().chain(later).enumerate() {
        alice.save(with(note(&format!("t{n}"), turn), "thread", "talk"));
        alice.save(with(note(&format!("other{n}"), "Unrelated."), "thread", "log"));
        alice.save(note(&format!("loose{n}"), "Unrelated."));
    }
    let mut found = alice.found(query("party venue"));
    assert_eq!(found[..2], ["t3", "t4"]);
    found[..5].sort();
    assert_eq!(found[..5], ["t1", "t2", "t3", "t4", "t5"]);

    alice.save(with(with(note("t3", turns[3]), "tags", ["asked"]), "thread", "talk"));
    assert_eq!(alice.found(with(query("party venue"), "tags", ["asked"])), ["t3"]);
}

#[test]
fn of_two_near_equal_notes_the_newer_comes_first() {
    let mut alice = Alice::start();
    let rule = "Staging deploys of the web shop run on";
    alice.save(dated("new", &format!("{rule} Thursdays now."), "2024-05-08"));
    alice.save(dated("old", &format!("{rule} Tuesdays."), "2023-05-08"));
    alice.save(dated("newest", "Staging has a new logo.", "2024-06-01"));
    let found = alice.search(query("staging deploys"))["results"].take();
    assert_eq!(ids(&found), ["new", "old", "newest"]);
    assert!(found[0]["score"].as_f64() >= found[1]["score"].as_f64());
    assert_eq!(alice.found(query("staging deploys on Tuesdays"))[0], "old");
}

#[test]
fn long_notes_keep_to_12_kb_and_none_is_lost_between_pages() {
    for filler in ["Plain words go on. ", "é\"\u{1}🦭\\ "] {
        let mut alice = Alice::start();
        let padding = filler.repeat(6000 / filler.len());
        let long = format!("{padding}\n\n# Zoo\n\nThe walrus has tusks. {padding}");
        for n in 0..10 {
            let saved = alice.save(note(&format!("n{n}"), &long));
            assert!(json_bytes(&saved) <= RESULT_BYTES);
        }
        for (request, part) in [(query("walrus tusks"), "walrus has tusks"), (json!({}), filler)] {
            let found = alice.search(request.clone());
            assert!(json_bytes(&found) <= RESULT_BYTES, "{} bytes", json_bytes(&found));
            assert_mentions(&found["hint"], "arkivector_get");
            let hit = &found["results"][0];
            let offset = hit["passage"]["offset"].as_u64().unwrap() as usize;
            assert!(long[offset..].starts_with(text(&hit["text"])));
            assert_mentions(&text(&hit["text"]), part);
            assert_eq!(offset == 0, part == filler);
            let mut all = alice.paged(request);
            all.sort();
            assert_eq!(all.concat(), "n0n1n2n3n4n5n6n7n8n9");
        }
    }
}

#[test]
fn with_no_model_and_no_network_notes_are_found_by_their_words() {
    let home = empty_home();
    home.init("alice");
    let mut client = home.mcp().start();
    let notes = [
        ("We were running late.", "runs"),
        ("Un café à Zürich.", "ZURICH"),
        ("Мы читали книги.", "книга"),
        ("明天在北京开会。", "北京"),
        ("พรุ่งนี้ประชุมที่กรุงเทพ", "กรุงเทพ"),
    ];
    for (text, _) in notes {
        assert!(client.call(super::SAVE, note(text, text)).ok()["notice"].is_string());
    }
    for (text, word) in notes {
        let found = client.call(super::SEARCH, query(word)).ok();
        assert_eq!((ids(&found["results"]), found["notice"].is_string()), (vec![text], true));
    }
}

#[test]
fn a_note_that_was_saved_without_the_embedder_gets_its_vector_later() {
    let mut alice = Alice::start();
    alice.embedder.inject(Fault::Down);
    let saved = alice.save(dated("walrus", "A walrus has tusks.", "2024-05-08"));
    assert!(saved["notice"].is_string());
    alice.embedder.heal();
    alice.client = alice.home.mcp().start();
    eventually("it is filled in", || alice.search(query("tusks")).get("notice").is_none());
    let by_vector = json!({ "collection": "memory", "text": "tusks", "mode": "vector" });
    assert_eq!(ids(&alice.client.call("arkivector_search", by_vector).ok()["results"]), ["walrus"]);
    assert_eq!(alice.search(json!({}))["results"][0]["at"], MAY_8);
}
