//! From a signed challenge to a session.
//!
//! Anyone may ask for a challenge, so none is stored: its id holds its time, and its text is a MAC
//! of that id and the agent's. A flood therefore fills nothing and crowds nobody out. A challenge
//! gets a row only once it is spent, which takes the agent's signature.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use sovr_core::{Error, MINUTE_MS, Moment, Result};
use sovr_gate::audit::Event;
use sovr_home::clock;
use sovr_home::store::StoreResult;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::agents::{no_agent, revoked};
use crate::tickets::{Kind, Token};
use crate::vault::Desk;
use crate::{KeypairAgent, Refusal, Vault};

pub const SESSION_PREFIX: &str = Kind::Session.prefix();
/// How far ahead the clock that made a challenge may be.
const SKEW_MS: i64 = 5_000;
/// For one agent and reason. Strangers cause these, and must not be able to fill the disk.
const REJECTIONS_LOGGED_A_MINUTE: u32 = 10;

pub struct Challenge {
    pub id: String,
    pub text: String,
    pub expires_at: i64,
}

/// An agent's answer to a [`Challenge`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Proof {
    challenge_id: String,
    challenge: String,
    signature: String,
}

/// How many rejections this process has seen, by agent and reason, and since when.
#[derive(Clone, Default)]
pub(crate) struct Rejections(Arc<Mutex<HashMap<String, (Moment, u32)>>>);

#[derive(Clone, Copy)]
enum Rejection {
    AgentRevoked,
    NotEnrolled,
    InvalidChallenge,
    ChallengeExpired,
    InvalidSignature,
    UnknownSession,
    SessionExpired,
    SessionAgentRevoked,
}

impl Vault {
    pub fn challenge(&self, agent_id: &str) -> Result<Challenge> {
        self.read(|desk| {
            let agent = desk.agent(agent_id)?;
            if agent.revoked_at.is_some() {
                return Err(no_agent().into());
            }
            if agent.public_key.is_none() {
                return Err(not_enrolled(Refusal::EnrollmentRequired).into());
            }
            let made = u64::try_from(desk.now).map_err(Error::internal)?;
            let id = uuid::Builder::from_unix_timestamp_millis(made, &sovr_keys::random()?);
            let id = id.into_uuid().to_string();
            let text = desk.challenge_text(&agent, &id)?;
            Ok(Challenge { id, text, expires_at: desk.now + Kind::Challenge.lifetime_ms() })
        })
    }

    /// One transaction checks and spends the challenge, so it yields one session however many race.
    pub fn exchange(&self, agent_id: &str, proof: &Proof) -> Result<Token> {
        let outcome = self.change(|desk, events| {
            let agent = desk.agent(agent_id)?;
            if let Some(rejection) = desk.objection(&agent, proof)? {
                return Ok(Err(rejection));
            }
            desk.save_ticket(Kind::Challenge, &proof.challenge, agent_id, ())?;
            events.push(agent.event("agent.session_issue"));
            desk.save_agent(&KeypairAgent { last_used_at: Some(desk.now), ..agent })?;
            desk.issue_ticket(Kind::Session, agent_id, ()).map(Ok)
        })?;
        outcome.map_err(|rejection| self.reject(Some(agent_id), rejection))
    }

    /// Nothing is cached, so a revocation holds from the next request.
    pub fn authenticate(&self, token: &str) -> Result<KeypairAgent> {
        let session = self.read(|desk| {
            let Some(ticket) = desk.ticket::<()>(Kind::Session, token)? else { return Ok(None) };
            Ok(Some((desk.agent(&ticket.agent_id)?, ticket.has_expired())))
        })?;
        match session {
            None => Err(self.reject(None, Rejection::UnknownSession)),
            Some((agent, _)) if agent.revoked_at.is_some() => {
                Err(self.reject(Some(&agent.id), Rejection::SessionAgentRevoked))
            }
            Some((agent, true)) => Err(self.reject(Some(&agent.id), Rejection::SessionExpired)),
            Some((agent, false)) => Ok(agent),
        }
    }

    /// An unknown token is no error. With `only_of`, nor is another agent's, which stays.
    pub fn revoke_session(&self, token: &str, only_of: Option<&str>) -> Result<()> {
        self.change(|desk, events| {
            let ticket = desk.ticket::<()>(Kind::Session, token)?;
            if let Some(ticket) = ticket.filter(|it| only_of.is_none_or(|id| id == it.agent_id)) {
                desk.take_ticket::<()>(Kind::Session, token)?;
                events.push(Event::new("agent.session_revoke").with("agentId", ticket.agent_id));
            }
            Ok(())
        })
    }

    fn reject(&self, agent_id: Option<&str>, rejection: Rejection) -> Error {
        let (result, reason, error) = rejection.parts();
        let event = Event::new("agent.session_reject").with("agentId", agent_id);
        let event = event.with("result", result).with("reason", reason).unsynced();
        if self.rejections.count(format!("{agent_id:?}/{reason}")) <= REJECTIONS_LOGGED_A_MINUTE
            && let Err(failure) = self.gate.commit(|commit| commit.audit(event))
        {
            tracing::warn!("{failure}");
        }
        error
    }
}

impl Desk<'_> {
    fn objection(&self, agent: &KeypairAgent, proof: &Proof) -> StoreResult<Option<Rejection>> {
        let key = match (agent.revoked_at, &agent.public_key) {
            (Some(_), _) => return Ok(Some(Rejection::AgentRevoked)),
            (None, None) => return Ok(Some(Rejection::NotEnrolled)),
            (None, Some(key)) => key,
        };
        let expected = self.challenge_text(agent, &proof.challenge_id)?;
        let is_ours = bool::from(expected.as_bytes().ct_eq(proof.challenge.as_bytes()));
        if !is_ours || self.ticket::<()>(Kind::Challenge, &expected)?.is_some() {
            return Ok(Some(Rejection::InvalidChallenge));
        }
        // The first 48 bits of a version 7 UUID are its time.
        let made = Uuid::try_parse(&proof.challenge_id).map_err(Error::internal)?.as_u128() >> 80;
        let age = self.now - i64::try_from(made).map_err(Error::internal)?;
        if !(-SKEW_MS..Kind::Challenge.lifetime_ms()).contains(&age) {
            return Ok(Some(Rejection::ChallengeExpired));
        }
        Ok((!key.verifies(&expected, &proof.signature)).then_some(Rejection::InvalidSignature))
    }

    fn challenge_text(&self, agent: &KeypairAgent, challenge_id: &str) -> Result<String> {
        let mac = self.digest("challenge", &format!("{}/{challenge_id}", agent.id))?;
        let mac = URL_SAFE_NO_PAD.encode(hex::decode(mac).map_err(Error::internal)?);
        Ok(format!("{}{mac}", Kind::Challenge.prefix()))
    }
}

impl Rejections {
    fn count(&self, key: String) -> u32 {
        let now = clock::now();
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        seen.retain(|_, (since, _)| !since.possibly_passed(MINUTE_MS, now));
        let (_, count) = seen.entry(key).or_insert((now, 0));
        *count = count.saturating_add(1);
        *count
    }
}

impl Rejection {
    /// The log's result and reason, and what the caller is told.
    fn parts(self) -> (&'static str, &'static str, Error) {
        let again = "Ask for a new challenge, and exchange it for a session.";
        let unauthorized = |message| Refusal::Unauthorized.error(message, again);
        match self {
            Self::AgentRevoked => ("revoked", "agent_revoked", revoked()),
            Self::NotEnrolled => {
                ("denied", "agent_not_enrolled", not_enrolled(Refusal::AgentNotEnrolled))
            }
            Self::InvalidChallenge => {
                let message = "The challenge is unknown, spent, or another agent's.";
                (
                    "denied",
                    "invalid_challenge",
                    Refusal::AgentChallengeNotFound.error(message, again),
                )
            }
            Self::ChallengeExpired => {
                let message = "The challenge is over 60 s old.";
                (
                    "expired",
                    "challenge_expired",
                    Refusal::AgentChallengeExpired.error(message, again),
                )
            }
            Self::InvalidSignature => {
                let message = "The signature is not this agent's.";
                let hint =
                    "Sign the whole challenge with the enrolled key, and send it as base64url.";
                ("denied", "invalid_signature", Refusal::PermissionDenied.error(message, hint))
            }
            Self::UnknownSession => {
                ("denied", "unknown_credential", unauthorized("The session is unknown or revoked."))
            }
            Self::SessionExpired => {
                ("expired", "session_expired", unauthorized("The session has expired."))
            }
            Self::SessionAgentRevoked => {
                let Error { message, hint, .. } = revoked();
                ("revoked", "session_agent_revoked", Refusal::Unauthorized.error(message, hint))
            }
        }
    }
}

fn not_enrolled(refusal: Refusal) -> Error {
    refusal.error("This agent has no key yet.", "Enrol with its bootstrap token first.")
}
