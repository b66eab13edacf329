//! Distances, and which entities a search gives in which order.

use serde_json::{Value, json};
use sovr_testkit::MockEmbeddings;
use sovr_testkit::embeddings::DIMENSIONS;

use super::{Backing, Fixture};
use crate::support::memory::ids;
use crate::support::{empty_home, text};

on_every_backing! {
    distances_follow_their_definitions,
    a_zero_vector_has_a_distance_too,
    equal_distances_are_ordered_by_key,
    a_search_gives_all_that_it_was_asked_for,
    a_document_is_found_by_text_once,
}

const ROWS: [[f64; 4]; 4] =
    [[1.0, 0.0, 0.0, 0.0], [0.5, -2.0, 0.0, 0.25], [0.0, 0.0, 3.0, -1.5], [-4.0, 1.0, 0.125, 2.0]];
const QUERY: [f64; 4] = [0.75, 1.0, 0.0, -0.5];

fn distances_follow_their_definitions(backing: Backing) {
    let numeric = &["<->", "<#>", "<=>", "<+>"][..];
    for (kind, opclass, operators) in [
        ("vector", "cosine", numeric),
        ("halfvec", "l2", numeric),
        ("sparsevec", "ip", numeric),
        ("bit", "jaccard", &["<~>", "<%>"]),
    ] {
        let fixture = Fixture::new(backing, empty_home(), kind, 4, opclass);
        let rows = ROWS.iter().enumerate();
        fixture.write(
            rows.map(|(n, row)| json!({ "id": n.to_string(), "vector": spelled(kind, row) })),
        );
        for operator in operators {
            let hits =
                fixture.search(json!({ "vector": spelled(kind, &QUERY), "operator": operator }));
            let mut wanted = ROWS.map(|row| distance(operator, &row));
            wanted.sort_by(f64::total_cmp);
            assert_eq!(ids(&hits).len(), ROWS.len());
            for (hit, in_order) in hits.as_array().unwrap().iter().zip(wanted) {
                let own = distance(operator, &ROWS[text(&hit["id"]).parse::<usize>().unwrap()]);
                let score = if *operator == "<=>" { 1.0 - own } else { -own };
                for (field, value) in [("distance", own), ("distance", in_order), ("score", score)]
                {
                    let error = (hit[field].as_f64().unwrap() - value).abs();
                    assert!(error < 1e-5, "{kind} {operator}: expected {field} {value} in {hit}");
                }
            }
        }
    }
}

fn a_zero_vector_has_a_distance_too(backing: Backing) {
    let fixture = Fixture::new(backing, empty_home(), "vector", 2, "cosine");
    let rows = [("along", [1, 0]), ("zero", [0, 0]), ("against", [-1, 0])];
    fixture.write(rows.map(|(id, vector)| json!({ "id": id, "vector": vector })));
    let hits = fixture.search(json!({ "vector": [1, 0] }));
    assert_eq!(ids(&hits), ["along", "zero", "against"]);
    assert_eq!(hits[1]["distance"], 1.0);
    assert_eq!(fixture.search(json!({ "vector": [0, 0] }))[2]["distance"], 1.0);
}

fn equal_distances_are_ordered_by_key(backing: Backing) {
    let fixture = Fixture::plain(backing);
    let mut written =
        fixture.write((0..30).map(|n| json!({ "id": n.to_string(), "vector": [1, 1] })));
    written.sort_by(|a, b| text(&a["key"]).cmp(text(&b["key"])));
    let page = fixture.search(json!({ "vector": [0, 0], "k": 5, "offset": 3, "exact": true }));
    assert_eq!(ids(&page), ids(&written.into())[3..8]);
}

fn a_search_gives_all_that_it_was_asked_for(backing: Backing) {
    let fixture = Fixture::plain(backing);
    fixture.write(
        (0..150)
            .map(|n| json!({ "id": n.to_string(), "vector": [n, 0], "attributes": { "n": n } })),
    );
    let cases = [
        (json!({ "vector": [0, 0], "k": 120 }), 0..120),
        (json!({ "vector": [0, 0], "k": 3, "offset": 60 }), 60..63),
        (json!({ "vector": [0, 0], "k": 5, "where": "n >= 140" }), 140..145),
        (json!({ "vector": [0, 0], "max_distance": 2 }), 0..3),
        (json!({ "vector": [0, 0], "min_score": -1 }), 0..2),
    ];
    let searches: Vec<_> = cases.iter().map(|(search, _)| search).collect();
    let batch = fixture.post("search:batch", json!({ "searches": searches })).ok();
    for (at, (search, wanted)) in cases.into_iter().enumerate() {
        let hits = fixture.search(search.clone());
        assert_eq!(ids(&hits), wanted.map(|n| n.to_string()).collect::<Vec<_>>(), "{search}");
        assert_eq!(batch["responses"][at]["results"], hits);
    }
}

fn a_document_is_found_by_text_once(backing: Backing) {
    let (mut home, embedder) = (empty_home(), MockEmbeddings::start());
    home.use_embeddings(&embedder);
    let fixture = Fixture::new(backing, home, "vector", DIMENSIONS, "cosine");
    let long = "Walrus tusks grow for as long as the animal lives.\n\n".repeat(3);
    let notes = [("walrus", long.as_str()), ("tax", "Tax forms are due.")];
    fixture.write(notes.map(|(id, document)| json!({ "id": id, "document": document })));
    assert_eq!(ids(&fixture.search(json!({ "text": "tusks grow", "k": 2 }))), ["walrus", "tax"]);
}

/// As pgvector writes it. A bit is set where the value is positive.
fn spelled(kind: &str, values: &[f64; 4]) -> Value {
    match kind {
        "bit" => values.map(|value| if value > 0.0 { "1" } else { "0" }).concat().into(),
        "sparsevec" => {
            let set = (1..).zip(values).filter(|(_, value)| **value != 0.0);
            let set: Vec<_> = set.map(|(at, value)| format!("{at}:{value}")).collect();
            format!("{{{}}}/4", set.join(",")).into()
        }
        _ => json!(values),
    }
}

fn distance(operator: &str, row: &[f64; 4]) -> f64 {
    let sum =
        |term: fn(f64, f64) -> f64| row.iter().zip(QUERY).map(|(a, b)| term(*a, b)).sum::<f64>();
    let differing = sum(|a, b| ((a > 0.0) != (b > 0.0)).into());
    match operator {
        "<->" => sum(|a, b| (a - b).powi(2)).sqrt(),
        "<#>" => -sum(|a, b| a * b),
        "<=>" => 1.0 - sum(|a, b| a * b) / (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt(),
        "<+>" => sum(|a, b| (a - b).abs()),
        "<~>" => differing,
        _ => differing / sum(|a, b| (a > 0.0 || b > 0.0).into()),
    }
}
