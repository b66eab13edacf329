//! A collection that is large enough for lists.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use sovr_home::Home;
use tempfile::TempDir;

use super::{Fixture, Literal, NAME, body, found};
use crate::Memory;
use crate::ttl::block_at;

const ROWS: usize = 9000;

/// By id: the vector, and the attribute `group`.
type Rows = BTreeMap<usize, (Vec<i8>, u8)>;

fn open(home: &TempDir) -> Memory {
    Memory::of_home(&Home::at(home.path()), Arc::new(Literal), None)
}

async fn filled(random: &mut Rng) -> (TempDir, Memory, Rows) {
    let (home, mut rows) = (TempDir::new().unwrap(), Rows::new());
    let (memory, index) = (open(&home), json!({ "method": "hnsw", "opclass": "vector_l2_ops" }));
    let column = json!({ "type": "vector", "dimensions": 16 });
    let definition = json!({ "name": NAME, "column": column, "index": index });
    memory.create_collection(body(definition)).await.unwrap();
    for first in (0..ROWS).step_by(1000) {
        write(&memory, random, first..first + 1000, &mut rows).await;
    }
    (home, memory, rows)
}

async fn write(
    memory: &Memory,
    random: &mut Rng,
    ids: impl Iterator<Item = usize>,
    rows: &mut Rows,
) {
    let entities = Vec::from_iter(ids.map(|id| {
        let (vector, group) = (Vec::from_iter((0..16).map(|_| random.i8(..))), random.u8(..100));
        rows.insert(id, (vector.clone(), group));
        json!({ "id": id.to_string(), "vector": vector, "attributes": { "group": group } })
    }));
    memory.upsert(NAME.into(), body(json!({ "entities": entities }))).await.unwrap();
}

async fn strategy(memory: &Memory, mut search: Value) -> &'static str {
    (search["vector"], search["explain"]) = (json!(vec![1; 16]), true.into());
    memory.search(NAME.into(), body(search)).await.unwrap().hits.plan.unwrap().strategy
}

#[tokio::test]
async fn under_churn_live_rows_are_found_and_deleted_expired_or_unmatched_ones_never() {
    let mut random = Rng::with_seed(3);
    let (home, memory, mut rows) = filled(&mut random).await;
    let (other, mut gone) = (open(&home), Vec::new());
    for (search, wanted) in [
        (json!({}), "bit_lists"),
        (json!({ "where": "group < 50" }), "int8_scan"),
        (json!({ "where": "group = 100" }), "exact_flat"),
        (json!({ "exact": true }), "exact_flat"),
    ] {
        assert_eq!(strategy(&memory, search).await, wanted);
    }

    let last_block = block_at(sovr_home::clock::now().wall) + 2;
    let ttl = json!({ "expires_at_block": last_block });
    let brief = json!({ "entities": [{ "id": "99999", "vector": vec![0; 16], "ttl": ttl }] });
    other.upsert(NAME.into(), body(brief)).await.unwrap();
    let consistency = json!({ "min_block": last_block, "timeout_ms": 60_000 });
    assert_eq!(found(&memory, json!({ "vector": vec![0; 16], "k": 1 })).await[0].0, "99999");
    let later = json!({ "vector": vec![0; 16], "k": 1, "consistency": consistency });
    assert_ne!(found(&memory, later).await[0].0, "99999");

    // Enough rewriting for the index to be renewed on the way.
    for round in 0..12 {
        let first = random.usize(..ROWS - 1000);
        write(&other, &mut random, first..first + 1000, &mut rows).await;
        let doomed = Vec::from_iter(rows.keys().copied().skip(round).step_by(500));
        gone.extend(doomed.iter().filter_map(|id| rows.remove(id)));
        let refs = Vec::from_iter(doomed.iter().map(usize::to_string));
        other.delete(NAME.into(), body(json!({ "refs": refs }))).await.unwrap();

        for (id, (vector, _)) in rows.iter().skip(round).step_by(97) {
            let own = found(&memory, json!({ "vector": vector, "k": 1 })).await;
            assert_eq!(own, [(id.to_string(), 0.0)]);
        }
        for ((vector, _), below) in gone.iter().rev().zip([0, 1, 2, 30, 99, 100]) {
            let search = json!({ "vector": vector, "k": 100, "where": format!("group < {below}") });
            let (hits, matches) =
                (found(&memory, search).await, |(_, group): &(_, u8)| *group < below);
            assert_eq!(hits.len(), rows.values().filter(|row| matches(row)).count().min(100));
            for (id, distance) in hits {
                assert!(distance > 0.0 && matches(&rows[&id.parse().unwrap()]), "{id}");
            }
        }
    }
}

#[tokio::test]
async fn a_saved_index_is_kept_rebuilt_if_damaged_and_removed_with_its_collection() {
    let (home, memory, rows) = filled(&mut Rng::with_seed(4)).await;
    let (path, search) =
        (home.path().join("store/memory-1.index"), json!({ "vector": rows[&7].0 }));
    let first = found(&memory, search.clone()).await;
    let (saved, written) =
        (fs::read(&path).unwrap(), || fs::metadata(&path).unwrap().modified().unwrap());
    let then = written();
    assert_eq!(found(&open(&home), search.clone()).await, first);
    assert_eq!(written(), then);

    fs::write(&path, &saved[1..]).unwrap();
    assert_eq!(found(&open(&home), search).await, first);
    assert_eq!(fs::read(&path).unwrap(), saved);

    memory.delete_collection(NAME.into()).await.unwrap();
    assert!(!path.exists());
}

#[tokio::test]
async fn an_entity_that_came_back_and_expired_unseen_is_gone() {
    let fixture = Fixture::new("vector", 2, "l2").await;
    let search = json!({ "vector": [0, 0], "k": 1 });
    fixture.upsert(json!([{ "id": "brief", "vector": [0, 0] }])).await.unwrap();
    assert_eq!(found(&fixture.memory, search.clone()).await[0].0, "brief");
    fixture.memory.delete(NAME.into(), body(json!({ "refs": ["brief"] }))).await.unwrap();

    let last_block = block_at(sovr_home::clock::now().wall) + 2;
    let ttl = json!({ "expires_at_block": last_block });
    fixture.upsert(json!([{ "id": "brief", "vector": [0, 0], "ttl": ttl }])).await.unwrap();
    let consistency = json!({ "min_block": last_block, "timeout_ms": 60_000 });
    assert_eq!(
        found(&fixture.reopened(), json!({ "vector": [0, 0], "consistency": consistency })).await,
        []
    );
    fixture.upsert(json!([{ "id": "lasting", "vector": [1, 1] }])).await.unwrap();
    assert_eq!(found(&fixture.memory, search).await[0].0, "lasting");
}
