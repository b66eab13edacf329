//! Search by text: words and vectors together, and passages.

use serde_json::{Value, json};
use sovr_testkit::MockEmbeddings;
use sovr_testkit::embeddings::{DIMENSIONS, vector};

use super::{Backing, Fixture};
use crate::support::memory::{ids, with_embedder};
use crate::support::{text, with};

on_every_backing! {
    words_and_vectors_rank_together_unless_a_mode_is_named,
    an_identifier_comes_first,
    filters_and_periods_hold_in_every_mode,
    pages_agree_with_one_long_page,
    a_hit_has_its_passage_with_offset_line_and_heading,
    the_words_of_a_replaced_deleted_or_expired_document_are_gone,
    keywords_find_documents_that_came_with_their_own_vectors,
}

const MODES: [&str; 3] = ["hybrid", "keyword", "vector"];

fn words_and_vectors_rank_together_unless_a_mode_is_named(backing: Backing) {
    let (fixture, _embedder) = for_text(backing);
    // The stand-in embedder knows no stems, and the keyword index skips a question's "the".
    fixture.write([
        document("both", "the walrus"),
        document("stem", "Walruses"),
        document("vector", "the big old red barn"),
        document("neither", "Tax forms"),
    ]);
    let ask = json!({ "text": "the walrus" });
    let [hybrid, keyword, by_vector] =
        MODES.map(|mode| fixture.search(with(ask.clone(), "mode", mode)));
    assert_eq!(fixture.search(ask), hybrid);
    assert_eq!(ids(&hybrid), ["both", "stem", "vector", "neither"]);
    assert_eq!(sorted(&keyword), ["both", "stem"]);
    assert_eq!(ids(&by_vector)[..2], ["both", "vector"]);
    assert_eq!(ids(&by_vector), ids(&fixture.search(json!({ "vector": vector("the walrus") }))));
    for hit in hybrid.as_array().unwrap() {
        let [score, distance] = ["score", "distance"].map(|name| hit[name].as_f64().unwrap());
        assert!((0.0..1.0).contains(&score) && (score + distance - 1.0).abs() < 1e-5, "{hit}");
    }
}

fn an_identifier_comes_first(backing: Backing) {
    let (fixture, _embedder) = for_text(backing);
    let hash = "9fceb02d0ae598e95dc970b74767f19372d61af8";
    let cases = [
        ("#1611", "#1611", "#1612"),
        ("OPS-12", "OPS-12", "OPS-13 or DEV-12"),
        ("parse_config", "parse_config", "parse the config"),
        ("getUser", "getUser", "get a user"),
        ("v1.2.3", "v1.2.3", "v1.3.2"),
        ("src/view.rs", "src/view.rs", "src/main.rs or view.py"),
        (&hash[..7], hash, "9fceb12"),
    ];
    let filler = "Plain remarks about other matters fill this page. ".repeat(40);
    fixture.write(cases.iter().flat_map(|(asked, held, alike)| {
        let like_the_question = format!("What happened with {alike}?");
        [document(asked, &format!("{filler}See {held}.")), document(alike, &like_the_question)]
    }));
    for (asked, ..) in cases {
        for question in [asked.to_owned(), format!("What happened with {asked}?")] {
            let hits = fixture.search(json!({ "text": question }));
            assert_eq!(ids(&hits)[0], asked, "{question}");
        }
    }
}

fn filters_and_periods_hold_in_every_mode(backing: Backing) {
    let (fixture, _embedder) = for_text(backing);
    // They are more than a search takes as candidates, and match better.
    fixture.write((0..120).map(|n| document(&format!("now{n}"), "outage")));
    let millis = json!({ "type": "u64", "value": "1715169600000" });
    let times = [("a", json!("2024-04-20")), ("b", millis), ("c", json!(1_718_000_000))];
    fixture.write(times.map(|(id, at)| {
        with(document(id, "A long outage."), "attributes", json!({ "at": at, "name": id }))
    }));
    for (request, wanted) in [
        (json!({ "where": "name = 'b'" }), "b"),
        (json!({ "filter": { "exists": "name" } }), "abc"),
        (json!({ "until": "2024-05-08T12:00:00Z" }), "ab"),
        (json!({ "since": "2024-05-01", "until": "2024-12-31" }), "bc"),
        (json!({ "since": "2024-05-01", "where": "name != 'c'" }), "b"),
    ] {
        for mode in MODES {
            let request = with(with(request.clone(), "text", "outage"), "mode", mode);
            assert_eq!(sorted(&fixture.search(request.clone())).concat(), wanted, "{request}");
        }
    }
    let recent = json!({ "text": "long outage", "since": "yesterday", "k": 200 });
    assert_eq!(ids(&fixture.search(recent)).len(), 120);
    let unreadable = json!({ "text": "outage", "since": "whenever" });
    assert_eq!(
        fixture.post("search", unreadable).refused(422, "invalid_argument")["field"],
        "/since"
    );
}

fn pages_agree_with_one_long_page(backing: Backing) {
    let (fixture, _embedder) = for_text(backing);
    let numbered =
        |n: usize| document(&n.to_string(), &format!("walrus {}", "swims ".repeat(n / 3)));
    fixture.write((0..24).map(numbered));
    for mode in MODES {
        let page = |offset, k| {
            fixture.search(json!({ "text": "walrus", "mode": mode, "offset": offset, "k": k }))
        };
        let pages = [0, 7, 14, 21, 28].map(|offset| page(offset, 7));
        let paged = Vec::from_iter(pages.iter().flat_map(ids));
        assert_eq!((paged.len(), paged), (24, ids(&page(0, 50))), "{mode}");
    }
}

fn a_hit_has_its_passage_with_offset_line_and_heading(backing: Backing) {
    let (fixture, _embedder) = for_text(backing);
    let filler = "Plain remarks about a café fill this page.\n\n".repeat(30);
    let long = format!(
        "# Guide\n\n{filler}## Keys\n\n{filler}Rotate signing keys yearly.\n\n{filler}## End"
    );
    fixture.write([document("guide.md", &long)]);
    for mode in MODES {
        let hits = fixture.search(json!({ "text": "rotate signing keys", "mode": mode }));
        let passage = &hits[0]["passage"];
        let (shown, offset) =
            (text(&passage["text"]), passage["offset"].as_u64().unwrap() as usize);
        assert!(shown.contains("Rotate signing keys") && shown.len() <= 1000, "{mode}: {passage}");
        assert!(long[offset..].starts_with(shown), "{mode}: {passage}");
        assert_eq!(passage["line"], long[..offset].matches('\n').count() + 1, "{mode}");
        assert_eq!(passage["heading"], "Keys", "{mode}");
    }
}

fn the_words_of_a_replaced_deleted_or_expired_document_are_gone(backing: Backing) {
    let (fixture, _embedder) = for_text(backing);
    let found = |word| sorted(&fixture.search(json!({ "text": word, "mode": "keyword" }))).concat();
    fixture.write(["a", "b", "c"].map(|id| document(id, "walrus")));
    fixture.write([with(document("d", "walrus"), "ttl", json!({ "blocks": 200 }))]);
    assert_eq!(found("walrus"), "abcd");
    fixture.write([document("a", "otter"), json!({ "id": "b", "attributes": { "seen": true } })]);
    fixture.post("entities:delete", json!({ "refs": ["c"] })).ok();
    fixture.pass_blocks(210);
    assert_eq!([found("walrus"), found("otter")], ["b", "a"]);
}

fn keywords_find_documents_that_came_with_their_own_vectors(backing: Backing) {
    let fixture = Fixture::plain(backing);
    let entities = [document("walrus", "Walrus tusks"), json!({ "id": "bare" })];
    fixture.write(entities.map(|entity| with(entity, "vector", [1, 0])));
    assert_eq!(ids(&fixture.search(json!({ "text": "tusk", "mode": "keyword" }))), ["walrus"]);
}

pub(super) fn for_text(backing: Backing) -> (Fixture, MockEmbeddings) {
    let (home, embedder) = with_embedder();
    (Fixture::new(backing, home, "vector", DIMENSIONS, "cosine"), embedder)
}

pub(super) fn document(id: &str, text: &str) -> Value {
    json!({ "id": id, "document": text })
}

fn sorted(hits: &Value) -> Vec<String> {
    let mut found = Vec::from_iter(ids(hits).into_iter().map(str::to_owned));
    found.sort();
    found
}
