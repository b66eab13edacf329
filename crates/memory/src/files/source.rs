//! Which files a path stands for, and how each is read.

use std::path::{Path, PathBuf};
use std::{fs, iter};

use sovr_core::{Error, Result};

use super::lines::Lines;
use super::{Entries, Location, jsonl, shown, table, unreadable};
use crate::Definition;
use crate::api::EntityInput;
use crate::patch::MAX_PAYLOAD_BYTES;

pub(super) struct Source {
    path: PathBuf,
    /// A text file's id: its name, or its path from the folder that was named.
    id: String,
    format: Format,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    JsonLines,
    Table,
    Text,
}

impl Source {
    pub fn find(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut sources = Vec::new();
        for path in paths {
            let kind = fs::metadata(path).map_err(unreadable(path))?;
            match Format::of(path) {
                _ if kind.is_dir() => {
                    let whole = fs::canonicalize(path).map_err(unreadable(path))?;
                    walk(path, &file_name(&whole), &mut sources)?;
                }
                Some(format) if kind.is_file() => {
                    sources.push(Self { path: path.clone(), id: file_name(path), format });
                }
                _ => {
                    return Err(Error::invalid(
                        format!("{} is not a kind of file that can be imported.", shown(path)),
                        "Give a folder, or a .jsonl, .csv, .tsv, .txt or .md file.",
                    ));
                }
            }
        }
        Ok(sources)
    }

    pub fn entries(&self, definition: &Definition) -> Result<Entries> {
        let lines = Lines::open(&self.path)?;
        match self.format {
            Format::JsonLines => Ok(jsonl::entries(lines, definition.clone())),
            Format::Table => table::entries(lines, definition),
            Format::Text => self.whole(lines),
        }
    }

    /// One entity, or none if the file is blank.
    fn whole(&self, lines: Lines) -> Result<Entries> {
        let (place, mut text) = (Location { line: 1, ..lines.place.clone() }, String::new());
        for line in lines {
            text.extend([&line?, "\n"]);
            if text.len() > MAX_PAYLOAD_BYTES {
                let message = format!("The file has more than {MAX_PAYLOAD_BYTES} bytes of text.");
                return Err(place.refuse(message, "Split it into several files."));
            }
        }
        if text.trim().is_empty() {
            return Ok(Box::new(iter::empty()));
        }
        let document = Some(text.trim_end().to_owned());
        let entity = EntityInput { id: self.id.clone(), document, ..EntityInput::default() };
        Ok(Box::new(iter::once(Ok((place, entity)))))
    }
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "jsonl" | "ndjson" | "json" => Some(Self::JsonLines),
            "csv" | "tsv" => Some(Self::Table),
            "txt" | "md" | "markdown" => Some(Self::Text),
            _ => None,
        }
    }
}

/// Takes text and Markdown only, and passes over links and hidden names.
fn walk(folder: &Path, id: &str, sources: &mut Vec<Source>) -> Result<()> {
    let listing = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = listing.map_err(unreadable(folder))?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries.iter().filter(|entry| !file_name(&entry.path()).starts_with('.')) {
        let path = entry.path();
        let kind = entry.file_type().map_err(unreadable(&path))?;
        let id = format!("{id}/{}", file_name(&path));
        if kind.is_dir() {
            walk(&path, &id, sources)?;
        } else if kind.is_file() && Format::of(&path) == Some(Format::Text) {
            sources.push(Source { path, id, format: Format::Text });
        }
    }
    Ok(())
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
