//! A file as numbered lines of text. A byte-order mark decides between UTF-8 and UTF-16.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use sovr_core::Result;

use super::{Location, unreadable};

pub(super) const MAX_LINE_BYTES: usize = 4 << 20;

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

    fn read(&mut self) -> Result<Option<String>> {
        let bytes = self.next_bytes().map_err(|cause| unreadable(&self.place.file)(cause))?;
        let Some(bytes) = bytes else { return Ok(None) };
        self.place.line += 1;
        if bytes.len() > MAX_LINE_BYTES {
            let message = format!("The line has more than {MAX_LINE_BYTES} bytes.");
            return Err(self.place.refuse(message, "Put each entity on a line of its own."));
        }
        let hint = "Save the file as UTF-8; a spreadsheet calls that \"CSV UTF-8\".";
        match String::from_utf8(bytes) {
            Ok(line) if !line.contains('\0') => Ok(Some(line)),
            Ok(_) => Err(self.place.refuse("There is a NUL byte, which is not text.", hint)),
            Err(_) => Err(self.place.refuse("This is not UTF-8 text.", hint)),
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
