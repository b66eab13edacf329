//! Typed attribute values, and the shorthands that stand for them.

mod given;
mod number;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, I256, U256};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sovr_core::text::quoted;
use utoipa::ToSchema;

pub(crate) use self::given::Given;
pub(crate) use self::number::{Interval, NUMERIC_TYPES, Number};

/// Of a `str`, and of a list's items together.
const MAX_STR_BYTES: usize = 8192;
/// The longest `str` that the Arkiv chain holds.
pub(crate) const SHORT_STR_BYTES: usize = 128;
/// What a number or a boolean in a list counts for.
const ITEM_BYTES: usize = 32;
const KEYWORDS: [&str; 13] = [
    "AND",
    "OR",
    "NOT",
    "TRUE",
    "FALSE",
    "BETWEEN",
    "STARTSWITH",
    "EXISTS",
    "TYPEOF",
    "ORDER",
    "BY",
    "ASC",
    "DESC",
];

pub(crate) type Attributes = BTreeMap<String, Scalar>;
/// What is wrong, as the end of a sentence.
pub(crate) type Parsed<T> = Result<T, String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AttributeType {
    Bool,
    I32,
    U64,
    U256,
    Dec,
    Str,
    Addr,
    Key,
    Bytes,
    List,
}

/// In JSON, `{type, value}`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "Value", try_from = "Value")]
pub enum Scalar {
    Bool(bool),
    I32(i32),
    U64(u64),
    U256(U256),
    /// Times 10^18.
    Dec(I256),
    Str(String),
    Addr(Address),
    Key(B256),
    Bytes(Vec<u8>),
    /// Of strings, numbers and booleans.
    List(Vec<Scalar>),
}

impl AttributeType {
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.to_ascii_lowercase().into()).ok()
    }

    /// Reads a value of this type from its text.
    pub fn parse(self, text: &str) -> Parsed<Scalar> {
        let number = || Number::parse(text)?.typed(self);
        let hex =
            text.get(..2).filter(|prefix| prefix.eq_ignore_ascii_case("0x")).map(|_| &text[2..]);
        let scalar = match self {
            Self::Bool => text.to_ascii_lowercase().parse().ok().map(Scalar::Bool),
            Self::I32 => text.parse().ok().map(Scalar::I32).or_else(number),
            Self::U64 => text.parse().ok().map(Scalar::U64).or_else(number),
            Self::U256 | Self::Dec => number(),
            Self::Str => (text.len() <= MAX_STR_BYTES).then(|| Scalar::Str(text.to_owned())),
            Self::Addr => {
                hex.filter(|hex| hex.len() == 40).and_then(|hex| hex.parse().ok()).map(Scalar::Addr)
            }
            Self::Key => {
                hex.filter(|hex| hex.len() == 64).and_then(|hex| hex.parse().ok()).map(Scalar::Key)
            }
            Self::Bytes => BASE64_STANDARD.decode(text).ok().map(Scalar::Bytes),
            Self::List => return given::parse_list(text),
        };
        scalar.ok_or_else(|| format!("{} is not {}", quoted(text), self.expected()))
    }

    fn expected(self) -> &'static str {
        match self {
            Self::Bool => "true or false",
            Self::I32 => "an i32, a whole number within 2147483647 of zero",
            Self::U64 => "a u64, a whole number from 0 to 2^64 - 1",
            Self::U256 => "a u256, a whole number from 0 to 2^256 - 1",
            Self::Dec => "a dec, a decimal number with at most 18 places",
            Self::Str => "a str of at most 8192 bytes",
            Self::Addr => "an addr, 0x and 40 hex digits",
            Self::Key => "a key, 0x and 64 hex digits",
            Self::Bytes => "bytes in base64",
            Self::List => "a list",
        }
    }
}

impl Scalar {
    /// Reads `{type, value}`, or a bare value, which takes the declared type if there is one.
    pub(crate) fn from_json(json: &RawValue, declared: Option<AttributeType>) -> Parsed<Self> {
        Given::read(json)?.scalar(declared)
    }

    pub fn kind(&self) -> AttributeType {
        match self {
            Self::Bool(_) => AttributeType::Bool,
            Self::I32(_) => AttributeType::I32,
            Self::U64(_) => AttributeType::U64,
            Self::U256(_) => AttributeType::U256,
            Self::Dec(_) => AttributeType::Dec,
            Self::Str(_) => AttributeType::Str,
            Self::Addr(_) => AttributeType::Addr,
            Self::Key(_) => AttributeType::Key,
            Self::Bytes(_) => AttributeType::Bytes,
            Self::List(_) => AttributeType::List,
        }
    }

    /// What it counts for in limits on size: zero, unless it is `bytes`, a list or a long `str`.
    pub(crate) fn blob_len(&self) -> usize {
        let item_len =
            |item: &Self| if let Self::Str(text) = item { text.len() } else { ITEM_BYTES };
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Str(text) if text.len() > SHORT_STR_BYTES => text.len(),
            Self::List(items) => items.iter().map(item_len).sum(),
            _ => 0,
        }
    }

    /// Values of different types have no order.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        (self.kind() == other.kind()).then(|| self.cmp(other))
    }

    /// The `value` of its JSON form.
    pub fn bare(&self) -> Value {
        match self {
            Self::Bool(flag) => json!(flag),
            Self::I32(number) => json!(number),
            Self::U64(number) => json!(number.to_string()),
            Self::U256(number) => json!(number.to_string()),
            Self::Dec(_) => json!(Number::of(self).map(|number| number.to_string())),
            Self::Str(text) => json!(text),
            Self::Addr(address) => json!(address.to_checksum(None)),
            Self::Key(key) => json!(key.to_string()),
            Self::Bytes(bytes) => json!(BASE64_STANDARD.encode(bytes)),
            Self::List(items) => items.iter().map(given::item_json).collect(),
        }
    }
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Self {
        json!({ "type": scalar.kind(), "value": scalar.bare() })
    }
}

impl TryFrom<Value> for Scalar {
    type Error = String;

    fn try_from(value: Value) -> Parsed<Self> {
        Given::try_from(value)?.scalar(None)
    }
}

pub(crate) fn as_key(text: &str) -> Option<B256> {
    match AttributeType::Key.parse(text) {
        Ok(Scalar::Key(key)) => Some(key),
        _ => None,
    }
}

pub(crate) fn is_keyword(word: &str) -> bool {
    KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(word))
}

pub(crate) fn check_name(name: &str) -> Parsed<()> {
    let well_formed = name.len() <= 32
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        && !name.contains("--");
    if !well_formed {
        return Err(format!(
            "{} is not an attribute name: a letter, then up to 31 letters, digits, dots, dashes or underscores",
            quoted(name)
        ));
    }
    // The names of the chain's types are reserved, and `list` is not one of them.
    if name.starts_with("av.")
        || name == "arkiv.schema"
        || is_keyword(name)
        || AttributeType::named(name).is_some_and(|kind| kind != AttributeType::List)
    {
        return Err(format!("the name {} is reserved", quoted(name)));
    }
    Ok(())
}
