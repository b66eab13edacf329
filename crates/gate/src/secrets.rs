//! The gate for secrets. The vault's grants say whether a use is allowed; here it meets the freeze,
//! the owner's approval and the log.

use serde::{Deserialize, Serialize};
use sovr_core::{Address, Error, Id, Result};
use sovr_home::Cancellation;
use sovr_keys::Keys;

use crate::approval::{Consent, Gated, Status, Subject};
use crate::audit::Event;
use crate::denials::Door;
use crate::sealed::damaged;
use crate::{Commit, Freeze, Sealed};

const SHOWN_BODY_CHARS: usize = 4096;

/// One exact use of one secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecretUse {
    /// An identity's address, or a keypair agent's id.
    pub who: String,
    /// The identity that a keypair agent acts as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acts_as: Option<Address>,
    pub item_id: String,
    pub label: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// The request or the command, as the owner reads it.
    pub action: String,
    /// Binds an approval to all that `action` leaves out, such as a body.
    pub digest: String,
    /// The agent's own words.
    pub purpose: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enclosed: Option<Enclosed>,
    /// With this, `action` is only an outline, and `purpose` and `enclosed` are left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<Sealed>,
}

/// What [`SecretUse::sealed`] holds.
#[derive(Serialize, Deserialize)]
struct Private {
    action: String,
    purpose: Option<String>,
    enclosed: Option<Enclosed>,
}

/// What an agent sends with a request. It is for the owner to read, and never logged.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enclosed {
    pub(crate) headers: Vec<String>,
    pub(crate) body_start: String,
    pub(crate) body_bytes: usize,
}

impl SecretUse {
    /// Seals all that the agent wrote beyond `outline`, if there is any. `keys` are the vault's.
    pub fn seal(self, keys: &Keys, outline: String) -> Result<Self> {
        let has_content = |it: &Enclosed| !it.headers.is_empty() || it.body_bytes > 0;
        if self.action == outline
            && self.purpose.is_none()
            && !self.enclosed.as_ref().is_some_and(has_content)
        {
            return Ok(self);
        }
        let private =
            Private { action: self.action, purpose: self.purpose, enclosed: self.enclosed };
        let text = serde_json::to_string(&private).map_err(Error::internal)?;
        let sealed = Some(Sealed::new(keys, &text)?);
        Ok(Self { action: outline, purpose: None, enclosed: None, sealed, ..self })
    }

    /// Undoes [`Self::seal`], given the text of its sealed part.
    pub(crate) fn unsealed(&self, text: &str) -> Result<Self> {
        let Private { action, purpose, enclosed } =
            serde_json::from_str(text).map_err(|_| damaged())?;
        Ok(Self { action, purpose, enclosed, sealed: None, ..self.clone() })
    }

    /// Whether a record is for this use. Those of earlier releases have it in the clear.
    pub(crate) fn is_recorded_as(&self, subject: &Subject) -> bool {
        let Subject::Secret { secret } = subject else { return false };
        let whole = || self.unsealed(self.sealed.as_ref()?.text()?).ok();
        secret == self || whole().as_ref() == Some(secret)
    }
}

impl Enclosed {
    pub fn new(headers: Vec<String>, body: &str) -> Self {
        let body_start = body.chars().take(SHOWN_BODY_CHARS).collect();
        Self { headers, body_start, body_bytes: body.len() }
    }
}

/// Leave to attach one secret once. Only the gate makes one, after the log has it, and it cannot be
/// copied.
#[must_use]
pub struct SecretPermit(SecretUse);

impl Commit<'_> {
    /// With `ask`, it needs the owner's approval, and uses that up. `event` is logged first.
    pub fn permit_secret(
        &mut self,
        wanted: SecretUse,
        ask: bool,
        named: Option<Id>,
        event: Event,
    ) -> Result<Gated<SecretPermit>> {
        self.ensure_secrets_not_frozen()?;
        Cancellation::ensure_wanted()?;
        if ask {
            self.void_approvals_frozen_elsewhere()?;
        }
        let mut approval = named
            .map(|id| self.named_approval(id, |asked| wanted.is_recorded_as(asked)))
            .transpose()?;
        if ask {
            match self.consent_to_secret(&wanted, approval)? {
                Consent::Given(given) => approval = Some(*given),
                Consent::Awaited(pending) => return Ok(Gated::NeedsApproval(pending)),
            }
        }
        if let Some(used) = &mut approval {
            used.status = Status::Used;
            self.save_approval(used)?;
        }
        self.clear_denials(Door::Secrets)?;
        self.audit(event.with("approvalId", approval.map(|used| used.id.to_string())))?;
        Ok(Gated::Done(SecretPermit(wanted)))
    }

    /// Logs a use that no grant allows, and gives its error back.
    pub fn deny_secret(&mut self, event: Event, denial: Error) -> Result<Error> {
        self.audit(event.because(&denial))?;
        // At the home's gate, one agent's denials would freeze every other.
        if !self.dir().is_commons() {
            self.count_denial(Door::Secrets)?;
        }
        Ok(denial)
    }

    /// The vault is the home's, so the home's freeze stops everyone.
    pub fn ensure_secrets_not_frozen(&self) -> Result<()> {
        self.ensure_not_frozen().and(Freeze::ensure_none(&self.dir().home().commons()))
    }
}

impl SecretPermit {
    pub fn covers(&self) -> &SecretUse {
        &self.0
    }
}
