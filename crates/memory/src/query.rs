//! Checking a search against its collection. Every backing uses these rules.

use sovr_core::{Error, Result};
use sovr_index::{Metric, Vector};

use crate::Definition;
use crate::api::Search;
use crate::collection::one_of;
use crate::error::{inside, invalid, ranged};
use crate::filter::Filter;
use crate::include::Include;

const MAX_RESULTS: i64 = 1000;
const MAX_TEXT_BYTES: usize = 16 << 10;

/// A request, with its text embedded.
pub(crate) struct SearchRequest {
    pub request: Search,
    pub embedded: Option<Vec<f32>>,
    pub batch_index: Option<usize>,
}

/// One that has been checked against its collection.
pub(crate) struct Query<'a> {
    pub request: &'a Search,
    pub vector: Vector,
    pub metric: Metric,
    pub filter: Option<Filter>,
    pub offset: usize,
    pub k: usize,
    /// `None` for an exact search.
    pub effort: Option<usize>,
    pub include: Include,
}

impl Search {
    /// The text to embed, if that is how it asks.
    pub(crate) fn checked_text(&self) -> Result<Option<String>> {
        let Some(text) = &self.text else { return Ok(None) };
        if self.vector.is_some() || self.vector_bytes.is_some() {
            return Err(not_one_query());
        }
        if text.trim().is_empty() || text.len() > MAX_TEXT_BYTES {
            let hint = format!("Give up to {MAX_TEXT_BYTES} bytes that are not all blank.");
            return Err(invalid("/text", format!("The text has {} bytes.", text.len()), hint));
        }
        Ok(Some(text.clone()))
    }
}

impl<'a> Query<'a> {
    pub fn check_all(searches: &'a [SearchRequest], definition: &Definition) -> Result<Vec<Self>> {
        let check = |search| Self::check(search, definition).map_err(in_batch(search.batch_index));
        searches.iter().map(check).collect()
    }

    /// The score of a distance, unless that is beyond the cut-offs.
    pub fn score(&self, distance: f32) -> Option<f32> {
        let score = if self.metric == Metric::Cosine { 1.0 } else { 0.0 } - distance;
        // In `f32`, so that a distance which was returned admits itself as a cut-off.
        let admitted = self.request.max_distance.is_none_or(|most| distance <= most as f32)
            && self.request.min_score.is_none_or(|least| score >= least as f32);
        admitted.then_some(score)
    }

    fn check(search: &'a SearchRequest, definition: &Definition) -> Result<Self> {
        let SearchRequest { request, embedded, .. } = search;
        let (column, json) = (definition.column, request.vector.as_deref());
        let vector = match embedded {
            Some(values) => column.cast(values.clone())?,
            None => {
                column.given(json, request.vector_bytes.as_deref())?.ok_or_else(not_one_query)?
            }
        };
        let k = ranged("/k", request.k, 1..=MAX_RESULTS, 10)?;
        let effort = ranged("/ef_search", request.ef_search, 1..=1000, 40)?;
        // Only PostgreSQL has a use for these two, but a wrong value is always a mistake.
        ranged("/max_scan_tuples", request.max_scan_tuples, 1..=1_000_000, 20_000)?;
        request.iterative_scan.iter().try_for_each(|mode| {
            one_of("/iterative_scan", mode, &["off", "relaxed_order", "strict_order"])
        })?;
        Ok(Self {
            request,
            vector,
            metric: definition.metric_for(request.operator.as_deref())?,
            filter: Filter::read(request.filter.as_deref(), request.clause.as_deref(), definition)?,
            offset: ranged("/offset", request.offset, 0..=MAX_RESULTS - k as i64, 0)?,
            k,
            effort: (request.exact != Some(true)).then_some(effort),
            include: Include::read(request.include.clone())?,
        })
    }
}

/// Places an error at the search of a batch that caused it.
pub(crate) fn in_batch(index: Option<usize>) -> impl FnOnce(Error) -> Error {
    move |error| match index {
        Some(at) => inside(format!("/searches/{at}"))(error),
        None => error,
    }
}

fn not_one_query() -> Error {
    let hint = "Give one of vector, vector_bytes and text.";
    invalid("/vector", "A search needs exactly one query.", hint)
}
