//! Searching notes, and listing them newest first.

use alloy_primitives::B256;
use roaring::RoaringBitmap;
use sovr_core::{Error, Result};
use sovr_home::store::StoreResult;

use super::{Note, checked_tags, now, rank};
use crate::dates::{self, Period};
use crate::query::{DEFAULT_EFFORT, MAX_TEXT_BYTES, read_period};
use crate::ranking::{QueryEmbedding, TextQuery, Weights};
use crate::text_search::Embedding;
use crate::view::{Moment, Reach, Snapshot};
use crate::{Memory, PRIVATE_COLLECTION};

const DEFAULT_LIMIT: usize = 10;
const MAX_LIMIT: usize = 100;
const MAX_PERIODS: usize = 64;
/// The pages of a search end here.
const MAX_RESULTS: usize = 1000;

#[derive(Debug, Default)]
pub struct NoteQuery {
    pub query: Option<String>,
    pub limit: Option<usize>,
    pub since: Option<String>,
    pub until: Option<String>,
    pub tags: Vec<String>,
    pub cursor: Option<String>,
}

#[derive(Debug, Default)]
pub struct NotesFound {
    /// Each with the cursor that leads to those after it.
    pub notes: Vec<(Note, String)>,
    pub has_more: bool,
    pub notice: Option<String>,
}

/// Which notes are meant, and how many.
struct Scope {
    period: Option<Period>,
    tags: Vec<String>,
    limit: usize,
}

impl Memory {
    pub async fn search_notes(&self, request: NoteQuery) -> Result<NotesFound> {
        let NoteQuery { query, limit, since, until, tags, cursor } = request;
        let scope = Scope {
            period: read_period(since.as_deref(), until.as_deref())?,
            tags: checked_tags(&tags)?,
            limit: limit.filter(|limit| *limit > 0).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT),
        };
        let (sqlite, name) = (self.notes()?, PRIVATE_COLLECTION.to_owned());
        let Some(text) = query.filter(|text| !["", "*"].contains(&text.trim())) else {
            let before =
                cursor.map(|cursor| read_moment(&cursor).ok_or_else(bad_cursor)).transpose()?;
            return sqlite.view(name, move |snapshot| scope.list(&snapshot, before)).await;
        };
        sovr_core::text::within("query", Some(&text), MAX_TEXT_BYTES)?;
        let offset = cursor.map(|cursor| {
            cursor.parse().ok().filter(|at| *at < MAX_RESULTS).ok_or_else(bad_cursor)
        });
        let offset = offset.transpose()?.unwrap_or(0);
        let Embedding { found, notice } = match self.storage.check_model(&name).await {
            Ok(coverage) => self.embed_if_possible(&name, &text, coverage).await?,
            Err(other_model) => Embedding::missing(&other_model),
        };
        let search =
            move |snapshot: Snapshot| scope.search(&snapshot, &text, found.clone(), offset);
        Ok(NotesFound { notice, ..sqlite.view_with_words(name, search).await? })
    }
}

impl Scope {
    fn list(&self, snapshot: &Snapshot, before: Option<Moment>) -> StoreResult<NotesFound> {
        let timeline = snapshot.view.timeline();
        let tagged = (!self.tags.is_empty()).then(|| timeline.tagged(&self.tags));
        let period = self.period.unwrap_or(Period { start: i64::MIN, end: i64::MAX });
        let newest = timeline.within(period, before).rev();
        let mut newest = newest.filter(|(_, at)| tagged.as_ref().is_none_or(|it| it.contains(*at)));
        let (mut notes, nothing) = (Vec::new(), TextQuery::new("", &[], None));
        for (Moment { at: time, saved_at, key }, at) in newest.by_ref().take(self.limit) {
            let note = snapshot.note(at, None, &nothing, &Weights::default())?;
            notes.push((note, format!("{time}.{saved_at}.{}", hex::encode(key))));
        }
        Ok(NotesFound { notes, has_more: newest.next().is_some(), notice: None })
    }

    fn search(
        &self,
        snapshot: &Snapshot,
        text: &str,
        embedding: Option<QueryEmbedding>,
        offset: usize,
    ) -> StoreResult<NotesFound> {
        let (view, among) = (snapshot.view, self.entries(snapshot));
        let (earliest, latest) = view.timeline().extent();
        let named = dates::named(text, &now(), earliest, latest).into_iter().take(MAX_PERIODS);
        let (periods, spans): (Vec<_>, Vec<_>) = named.map(|it| (it.period, it.span)).unzip();
        let query = TextQuery::new(text, &spans, embedding);
        let end = MAX_RESULTS.min(offset + self.limit);
        let reach = Reach { wanted: end, effort: Some(DEFAULT_EFFORT) };
        let mut hybrid =
            view.hybrid(&snapshot.collection.definition, &query, among.as_ref(), reach)?;

        rank::gather_dated(view, &mut hybrid, &periods, among.as_ref());
        rank::favour_neighbours(view, &mut hybrid, among.as_ref());
        rank::favour_dated(view, &mut hybrid, &periods);
        let mut ranked = hybrid.ranked();
        rank::newer_first(snapshot, &hybrid, &mut ranked, end, periods.is_empty())?;

        let mut notes = Vec::new();
        for (place, (at, score)) in ranked.iter().enumerate().take(end).skip(offset) {
            let note = snapshot.note(*at, Some(*score), &query, hybrid.weights())?;
            notes.push((note, (place + 1).to_string()));
        }
        Ok(NotesFound { notes, has_more: end < ranked.len().min(MAX_RESULTS), notice: None })
    }

    /// `None` for all.
    fn entries(&self, snapshot: &Snapshot) -> Option<RoaringBitmap> {
        let timeline = snapshot.view.timeline();
        let tagged = (!self.tags.is_empty()).then(|| timeline.tagged(&self.tags));
        tagged
            .into_iter()
            .chain(self.period.map(|it| timeline.entries_within(it)))
            .reduce(|a, b| a & b)
    }
}

fn read_moment(cursor: &str) -> Option<Moment> {
    let mut parts = cursor.splitn(3, '.');
    let mut time = || parts.next()?.parse().ok();
    let (at, saved_at) = (time()?, time()?);
    Some(Moment { at, saved_at, key: parts.next()?.parse::<B256>().ok()? })
}

fn bad_cursor() -> Error {
    let hint = "Pass the cursor of the last page, with the same query, or leave it out.";
    Error::invalid("That is not a cursor of this search.", hint)
}
