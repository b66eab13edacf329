//! Items and profiles. What holds a value has no `Debug`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_core::text::{printable, quoted};
use sovr_core::{Error, Result};
use sovr_keys::Zeroizing;

use crate::{Refusal, invalid};

const MAX_SECRET_BYTES: usize = 64 << 10;
/// Room for a full-size secret in base64, with its notes.
const MAX_CONTENT_BYTES: usize = 512 << 10;
const MAX_NAME_CHARS: usize = 255;
const MAX_FIELDS_NAMED: usize = 40;

/// All that can be said of an item without its value. Times are milliseconds since 1970.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub label: String,
    pub profile_id: String,
    pub zero_knowledge: bool,
    /// Whether the owner has marked its value as a setting or as a secret. If neither, the label decides.
    #[serde(default)]
    pub marked_plain: Option<bool>,
    pub content_version: u32,
    pub created_at: i64,
    pub updated_at: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Profile {
    pub id: String,
    pub name: String,
    pub created_at: i64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    ServerManaged(Payload),
    /// Encrypted by its owner's own program, and handed out as it came.
    ZeroKnowledge {
        encrypted_item_key: String,
        ciphertext: String,
    },
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub v: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(default)]
    pub kind: ItemKind,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notes: Option<String>,
    /// Only strings can be delivered.
    pub fields: BTreeMap<String, Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemKind {
    Login,
    ApiKey,
    Token,
    #[default]
    Opaque,
    Certificate,
    SshKey,
    Json,
}

/// What storing a value under a label did.
#[derive(Debug, derive_more::Display, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stored {
    #[display("stored")]
    Created,
    #[display("overwritten")]
    Updated,
    #[display("unchanged")]
    Unchanged,
}

impl Content {
    pub fn payload(&self) -> Result<&Payload> {
        match self {
            Self::ServerManaged(payload) => Ok(payload),
            Self::ZeroKnowledge { .. } => Refusal::InvalidCapability.fail(
                "This item is zero-knowledge, so sovr cannot open it.",
                "It can only be read, sealed, by a program that holds its key.",
            ),
        }
    }

    /// Whether it is within the limits.
    pub fn check(&self) -> Result<()> {
        let values = self.payload().into_iter().flat_map(Payload::texts);
        let longest = values.map(|(_, value)| value.len()).max().unwrap_or(0);
        let whole = Zeroizing::new(serde_json::to_vec(self).map_err(Error::internal)?).len();
        check_size("A value", longest, MAX_SECRET_BYTES, "Store less.")?;
        check_size("The item", whole, MAX_CONTENT_BYTES, "Store less.")
    }
}

impl Payload {
    pub fn single(kind: ItemKind, field: &str, value: &str) -> Self {
        Self { kind, fields: [(field.to_owned(), value.into())].into(), ..Self::default() }
    }

    /// The fields that can be delivered.
    pub fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
    }

    /// The named field, or else the only one that can be meant.
    pub fn value(&self, field: Option<&str>) -> Result<&str> {
        self.entry(field).map(|(_, value)| value)
    }

    /// As [`Self::value`], after its name.
    pub(crate) fn entry(&self, field: Option<&str>) -> Result<(&str, &str)> {
        let among = |names: &[&str]| {
            self.texts().filter(|(name, _)| names.contains(name)).collect::<Vec<_>>()
        };
        let candidates = match field {
            Some(name) => among(&[name]),
            None => [among(self.kind.standard_fields()), among(&["value"]), self.texts().collect()]
                .into_iter()
                .find(|candidates| !candidates.is_empty())
                .unwrap_or_default(),
        };
        if let [only] = candidates[..] {
            return Ok(only);
        }
        let available: Vec<_> =
            self.texts().take(MAX_FIELDS_NAMED).map(|(name, _)| printable(name, 64)).collect();
        let hint = format!("Name one of its fields: {}.", available.join(", "));
        let error = match field {
            Some(name) => Refusal::FieldNotFound
                .error(format!("The item has no text field {}.", quoted(name)), hint),
            None => Refusal::MultiFieldItem
                .error("It is unclear which of the item's fields is meant.", hint),
        };
        Err(error.with("meta", json!({ "availableFields": available })))
    }
}

impl ItemKind {
    pub fn standard_fields(self) -> &'static [&'static str] {
        match self {
            Self::Login => &["username", "email", "password", "url", "totp_secret"],
            Self::ApiKey => &["value", "key_id", "key_secret"],
            Self::Token | Self::Opaque => &["value"],
            Self::Certificate => &["cert", "key", "chain", "passphrase"],
            Self::SshKey => &["private_key", "public_key", "passphrase"],
            Self::Json => &[],
        }
    }
}

impl std::str::FromStr for ItemKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::deserialize(json!(text.to_lowercase().replace('-', "_"))).map_err(|_| {
            invalid(
                format!("{} is not a kind of item.", quoted(text)),
                "Use opaque, api_key, token, login, certificate, ssh_key or json.",
            )
        })
    }
}

pub(crate) fn check_size(what: &str, len: usize, limit: usize, hint: &str) -> Result<()> {
    if len > limit {
        return Err(invalid(format!("{what} has {len} bytes; the limit is {limit}."), hint));
    }
    Ok(())
}

/// For labels and names, which owners read and so must be what they seem.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if !name.trim().is_empty() && printable(name, MAX_NAME_CHARS) == name {
        return Ok(());
    }
    let hint = format!("Use 1 to {MAX_NAME_CHARS} visible characters.");
    Err(invalid(format!("{} cannot be {what}.", quoted(name)), hint))
}
