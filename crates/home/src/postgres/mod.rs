//! The PostgreSQL database that replicas of a home share. Its tables are in the schema `sovr`.
//!
//! Async code takes a [`Postgres::client`], whose connection its own runtime drives. Blocking code
//! takes a [`Session`] from a second pool, which a thread of its own drives, so that neither kind
//! can keep the other waiting for good.

mod schema;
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
pub use schema::{HOME_SCHEMA, Schema};
pub use session::{SHARE_HOME_LOCK, Session};
use settings::Settings;
pub use settings::{DATABASE_URL_VAR, PASSWORD_VAR, has_password};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use statements::Abandoned;
pub use statements::Statements;
use tokio::sync::Semaphore;
pub use tokio_postgres;

use crate::store::{StoreError, StoreResult};

const ASYNC_CONNECTIONS: usize = 12;
const BLOCKING_CONNECTIONS: usize = 6;
/// The rest stay free for checking keys while the home's lock is held elsewhere.
const LOCK_WAITERS: usize = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The server cancels a statement that takes longer.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(20);
/// For a server that has stopped answering at all.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(25);

/// Connects at its first use, and again whenever a connection is lost. Clones share the pools.
#[derive(Clone)]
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
            Err(_) => Err(self.silent()),
        }
    }

    /// An error that names the database, and never its password.
    pub fn failure(&self, error: impl Into<StoreError>) -> Error {
        error.into().naming(&self.0.label)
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
            _ => self.silent(),
        }
    }

    fn silent(&self) -> Error {
        unavailable(&self.0.label, "it did not answer in time")
    }
}

/// `postgres://HOST:PORT/DATABASE`, without credentials.
impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.label)
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(crate) fn describe(label: &str, cause: &tokio_postgres::Error) -> Error {
    let why = match (cause.as_db_error(), std::error::Error::source(cause)) {
        // Its detail is left out, since that quotes rows.
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{cause}: {source}"),
        (None, None) => cause.to_string(),
    };
    unavailable(label, &printable(&why, 300))
}

fn unavailable(label: &str, why: &str) -> Error {
    Error::unavailable(
        format!("Cannot use the database {label}: {why}."),
        "Try again shortly. If it lasts, check that PostgreSQL is up, and the URL and password.",
    )
}
