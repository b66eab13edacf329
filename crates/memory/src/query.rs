//! Checking a search against its collection. Every backing uses these rules.

use serde_json::Value;
use sovr_core::{Error, Result};
use sovr_index::{Metric, Vector};

use crate::Definition;
use crate::api::{Hit, Mode, Search};
use crate::collection::one_of;
use crate::dates::{self, Period};
use crate::error::{inside, invalid, ranged};
use crate::filter::Filter;
use crate::include::Include;
use crate::ranking::{TextQuery, Weights};
use crate::store::Stored;
use crate::{notes, passage};

/// The plan's name for a search that uses no vector.
pub(crate) const KEYWORDS_ONLY: &str = "keywords";
const PASSAGE: &str = "passage";
const MAX_RESULTS: i64 = 1000;
pub(crate) const MAX_TEXT_BYTES: usize = 16 << 10;
pub(crate) const DEFAULT_EFFORT: usize = 40;

/// A request, with its text embedded.
pub(crate) struct SearchRequest {
    pub request: Search,
    pub mode: Mode,
    pub text: Option<TextQuery>,
    pub notice: Option<String>,
    pub batch_index: Option<usize>,
}

/// One that has been checked against its collection.
pub(crate) struct Query<'a> {
    pub request: &'a Search,
    /// `None` if words alone decide.
    pub vector: Option<Vector>,
    pub text: Option<&'a TextQuery>,
    mode: Mode,
    pub notice: Option<String>,
    pub metric: Metric,
    pub filter: Option<Filter>,
    pub period: Option<Period>,
    pub offset: usize,
    pub k: usize,
    /// `None` for an exact search.
    pub effort: Option<usize>,
    pub include: Include,
    shows_passages: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Rank {
    pub distance: f32,
    pub score: f32,
}

impl Rank {
    /// As for cosine, so that either figure gives the order.
    pub fn fused(score: f32) -> Self {
        Self { distance: 1.0 - score, score }
    }
}

impl Search {
    pub(crate) fn checked_mode(&self) -> Result<Mode> {
        let asks_for_distance = self.operator.is_some() || self.max_distance.is_some();
        match self.mode {
            Some(Mode::Keyword) if self.text.is_none() => {
                Err(invalid("/mode", "A search by keyword needs a text.", "Give text."))
            }
            Some(mode) if self.text.is_some() => Ok(mode),
            None if self.text.is_some() && !asks_for_distance => Ok(Mode::Hybrid),
            _ => Ok(Mode::Vector),
        }
    }

    /// The text to look for, if that is how it asks.
    pub(crate) fn checked_text(&self) -> Result<Option<&str>> {
        let Some(text) = &self.text else { return Ok(None) };
        if self.vector.is_some() || self.vector_bytes.is_some() {
            return Err(not_one_query());
        }
        if text.trim().is_empty() || text.len() > MAX_TEXT_BYTES {
            let hint = format!("Give up to {MAX_TEXT_BYTES} bytes that are not all blank.");
            return Err(invalid("/text", format!("The text has {} bytes.", text.len()), hint));
        }
        Ok(Some(text))
    }
}

impl<'a> Query<'a> {
    pub fn check_all(searches: &'a [SearchRequest], definition: &Definition) -> Result<Vec<Self>> {
        let check = |search| Self::check(search, definition).map_err(in_batch(search.batch_index));
        searches.iter().map(check).collect()
    }

    /// The text, if its words count.
    pub fn keywords(&self) -> Option<&'a TextQuery> {
        self.text.filter(|_| self.mode != Mode::Vector)
    }

    /// What has to be read of an entity for its hit.
    pub fn needs(&self) -> Include {
        let Include { attributes, document, vector } = self.include;
        let shows = self.shows_passages;
        Include { attributes, document: document || shows, vector: vector || shows }
    }

    pub fn by_distance(&self, distance: f32) -> Rank {
        Rank { distance, score: if self.metric == Metric::Cosine { 1.0 } else { 0.0 } - distance }
    }

    /// Whether it is within the cut-offs. In `f32`, so that a returned figure admits itself.
    pub fn admits(&self, Rank { distance, score }: Rank) -> bool {
        self.request.max_distance.is_none_or(|most| distance <= most as f32)
            && self.request.min_score.is_none_or(|least| score >= least as f32)
    }

    pub fn hit(
        &self,
        stored: Stored,
        rank: Rank,
        weights: &Weights,
        reply_bytes: &mut usize,
    ) -> Result<Hit> {
        let text = self.text.filter(|_| self.shows_passages);
        let passage = text.and_then(|text| passage::best(&stored, text, weights));
        let document_bytes = passage.as_ref().and(stored.document.as_ref()).map(String::len);
        *reply_bytes += passage.as_ref().map_or(0, |passage| passage.text.len());
        let (entity, Rank { distance, score }) = (self.include.add(stored, reply_bytes)?, rank);
        Ok(Hit { entity, distance, score, passage, document_bytes })
    }

    fn check(search: &'a SearchRequest, definition: &Definition) -> Result<Self> {
        let SearchRequest { request, mode, text, notice, .. } = search;
        let (column, json) = (definition.column, request.vector.as_deref());
        let vector = match text {
            Some(text) => {
                text.embedding.as_ref().map(|it| column.cast(it.vector.clone())).transpose()?
            }
            None => Some(
                column.given(json, request.vector_bytes.as_deref())?.ok_or_else(not_one_query)?,
            ),
        };
        let k = ranged("/k", request.k, 1..=MAX_RESULTS, 10)?;
        let effort = ranged("/ef_search", request.ef_search, 1..=1000, DEFAULT_EFFORT as i64)?;
        // Only PostgreSQL has a use for these two, but a wrong value is always a mistake.
        ranged("/max_scan_tuples", request.max_scan_tuples, 1..=1_000_000, 20_000)?;
        request.iterative_scan.iter().try_for_each(|mode| {
            one_of("/iterative_scan", mode, &["off", "relaxed_order", "strict_order"])
        })?;
        let written = |time: &Value| time.as_str().map_or_else(|| time.to_string(), str::to_owned);
        let [since, until] = [&request.since, &request.until].map(|it| it.as_ref().map(written));
        let mut parts = request.include.clone();
        let has_text =
            |parts: &Vec<String>| parts.iter().any(|it| it == PASSAGE || it == "document");
        let shows_passages = text.is_some() && parts.as_ref().is_none_or(has_text);
        parts.iter_mut().for_each(|parts| parts.retain(|part| part != PASSAGE));
        Ok(Self {
            request,
            vector,
            metric: definition.metric_for(request.operator.as_deref())?,
            text: text.as_ref(),
            mode: *mode,
            notice: notice.clone(),
            period: read_period(since.as_deref(), until.as_deref())?,
            filter: Filter::read(request.filter.as_deref(), request.clause.as_deref(), definition)?,
            offset: ranged("/offset", request.offset, 0..=MAX_RESULTS - k as i64, 0)?,
            k,
            effort: (request.exact != Some(true)).then_some(effort),
            include: Include::read(parts)?,
            shows_passages,
        })
    }
}

/// From the start of `since` to the end of `until`. `None` if there is neither.
pub(crate) fn read_period(since: Option<&str>, until: Option<&str>) -> Result<Option<Period>> {
    let start = since.map(|text| read_time("/since", text)).transpose()?.map(|it| it.start);
    let end = until.map(|text| read_time("/until", text)).transpose()?.map(|it| it.end);
    let period = Period { start: start.unwrap_or(i64::MIN), end: end.unwrap_or(i64::MAX) };
    if period.start >= period.end {
        return Err(invalid("/since", "since is later than until.", "Swap them."));
    }
    Ok(start.or(end).map(|_| period))
}

pub(crate) fn read_time(field: &str, text: &str) -> Result<Period> {
    dates::parse(text, &notes::now()).map_err(|why| {
        let detail = format!("In {}, {why}.", field.trim_start_matches('/'));
        invalid(field, detail, "Write it like 2026-05-08 or 2026-05-08T13:56:00Z.")
    })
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
