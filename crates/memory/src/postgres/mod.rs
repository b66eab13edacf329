//! The home's collections in PostgreSQL with pgvector, which any number of replicas may share.
//!
//! A collection has a table of entities and a table of their vectors. A write holds its
//! collection's row until it commits, so writes to one collection take turns, and reads never wait.

mod catalogue;
mod condition;
mod copy;
mod entities;
mod link;
mod reads;
mod search;
#[cfg(test)]
mod tests;
mod wire;
mod writes;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use catalogue::Shelf;
pub use copy::Copied;
use link::Link;
use sovr_core::Result;
use sovr_home::Home;
use sovr_home::postgres::{Client, Postgres, Schema};

use crate::embed::Embedder;

const SCHEMA: Schema = Schema {
    name: "memory",
    migrations: &[r#"
        CREATE EXTENSION IF NOT EXISTS vector;
        CREATE TABLE memory_collections (
            id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text COLLATE "C" NOT NULL UNIQUE,
            definition text NOT NULL, block bigint NOT NULL DEFAULT 0, vectors bigint NOT NULL DEFAULT 0
        );
        CREATE TABLE memory_replies (
            key bytea PRIMARY KEY, request bytea NOT NULL, at bigint NOT NULL, reply bytea NOT NULL
        );
        CREATE INDEX ON memory_replies (at);
    "#],
};
/// A definition that has been replaced is noticed at once. This only bounds how long a search is
/// planned for the size that a collection had.
const REMEMBERED_FOR: Duration = Duration::from_secs(2);

pub(crate) struct Collections {
    database: Postgres,
    embedder: Arc<dyn Embedder>,
    /// Spares a search the round trip for its definition.
    recent: Mutex<HashMap<String, (Instant, Arc<Shelf>)>>,
}

impl Collections {
    /// `None` for a home without a database.
    pub fn of(home: &Home, embedder: &Arc<dyn Embedder>) -> Option<Self> {
        let database = home.database()?.clone();
        Some(Self { database, embedder: embedder.clone(), recent: Mutex::default() })
    }

    pub async fn block(&self, name: &str) -> Result<u64> {
        Ok(self.fresh_shelf(&self.connect().await?, name).await?.block())
    }

    pub async fn check_model(&self, name: &str) -> Result<()> {
        let link = self.connect().await?;
        link.admit(&*self.fresh_shelf(&link, name).await?, &*self.embedder).await.map(drop)
    }

    async fn connect(&self) -> Result<Link<Client>> {
        Link::to(&self.database).await
    }

    async fn recent_shelf(&self, link: &Link<Client>, name: &str) -> Result<Arc<Shelf>> {
        let known =
            self.recent().get(name).filter(|(at, _)| at.elapsed() < REMEMBERED_FOR).cloned();
        match known {
            Some((_, shelf)) => Ok(shelf),
            None => self.fresh_shelf(link, name).await,
        }
    }

    async fn fresh_shelf(&self, link: &Link<Client>, name: &str) -> Result<Arc<Shelf>> {
        let shelf = link.shelf(name).await.inspect_err(|_| drop(self.recent().remove(name)))?;
        Ok(self.remember(shelf))
    }

    fn remember(&self, shelf: Shelf) -> Arc<Shelf> {
        let shelf = Arc::new(shelf);
        self.recent().insert(shelf.definition.name.clone(), (Instant::now(), shelf.clone()));
        shelf
    }

    fn recent(&self) -> MutexGuard<'_, HashMap<String, (Instant, Arc<Shelf>)>> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
