//! Everything that a command prints: text for people, or one JSON object for programs.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::Value;
use sovr_core::{Error, Result};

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

    /// Ends a command that may have failed in part. An error then carries the result's fields.
    pub fn conclude(self, result: Value, page: &Page, failure: Option<Error>) -> Result<()> {
        let Some(mut error) = failure else { return self.show(&result, page) };
        error.details.extend(result.as_object().cloned().unwrap_or_default());
        self.say(page).and(Err(error))
    }

    /// Whether a person is there to answer a question.
    pub fn is_interactive(self) -> bool {
        !self.json && io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    /// Prints for people only. A failing command uses it for what it did before it failed.
    pub fn say(self, page: &Page) -> Result<()> {
        if self.json { Ok(()) } else { print(page) }
    }

    pub fn fail(self, error: &Error) -> ExitCode {
        if !self.json || self.show(error, &Page::default()).is_err() {
            note(format_args!("error: {}\n{}", error.message, error.hint));
        }
        ExitCode::FAILURE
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

    /// Adds nothing if there is no value.
    pub fn optional_row(&mut self, label: &str, value: Option<impl Display>) -> &mut Self {
        value.into_iter().fold(self, |page, value| page.row(label, value))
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

/// Writes to stdout. A closed pipe, as after `head`, is not an error.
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
