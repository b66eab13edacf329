//! CSV. The header is the first line that names an id and some content; it shows the separator.

use std::collections::{HashMap, HashSet};
use std::io::{self, Cursor, Read};

use csv::{Reader, ReaderBuilder, StringRecord};
use serde_json::value::to_raw_value;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use super::lines::{Lines, MAX_LINE_BYTES};
use super::spelling::Spelling;
use super::{Entries, Field, Location};
use crate::Definition;
use crate::api::EntityInput;

const SEPARATORS: &[u8] = b",;\t|";
const MAX_TITLE_LINES: usize = 50;
/// Follows the last line, and is in no text. It ends up inside a cell if a quote was left open,
/// which `csv` would accept.
const END: &str = "\0";

struct Table {
    reader: Reader<LineReader>,
    header: Location,
    /// `None` for a column without a heading.
    fields: Vec<Option<Field>>,
    /// For the attributes that have a declared type.
    spellings: HashMap<String, Spelling>,
}

/// Gives `csv` checked lines that all end in a line feed, which is what it counts.
struct LineReader {
    lines: Lines,
    pending: Cursor<String>,
    ended: bool,
    row_bytes: usize,
    failure: Option<Error>,
}

pub(super) fn entries(mut lines: Lines, definition: &Definition) -> Result<Entries> {
    let (separator, fields) = find_header(&mut lines, definition)?;
    let header = lines.place.clone();
    let feed =
        LineReader { lines, pending: Cursor::default(), ended: false, row_bytes: 0, failure: None };
    let declared = definition.attributes.iter();
    let spellings = declared.map(|(name, kind)| (name.clone(), Spelling::new(*kind))).collect();
    let mut table = Table { reader: reader(separator, feed), header, fields, spellings };
    Ok(Box::new(std::iter::from_fn(move || table.next_entry().transpose())))
}

fn find_header(lines: &mut Lines, definition: &Definition) -> Result<(u8, Vec<Option<Field>>)> {
    let first = Location { line: 1, ..lines.place.clone() };
    for _ in 0..MAX_TITLE_LINES {
        let Some(line) = lines.next().transpose()? else { break };
        for &separator in SEPARATORS {
            let row = reader(separator, line.as_bytes()).into_records().next();
            let row = row.and_then(Result::ok).unwrap_or_default();
            let named = |cell: &str| (!is_blank(cell)).then(|| Field::named(cell, definition));
            let fields: Vec<_> = row.iter().map(named).collect();
            let has = |field| fields.contains(&Some(field));
            if !has(Field::Id)
                || !(has(Field::Document) || has(Field::Vector) || has(Field::VectorBytes))
            {
                continue;
            }
            let mut seen = HashSet::new();
            let mut headings = row.iter().zip(&fields).filter(|(_, field)| field.is_some());
            if let Some((heading, _)) = headings.find(|(_, field)| !seen.insert(*field)) {
                let message = format!("The column {} means the same as another.", quoted(heading));
                return Err(lines.place.refuse(message, "Rename one of them."));
            }
            return Ok((separator, fields));
        }
    }
    Err(first.refuse(
        format!("None of the first {MAX_TITLE_LINES} lines is a header."),
        "Name one column id, and another document, text or vector.",
    ))
}

impl Table {
    fn next_entry(&mut self) -> Result<Option<(Location, EntityInput)>> {
        let mut row = StringRecord::new();
        while row.iter().all(is_blank) {
            self.reader.get_mut().row_bytes = 0;
            let more = self.reader.read_record(&mut row).map_err(|cause| {
                self.reader.get_mut().failure.take().unwrap_or_else(|| Error::internal(cause))
            })?;
            if !more || row.as_slice() == END {
                return Ok(None);
            }
        }
        let is_open = row.as_slice().contains(END);
        let spanned = row.as_slice().matches('\n').count() as u64 + u64::from(!is_open);
        let line = self.header.line + self.reader.position().line() - spanned;
        let place = Location { line, ..self.header.clone() };
        if is_open {
            return Err(place.refuse("A quote is never closed.", "Close it."));
        }
        let entity = self.entity(&row).map_err(|error| place.locate(error))?;
        Ok(Some((place, entity)))
    }

    fn entity(&mut self, row: &StringRecord) -> Result<EntityInput> {
        let mut entity = EntityInput::default();
        for (at, cell) in row.iter().map(str::trim).enumerate().filter(|(_, cell)| !cell.is_empty())
        {
            let json = |text: &str| to_raw_value(text).map_err(Error::internal);
            match self.fields.get(at).and_then(Option::as_ref) {
                Some(Field::Id) => entity.id = cell.to_owned(),
                Some(Field::Document) => entity.document = Some(cell.to_owned()),
                Some(Field::Vector) => entity.vector = Some(json(cell)?),
                Some(Field::VectorBytes) => entity.vector_bytes = Some(cell.to_owned()),
                Some(Field::Attribute(name)) => {
                    let plain = self.spellings.get_mut(name).map(|it| it.plain(name, cell));
                    let plain = plain.transpose()?.flatten();
                    entity.attributes.insert(name.clone(), json(plain.as_deref().unwrap_or(cell))?);
                }
                None => {
                    return Err(Error::invalid(
                        format!("Column {} holds {}, and has no heading.", at + 1, quoted(cell)),
                        "Give it one, or put quotes around a cell that holds the separator.",
                    ));
                }
            }
        }
        Ok(entity)
    }
}

impl Read for LineReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.pending.read(buffer)?;
        if length > 0 || self.ended {
            return Ok(length);
        }
        // A row this long has an open quote, so the rest of the file need not be held.
        let line = if self.row_bytes > MAX_LINE_BYTES { None } else { self.lines.next() };
        self.ended = line.is_none();
        let line = line.unwrap_or_else(|| Ok(END.to_owned())).map_err(|error| {
            self.failure = Some(error);
            io::ErrorKind::InvalidData
        })?;
        self.row_bytes += line.len();
        self.pending = Cursor::new(line + "\n");
        self.pending.read(buffer)
    }
}

fn reader<R: Read>(separator: u8, text: R) -> Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}
