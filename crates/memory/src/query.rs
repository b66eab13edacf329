//! Checking a search against its collection. Every backing uses these rules.

use sovr_core::{Error, Result};
use sovr_index::{Metric, Vector};

use crate::api::Search;
use crate::collection::one_of;
use crate::filter::Filter;
use crate::include::Include;
use crate::problem::{inside, ranged};
use crate::{Definition, Fault};

const MAX_RESULTS: i64 = 1000;
const MAX_TEXT_BYTES: usize = 16 << 10;

/// A request, with its text embedded.
pub(crate) struct Asked {
    pub request: Search,
    pub embedded: Option<Vec<f32>>,
}

/// One that has been checked against its collection.
pub(crate) struct Query {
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
            return Err(Fault::InvalidArgument.at(
                "/text",
                format!("The text has {} bytes.", text.len()),
                hint,
            ));
        }
        Ok(Some(text.clone()))
    }

    /// The score of a distance, unless that is beyond the cut-offs.
    pub(crate) fn score(&self, metric: Metric, distance: f32) -> Option<f32> {
        let score = if metric == Metric::Cosine { 1.0 } else { 0.0 } - distance;
        // In `f32`, so that a distance which was returned admits itself as a cut-off.
        let admitted = self.max_distance.is_none_or(|most| distance <= most as f32)
            && self.min_score.is_none_or(|least| score >= least as f32);
        admitted.then_some(score)
    }
}

impl Asked {
    pub fn check(&self, definition: &Definition) -> Result<Query> {
        let Self { request, embedded } = self;
        let vector = match embedded {
            Some(values) => definition.column.cast(values.clone())?,
            None => definition
                .column
                .given(request.vector.as_deref(), request.vector_bytes.as_deref())?
                .ok_or_else(not_one_query)?,
        };
        let k = ranged("/k", request.k, 1..=MAX_RESULTS, 10)?;
        let effort = ranged("/ef_search", request.ef_search, 1..=1000, 40)?;
        // Only PostgreSQL has a use for these two, but a wrong value is always a mistake.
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
            effort: (request.exact != Some(true)).then_some(effort),
            include: Include::read(request.include.clone())?,
        })
    }
}

/// A batch's requests, with an error placed at the one that caused it.
pub(crate) fn check_all(all: &[Asked], definition: &Definition) -> Result<Vec<Query>> {
    let check = |(at, asked): (usize, &Asked)| {
        asked.check(definition).map_err(inside(format!("/searches/{at}")))
    };
    all.iter().enumerate().map(check).collect()
}

fn not_one_query() -> Error {
    Fault::InvalidArgument.at(
        "/vector",
        "A search needs exactly one query.",
        "Give one of vector, vector_bytes and text.",
    )
}
