//! One Nostr relay, over as many connections as it takes.

use std::sync::Arc;
use std::time::Duration;

use nostr::prelude::{Event, Filter, Timestamp};
use sovr_core::{Error, Result};
use sovr_keys::Keys;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::RelayStatus;
use super::back_off::BackOff;
use super::connection::Connection;
use super::deletions::{self, Deletions};
use super::dial::{NamedBy, dial};
use super::inbound::{Inbound, is_genuine};
use super::listen::listen;
use super::pace::{POLL, Pace, retry_ms};
use super::queue::Turn;
use super::rate::Rank;
use super::session::Session;
use crate::messaging_key::nostr_keys;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const DELETION_LIMIT: Duration = Duration::from_secs(60);
/// Keeps a slow conversation from spending an event on each wrap's deletion.
const BETWEEN_SMALL_DELETIONS: Duration = Duration::from_secs(30);
/// A card that the relay has had for less than this is not sent again to a relay with a rate limit.
const CARD_FRESH: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) struct RelayClient {
    pub pace: Arc<Pace>,
    pub deletions: Deletions,
    keys: Keys,
    state: watch::Sender<State>,
}

enum State {
    /// No attempt has ended yet.
    Connecting,
    Up {
        session: Arc<Session>,
        /// Why the mailbox cannot be read.
        read_error: Option<Error>,
    },
    Down(Error),
}

/// Ends a session, even if the future that serves it is dropped.
struct CloseOnDrop<'a>(&'a RelayClient, Arc<Session>);

impl RelayClient {
    pub fn new(pace: Arc<Pace>, keys: Keys) -> Self {
        let state = watch::Sender::new(State::Connecting);
        Self { pace, deletions: Deletions::default(), keys, state }
    }

    /// Never returns. Keeps one of our own relays connected, and reads our mailbox there.
    pub async fn run(&self, announcements: &[Event], inbound: &Inbound) {
        let (mut pauses, mut reported) = (BackOff::up_to(LONGEST_PAUSE), None);
        loop {
            let began = Instant::now();
            let work = |session: Arc<Session>| async move {
                tokio::join!(
                    self.announce(&session, announcements),
                    self.keep_listening(&session, inbound),
                    self.keep_deleting(&session),
                );
            };
            let ended = self.connect(NamedBy::Owner, work).await;
            let Error { message, .. } = ended.err().unwrap_or_else(|| self.closed());
            if reported.as_ref() != Some(&message) {
                tracing::warn!("{message} sovr keeps trying.");
                reported = Some(message);
            }
            sleep(pauses.after(began.elapsed())).await;
            while self.pace.check_dial().is_err() {
                sleep(5 * POLL).await;
            }
        }
    }

    pub async fn publish(&self, event: &Event, turn: Turn) -> Result<()> {
        self.pace.check(turn)?;
        self.session().await?.publish(event, turn).await
    }

    pub async fn fetch(&self, filter: &Filter) -> Result<Vec<Event>> {
        Ok(self.session().await?.subscribe(filter).await?.0)
    }

    pub fn status(&self) -> RelayStatus {
        let (connected, error) = match &*self.state.borrow() {
            State::Connecting => (false, None),
            State::Up { read_error, .. } => {
                (true, read_error.as_ref().map(|error| error.message.clone()))
            }
            State::Down(error) => (false, Some(error.message.clone())),
        };
        RelayStatus { url: self.pace.url.to_string(), connected, error }
    }

    async fn session(&self) -> Result<Arc<Session>> {
        let mut states = self.state.subscribe();
        loop {
            match &*states.borrow_and_update() {
                State::Connecting => {}
                State::Up { session, .. } => return Ok(session.clone()),
                State::Down(error) => return Err(error.clone()),
            }
            states.changed().await.map_err(Error::internal)?;
        }
    }

    /// Runs `work` on a new connection, until either ends.
    pub async fn connect<F: Future>(
        &self,
        named_by: NamedBy,
        work: impl FnOnce(Arc<Session>) -> F,
    ) -> Result<F::Output> {
        let ended = match dial(&self.pace, named_by).await {
            Ok(socket) => {
                let (connection, unsent) = Connection::new(self.pace.clone());
                let session = Arc::new(Session::new(connection, self.keys.clone()));
                let _close = CloseOnDrop(self, session.clone());
                self.state.send_replace(State::Up { session: session.clone(), read_error: None });
                tokio::select! {
                    error = session.connection.run(socket, unsent) => Err(error),
                    done = work(session.clone()) => Ok(done),
                }
            }
            Err(error) => Err(error),
        };
        ended.inspect_err(|error| _ = self.state.send_replace(State::Down(error.clone())))
    }

    async fn announce(&self, session: &Session, announcements: &[Event]) {
        // Before any resend, since peers cannot add us without it.
        let turn = Turn::new(Rank::Repeat, 0);
        for event in announcements {
            if self.pace.limit().is_some() && has_recent_copy(session, event).await {
                continue;
            }
            while let Err(error) = session.publish(event, turn).await {
                if retry_ms(&error).is_none() {
                    tracing::warn!("Cannot publish this identity's card. {}", error.message);
                    break;
                }
                self.await_turn(turn).await;
            }
        }
    }

    /// A relay that will not show our mailbox may still take what we publish.
    async fn keep_listening(&self, session: &Session, inbound: &Inbound) {
        let (mut pauses, mut reported) = (BackOff::up_to(LONGEST_PAUSE), None);
        loop {
            let began = Instant::now();
            if let Err(error) = listen(session, inbound, || self.set_read_error(None)).await {
                if reported.replace(error.message.clone()).as_ref() != Some(&error.message) {
                    tracing::warn!("{}", error.message);
                }
                self.set_read_error(Some(error));
                sleep(pauses.after(began.elapsed())).await;
            }
        }
    }

    /// Many relays let only an author delete. There, a wrap stays until it expires.
    async fn keep_deleting(&self, session: &Session) {
        let turn = Turn::new(Rank::Deletion, 0);
        loop {
            self.deletions.gathered().await;
            self.await_turn(turn).await;
            let wraps = self.deletions.take_batch();
            let deleted = async {
                let request = deletions::request(&wraps, &nostr_keys(&self.keys)?)?;
                session.publish(&request, turn).await
            };
            if let Ok(Err(error)) = timeout(DELETION_LIMIT, deleted).await {
                tracing::debug!("{}", error.message);
                if retry_ms(&error).is_some() {
                    self.deletions.add(&wraps);
                    continue;
                }
            }
            if wraps.len() < deletions::FEW {
                let many = self.deletions.at_least(deletions::FEW);
                let _many_or_not = timeout(BETWEEN_SMALL_DELETIONS, many).await;
            }
        }
    }

    async fn await_turn(&self, turn: Turn) {
        while self.pace.check(Turn { patience_ms: 0, ..turn }).is_err() {
            sleep(POLL).await;
        }
    }

    fn set_read_error(&self, reason: Option<Error>) {
        self.state.send_modify(|state| {
            if let State::Up { read_error, .. } = state {
                *read_error = reason;
            }
        });
    }

    fn closed(&self) -> Error {
        self.pace.url.blame("is not connected")
    }
}

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        let Self(client, session) = self;
        session.connection.end();
        client.state.send_replace(State::Down(client.closed()));
    }
}

async fn has_recent_copy(session: &Session, event: &Event) -> bool {
    let filter =
        Filter::new().author(event.pubkey).kind(event.kind).since(Timestamp::now() - CARD_FRESH);
    let is_same = |stored: &Event| {
        is_genuine(stored, &filter) && stored.content == event.content && stored.tags == event.tags
    };
    session.subscribe(&filter).await.is_ok_and(|(stored, _)| stored.iter().any(is_same))
}
