//! Typed attribute values, and the shorthands that stand for them.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use alloy_primitives::utils::{ParseUnits, Unit};
use alloy_primitives::{Address, B256, I256, U256};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_core::text::quoted;
use utoipa::ToSchema;

const MAX_STR_BYTES: usize = 128;
const DECIMALS: u8 = 18;
/// The longest number that any type holds, with room for padding.
const MAX_DIGITS: usize = 120;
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
}

impl AttributeType {
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.to_ascii_lowercase().into()).ok()
    }

    /// Reads a value of this type from its text.
    pub fn parse(self, text: &str) -> Parsed<Scalar> {
        let digits = !text.is_empty()
            && text.len() <= MAX_DIGITS
            && text.bytes().all(|byte| byte.is_ascii_digit());
        let hex =
            text.get(..2).filter(|prefix| prefix.eq_ignore_ascii_case("0x")).map(|_| &text[2..]);
        let scalar = match self {
            Self::Bool => text.to_ascii_lowercase().parse().ok().map(Scalar::Bool),
            Self::I32 => text.parse().ok().map(Scalar::I32),
            Self::U64 => text.parse().ok().map(Scalar::U64),
            Self::U256 => {
                digits.then(|| U256::from_str_radix(text, 10).ok()).flatten().map(Scalar::U256)
            }
            Self::Dec => decimal(text).map(Scalar::Dec),
            Self::Str => (text.len() <= MAX_STR_BYTES).then(|| Scalar::Str(text.to_owned())),
            Self::Addr => {
                hex.filter(|hex| hex.len() == 40).and_then(|hex| hex.parse().ok()).map(Scalar::Addr)
            }
            Self::Key => {
                hex.filter(|hex| hex.len() == 64).and_then(|hex| hex.parse().ok()).map(Scalar::Key)
            }
            Self::Bytes => BASE64_STANDARD.decode(text).ok().map(Scalar::Bytes),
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
            Self::Str => "a str of at most 128 bytes",
            Self::Addr => "an addr, 0x and 40 hex digits",
            Self::Key => "a key, 0x and 64 hex digits",
            Self::Bytes => "bytes in base64",
        }
    }
}

impl Scalar {
    /// Reads `{type, value}`, or a bare value, which takes the declared type if there is one.
    pub(crate) fn read(value: &Value, declared: Option<AttributeType>) -> Parsed<Self> {
        use AttributeType::{Bool, Dec, I32, Str, U64, U256};
        match (value, declared) {
            (Value::String(text), kind) => kind.unwrap_or(Str).parse(text),
            (Value::Bool(flag), None | Some(Bool)) => Ok(Self::Bool(*flag)),
            (Value::Number(number), _) if number.is_f64() => Err(format!(
                "{number} is a JSON float, which may have been rounded; write {{\"type\": \"dec\", \"value\": \"{number}\"}}"
            )),
            (Value::Number(number), None | Some(I32 | U64 | U256 | Dec)) => {
                declared.unwrap_or(I32).parse(&number.to_string())
            }
            (Value::Bool(_) | Value::Number(_), Some(kind)) => {
                Err(format!("{value} is not {}", kind.expected()))
            }
            (Value::Object(fields), _) => {
                match (fields.get("type").and_then(Value::as_str), fields.get("value")) {
                    (Some(name), Some(inner)) if fields.len() == 2 && !inner.is_object() => {
                        let kind = AttributeType::named(name)
                            .ok_or_else(|| format!("{} is not a type", quoted(name)))?;
                        Self::read(inner, Some(kind))
                    }
                    _ => Err("an object must have just a type and a value".to_owned()),
                }
            }
            (Value::Null | Value::Array(_), _) => {
                Err("a list or a null cannot be an attribute's value".to_owned())
            }
        }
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
        }
    }

    /// Zero, unless it is of type `bytes`.
    pub(crate) fn blob_len(&self) -> usize {
        if let Self::Bytes(bytes) = self { bytes.len() } else { 0 }
    }

    pub(crate) fn as_decimal(&self) -> Option<Self> {
        let scale = I256::exp10(DECIMALS.into());
        let whole = match self {
            Self::Dec(_) => return Some(self.clone()),
            Self::I32(number) => I256::try_from(*number).ok(),
            Self::U64(number) => I256::try_from(*number).ok(),
            Self::U256(number) => I256::try_from(*number).ok(),
            _ => None,
        };
        whole.map(|whole| Self::Dec(whole.saturating_mul(scale)))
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
            Self::Dec(scaled) => {
                let text = ParseUnits::I256(*scaled).format_units(Unit::ETHER);
                json!(text.trim_end_matches('0').trim_end_matches('.'))
            }
            Self::Str(text) => json!(text),
            Self::Addr(address) => json!(address.to_checksum(None)),
            Self::Key(key) => json!(key.to_string()),
            Self::Bytes(bytes) => json!(BASE64_STANDARD.encode(bytes)),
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
        Self::read(&value, None)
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
    if name.starts_with("av.")
        || name == "arkiv.schema"
        || is_keyword(name)
        || AttributeType::named(name).is_some()
    {
        return Err(format!("the name {} is reserved", quoted(name)));
    }
    Ok(())
}

fn decimal(text: &str) -> Option<I256> {
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let plain = text.len() <= MAX_DIGITS
        && whole.len() + fraction.len() > 0
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let (fraction, places) = (fraction.trim_end_matches('0'), usize::from(DECIMALS));
    (plain && fraction.len() <= places)
        .then(|| I256::from_dec_str(&format!("{sign}{whole}{fraction:0<places$}")).ok())?
}
