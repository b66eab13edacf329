//! Nearest-neighbour search, as one statement.

use std::time::Instant;

use sovr_core::Result;
use sovr_home::postgres::GenericClient;
use sovr_home::postgres::tokio_postgres::Row;
use sovr_index::{Metric, Vector};

use super::catalog::CollectionRow;
use super::condition::Bindings;
use super::connection::{Connection, cell};
use super::wire::Wire;
use crate::api::{Hit, Hits, LIVE, Plan, SearchedBatch};
use crate::collection::spellings;
use crate::query::{Query, SearchRequest};
use crate::ttl::block_now;

/// Up to this many vectors, a scan is about as quick as the graph, and exact.
const ALWAYS_SCANNED: u64 = 2048;
/// How many passages the graph is asked for, for each document that is wanted.
const PASSAGES_PER_RESULT: usize = 4;
const MAX_EF_SEARCH: usize = 1000;

/// A checked search of one collection in one block.
struct Task<'a> {
    collection: &'a CollectionRow,
    block: u64,
    query: Query<'a>,
}

impl<C: GenericClient> Connection<C> {
    pub async fn search(
        &self,
        collection: &CollectionRow,
        searches: &[SearchRequest],
    ) -> Result<SearchedBatch> {
        // The row may come from the cache, and its block with it.
        let (block, mut responses, mut reply_bytes) =
            (collection.block.max(block_now()), Vec::new(), 0);
        for query in Query::check_all(searches, &collection.definition)? {
            responses
                .push(self.answer(&Task { collection, block, query }, &mut reply_bytes).await?);
        }
        let open_collection = collection.definition.is_open();
        Ok(SearchedBatch { as_of_block: block, sync_state: LIVE, open_collection, responses })
    }

    async fn answer(&self, task: &Task<'_>, reply_bytes: &mut usize) -> Result<Hits> {
        let (started, mut exact) = (Instant::now(), !task.suits_graph());
        let (sql, rows) = loop {
            let (sql, bindings) = task.statement(exact);
            let rows = self.query(&sql, &bindings.params()).await?;
            // Under a narrow filter the graph may find fewer than k rows, so those are searched exactly.
            if exact || rows.len() == task.query.k {
                break (sql, rows);
            }
            exact = true;
        };
        let elapsed_ms = started.elapsed().as_secs_f64() * 1000.0;
        let results = task.hits(&rows, reply_bytes)?;
        if task.query.request.explain != Some(true) {
            return Ok(Hits { results, plan: None });
        }
        let candidates =
            self.count(task.collection, task.block, task.query.filter.as_ref()).await?;
        let total = self.count(task.collection, task.block, None).await?;
        let plan = Plan {
            strategy: if exact { "exact_flat" } else { "hnsw" },
            exact,
            elapsed_ms,
            candidates,
            selectivity: candidates as f64 / total.max(1) as f64,
            kernel: "pgvector",
            sql: Some(sql),
        };
        Ok(Hits { results, plan: Some(plan) })
    }
}

impl Task<'_> {
    fn suits_graph(&self) -> bool {
        let Self { collection, query, .. } = self;
        collection.graph().is_some()
            && collection.vectors > ALWAYS_SCANNED
            && query.effort.is_some()
            && collection.definition.metric().is_ok_and(|metric| metric == query.metric)
            && !(query.metric == Metric::Cosine && is_zero(&query.vector))
    }

    /// An entity with several passages is as near as its nearest.
    fn statement(&self, exact: bool) -> (String, Bindings) {
        let Query { vector, metric, filter, offset, k, include, .. } = &self.query;
        let (entities, passages) = (self.collection.entities(), self.collection.passages());
        let mut bindings = Bindings::default();
        let distance =
            format!("embedding {} {}", spellings(*metric).1, bindings.bind(Wire::vector(vector)));
        let source = format!(
            "{entities} JOIN {passages} USING (key) WHERE {}",
            bindings.live(self.block, filter.as_ref())
        );
        let candidates = match exact {
            // pgvector's cosine distance from a zero vector is NaN, and ours is 1.
            true if *metric == Metric::Cosine => format!(
                "SELECT key, coalesce(nullif({distance}, 'NaN'), 1) AS distance FROM {source}"
            ),
            true => format!("SELECT key, {distance} AS distance FROM {source}"),
            false => {
                format!("SELECT key, {distance} AS distance FROM {source} {}", self.graph_clauses())
            }
        };
        let sql = format!(
            "SELECT {}, distance FROM (SELECT key, min(distance) AS distance FROM ({candidates}) candidates \
             GROUP BY key ORDER BY 2, 1 OFFSET {offset} LIMIT {k}) nearest JOIN {entities} e USING (key) \
             ORDER BY distance, key",
            self.collection.columns(*include)
        );
        (sql, bindings)
    }

    /// The clauses that walk the graph. A condition on no row is evaluated before the scan starts,
    /// so the settings cost no round trip, and they end with the transaction.
    fn graph_clauses(&self) -> String {
        let (collection, query, request) = (self.collection, &self.query, self.query.request);
        let each = if collection.definition.model.is_some() { PASSAGES_PER_RESULT } else { 1 };
        let limit = each * (query.offset + query.k);
        let ef = request.ef_search.unwrap_or(40).max(limit.min(MAX_EF_SEARCH) as i64);
        let tuples = request.max_scan_tuples.unwrap_or(20_000);
        let asked = request.iterative_scan.as_deref();
        let mode = ["off", "strict_order"].into_iter().find(|mode| asked == Some(mode));
        format!(
            "AND (SELECT set_config('hnsw.ef_search', '{ef}', true) \
             || set_config('hnsw.max_scan_tuples', '{tuples}', true) \
             || set_config('hnsw.iterative_scan', '{}', true)) IS NOT NULL ORDER BY distance LIMIT {limit}",
            mode.unwrap_or("relaxed_order")
        )
    }

    fn hits(&self, rows: &[Row], reply_bytes: &mut usize) -> Result<Vec<Hit>> {
        let mut hits = Vec::new();
        for row in rows {
            let distance = finite(cell(row, 5)?);
            if let Some(score) = self.query.score(distance) {
                let entity = self.query.include.add(self.collection.stored(row)?, reply_bytes)?;
                hits.push(Hit { entity, distance, score });
            }
        }
        // Rounding to `f32` can make new ties.
        hits.sort_by(|a, b| {
            a.distance.total_cmp(&b.distance).then_with(|| a.entity.key.cmp(&b.entity.key))
        });
        Ok(hits)
    }
}

/// A sum that overflowed is as far as can be. Adding zero turns -0 into 0.
fn finite(distance: f64) -> f32 {
    if distance.is_nan() { f32::MAX } else { (distance as f32).clamp(f32::MIN, f32::MAX) + 0.0 }
}

fn is_zero(vector: &Vector) -> bool {
    match vector {
        Vector::F32(values) | Vector::Sparse { values, .. } => {
            values.iter().all(|value| *value == 0.0)
        }
        Vector::F16(values) => values.iter().all(|value| value.to_f32() == 0.0),
        Vector::Bits { bytes, .. } => bytes.iter().all(|byte| *byte == 0),
    }
}
