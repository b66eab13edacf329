//! Why the vault refuses something, as the kind of an [`Error`]. The names are also the codes that
//! the broker's clients see.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Code, Error};

/// The field of an error in which callers see the name.
pub(crate) const DETAIL: &str = "refusal";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Refusal {
    ValidationError,
    FieldNotFound,
    MultiFieldItem,
    PermissionDenied,
    PermissionExpired,
    InvalidCapability,
    ItemNotFound,
    ProfileNotFound,
    PermissionNotFound,
    StaleVersion,
    ItemAlreadyExists,
    ProfileAlreadyExists,
    ProfileNotEmpty,
    PublicKeyRequired,
    Unauthorized,
    SessionRefreshFailed,
    Forbidden,
    InvalidBootstrapToken,
    BootstrapTokenExpired,
    AgentRevoked,
    AgentAlreadyEnrolled,
    EnrollmentRequired,
    AgentNotEnrolled,
    AgentChallengeNotFound,
    AgentChallengeExpired,
    AgentNotFound,
    MountNotFound,
    Conflict,
}

impl Refusal {
    pub fn error(self, message: impl Into<String>, hint: impl Into<String>) -> Error {
        Error::new(self.code(), message, hint).with(DETAIL, json!(self)).with_kind(self)
    }

    /// [`Self::error`] as the result of a function.
    pub fn fail<T, E: From<Error>>(self, message: impl Into<String>, hint: &str) -> Result<T, E> {
        Err(self.error(message, hint).into())
    }

    fn code(self) -> Code {
        match self {
            Self::ValidationError
            | Self::FieldNotFound
            | Self::MultiFieldItem
            | Self::PublicKeyRequired
            | Self::StaleVersion
            | Self::ItemAlreadyExists
            | Self::ProfileAlreadyExists
            | Self::ProfileNotEmpty
            | Self::Conflict => Code::InvalidInput,
            Self::ItemNotFound
            | Self::ProfileNotFound
            | Self::PermissionNotFound
            | Self::AgentNotFound
            | Self::MountNotFound => Code::NotFound,
            // All others deny the caller something.
            _ => Code::PolicyDenied,
        }
    }
}

pub(crate) fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Refusal::ValidationError.error(message, hint)
}

pub(crate) fn denied(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Refusal::PermissionDenied.error(message, hint)
}
