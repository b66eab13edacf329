//! Import from lists of entities, documents and folders; export to JSON Lines; and removal.

mod adoption;
mod batch;
mod catalog;
mod content;
mod credentials;
mod documents;
mod entities;
mod export;
pub mod extract;
mod ids;
mod import;
mod jsonl;
mod lines;
mod parts;
mod removal;
mod skipped;
mod spelling;
mod stamp;
mod table;
mod walk;

use std::path::Path;
use std::sync::Arc;

pub use batch::{Imported, Renamed};
pub use import::{Import, Progress};
pub use skipped::{Reason, Skipped};
use sovr_core::text::printable;
use sovr_core::{Error, Result};

use crate::Definition;
use crate::api::EntityInput;

type Entries = Box<dyn Iterator<Item = Result<(Location, EntityInput)>>>;

/// Where an entity was read.
#[derive(Clone, derive_more::Display)]
#[display("{}, line {line}", shown(file))]
struct Location {
    file: Arc<Path>,
    line: u64,
}

/// What a CSV column or a JSON field holds.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Field {
    Id,
    Document,
    Vector,
    VectorBytes,
    Attribute(String),
}

impl Location {
    fn locate(&self, mut error: Error) -> Error {
        error.message = format!("{self}: {}", error.message);
        error.with("file", self.file.to_string_lossy()).with("line", self.line)
    }

    fn refuse(&self, message: impl Into<String>, hint: impl Into<String>) -> Error {
        self.locate(Error::invalid(message, hint))
    }
}

impl Field {
    /// Letter case and spacing do not count. An attribute takes its declared spelling.
    fn named(heading: &str, definition: &Definition) -> Self {
        let name = heading.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase();
        let declared = definition.attributes.keys().find(|key| key.eq_ignore_ascii_case(&name));
        match (name.as_str(), declared) {
            ("id", _) => Self::Id,
            ("document", _) | ("text" | "content", None) => Self::Document,
            ("vector", _) | ("embedding", None) => Self::Vector,
            ("vector_bytes", _) => Self::VectorBytes,
            (_, Some(declared)) => Self::Attribute(declared.clone()),
            (_, None) => Self::Attribute(name),
        }
    }
}

/// In lower case, and empty if there is none.
fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy(), 300)
}

fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    let path = shown(path);
    move |cause| Error::invalid(format!("Cannot read {path}: {cause}."), "Check the path.")
}
