//! From a signed challenge to a session.
//!
//! Anyone may ask for a challenge, so none is stored: its id holds its time, and its text is a MAC
//! of that id and the agent's. A flood therefore fills nothing and crowds nobody out. A challenge
//! gets a row only once it is spent, which takes the agent's signature.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use sovr_core::{Error, Result};
use sovr_gate::audit::Event;
use sovr_home::store::StoreResult;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::agents::{no_agent, revoked};
use crate::tickets::{Kind, Token};
use crate::vault::StoreTx;
use crate::{KeypairAgent, Refusal, Vault, denied};

pub const SESSION_PREFIX: &str = Kind::Session.prefix();
/// How far ahead the clock that made a challenge may be.
const SKEW_MS: i64 = 5_000;
/// For one agent and reason. Anyone can cause these, and must not be able to fill the disk.
const REJECTIONS_LOGGED_A_MINUTE: u32 = 10;
const LOG_IN_AGAIN: &str = "Ask for a new challenge, and exchange it for a session.";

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

/// Why a login or a session is refused: the audit log's result and reason, and the caller's error.
struct Rejection(&'static str, &'static str, Error);

impl Vault {
    pub fn challenge(&self, agent_id: &str) -> Result<Challenge> {
        self.read(|store| {
            let agent = store.agent(agent_id)?;
            if agent.revoked_at.is_some() {
                return Err(no_agent().into());
            }
            if agent.public_key.is_none() {
                return Err(not_enrolled(Refusal::EnrollmentRequired).into());
            }
            let made = u64::try_from(store.now).map_err(Error::internal)?;
            let id = uuid::Builder::from_unix_timestamp_millis(made, &sovr_keys::random()?);
            let id = id.into_uuid().to_string();
            let text = store.challenge_text(&agent, &id)?;
            Ok(Challenge { id, text, expires_at: store.now + Kind::Challenge.lifetime_ms() })
        })
    }

    /// One transaction checks and spends the challenge, so it yields one session however many race.
    pub fn exchange(&self, agent_id: &str, proof: &Proof) -> Result<Token> {
        let outcome = self.change(|store, events| {
            let agent = store.agent(agent_id)?;
            if let Some(rejection) = store.check_proof(&agent, proof)? {
                return Ok(Err(rejection));
            }
            store.save_ticket(Kind::Challenge, &proof.challenge, agent_id, ())?;
            events.push(agent.event("agent.session_issue"));
            store.save_agent(&KeypairAgent { last_used_at: Some(store.now), ..agent })?;
            store.issue_ticket(Kind::Session, agent_id, ()).map(Ok)
        })?;
        outcome.map_err(|rejection| self.reject(Some(agent_id), rejection))
    }

    /// Nothing is cached, so a revocation holds from the next request.
    pub fn authenticate(&self, token: &str) -> Result<KeypairAgent> {
        let session = self.read(|store| {
            let Some(ticket) = store.ticket::<()>(Kind::Session, token)? else { return Ok(None) };
            Ok(Some((store.agent(&ticket.agent_id)?, ticket.has_expired())))
        })?;
        let unauthorized = |message| Refusal::Unauthorized.error(message, LOG_IN_AGAIN);
        let Some((agent, has_expired)) = session else {
            let error = unauthorized("The session is unknown or revoked.");
            return Err(self.reject(None, Rejection("denied", "unknown_credential", error)));
        };
        let rejection = if agent.revoked_at.is_some() {
            let Error { message, hint, .. } = revoked();
            let error = Refusal::Unauthorized.error(message, hint);
            Rejection("revoked", "session_agent_revoked", error)
        } else if has_expired {
            Rejection("expired", "session_expired", unauthorized("The session has expired."))
        } else {
            return Ok(agent);
        };
        Err(self.reject(Some(&agent.id), rejection))
    }

    /// An unknown token is no error. With `only_of`, nor is another agent's, which stays.
    pub fn revoke_session(&self, token: &str, only_of: Option<&str>) -> Result<()> {
        self.change(|store, events| {
            let ticket = store.ticket::<()>(Kind::Session, token)?;
            if let Some(ticket) = ticket.filter(|it| only_of.is_none_or(|id| id == it.agent_id)) {
                store.take_ticket::<()>(Kind::Session, token)?;
                events.push(Event::new("agent.session_revoke").with("agentId", ticket.agent_id));
            }
            Ok(())
        })
    }

    fn reject(&self, agent_id: Option<&str>, rejection: Rejection) -> Error {
        let Rejection(result, reason, error) = rejection;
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

impl StoreTx<'_> {
    fn check_proof(&self, agent: &KeypairAgent, proof: &Proof) -> StoreResult<Option<Rejection>> {
        let reject = |result, reason, error| Ok(Some(Rejection(result, reason, error)));
        if agent.revoked_at.is_some() {
            return reject("revoked", "agent_revoked", revoked());
        }
        let Some(key) = &agent.public_key else {
            return reject("denied", "agent_not_enrolled", not_enrolled(Refusal::AgentNotEnrolled));
        };
        let expected = self.challenge_text(agent, &proof.challenge_id)?;
        let is_ours = bool::from(expected.as_bytes().ct_eq(proof.challenge.as_bytes()));
        if !is_ours || self.ticket::<()>(Kind::Challenge, &expected)?.is_some() {
            let message = "The challenge is unknown, spent, or another agent's.";
            let error = Refusal::AgentChallengeNotFound.error(message, LOG_IN_AGAIN);
            return reject("denied", "invalid_challenge", error);
        }
        // The first 48 bits of a version 7 UUID are its time.
        let made = Uuid::try_parse(&proof.challenge_id).map_err(Error::internal)?.as_u128() >> 80;
        let age = self.now - i64::try_from(made).map_err(Error::internal)?;
        if !(-SKEW_MS..Kind::Challenge.lifetime_ms()).contains(&age) {
            let message = "The challenge is over 60 s old.";
            let error = Refusal::AgentChallengeExpired.error(message, LOG_IN_AGAIN);
            return reject("expired", "challenge_expired", error);
        }
        if !key.verifies(&expected, &proof.signature) {
            let hint = "Sign the whole challenge with the enrolled key, and send it as base64url.";
            let error = denied("The signature is not this agent's.", hint);
            return reject("denied", "invalid_signature", error);
        }
        Ok(None)
    }

    fn challenge_text(&self, agent: &KeypairAgent, challenge_id: &str) -> Result<String> {
        let mac = self.digest("challenge", &format!("{}/{challenge_id}", agent.id))?;
        let mac = URL_SAFE_NO_PAD.encode(hex::decode(mac).map_err(Error::internal)?);
        Ok(format!("{}{mac}", Kind::Challenge.prefix()))
    }
}

fn not_enrolled(refusal: Refusal) -> Error {
    refusal.error("This agent has no key yet.", "Enrol with its bootstrap token first.")
}
