//! The text of HTML, PDF and docx, in the manner of Markdown. Their parsers can panic, overflow
//! the stack or run for ever on a bad file, so each file gets a process of its own, with limits.

mod docx;
mod html;
mod pdf;

use std::io::{self, Read, Write};
use std::process::{Command, ExitCode, Stdio};
use std::{panic, thread};

use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};
use sovr_home::hooks;

use super::content::MAX_FILE_BYTES;
use super::skipped::Reason;

/// The hidden command of `sovr` that calls [`serve`].
pub const COMMAND: &str = "extract-text";

const BASE_SECONDS: u64 = 20;
const SECONDS_PER_MB: u64 = 10;
const MAX_MEMORY_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy, derive_more::Display)]
pub(super) enum Format {
    #[display("html")]
    Html,
    #[display("pdf")]
    Pdf,
    #[display("docx")]
    Docx,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Extracted {
    pub text: String,
    /// Pages of a PDF that could not be read.
    pub lost_pages: usize,
}

/// Reads a file from standard input, and answers with a NUL and then JSON. The NUL sets the answer
/// apart from whatever a parser prints.
pub fn serve(format: &str, seconds: u64) -> ExitCode {
    for (resource, most) in [(Resource::Cpu, seconds), (Resource::As, MAX_MEMORY_BYTES)] {
        // A lower limit may hold already, and macOS sets none on memory.
        let _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    let answer = panic::catch_unwind(|| extract(format)).unwrap_or(Err(Reason::Damaged));
    let send = |json: Vec<u8>| {
        let mut stdout = io::stdout().lock();
        stdout.write_all(b"\0").and_then(|()| stdout.write_all(&json)).and_then(|()| stdout.flush())
    };
    let sent = serde_json::to_vec(&answer).map_err(io::Error::from).and_then(send);
    if sent.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub(super) fn in_child(format: Format, bytes: &[u8]) -> Result<Extracted, Reason> {
    let seconds = hooks::setting("SOVR_TEST_EXTRACT_SECONDS").unwrap_or_else(|| {
        (BASE_SECONDS + SECONDS_PER_MB * (bytes.len() as u64 >> 20)).to_string()
    });
    let mut command = Command::new(std::env::current_exe()?);
    // It needs none of the passphrases and keys that may be there.
    command.args([COMMAND, &format.to_string(), &seconds]).env_clear();
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let stdin = child.stdin.take();
    let output = thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(bytes)));
        child.wait_with_output()
    })?;
    let answer = output.stdout.rsplit(|byte| *byte == 0).next().unwrap_or_default();
    serde_json::from_slice(answer).unwrap_or(Err(Reason::TooComplex))
}

impl Format {
    pub fn named(extension: &str) -> Option<Self> {
        match extension {
            "html" | "htm" | "xhtml" => Some(Self::Html),
            "pdf" => Some(Self::Pdf),
            "docx" | "docm" | "dotx" => Some(Self::Docx),
            _ => None,
        }
    }
}

impl From<String> for Extracted {
    fn from(text: String) -> Self {
        Self { text, lost_pages: 0 }
    }
}

fn extract(format: &str) -> Result<Extracted, Reason> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let Extracted { text, lost_pages } = match Format::named(format).ok_or(Reason::Unsupported)? {
        Format::Html => html::text(&bytes)?.into(),
        Format::Pdf => pdf::text(&bytes)?,
        Format::Docx => docx::text(&bytes)?.into(),
    };
    if text.len() > MAX_FILE_BYTES {
        return Err(Reason::TooMuchText);
    }
    Ok(Extracted { text: tidy(&text), lost_pages })
}

/// Without control characters or soft hyphens, and with one blank line at most between two others.
fn tidy(text: &str) -> String {
    let is_shown = |c: &char| *c == '\t' || !(c.is_control() || *c == '\u{ad}');
    let mut tidied = String::new();
    for line in text.lines() {
        let line = String::from_iter(line.chars().filter(is_shown));
        if !line.trim().is_empty() || !(tidied.is_empty() || tidied.ends_with("\n\n")) {
            tidied.extend([line.trim_end(), "\n"]);
        }
    }
    tidied.trim_end().to_owned()
}
