use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal that a model or an owner can act on. It serialises to the object that tools return.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Error {
    pub code: Code,
    /// The cause, with its figures.
    pub message: String,
    /// What to do next.
    pub hint: String,
    #[serde(flatten)]
    pub details: Box<Map<String, Value>>,
}

/// The stable codes, sorted by what the caller can do about them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    InvalidInput,
    Locked,
    Frozen,
    PolicyDenied,
    RateLimited,
    ApprovalRequired,
    ApprovalDeclined,
    ApprovalInvalid,
    IdempotencyConflict,
    InsufficientFunds,
    NotConfigured,
    NotFound,
    Unavailable,
    Corrupt,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: hint.into(), details: Box::default() }
    }

    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::InvalidInput, message, hint)
    }

    pub fn unavailable(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message, hint)
    }

    pub fn corrupt(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::Corrupt, message, hint)
    }

    /// For failures that no input should be able to cause.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::unavailable(
            format!("Internal error: {cause}."),
            "Try again. If it repeats, report it as a bug in sovr.",
        )
    }

    /// For a file that a later release wrote.
    pub fn newer_format(file: impl fmt::Display, found: u64, supported: u64) -> Self {
        Self::corrupt(
            format!("{file} has format version {found}; this sovr reads up to {supported}."),
            "Upgrade sovr. The file was left as it is.",
        )
    }

    /// Whether a file is beyond reading. One from a newer release is not: it must be left alone.
    pub fn is_damage(&self) -> bool {
        self.code == Code::Corrupt && self.hint != Self::newer_format("", 0, 0).hint
    }

    /// Adds a field that programs can read beside `code`, `message` and `hint`.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.details.insert(key.to_owned(), value.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.message, self.hint)
    }
}

impl std::error::Error for Error {}
