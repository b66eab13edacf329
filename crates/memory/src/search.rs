//! Nearest-neighbour search.

use std::time::Instant;

use sovr_core::Result;
use sovr_home::Cancellation;
use sovr_home::store::StoreResult;
use sovr_index::Strategy;

use crate::Memory;
use crate::api::{Hit, Hits, Plan, Search, SearchBatch, Searched, SearchedBatch};
use crate::problem::{counted, inside};
use crate::query::{Asked, Query, check_all};
use crate::store::{Desk, Shelf};
use crate::view::{Nearest, View};

const MAX_SEARCHES: usize = 64;

impl Memory {
    pub async fn search(&self, name: String, request: Search) -> Result<Searched> {
        self.reach(&name, request.consistency).await?;
        let asked = self.embed(&name, request).await?;
        if let Some(postgres) = &self.0.postgres {
            return postgres.search(&name, &asked).await;
        }
        self.run(move |shared| {
            shared.viewing(&name, |desk, shelf, view| {
                let hits = asked.answer(desk, shelf, view, asked.check(&shelf.definition)?)?;
                let open_collection = shelf.definition.is_open();
                Ok(Searched {
                    as_of_block: shelf.block,
                    sync_state: shelf.state().name(),
                    open_collection,
                    hits,
                })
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
        if let Some(postgres) = &self.0.postgres {
            return postgres.search_batch(&name, &all).await;
        }
        self.run(move |shared| {
            shared.viewing(&name, |desk, shelf, view| {
                let queries = check_all(&all, &shelf.definition)?;
                let responses = all
                    .iter()
                    .zip(queries)
                    .map(|(asked, query)| asked.answer(desk, shelf, view, query));
                Ok(SearchedBatch {
                    as_of_block: shelf.block,
                    sync_state: shelf.state().name(),
                    responses: responses.collect::<StoreResult<_>>()?,
                })
            })
        })
        .await
    }

    async fn embed(&self, name: &str, request: Search) -> Result<Asked> {
        let Some(text) = request.checked_text()? else {
            return Ok(Asked { request, embedded: None });
        };
        if let Some(postgres) = &self.0.postgres {
            postgres.check_model(name).await?;
        } else {
            let name = name.to_owned();
            self.run(move |shared| {
                shared.store.read(|desk| shared.model_for(desk, &desk.shelf(&name)?))
            })
            .await?;
        }
        Ok(Asked { embedded: Some(self.0.embedder.embed_query(text).await?), request })
    }
}

impl Asked {
    fn answer(&self, desk: &Desk, shelf: &Shelf, view: &View, query: Query) -> StoreResult<Hits> {
        let Query { metric, offset, include, .. } = query;
        Cancellation::ensure_wanted()?;
        let started = Instant::now();
        let Nearest { found, candidates, strategy } = view.nearest(&query);
        let plan = self.request.explain.unwrap_or(false).then(|| Plan {
            strategy: match strategy {
                Strategy::Exact => "exact_flat",
                Strategy::Bytes => "int8_scan",
                Strategy::Lists => "bit_lists",
            },
            exact: strategy == Strategy::Exact,
            elapsed_ms: started.elapsed().as_secs_f64() * 1000.0,
            candidates: candidates as u64,
            selectivity: candidates as f64 / view.len().max(1) as f64,
            kernel: sovr_index::kernel(),
            sql: None,
        });
        let mut results = Vec::new();
        for (record, distance) in found.into_iter().skip(offset) {
            if let Some(score) = self.request.score(metric, distance) {
                results.push(Hit { entity: include.fetch(desk, shelf, record)?, distance, score });
            }
        }
        Ok(Hits { results, plan })
    }
}
