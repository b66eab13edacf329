//! The table of collections, and each collection's own tables.

use sovr_core::{Error, Result};
use sovr_home::postgres::GenericClient;
use sovr_home::postgres::tokio_postgres::Row;

use super::connection::{Connection, cell};
use crate::api::{Collection, Stats};
use crate::collection::IndexOptions;
use crate::embed::{Embedder, Model};
use crate::error::{name_taken, no_collection};
use crate::ttl::block_now;
use crate::{Definition, PRIVATE_COLLECTION, VectorType};

const SELECT: &str = "SELECT id, name, definition, block, vectors FROM memory_collections";

/// A collection's row. Its id is never used again, and names its tables.
pub(super) struct CollectionRow {
    pub id: i64,
    pub definition: Definition,
    /// The clock's block when the row was read, or that of the latest write if it is later.
    pub block: u64,
    /// How many vectors it holds, with those that have expired and are not swept yet.
    pub vectors: u64,
}

impl<C: GenericClient> Connection<C> {
    pub async fn collections(&self) -> Result<Vec<CollectionRow>> {
        let rows = self.query(&format!("{SELECT} ORDER BY name"), &[]).await?;
        rows.iter().map(CollectionRow::read).collect()
    }

    pub async fn collection(&self, name: &str) -> Result<CollectionRow> {
        self.find_collection(name, "").await
    }

    /// Keeps every other writer from the collection until the transaction ends.
    pub async fn lock_collection(&self, name: &str) -> Result<CollectionRow> {
        self.find_collection(name, " FOR UPDATE").await
    }

    async fn find_collection(&self, name: &str, lock: &str) -> Result<CollectionRow> {
        // No name has a NUL, which the server would not take as text.
        let wanted = Some(name).filter(|name| !name.contains('\0'));
        let rows = self.query(&format!("{SELECT} WHERE name = $1{lock}"), &[&wanted]).await?;
        CollectionRow::read(rows.first().ok_or_else(|| no_collection(name))?)
    }

    pub async fn add_collection(&self, definition: Definition) -> Result<CollectionRow> {
        let (name, json) =
            (&definition.name, serde_json::to_string(&definition).map_err(Error::internal)?);
        let insert = "INSERT INTO memory_collections (name, definition) VALUES ($1, $2)
            ON CONFLICT DO NOTHING RETURNING id";
        let rows = self.query(insert, &[name, &json]).await?;
        let row =
            rows.first().filter(|_| name != PRIVATE_COLLECTION).ok_or_else(|| name_taken(name))?;
        let collection =
            CollectionRow { id: cell(row, 0)?, definition, block: block_now(), vectors: 0 };
        self.script(&collection.tables()).await.map(|()| collection)
    }

    pub async fn save_collection(&self, collection: &CollectionRow) -> Result<()> {
        let json = serde_json::to_string(&collection.definition).map_err(Error::internal)?;
        let (block, vectors) = (collection.block.cast_signed(), collection.vectors.cast_signed());
        let update =
            "UPDATE memory_collections SET definition = $2, block = $3, vectors = $4 WHERE id = $1";
        self.execute(update, &[&collection.id, &json, &block, &vectors]).await.map(drop)
    }

    /// The model with which text may be embedded for this collection.
    pub async fn model_for(
        &self,
        collection: &CollectionRow,
        embedder: &dyn Embedder,
    ) -> Result<Model> {
        let unlabelled = collection.definition.model.is_none()
            && self.count(collection, collection.block, None).await? > 0;
        collection.definition.check_model(embedder.model()?, unlabelled)
    }

    pub async fn describe(&self, collection: &CollectionRow) -> Result<Collection> {
        let live_entities = self.count(collection, collection.block, None).await?;
        let stats = Stats { live_entities, segments: 1, quarantined: 0, tombstones: 0 };
        Ok(Collection::live(collection.definition.clone(), collection.block, stats))
    }
}

impl CollectionRow {
    pub fn entities(&self) -> String {
        format!("memory_entities_{}", self.id)
    }

    pub fn passages(&self) -> String {
        format!("memory_passages_{}", self.id)
    }

    /// The options of its HNSW index, if it asks for one and pgvector can build it. That takes no
    /// sparse vector of more than 1000 non-zeros, which a collection may hold.
    pub fn graph(&self) -> Option<(i64, i64)> {
        let Definition { column, index, .. } = &self.definition;
        let most = match column.kind {
            VectorType::Vector => 2000,
            VectorType::Halfvec => 4000,
            VectorType::Bit => 64_000,
            VectorType::Sparsevec => 0,
        };
        let IndexOptions { m, ef_construction } =
            index.with.filter(|_| column.dimensions <= most)?;
        m.zip(ef_construction)
    }

    pub fn damaged(&self) -> Error {
        damaged(&self.definition.name)
    }

    /// A resolved definition's opclass is one of a fixed few.
    fn tables(&self) -> String {
        let (entities, passages, vector) =
            (self.entities(), self.passages(), self.definition.column);
        let opclass = &self.definition.index.opclass;
        let graph = self.graph().map_or_else(String::new, |(m, ef)| {
            format!("CREATE INDEX ON {passages} USING hnsw (embedding {opclass}) WITH (m = {m}, ef_construction = {ef})")
        });
        format!(
            "CREATE TABLE {entities} (
                key bytea PRIMARY KEY, expires_at bigint NOT NULL, facets jsonb NOT NULL,
                record text NOT NULL, document bytea,
                terms jsonb, length integer, at bigint, unembedded boolean NOT NULL DEFAULT false
            );
            CREATE INDEX ON {entities} USING gin (terms);
            CREATE INDEX ON {entities} (length, expires_at);
            CREATE INDEX ON {entities} (at);
            CREATE INDEX ON {entities} (key) WHERE unembedded;
            CREATE INDEX ON {entities} (expires_at);
            CREATE INDEX ON {entities} USING gin (facets jsonb_path_ops);
            CREATE TABLE {passages} (
                key bytea, position integer, embedding {vector} NOT NULL, PRIMARY KEY (key, position)
            );
            {graph}"
        )
    }

    fn read(row: &Row) -> Result<Self> {
        let name = cell(row, 1)?;
        Ok(Self {
            id: cell(row, 0)?,
            definition: serde_json::from_str(cell(row, 2)?).map_err(|_| damaged(name))?,
            block: cell(row, 3).map(i64::unsigned_abs)?.max(block_now()),
            vectors: cell(row, 4).map(i64::unsigned_abs)?,
        })
    }
}

fn damaged(collection: &str) -> Error {
    let message = format!("The collection {collection} holds a damaged record.");
    Error::corrupt(message, "Restore the database from a backup.")
}
