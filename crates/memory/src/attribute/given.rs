//! A value as JSON gives it, before it has a type.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;
use sovr_core::text::quoted;

use super::{AttributeType, MAX_STR_BYTES, NUMERIC_TYPES, Number, Parsed, Scalar};

const MAX_ITEMS: usize = 256;
/// A typed list of typed items.
const MAX_DEPTH: usize = 3;
const NOT_AN_ITEM: &str = "a list holds only strings, numbers and booleans";
const NOT_TYPED: &str = "an object must have just a type and a value";
const NULL: &str = "a null cannot be an attribute's value";

pub(crate) enum Given {
    Bool(bool),
    /// As it was written, because a float may round it.
    Number(String),
    Text(String),
    List(Vec<Given>),
    Typed(AttributeType, Box<Given>),
}

impl Given {
    pub fn read(json: &RawValue) -> Parsed<Self> {
        Self::read_at(json, 0)
    }

    /// A bare value takes the declared type if there is one. So do the items of a bare list.
    pub fn scalar(self, declared: Option<AttributeType>) -> Parsed<Scalar> {
        use AttributeType::{Bool, List, Str};
        match (self, declared) {
            (Self::Typed(kind, value), _) => match *value {
                Self::Typed(..) => Err(NOT_TYPED.to_owned()),
                Self::List(_) if kind != List => Err(format!("a list is not {}", kind.expected())),
                value => value.scalar(Some(kind)),
            },
            (Self::List(items), _) => list(items, declared.filter(|kind| *kind != List)),
            (Self::Text(text), _) => declared.unwrap_or(Str).parse(&text),
            (item, Some(List)) => list(vec![item], None),
            (Self::Bool(flag), None | Some(Bool)) => Ok(Scalar::Bool(flag)),
            (Self::Bool(flag), Some(kind)) => Err(format!("{flag} is not {}", kind.expected())),
            (Self::Number(text), None) => number(&text),
            (Self::Number(text), Some(kind)) if NUMERIC_TYPES.contains(&kind) => kind.parse(&text),
            (Self::Number(text), Some(kind)) => {
                Err(format!("the number {} is not {}", quoted(&text), kind.expected()))
            }
        }
    }

    fn read_at(json: &RawValue, depth: usize) -> Parsed<Self> {
        let (text, broken) = (json.get(), |cause: serde_json::Error| cause.to_string());
        match text.as_bytes().first() {
            Some(b'-' | b'0'..=b'9') => Ok(Self::Number(text.to_owned())),
            Some(b'[' | b'{') if depth == MAX_DEPTH => Err(NOT_AN_ITEM.to_owned()),
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(broken)?;
                let items = items.into_iter().map(|item| Self::read_at(item, depth + 1));
                items.collect::<Parsed<_>>().map(Self::List)
            }
            Some(b'{') => {
                let fields: BTreeMap<String, &RawValue> =
                    serde_json::from_str(text).map_err(broken)?;
                let name = fields.get("type").and_then(|it| serde_json::from_str(it.get()).ok());
                let value = fields.get("value").filter(|_| fields.len() == 2);
                let (name, value): (String, _) = name.zip(value).ok_or(NOT_TYPED)?;
                Self::typed(&name, Self::read_at(value, depth + 1)?)
            }
            _ => serde_json::from_str::<Value>(text).map_err(broken)?.try_into(),
        }
    }

    fn typed(name: &str, value: Self) -> Parsed<Self> {
        let kind = AttributeType::named(name);
        let kind = kind.ok_or_else(|| format!("{} is not a type", quoted(name)))?;
        Ok(Self::Typed(kind, Box::new(value)))
    }
}

impl TryFrom<Value> for Given {
    type Error = String;

    fn try_from(value: Value) -> Parsed<Self> {
        match value {
            Value::Null => Err(NULL.to_owned()),
            Value::Bool(flag) => Ok(Self::Bool(flag)),
            Value::Number(number) => Ok(Self::Number(number.to_string())),
            Value::String(text) => Ok(Self::Text(text)),
            Value::Array(items) => {
                items.into_iter().map(Self::try_from).collect::<Parsed<_>>().map(Self::List)
            }
            Value::Object(mut fields) => match (fields.remove("type"), fields.remove("value")) {
                (Some(Value::String(name)), Some(value)) if fields.is_empty() => {
                    Self::typed(&name, value.try_into()?)
                }
                _ => Err(NOT_TYPED.to_owned()),
            },
        }
    }
}

/// A list from text: JSON, or else its one item.
pub(super) fn parse_list(text: &str) -> Parsed<Scalar> {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(json) if json.get().starts_with('[') => Given::read(json)?.scalar(None),
        _ => list(vec![Given::Text(text.to_owned())], None),
    }
}

/// An item is bare where any JSON reader gets the same back, and `{type, value}` elsewhere.
pub(super) fn item_json(item: &Scalar) -> Value {
    let Some(digits) = Number::of(item).map(|number| number.to_string()) else {
        return item.bare();
    };
    let point = if item.kind() == AttributeType::Dec && !digits.contains('.') { ".0" } else { "" };
    let text = digits + point;
    let is_exact = text.bytes().filter(u8::is_ascii_digit).count() <= f64::DIGITS as usize;
    match serde_json::from_str(&text) {
        Ok(bare) if is_exact && number(&text).as_ref() == Ok(item) => bare,
        _ => item.clone().into(),
    }
}

/// A whole number takes the first type that holds it, and a float is a `dec`.
fn number(text: &str) -> Parsed<Scalar> {
    let is_float = text.contains(['.', 'e', 'E']);
    let mut kinds = is_float.then_some(AttributeType::Dec).into_iter().chain(NUMERIC_TYPES);
    Number::parse(text).and_then(|number| kinds.find_map(|kind| number.typed(kind))).ok_or_else(
        || {
            format!(
                "{} has more than 18 decimal places, or is too large for any type",
                quoted(text)
            )
        },
    )
}

fn list(items: Vec<Given>, declared: Option<AttributeType>) -> Parsed<Scalar> {
    if items.len() > MAX_ITEMS {
        return Err(format!("a list has {} items, and the limit is {MAX_ITEMS}", items.len()));
    }
    let read = |item: Given| match item.scalar(declared)? {
        Scalar::Addr(_) | Scalar::Key(_) | Scalar::Bytes(_) | Scalar::List(_) => {
            Err(NOT_AN_ITEM.to_owned())
        }
        item => Ok(item),
    };
    let list = Scalar::List(items.into_iter().map(read).collect::<Parsed<_>>()?);
    match list.blob_len() {
        0..=MAX_STR_BYTES => Ok(list),
        size => Err(format!("a list has {size} bytes, and the limit is {MAX_STR_BYTES}")),
    }
}
