use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use serde_json::json;
use sovr_home::Cancellation;

use super::{Fixture, NAME, body, found, refusal};
use crate::Fault;
use crate::api::Op;

#[tokio::test]
async fn under_churn_every_process_finds_exactly_the_live_rows() {
    let (mut rng, fixture) = (Rng::with_seed(2), Fixture::new("halfvec", 2, "l1").await);
    let (other, mut live) = (fixture.reopened(), BTreeMap::new());
    for _ in 0..150 {
        let (id, point) = (rng.u8(..40).to_string(), [rng.i32(-3..4), rng.i32(-3..4)]);
        if rng.u8(..3) == 0 {
            let deleted = other.delete(NAME.into(), body(json!({ "refs": [id] }))).await;
            assert_eq!(deleted.is_ok(), live.remove(&id).is_some());
        } else {
            let written = fixture.upsert(json!([{ "id": id, "vector": point }])).await.unwrap();
            live.insert(id, (written.results[0].key.clone(), point));
        }
        let distance = |at: &[i32; 2]| (at[0] - point[0]).abs() + (at[1] - point[1]).abs();
        let mut wanted: Vec<_> =
            live.iter().map(|(id, (key, at))| (distance(at), key, id)).collect();
        wanted.sort();
        let wanted: Vec<_> = wanted
            .iter()
            .take(3)
            .map(|(distance, _, id)| ((*id).clone(), *distance as f32))
            .collect();
        for memory in [&fixture.memory, &other, &fixture.reopened()] {
            assert_eq!(found(memory, json!({ "vector": point, "k": 3 })).await, wanted);
        }
    }
}

#[tokio::test]
async fn a_long_document_is_one_hit_by_its_nearest_passage() {
    let fixture = Fixture::new("vector", 2, "l2").await;
    let long = (0..100).map(|n| format!("[{n},0]\n")).collect::<String>();
    let entities =
        json!([{ "id": "long", "document": long }, { "id": "far", "document": "[99,500]" }]);
    fixture.upsert(entities).await.unwrap();
    let hits = found(&fixture.memory, json!({ "mode": "vector", "text": "[99,0]", "k": 2 })).await;
    assert_eq!(hits, [("long".to_owned(), 0.0), ("far".to_owned(), 500.0)]);
    assert_eq!(
        fixture.memory.collection(NAME.into()).await.unwrap().definition.model.unwrap(),
        "literal"
    );
}

#[tokio::test]
async fn text_is_refused_among_vectors_of_an_unknown_model() {
    let fixture = Fixture::new("vector", 2, "l2").await;
    fixture.upsert(json!([{ "id": "a", "vector": [1, 2] }])).await.unwrap();
    let error = fixture.upsert(json!([{ "id": "b", "document": "[1,2]" }])).await.unwrap_err();
    assert!(error.message.contains("which model"), "{error}");
}

#[tokio::test]
async fn a_patch_merges_and_a_refused_batch_writes_nothing() {
    let fixture = Fixture::new("vector", 2, "l2").await;
    let first =
        json!({ "id": "a", "vector": [1, 2], "document": "kept", "attributes": { "x": 1 } });
    for (entity, op) in [
        (first.clone(), Op::Create),
        (first, Op::Noop),
        (json!({ "id": "a", "attributes": { "y": 2 } }), Op::Patch),
    ] {
        assert_eq!(fixture.upsert(json!([entity])).await.unwrap().results[0].op, op);
    }
    let batch = json!([{ "id": "a", "vector": [9, 9], "document": "lost" }, { "id": "new" }]);
    assert_eq!(
        refusal(fixture.upsert(batch).await, "field"),
        (Fault::InvalidArgument, json!("/entities/1/vector"))
    );

    let include = Some(vec!["attributes".into(), "document".into()]);
    let entity = fixture.memory.get(NAME.into(), "a".into(), include, None).await.unwrap().entity;
    assert_eq!(
        (entity.attributes.unwrap().len(), entity.document.unwrap()),
        (2, "kept".to_owned())
    );
}

#[tokio::test]
async fn a_reply_is_bounded_and_text_needs_a_dense_column() {
    let fixture = Fixture::new("sparsevec", 2, "l2").await;
    let error = fixture.upsert(json!([{ "id": "a", "document": "[1,0]" }])).await.unwrap_err();
    assert!(error.message.contains("dense"), "{error}");

    let large =
        |n: u8| json!({ "id": n.to_string(), "vector": [n, 1], "document": "x".repeat(130_000) });
    fixture.upsert((0..10).map(large).collect()).await.unwrap();
    let searches = vec![json!({ "vector": [0, 0], "include": ["document"] }); 64];
    let batch =
        fixture.memory.search_batch(NAME.into(), body(json!({ "searches": searches }))).await;
    assert_eq!(refusal(batch, "field").0, Fault::PayloadTooLarge);
}

#[tokio::test]
async fn a_cancelled_load_stops_and_the_next_goes_on_from_there() {
    let fixture = Fixture::new("halfvec", 2, "l1").await;
    let entities =
        Vec::from_iter((0..30).map(|n| json!({ "id": n.to_string(), "vector": [n, 0] })));
    fixture.upsert(json!(entities)).await.unwrap();
    let other = fixture.reopened();
    let count_within = async |rows: usize| {
        let asked = AtomicUsize::new(0);
        let is_cancelled = move || asked.fetch_add(1, Ordering::SeqCst) >= rows;
        let counting = other.count(NAME.into(), body(json!({})));
        Cancellation::watch(is_cancelled, counting).await.map(|counted| counted.count).ok()
    };
    assert_eq!(count_within(20).await, None);
    let loaded_and_not = body(json!({ "refs": ["3", "25"] }));
    fixture.memory.delete(NAME.into(), loaded_and_not).await.unwrap();
    assert_eq!(count_within(20).await, Some(28));
}
