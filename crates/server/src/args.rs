//! A tool's parameters. One declaration gives both its schema and the check of its arguments.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use crate::json_size::{JsonSize, MAX_DEPTH, MAX_VALUES};

/// Any decimal with at most this many significant digits survives a trip through `f64`.
pub(crate) const EXACT_DIGITS: usize = f64::DIGITS as usize;

pub(crate) struct Param {
    name: &'static str,
    kind: Kind,
    required: bool,
    description: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Text,
    /// Text, with its choices shown to the model. Whoever parses it refuses any other.
    Choice(&'static [&'static str]),
    /// Whole units as decimal text.
    Amount,
    Flag,
    Count,
    /// Of texts.
    List,
    /// Numbers. Its text and sparse forms pass too, for the collection to read.
    Vector,
    Object,
    /// A list of objects.
    Objects,
}

/// Arguments that match their parameters. It has no `Debug`, since one may be a passphrase.
pub(crate) struct Args {
    checked: Map<String, Value>,
    /// In all the JSON that has arrived inside strings, which the message's own limits do not see.
    values_in_strings: usize,
}

impl Param {
    /// Among a tool's parameters, it has unknown arguments dropped rather than refused.
    pub(crate) const IGNORE_OTHERS: Self = Self::optional("*", Kind::Text, "");

    pub(crate) const fn required(name: &'static str, kind: Kind, about: &'static str) -> Self {
        Self { name, kind, required: true, description: about }
    }

    pub(crate) const fn optional(name: &'static str, kind: Kind, about: &'static str) -> Self {
        Self { name, kind, required: false, description: about }
    }

    fn is_named(&self) -> bool {
        self.name != Self::IGNORE_OTHERS.name
    }
}

/// A flat JSON Schema: some model APIs reject every tool when one schema is anything more.
pub(crate) fn schema(params: &[Param]) -> Map<String, Value> {
    let properties = params.iter().filter(|param| param.is_named()).map(|param| {
        let mut property = match param.kind {
            Kind::Text | Kind::Amount => json!({ "type": "string" }),
            Kind::Choice(choices) => json!({ "type": "string", "enum": choices }),
            Kind::Flag => json!({ "type": "boolean" }),
            Kind::List => json!({ "type": "array", "items": { "type": "string" } }),
            Kind::Count => json!({ "type": "integer" }),
            Kind::Vector => json!({ "type": "array", "items": { "type": "number" } }),
            Kind::Object => json!({ "type": "object" }),
            Kind::Objects => json!({ "type": "array", "items": { "type": "object" } }),
        };
        property["description"] = param.description.into();
        (param.name, property)
    });
    let mut schema = Map::new();
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties.collect());
    let required: Vec<_> = params.iter().filter(|p| p.required).map(|p| p.name).collect();
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    schema
}

impl Args {
    /// Accepts each argument in any form that loses nothing. No refusal repeats a value.
    pub(crate) fn check(params: &[Param], given: Map<String, Value>) -> Result<Self> {
        let refuse = |message: String| Error::invalid(message, usage(params));
        let mut args = Self { checked: Map::new(), values_in_strings: 0 };
        for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            let param = match params.iter().find(|param| param.name == name && param.is_named()) {
                Some(param) => param,
                None if !params.iter().all(Param::is_named) => continue,
                None if is_added_by_a_client(&name, &value) => continue,
                None => {
                    let name = quoted(&name);
                    return Err(refuse(format!("{name} is not an argument of this tool.")));
                }
            };
            // Models that must fill in every field leave the ones they do not mean empty.
            if value == "" && !param.required {
                continue;
            }
            let value = args.unquote(&name, param.kind, value)?;
            let value = param.kind.convert(value).ok_or_else(|| {
                refuse(format!("The argument {name} must be {}.", param.kind.expected()))
            })?;
            args.checked.insert(name, value);
        }
        match params.iter().find(|param| param.required && !args.checked.contains_key(param.name)) {
            Some(param) => Err(refuse(format!("The argument {} is missing.", param.name))),
            None => Ok(args),
        }
    }

    /// Reads a list or an object that has arrived as a string, and leaves any other value as it is.
    pub(crate) fn unquote(&mut self, name: &str, kind: Kind, value: Value) -> Result<Value> {
        let opens_with = |text: &str, brackets: &[char]| text.trim_start().starts_with(brackets);
        let value = match (kind, value) {
            (Kind::List, Value::String(text)) if opens_with(&text, &['[']) => {
                // Null fits no kind, so that a broken list is not taken for one item.
                self.read_json(name, &text)?.unwrap_or_default()
            }
            (Kind::Object | Kind::Objects, Value::String(text))
                if opens_with(&text, &['[', '{']) =>
            {
                self.read_json(name, &text)?.unwrap_or(Value::String(text))
            }
            (_, value) => value,
        };
        match (kind, value) {
            (Kind::Objects, Value::Array(items)) => {
                items.into_iter().map(|item| self.unquote(name, Kind::Object, item)).collect()
            }
            (_, value) => Ok(value),
        }
    }

    /// `None` if it is not JSON.
    fn read_json(&mut self, name: &str, text: &str) -> Result<Option<Value>> {
        let size = JsonSize::of(text.as_bytes());
        self.values_in_strings += size.values;
        if size.deepest > MAX_DEPTH {
            let message = format!("{name} nests deeper than the limit of {MAX_DEPTH} levels.");
            return Err(Error::invalid(message, "Flatten it."));
        }
        if self.values_in_strings > MAX_VALUES {
            let message = format!("{name} has more than the limit of {MAX_VALUES} values.");
            return Err(Error::invalid(message, "Send less at a time."));
        }
        Ok(serde_json::from_str(text).ok())
    }

    /// Moves an argument out. Ask for an `Option` unless the parameter is required.
    pub(crate) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        serde_json::from_value(self.checked.remove(name).unwrap_or_default())
            .map_err(|_| Error::internal(format!("{name} is not of its declared kind")))
    }
}

/// Clients put these among a tool's arguments, and no model can leave them out.
fn is_added_by_a_client(name: &str, value: &Value) -> bool {
    match name {
        // Gemini CLI, and Cursor for a tool without parameters.
        "wait_for_previous" | "random_string" => true,
        // n8n, with the fields of its chat trigger. Any other action is a model's, and means something.
        "toolCallId" | "sessionId" | "chatInput" => true,
        "action" => value == "sendMessage",
        _ => false,
    }
}

/// The digits of a number's text that carry information, without its exponent.
pub(crate) fn significant_digits(number: &str) -> usize {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

impl Kind {
    fn convert(self, value: Value) -> Option<Value> {
        match (self, value) {
            (Self::Text | Self::Choice(_) | Self::Amount, text @ Value::String(_)) => Some(text),
            (Self::Text | Self::Amount, Value::Number(whole)) if !whole.is_f64() => {
                Some(whole.to_string().into())
            }
            (Self::Amount, Value::Number(number)) => {
                // Unlike JSON, `f64` prints without an exponent.
                let text = number.as_f64()?.to_string();
                (significant_digits(&text) <= EXACT_DIGITS).then(|| text.into())
            }
            (Self::Flag, flag @ Value::Bool(_)) => Some(flag),
            (Self::Flag, Value::String(text)) => {
                text.trim().to_ascii_lowercase().parse::<bool>().ok().map(Value::from)
            }
            (Self::Count, Value::Number(number)) => count(&number.to_string()),
            (Self::Count, Value::String(text)) => count(text.trim()),
            (Self::List, Value::Array(items)) => {
                items.into_iter().map(|item| Self::Text.convert(item)).collect()
            }
            (Self::List, one @ Value::String(_)) => Some(json!([one])),
            (Self::Vector, form @ (Value::Array(_) | Value::String(_) | Value::Object(_))) => {
                Some(form)
            }
            (Self::Object, object @ Value::Object(_)) => Some(object),
            (Self::Objects, Value::Array(items)) => {
                items.into_iter().map(|item| Self::Object.convert(item)).collect()
            }
            (Self::Objects, one) => Self::Object.convert(one).map(|one| json!([one])),
            _ => None,
        }
    }

    fn expected(self) -> &'static str {
        match self {
            Self::Text | Self::Choice(_) => "a string",
            Self::Amount => "a decimal string, such as \"0.01\"",
            Self::List => "a list of strings",
            Self::Vector => "a list of numbers",
            Self::Object => "an object",
            Self::Objects => "a list of objects",
            Self::Flag => "true or false",
            Self::Count => "a whole number, zero or more",
        }
    }
}

fn count(text: &str) -> Option<Value> {
    text.strip_suffix(".0").unwrap_or(text).parse::<usize>().ok().map(Value::from)
}

fn usage(params: &[Param]) -> String {
    if params.is_empty() {
        return "Call it without arguments.".to_owned();
    }
    let label = |p: &Param| format!("{}{}", p.name, if p.required { " (required)" } else { "" });
    let labels: Vec<_> = params.iter().filter(|param| param.is_named()).map(label).collect();
    format!("Its arguments are: {}.", labels.join(", "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sovr_core::{Amount, Chain};

    use super::*;

    fn check(kind: Kind, value: Value) -> Result<Value> {
        let given = Map::from_iter([("x".to_owned(), value)]);
        Args::check(&[Param::optional("x", kind, "")], given)?.take("x")
    }

    #[test]
    fn converts_whatever_loses_nothing() {
        for (kind, given, meant) in [
            (Kind::Count, json!(" 5"), json!(5)),
            (Kind::Count, json!(5.0), json!(5)),
            (Kind::Flag, json!("True"), json!(true)),
            (Kind::Flag, json!(""), Value::Null),
            (Kind::Text, json!(42), json!("42")),
            (Kind::Amount, json!(5e-7), json!("0.0000005")),
            (Kind::Object, json!(r#"{"a": 1}"#), json!({ "a": 1 })),
            (Kind::Objects, json!(r#"[{"a": 1}]"#), json!([{ "a": 1 }])),
            (Kind::Objects, json!({ "a": 1 }), json!([{ "a": 1 }])),
        ] {
            assert_eq!(check(kind, given), Ok(meant));
        }
    }

    #[test]
    fn refuses_the_rest_without_repeating_it() {
        for (kind, given) in [
            (Kind::Count, json!(5.5)),
            (Kind::Count, json!(-1)),
            (Kind::Flag, json!("hunter2")),
            (Kind::Flag, json!(1)),
            (Kind::Object, json!("hunter2")),
            (Kind::Objects, json!(["hunter2"])),
            (Kind::Text, json!(["hunter2"])),
            (Kind::Amount, json!(0.1 + 0.2)),
        ] {
            let error = check(kind, given).unwrap_err().to_string();
            assert!(error.starts_with("The argument x must be") && !error.contains("hunter2"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_amount_given_as_a_number_is_never_rounded(sats in 0..1_000_000_000_000_000u64) {
            let number = serde_json::from_str(&format!("{sats}e-8")).unwrap();
            let text = check(Kind::Amount, number).unwrap();
            prop_assert_eq!(Chain::Btc.unit().parse(text.as_str().unwrap()), Ok(Amount(sats)));
        }
    }
}
