//! Everything that a command prints: text for people, or one JSON object for programs.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use serde::Serialize;
use sovr_core::{Error, Result};

const WRONG_USAGE: u8 = 2;

#[derive(Clone, Copy)]
pub struct Output {
    json: bool,
}

/// Lines for people, with labelled values in a column.
#[derive(Default)]
pub struct Page(Vec<Line>);

enum Line {
    Text(String),
    Row(String, String),
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json }
    }

    pub fn is_json(self) -> bool {
        self.json
    }

    /// Prints a command's result, in the form that was asked for.
    pub fn show(self, result: &impl Serialize, page: &Page) -> Result<()> {
        if !self.json {
            return self.say(page);
        }
        print(format_args!("{}\n", serde_json::to_string_pretty(result).map_err(Error::internal)?))
    }

    /// Prints for people only. A failing command uses it for what it did before it failed.
    pub fn say(self, page: &Page) -> Result<()> {
        if self.json { Ok(()) } else { print(page) }
    }

    pub fn error(self, error: &Error) {
        if !self.json || self.show(error, &Page::default()).is_err() {
            note(format_args!("error: {}\n{}", error.message, error.hint));
        }
    }
}

impl Page {
    pub fn of(text: impl Display) -> Self {
        let mut page = Self::default();
        page.line(text);
        page
    }

    pub fn line(&mut self, text: impl Display) -> &mut Self {
        self.0.push(Line::Text(text.to_string()));
        self
    }

    /// Starts a paragraph.
    pub fn gap(&mut self) -> &mut Self {
        if self.0.is_empty() { self } else { self.line("") }
    }

    pub fn row(&mut self, label: impl Display, value: impl Display) -> &mut Self {
        self.0.push(Line::Row(label.to_string(), value.to_string()));
        self
    }

    pub fn indented(&mut self, text: &str) -> &mut Self {
        text.lines().fold(self, |page, line| page.line(format!("  {line}").trim_end()))
    }

    pub fn warnings(&mut self, warnings: &[String]) -> &mut Self {
        if !warnings.is_empty() {
            self.gap();
        }
        warnings.iter().fold(self, |page, warning| page.line(format_args!("Warning: {warning}")))
    }
}

impl Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label_width = |line: &Line| match line {
            Line::Row(label, _) => Some(label.chars().count()),
            Line::Text(_) => None,
        };
        for block in self.0.chunk_by(|a, b| label_width(a).and(label_width(b)).is_some()) {
            let width = block.iter().filter_map(label_width).max().unwrap_or(0);
            for line in block {
                match line {
                    Line::Text(text) => writeln!(f, "{text}")?,
                    Line::Row(label, value) => writeln!(f, "  {label:width$}  {value}")?,
                }
            }
        }
        Ok(())
    }
}

/// Writes to stdout. A reader that has left, as `head` does, is no failure.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Error::unavailable(
            format!("Cannot write the output: {cause}."),
            "The command itself has run. Check where its output goes.",
        )),
        _ => Ok(()),
    }
}

/// Writes a line to stderr, if anyone still reads it.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// `1 entry`, `2 entries`.
pub fn count(n: usize, one: &str, many: &str) -> String {
    format!("{n} {}", if n == 1 { one } else { many })
}

/// Prints help, the version, or what is wrong with the command line.
pub fn usage(problem: &clap::Error) -> ExitCode {
    if problem.use_stderr() && std::env::args_os().any(|arg| arg == "--json") {
        let text = problem.to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let message = cause.split_whitespace().collect::<Vec<_>>().join(" ");
        Output::new(true).error(&Error::invalid(message, "Add --help to see the usage."));
    } else {
        let _ = problem.print();
    }
    if problem.use_stderr() { ExitCode::from(WRONG_USAGE) } else { ExitCode::SUCCESS }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_run_of_rows_is_aligned_by_itself() {
        let mut page = Page::of("Title");
        page.row("a", 1).row("long", 2).gap().row("b", 3);
        assert_eq!(page.to_string(), "Title\n  a     1\n  long  2\n\n  b  3\n");
    }
}
