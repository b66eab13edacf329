//! Reading a file far enough to tell whether it has changed, and then to its text.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::UNIX_EPOCH;

use encoding_rs::{Encoding, UTF_8};

use super::credentials::holds_private_key;
use super::extension;
use super::extract::{self, Extracted, Format};
use super::skipped::Reason;
use super::stamp::fingerprint;
use super::walk::Source;

pub(super) const MAX_FILE_BYTES: usize = 50 << 20;
/// A file with a NUL this early is not read further.
const HEAD_BYTES: u64 = 8 << 10;
const UNSUPPORTED: [&str; 16] = [
    "doc", "eps", "epub", "numbers", "odp", "ods", "odt", "pages", "ppt", "pptx", "ps", "rtf",
    "svg", "xls", "xlsm", "xlsx",
];
/// In any other text, such as a script, a line that begins with `#` is no heading.
const PROSE: [&str; 7] = ["md", "markdown", "mdown", "mdx", "qmd", "rmd", "txt"];

pub(super) struct Content {
    pub fingerprint: String,
    pub modified_ms: Option<u64>,
    pub has_headings: bool,
    body: Body,
}

enum Body {
    Text(String),
    Packed(Format, Vec<u8>),
}

impl Content {
    pub fn read(source: &Source) -> Result<Self, Reason> {
        let extension = extension(Path::new(&source.name));
        if UNSUPPORTED.contains(&extension.as_str()) {
            return Err(Reason::Unsupported);
        }
        let (file, format) = (File::open(&source.path)?, Format::named(&extension));
        let (metadata, mut bytes) = (file.metadata()?, Vec::new());
        (&file).take(HEAD_BYTES).read_to_end(&mut bytes)?;
        if format.is_none() && bytes.contains(&0) && Encoding::for_bom(&bytes).is_none() {
            return Err(Reason::Binary);
        }
        if metadata.len() > MAX_FILE_BYTES as u64 {
            return Err(Reason::TooLarge);
        }
        // It may be growing.
        file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)?;
        let (fingerprint, body) = match format {
            _ if bytes.len() > MAX_FILE_BYTES => return Err(Reason::TooLarge),
            _ if bytes.is_empty() => return Err(Reason::Empty),
            Some(format) => (fingerprint(&bytes), Body::Packed(format, bytes)),
            None => {
                let text = decode(&bytes, UTF_8)?;
                (fingerprint(text.as_bytes()), Body::Text(text))
            }
        };
        let modified = metadata.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        Ok(Self {
            fingerprint,
            modified_ms: modified.and_then(|since| since.as_millis().try_into().ok()),
            has_headings: format.is_some() || PROSE.contains(&extension.as_str()),
            body,
        })
    }

    pub fn text(self) -> Result<Extracted, Reason> {
        let extracted = match self.body {
            Body::Text(text) => Extracted::from(text),
            Body::Packed(format, bytes) => extract::in_child(format, &bytes)?,
        };
        match &extracted.text {
            text if text.trim().is_empty() => Err(Reason::Empty),
            text if holds_private_key(text) => Err(Reason::Credentials),
            _ => Ok(extracted),
        }
    }
}

/// Text whose lines end in LF. A byte-order mark overrules `usual`.
pub(super) fn decode(bytes: &[u8], usual: &'static Encoding) -> Result<String, Reason> {
    let (text, _, is_malformed) = usual.decode(bytes);
    if text.contains('\0') {
        return Err(Reason::Binary);
    }
    if is_malformed {
        return Err(Reason::NotUtf8);
    }
    Ok(text.trim_end().replace("\r\n", "\n").replace('\r', "\n"))
}
