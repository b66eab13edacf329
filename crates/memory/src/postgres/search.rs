//! Answering a search. One by vector is a single statement.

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
use crate::dates::Period;
use crate::include::Include;
use crate::query::{KEYWORDS_ONLY, Query, Rank, SearchRequest};
use crate::ranking::{TextQuery, Weights, depth};
use crate::ttl::block_now;

/// Up to this many vectors, a scan is about as quick as the graph, and exact.
const ALWAYS_SCANNED: u64 = 2048;
/// How many passages the graph is asked for, for each document that is wanted.
const PASSAGES_PER_RESULT: usize = 4;
const MAX_EF_SEARCH: usize = 1000;
/// Entities are read whole for their passages, so only this many at a time.
const HITS_PER_STATEMENT: usize = 50;

/// A checked search of one collection in one block.
pub(super) struct Task<'a> {
    pub collection: &'a CollectionRow,
    pub block: u64,
    pub query: Query<'a>,
}

/// Which of the nearest entities a statement gives, and how much of each.
#[derive(Clone, Copy)]
struct Window {
    offset: usize,
    count: usize,
    include: Include,
}

/// The rows of a search by vector, and how they were found.
struct Nearest {
    rows: Vec<Row>,
    exact: bool,
    sql: String,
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
        let (started, query) = (Instant::now(), &task.query);
        let window = match query.keywords() {
            Some(_) => {
                let include = Include { document: false, vector: false, ..query.include };
                Window { offset: 0, count: depth(query.offset + query.k), include }
            }
            None => Window { offset: query.offset, count: query.k, include: query.needs() },
        };
        let nearest = match &query.vector {
            Some(vector) => Some(self.nearest(task, vector, window).await?),
            None => None,
        };
        let rows = nearest.as_ref().map_or(&[][..], |nearest| &nearest.rows);
        let results = match query.keywords() {
            Some(text) => self.fused_hits(task, text, rows, reply_bytes).await?,
            None => task.hits(rows, reply_bytes)?,
        };
        let (elapsed_ms, notice) = (started.elapsed().as_secs_f64() * 1000.0, query.notice.clone());
        if query.request.explain != Some(true) {
            return Ok(Hits { results, plan: None, notice });
        }
        let mut bindings = Bindings::default();
        let (entities, allowed) = (task.collection.entities(), task.allowed(&mut bindings));
        let count = format!("SELECT count(*) FROM {entities} WHERE {allowed}");
        let counted = self.query(&count, &bindings.params()).await?;
        let candidates =
            counted.first().map_or(Ok(0), |row| cell(row, 0)).map(i64::unsigned_abs)?;
        let total = self.count(task.collection, task.block, None).await?;
        let plan = Plan {
            strategy: nearest
                .as_ref()
                .map_or(KEYWORDS_ONLY, |it| if it.exact { "exact_flat" } else { "hnsw" }),
            exact: nearest.as_ref().is_none_or(|nearest| nearest.exact),
            elapsed_ms,
            candidates,
            selectivity: candidates as f64 / total.max(1) as f64,
            kernel: "pgvector",
            sql: nearest.map(|nearest| nearest.sql),
        };
        Ok(Hits { results, plan: Some(plan), notice })
    }

    async fn nearest(&self, task: &Task<'_>, vector: &Vector, window: Window) -> Result<Nearest> {
        let mut exact = !task.suits_graph(vector);
        loop {
            let (sql, bindings) = task.statement(vector, window, exact);
            let rows = self.query(&sql, &bindings.params()).await?;
            // Under a narrow filter the graph may find fewer than k rows, so those are searched exactly.
            if exact || window.offset + rows.len() >= task.query.offset + task.query.k {
                return Ok(Nearest { rows, exact, sql });
            }
            exact = true;
        }
    }

    async fn fused_hits(
        &self,
        task: &Task<'_>,
        text: &TextQuery,
        nearest: &[Row],
        reply_bytes: &mut usize,
    ) -> Result<Vec<Hit>> {
        let Task { collection, query, .. } = task;
        let nearest = nearest.iter().map(|row| collection.key(row)).collect::<Result<_>>()?;
        let (ranked, weights) = self.fused(task, text, nearest).await?;
        let page = ranked.into_iter().skip(query.offset).take(query.k);
        let page = Vec::from_iter(page.filter(|(_, score)| query.admits(Rank::fused(*score))));
        let mut hits = Vec::new();
        for some in page.chunks(HITS_PER_STATEMENT) {
            let keys = Vec::from_iter(some.iter().map(|(key, _)| *key));
            let mut found = self.entities(collection, &keys, query.needs()).await?;
            for (stored, score) in
                some.iter().filter_map(|(key, it)| Some((found.remove(key)?, *it)))
            {
                hits.push(query.hit(stored, Rank::fused(score), &weights, reply_bytes)?);
            }
        }
        Ok(hits)
    }
}

impl Task<'_> {
    /// The condition for the entities that may be found.
    pub fn allowed(&self, bindings: &mut Bindings) -> String {
        let live = bindings.live(self.block, self.query.filter.as_ref());
        let Some(Period { start, end }) = self.query.period else { return live };
        let [start, end] =
            [start, end].map(|time| bindings.bind(Wire::bigint(time.cast_unsigned())));
        format!("{live} AND at >= {start} AND at < {end}")
    }

    fn suits_graph(&self, vector: &Vector) -> bool {
        let Self { collection, query, .. } = self;
        collection.graph().is_some()
            && collection.vectors > ALWAYS_SCANNED
            && query.effort.is_some()
            && collection.definition.metric().is_ok_and(|metric| metric == query.metric)
            && !(query.metric == Metric::Cosine && is_zero(vector))
    }

    /// An entity with several passages is as near as its nearest.
    fn statement(&self, vector: &Vector, window: Window, exact: bool) -> (String, Bindings) {
        let (metric, Window { offset, count, include }) = (&self.query.metric, window);
        let (entities, passages) = (self.collection.entities(), self.collection.passages());
        let mut bindings = Bindings::default();
        let distance =
            format!("embedding {} {}", spellings(*metric).1, bindings.bind(Wire::vector(vector)));
        let source =
            format!("{entities} JOIN {passages} USING (key) WHERE {}", self.allowed(&mut bindings));
        let candidates = match exact {
            // pgvector's cosine distance from a zero vector is NaN, and ours is 1.
            true if *metric == Metric::Cosine => format!(
                "SELECT key, coalesce(nullif({distance}, 'NaN'), 1) AS distance FROM {source}"
            ),
            true => format!("SELECT key, {distance} AS distance FROM {source}"),
            false => {
                format!(
                    "SELECT key, {distance} AS distance FROM {source} {}",
                    self.graph_clauses(offset + count)
                )
            }
        };
        let sql = format!(
            "SELECT {}, distance FROM (SELECT key, min(distance) AS distance FROM ({candidates}) candidates \
             GROUP BY key ORDER BY 2, 1 OFFSET {offset} LIMIT {count}) nearest JOIN {entities} e USING (key) \
             ORDER BY distance, key",
            self.collection.columns(include)
        );
        (sql, bindings)
    }

    /// The clauses that walk the graph. A condition on no row is evaluated before the scan starts,
    /// so the settings cost no round trip, and they end with the transaction.
    fn graph_clauses(&self, count: usize) -> String {
        let (collection, request) = (self.collection, self.query.request);
        let each = if collection.definition.model.is_some() { PASSAGES_PER_RESULT } else { 1 };
        let limit = each * count;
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
            let rank = self.query.by_distance(finite(cell(row, 5)?));
            if self.query.admits(rank) {
                let stored = self.collection.stored(row)?;
                hits.push(self.query.hit(stored, rank, &Weights::default(), reply_bytes)?);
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
