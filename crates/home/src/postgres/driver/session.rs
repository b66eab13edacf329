//! A connection for blocking code, with transactions and the lock that replicas share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use sovr_core::{Error, Result};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};

use super::{ANSWER_TIMEOUT, Client, Postgres};
use crate::postgres::{self, HOME_SCHEMA, Schema};

/// The time-out frees the lock of a replica that hangs or is cut off.
const LOCK: &str = "SELECT pg_advisory_lock(1936684658, 1); SET idle_session_timeout = '15s'";
const UNLOCK: &str = "RESET idle_session_timeout; SELECT pg_advisory_unlock(1936684658, 1)";
/// Keeps the home's commits, and so a freeze, waiting until the present transaction ends.
pub const SHARE_HOME_LOCK: &str = "SELECT pg_advisory_xact_lock_shared(1936684658, 1)";

static DRIVER: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("postgres").enable_all().build()
});

thread_local! {
    static CURRENT: RefCell<Option<Rc<Session>>> = const { RefCell::new(None) };
}

/// One connection. Sessions that nest on a thread are the same, so whatever is written under the
/// home's lock goes through the connection that holds it, and fails once the lock is lost.
pub struct Session {
    database: Postgres,
    client: RefCell<Option<Client>>,
    /// How many locks and transactions are open. A connection with any is closed, not pooled.
    open: Cell<u32>,
}

/// Ends the thread's session, also in a panic.
struct Outermost(Option<Rc<Session>>);

impl Postgres {
    /// Runs `work` on a database that has `schema`. It blocks, and is safe on any thread.
    pub fn session<T>(
        &self,
        schema: &Schema,
        work: impl FnOnce(&Session) -> Result<T>,
    ) -> Result<T> {
        let current = CURRENT.with_borrow(Clone::clone);
        let (session, _outermost) = match current.filter(|it| Arc::ptr_eq(&it.database.0, &self.0))
        {
            Some(session) => (session, None),
            None => {
                let client = wait(self.0.for_threads.get())?.map_err(|e| self.unreachable(e))?;
                let client = RefCell::new(Some(client));
                let session =
                    Rc::new(Session { database: self.clone(), client, open: Cell::new(0) });
                (session.clone(), Some(Outermost(CURRENT.replace(Some(session)))))
            }
        };
        match session.client.borrow_mut().as_mut() {
            Some(client) => wait(self.migrate(client, schema))??,
            None => return Err(self.timed_out()),
        }
        work(&session)
    }

    /// Runs `work` with every other replica's commit excluded.
    pub(crate) fn locked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let queue =
            async { tokio::time::timeout(ANSWER_TIMEOUT, self.0.lock_waiters.acquire()).await };
        let _place = match CURRENT.with_borrow(Option::is_some) {
            true => None,
            false => Some(wait(queue)?.map_err(|_| self.timed_out())?),
        };
        self.session(&HOME_SCHEMA, |session| session.locked(work))
    }
}

impl Session {
    /// Every column of every row, for a query without parameters.
    pub fn cells(&self, sql: &str) -> Result<Vec<Vec<postgres::Cell>>> {
        let cell = |row: &Row, place: usize| match *row.columns()[place].type_() {
            Type::INT8 => row.try_get(place).map(postgres::Cell::Integer),
            Type::BYTEA => row.try_get(place).map(postgres::Cell::Bytes),
            _ => row.try_get(place).map(postgres::Cell::Text),
        };
        self.query(sql, &[], |row| (0..row.len()).map(|place| cell(row, place)).collect())
    }

    /// For a query of one column.
    pub fn column<T: FromSqlOwned>(
        &self,
        sql: &str,
        params: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<T>> {
        self.query(sql, params, |row| row.try_get(0))
    }

    /// For a query of two columns.
    pub fn pairs<A: FromSqlOwned, B: FromSqlOwned>(
        &self,
        sql: &str,
        params: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<(A, B)>> {
        self.query(sql, params, |row| Ok((row.try_get(0)?, row.try_get(1)?)))
    }

    /// Gives the number of rows that it changed.
    pub fn execute(&self, sql: &str, params: &[&(dyn ToSql + Sync)]) -> Result<u64> {
        self.ask(async |client| client.execute(&client.prepare_cached(sql).await?, params).await)
    }

    fn locked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.begin(LOCK)?;
        let outcome = work();
        // If this fails the connection is closed, which unlocks too.
        let _ = self.end(UNLOCK);
        outcome
    }

    /// Commits all of `work` or none of it. Its reads see one snapshot. These do not nest, so
    /// `work` must not be the first use of a schema.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.begin("BEGIN ISOLATION LEVEL REPEATABLE READ")?;
        match work() {
            // After a failed statement a bare COMMIT would roll back and report success.
            Ok(value) => self.end("SELECT; COMMIT").map(|()| value),
            Err(error) => {
                let _ = self.end("ROLLBACK");
                Err(error)
            }
        }
    }

    fn query<T>(
        &self,
        sql: &str,
        params: &[&(dyn ToSql + Sync)],
        read: impl Fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>> {
        self.ask(async |client| {
            let rows = client.query(&client.prepare_cached(sql).await?, params).await?;
            rows.iter().map(read).collect()
        })
    }

    fn begin(&self, sql: &str) -> Result<()> {
        self.open.update(|open| open + 1);
        self.ask(async |client| client.batch_execute(sql).await)
    }

    fn end(&self, sql: &str) -> Result<()> {
        self.ask(async |client| client.batch_execute(sql).await)?;
        self.open.update(|open| open - 1);
        Ok(())
    }

    fn ask<T>(
        &self,
        ask: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let answer = match self.client.borrow().as_ref() {
            Some(client) => {
                wait(async { tokio::time::timeout(ANSWER_TIMEOUT, ask(client)).await })?.ok()
            }
            None => None,
        };
        let Some(answer) = answer else {
            self.close();
            return Err(self.database.timed_out());
        };
        answer.map_err(|cause| self.database.failure(cause))
    }

    fn close(&self) {
        drop(self.client.take().map(Client::take));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.open.get() > 0 {
            self.close();
        }
    }
}

impl Drop for Outermost {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

/// Unlike a runtime's own `block_on`, this may be called inside another runtime.
fn wait<T>(work: impl Future<Output = T>) -> Result<T> {
    let _context = DRIVER.as_ref().map_err(Error::internal)?.enter();
    Ok(futures_executor::block_on(tokio::task::coop::unconstrained(work)))
}
