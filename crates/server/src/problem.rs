//! Errors as RFC 9457 problem documents, with the codes and statuses of Arkivector's API.

use serde::Serialize;
use serde_json::{Map, Value, json};
use sovr_core::{Code, Error};

/// Names the cause in an error that is shown as a plain object. A problem has `code` for that.
const FAULT: &str = "fault";

#[derive(Debug, Serialize)]
#[cfg_attr(feature = "memory", derive(utoipa::ToSchema))]
pub(crate) struct Problem {
    #[serde(rename = "type")]
    kind: String,
    title: String,
    pub status: u16,
    code: ProblemCode,
    retryable: bool,
    request_id: String,
    detail: String,
    /// What to do next.
    hint: String,
    /// `field`, `position`, `vb_error` and `as_of_block`, where they apply.
    #[serde(flatten)]
    #[cfg_attr(feature = "memory", schema(value_type = Object))]
    extras: Map<String, Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "memory", derive(utoipa::ToSchema), schema(as = Fault))]
pub(crate) enum ProblemCode {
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

impl Problem {
    pub(crate) fn new(error: Error, request_id: String) -> Self {
        let code = error.kind().copied().unwrap_or(match error.code {
            Code::InvalidInput | Code::NotConfigured => ProblemCode::InvalidArgument,
            Code::Locked | Code::Frozen | Code::PolicyDenied => ProblemCode::Forbidden,
            Code::RateLimited => ProblemCode::RateLimited,
            Code::Unavailable => ProblemCode::NotReady,
            _ => ProblemCode::Internal,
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

impl ProblemCode {
    /// An error that is answered with this code, and with its status.
    pub(crate) fn error(self, detail: impl Into<String>, hint: impl Into<String>) -> Error {
        let code = match self.status() {
            401 | 403 => Code::PolicyDenied,
            404 => Code::NotFound,
            429 => Code::RateLimited,
            500.. => Code::Unavailable,
            _ => Code::InvalidInput,
        };
        Error::new(code, detail, hint).with(FAULT, json!(self)).with_kind(self)
    }

    fn status(self) -> u16 {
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
