//! Why a request to memory failed. Such an [`Error`] has a [`Fault`] as its kind, and may tell the
//! caller a `field`, `position` or `vb_error`.

use serde::Serialize;
use serde_json::{Value, json};
use sovr_core::text::quoted;
use sovr_core::{Code, Error, Result};

use crate::PRIVATE_COLLECTION;

const FIELD: &str = "field";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    BadRequest,
    Forbidden,
    WriteDisabled,
    CollectionNotFound,
    EntityNotFound,
    CollectionExists,
    NotOwner,
    TxReverted,
    IdempotencyConflict,
    PayloadTooLarge,
    InvalidArgument,
    InvalidVector,
    DimensionMismatch,
    InvalidFilter,
    NotImplemented,
    ArkivRpcError,
    NotReady,
    Timeout,
    ConsistencyTimeout,
}

impl Fault {
    pub fn error(self, detail: impl Into<String>, hint: impl Into<String>) -> Error {
        let code = match self {
            Self::Forbidden | Self::WriteDisabled => Code::PolicyDenied,
            Self::CollectionNotFound | Self::EntityNotFound => Code::NotFound,
            Self::NotImplemented
            | Self::ArkivRpcError
            | Self::NotReady
            | Self::Timeout
            | Self::ConsistencyTimeout => Code::Unavailable,
            _ => Code::InvalidInput,
        };
        Error::new(code, detail, hint).with("fault", json!(self)).with_kind(self)
    }

    /// With the JSON pointer of what is wrong.
    pub fn at(self, field: &str, detail: impl Into<String>, hint: impl Into<String>) -> Error {
        self.error(detail, hint).with(FIELD, field)
    }
}

pub(crate) fn invalid(field: &str, detail: impl Into<String>, hint: impl Into<String>) -> Error {
    Fault::InvalidArgument.at(field, detail, hint)
}

pub(crate) fn bad_attribute(name: &str, detail: String, hint: &str) -> Error {
    invalid(&format!("/attributes{}", pointer_step(name)), detail, hint)
}

/// Places an error's `field` inside the part of the request that it came from.
pub(crate) fn inside(part: impl std::fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| {
        let field = error.details.get(FIELD).and_then(Value::as_str).unwrap_or_default();
        let field = format!("{part}{field}");
        error.with(FIELD, field)
    }
}

/// One step of a JSON pointer.
pub fn pointer_step(name: &str) -> String {
    format!("/{}", name.chars().take(64).collect::<String>().replace('~', "~0").replace('/', "~1"))
}

/// A number within its range, or its default.
pub(crate) fn ranged(
    field: &str,
    given: Option<i64>,
    range: std::ops::RangeInclusive<i64>,
    default: i64,
) -> Result<usize> {
    let value = given.unwrap_or(default);
    if range.contains(&value) {
        return Ok(value.unsigned_abs() as usize);
    }
    let detail = format!("{} is {value}.", field.trim_start_matches('/'));
    Err(invalid(field, detail, format!("Give {} to {}.", range.start(), range.end())))
}

/// A list of 1 to `most` items.
pub(crate) fn counted(field: &str, len: usize, most: usize) -> Result<()> {
    if (1..=most).contains(&len) {
        return Ok(());
    }
    let detail = format!("{} has {len} items.", field.trim_start_matches('/'));
    Err(Fault::InvalidArgument.at(field, detail, format!("Give 1 to {most}.")))
}

pub(crate) fn no_collection(name: &str) -> Error {
    let hint = "List the collections. The owner can make one with `sovr memory create`.";
    Fault::CollectionNotFound.error(format!("There is no collection {}.", quoted(name)), hint)
}

pub(crate) fn no_entity(collection: &str, reference: &str) -> Error {
    let detail = format!("{collection} has no entity {}.", quoted(reference));
    Fault::EntityNotFound.error(detail, "It may have been deleted, or have expired.")
}

pub(crate) fn name_taken(name: &str) -> Error {
    let whose = if name == PRIVATE_COLLECTION { "each identity's own" } else { "taken" };
    Fault::CollectionExists.at("/name", format!("The name {name} is {whose}."), "Choose another.")
}

pub(crate) fn replaced(name: &str) -> Error {
    Fault::NotReady.error(format!("{name} was replaced meanwhile."), "Try again.")
}

pub(crate) fn arkiv_not_built() -> Error {
    Error::missing_feature("arkiv", "collections on Arkiv").with_kind(Fault::NotImplemented)
}

pub(crate) fn block_late(wanted: u64, block: u64) -> Error {
    let detail = format!("Block {wanted} has not come; this is block {block}.");
    Fault::ConsistencyTimeout.error(detail, "Try again later.").with("as_of_block", block)
}
