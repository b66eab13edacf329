//! Making, listing and dropping collections, and their tables.

use sovr_core::{Error, Result};
use sovr_home::clock;
use sovr_home::postgres::GenericClient;
use sovr_home::postgres::tokio_postgres::Row;

use super::Collections;
use super::link::{Link, cell};
use crate::api::{Collection, Stats};
use crate::collection::IndexOptions;
use crate::embed::{Embedder, Model};
use crate::problem::{name_taken, no_collection};
use crate::store::block_at;
use crate::write_guard::WriteGuard;
use crate::{Definition, Idempotency, PRIVATE_COLLECTION, VectorType};

const SELECT: &str = "SELECT id, name, definition, block, vectors FROM memory_collections";

/// A collection's row. Its id is never used again, and names its tables.
pub(super) struct Shelf {
    pub id: i64,
    pub definition: Definition,
    /// The block of its latest write.
    pub written_in: u64,
    /// How many it holds, with those that have expired and are not swept yet.
    pub vectors: u64,
}

impl Collections {
    pub async fn names(&self) -> Result<Vec<String>> {
        let shelves = self.connect().await?.shelves().await?;
        Ok(shelves.into_iter().map(|shelf| shelf.definition.name).collect())
    }

    pub async fn list(&self) -> Result<Vec<Collection>> {
        let (link, mut all) = (self.connect().await?, Vec::new());
        for shelf in link.shelves().await? {
            match link.describe(&shelf).await {
                Ok(collection) => all.push(collection),
                // Unless another replica has just dropped it.
                Err(error) if link.shelves().await?.iter().any(|it| it.id == shelf.id) => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        Ok(all)
    }

    pub async fn describe(&self, name: &str) -> Result<Collection> {
        let link = self.connect().await?;
        link.describe(&link.shelf(name).await?).await
    }

    pub async fn create(
        &self,
        guard: &WriteGuard,
        definition: Definition,
        idempotency: Option<Idempotency>,
    ) -> Result<Collection> {
        let mut link = self.connect().await?;
        let tx = link.begin().await?;
        if let Some(Definition { name, .. }) = tx.claim(idempotency.as_ref()).await? {
            return tx.describe(&tx.shelf(&name).await?).await;
        }
        let shelf = tx.add_shelf(definition.resolve(block_at(clock::now().wall))?).await?;
        let created = tx.describe(&shelf).await?;
        tx.commit_with(guard, idempotency.as_ref(), &shelf.definition).await.map(|_| created)
    }

    pub async fn remove(
        &self,
        guard: &WriteGuard,
        name: &str,
        idempotency: Option<Idempotency>,
    ) -> Result<()> {
        let mut link = self.connect().await?;
        let tx = link.begin().await?;
        if let Some(()) = tx.claim(idempotency.as_ref()).await? {
            return Ok(());
        }
        let shelf = tx.locked_shelf(name).await?;
        tx.execute("DELETE FROM memory_collections WHERE id = $1", &[&shelf.id]).await?;
        // In the order in which statements lock them.
        tx.script(&format!("DROP TABLE {}, {}", shelf.entities(), shelf.passages())).await?;
        self.recent().remove(name);
        tx.commit_with(guard, idempotency.as_ref(), ()).await
    }
}

impl<C: GenericClient> Link<C> {
    pub async fn shelves(&self) -> Result<Vec<Shelf>> {
        self.query(&format!("{SELECT} ORDER BY name"), &[]).await?.iter().map(Shelf::read).collect()
    }

    pub async fn shelf(&self, name: &str) -> Result<Shelf> {
        self.find_shelf(name, "").await
    }

    /// Keeps every other writer from the collection until the transaction ends.
    pub async fn locked_shelf(&self, name: &str) -> Result<Shelf> {
        self.find_shelf(name, " FOR UPDATE").await
    }

    async fn find_shelf(&self, name: &str, lock: &str) -> Result<Shelf> {
        // No name has a NUL, which the server would not take as text.
        let wanted = Some(name).filter(|name| !name.contains('\0'));
        let rows = self.query(&format!("{SELECT} WHERE name = $1{lock}"), &[&wanted]).await?;
        Shelf::read(rows.first().ok_or_else(|| no_collection(name))?)
    }

    pub async fn add_shelf(&self, definition: Definition) -> Result<Shelf> {
        let (name, json) =
            (&definition.name, serde_json::to_string(&definition).map_err(Error::internal)?);
        let insert = "INSERT INTO memory_collections (name, definition) VALUES ($1, $2)
            ON CONFLICT DO NOTHING RETURNING id";
        let rows = self.query(insert, &[name, &json]).await?;
        let row =
            rows.first().filter(|_| name != PRIVATE_COLLECTION).ok_or_else(|| name_taken(name))?;
        let shelf = Shelf { id: cell(row, 0)?, definition, written_in: 0, vectors: 0 };
        self.script(&shelf.tables()).await.map(|()| shelf)
    }

    pub async fn save_shelf(&self, shelf: &Shelf) -> Result<()> {
        let json = serde_json::to_string(&shelf.definition).map_err(Error::internal)?;
        let (block, vectors) = (shelf.written_in.cast_signed(), shelf.vectors.cast_signed());
        let update =
            "UPDATE memory_collections SET definition = $2, block = $3, vectors = $4 WHERE id = $1";
        self.execute(update, &[&shelf.id, &json, &block, &vectors]).await.map(drop)
    }

    /// The model with which text may be embedded for this collection.
    pub async fn admit(&self, shelf: &Shelf, embedder: &dyn Embedder) -> Result<Model> {
        let unlabelled =
            shelf.definition.model.is_none() && self.count(shelf, shelf.block(), None).await? > 0;
        shelf.definition.admit(embedder.model()?, unlabelled)
    }

    async fn describe(&self, shelf: &Shelf) -> Result<Collection> {
        let block = shelf.block();
        let live_entities = self.count(shelf, block, None).await?;
        let stats = Stats { live_entities, segments: 1, quarantined: 0, tombstones: 0 };
        Ok(Collection::live(shelf.definition.clone(), block, stats))
    }
}

impl Shelf {
    /// The present block, which never goes back behind a write.
    pub fn block(&self) -> u64 {
        block_at(clock::now().wall).max(self.written_in)
    }

    pub fn entities(&self) -> String {
        format!("memory_entities_{}", self.id)
    }

    pub fn passages(&self) -> String {
        format!("memory_passages_{}", self.id)
    }

    pub fn vector_type(&self) -> String {
        format!("{}({})", self.definition.column.kind.name(), self.definition.column.dimensions)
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
        let (entities, passages, vector) = (self.entities(), self.passages(), self.vector_type());
        let opclass = &self.definition.index.opclass;
        let graph = self.graph().map_or_else(String::new, |(m, ef)| {
            format!("CREATE INDEX ON {passages} USING hnsw (embedding {opclass}) WITH (m = {m}, ef_construction = {ef})")
        });
        format!(
            "CREATE TABLE {entities} (
                key bytea PRIMARY KEY, expires_at bigint NOT NULL, facets jsonb NOT NULL,
                record text NOT NULL, document bytea
            );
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
            written_in: cell(row, 3).map(i64::unsigned_abs)?,
            vectors: cell(row, 4).map(i64::unsigned_abs)?,
        })
    }
}

fn damaged(collection: &str) -> Error {
    let message = format!("The collection {collection} holds a damaged record.");
    Error::corrupt(message, "Restore the database from a backup.")
}
