//! The broker's own error codes. Inside the program one is an ordinary [`Error`] that also carries
//! its [`Refusal`], and perhaps a `meta` object.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Code, Error};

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
        let code = match self.status() {
            401 | 403 => Code::PolicyDenied,
            404 => Code::NotFound,
            _ => Code::InvalidInput,
        };
        Error::new(code, message, hint).with(DETAIL, json!(self))
    }

    /// The one that an error was made with.
    pub fn of(error: &Error) -> Option<Self> {
        Self::deserialize(error.details.get(DETAIL)?).ok()
    }

    pub fn status(self) -> u16 {
        match self {
            Self::ValidationError
            | Self::FieldNotFound
            | Self::MultiFieldItem
            | Self::PublicKeyRequired => 400,
            Self::Unauthorized | Self::SessionRefreshFailed => 401,
            Self::PermissionDenied
            | Self::PermissionExpired
            | Self::InvalidCapability
            | Self::Forbidden
            | Self::InvalidBootstrapToken
            | Self::BootstrapTokenExpired
            | Self::AgentRevoked
            | Self::AgentAlreadyEnrolled
            | Self::EnrollmentRequired
            | Self::AgentNotEnrolled
            | Self::AgentChallengeNotFound
            | Self::AgentChallengeExpired => 403,
            Self::ItemNotFound
            | Self::ProfileNotFound
            | Self::PermissionNotFound
            | Self::AgentNotFound
            | Self::MountNotFound => 404,
            Self::StaleVersion
            | Self::ItemAlreadyExists
            | Self::ProfileAlreadyExists
            | Self::ProfileNotEmpty
            | Self::Conflict => 409,
        }
    }
}
