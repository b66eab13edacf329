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
use super::wire::{Exchange, MAX_UNREAD, Reply, Wire};
use crate::envelope::nostr_keys;

const ANSWER_LIMIT: Duration = Duration::from_secs(15);
const CHALLENGE_WAIT: Duration = Duration::from_secs(3);
const LONGEST_THROTTLE: Duration = Duration::from_secs(4);

pub(super) struct Session {
    pub wire: Wire,
    keys: Keys,
    /// The challenge that we have answered to the relay's satisfaction.
    answered: Mutex<Option<String>>,
    /// Rate-limited requests queue here, so that one at a time tries again.
    throttle: Mutex<()>,
    subscriptions: AtomicU64,
}

/// What the relay gave, or its reason for refusing.
type Answer<T> = Result<T, String>;

impl Session {
    pub fn new(wire: Wire, keys: Keys) -> Self {
        let (answered, throttle, subscriptions) = Default::default();
        Self { wire, keys, answered, throttle, subscriptions }
    }

    /// Outlasts any rate limit, so the caller sets the time limit.
    pub async fn publish(&self, event: &Event) -> Result<()> {
        self.insist("an event", || self.offer("EVENT", event)).await
    }

    /// The first stored events that match, unverified, and the subscription to later ones.
    pub async fn subscribe(&self, filter: &Filter) -> Result<(Vec<Event>, Exchange<'_>)> {
        self.insist("a subscription", || self.request(filter)).await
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
        url.blame(format!("refused {what}, saying {}", url.quote(reason)))
    }

    async fn insist<T, F>(&self, what: &str, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<Answer<T>>>,
    {
        let (mut pauses, mut turn, mut logged_in) = (BackOff::up_to(LONGEST_THROTTLE), None, false);
        loop {
            match self.in_time(attempt()).await? {
                Ok(value) => return Ok(value),
                Err(reason) if reason.starts_with("auth-required:") && !logged_in => {
                    self.log_in().await?;
                    logged_in = true;
                }
                Err(reason) if reason.starts_with("rate-limited:") => {
                    tracing::debug!("{}", self.refusal(what, &reason).message);
                    if turn.is_some() {
                        sleep(pauses.next()).await;
                    } else {
                        turn = Some(self.throttle.lock().await);
                    }
                }
                Err(reason) => return Err(self.refusal(what, &reason)),
            }
        }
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
