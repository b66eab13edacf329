//! An identity's private collection as notes: saved, searched, listed and forgotten.
//!
//! A note is an entity with a document. Its time, tags and thread are attributes; see `labels.rs`.

mod rank;
mod save;
mod search;

use std::collections::HashSet;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::Serialize;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_home::clock;
use sovr_home::store::StoreResult;

pub use self::save::{NewNote, Saved};
pub use self::search::{NoteQuery, NotesFound};
use crate::api::Passage;
use crate::attribute::as_key;
use crate::error::counted;
use crate::patch::MAX_ENTITIES;
use crate::ranking::{TextQuery, Weights};
use crate::sqlite::Sqlite;
use crate::store::StoreTx;
use crate::view::Snapshot;
use crate::{Memory, PRIVATE_COLLECTION, labels, passage};

const MAX_TAGS: usize = 32;
const MAX_LABEL_BYTES: usize = 128;

#[derive(Debug, Serialize)]
pub struct Note {
    pub id: String,
    /// All of it, unless there is a `passage`.
    pub text: String,
    pub at: i64,
    /// The same time for a reader, in this machine's zone.
    pub date: String,
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passage: Option<Place>,
}

/// Where a note's `text` lies in the whole note.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    pub offset: usize,
    pub line: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heading: Option<String>,
    pub document_bytes: usize,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forgotten {
    pub forgotten: Vec<String>,
    pub not_found: Vec<String>,
}

impl Memory {
    /// An id that names nothing is reported, and does not stop the others. A file's id takes all its parts.
    pub async fn forget_notes(&self, mut ids: Vec<String>) -> Result<Forgotten> {
        counted("/ids", ids.len(), MAX_ENTITIES)?;
        ids.iter().try_for_each(|id| checked_label("id", id).map(drop))?;
        let mut seen = HashSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        let sort = |tx: &StoreTx| {
            let (collection, mut outcome) =
                (tx.collection(PRIVATE_COLLECTION)?, Forgotten::default());
            for id in ids {
                let key = as_key(&id).map_or_else(|| tx.key_of(&collection, &id), Ok)?;
                match tx.entity(&collection, key)? {
                    Some(_) => outcome.forgotten.push(id),
                    None => outcome.not_found.push(id),
                }
            }
            Ok(outcome)
        };
        let outcome = self.notes()?.read(sort).await?;
        let parts = self.with_parts(PRIVATE_COLLECTION, &outcome.forgotten).await?;
        self.remove_all(PRIVATE_COLLECTION, &parts).await.map(|_| outcome)
    }

    fn notes(&self) -> Result<&Sqlite> {
        self.private.as_ref().ok_or_else(|| Error::internal("only an identity has notes"))
    }
}

impl Snapshot<'_> {
    /// With the passage that suits `query`. For an empty one, that is the start.
    fn note(
        &self,
        at: u32,
        score: Option<f32>,
        query: &TextQuery,
        weights: &Weights,
    ) -> StoreResult<Note> {
        let stored = self.stored(at)?;
        let document_bytes = stored.document.as_ref().map_or(0, String::len);
        let Passage { text, offset, line, heading } =
            passage::best(&stored, query, weights).unwrap_or_default();
        let (time, _) = self.view.timeline().times(at);
        Ok(Note {
            at: time,
            date: local(time).strftime("%Y-%m-%dT%H:%M%:z").to_string(),
            tags: labels::tags(&stored.record).map(str::to_owned).collect(),
            thread: labels::thread(&stored.record).map(str::to_owned),
            score: score.map(|score| (f64::from(score) * 1e4).floor() / 1e4),
            passage: (text.len() < document_bytes).then_some(Place {
                offset,
                line,
                heading,
                document_bytes,
            }),
            id: stored.record.id,
            text,
        })
    }
}

pub(crate) fn now() -> ZonedDateTime {
    local(clock::now().wall)
}

fn local(ms: i64) -> ZonedDateTime {
    Timestamp::from_millisecond(ms).unwrap_or_default().to_zoned_datetime(TimeZone::system())
}

/// Trimmed, and each once. `a, b` is two tags.
fn checked_tags(given: &[String]) -> Result<Vec<String>> {
    let mut seen = HashSet::new();
    let tags = given.iter().flat_map(|tag| tag.split(',')).map(str::trim);
    let tags =
        Vec::from_iter(tags.filter(|tag| !tag.is_empty() && seen.insert(tag.to_lowercase())));
    if tags.len() > MAX_TAGS {
        let message = format!("There are {} tags, and the limit is {MAX_TAGS}.", tags.len());
        return Err(Error::invalid(message, "Give fewer."));
    }
    tags.into_iter().map(|tag| checked_label("tag", tag)).collect()
}

fn checked_label(kind: &str, label: &str) -> Result<String> {
    if label.len() <= MAX_LABEL_BYTES {
        return Ok(label.to_owned());
    }
    let message = format!("The {kind} {} has more than {MAX_LABEL_BYTES} bytes.", quoted(label));
    Err(Error::invalid(message, "Shorten it."))
}
