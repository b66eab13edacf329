//! Scrolling, counting and searching one consistent state of a collection.

use std::time::Instant;

use sovr_core::Error;
use sovr_home::Cancellation;
use sovr_home::store::StoreResult;
use sovr_index::Strategy;

use super::{Reach, View};
use crate::api::{Counted, Hits, Plan, Scrolled, SearchedBatch};
use crate::filter::FilterInput;
use crate::include::{Include, Page};
use crate::query::{KEYWORDS_ONLY, Query, Rank, SearchRequest};
use crate::ranking::Weights;
use crate::store::{CollectionRow, Record, StoreTx, Stored};

/// A read transaction, with a view that reflects exactly what it sees.
pub(crate) struct Snapshot<'a> {
    pub(super) tx: &'a StoreTx<'a>,
    pub collection: &'a CollectionRow,
    pub view: &'a View,
}

impl Snapshot<'_> {
    pub fn scroll(&self, page: &Page) -> StoreResult<Scrolled> {
        let filter = page.filter.read(&self.collection.definition)?;
        let matches = |record: &&Record| filter.as_ref().is_none_or(|it| it.matches(record));
        let records = self.view.in_key_order(page.after).filter(matches);
        page.fill(self.collection.block, records, |record| self.load(record, page.include))
    }

    pub fn count(&self, filter: &FilterInput) -> StoreResult<Counted> {
        let filter = filter.read(&self.collection.definition)?;
        let count = filter.map_or(self.view.len(), |filter| self.view.count(&filter));
        Ok(Counted { as_of_block: self.collection.block, count: count as u64 })
    }

    pub fn search(&self, searches: &[SearchRequest]) -> StoreResult<SearchedBatch> {
        let (queries, mut bytes) = (Query::check_all(searches, &self.collection.definition)?, 0);
        let responses = queries.iter().map(|query| self.answer(query, &mut bytes));
        Ok(SearchedBatch {
            responses: responses.collect::<StoreResult<_>>()?,
            as_of_block: self.collection.block,
            sync_state: self.collection.state().name(),
            open_collection: self.collection.definition.is_open(),
        })
    }

    fn answer(&self, query: &Query, reply_bytes: &mut usize) -> StoreResult<Hits> {
        Cancellation::ensure_wanted()?;
        let started = Instant::now();
        let (view, count) = (self.view, query.offset + query.k);
        let filtered = query.filter.as_ref().map(|filter| view.entries_matching(filter));
        let dated = query.period.map(|period| view.timeline().entries_within(period));
        let among = filtered.into_iter().chain(dated).reduce(|a, b| a & b);
        let candidates = among.as_ref().map_or(view.len(), |entries| entries.len() as usize);
        let (found, strategy, weights) = match (query.keywords(), &query.vector) {
            (Some(text), _) => {
                let reach = Reach { wanted: count, effort: query.effort };
                let hybrid =
                    view.hybrid(&self.collection.definition, text, among.as_ref(), reach)?;
                let ranked = hybrid.ranked().into_iter().take(count);
                let found =
                    ranked.filter_map(|(at, score)| Some((view.record(at)?, Rank::fused(score))));
                (Vec::from_iter(found), hybrid.strategy, hybrid.weights().clone())
            }
            (None, Some(vector)) => {
                let (found, strategy) = view.nearest(query, vector, among.as_ref());
                let found = found.into_iter().map(|(record, it)| (record, query.by_distance(it)));
                (found.collect(), Some(strategy), Weights::default())
            }
            (None, None) => Default::default(),
        };
        let plan = query.request.explain.unwrap_or(false).then(|| Plan {
            strategy: match strategy {
                None => KEYWORDS_ONLY,
                Some(Strategy::Exact) => "exact_flat",
                Some(Strategy::Bytes) => "int8_scan",
                Some(Strategy::Lists) => "bit_lists",
            },
            exact: strategy.is_none_or(|it| it == Strategy::Exact),
            elapsed_ms: started.elapsed().as_secs_f64() * 1000.0,
            candidates: candidates as u64,
            selectivity: candidates as f64 / self.view.len().max(1) as f64,
            kernel: sovr_index::kernel(),
            sql: None,
        });
        let mut results = Vec::new();
        for (record, rank) in found.into_iter().skip(query.offset).filter(|it| query.admits(it.1)) {
            let mut needs = query.needs();
            needs.vector &= query.include.vector || view.has_several_rows(record);
            results.push(query.hit(self.load(record, needs)?, rank, &weights, reply_bytes)?);
        }
        Ok(Hits { results, plan, notice: query.notice.clone() })
    }

    /// A live entry, with what it takes to choose its passage.
    pub fn stored(&self, at: u32) -> StoreResult<Stored> {
        let record = self.view.record(at).ok_or_else(|| Error::internal("an entry is gone"))?;
        self.load(record, Include { vector: self.view.has_several_rows(record), ..Include::WHOLE })
    }

    /// Goes to the store only for what the view does not hold.
    fn load(&self, record: &Record, include: Include) -> StoreResult<Stored> {
        if !include.vector {
            let document = include.document.then(|| self.tx.document(self.collection, record.key));
            let document = document.transpose()?.flatten();
            return Ok(Stored { record: record.clone(), document, vectors: Vec::new() });
        }
        let stored = self.tx.entity(self.collection, record.key)?;
        Ok(stored.ok_or_else(|| Error::internal("a view is ahead of its store"))?)
    }
}
