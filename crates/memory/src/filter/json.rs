//! `filter`: a tree of objects, each with one operator.

use serde_json::Value;
use serde_json::value::RawValue;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use super::{Comparison, Context, Filter, Test, deeper};
use crate::attribute::Parsed;
use crate::error::{inside, pointer_step};
use crate::{Fault, Scalar};

/// Far above what the limit on conditions allows, and small enough to read as a tree.
const MAX_BYTES: usize = 256 << 10;
const HINT: &str = r#"Write it like {"and": [{"gte": {"year": 2020}}, {"eq": {"lang": "en"}}]}."#;

pub(super) fn read(tree: &RawValue, mut context: Context) -> Result<Filter> {
    let tree = match tree.get() {
        text if text.len() > MAX_BYTES => {
            Err(invalid(format!("it has more than {MAX_BYTES} bytes")))
        }
        text => serde_json::from_str(text).map_err(|cause| invalid(cause.to_string())),
    };
    tree.and_then(|tree| node(&tree, &mut context, 0)).map_err(inside("/filter"))
}

fn node(value: &Value, context: &mut Context, depth: usize) -> Result<Filter> {
    let depth = deeper(depth).map_err(invalid)?;
    let (operator, operand) = only_entry(value, "one operator").map_err(invalid)?;
    let mut parts = || match operand.as_array().filter(|parts| !parts.is_empty()) {
        Some(parts) => {
            let part = |(at, part)| node(part, context, depth).map_err(inside(format!("/{at}")));
            parts.iter().enumerate().map(part).collect()
        }
        None => Err(invalid(format!("{operator} needs a list of at least one filter"))),
    };
    match operator {
        "and" => parts().map(Filter::All),
        "or" => parts().map(Filter::Any),
        "not" => node(operand, context, depth).map(|part| Filter::Not(Box::new(part))),
        _ => leaf(operator, operand, context).map_err(invalid),
    }
    .map_err(inside(pointer_step(operator)))
}

fn leaf(operator: &str, operand: &Value, context: &mut Context) -> Parsed<Filter> {
    let comparison = match operator {
        "exists" => {
            let name = operand.as_str().ok_or("exists needs a field's name")?;
            return Ok(Filter::Leaf(context.field(name)?.0, Test::Exists));
        }
        "eq" => Some(Comparison::Eq),
        "ne" => Some(Comparison::Ne),
        "lt" => Some(Comparison::Lt),
        "lte" => Some(Comparison::Lte),
        "gt" => Some(Comparison::Gt),
        "gte" => Some(Comparison::Gte),
        "between" | "startswith" | "typeof" => None,
        _ => return Err(format!("{} is not an operator", quoted(operator))),
    };
    let (name, value) = only_entry(operand, "one field")?;
    let (field, declared) = context.field(name)?;
    let scalar = |value| Scalar::read(value, declared);
    let test = match (comparison, operator, value.as_array().map(Vec::as_slice)) {
        (Some(comparison), ..) => Test::compare(comparison, scalar(value)?),
        (_, "between", Some([low, high])) => Test::between(scalar(low)?, scalar(high)?),
        (_, "between", _) => Err("between needs a list of two values".to_owned()),
        (_, "startswith", _) => Test::starts_with(scalar(value)?),
        _ => Test::has_type(value.as_str().ok_or("typeof needs a type's name")?),
    };
    Ok(Filter::Leaf(field, test?))
}

fn only_entry<'a>(value: &'a Value, what: &str) -> Parsed<(&'a str, &'a Value)> {
    let object = value.as_object().filter(|object| object.len() == 1);
    let entry = object.and_then(|object| object.iter().next());
    let (key, value) = entry.ok_or_else(|| format!("an object with {what} is expected"))?;
    Ok((key.as_str(), value))
}

fn invalid(why: String) -> Error {
    Fault::InvalidFilter.error(format!("The filter is invalid: {why}."), HINT)
}
