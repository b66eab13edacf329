//! One Nostr relay, over as many connections as it takes.

use std::sync::Arc;
use std::time::Duration;

use nostr::prelude::{Event, EventId, Filter};
use sovr_core::{Error, Result};
use sovr_keys::Keys;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::RelayStatus;
use super::address::RelayUrl;
use super::back_off::BackOff;
use super::deletions::{self, Deletions};
use super::dial::{NamedBy, dial};
use super::intake::Intake;
use super::listen::listen;
use super::session::Session;
use super::wire::Wire;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const DELETION_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct Link {
    pub url: RelayUrl,
    deletions: Deletions,
    keys: Keys,
    state: watch::Sender<State>,
}

enum State {
    /// No attempt has ended yet.
    Connecting,
    Up {
        session: Arc<Session>,
        /// Why the mailbox cannot be read.
        deaf: Option<Error>,
    },
    Down(Error),
}

/// Ends a session, even if the future that serves it is dropped.
struct Hangup<'a>(&'a Link, Arc<Session>);

impl Link {
    pub fn new(url: RelayUrl, keys: Keys) -> Self {
        let state = watch::Sender::new(State::Connecting);
        Self { url, deletions: Deletions::default(), keys, state }
    }

    /// Never returns. Keeps one of our own relays connected, and reads our mailbox there.
    pub async fn stay(&self, announcements: &[Event], intake: &Intake) {
        let (mut pauses, mut reported) = (BackOff::up_to(LONGEST_PAUSE), None);
        loop {
            let began = Instant::now();
            let work = |session: Arc<Session>| async move {
                tokio::join!(
                    announce(&session, announcements),
                    self.keep_listening(&session, intake),
                    self.keep_deleting(&session),
                );
            };
            let Error { message, .. } = self.connect(NamedBy::Owner, work).await;
            if reported.as_ref() != Some(&message) {
                tracing::warn!("{message} sovr keeps trying.");
                reported = Some(message);
            }
            sleep(pauses.after(began.elapsed())).await;
        }
    }

    /// Holds one connection to a peer's relay, until it fails.
    pub async fn visit(&self) {
        let error = self.connect(NamedBy::Card, |_| std::future::pending()).await;
        tracing::debug!("{}", error.message);
    }

    pub async fn publish(&self, event: &Event) -> Result<()> {
        self.session().await?.publish(event).await
    }

    pub async fn fetch(&self, filter: &Filter) -> Result<Vec<Event>> {
        Ok(self.session().await?.subscribe(filter).await?.0)
    }

    pub fn delete(&self, wraps: &[EventId]) {
        self.deletions.add(wraps);
    }

    pub fn status(&self) -> RelayStatus {
        let (connected, error) = match &*self.state.borrow() {
            State::Connecting => (false, None),
            State::Up { deaf, .. } => (true, deaf.as_ref().map(|error| error.message.clone())),
            State::Down(error) => (false, Some(error.message.clone())),
        };
        RelayStatus { url: self.url.to_string(), connected, error }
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

    /// Runs `work` for as long as one connection lasts, and says why that ended.
    async fn connect<F>(&self, named_by: NamedBy, work: impl FnOnce(Arc<Session>) -> F) -> Error
    where
        F: Future<Output = ()>,
    {
        let error = match dial(&self.url, named_by).await {
            Ok(socket) => {
                let (wire, unsent) = Wire::new(self.url.clone());
                let session = Arc::new(Session::new(wire, self.keys.clone()));
                let _hangup = Hangup(self, session.clone());
                self.state.send_replace(State::Up { session: session.clone(), deaf: None });
                tokio::select! {
                    error = session.wire.pump(socket, unsent) => error,
                    () = work(session.clone()) => self.closed(),
                }
            }
            Err(error) => error,
        };
        self.state.send_replace(State::Down(error.clone()));
        error
    }

    /// A relay that will not show our mailbox may still take what we publish.
    async fn keep_listening(&self, session: &Session, intake: &Intake) {
        let mut pauses = BackOff::up_to(LONGEST_PAUSE);
        loop {
            let began = Instant::now();
            if let Err(error) = listen(session, intake, || self.set_deaf(None)).await {
                tracing::warn!("{}", error.message);
                self.set_deaf(Some(error));
                sleep(pauses.after(began.elapsed())).await;
            }
        }
    }

    /// Many relays let only an author delete. There, a wrap stays until it expires.
    async fn keep_deleting(&self, session: &Session) {
        loop {
            let wraps = self.deletions.next_batch().await;
            let deleted = async { session.publish(&deletions::request(&wraps, &self.keys)?).await };
            if let Ok(Err(error)) = timeout(DELETION_LIMIT, deleted).await {
                tracing::debug!("{}", error.message);
            }
        }
    }

    fn set_deaf(&self, reason: Option<Error>) {
        self.state.send_modify(|state| {
            if let State::Up { deaf, .. } = state {
                *deaf = reason;
            }
        });
    }

    fn closed(&self) -> Error {
        self.url.blame("is not connected")
    }
}

impl Drop for Hangup<'_> {
    fn drop(&mut self) {
        let Self(link, session) = self;
        session.wire.end();
        link.state.send_replace(State::Down(link.closed()));
    }
}

async fn announce(session: &Session, announcements: &[Event]) {
    for event in announcements {
        if let Err(error) = session.publish(event).await {
            tracing::warn!("Cannot publish this identity's card. {}", error.message);
        }
    }
}
