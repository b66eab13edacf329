//! Reading messages, and waiting for them.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use sovr_core::text::quoted;
use sovr_core::{Address, Error, Result};
use sovr_messaging::{Kind, Message, Page, Query};
use tokio::time::{sleep, timeout};

use crate::messages::invoice_summary;
use crate::{Agent, Session};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 500;
const DEFAULT_WAIT_MS: u64 = 25_000;
/// Under the minute after which desktop clients give up on a call.
const LONGEST_WAIT_MS: u64 = 55_000;
/// How soon a watcher notices that the server has locked or unlocked.
const SESSION_POLL: Duration = Duration::from_millis(500);

/// Which messages a model asks for.
#[derive(Debug, Default)]
pub struct Selection {
    pub peer: Option<String>,
    pub types: Option<Vec<String>>,
    pub cursor: Option<String>,
    pub since: Option<i64>,
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct Messages {
    messages: Vec<Shown>,
    cursor: String,
}

#[derive(Debug, Serialize)]
struct Shown {
    #[serde(flatten)]
    message: Message,
    #[serde(skip_serializing_if = "Option::is_none")]
    invoice: Option<Value>,
}

/// Enough for a host to decide to wake its agent, and no text.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InboxSummary {
    newest_text_ts: Option<i64>,
    count: i64,
}

/// Follows a server's inbox across locks and unlocks.
pub struct InboxWatch {
    agent: Arc<Agent>,
    seen: Option<(Address, i64)>,
}

impl Session {
    pub async fn inbox(&self, selection: Selection) -> Result<Messages> {
        self.messenger.read(selection.query()?).await.map(Messages::from)
    }

    pub async fn thread(&self, selection: Selection) -> Result<Messages> {
        self.messenger
            .read(Query { both_ways: true, ..selection.query()? })
            .await
            .map(Messages::from)
    }

    /// Once `cancelled` ends, nothing more is counted as handed out.
    pub async fn wait_for_messages(
        &self,
        selection: Selection,
        timeout_ms: Option<u64>,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Messages> {
        let Query { kinds, after, limit, .. } = selection.query()?;
        let patience = timeout_ms.unwrap_or(DEFAULT_WAIT_MS).min(LONGEST_WAIT_MS);
        let give_up =
            async { timeout(Duration::from_millis(patience), cancelled).await.unwrap_or(()) };
        self.messenger.wait(kinds, after, limit, give_up).await.map(Messages::from)
    }

    pub async fn inbox_summary(&self) -> Result<InboxSummary> {
        let read = self.messenger.with(|mailbox| {
            let newest = mailbox.messages(&Query::newest(&Kind::WAKING, 1))?.messages.pop();
            Ok(InboxSummary {
                newest_text_ts: newest.map(|message| message.ts),
                count: mailbox.arrivals()?,
            })
        });
        read.await
    }
}

impl InboxWatch {
    pub async fn start(agent: Arc<Agent>) -> Self {
        let seen = match agent.session().await {
            Ok(session) => arrivals(&session).await,
            Err(_) => None,
        };
        Self { agent, seen }
    }

    /// Ends when a text or an invoice has arrived since the last time.
    pub async fn changed(&mut self) {
        loop {
            let Ok(session) = self.agent.session().await else {
                sleep(SESSION_POLL).await;
                continue;
            };
            let mut changes = session.messenger.changes();
            let now = arrivals(&session).await;
            if now.is_some() && now != self.seen {
                self.seen = now;
                return;
            }
            let _changed_or_not = timeout(SESSION_POLL, changes.changed()).await;
        }
    }
}

impl Selection {
    fn query(self) -> Result<Query> {
        let Self { peer, types, cursor, since, limit } = self;
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            let hint = format!("Ask for 1 to {MAX_LIMIT} messages, and go on with the cursor.");
            return Err(Error::invalid(format!("The limit is {limit}."), hint));
        }
        let kinds = match types.filter(|types| !types.is_empty()) {
            Some(types) => types.iter().map(|name| name.parse()).collect::<Result<_>>()?,
            None => Kind::WAKING.to_vec(),
        };
        let after = cursor.as_deref().map(parse_cursor).transpose()?;
        Ok(Query { peer, both_ways: false, kinds, after, since, limit })
    }
}

impl From<Page> for Messages {
    fn from(page: Page) -> Self {
        let show = |message| Shown { invoice: invoice_summary(&message), message };
        Self {
            messages: page.messages.into_iter().map(show).collect(),
            cursor: page.cursor.to_string(),
        }
    }
}

/// `None` while nothing has arrived.
async fn arrivals(session: &Session) -> Option<(Address, i64)> {
    let count = session.messenger.with(|mailbox| mailbox.arrivals()).await.ok()?;
    (count > 0).then(|| (session.keys.address().clone(), count))
}

fn parse_cursor(text: &str) -> Result<i64> {
    text.trim().parse().ok().filter(|seq| *seq >= 0).ok_or_else(|| {
        Error::invalid(
            format!("{} is not a cursor.", quoted(text)),
            "Pass the cursor of an earlier result, or \"0\" to start from the beginning.",
        )
    })
}
