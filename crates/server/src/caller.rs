//! Who sent a request over HTTP, and what they may do. Nothing is allowed unless a scope says so.

use std::sync::Arc;
use std::time::SystemTime;

use sovr_agent::broker::{AgentSession, Refusal};
use sovr_core::{Error, Result};

use crate::api_keys::{ApiScope, Rights};
use crate::problem::ProblemCode;

/// An extension of every request.
#[derive(Debug, Clone)]
pub struct Caller {
    pub request_id: String,
    pub(crate) credential: Credential,
}

#[derive(Debug, Clone)]
pub(crate) enum Credential {
    /// No key has ever been made, and this is the server's own user. The home's memory is open, and
    /// nothing else.
    Keyless,
    WithKey(Arc<Rights>),
    /// A keypair agent, with the scopes that the owner gave it.
    InSession(Arc<Rights>, AgentSession),
    /// A session token that is no good, or that a frozen or locked vault cannot check. Without keys,
    /// anyone who is not known to be the server's own user.
    Rejected(Error),
    /// Keys are on, and this caller showed no good one.
    Unknown,
}

impl Caller {
    /// Fails with 401 for a missing or unknown key, and 403 for too little scope.
    pub fn require(&self, scope: ApiScope) -> Result<()> {
        self.require_known()?;
        let (detail, command) = match &self.credential {
            _ if self.has(scope) => return Ok(()),
            Credential::InSession(..) => (format!("This agent lacks the {scope} scope."), "agent"),
            Credential::WithKey(key) => {
                (format!("The key {} lacks the {scope} scope.", key.id), "key")
            }
            _ => (format!("This needs an API key with the {scope} scope."), "key"),
        };
        let hint = format!("Ask the owner for one: `sovr {command} add NAME --scopes {scope}`.");
        Err(ProblemCode::Forbidden.error(detail, hint))
    }

    pub(crate) fn require_known(&self) -> Result<()> {
        match &self.credential {
            Credential::Keyless | Credential::WithKey(_) | Credential::InSession(..) => Ok(()),
            Credential::Rejected(why) if why.is(Refusal::Unauthorized) => {
                Err(ProblemCode::Unauthorized.error(why.message.clone(), why.hint.clone()))
            }
            Credential::Rejected(why) => Err(why.clone()),
            Credential::Unknown => Err(ProblemCode::Unauthorized.error(
                "The API key is missing, unknown or revoked.",
                "Send `Authorization: Bearer KEY`. The owner makes keys with `sovr key add`.",
            )),
        }
    }

    /// `None` if the bearer is no session token.
    pub(crate) fn session(&self) -> Result<Option<&AgentSession>> {
        match &self.credential {
            Credential::InSession(_, session) => Ok(Some(session)),
            Credential::Rejected(why) => Err(why.clone()),
            Credential::Keyless | Credential::WithKey(_) | Credential::Unknown => Ok(None),
        }
    }

    pub fn has(&self, scope: ApiScope) -> bool {
        match &self.credential {
            Credential::Keyless => ApiScope::Admin.covers(scope),
            Credential::WithKey(rights) | Credential::InSession(rights, _) => {
                rights.scopes.iter().any(|held| held.covers(scope))
            }
            Credential::Rejected(_) | Credential::Unknown => false,
        }
    }

    pub fn key_id(&self) -> Option<&str> {
        self.rights().map(|rights| rights.id.as_str())
    }

    pub fn rights(&self) -> Option<&Rights> {
        match &self.credential {
            Credential::WithKey(rights) | Credential::InSession(rights, _) => Some(rights),
            Credential::Keyless | Credential::Rejected(_) | Credential::Unknown => None,
        }
    }
}

/// A ULID: 48 bits of time and 80 of chance. It labels a request and protects nothing.
pub(crate) fn new_request_id() -> String {
    const DIGITS: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
    let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let bits = millis << 80 | fastrand::u128(..1 << 80);
    (0..26).rev().map(|place| char::from(DIGITS[(bits >> (5 * place)) as usize & 31])).collect()
}
