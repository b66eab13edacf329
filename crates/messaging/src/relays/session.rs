//! Requests on one connection, repeated after a login or a pause when the relay asks for either.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nostr::prelude::{Event, EventBuilder, Filter, FinalizeEvent, Kind, Tag};
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_keys::Keys;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::back_off::BackOff;
use super::pace::{Turn, Unsent};
use super::reason::Reason;
use super::unanswered::ANSWER_LIMIT;
use super::wire::{Exchange, MAX_UNREAD, Reply, Wire};
use crate::envelope::nostr_keys;

/// The detail that marks a refusal of our key.
pub(super) const RESTRICTED: &str = "restricted";
const CHALLENGE_WAIT: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Session {
    pub wire: Wire,
    keys: Keys,
    /// The challenge that we have answered to the relay's satisfaction.
    answered: Mutex<Option<String>>,
    subscriptions: AtomicU64,
}

/// What the relay gave, or its reason for refusing.
type Answer<T> = Result<T, String>;

impl Session {
    pub fn new(wire: Wire, keys: Keys) -> Self {
        let (answered, subscriptions) = Default::default();
        Self { wire, keys, answered, subscriptions }
    }

    /// Keeps to the relay's pace. The caller sets the time limit.
    pub async fn publish(&self, event: &Event, turn: Turn) -> Result<(), Unsent> {
        let (pace, mut logged_in) = (&self.wire.unanswered.pace, false);
        loop {
            self.wire.unanswered.admit(event.id.to_hex(), turn).await?;
            let Err(said) = self.in_time(self.offer("EVENT", event)).await? else {
                pace.note_served(turn);
                return Ok(());
            };
            match Reason::of(&said) {
                // The pace has learnt of it, and holds the next attempt back.
                Reason::TooFast | Reason::Banned => {
                    pace.note_turned_away(turn);
                    tracing::debug!("{}", self.refusal("an event", &said).message);
                }
                Reason::LoginWanted if !logged_in => {
                    self.log_in().await?;
                    logged_in = true;
                }
                _ => return Err(self.refusal("an event", &said).into()),
            }
        }
    }

    /// The first stored events that match, unverified, and the subscription to later ones.
    pub async fn subscribe(&self, filter: &Filter) -> Result<(Vec<Event>, Exchange<'_>)> {
        let (mut pauses, mut logged_in) = (BackOff::up_to(LONGEST_PAUSE), false);
        loop {
            let said = match self.in_time(self.request(filter)).await? {
                Ok(found) => return Ok(found),
                Err(said) => said,
            };
            match Reason::of(&said) {
                Reason::TooFast => sleep(Duration::from_secs(1) + pauses.next()).await,
                Reason::LoginWanted if !logged_in => {
                    self.log_in().await?;
                    logged_in = true;
                }
                _ => return Err(self.refusal("a subscription", &said)),
            }
        }
    }

    /// Answers the relay's challenge, unless that is done. The signature names this relay and this
    /// challenge, so it is good nowhere else.
    pub async fn log_in(&self) -> Result<()> {
        let url = &self.wire.url;
        let mut answered = self.answered.lock().await;
        let mut challenges = self.wire.challenge.subscribe();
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
            let answer = self.in_time(self.offer("AUTH", &proof)).await?;
            answer.map_err(|reason| self.refusal("our login", &reason))?;
            *answered = Some(challenge);
        }
        Ok(())
    }

    pub fn refusal(&self, what: &str, reason: &str) -> Error {
        let url = &self.wire.url;
        let error = url.blame(format!("refused {what}, saying {}", url.quote(reason)));
        if Reason::of(reason) == Reason::Restricted { error.with(RESTRICTED, true) } else { error }
    }

    async fn offer(&self, verb: &str, event: &Event) -> Result<Answer<()>> {
        match self.wire.ask(event.id.to_hex(), json!([verb, event])).await?.next().await? {
            Reply::Done => Ok(Ok(())),
            Reply::Refused(reason) => Ok(Err(reason)),
            Reply::Event(_) | Reply::Overflow => Err(self.wire.url.blame("answered out of turn")),
        }
    }

    async fn request(&self, filter: &Filter) -> Result<Answer<(Vec<Event>, Exchange<'_>)>> {
        let id = format!("s{}", self.subscriptions.fetch_add(1, Ordering::Relaxed));
        let mut exchange = self.wire.ask(id.clone(), json!(["REQ", id, filter])).await?;
        let mut stored = Vec::new();
        while stored.len() < MAX_UNREAD {
            match exchange.next().await? {
                Reply::Event(event) => stored.push(*event),
                Reply::Refused(reason) => return Ok(Err(reason)),
                Reply::Done | Reply::Overflow => break,
            }
        }
        Ok(Ok((stored, exchange)))
    }

    async fn in_time<T>(&self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(ANSWER_LIMIT, exchange).await.unwrap_or_else(|_| {
            let seconds = ANSWER_LIMIT.as_secs();
            Err(self.wire.url.blame(format!("took more than {seconds} s to answer")))
        })
    }
}
