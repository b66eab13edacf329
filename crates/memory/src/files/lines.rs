//! A file as numbered lines of text. A byte-order mark decides between UTF-8 and UTF-16.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use serde::Deserialize;
use sovr_core::Result;

use super::{Location, unreadable};
use crate::api::Raw;

pub(super) const MAX_LINE_BYTES: usize = 4 << 20;
const AS_UTF_8: &str = "Save the file as UTF-8; a spreadsheet calls that \"CSV UTF-8\".";

pub(super) struct Lines {
    reader: BufReader<DecodeReaderBytes<File, Vec<u8>>>,
    /// Of the line that was given last.
    pub place: Location,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(unreadable(path))?;
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        Ok(Self { reader: BufReader::new(text), place: Location { file: path.into(), line: 0 } })
    }

    /// Passes over white space, and shows the byte after it.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        let mut previous = 0;
        loop {
            let next = self.next_byte()?;
            let Some(blank) = next.filter(u8::is_ascii_whitespace) else { return Ok(next) };
            self.count_ending(previous, blank);
            self.skip_byte();
            previous = blank;
        }
    }

    pub fn skip_byte(&mut self) {
        self.reader.consume(1);
    }

    /// Of the byte that comes next.
    pub fn next_place(&self) -> Location {
        Location { line: self.place.line + 1, ..self.place.clone() }
    }

    /// The object that begins at the next byte, however many lines it takes.
    pub fn json_object(&mut self) -> Result<String> {
        let place = self.next_place();
        let mut rest = self.reader.by_ref().take(MAX_LINE_BYTES as u64);
        let read = Raw::deserialize(&mut serde_json::Deserializer::from_reader(&mut rest));
        let json = read.map_err(|cause| {
            if rest.limit() == 0 {
                let message = format!("The entity has more than {MAX_LINE_BYTES} bytes.");
                return place
                    .refuse(message, "Put the entities in an array, and nothing around it.");
            }
            let line = place.line + (cause.line() as u64).saturating_sub(1);
            let (place, cause) = (Location { line, ..place }, cause.to_string());
            match cause.split(" at line ").next().unwrap_or_default() {
                "invalid unicode code point" => place.refuse("This is not UTF-8 text.", AS_UTF_8),
                cause => place.refuse(format!("The JSON is malformed: {cause}."), "Correct it."),
            }
        })?;
        for pair in json.get().as_bytes().windows(2) {
            self.count_ending(pair[0], pair[1]);
        }
        Ok(json.get().to_owned())
    }

    fn next_byte(&mut self) -> Result<Option<u8>> {
        let buffer = self.reader.fill_buf().map_err(|cause| unreadable(&self.place.file)(cause))?;
        Ok(buffer.first().copied())
    }

    fn count_ending(&mut self, previous: u8, byte: u8) {
        self.place.line += u64::from(byte == b'\r' || (byte == b'\n' && previous != b'\r'));
    }

    fn read(&mut self) -> Result<Option<String>> {
        let bytes = self.next_bytes().map_err(|cause| unreadable(&self.place.file)(cause))?;
        let Some(bytes) = bytes else { return Ok(None) };
        self.place.line += 1;
        if bytes.len() > MAX_LINE_BYTES {
            let message = format!("The line has more than {MAX_LINE_BYTES} bytes.");
            return Err(self.place.refuse(message, "Put each entity on a line of its own."));
        }
        match String::from_utf8(bytes) {
            Ok(line) if !line.contains('\0') => Ok(Some(line)),
            Ok(_) => Err(self.place.refuse("There is a NUL byte, which is not text.", AS_UTF_8)),
            Err(_) => Err(self.place.refuse("This is not UTF-8 text.", AS_UTF_8)),
        }
    }

    /// A line without its ending, which is LF, CRLF or CR. It stops early past the limit.
    fn next_bytes(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        while line.len() <= MAX_LINE_BYTES {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                return Ok((!line.is_empty()).then_some(line));
            }
            let length = buffer.iter().take_while(|byte| !matches!(byte, b'\r' | b'\n')).count();
            line.extend_from_slice(&buffer[..length]);
            let ending = buffer.get(length).copied();
            self.reader.consume(length + usize::from(ending.is_some()));
            if ending == Some(b'\r') && self.reader.fill_buf()?.starts_with(b"\n") {
                self.reader.consume(1);
            }
            if ending.is_some() {
                break;
            }
        }
        Ok(Some(line))
    }
}

impl Iterator for Lines {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
