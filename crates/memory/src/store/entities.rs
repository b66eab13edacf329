//! An entity's row. A deleted one stays for a while with only its key, as news for other processes.

use alloy_primitives::{Address, B256};
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use sovr_core::{Error, Result};
use sovr_home::Cancellation;
use sovr_home::store::StoreResult;
use sovr_index::Vector;

use super::{Desk, Shelf, damaged};
use crate::attribute::Attributes;
use crate::vector_bytes;

/// A process that is further behind than this reads the whole collection again.
const CHANGES_REMEMBERED: i64 = 100_000;
/// Keeps a write quick when much expires at once.
const SWEEP_BATCH: i64 = 2000;

/// What filters look at, and so what is held in memory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
    /// Only on Arkiv. Boxed, since every record is held in memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parties: Option<Box<Parties>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parties {
    pub owner: Address,
    pub creator: Address,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Stored {
    pub record: Record,
    /// One, or one for each passage of an embedded document.
    pub vectors: Vec<Vector>,
    pub document: Option<String>,
}

impl Record {
    /// Nobody signs for a local entity, so both are the zero address.
    pub fn parties(&self) -> Parties {
        self.parties.as_deref().copied().unwrap_or_default()
    }
}

impl Desk<'_> {
    pub fn key_of(&self, shelf: &Shelf, id: &str) -> Result<B256> {
        self.digest(&format!("{}/{id}", shelf.definition.name))
    }

    /// The live entity with this key.
    pub fn entity(&self, shelf: &Shelf, key: B256) -> StoreResult<Option<Stored>> {
        let select = "SELECT record, vectors, document FROM entities WHERE collection = ? AND key = ? AND expires_at > ?";
        let params = (shelf.id, key.0, shelf.block.cast_signed());
        let row: Option<(_, _, Option<Vec<u8>>)> =
            self.tx.prepare_cached(select)?.query_row(params, |row| row.try_into()).optional()?;
        let Some((record, vectors, document)) = row else { return Ok(None) };
        let (record, vectors) = self.decode(shelf, key, record, vectors)?;
        let document = document
            .map(|sealed| super::unseal(self.keys, place(shelf, key, "document"), sealed))
            .transpose()?;
        let document = document
            .map(String::from_utf8)
            .transpose()
            .map_err(|_| damaged(&shelf.definition.name))?;
        Ok(Some(Stored { record, vectors, document }))
    }

    pub fn put(
        &self,
        shelf: &mut Shelf,
        Stored { record, vectors, document }: Stored,
    ) -> StoreResult<()> {
        let key = record.key;
        let seal = |column, bytes| super::seal(self.keys, place(shelf, key, column), bytes);
        let json = seal("record", serde_json::to_vec(&record).map_err(Error::internal)?)?;
        let mut packed = (vectors.len() as u32).to_le_bytes().to_vec();
        packed.extend(vectors.iter().flat_map(vector_bytes::encode));
        let (packed, document) = (
            seal("vectors", packed)?,
            document.map(|text| seal("document", text.into_bytes())).transpose()?,
        );
        shelf.changes += 1;
        let row = (
            shelf.id,
            key.0,
            shelf.changes,
            record.expires_at.cast_signed(),
            json,
            packed,
            document,
        );
        self.tx
            .prepare_cached("INSERT OR REPLACE INTO entities VALUES (?, ?, ?, ?, ?, ?, ?)")?
            .execute(row)?;
        Ok(())
    }

    pub fn remove(&self, shelf: &mut Shelf, key: B256) -> StoreResult<()> {
        shelf.changes += 1;
        let replace = "INSERT OR REPLACE INTO entities (collection, key, change) VALUES (?, ?, ?)";
        self.tx.prepare_cached(replace)?.execute((shelf.id, key.0, shelf.changes))?;
        Ok(())
    }

    /// Ends a write: frees what has expired, and forgets old deletions.
    pub fn finish(&self, shelf: &mut Shelf) -> StoreResult<()> {
        // A view that saw the change reads its expiry off the clock. One that did not may hold what
        // the change replaced, so a tombstone stays under the same number.
        let sweep = "UPDATE entities SET expires_at = NULL, record = NULL, vectors = NULL, document = NULL
            WHERE rowid IN (SELECT rowid FROM entities WHERE collection = ? AND expires_at <= ? LIMIT ?)";
        self.tx.prepare_cached(sweep)?.execute((
            shelf.id,
            shelf.block.cast_signed(),
            SWEEP_BATCH,
        ))?;
        shelf.forgotten = shelf.forgotten.max(shelf.changes - CHANGES_REMEMBERED);
        let forget = "DELETE FROM entities INDEXED BY expiries WHERE collection = ? AND expires_at IS NULL AND change <= ?";
        self.tx.prepare_cached(forget)?.execute([shelf.id, shelf.forgotten])?;
        self.save_shelf(shelf)
    }

    /// The numbers of live entities, and of deleted or swept ones.
    pub fn totals(&self, shelf: &Shelf) -> StoreResult<(u64, u64)> {
        let select = "SELECT count(*) FILTER (WHERE expires_at > ?), count(*) - count(expires_at)
            FROM entities WHERE collection = ?";
        let (live, deleted): (i64, i64) = self
            .tx
            .prepare_cached(select)?
            .query_row([shelf.block.cast_signed(), shelf.id], |row| row.try_into())?;
        Ok((live.unsigned_abs(), deleted.unsigned_abs()))
    }

    /// Visits the present state of each key that changed after `since`; `None` is gone.
    /// The changes come in order, each with its number, until the call is cancelled.
    pub fn changes(
        &self,
        shelf: &Shelf,
        since: i64,
        mut visit: impl FnMut(i64, B256, Option<(Record, Vec<Vector>)>),
    ) -> StoreResult<()> {
        let select = "SELECT change, key, record, vectors FROM entities WHERE collection = ? AND change > ? ORDER BY change";
        let mut select = self.tx.prepare_cached(select)?;
        let mut rows = select.query([shelf.id, since])?;
        while let Some(row) = rows.next()? {
            Cancellation::ensure_wanted()?;
            let (change, key, record, vectors): (i64, [u8; 32], Option<_>, Option<_>) =
                row.try_into()?;
            let live = record
                .zip(vectors)
                .map(|(record, vectors)| self.decode(shelf, key.into(), record, vectors));
            visit(change, key.into(), live.transpose()?);
        }
        Ok(())
    }

    fn decode(
        &self,
        shelf: &Shelf,
        key: B256,
        record: Vec<u8>,
        vectors: Vec<u8>,
    ) -> Result<(Record, Vec<Vector>)> {
        let record = super::unseal(self.keys, place(shelf, key, "record"), record)?;
        let packed = super::unseal(self.keys, place(shelf, key, "vectors"), vectors)?;
        let decode = || {
            let (count, bytes) = packed.split_first_chunk()?;
            let size = bytes
                .len()
                .checked_div(u32::from_le_bytes(*count) as usize)
                .filter(|size| *size > 0)?;
            let fits = |vector: &Vector| shelf.definition.column.holds(vector);
            let vectors = bytes
                .chunks(size)
                .map(|bytes| vector_bytes::decode(bytes).ok().filter(fits))
                .collect::<Option<_>>()?;
            Some((Record { key, ..serde_json::from_slice(&record).ok()? }, vectors))
        };
        decode().ok_or_else(|| damaged(&shelf.definition.name))
    }
}

fn place(shelf: &Shelf, key: B256, column: &'static str) -> impl FnOnce() -> String + use<> {
    let collection = shelf.id;
    move || format!("entities/{collection}/{key}/{column}")
}
