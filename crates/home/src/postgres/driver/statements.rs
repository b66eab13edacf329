//! Ends a statement once nobody waits for it, by closing its connection. PgBouncer would lose the
//! driver's request to cancel it, and one that came late would end the next caller's statement.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use deadpool_postgres::{ClientWrapper, Hook, HookError, StatementCache};
use sovr_core::{Result, lock};

use super::{Client, Postgres};

/// Runs the statements of one connection. Drop it after the connection has gone back to the pool.
#[derive(Clone)]
pub struct Statements {
    database: Postgres,
    connection: Connection,
}

/// The connections whose statement was given up.
#[derive(Clone, Default)]
pub(super) struct Abandoned(Arc<Mutex<Vec<Connection>>>);

/// A connection is identified by its statement cache, since the pool's hook is given no id.
type Connection = Weak<StatementCache>;

/// Marks the connection as abandoned if it is dropped before the statement's answer arrives.
struct Running<'a>(Option<&'a Statements>);

impl Postgres {
    pub fn statements_on(&self, client: &Client) -> Statements {
        Statements { database: self.clone(), connection: Arc::downgrade(&client.statement_cache) }
    }
}

impl Statements {
    /// Like [`Postgres::run`]. Dropping it gives the statement up.
    pub async fn run<T>(
        &self,
        statement: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let answered = async {
            let mut running = Running(Some(self));
            let answer = statement.await;
            running.0.take();
            Ok(answer?)
        };
        self.database.run(answered).await
    }
}

impl Abandoned {
    /// Keeps the pool from handing out an abandoned connection that is not closed yet.
    pub(super) fn hook(self) -> Hook {
        Hook::sync_fn(move |client, _| match self.has(client) {
            true => Err(HookError::message("its statement was given up")),
            false => Ok(()),
        })
    }

    fn has(&self, client: &ClientWrapper) -> bool {
        self.open().iter().any(|it| it.as_ptr() == Arc::as_ptr(&client.statement_cache))
    }

    fn open(&self) -> MutexGuard<'_, Vec<Connection>> {
        let mut all = lock(&self.0);
        all.retain(|connection| connection.strong_count() > 0);
        all
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some(Statements { database, connection }) = self.0 {
            database.0.abandoned.open().push(connection.clone());
        }
    }
}

impl Drop for Statements {
    fn drop(&mut self) {
        let shared = &self.database.0;
        if !shared.abandoned.open().is_empty() {
            shared.for_tasks.retain(|client, _| !shared.abandoned.has(client));
        }
    }
}
