//! A connection or a transaction, and the replies that are kept in the commit of their write.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use sovr_core::{DAY_MS, Error, Result};
use sovr_home::clock;
use sovr_home::postgres::tokio_postgres::types::{FromSql, ToSql};
use sovr_home::postgres::tokio_postgres::{IsolationLevel, Row};
use sovr_home::postgres::{
    Client, GenericClient, Postgres, SHARE_HOME_LOCK, Statements, Transaction,
};

use super::SCHEMA;
use crate::Idempotency;
use crate::call::Call;

/// Filters come in any number of shapes, and each is a statement of its own.
const MAX_PREPARED: usize = 256;
const LOCK_LIMIT: Duration = Duration::from_secs(5);

pub(super) type Param<'a> = &'a (dyn ToSql + Sync);

/// Each statement has a time limit, and ends if it is dropped. A transaction that is dropped is
/// rolled back.
pub(super) struct Connection<C> {
    client: C,
    /// After `client`, so that it is dropped last.
    statements: Statements,
}

impl Connection<Client> {
    pub async fn open(database: &Postgres) -> Result<Self> {
        let client = database.client(&SCHEMA).await?;
        if client.statement_cache.size() > MAX_PREPARED {
            client.statement_cache.clear();
        }
        Ok(Self { statements: database.statements_on(&client), client })
    }

    /// For writing: after waiting for a lock, it sees what the holder committed.
    pub async fn begin(&mut self) -> Result<Connection<Transaction<'_>>> {
        self.start(IsolationLevel::ReadCommitted).await
    }

    pub async fn snapshot(&mut self) -> Result<Connection<Transaction<'_>>> {
        self.start(IsolationLevel::RepeatableRead).await
    }

    async fn start(&mut self, level: IsolationLevel) -> Result<Connection<Transaction<'_>>> {
        let starting = self.client.build_transaction().isolation_level(level).start();
        let client = self.statements.run(starting).await?;
        Ok(Connection { statements: self.statements.clone(), client })
    }
}

impl<C: GenericClient> Connection<C> {
    pub async fn query(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>> {
        let work =
            async { self.client.query(&self.client.prepare_cached(sql).await?, params).await };
        self.statements.run(work).await
    }

    /// Gives the number of rows that it changed.
    pub async fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<u64> {
        let work =
            async { self.client.execute(&self.client.prepare_cached(sql).await?, params).await };
        self.statements.run(work).await
    }

    pub async fn script(&self, sql: &str) -> Result<()> {
        self.statements.run(self.client.batch_execute(sql)).await
    }

    pub async fn earlier_reply<T: DeserializeOwned>(&self, call: &Call) -> Result<Option<T>> {
        let Some(Idempotency { key, request }) = &call.idempotency else { return Ok(None) };
        let select = "SELECT request = $2, reply FROM memory_replies WHERE key = $1 AND at > $3";
        let since = clock::now().wall - DAY_MS;
        let rows = self.query(select, &[&digest(key), &digest(request), &since]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        if !cell::<bool>(row, 0)? {
            return Err(Idempotency::conflict());
        }
        serde_json::from_slice(cell(row, 1)?).map(Some).map_err(Error::internal)
    }

    pub async fn keep_reply(
        &self,
        key: &[u8],
        request: &[u8],
        at: i64,
        reply: &[u8],
    ) -> Result<()> {
        let insert = "INSERT INTO memory_replies VALUES ($1, $2, $3, $4) ON CONFLICT (key)
            DO UPDATE SET request = $2, at = $3, reply = $4 WHERE memory_replies.at < $3";
        self.execute(insert, &[&key, &request, &at, &reply]).await.map(drop)
    }
}

impl Connection<Transaction<'_>> {
    /// Waits for any replica that is working under the same key, and gives its reply.
    pub async fn claim<T: DeserializeOwned>(&self, call: &Call) -> Result<Option<T>> {
        if let Some(Idempotency { key, .. }) = &call.idempotency {
            let lock = "SELECT pg_advisory_xact_lock(hashtextextended(encode($1, 'hex'), 0))";
            self.query(lock, &[&digest(key)]).await?;
        }
        self.earlier_reply(call).await
    }

    /// Commits a write, unless a freeze or a cancellation stops it.
    pub async fn commit_for<T: Serialize>(self, call: &Call, reply: T) -> Result<T> {
        if let Some(Idempotency { key, request }) = &call.idempotency {
            let (now, json) =
                (clock::now().wall, serde_json::to_vec(&reply).map_err(Error::internal)?);
            self.keep_reply(&digest(key), &digest(request), now, &json).await?;
            let sweep = "DELETE FROM memory_replies WHERE key IN (
                SELECT key FROM memory_replies WHERE at <= $1 LIMIT 100 FOR UPDATE SKIP LOCKED)";
            self.execute(sweep, &[&(now - DAY_MS)]).await?;
        }
        let _locks = call.guard().lock_for_commit(self.script(SHARE_HOME_LOCK), LOCK_LIMIT).await?;
        // A commit cannot be called back, so a freeze has to wait for its answer.
        self.commit().await.map(|()| reply)
    }

    pub async fn commit(self) -> Result<()> {
        self.statements.run(self.client.commit()).await
    }
}

pub(super) fn cell<'a, T: FromSql<'a>>(row: &'a Row, column: usize) -> Result<T> {
    row.try_get(column).map_err(Error::internal)
}

/// The same as in SQLite, so that a copy keeps its replies.
fn digest(text: &str) -> Vec<u8> {
    Sha256::digest(text).to_vec()
}
