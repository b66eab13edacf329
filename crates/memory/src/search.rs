//! Nearest-neighbour search.

use std::time::Instant;

use sovr_core::{Error, Result};
use sovr_home::store::StoreResult;
use sovr_index::{Metric, Vector};

use crate::api::{Hit, Hits, Plan, Search, SearchBatch, Searched, SearchedBatch};
use crate::collection::one_of;
use crate::collections::LIVE;
use crate::filter::Filter;
use crate::problem::{counted, inside, ranged};
use crate::reads::Include;
use crate::store::{Desk, Shelf};
use crate::view::View;
use crate::{Definition, Fault, Memory};

const MAX_RESULTS: i64 = 1000;
const MAX_SEARCHES: usize = 64;
const MAX_TEXT_BYTES: usize = 16 << 10;

/// A request, with its text embedded.
struct Asked {
    request: Search,
    embedded: Option<Vec<f32>>,
}

/// One that has been checked against its collection.
struct Query {
    vector: Vector,
    metric: Metric,
    filter: Option<Filter>,
    offset: usize,
    k: usize,
    include: Include,
}

impl Memory {
    pub async fn search(&self, name: String, request: Search) -> Result<Searched> {
        self.reach(&name, request.consistency).await?;
        let asked = self.embed(&name, request).await?;
        self.run(move |shared| {
            shared.viewing(&name, |desk, shelf, view| {
                let hits = asked.answer(desk, shelf, view, asked.check(&shelf.definition)?)?;
                let open_collection = shelf.definition.is_open();
                Ok(Searched { as_of_block: shelf.block, sync_state: LIVE, open_collection, hits })
            })
        })
        .await
    }

    /// All from one snapshot, or none.
    pub async fn search_batch(&self, name: String, request: SearchBatch) -> Result<SearchedBatch> {
        counted("/searches", request.searches.len(), MAX_SEARCHES)?;
        self.reach(&name, request.consistency).await?;
        let place = |at: usize| inside(format!("/searches/{at}"));
        let mut all = Vec::new();
        for (at, search) in request.searches.into_iter().enumerate() {
            all.push(self.embed(&name, search).await.map_err(place(at))?);
        }
        self.run(move |shared| {
            shared.viewing(&name, |desk, shelf, view| {
                let check = |(at, asked): (usize, &Asked)| {
                    asked.check(&shelf.definition).map_err(place(at))
                };
                let queries = all.iter().enumerate().map(check).collect::<Result<Vec<_>>>()?;
                let responses = all
                    .iter()
                    .zip(queries)
                    .map(|(asked, query)| asked.answer(desk, shelf, view, query));
                Ok(SearchedBatch {
                    as_of_block: shelf.block,
                    sync_state: LIVE,
                    responses: responses.collect::<StoreResult<_>>()?,
                })
            })
        })
        .await
    }

    async fn embed(&self, name: &str, request: Search) -> Result<Asked> {
        let Some(text) = request.text.clone() else { return Ok(Asked { request, embedded: None }) };
        if request.vector.is_some() || request.vector_bytes.is_some() {
            return Err(not_one_query());
        }
        if text.trim().is_empty() || text.len() > MAX_TEXT_BYTES {
            let hint = format!("Give up to {MAX_TEXT_BYTES} bytes that are not all blank.");
            return Err(Fault::InvalidArgument.at(
                "/text",
                format!("The text has {} bytes.", text.len()),
                hint,
            ));
        }
        let name = name.to_owned();
        self.run(move |shared| {
            shared.store.read(|desk| shared.model_for(desk, &desk.shelf(&name)?))
        })
        .await?;
        Ok(Asked { embedded: Some(self.0.embedder.embed_query(text).await?), request })
    }
}

impl Asked {
    fn check(&self, definition: &Definition) -> Result<Query> {
        let Self { request, embedded } = self;
        let vector = match embedded {
            Some(values) => definition.column.cast(values.clone())?,
            None => definition
                .column
                .given(request.vector.as_deref(), request.vector_bytes.as_deref())?
                .ok_or_else(not_one_query)?,
        };
        let k = ranged("/k", request.k, 1..=MAX_RESULTS, 10)?;
        // An exact scan has no use for these three, but a wrong value is still a mistake.
        ranged("/ef_search", request.ef_search, 1..=1000, 40)?;
        ranged("/max_scan_tuples", request.max_scan_tuples, 1..=1_000_000, 20_000)?;
        request.iterative_scan.iter().try_for_each(|mode| {
            one_of("/iterative_scan", mode, &["off", "relaxed_order", "strict_order"])
        })?;
        Ok(Query {
            vector,
            metric: request
                .operator
                .as_ref()
                .map_or_else(|| definition.metric(), |operator| definition.metric_for(operator))?,
            filter: Filter::read(request.filter.as_deref(), request.clause.as_deref(), definition)?,
            offset: ranged("/offset", request.offset, 0..=MAX_RESULTS - k as i64, 0)?,
            k,
            include: Include::read(request.include.clone())?,
        })
    }

    fn answer(&self, desk: &Desk, shelf: &Shelf, view: &View, query: Query) -> StoreResult<Hits> {
        let Query { vector, metric, filter, offset, k, include } = query;
        let Search { max_distance, min_score, explain, .. } = self.request;
        let started = Instant::now();
        let (nearest, candidates) = view.nearest(&vector, metric, offset + k, filter.as_ref());
        let plan = explain.unwrap_or(false).then(|| Plan {
            strategy: "exact_flat",
            exact: true,
            elapsed_ms: started.elapsed().as_secs_f64() * 1000.0,
            candidates: candidates as u64,
            selectivity: candidates as f64 / view.len().max(1) as f64,
            kernel: sovr_index::kernel(),
        });
        let mut results = Vec::new();
        for (record, distance) in nearest.into_iter().skip(offset) {
            let score = if metric == Metric::Cosine { 1.0 } else { 0.0 } - distance;
            // In `f32`, so that a distance which was returned admits itself as a cut-off.
            if max_distance.is_none_or(|most| distance <= most as f32)
                && min_score.is_none_or(|least| score >= least as f32)
            {
                results.push(Hit { entity: include.fetch(desk, shelf, record)?, distance, score });
            }
        }
        Ok(Hits { results, plan })
    }
}

fn not_one_query() -> Error {
    Fault::InvalidArgument.at(
        "/vector",
        "A search needs exactly one query.",
        "Give one of vector, vector_bytes and text.",
    )
}
