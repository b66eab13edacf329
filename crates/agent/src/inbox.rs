//! Reading messages, and waiting for them.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use sovr_core::{Address, Error, Result};
use sovr_gate::audit::Event;
use sovr_home::hooks;
use sovr_messaging::{Kind, Message, Query};
use tokio::time::{sleep, timeout};

use crate::pages::{Cursor, DEFAULT_LIMIT, Messages, Size};
use crate::{Agent, Session};

const MAX_LIMIT: usize = 500;
const DEFAULT_WAIT_MS: u64 = 25_000;
/// Every call answers within 50 s.
const LONGEST_WAIT_MS: u64 = 49_000;
/// How soon a watcher notices that the server has locked or unlocked.
const SESSION_POLL: Duration = Duration::from_millis(500);

/// Which messages a model asks for.
#[derive(Debug, Default)]
pub struct Selection {
    pub peer: Option<String>,
    pub types: Option<Vec<String>>,
    pub cursor: Option<String>,
    pub since: Option<u64>,
    pub limit: Option<usize>,
}

/// A selection that has been checked.
struct Wanted {
    query: Query,
    size: Size,
    /// The position of one message and an offset in its text, in place of the query.
    rest: Option<(i64, usize)>,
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
        self.read_messages(selection.check()?).await
    }

    pub async fn thread(&self, selection: Selection) -> Result<Messages> {
        let mut wanted = selection.check()?;
        wanted.query.both_ways = true;
        self.read_messages(wanted).await
    }

    /// Once `cancelled` ends, nothing more is counted as handed out.
    pub async fn wait_for_messages(
        &self,
        selection: Selection,
        timeout_ms: Option<u64>,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Messages> {
        let wanted = selection.check()?;
        if wanted.rest.is_some() || wanted.query.before.is_some() {
            return self.read_messages(wanted).await;
        }
        let Wanted { query: Query { kinds, after, limit, .. }, size, .. } = wanted;
        hooks::point("message.waiting")?;
        let patience = timeout_ms.unwrap_or(DEFAULT_WAIT_MS).min(LONGEST_WAIT_MS);
        let give_up =
            async { timeout(Duration::from_millis(patience), cancelled).await.unwrap_or(()) };
        let shown = move |messages: &[Message]| size.count(messages);
        Ok(size.show(self.messenger.wait(kinds, after, limit, shown, give_up).await?))
    }

    pub async fn inbox_summary(&self) -> Result<InboxSummary> {
        let read = self.messenger.with(|mailbox| {
            let newest = mailbox.messages(&Query::newest(&Kind::WAKING, 1))?.messages.pop();
            Ok(InboxSummary { newest_text_ts: newest.map(|it| it.ts), count: mailbox.arrivals()? })
        });
        read.await
    }

    async fn read_messages(&self, Wanted { query, size, rest }: Wanted) -> Result<Messages> {
        if let Some((seq, offset)) = rest {
            let message = self.messenger.with(move |mailbox| mailbox.message_at(seq)).await?;
            self.gate.audit(Event::routine("message.read").with("count", 1)).await?;
            return size.show_rest(message, offset);
        }
        Ok(size.show(self.messenger.read(query, move |messages| size.count(messages)).await?))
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
    fn check(self) -> Result<Wanted> {
        let Self { peer, types, cursor, since, limit } = self;
        let since = since.map(|ms| ms.try_into().unwrap_or(i64::MAX));
        let size = Size::of(limit);
        let limit = limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            let hint = format!("Ask for 1 to {MAX_LIMIT} messages, and go on with the cursor.");
            return Err(Error::invalid(format!("The limit is {limit}."), hint));
        }
        let kinds = match types.filter(|types| !types.is_empty()) {
            Some(types) => types.iter().map(|name| name.parse()).collect::<Result<_>>()?,
            None => Kind::WAKING.to_vec(),
        };
        let (after, before, rest) = match cursor.as_deref().map(Cursor::parse).transpose()? {
            Some(Cursor::After(seq)) => (Some(seq), None, None),
            Some(Cursor::Before(seq)) => (None, Some(seq), None),
            Some(Cursor::Within(seq, offset)) => (None, None, Some((seq, offset))),
            None => (None, None, None),
        };
        let query = Query { peer, both_ways: false, kinds, after, before, since, limit };
        Ok(Wanted { query, size, rest })
    }
}

/// `None` while nothing has arrived.
async fn arrivals(session: &Session) -> Option<(Address, i64)> {
    let count = session.messenger.with(|mailbox| mailbox.arrivals()).await.ok()?;
    (count > 0).then(|| (session.keys.address().clone(), count))
}
