//! Turns a tool's declared arguments into its schema, and checks a call against them.

use serde_json::{Value, json};
use sovr_agent::arguments::{Format, Object, Param};
use sovr_core::text::{printable, quoted};
use sovr_core::{Error, Result};

use crate::json_size::{JsonSize, MAX_DEPTH, MAX_VALUES};

/// Any decimal with at most this many significant digits survives a trip through `f64`.
pub(crate) const EXACT_DIGITS: usize = f64::DIGITS as usize;

/// Reads lists and objects that arrive inside strings. It keeps one count for the whole call,
/// because the limits on the message do not see inside strings.
#[derive(Default)]
pub(crate) struct QuotedJson {
    values: usize,
}

/// A flat JSON Schema: some model APIs reject every tool when one schema is anything more.
pub(crate) fn schema(params: &[Param]) -> Object {
    let properties = params.iter().map(|param| {
        let mut property = match param.format {
            Format::Text | Format::Amount | Format::Body => json!({ "type": "string" }),
            Format::Choice(choices) => json!({ "type": "string", "enum": choices() }),
            Format::Flag => json!({ "type": "boolean" }),
            Format::List => json!({ "type": "array", "items": { "type": "string" } }),
            Format::Count => json!({ "type": "integer" }),
            Format::Vector => json!({ "type": "array", "items": { "type": "number" } }),
            Format::Object => json!({ "type": "object" }),
            Format::Objects => json!({ "type": "array", "items": { "type": "object" } }),
        };
        property["description"] = param.description.into();
        (param.name, property)
    });
    let mut schema = Object::new();
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties.collect());
    let required: Vec<_> = params.iter().filter(|p| p.required).map(|p| p.name).collect();
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    schema
}

/// Accepts each argument in any form that loses nothing. No refusal repeats a value.
pub(crate) fn check(
    params: &[Param],
    ignore_unknown: bool,
    given: Object,
    json: &mut QuotedJson,
) -> Result<Object> {
    let refuse = |message: String| Error::invalid(message, usage(params));
    let mut checked = Object::new();
    for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
        let Some(param) = params.iter().find(|param| param.name == name) else {
            if ignore_unknown || is_added_by_a_client(&name, &value) {
                continue;
            }
            return Err(refuse(format!("{} is not an argument of this tool.", quoted(&name))));
        };
        // Models that must fill in every field leave the ones they do not mean empty.
        if value == "" && !param.required {
            continue;
        }
        let value = json.unquote(&name, param.format, value)?;
        let value = convert(param.format, value).ok_or_else(|| {
            refuse(format!("The argument {name} must be {}.", expected(param.format)))
        })?;
        checked.insert(name, value);
    }
    match params.iter().find(|param| param.required && !checked.contains_key(param.name)) {
        Some(param) => Err(refuse(format!("The argument {} is missing.", param.name))),
        None => Ok(checked),
    }
}

/// The first few arguments that the caller meant, and the tool does not have.
pub(crate) fn unknown(params: &[Param], given: &Object) -> Vec<String> {
    let is_unknown = |(name, value): &(&String, &Value)| {
        !value.is_null()
            && !is_added_by_a_client(name, value)
            && params.iter().all(|param| param.name != *name)
    };
    given.iter().filter(is_unknown).take(3).map(|(name, _)| printable(name, 32)).collect()
}

impl QuotedJson {
    /// Reads a list or an object that has arrived as a string, and leaves any other value as it is.
    pub(crate) fn unquote(&mut self, name: &str, format: Format, value: Value) -> Result<Value> {
        let opens_with = |text: &str, brackets: &[char]| text.trim_start().starts_with(brackets);
        let value = match (format, value) {
            (Format::List, Value::String(text)) if opens_with(&text, &['[']) => {
                // Null fits no format, so that a broken list is not taken for one item.
                self.read_json(name, &text)?.unwrap_or_default()
            }
            (Format::Object | Format::Objects, Value::String(text))
                if opens_with(&text, &['[', '{']) =>
            {
                self.read_json(name, &text)?.unwrap_or(Value::String(text))
            }
            (_, value) => value,
        };
        match (format, value) {
            (Format::Objects, Value::Array(items)) => {
                items.into_iter().map(|item| self.unquote(name, Format::Object, item)).collect()
            }
            (_, value) => Ok(value),
        }
    }

    /// `None` if it is not JSON.
    fn read_json(&mut self, name: &str, text: &str) -> Result<Option<Value>> {
        let size = JsonSize::of(text.as_bytes());
        self.values += size.values;
        if size.deepest > MAX_DEPTH {
            let message = format!("{name} nests deeper than the limit of {MAX_DEPTH} levels.");
            return Err(Error::invalid(message, "Flatten it."));
        }
        if self.values > MAX_VALUES {
            let message = format!("{name} has more than the limit of {MAX_VALUES} values.");
            return Err(Error::invalid(message, "Send less at a time."));
        }
        Ok(serde_json::from_str(text).ok())
    }
}

/// Some clients add these to every call, whatever the model wrote.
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

fn convert(format: Format, value: Value) -> Option<Value> {
    match (format, value) {
        (Format::Text | Format::Choice(_) | Format::Amount, text @ Value::String(_)) => Some(text),
        (Format::Text | Format::Amount, Value::Number(whole)) if !whole.is_f64() => {
            Some(whole.to_string().into())
        }
        (Format::Amount, Value::Number(number)) => {
            // Unlike JSON, `f64` prints without an exponent.
            let text = number.as_f64()?.to_string();
            (significant_digits(&text) <= EXACT_DIGITS).then(|| text.into())
        }
        (Format::Body, text @ Value::String(_)) => Some(text),
        (Format::Body, json) => Some(json.to_string().into()),
        (Format::Flag, flag @ Value::Bool(_)) => Some(flag),
        (Format::Flag, Value::String(text)) => {
            text.trim().to_ascii_lowercase().parse::<bool>().ok().map(Value::from)
        }
        (Format::Count, Value::Number(number)) => count(&number.to_string()),
        (Format::Count, Value::String(text)) => count(text.trim()),
        (Format::List, Value::Array(items)) => {
            items.into_iter().map(|item| convert(Format::Text, item)).collect()
        }
        (Format::List, one @ Value::String(_)) => Some(json!([one])),
        (Format::Vector, form @ (Value::Array(_) | Value::String(_) | Value::Object(_))) => {
            Some(form)
        }
        (Format::Object, object @ Value::Object(_)) => Some(object),
        (Format::Objects, Value::Array(items)) => {
            items.into_iter().map(|item| convert(Format::Object, item)).collect()
        }
        (Format::Objects, one) => convert(Format::Object, one).map(|one| json!([one])),
        _ => None,
    }
}

fn expected(format: Format) -> &'static str {
    match format {
        Format::Text | Format::Body | Format::Choice(_) => "a string",
        Format::Amount => "a decimal string, such as \"0.01\"",
        Format::List => "a list of strings",
        Format::Vector => "a list of numbers",
        Format::Object => "an object",
        Format::Objects => "a list of objects",
        Format::Flag => "true or false",
        Format::Count => "a whole number, zero or more",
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
    let labels: Vec<_> = params.iter().map(label).collect();
    format!("Its arguments are: {}.", labels.join(", "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use sovr_core::{Amount, Unit};

    use super::*;

    fn check(format: Format, value: Value) -> Result<Value> {
        let given = Object::from_iter([("x".to_owned(), value)]);
        let params = [Param { name: "x", format, required: false, description: "" }];
        let checked = super::check(&params, false, given, &mut QuotedJson::default());
        Ok(checked?.remove("x").unwrap_or_default())
    }

    #[test]
    fn converts_whatever_loses_nothing() {
        for (format, given, meant) in [
            (Format::Count, json!(" 5"), json!(5)),
            (Format::Count, json!(5.0), json!(5)),
            (Format::Flag, json!("True"), json!(true)),
            (Format::Flag, json!(""), Value::Null),
            (Format::Text, json!(42), json!("42")),
            (Format::Amount, json!(5e-7), json!("0.0000005")),
            (Format::Object, json!(r#"{"a": 1}"#), json!({ "a": 1 })),
            (Format::Objects, json!(r#"[{"a": 1}]"#), json!([{ "a": 1 }])),
            (Format::Objects, json!({ "a": 1 }), json!([{ "a": 1 }])),
        ] {
            assert_eq!(check(format, given), Ok(meant));
        }
    }

    #[test]
    fn refuses_the_rest_without_repeating_it() {
        for (format, given) in [
            (Format::Count, json!(5.5)),
            (Format::Count, json!(-1)),
            (Format::Flag, json!("hunter2")),
            (Format::Flag, json!(1)),
            (Format::Object, json!("hunter2")),
            (Format::Objects, json!(["hunter2"])),
            (Format::Text, json!(["hunter2"])),
            (Format::Amount, json!(0.1 + 0.2)),
        ] {
            let error = check(format, given).unwrap_err().to_string();
            assert!(error.starts_with("The argument x must be") && !error.contains("hunter2"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_amount_given_as_a_number_is_never_rounded(sats in 0..1_000_000_000_000_000u64) {
            let number = serde_json::from_str(&format!("{sats}e-8")).unwrap();
            let text = check(Format::Amount, number).unwrap();
            prop_assert_eq!(Unit::new("BTC", 8).parse(text.as_str().unwrap()), Ok(Amount::from(sats)));
        }
    }
}
