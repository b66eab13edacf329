//! Why a file was left out of an import.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize, Serializer};

#[derive(Debug, Serialize)]
pub struct Skipped {
    /// As the path was given, and onwards.
    pub path: String,
    #[serde(serialize_with = "in_words")]
    pub reason: Reason,
}

/// In the order of a report: first what the owner may want to mend.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
pub enum Reason {
    #[display("cannot be read: {_0}")]
    Unreadable(String),
    #[display("not UTF-8 text; save it as UTF-8")]
    NotUtf8,
    #[display("larger than 50 MB")]
    TooLarge,
    #[display("unpacks to more than 50 MB of text")]
    TooMuchText,
    #[display("encrypted; save a copy without a password")]
    Encrypted,
    #[display("no text, perhaps a scan; run it through OCR")]
    Scanned,
    #[display("damaged, or not what its name says")]
    Damaged,
    #[display("too complex: reading it took too much time or memory")]
    TooComplex,
    #[display("holds keys or credentials")]
    Credentials,
    #[display("a format that is not read; save it as PDF, docx or text")]
    Unsupported,
    #[display("binary, not text")]
    Binary,
    #[display("empty")]
    Empty,
    #[display("neither a file nor a folder")]
    Special,
    #[display("sovr's own home")]
    Home,
    #[display("a link")]
    Link,
    #[display("ignored by .gitignore")]
    Ignored,
    #[display("hidden")]
    Hidden,
}

impl Skipped {
    pub(super) fn new(path: &Path, reason: Reason) -> Self {
        Self { path: path.to_string_lossy().into_owned(), reason }
    }
}

impl Reason {
    /// Whether it shows that the file's earlier text no longer belongs in memory. Any other reason
    /// may have passed by the next import.
    pub(super) fn is_lasting(&self) -> bool {
        matches!(self, Self::Credentials | Self::Empty)
    }
}

impl From<io::Error> for Reason {
    fn from(cause: io::Error) -> Self {
        Self::Unreadable(cause.to_string())
    }
}

fn in_words<S: Serializer>(reason: &Reason, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(reason)
}
