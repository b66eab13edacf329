//! Keeps an agent authenticated. The token lives in this process's memory and nowhere else.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;
use sovr_core::{Error, Result, lock, parse_time};
use sovr_home::clock;

use super::link::{Call, Link};
use super::schedule::Schedule;
use super::{RemoteReply, RemoteSettings};
use crate::{AgentKey, Refusal};

const STEP_LIMIT: Duration = Duration::from_secs(15);
/// A timer stands still while the machine sleeps, so the clock is read instead.
const TICK: Duration = Duration::from_millis(250);

pub(super) struct Session {
    pub(super) link: Link,
    agent_id: String,
    key: AgentKey,
    /// Held during an exchange, so that there is one at a time.
    renewing: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

struct State {
    schedule: Schedule,
    token: Option<Token>,
    /// How many exchanges have ended, and why the last one failed if it did.
    attempts: u64,
    failure: Option<Error>,
}

type Token = Arc<str>;

impl Session {
    pub(super) fn start(RemoteSettings { url, agent_id, key }: RemoteSettings) -> Arc<Self> {
        if url.is_exposed() {
            tracing::warn!("{url} is plain HTTP: others can read tokens and secrets. Use https.");
        }
        let schedule = Schedule::new(clock::now());
        let state = Mutex::new(State { schedule, token: None, attempts: 0, failure: None });
        let renewing = tokio::sync::Mutex::default();
        let session = Arc::new(Self { link: Link::new(url), agent_id, key, renewing, state });
        tokio::spawn(keep_fresh(Arc::downgrade(&session)));
        session
    }

    /// A 401 means that the broker did nothing, so the call goes once more with a new session.
    pub(super) async fn send(&self, call: &Call) -> Result<RemoteReply> {
        let token = self.token().await?;
        let reply = self.send_as(call, Some(&token)).await?;
        if reply.status != StatusCode::UNAUTHORIZED {
            return Ok(reply);
        }
        lock(&self.state).forget(&token);
        self.send_as(call, Some(&self.token().await?)).await
    }

    async fn send_as(&self, call: &Call, token: Option<&str>) -> Result<RemoteReply> {
        Ok(RemoteReply::new(self.link.url.clone(), self.link.send(call, token).await?))
    }

    async fn token(&self) -> Result<Token> {
        let seen = lock(&self.state).attempts;
        if let Some(token) = lock(&self.state).live_token() {
            return Ok(token);
        }
        let _renewing = self.renewing.lock().await;
        // Calls that waited for one exchange share its outcome.
        let shared = lock(&self.state).outcome_since(seen);
        let outcome = match shared {
            Some(outcome) => outcome,
            None => self.renew().await,
        };
        let is_spent = || lock(&self.state).schedule.is_spent();
        outcome.map_err(|cause| if is_spent() { retries_spent(&cause) } else { cause })
    }

    /// The caller holds `renewing`.
    async fn renew(&self) -> Result<Token> {
        let outcome = self.exchange().await;
        let (mut state, now) = (lock(&self.state), clock::now());
        state.attempts += 1;
        state.failure = outcome.as_ref().err().cloned();
        let (token, expires_at) = outcome.inspect_err(|cause| {
            state.schedule.failed(now);
            tracing::warn!("no new session with the broker: {}", cause.message);
        })?;
        state.schedule.issued(expires_at, now);
        Ok(Arc::clone(state.token.insert(token)))
    }

    /// Gives a token and the time of its expiry.
    async fn exchange(&self) -> Result<(Token, i64)> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Challenge {
            challenge_id: String,
            challenge: String,
        }
        #[derive(Deserialize)]
        struct Exchanged {
            session: Issued,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Issued {
            token: String,
            expires_at: String,
        }
        let step = async |name, body| {
            let call = Call::post(&["v1", "agents", &self.agent_id, "sessions", name], &body)?;
            self.send_as(&call.within(STEP_LIMIT), None).await
        };
        let Challenge { challenge_id, challenge } =
            step("challenge", json!({})).await?.json().await?;
        // Otherwise the broker could have this key sign a message of any other protocol.
        if !is_random_with_prefix(&challenge, "abc_") {
            return Err(self.link.url.blame("asked us to sign something that is no challenge"));
        }
        let signature = self.key.sign(&challenge);
        let proof =
            json!({ "challengeId": challenge_id, "challenge": challenge, "signature": signature });
        let Exchanged { session } = step("exchange", proof).await?.json().await?;
        match parse_time(&session.expires_at) {
            Some(expires_at) if is_random_with_prefix(&session.token, "abs_") => {
                Ok((session.token.into(), expires_at))
            }
            _ => Err(self.link.url.blame("sent a malformed session")),
        }
    }
}

impl State {
    fn live_token(&self) -> Option<Token> {
        self.token.clone().filter(|_| self.schedule.has_session(clock::now()))
    }

    fn outcome_since(&self, attempts: u64) -> Option<Result<Token>> {
        let failure = || self.failure.clone().filter(|_| self.attempts != attempts);
        self.live_token().map(Ok).or_else(|| failure().map(Err))
    }

    /// Does nothing if another call has already replaced that token.
    fn forget(&mut self, rejected: &Token) {
        if self.token.take_if(|token| Arc::ptr_eq(token, rejected)).is_some() {
            self.schedule.rejected(clock::now());
        }
    }
}

async fn keep_fresh(session: Weak<Session>) {
    while let Some(session) = session.upgrade() {
        let renewing = session.renewing.lock().await;
        if lock(&session.state).schedule.is_due(clock::now()) {
            // A failure is logged, and the next call reports it.
            session.renew().await.ok();
        }
        drop(renewing);
        drop(session);
        tokio::time::sleep(TICK).await;
    }
}

/// The prefix, then 32 bytes in base64url.
fn is_random_with_prefix(text: &str, prefix: &str) -> bool {
    let is_base64url = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    text.strip_prefix(prefix).is_some_and(|rest| rest.len() == 43 && rest.bytes().all(is_base64url))
}

fn retries_spent(cause: &Error) -> Error {
    Refusal::SessionRefreshFailed.error(
        format!("The session could not be refreshed, and its retries are spent. {}", cause.message),
        format!("Each new call tries once more. {}", cause.hint),
    )
}
