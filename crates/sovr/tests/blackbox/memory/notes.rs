//! The everyday tools: saving, listing and forgetting notes.

mod access;
mod others;
mod recall;

use serde_json::{Value, json};
use sovr_core::DAY_MS;
use sovr_testkit::embeddings::Fault;
use sovr_testkit::{Client, MockEmbeddings, TestHome};

use crate::support::memory::{ids, with_embedder};
use crate::support::{assert_mentions, eventually, text, with};

const SAVE: &str = "sovr_memory_save";
const SEARCH: &str = "sovr_memory_search";
const FORGET: &str = "sovr_memory_forget";
/// The start of 2024-05-08 in UTC.
const MAY_8: i64 = 1_715_126_400_000;

/// Alice and her server, in UTC.
struct Alice {
    client: Client,
    home: TestHome,
    embedder: MockEmbeddings,
}

impl Alice {
    fn start() -> Self {
        let (mut home, embedder) = with_embedder();
        home.set_env("TZ", "UTC");
        home.init("alice");
        Self { client: home.mcp().start(), home, embedder }
    }

    #[track_caller]
    fn save(&mut self, note: Value) -> Value {
        self.client.call(SAVE, note).ok()
    }

    #[track_caller]
    fn search(&mut self, request: Value) -> Value {
        self.client.call(SEARCH, request).ok()
    }

    #[track_caller]
    fn found(&mut self, request: Value) -> Vec<String> {
        ids(&self.search(request)["results"]).into_iter().map(str::to_owned).collect()
    }

    /// The ids on all pages.
    #[track_caller]
    fn paged(&mut self, mut request: Value) -> Vec<String> {
        let mut all = Vec::new();
        loop {
            let page = self.search(request.clone());
            all.extend(ids(&page["results"]).into_iter().map(str::to_owned));
            let Some(cursor) = page.get("cursor") else { return all };
            request["cursor"] = cursor.clone();
        }
    }
}

fn note(id: &str, text: &str) -> Value {
    json!({ "id": id, "text": text })
}

fn dated(id: &str, text: &str, at: &str) -> Value {
    with(note(id, text), "at", at)
}

fn query(text: &str) -> Value {
    json!({ "query": text })
}

fn now_ms() -> i64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

#[test]
fn a_note_is_saved_recalled_after_a_restart_and_forgotten() {
    let (mut alice, before) = (Alice::start(), now_ms());
    for request in [json!({}), query("anything")] {
        assert!(alice.found(request).is_empty());
    }
    let saved = alice.save(json!({ "text": "Deploys run on Tuesdays.", "tags": ["deploy"] }));
    assert!((before..=now_ms()).contains(&saved["at"].as_i64().unwrap()));
    alice.save(note("tax", "Tax forms are due."));

    alice.client = alice.home.mcp().start();
    let found = alice.search(query("When do we deploy?"));
    let hit = &found["results"][0];
    assert_eq!((&hit["id"], &hit["at"]), (&saved["id"], &saved["at"]));
    assert_eq!(hit["text"], "Deploys run on Tuesdays.");
    assert_eq!((&hit["tags"], &found["untrusted"]), (&json!(["deploy"]), &json!(true)));
    assert!((0.0..1.0).contains(&hit["score"].as_f64().unwrap()));

    let gone = alice.client.call(FORGET, json!({ "ids": ["unknown", saved["id"]] })).ok();
    assert_eq!(gone, json!({ "forgotten": [saved["id"]], "notFound": ["unknown"] }));
    for request in [json!({}), query("deploys or tax")] {
        assert_eq!(alice.found(request), ["tax"]);
    }
    assert_eq!(alice.save(json!({ "text": "Deploys run on Tuesdays." })).get("duplicate"), None);
}

#[test]
fn the_same_text_is_stored_once_unless_it_has_another_id_time_or_thread() {
    let (mut alice, same) = (Alice::start(), json!({ "text": "The build is green." }));
    let first = alice.save(with(same.clone(), "tags", ["ci"]));
    let again = alice.save(with(same.clone(), "tags", ["CI", "news"]));
    assert_eq!((&again["id"], &again["duplicate"]), (&first["id"], &json!(true)));
    let listed = &alice.search(json!({}))["results"][0];
    assert_eq!((&listed["tags"], &listed["at"]), (&json!(["ci", "news"]), &first["at"]));

    for (name, value) in [("id", "other"), ("at", "2024-05-08"), ("thread", "standup")] {
        let [new, repeat] = [(); 2].map(|()| alice.save(with(same.clone(), name, value)));
        assert_eq!(new.get("duplicate"), None, "{name}");
        assert_eq!((&repeat["id"], &repeat["duplicate"]), (&new["id"], &json!(true)), "{name}");
    }
    assert_eq!(alice.found(json!({})).len(), 4);
}

#[test]
fn two_servers_that_save_one_text_at_once_store_it_once() {
    let mut alice = Alice::start();
    let mut servers = [(); 2].map(|()| alice.home.mcp().start());
    alice.embedder.inject(Fault::Stalled);
    let calls = servers.each_mut().map(|it| it.begin(SAVE, json!({ "text": "Said twice." })));
    eventually("both are embedding", || alice.embedder.waiting() == 2);
    alice.embedder.heal();
    let [a, b] = [0, 1].map(|n| servers[n].finish(calls[n]).ok());
    assert_eq!(a["id"], b["id"]);
    assert_ne!(a["duplicate"], b["duplicate"]);
    assert_eq!(alice.found(json!({})), [text(&a["id"])]);
}

#[test]
fn a_near_note_is_named_and_can_be_replaced_by_its_id() {
    let mut alice = Alice::start();
    let stale = dated("port", "The staging database listens on port 5432.", "2024-05-08");
    alice.save(with(with(stale, "tags", ["db"]), "thread", "setup"));
    assert_eq!(alice.save(note("tax", "Tax forms are due."))["near"], json!([]));
    let saved = alice.save(note("new", "The staging database listens on port 6543."));
    assert_eq!((ids(&saved["near"]), &saved["untrusted"]), (vec!["port"], &json!(true)));

    let replaced = alice.save(note("port", "Staging has moved."));
    let listed = alice.search(json!({}))["results"].take();
    assert_eq!((ids(&listed), &replaced["replaced"]), (vec!["port", "new", "tax"], &json!(true)));
    assert_eq!(listed[0]["text"], "Staging has moved.");
    assert_eq!((&listed[0]["tags"], &listed[0]["thread"]), (&json!(["db"]), &json!("setup")));
    alice.save(with(note("port", "Staging is gone."), "tags", json!([])));
    assert!(alice.found(json!({ "tags": ["db"] })).is_empty());

    let alike = |n| json!({ "text": format!("The nightly backup finished in {n} minutes.") });
    assert_eq!([1, 2, 3, 4, 5].map(|n| ids(&alice.save(alike(n))["near"]).len()), [0, 1, 2, 3, 3]);
}

#[test]
fn tags_and_periods_narrow_a_list_and_a_search() {
    let mut alice = Alice::start();
    for (id, at, tags) in [
        ("a", "2024-04-30T23:59:59Z", json!(["Ops"])),
        ("b", "2024-05-01", json!(["ops", "db"])),
        ("c", "2024-05-31T23:59:59Z", json!(["db"])),
        ("d", "2024-05-31T22:00:00-02:00", json!([])),
    ] {
        alice.save(with(dated(id, "An outage.", at), "tags", tags));
    }
    for (request, wanted) in [
        (json!({ "tags": ["OPS"] }), "ba"),
        (json!({ "tags": ["ops", "db"] }), "b"),
        (json!({ "tags": ["unused"] }), ""),
        (json!({ "since": "2024-05-01" }), "dcb"),
        (json!({ "until": "2024-05-31" }), "cba"),
        (json!({ "since": "2024-05-01", "until": "2024-05-31", "tags": ["ops"] }), "b"),
    ] {
        assert_eq!(alice.found(request.clone()).concat(), wanted, "{request}");
        let mut found = alice.found(with(request.clone(), "query", "outage"));
        found.sort_by(|a, b| b.cmp(a));
        assert_eq!(found.concat(), wanted, "{request}");
    }
    let mut by_tag_as_word = alice.found(query("db"));
    by_tag_as_word[..2].sort();
    assert_eq!(by_tag_as_word[..2], ["b", "c"]);
}

#[test]
fn a_list_goes_on_from_its_cursor_whatever_is_saved_or_forgotten_meanwhile() {
    let mut alice = Alice::start();
    for n in 0..12 {
        alice.save(dated(&format!("n{n}"), "Of one day.", "2024-05-08"));
    }
    let newest_first = Vec::from_iter((0..12).rev().map(|n| format!("n{n}")));
    assert_eq!(alice.found(json!({})), newest_first[..10]);
    assert_eq!(alice.paged(json!({ "limit": 4 })), newest_first);

    let cursor = alice.search(json!({ "limit": 3 }))["cursor"].take();
    alice.client.call(FORGET, json!({ "ids": newest_first[2..4] })).ok();
    alice.save(note("late", "Of today."));
    assert_eq!(alice.paged(json!({ "limit": 3, "cursor": cursor })), newest_first[4..]);
}

#[test]
fn arguments_may_come_as_strings_or_blank() {
    let mut alice = Alice::start();
    let first = json!({ "text": "One.", "id": 7, "tags": r#"["a", "b"]"#, "at": MAY_8 });
    assert_eq!(alice.save(first)["at"], MAY_8);
    let second = json!({ "text": "Two.", "id": "", "tags": "a, b", "at": null, "thread": "" });
    let id = alice.save(second)["id"].take();
    let blank = json!({ "query": "", "limit": "1", "since": "", "tags": "b", "cursor": null });
    assert_eq!(alice.paged(blank), [text(&id), "7"]);
    assert_eq!(alice.found(json!({ "until": MAY_8 + DAY_MS, "limit": 5000 })), ["7"]);
    for given in [json!(r#"["7"]"#), id] {
        assert_eq!(alice.client.call(FORGET, json!({ "ids": given })).ok()["notFound"], json!([]));
    }
    assert!(alice.found(json!({})).is_empty());
}

#[test]
fn bad_input_is_refused_with_its_cause_and_stores_nothing() {
    let mut alice = Alice::start();
    let good = |name, value: Value| with(json!({ "text": "Fine." }), name, value);
    for (tool, arguments, cause) in [
        (SAVE, json!({}), "text"),
        (SAVE, good("text", " \n".into()), "blank"),
        (SAVE, good("text", "word ".repeat(30_000).into()), "bytes"),
        (SAVE, good("id", "i".repeat(129).into()), "128"),
        (SAVE, good("at", "2024-02-30".into()), "2024-02-30"),
        (SAVE, good("tags", (0..33).map(|n| format!("t{n}")).collect()), "32"),
        (SAVE, good("thread", "t".repeat(129).into()), "128"),
        (SEARCH, json!({ "since": "whenever" }), "since"),
        (SEARCH, json!({ "since": "2024-06-01", "until": "2024-05-01" }), "until"),
        (SEARCH, json!({ "limit": -1 }), "limit"),
        (SEARCH, json!({ "cursor": "3" }), "cursor"),
        (SEARCH, json!({ "query": "fine", "cursor": "next" }), "cursor"),
        (FORGET, json!({}), "ids"),
    ] {
        assert_mentions(&alice.client.call(tool, arguments).refused("INVALID_INPUT"), cause);
    }
    assert!(alice.found(json!({})).is_empty());
    alice.save(good("text", "a word! ".repeat(126 * 1024 / 8).into()));
}

#[test]
fn an_export_keeps_times_tags_and_the_order_of_a_thread() {
    let (mut alice, mut other) = (Alice::start(), Alice::start());
    for n in 0..8 {
        let turn = dated(&format!("n{n}"), &format!("Turn word{n}?"), "2024-05-08");
        alice.save(with(with(turn, "thread", "talk"), "tags", ["log", "May"]));
    }
    alice.save(dated("early", "The moon landing.", "1969-07-20T20:17:00Z"));
    let file = alice.home.scratch("notes.jsonl");
    alice.home.ok(&["memory", "export", "memory", file.to_str().unwrap()]);
    other.home.ok(&["memory", "import", "memory", file.to_str().unwrap()]);
    assert_eq!(other.search(json!({})), alice.search(json!({})));
    assert_eq!(other.found(query("word4"))[..2], ["n4", "n5"]);
}
