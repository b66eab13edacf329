//! Saving a note once, and naming the notes that it may make stale.

use serde::Serialize;
use sovr_core::{Error, Result};
use sovr_home::hooks;
use sovr_home::store::StoreResult;

use super::{Note, checked_label, checked_tags};
use crate::api::EntityInput;
use crate::collection::NEVER;
use crate::patch::Patch;
use crate::query::read_time;
use crate::ranking::{QueryEmbedding, TextQuery};
use crate::sqlite::writes::apply;
use crate::store::{CollectionRow, Record, StoreTx};
use crate::view::{Reach, Snapshot, View, exclusive};
use crate::{Memory, PRIVATE_COLLECTION, Scalar, labels, passage};

const MAX_NEAR: usize = 3;
const LEAST_NEAR_SCORE: f32 = 0.5;
/// Near notes are found by the start of a long one.
const NEAR_QUERY_BYTES: usize = 1000;
const ID_LETTERS: &[u8] = b"abcdefghijkmnpqrstuvwxyz";
const ID_LENGTH: usize = 8;

#[derive(Debug, Default)]
pub struct NewNote {
    pub text: String,
    pub id: Option<String>,
    /// `None` keeps those of the note that it replaces.
    pub tags: Option<Vec<String>>,
    pub at: Option<String>,
    pub thread: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Saved {
    pub id: String,
    pub at: i64,
    /// Whether this note was there already.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
    /// Whether it took the place of another with its id.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replaced: bool,
    pub near: Vec<Note>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}

/// What the caller said of a note, checked.
struct Given {
    has_id: bool,
    at: Option<i64>,
    tags: Option<Vec<String>>,
    thread: Option<String>,
}

impl Memory {
    pub async fn save_note(
        &self,
        NewNote { text, id, tags, at, thread }: NewNote,
    ) -> Result<Saved> {
        if text.trim().is_empty() {
            return Err(Error::invalid("The text is blank.", "Give what is to be remembered."));
        }
        let given = Given {
            has_id: id.is_some(),
            at: at.map(|at| read_time("/at", &at)).transpose()?.map(|period| period.start),
            tags: tags.as_deref().map(checked_tags).transpose()?,
            thread: thread.map(|thread| checked_label("thread", thread.trim())).transpose()?,
        };
        let (sqlite, start) =
            (self.notes()?, text[..text.floor_char_boundary(NEAR_QUERY_BYTES)].to_owned());
        let CollectionRow { definition, block, .. } = sqlite.row(PRIVATE_COLLECTION).await?;
        let input = EntityInput {
            id: id.unwrap_or_else(new_id),
            document: Some(text),
            ..EntityInput::default()
        };
        let mut patch = Patch::read(input, &definition, block)?;
        let notice = match self.storage.check_model(PRIVATE_COLLECTION).await {
            Ok(_) => {
                self.call
                    .embed_or_defer(definition.column, std::slice::from_mut(&mut patch))
                    .await?
            }
            Err(other_model) => {
                Some(format!("It is found only by its words. {}", other_model.message))
            }
        };
        let near = self.near(&start, &patch).await?;

        let guard = self.call.guard();
        let write = move |sqlite: &crate::sqlite::Sqlite| {
            // The view is locked before the store, as readers do it.
            let lock = sqlite.views.get(PRIVATE_COLLECTION)?;
            let mut view = exclusive(&lock);
            guard.write(&sqlite.store, |tx| {
                let mut collection = tx.collection(PRIVATE_COLLECTION)?;
                if collection.definition.column != definition.column {
                    return Err(crate::error::replaced(PRIVATE_COLLECTION).into());
                }
                view.catch_up(tx, &collection)?;
                view.index_words(tx, &collection)?;
                let saved = given.write(tx, &mut collection, &view, patch)?;
                tx.finish(&mut collection)?;
                hooks::point("memory.written")?;
                Ok(saved)
            })
        };
        let saved = sqlite.run(write).await?;
        let near = near.into_iter().filter(|note| note.id != saved.id).take(MAX_NEAR).collect();
        Ok(Saved { near, notice, ..saved })
    }

    /// One more than is shown, since the note itself may be among them.
    async fn near(&self, start: &str, patch: &Patch) -> Result<Vec<Note>> {
        let embedder = &self.call.embedder;
        let embedding = patch
            .vectors
            .first()
            .map(|it| QueryEmbedding::new(start, passage::dense(it), embedder));
        let mut query = TextQuery::new(start, &[], embedding);
        // A stale note often differs in just a number.
        query.terms.iter_mut().for_each(|term| term.identifier = 0.0);
        let find = move |snapshot: Snapshot| {
            let reach = Reach { wanted: MAX_NEAR + 1, effort: Some(crate::query::DEFAULT_EFFORT) };
            let hybrid =
                snapshot.view.hybrid(&snapshot.collection.definition, &query, None, reach)?;
            let best = hybrid.ranked().into_iter().take(reach.wanted);
            best.filter(|(_, score)| *score >= LEAST_NEAR_SCORE)
                .map(|(at, score)| snapshot.note(at, Some(score), &query, hybrid.weights()))
                .collect()
        };
        self.notes()?.view_with_words(PRIVATE_COLLECTION.to_owned(), find).await
    }
}

impl Given {
    fn write(
        self,
        tx: &StoreTx,
        collection: &mut CollectionRow,
        view: &View,
        mut patch: Patch,
    ) -> StoreResult<Saved> {
        let (timeline, same) = (view.timeline(), self.same_note(tx, collection, view, &patch)?);
        let mut saved = Saved { duplicate: same.is_some(), ..Saved::default() };
        let mut tags = self.tags;
        if let Some((at, record)) = same {
            saved.at = timeline.times(at).0;
            // With its id, the tags are set. Without, the caller does not know of the old ones.
            let old = Vec::from_iter(labels::tags(record).map(str::to_owned));
            tags = match tags {
                Some(new) if !self.has_id => Some(checked_tags(&[old.clone(), new].concat())?),
                other => other,
            };
            if tags.as_ref().is_none_or(|tags| *tags == old) {
                return Ok(Saved { id: record.id.clone(), ..saved });
            }
            let (id, embedded) = (record.id.clone(), false);
            patch = Patch { id, embedded, document: None, vectors: Vec::new(), ..patch };
        } else {
            saved.at = self.at.unwrap_or(tx.now);
            while !self.has_id
                && tx.entity(collection, tx.key_of(collection, &patch.id)?)?.is_some()
            {
                patch.id = new_id();
            }
            // Notes of one millisecond keep their order, but a clock that was wrong is not followed.
            let next = timeline.last_saved_at.saturating_add(1);
            let saved_at = if (tx.now..tx.now + 60_000).contains(&next) { next } else { tx.now };
            patch.attributes.insert(labels::SAVED_AT.to_owned(), labels::time_value(saved_at));
        }
        if same.is_none_or(|(_, record)| !record.attributes.contains_key(labels::AT)) {
            patch.attributes.insert(labels::AT.to_owned(), labels::time_value(saved.at));
        }
        // A note stays until it is forgotten, even in the place of an entity with a ttl.
        if let Some(mut old) = tx.entity(collection, tx.key_of(collection, &patch.id)?)?
            && old.record.expires_at != NEVER
        {
            old.record.expires_at = NEVER;
            tx.put(collection, old)?;
        }
        patch
            .attributes
            .extend(self.thread.map(|name| (labels::THREAD.to_owned(), Scalar::Str(name))));
        let list = |tags: Vec<String>| Scalar::List(tags.into_iter().map(Scalar::Str).collect());
        patch.attributes.extend(tags.map(|tags| (labels::TAGS.to_owned(), list(tags))));
        let written = apply(tx, collection, patch)?;
        let replaced = !saved.duplicate && written.op != crate::api::Op::Create;
        Ok(Saved { id: written.id, replaced, ..saved })
    }

    /// A lasting note with this text, which differs in nothing that the caller has named.
    fn same_note<'a>(
        &self,
        tx: &StoreTx,
        collection: &CollectionRow,
        view: &'a View,
        patch: &Patch,
    ) -> StoreResult<Option<(u32, &'a Record)>> {
        let text = patch.document.as_deref().unwrap_or_default().trim();
        for (at, record) in view.with_text(text).filter_map(|at| Some((at, view.record(at)?))) {
            let agrees = !labels::is_passing(record)
                && (!self.has_id || record.id == patch.id)
                && self.at.is_none_or(|time| time == view.timeline().times(at).0)
                && self.thread.as_deref().is_none_or(|name| labels::thread(record) == Some(name));
            if agrees && tx.document(collection, record.key)?.is_some_and(|it| it.trim() == text) {
                return Ok(Some((at, record)));
            }
        }
        Ok(None)
    }
}

/// Only letters, so that no client turns it into a number.
fn new_id() -> String {
    (0..ID_LENGTH).map(|_| char::from(ID_LETTERS[fastrand::usize(..ID_LETTERS.len())])).collect()
}
