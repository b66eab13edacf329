//! Errors as RFC 9457 problems. Inside the program one is an ordinary [`Error`] that also carries
//! its [`Fault`], and perhaps a `field`, `position` or `vb_error`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sovr_core::text::quoted;
use sovr_core::{Code, Error};
use utoipa::ToSchema;

use crate::PRIVATE_COLLECTION;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    BadRequest,
    Unauthorized,
    Forbidden,
    WriteDisabled,
    CollectionNotFound,
    EntityNotFound,
    RouteNotFound,
    CollectionExists,
    NotOwner,
    TxReverted,
    IdempotencyConflict,
    PayloadTooLarge,
    UnsupportedMediaType,
    InvalidArgument,
    InvalidVector,
    DimensionMismatch,
    InvalidFilter,
    RateLimited,
    Internal,
    NotImplemented,
    ArkivRpcError,
    NotReady,
    Timeout,
    ConsistencyTimeout,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    pub code: Fault,
    pub retryable: bool,
    pub request_id: String,
    pub detail: String,
    /// What to do next.
    pub hint: String,
    /// `field`, `position`, `vb_error` and `as_of_block`, where they apply.
    #[serde(flatten)]
    #[schema(value_type = Object)]
    pub extras: Map<String, Value>,
}

const FAULT: &str = "fault";
const FIELD: &str = "field";

impl Fault {
    pub fn error(self, detail: impl Into<String>, hint: impl Into<String>) -> Error {
        let code = match self.status() {
            401 | 403 => Code::PolicyDenied,
            404 => Code::NotFound,
            429 => Code::RateLimited,
            500.. => Code::Unavailable,
            _ => Code::InvalidInput,
        };
        Error::new(code, detail, hint).with(FAULT, json!(self))
    }

    /// With the JSON pointer of what is wrong.
    pub fn at(self, field: &str, detail: impl Into<String>, hint: impl Into<String>) -> Error {
        self.error(detail, hint).with(FIELD, field)
    }

    /// The one that an error was made with.
    pub fn of(error: &Error) -> Option<Self> {
        Self::deserialize(error.details.get(FAULT)?).ok()
    }

    pub fn status(self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::Unauthorized => 401,
            Self::Forbidden | Self::WriteDisabled => 403,
            Self::CollectionNotFound | Self::EntityNotFound | Self::RouteNotFound => 404,
            Self::CollectionExists
            | Self::NotOwner
            | Self::TxReverted
            | Self::IdempotencyConflict => 409,
            Self::PayloadTooLarge => 413,
            Self::UnsupportedMediaType => 415,
            Self::InvalidArgument
            | Self::InvalidVector
            | Self::DimensionMismatch
            | Self::InvalidFilter => 422,
            Self::RateLimited => 429,
            Self::Internal => 500,
            Self::NotImplemented => 501,
            Self::ArkivRpcError => 502,
            Self::NotReady => 503,
            Self::Timeout | Self::ConsistencyTimeout => 504,
        }
    }
}

impl Problem {
    pub fn new(error: Error, request_id: String) -> Self {
        let code = Fault::of(&error).unwrap_or(match error.code {
            Code::InvalidInput | Code::NotConfigured => Fault::InvalidArgument,
            Code::Locked | Code::Frozen | Code::PolicyDenied => Fault::Forbidden,
            Code::RateLimited => Fault::RateLimited,
            Code::Unavailable => Fault::NotReady,
            _ => Fault::Internal,
        });
        let name = json!(code).as_str().unwrap_or_default().to_owned();
        let mut extras = *error.details;
        extras.remove(FAULT);
        Self {
            kind: format!("urn:arkivector:error:{name}"),
            title: name.replace('_', " "),
            status: code.status(),
            code,
            retryable: matches!(code.status(), 429 | 502..),
            request_id,
            detail: error.message,
            hint: error.hint,
            extras,
        }
    }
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
pub(crate) fn step(name: &str) -> String {
    format!("/{}", name.chars().take(64).collect::<String>().replace('~', "~0").replace('/', "~1"))
}

/// A number within its range, or its default.
pub(crate) fn ranged(
    field: &str,
    given: Option<i64>,
    range: std::ops::RangeInclusive<i64>,
    default: i64,
) -> sovr_core::Result<usize> {
    match given.unwrap_or(default) {
        value if range.contains(&value) => Ok(value.unsigned_abs() as usize),
        value => Err(Fault::InvalidArgument.at(
            field,
            format!("{} is {value}.", field.trim_start_matches('/')),
            format!("Give {} to {}.", range.start(), range.end()),
        )),
    }
}

/// A list of 1 to `most` items.
pub(crate) fn counted(field: &str, len: usize, most: usize) -> sovr_core::Result<()> {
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

pub(crate) fn block_late(wanted: u64, block: u64) -> Error {
    let detail = format!("Block {wanted} has not come; this is block {block}.");
    Fault::ConsistencyTimeout.error(detail, "Try again later.").with("as_of_block", block)
}
