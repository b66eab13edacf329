//! Documents that are written while the embedder is away, or that need no new vector.

use serde_json::json;
use sovr_testkit::embeddings::{Fault, vector};

use super::text::{document, for_text};
use super::{Backing, Fixture};
use crate::support::memory::ids;
use crate::support::{eventually, with};

#[test]
fn a_write_to_the_chain_waits_for_the_embedder_and_a_search_does_not() {
    let (fixture, embedder) = for_text(Backing::Arkiv);
    fixture.write([document("walrus", "Walrus tusks")]);
    embedder.inject(Fault::Down);
    let refusal = fixture.post("entities", json!({ "entities": [document("otter", "Otter")] }));
    assert_eq!((&refusal.body["retryable"], fixture.count()), (&json!(true), 1));
    assert_eq!(ids(&fixture.search(json!({ "text": "tusks" }))), ["walrus"]);
}

/// The interop tests pick this name to run on PostgreSQL.
mod home {
    use super::*;

    #[test]
    fn without_the_embedder_a_document_is_found_by_words_and_gets_its_vector_later() {
        let (fixture, embedder) = for_text(Backing::Home);
        fixture.write([document("a", "old otter")]);
        embedder.inject(Fault::Down);
        let entities =
            json!({ "entities": [document("a", "grey walrus"), document("b", "tax forms")] });
        assert!(fixture.post("entities", entities).ok()["notice"].is_string());
        let found = fixture.post("search", json!({ "text": "walrus" })).ok();
        assert_eq!((ids(&found["results"]), found["notice"].is_string()), (vec!["a"], true));
        let by_vector = fixture.post("search", json!({ "text": "walrus", "mode": "vector" }));
        assert_eq!((&by_vector.body["retryable"], fixture.count()), (&json!(true), 2));

        embedder.heal();
        await_vectors(&fixture, [("a", "grey walrus"), ("b", "tax forms")]);
    }

    #[test]
    fn a_vector_that_comes_late_is_not_given_to_a_document_that_has_changed() {
        let (fixture, embedder) = for_text(Backing::Home);
        embedder.inject(Fault::Down);
        fixture.write(["a", "b", "c", "gone"].map(|id| document(id, &format!("first {id}"))));
        fixture.write([document("a", "second a")]);
        // The command fills in what is missing before it embeds its query.
        embedder.inject(Fault::Stalled);
        std::thread::scope(|scope| {
            scope.spawn(|| fixture.home.ok(&["memory", "search", "things", "anything"]));
            eventually("they are being embedded", || embedder.waiting() == 1);
            fixture.write([with(document("b", "second b"), "vector", vector("second b"))]);
            fixture.post("entities:delete", json!({ "refs": ["gone"] })).ok();
            embedder.heal();
        });
        await_vectors(&fixture, [("a", "second a"), ("b", "second b"), ("c", "first c")]);
        assert_eq!(fixture.count(), 3);
    }

    #[test]
    fn a_text_that_the_embedder_refuses_holds_up_no_other() {
        let (fixture, embedder) = for_text(Backing::Home);
        embedder.inject(Fault::Down);
        fixture.write([document("a", "flagged otter"), document("b", "tax forms")]);
        embedder.inject(Fault::Refusing("flagged"));
        let by_vector = || fixture.search(json!({ "text": "forms", "mode": "vector" }));
        eventually("the other has its vector", || ids(&by_vector()) == ["b"]);
        assert_eq!(ids(&fixture.search(json!({ "text": "otter" })))[0], "a");
    }

    #[test]
    fn an_unchanged_document_is_not_embedded_again() {
        let (fixture, embedder) = for_text(Backing::Home);
        fixture.write([document("a", "grey walrus"), document("b", "tax forms")]);
        let pinned = with(document("a", "grey walrus"), "attributes", json!({ "pinned": true }));
        fixture.write([pinned, document("b", "old otter")]);
        assert_eq!(embedder.texts(), ["grey walrus", "tax forms", "old otter"]);
        assert_eq!(fixture.matching("pinned = true"), ["a"]);
        await_vectors(&fixture, [("a", "grey walrus"), ("b", "old otter")]);
    }
}

/// Each id must then have the vector of its text.
#[track_caller]
fn await_vectors<const N: usize>(fixture: &Fixture, wanted: [(&str, &str); N]) {
    let search = || fixture.post("search", json!({ "text": "anything" })).ok();
    eventually("no vector is missing", || search().get("notice").is_none());
    for (id, text) in wanted {
        let hits = fixture.search(json!({ "vector": vector(text), "max_distance": 1e-4 }));
        assert_eq!(ids(&hits), [id]);
    }
}
