//! A use of a secret as the owner approves it. The vault's grants judge it.

use serde::{Deserialize, Serialize};
use sovr_core::{Address, Error, Result};
use sovr_keys::Keys;

use crate::Sealed;
use crate::sealed::damaged;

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
    pub(crate) fn is_recorded_as(&self, secret: &Self) -> bool {
        let whole = || self.unsealed(self.sealed.as_ref()?.text()?).ok();
        secret == self || whole().as_ref() == Some(secret)
    }
}

impl Enclosed {
    /// From the bytes that an approval is bound to: header lines, a blank line, and the body.
    pub fn parse(particulars: &[u8]) -> Self {
        let text = String::from_utf8_lossy(particulars);
        let split = text.strip_prefix('\n').map(|body| ("", body)).or(text.split_once("\n\n"));
        let (headers, body) = split.unwrap_or(("", &text));
        Self {
            headers: headers.split_terminator('\n').map(str::to_owned).collect(),
            body_start: body.chars().take(SHOWN_BODY_CHARS).collect(),
            body_bytes: body.len(),
        }
    }
}
