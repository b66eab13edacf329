//! Connections to PostgreSQL, in two pools.
//!
//! Async code takes a [`Postgres::client`], whose connection its own runtime drives. Blocking code
//! takes a [`Session`] from a second pool, which a thread of its own drives, so that neither kind
//! can deadlock the other.

mod migrate;
mod session;
mod settings;
mod setup;
mod statements;
mod tls;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use deadpool_postgres::{Client, GenericClient, Transaction};
use deadpool_postgres::{HookError, Manager, Pool, PoolError, Runtime};
pub use session::{SHARE_HOME_LOCK, Session};
use settings::Settings;
pub use settings::has_password;
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use statements::Abandoned;
pub use statements::Statements;
use tokio::sync::Semaphore;
pub use tokio_postgres::{self, types::ToSql};

use super::{PASSWORD_VAR, Schema};
use crate::store::{StoreError, StoreResult};

const ASYNC_CONNECTIONS: usize = 12;
const BLOCKING_CONNECTIONS: usize = 6;
/// How many blocking connections may wait for the home's lock. The rest stay free to check API keys.
const LOCK_WAITERS: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The server cancels a statement that takes longer.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(20);
/// For a server that has stopped answering at all.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(25);

/// Connects at its first use, and again whenever a connection is lost. Clones share the pools.
/// Displays as `postgres://HOST:PORT/DATABASE`, without credentials.
#[derive(Clone, derive_more::Display)]
#[display("{}", _0.label)]
pub struct Postgres(Arc<Shared>);

struct Shared {
    label: String,
    url_without_password: Option<String>,
    for_tasks: Pool,
    for_threads: Pool,
    abandoned: Abandoned,
    lock_waiters: Semaphore,
    /// The schemas that this process has found up to date.
    migrated: Mutex<Vec<&'static str>>,
}

impl Postgres {
    /// Checks the URL, and contacts nothing. Without a password in it, `PGPASSWORD` is used.
    pub fn new(url: &str) -> Result<Self> {
        let Settings { config, trust, label } =
            Settings::parse(url, std::env::var(PASSWORD_VAR).ok())?;
        let (tls, abandoned) = (tls::connector(&trust)?, Abandoned::default());
        let pool = |size| {
            Pool::builder(Manager::new(config.clone(), tls.clone()))
                .max_size(size)
                .post_create(setup::hook(config.clone(), tls.clone()))
                .pre_recycle(abandoned.clone().hook())
                .runtime(Runtime::Tokio1)
                .create_timeout(config.get_connect_timeout().copied())
                .wait_timeout(Some(2 * CONNECT_TIMEOUT))
                .build()
                .map_err(Error::internal)
        };
        Ok(Self(Arc::new(Shared {
            label,
            url_without_password: settings::without_password(url),
            for_tasks: pool(ASYNC_CONNECTIONS)?,
            for_threads: pool(BLOCKING_CONNECTIONS)?,
            abandoned,
            lock_waiters: Semaphore::new(LOCK_WAITERS),
            migrated: Mutex::default(),
        })))
    }

    /// `None` for a form of URL from which the password cannot be told apart.
    pub(crate) fn url_without_password(&self) -> Option<&str> {
        self.0.url_without_password.as_deref()
    }

    /// A connection to a database that has `schema`. Do not wait for a second while holding one.
    pub async fn client(&self, schema: &Schema) -> Result<Client> {
        let mut client = self.0.for_tasks.get().await.map_err(|cause| self.unreachable(cause))?;
        self.migrate(&mut client, schema).await?;
        Ok(client)
    }

    /// Waits for `work` for a limited time, and names the database in its errors.
    pub async fn run<T>(&self, work: impl Future<Output = StoreResult<T>>) -> Result<T> {
        match tokio::time::timeout(ANSWER_TIMEOUT, work).await {
            Ok(outcome) => outcome.map_err(|error| self.failure(error)),
            Err(_) => Err(self.timed_out()),
        }
    }

    /// An error that names the database, and never its password.
    pub fn failure(&self, error: impl Into<StoreError>) -> Error {
        error.into().in_database(&self.0.label)
    }

    fn unreachable(&self, cause: PoolError) -> Error {
        match cause {
            PoolError::Backend(cause) | PoolError::PostCreateHook(HookError::Backend(cause)) => {
                self.failure(cause)
            }
            PoolError::PostCreateHook(HookError::Message(why)) if why == setup::SHARED => {
                Error::unavailable(
                    format!("Cannot use the database {self}: {why}."),
                    "Set the pooler to session mode (`pool_mode = session` in PgBouncer), or give \
                     the URL of PostgreSQL itself.",
                )
            }
            _ => self.timed_out(),
        }
    }

    fn timed_out(&self) -> Error {
        self.failure(StoreError::Postgres(setup::TIMED_OUT.to_owned()))
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(cause: tokio_postgres::Error) -> Self {
        let why = match (cause.as_db_error(), std::error::Error::source(&cause)) {
            // The server's detail is left out, since it quotes rows.
            (Some(refusal), _) => refusal.message().to_owned(),
            (None, Some(source)) => format!("{cause}: {source}"),
            (None, None) => cause.to_string(),
        };
        Self::Postgres(printable(&why, 300))
    }
}
