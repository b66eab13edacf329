use std::any::Any;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal that a model or an owner can act on. It serialises to the object that tools return.
#[derive(Debug, Clone, PartialEq, Serialize, derive_more::Display)]
#[display("{message} {hint}")]
pub struct Error {
    pub code: Code,
    /// The cause, with its figures.
    pub message: String,
    /// What to do next.
    pub hint: String,
    #[serde(flatten)]
    pub details: Box<Map<String, Value>>,
    #[serde(skip)]
    pub kind: Kind,
}

/// Typed causes, finer than the code, for code that must tell errors apart. Each crate has its own
/// types for them, and none is shown to a caller. As a linked list, they keep `Error` small.
#[derive(Debug, Clone, Default)]
pub struct Kind(Option<Arc<(Box<dyn Any + Send + Sync>, Kind)>>);

/// The kind of an error about a request that may have taken effect.
#[derive(Clone, Copy, PartialEq)]
pub struct OutcomeUnknown;

/// The kind of an error about data that a later release wrote.
#[derive(Clone, Copy, PartialEq)]
struct NewerFormat;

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
        let (message, hint) = (message.into(), hint.into());
        Self { code, message, hint, details: Box::default(), kind: Kind::default() }
    }

    pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::InvalidInput, message, hint)
    }

    pub fn not_configured(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::NotConfigured, message, hint)
    }

    pub fn not_found(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(Code::NotFound, message, hint)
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

    /// For something that needs a Cargo feature which this build leaves out.
    pub fn missing_feature(feature: &str, needed_for: impl fmt::Display) -> Self {
        Self::not_configured(
            format!("This build of sovr lacks the feature `{feature}`, needed for {needed_for}."),
            format!("Install the default build, or build with `--features {feature}`."),
        )
    }

    /// For a file that a later release wrote.
    pub fn newer_format(file: impl fmt::Display, found: u64, supported: u64) -> Self {
        Self::corrupt(
            format!("{file} has format version {found}; this sovr reads up to {supported}."),
            "Upgrade sovr. The file was left as it is.",
        )
        .with_kind(NewerFormat)
    }

    /// Whether stored data is damaged. Data from a newer release is not, and must be left alone.
    pub fn is_damage(&self) -> bool {
        self.code == Code::Corrupt && !self.is(NewerFormat)
    }

    /// Says, to programs too, that the request may have taken effect.
    #[must_use]
    pub fn with_unknown_outcome(self) -> Self {
        self.with("outcome", "unknown").with_kind(OutcomeUnknown)
    }

    /// Kinds of other types stay.
    #[must_use]
    pub fn with_kind(self, kind: impl Any + Send + Sync) -> Self {
        Self { kind: Kind(Some(Arc::new((Box::new(kind), self.kind)))), ..self }
    }

    /// The latest kind of this type.
    pub fn kind<K: Any>(&self) -> Option<&K> {
        std::iter::successors(self.kind.0.as_deref(), |(_, earlier)| earlier.0.as_deref())
            .find_map(|(kind, _)| kind.downcast_ref())
    }

    pub fn is<K: Any + PartialEq>(&self, kind: K) -> bool {
        self.kind() == Some(&kind)
    }

    /// Adds a field that programs can read beside `code`, `message` and `hint`.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.details.insert(key.to_owned(), value.into());
        self
    }
}

/// Comparing errors ignores their kinds, which no caller sees.
impl PartialEq for Kind {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_has_one_kind_of_each_type() {
        let error = Error::internal("x").with_kind(1).with_unknown_outcome().with_kind(2);
        assert!(error.is(OutcomeUnknown) && error.is(2) && !error.is(1) && !error.is(NewerFormat));
    }

    #[test]
    fn a_newer_format_is_no_damage_however_its_hint_is_worded() {
        let reworded = Error { hint: "Upgrade.".into(), ..Error::newer_format("f", 2, 1) };
        assert!(!reworded.is_damage());
        assert!(Error::corrupt("f is cut short.", "Upgrade.").is_damage());
    }
}
