//! Nearest-neighbour search, as one statement.

use std::cell::Cell;
use std::time::Instant;

use sovr_core::Result;
use sovr_home::postgres::GenericClient;
use sovr_home::postgres::tokio_postgres::Row;
use sovr_index::{Metric, Vector};

use super::Collections;
use super::catalogue::Shelf;
use super::condition::Bindings;
use super::link::{Link, cell};
use super::wire::Wire;
use crate::api::{Hit, Hits, Plan, Search, Searched, SearchedBatch};
use crate::collections::LIVE;
use crate::include::weigh;
use crate::query::{Asked, Query, check_all};

/// Up to this many vectors, a scan is about as quick as the graph, and exact.
const ALWAYS_SCANNED: u64 = 2048;
/// How many passages the graph is asked for, for each document that is wanted.
const PASSAGES_A_RESULT: usize = 4;
const MAX_EF_SEARCH: usize = 1000;

/// A checked search of one collection in one block.
struct Task<'a> {
    shelf: &'a Shelf,
    block: u64,
    request: &'a Search,
    query: Query,
}

impl Collections {
    pub async fn search(&self, name: &str, asked: &Asked) -> Result<Searched> {
        let link = self.connect().await?;
        let shelf = self.recent_shelf(&link, name).await?;
        let error = match link.search(&shelf, asked).await {
            Ok(searched) => return Ok(searched),
            Err(error) => error,
        };
        // Another replica may have dropped or replaced the collection that we remember.
        let present = self.fresh_shelf(&link, name).await?;
        if present.id == shelf.id { Err(error) } else { link.search(&present, asked).await }
    }

    pub async fn search_batch(&self, name: &str, all: &[Asked]) -> Result<SearchedBatch> {
        let mut link = self.connect().await?;
        let tx = link.snapshot().await?;
        let shelf = &tx.shelf(name).await?;
        let (block, mut responses, mut reply_bytes) = (shelf.block(), Vec::new(), 0);
        for (Asked { request, .. }, query) in all.iter().zip(check_all(all, &shelf.definition)?) {
            responses
                .push(tx.answer(&Task { shelf, block, request, query }, &mut reply_bytes).await?);
        }
        tx.commit().await?;
        Ok(SearchedBatch { as_of_block: block, sync_state: LIVE, responses })
    }
}

impl<C: GenericClient> Link<C> {
    async fn search(&self, shelf: &Shelf, asked: &Asked) -> Result<Searched> {
        let (block, query) = (shelf.block(), asked.check(&shelf.definition)?);
        let hits =
            self.answer(&Task { shelf, block, request: &asked.request, query }, &mut 0).await?;
        let open_collection = shelf.definition.is_open();
        Ok(Searched { as_of_block: block, sync_state: LIVE, open_collection, hits })
    }

    async fn answer(&self, task: &Task<'_>, reply_bytes: &mut usize) -> Result<Hits> {
        let (started, mut exact) = (Instant::now(), !task.suits_graph());
        let (sql, rows) = loop {
            let (sql, bindings) = task.statement(exact);
            let rows = self.query(&sql, &bindings.params()).await?;
            // The graph gives up early under a narrow filter, which must not starve a result.
            if exact || rows.len() == task.query.k {
                break (sql, rows);
            }
            exact = true;
        };
        let elapsed_ms = started.elapsed().as_secs_f64() * 1000.0;
        let results = task.hits(&rows, reply_bytes)?;
        if task.request.explain != Some(true) {
            return Ok(Hits { results, plan: None });
        }
        let candidates = self.count(task.shelf, task.block, task.query.filter.as_ref()).await?;
        let total = self.count(task.shelf, task.block, None).await?;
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
        let Self { shelf, request, query, .. } = self;
        shelf.graph().is_some()
            && shelf.vectors > ALWAYS_SCANNED
            && request.exact != Some(true)
            && shelf.definition.metric().is_ok_and(|metric| metric == query.metric)
            && !(query.metric == Metric::Cosine && is_zero(&query.vector))
    }

    /// An entity with several passages is as near as its nearest.
    fn statement(&self, exact: bool) -> (String, Bindings) {
        let Query { vector, metric, filter, offset, k, include, .. } = &self.query;
        let (entities, passages) = (self.shelf.entities(), self.shelf.passages());
        let mut bindings = Bindings::default();
        let distance =
            format!("embedding {} {}", operator(*metric), bindings.bind(Wire::vector(vector)));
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
            false => format!("SELECT key, {distance} AS distance FROM {source} {}", self.walk()),
        };
        let sql = format!(
            "SELECT {}, distance FROM (SELECT key, min(distance) AS distance FROM ({candidates}) candidates \
             GROUP BY key ORDER BY 2, 1 OFFSET {offset} LIMIT {k}) nearest JOIN {entities} e USING (key) \
             ORDER BY distance, key",
            self.shelf.columns(*include)
        );
        (sql, bindings)
    }

    /// The clauses that walk the graph. A condition on no row is evaluated before the scan starts,
    /// so the settings cost no round trip, and they end with the transaction.
    fn walk(&self) -> String {
        let Self { shelf, request, query, .. } = self;
        let each = if shelf.definition.model.is_some() { PASSAGES_A_RESULT } else { 1 };
        let limit = each * (query.offset + query.k);
        let ef = request.ef_search.unwrap_or(40).max(limit.min(MAX_EF_SEARCH) as i64);
        let tuples = request.max_scan_tuples.unwrap_or(20_000);
        let mode = ["off", "strict_order"]
            .into_iter()
            .find(|mode| request.iterative_scan.as_deref() == Some(mode));
        format!(
            "AND (SELECT set_config('hnsw.ef_search', '{ef}', true) \
             || set_config('hnsw.max_scan_tuples', '{tuples}', true) \
             || set_config('hnsw.iterative_scan', '{}', true)) IS NOT NULL ORDER BY distance LIMIT {limit}",
            mode.unwrap_or("relaxed_order")
        )
    }

    fn hits(&self, rows: &[Row], reply_bytes: &mut usize) -> Result<Vec<Hit>> {
        let (mut hits, weight) = (Vec::new(), Cell::from_mut(reply_bytes));
        for row in rows {
            let distance = finite(cell(row, 5)?);
            if let Some(score) = self.request.score(self.query.metric, distance) {
                let entity = self.query.include.of(self.shelf.stored(row)?);
                weigh(&entity, weight)?;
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

fn operator(metric: Metric) -> &'static str {
    match metric {
        Metric::L2 => "<->",
        Metric::InnerProduct => "<#>",
        Metric::Cosine => "<=>",
        Metric::L1 => "<+>",
        Metric::Hamming => "<~>",
        Metric::Jaccard => "<%>",
    }
}
