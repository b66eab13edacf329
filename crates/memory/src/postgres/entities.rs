//! An entity's rows. The `expires_at` column overrides the record's, as extending changes only it.

use std::collections::HashMap;

use alloy_primitives::B256;
use sha2::{Digest, Sha256};
use sovr_core::{Error, Result};
use sovr_home::postgres::GenericClient;
use sovr_home::postgres::tokio_postgres::Row;

use super::catalog::CollectionRow;
use super::condition::{Bindings, facets};
use super::connection::{Connection, Param, cell};
use super::hybrid::terms_and_lengths;
use super::wire::Wire;
use crate::attribute::as_key;
use crate::filter::Filter;
use crate::include::Include;
use crate::labels;
use crate::store::{Record, Stored};
use sovr_home::blocking;

/// Keeps a write quick when much expires at once.
const SWEEP_BATCH: usize = 2000;
/// Adding to an HNSW index is slow, and a statement has a time limit.
const VECTORS_PER_STATEMENT: usize = 100;

impl CollectionRow {
    /// `reference` is an id or a key.
    pub fn key_of(&self, reference: &str) -> B256 {
        let derived = || {
            <[u8; 32]>::from(Sha256::digest(format!("{}/{reference}", self.definition.name))).into()
        };
        as_key(reference).unwrap_or_else(derived)
    }

    /// The five columns that [`Self::stored`] reads, from the entities' table as `e`.
    pub fn columns(&self, include: Include) -> String {
        let document = if include.document { "e.document" } else { "NULL::bytea" };
        let vectors = match include.vector {
            true => format!(
                "ARRAY(SELECT embedding FROM {} WHERE key = e.key ORDER BY position)",
                self.passages()
            ),
            false => "NULL::bytea[]".to_owned(),
        };
        format!("e.key, e.expires_at, e.record, {document}, {vectors}")
    }

    /// Of a row whose first column is one.
    pub fn key(&self, row: &Row) -> Result<B256> {
        B256::try_from(cell::<&[u8]>(row, 0)?).map_err(|_| self.damaged())
    }

    pub fn stored(&self, row: &Row) -> Result<Stored> {
        let read = || {
            let key = B256::try_from(cell::<&[u8]>(row, 0).ok()?).ok()?;
            let expires_at = cell::<i64>(row, 1).ok()?.unsigned_abs();
            let record =
                Record { key, expires_at, ..serde_json::from_str(cell(row, 2).ok()?).ok()? };
            let document =
                cell::<Option<_>>(row, 3).ok()?.map(String::from_utf8).transpose().ok()?;
            let vectors = cell::<Option<Vec<Wire>>>(row, 4).ok()?.unwrap_or_default();
            let vectors = vectors.iter().map(|wire| wire.to_vector(self.definition.column));
            Some(Stored { record, vectors: vectors.collect::<Option<_>>()?, document })
        };
        read().ok_or_else(|| self.damaged())
    }
}

impl<C: GenericClient> Connection<C> {
    /// Those of `keys` that are alive.
    pub async fn entities(
        &self,
        collection: &CollectionRow,
        keys: &[B256],
        include: Include,
    ) -> Result<HashMap<B256, Stored>> {
        let (columns, entities) = (collection.columns(include), collection.entities());
        let select =
            format!("SELECT {columns} FROM {entities} e WHERE key = ANY($1) AND expires_at > $2");
        let rows = self.query(&select, &[&slices(keys), &collection.block.cast_signed()]).await?;
        rows.iter()
            .map(|row| collection.stored(row).map(|stored| (stored.record.key, stored)))
            .collect()
    }

    pub async fn count(
        &self,
        collection: &CollectionRow,
        block: u64,
        filter: Option<&Filter>,
    ) -> Result<u64> {
        let mut bindings = Bindings::default();
        let condition = bindings.live(block, filter);
        let select = format!("SELECT count(*) FROM {} WHERE {condition}", collection.entities());
        let rows = self.query(&select, &bindings.params()).await?;
        rows.first().map_or(Ok(0), |row| cell(row, 0)).map(i64::unsigned_abs)
    }

    pub async fn matching(
        &self,
        collection: &CollectionRow,
        filter: &Filter,
        most: usize,
    ) -> Result<Vec<B256>> {
        let mut bindings = Bindings::default();
        let condition = bindings.live(collection.block, Some(filter));
        let select =
            format!("SELECT key FROM {} WHERE {condition} LIMIT {most}", collection.entities());
        let rows = self.query(&select, &bindings.params()).await?;
        rows.iter().map(|row| collection.key(row)).collect()
    }

    pub async fn unembedded(
        &self,
        collection: &CollectionRow,
        most: usize,
    ) -> Result<Vec<(B256, String)>> {
        let select = format!(
            "SELECT key, document FROM {} WHERE unembedded AND expires_at > $1 LIMIT {most}",
            collection.entities()
        );
        let rows = self.query(&select, &[&collection.block.cast_signed()]).await?;
        let read = |row: &Row| {
            let document = String::from_utf8(cell(row, 1)?).map_err(|_| collection.damaged())?;
            Ok((collection.key(row)?, document))
        };
        rows.iter().map(read).collect()
    }

    pub async fn put(&self, collection: &mut CollectionRow, all: &[Stored]) -> Result<()> {
        self.put_rows(collection, all).await?;
        self.put_vectors(collection, &Vec::from_iter(all)).await
    }

    /// All of each entity but its vectors.
    pub async fn put_rows(&self, collection: &CollectionRow, all: &[Stored]) -> Result<()> {
        let texts = Vec::from_iter(all.iter().map(|it| (it.record.clone(), it.document.clone())));
        let (terms, lengths) = blocking(move || Ok(terms_and_lengths(texts))).await?;
        let unembedded: Vec<_> = all.iter().map(|stored| stored.vectors.is_empty()).collect();
        let records = || all.iter().map(|stored| &stored.record);
        let keys: Vec<_> = records().map(|record| record.key.as_slice()).collect();
        let expiries: Vec<_> = records().map(|record| record.expires_at.cast_signed()).collect();
        let facets: Vec<_> =
            records().map(|record| Wire::jsonb(&facets(&record.attributes))).collect();
        let json: Result<Vec<_>, _> = records().map(serde_json::to_string).collect();
        let json = json.map_err(Error::internal)?;
        let documents: Vec<_> =
            all.iter().map(|stored| stored.document.as_deref().map(str::as_bytes)).collect();
        let times: Vec<_> = records().map(|record| labels::time(record, 0)).collect();
        let upsert = format!(
            "INSERT INTO {} SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::jsonb[], $4::text[], $5::bytea[],
                $6::jsonb[], $7::integer[], $8::bigint[], $9::boolean[])
            ON CONFLICT (key) DO UPDATE SET (expires_at, facets, record, document, terms, length, at, unembedded) =
                (excluded.expires_at, excluded.facets, excluded.record, excluded.document, excluded.terms,
                excluded.length, excluded.at, excluded.unembedded)",
            collection.entities()
        );
        let params: [Param; 9] =
            [&keys, &expiries, &facets, &json, &documents, &terms, &lengths, &times, &unembedded];
        self.execute(&upsert, &params).await.map(drop)
    }

    pub async fn put_vectors(&self, collection: &mut CollectionRow, all: &[&Stored]) -> Result<()> {
        let (mut keys, mut positions, mut vectors) = (Vec::new(), Vec::new(), Vec::new());
        for stored in all {
            for (position, vector) in (0_i32..).zip(&stored.vectors) {
                keys.push(stored.record.key.as_slice());
                positions.push(position);
                vectors.push(Wire::vector(vector));
            }
        }
        let (passages, vector) = (collection.passages(), collection.definition.column);
        let owners: Vec<_> = all.iter().map(|stored| stored.record.key.as_slice()).collect();
        let removed = self
            .execute(&format!("DELETE FROM {passages} WHERE key = ANY($1)"), &[&owners])
            .await?;
        collection.vectors = collection.vectors.saturating_sub(removed);
        let insert = format!(
            "INSERT INTO {passages} SELECT * FROM unnest($1::bytea[], $2::integer[], $3::{vector}[])"
        );
        for from in (0..keys.len()).step_by(VECTORS_PER_STATEMENT) {
            let to = keys.len().min(from + VECTORS_PER_STATEMENT);
            let part = (&keys[from..to], &positions[from..to], &vectors[from..to]);
            collection.vectors += self.execute(&insert, &[&part.0, &part.1, &part.2]).await?;
        }
        Ok(())
    }

    /// Returns the number of entities whose expiry moved later.
    pub async fn extend(
        &self,
        collection: &CollectionRow,
        keys: &[B256],
        until: u64,
    ) -> Result<u64> {
        let update = format!(
            "UPDATE {} SET expires_at = $2 WHERE key = ANY($1) AND expires_at < $2",
            collection.entities()
        );
        self.execute(&update, &[&slices(keys), &until.cast_signed()]).await
    }

    /// Ends a write: deletes `keys`, and frees what has expired.
    pub async fn finish(&self, collection: &mut CollectionRow, keys: &[B256]) -> Result<()> {
        let (entities, passages) = (collection.entities(), collection.passages());
        let delete = format!(
            "WITH gone AS (
                DELETE FROM {entities} WHERE key = ANY($1::bytea[] || ARRAY(
                    SELECT key FROM {entities} WHERE expires_at <= $2 ORDER BY expires_at LIMIT {SWEEP_BATCH}))
                RETURNING key)
            DELETE FROM {passages} WHERE key = ANY(ARRAY(SELECT key FROM gone))"
        );
        let removed =
            self.execute(&delete, &[&slices(keys), &collection.block.cast_signed()]).await?;
        collection.vectors = collection.vectors.saturating_sub(removed);
        self.save_collection(collection).await
    }
}

pub(super) fn slices(keys: &[B256]) -> Vec<&[u8]> {
    keys.iter().map(B256::as_slice).collect()
}
