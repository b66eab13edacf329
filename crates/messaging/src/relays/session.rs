//! Requests on one connection, repeated after a login or a pause when the relay asks for either.

use std::mem::replace;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nostr::prelude::{Event, EventBuilder, Filter, FinalizeEvent, Kind, Tag};
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_keys::Keys;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::back_off::BackOff;
use super::connection::{Connection, Exchange, MAX_UNREAD, Reply};
use super::in_flight::ANSWER_LIMIT;
use super::queue::Turn;
use super::reason::Reason;
use crate::messaging_key::nostr_keys;

const CHALLENGE_WAIT: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Session {
    pub connection: Connection,
    keys: Keys,
    /// The challenge to which the relay has accepted our answer.
    answered: Mutex<Option<String>>,
    subscriptions: AtomicU64,
}

impl Session {
    pub fn new(connection: Connection, keys: Keys) -> Self {
        let (answered, subscriptions) = Default::default();
        Self { connection, keys, answered, subscriptions }
    }

    /// Keeps to the relay's pace. The caller sets the time limit.
    pub async fn publish(&self, event: &Event, turn: Turn) -> Result<()> {
        let (pace, mut logged_in) = (&self.connection.in_flight.pace, false);
        loop {
            self.connection.in_flight.admit(event.id.to_hex(), turn).await?;
            let Err(error) = self.offer("an event", "EVENT", event).await else {
                pace.note_answer(turn, true);
                return Ok(());
            };
            match error.kind::<Reason>() {
                // The pace has recorded it, and holds the next attempt back.
                Some(Reason::TooFast | Reason::Banned) => {
                    pace.note_answer(turn, false);
                    tracing::debug!("{}", error.message);
                }
                Some(Reason::LoginWanted) if !replace(&mut logged_in, true) => {
                    self.log_in().await?
                }
                _ => return Err(error),
            }
        }
    }

    /// The first stored events that match, unverified, and the subscription to later ones.
    pub async fn subscribe(&self, filter: &Filter) -> Result<(Vec<Event>, Exchange<'_>)> {
        let (mut pauses, mut logged_in) = (BackOff::up_to(LONGEST_PAUSE), false);
        loop {
            let found = self.in_time(self.request(filter)).await;
            match found.as_ref().err().and_then(Error::kind::<Reason>) {
                Some(Reason::TooFast) => sleep(Duration::from_secs(1) + pauses.next()).await,
                Some(Reason::LoginWanted) if !replace(&mut logged_in, true) => {
                    self.log_in().await?
                }
                _ => return found,
            }
        }
    }

    /// Answers the relay's challenge, unless that is done. The signature names this relay and this
    /// challenge, so it is good nowhere else.
    pub async fn log_in(&self) -> Result<()> {
        let url = &self.connection.url;
        let mut answered = self.answered.lock().await;
        let mut challenges = self.connection.challenge.subscribe();
        let _in_time_or_not =
            timeout(CHALLENGE_WAIT, challenges.wait_for(Option::is_some)).await.is_ok();
        let challenge = challenges.borrow().clone();
        let challenge =
            challenge.ok_or_else(|| url.blame("wants a login, but sent no challenge"))?;
        if answered.as_ref() != Some(&challenge) {
            let proof = EventBuilder::new(Kind::Authentication, "")
                .tag(Tag::custom("relay", [url.to_string()]))
                .tag(Tag::custom("challenge", [&challenge]))
                .finalize(&nostr_keys(&self.keys)?)
                .map_err(Error::internal)?;
            self.offer("our login", "AUTH", &proof).await?;
            *answered = Some(challenge);
        }
        Ok(())
    }

    async fn offer(&self, what: &'static str, verb: &str, event: &Event) -> Result<()> {
        let asked = self.connection.ask(what, event.id.to_hex(), json!([verb, event]));
        match self.in_time(async { asked.await?.next().await }).await? {
            Reply::Done => Ok(()),
            _ => Err(self.connection.url.blame("answered out of turn")),
        }
    }

    async fn request(&self, filter: &Filter) -> Result<(Vec<Event>, Exchange<'_>)> {
        let id = format!("s{}", self.subscriptions.fetch_add(1, Ordering::Relaxed));
        let frame = json!(["REQ", id, filter]);
        let mut exchange = self.connection.ask("a subscription", id, frame).await?;
        let mut stored = Vec::new();
        while stored.len() < MAX_UNREAD
            && let Reply::Event(event) = exchange.next().await?
        {
            stored.push(*event);
        }
        Ok((stored, exchange))
    }

    async fn in_time<T>(&self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(ANSWER_LIMIT, exchange).await.unwrap_or_else(|_| {
            let seconds = ANSWER_LIMIT.as_secs();
            Err(self.connection.url.blame(format!("took more than {seconds} s to answer")))
        })
    }
}
