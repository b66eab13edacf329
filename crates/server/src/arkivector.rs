//! Arkivector's rules for request bodies, and its codes for memory's errors. The REST routes and the
//! tools share them.

use serde::de::{DeserializeOwned, Deserializer};
use serde_json::{Value, json};
use serde_path_to_error::Segment;
use sovr_agent::memory::{Fault, pointer_step};
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};

use crate::json_size::JsonSize;
use crate::problem::{Problem, ProblemCode};

/// Reads a body whose size and depth have been checked. Unknown fields are refused, and so are
/// nulls, which serde would take for absent fields.
pub(crate) fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let mut scan = JsonSize::default();
    for (at, &byte) in body.iter().enumerate() {
        scan.feed(byte);
        if byte == b'n' && !scan.in_string && body[at..].starts_with(b"null") {
            return Err(null_found(&format!("at byte {at}")));
        }
    }
    let mut reader = serde_json::Deserializer::from_slice(body);
    let request = deserialize("", &mut reader)?;
    reader.end().map(|()| request).map_err(|cause| malformed(&cause))
}

/// Reads a tool's argument by the same rules.
pub(crate) fn parse_argument<T: DeserializeOwned>(name: &str, value: Value) -> Result<T> {
    if has_null(&value) {
        return Err(null_found(&format!("in {name}")));
    }
    deserialize(&pointer_step(name), value)
}

/// Gives an error of memory the code under which Arkivector reports it.
pub(crate) fn with_problem_code(error: Error) -> Error {
    let Some(fault) = error.kind::<Fault>() else { return error };
    let code = match fault {
        Fault::BadRequest => ProblemCode::BadRequest,
        Fault::Forbidden => ProblemCode::Forbidden,
        Fault::WriteDisabled => ProblemCode::WriteDisabled,
        Fault::CollectionNotFound => ProblemCode::CollectionNotFound,
        Fault::EntityNotFound => ProblemCode::EntityNotFound,
        Fault::CollectionExists => ProblemCode::CollectionExists,
        Fault::NotOwner => ProblemCode::NotOwner,
        Fault::TxReverted => ProblemCode::TxReverted,
        Fault::IdempotencyConflict => ProblemCode::IdempotencyConflict,
        Fault::PayloadTooLarge => ProblemCode::PayloadTooLarge,
        Fault::InvalidArgument => ProblemCode::InvalidArgument,
        Fault::InvalidVector => ProblemCode::InvalidVector,
        Fault::DimensionMismatch => ProblemCode::DimensionMismatch,
        Fault::InvalidFilter => ProblemCode::InvalidFilter,
        Fault::NotImplemented => ProblemCode::NotImplemented,
        Fault::ArkivRpcError => ProblemCode::ArkivRpcError,
        Fault::NotReady => ProblemCode::NotReady,
        Fault::Timeout => ProblemCode::Timeout,
        Fault::ConsistencyTimeout => ProblemCode::ConsistencyTimeout,
    };
    error.with_kind(code)
}

/// An error's `field` is a JSON pointer that starts with `prefix`.
fn deserialize<'de, T: DeserializeOwned>(prefix: &str, from: impl Deserializer<'de>) -> Result<T> {
    serde_path_to_error::deserialize(from).map_err(|cause| {
        let steps = cause.path().iter().map(|segment| match segment {
            Segment::Seq { index } => format!("/{index}"),
            named => pointer_step(&named.to_string()),
        });
        malformed(cause.inner()).with("field", format!("{prefix}{}", steps.collect::<String>()))
    })
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_null),
        Value::Object(fields) => fields.values().any(has_null),
        other => other.is_null(),
    }
}

fn null_found(place: &str) -> Error {
    let hint = "Leave a field out rather than give null. A vector's values are finite numbers.";
    ProblemCode::BadRequest.error(format!("There is a null {place}."), hint)
}

fn malformed(cause: &impl ToString) -> Error {
    let detail = format!("The body is malformed: {}.", printable(&cause.to_string(), 300));
    ProblemCode::BadRequest.error(detail, "Correct it, and send it again.")
}

/// Memory's own errors are problem documents. A lock, a freeze or a bad argument reads as it does
/// from every other tool.
pub(crate) fn tool_error(error: Error, request_id: String) -> Value {
    let error = with_problem_code(error);
    let is_problem = error.kind::<ProblemCode>().is_some()
        || matches!(error.code, Code::Unavailable | Code::NotConfigured);
    if is_problem { json!(Problem::new(error, request_id)) } else { json!(error) }
}
