//! An entity's row. A deletion leaves a tombstone for a while, so that other processes notice it.

use alloy_primitives::{Address, B256};
use serde::{Deserialize, Serialize};
use sovr_core::{Error, Result};
use sovr_home::Cancellation;
use sovr_home::store::StoreResult;
use sovr_index::Vector;

use super::{CollectionRow, StoreTx, damaged, unseal};
use crate::attribute::{Attributes, as_key};
use crate::error::no_entity;
use crate::vector_bytes;

/// A process that is further behind than this reads the whole collection again.
const CHANGES_REMEMBERED: i64 = 100_000;
/// Keeps a write quick when much expires at once.
const SWEEP_BATCH: i64 = 2000;

/// The part of an entity that filters read, which a view therefore holds in memory.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    #[serde(skip)]
    pub key: B256,
    /// Empty if its writer on Arkiv gave it none.
    pub id: String,
    pub created_at: u64,
    pub updated_at: u64,
    pub expires_at: u64,
    pub attributes: Attributes,
    /// Whether its vectors were made from its document.
    pub embedded: bool,
    /// If it has several, where each vector's passage starts and ends in the document.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passages: Vec<[u32; 2]>,
    /// Only on Arkiv. Boxed, since every record is held in memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parties: Option<Box<Parties>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parties {
    pub owner: Address,
    pub creator: Address,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Stored {
    pub record: Record,
    /// One, or one for each passage of an embedded document. None while that waits for the embedder.
    pub vectors: Vec<Vector>,
    pub document: Option<String>,
}

impl Record {
    /// Nobody signs for a local entity, so both are the zero address.
    pub fn parties(&self) -> Parties {
        self.parties.as_deref().copied().unwrap_or_default()
    }
}

impl StoreTx<'_> {
    pub fn key_of(&self, collection: &CollectionRow, id: &str) -> Result<B256> {
        self.digest(&format!("{}/{id}", collection.definition.name))
    }

    /// The live entity that an id or a key names.
    pub fn referenced(&self, collection: &CollectionRow, reference: &str) -> StoreResult<Stored> {
        let key = match as_key(reference) {
            None if collection.following.is_some() => self.key_by_id(collection, reference)?,
            None => Some(self.key_of(collection, reference)?),
            key => key,
        };
        let stored = key.map(|key| self.entity(collection, key)).transpose()?.flatten();
        Ok(stored.ok_or_else(|| no_entity(&collection.definition.name, reference))?)
    }

    /// The live entity with this key.
    pub fn entity(&self, collection: &CollectionRow, key: B256) -> StoreResult<Option<Stored>> {
        let select = "SELECT record, vectors, document FROM entities WHERE collection = ? AND key = ? AND expires_at > ?";
        let params = (collection.id, key.0, collection.block.cast_signed());
        let Some((record, vectors, document)) = self.rows(select, params)?.pop() else {
            return Ok(None);
        };
        let (record, vectors) = self.decode(collection, key, record, vectors)?;
        let read = |sealed| self.open_document(collection, key, sealed);
        Ok(Some(Stored { record, vectors, document: Option::map(document, read).transpose()? }))
    }

    pub fn document(&self, collection: &CollectionRow, key: B256) -> StoreResult<Option<String>> {
        let select = "SELECT document FROM entities WHERE collection = ? AND key = ?";
        let sealed = self.rows(select, (collection.id, key.0))?.pop().and_then(|(sealed,)| sealed);
        Ok(Option::map(sealed, |sealed| self.open_document(collection, key, sealed)).transpose()?)
    }

    /// Oldest first, with their documents.
    pub fn unembedded(
        &self,
        collection: &CollectionRow,
        most: usize,
    ) -> StoreResult<Vec<(B256, String)>> {
        let select = "SELECT key, document FROM entities INDEXED BY unembedded
            WHERE collection = ? AND unembedded AND expires_at > ? ORDER BY change LIMIT ?";
        let rows =
            self.rows(select, [collection.id, collection.block.cast_signed(), most as i64])?;
        let open = |(key, sealed): ([u8; 32], _)| {
            Ok((key.into(), self.open_document(collection, key.into(), sealed)?))
        };
        rows.into_iter().map(open).collect()
    }

    pub fn put(&self, collection: &mut CollectionRow, stored: Stored) -> StoreResult<()> {
        let Stored { record, vectors, document } = stored;
        let (id, key, expires_at) = (collection.id, record.key, record.expires_at.cast_signed());
        let seal = |column, bytes| super::seal(self.keys, place(id, key, column), bytes);
        let record = seal("record", serde_json::to_vec(&record).map_err(Error::internal)?)?;
        let unembedded = vectors.is_empty().then_some(true);
        let mut packed = (vectors.len() as u32).to_le_bytes().to_vec();
        packed.extend(vectors.iter().flat_map(vector_bytes::encode));
        let vectors = seal("vectors", packed)?;
        let document = document.map(|text| seal("document", text.into_bytes())).transpose()?;
        collection.changes += 1;
        let row =
            (id, key.0, collection.changes, expires_at, record, vectors, document, unembedded);
        self.run("INSERT OR REPLACE INTO entities VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    }

    pub fn remove(&self, collection: &mut CollectionRow, key: B256) -> StoreResult<()> {
        collection.changes += 1;
        let replace = "INSERT OR REPLACE INTO entities (collection, key, change) VALUES (?, ?, ?)";
        self.run(replace, (collection.id, key.0, collection.changes))
    }

    /// Ends a write: frees what has expired, and removes old tombstones.
    pub fn finish(&self, collection: &mut CollectionRow) -> StoreResult<()> {
        // An expired row becomes a tombstone under its old change number. A view that saw that change
        // drops the entity by the clock, and one that did not may still hold an older version.
        let sweep = "UPDATE entities SET expires_at = NULL, record = NULL, vectors = NULL, document = NULL, unembedded = NULL
            WHERE rowid IN (SELECT rowid FROM entities WHERE collection = ? AND expires_at <= ? LIMIT ?)";
        self.run(sweep, (collection.id, collection.block.cast_signed(), SWEEP_BATCH))?;
        collection.forgotten = collection.forgotten.max(collection.changes - CHANGES_REMEMBERED);
        let forget = "DELETE FROM entities INDEXED BY expiries WHERE collection = ? AND expires_at IS NULL AND change <= ?";
        self.run(forget, [collection.id, collection.forgotten])?;
        self.save_collection(collection)
    }

    /// The numbers of live entities, and of deleted or swept ones.
    pub fn totals(&self, collection: &CollectionRow) -> StoreResult<(u64, u64)> {
        let select = "SELECT count(*) FILTER (WHERE expires_at > ?), count(*) - count(expires_at)
            FROM entities WHERE collection = ?";
        let params = [collection.block.cast_signed(), collection.id];
        let (live, deleted): (i64, i64) = self.rows(select, params)?.pop().unwrap_or_default();
        Ok((live.unsigned_abs(), deleted.unsigned_abs()))
    }

    /// Visits the present state of each key that changed after `since`; `None` is gone.
    /// The changes come in order, each with its number, until the call is cancelled.
    pub fn changes(
        &self,
        collection: &CollectionRow,
        since: i64,
        mut visit: impl FnMut(i64, B256, Option<(Record, Vec<Vector>)>),
    ) -> StoreResult<()> {
        let select = "SELECT change, key, record, vectors FROM entities WHERE collection = ? AND change > ? ORDER BY change";
        let mut select = self.sql.prepare_cached(select)?;
        let mut rows = select.query([collection.id, since])?;
        while let Some(row) = rows.next()? {
            Cancellation::ensure_wanted()?;
            let (change, key, record, vectors): (i64, [u8; 32], Option<_>, Option<_>) =
                row.try_into()?;
            let live = record
                .zip(vectors)
                .map(|(record, vectors)| self.decode(collection, key.into(), record, vectors));
            visit(change, key.into(), live.transpose()?);
        }
        Ok(())
    }

    fn open_document(
        &self,
        collection: &CollectionRow,
        key: B256,
        sealed: Vec<u8>,
    ) -> Result<String> {
        let bytes = unseal(self.keys, place(collection.id, key, "document"), sealed)?;
        String::from_utf8(bytes).map_err(|_| damaged(&collection.definition.name))
    }

    fn decode(
        &self,
        collection: &CollectionRow,
        key: B256,
        record: Vec<u8>,
        vectors: Vec<u8>,
    ) -> Result<(Record, Vec<Vector>)> {
        let record = unseal(self.keys, place(collection.id, key, "record"), record)?;
        let packed = unseal(self.keys, place(collection.id, key, "vectors"), vectors)?;
        let decode = || {
            let (count, bytes) = packed.split_first_chunk()?;
            let count = u32::from_le_bytes(*count) as usize;
            let size = bytes
                .len()
                .checked_div(count)
                .or(bytes.is_empty().then_some(1))
                .filter(|size| *size > 0)?;
            let fits = |vector: &Vector| collection.definition.column.holds(vector);
            let read = |bytes| vector_bytes::decode(bytes).ok().filter(fits);
            let vectors = bytes.chunks(size).map(read).collect::<Option<_>>()?;
            Some((Record { key, ..serde_json::from_slice(&record).ok()? }, vectors))
        };
        decode().ok_or_else(|| damaged(&collection.definition.name))
    }
}

fn place(collection: i64, key: B256, column: &'static str) -> impl FnOnce() -> String {
    move || format!("entities/{collection}/{key}/{column}")
}
