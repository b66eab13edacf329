//! What a new connection does first. It sends no setting at startup, which PgBouncer would refuse.

use std::sync::Arc;
use std::time::Instant;

use deadpool_postgres::{Hook, HookError};
use tokio::sync::Mutex;
use tokio_postgres::{Client, Config, Error, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{CONNECT_TIMEOUT, STATEMENT_TIMEOUT};

/// The messages of this hook's own refusals.
pub(super) const SHARED: &str = "a pooler shares its connections between clients";
pub(super) const TIMED_OUT: &str = "it did not answer in time";
const PROBES: usize = 3;

/// One for each pool.
struct Setup {
    config: Config,
    tls: MakeRustlsConnect,
    /// When the last successful check for a pooler began. Connections older than that need no other.
    probed: Mutex<Option<Instant>>,
}

pub(super) fn hook(config: Config, tls: MakeRustlsConnect) -> Hook {
    let patience = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
    let setup = Arc::new(Setup { config, tls, probed: Mutex::default() });
    Hook::async_fn(move |client, metrics| {
        let setup = setup.clone();
        Box::pin(async move {
            match tokio::time::timeout(patience, setup.prepare(client, metrics.created)).await {
                Ok(Ok(true)) => Ok(()),
                Ok(Ok(false)) => Err(HookError::message(SHARED)),
                Ok(Err(cause)) => Err(HookError::Backend(cause)),
                Err(_) => Err(HookError::message(TIMED_OUT)),
            }
        })
    })
}

impl Setup {
    /// `false` if the connection is not a session of its own, and then nothing is set on it.
    async fn prepare(&self, client: &Client, opened: Instant) -> Result<bool, Error> {
        let mut probed = self.probed.lock().await;
        if probed.is_none_or(|at| at < opened) {
            let began = Instant::now();
            if !self.has_own_session(client).await? {
                return Ok(false);
            }
            *probed = Some(began);
        }
        drop(probed);
        let limit = STATEMENT_TIMEOUT.as_millis();
        // What the URL's `options` have set is from the client, and wins. The last setting ends the
        // statement of a closed connection, and not every system has it.
        let defaults = format!(
            "SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
                ('search_path', 'sovr,public,extensions'), ('statement_timeout', '{limit}'),
                ('idle_in_transaction_session_timeout', '{limit}'),
                ('client_min_messages', 'error'), ('synchronous_commit', 'on'),
                ('client_connection_check_interval', CASE WHEN version() ~ 'linux' THEN '1s' ELSE '0' END)
            ) defaults (name, wanted) USING (name) WHERE source <> 'client'"
        );
        client.batch_execute(&defaults).await.map(|()| true)
    }

    /// Settings, prepared statements and the home's lock all belong to a server process. No pooler
    /// tells its mode, but one that pools transactions gives two clients the same process, or one
    /// client several.
    async fn has_own_session(&self, client: &Client) -> Result<bool, Error> {
        let ours = process_of(client).await?;
        let (other, connection) = self.config.connect(self.tls.clone()).await?;
        // It ends when `other` is dropped.
        tokio::spawn(connection);
        let theirs = process_of(&other).await?;
        let mut is_own = ours != theirs;
        for _ in 0..PROBES {
            is_own =
                is_own && process_of(&other).await? == theirs && process_of(client).await? == ours;
        }
        Ok(is_own && process_of(client).await? == ours)
    }
}

async fn process_of(client: &Client) -> Result<Option<String>, Error> {
    let messages = client.simple_query("SELECT pg_backend_pid()").await?;
    Ok(messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.try_get(0).ok().flatten().map(str::to_owned),
        _ => None,
    }))
}
