//! The home's collections in PostgreSQL with pgvector, which any number of replicas may share.
//!
//! A collection has a table of entities and a table of their vectors. A write holds its
//! collection's row until it commits, so writes to one collection take turns, and reads never wait.

mod catalog;
mod commit_locks;
mod condition;
mod connection;
mod copy;
mod entities;
mod hybrid;
mod search;
mod storage;
#[cfg(test)]
mod tests;
mod wire;
mod writes;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use catalog::CollectionRow;
use connection::Connection;
pub use copy::{Copied, copy_to_postgres};
use sovr_core::{Result, lock};
use sovr_home::postgres::{Client, Postgres, Schema};

use crate::embed::Embedder;

const SCHEMA: Schema = Schema {
    name: "memory",
    migrations: &[
        r#"
        CREATE EXTENSION IF NOT EXISTS vector;
        CREATE TABLE memory_collections (
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text COLLATE "C" NOT NULL UNIQUE,
            definition text NOT NULL, block bigint NOT NULL DEFAULT 0, vectors bigint NOT NULL DEFAULT 0
        );
        CREATE TABLE memory_replies (
            key bytea PRIMARY KEY, request bytea NOT NULL, at bigint NOT NULL, reply bytea NOT NULL
        );
        CREATE INDEX ON memory_replies (at);
    "#,
        r#"
        DO $$ DECLARE entities text; BEGIN
            FOR entities IN SELECT 'memory_entities_' || id FROM memory_collections ORDER BY id LOOP
                EXECUTE format('
                    ALTER TABLE %1$I ADD terms jsonb, ADD length integer, ADD at bigint,
                        ADD unembedded boolean NOT NULL DEFAULT false;
                    CREATE INDEX ON %1$I USING gin (terms);
                    CREATE INDEX ON %1$I (length, expires_at);
                    CREATE INDEX ON %1$I (at);
                    CREATE INDEX ON %1$I (key) WHERE unembedded', entities);
            END LOOP;
        END $$;
    "#,
    ],
};
/// How long a cached row is used. A replaced collection is noticed at once anyway, so this only
/// bounds how outdated the size is by which a search is planned.
const CACHE_TIME: Duration = Duration::from_secs(2);

pub(crate) struct PgVector {
    database: Postgres,
    embedder: Arc<dyn Embedder>,
    /// Cached rows, which save a search one round trip.
    cache: Mutex<HashMap<String, (Instant, Arc<CollectionRow>)>>,
}

impl PgVector {
    pub fn new(database: &Postgres, embedder: Arc<dyn Embedder>) -> Self {
        Self { database: database.clone(), embedder, cache: Mutex::default() }
    }

    async fn connect(&self) -> Result<Connection<Client>> {
        Connection::open(&self.database).await
    }

    fn cached_row(&self, name: &str) -> Option<Arc<CollectionRow>> {
        self.cache().get(name).filter(|(at, _)| at.elapsed() < CACHE_TIME).map(|it| it.1.clone())
    }

    async fn fresh_row(&self, db: &Connection<Client>, name: &str) -> Result<Arc<CollectionRow>> {
        let row = db.collection(name).await.inspect_err(|_| drop(self.cache().remove(name)))?;
        Ok(self.cache_row(row))
    }

    fn cache_row(&self, row: CollectionRow) -> Arc<CollectionRow> {
        let row = Arc::new(row);
        self.cache().insert(row.definition.name.clone(), (Instant::now(), row.clone()));
        row
    }

    fn cache(&self) -> MutexGuard<'_, HashMap<String, (Instant, Arc<CollectionRow>)>> {
        lock(&self.cache)
    }
}
