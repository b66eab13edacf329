//! `.env` files, read exactly or not at all. An error gives a line and a cause and quotes nothing,
//! since what looks like a name may be the second line of a value.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use sovr_core::{Error, Result};
use sovr_keys::Zeroizing;

const BLANKS: [char; 3] = [' ', '\t', '\u{a0}'];
const QUOTES: [char; 3] = ['"', '\'', '`'];
const CURLY_QUOTES: [char; 4] = ['“', '„', '‘', '‚'];
/// Between double quotes: what follows a backslash, and what the two stand for.
const ESCAPES: [(char, char); 7] =
    [('n', '\n'), ('r', '\r'), ('t', '\t'), ('"', '"'), ('\\', '\\'), ('$', '$'), ('`', '`')];

/// Each is parsed, so their number bounds the time that a line takes.
const MAX_READINGS: usize = 64;

pub struct Variable {
    pub line: usize,
    pub name: String,
    pub value: Zeroizing<String>,
    /// Whether it has a `${…}` that other programs would expand. Here it is text.
    pub has_reference: bool,
}

struct Reader<'a> {
    rest: &'a str,
    line: usize,
}

/// A name that is set twice to the same value counts once.
pub fn parse(bytes: &[u8]) -> Result<Vec<Variable>> {
    let text = with_unix_line_ends(&decode(bytes)?);
    let mut reader = Reader { rest: &text, line: 1 };
    let (mut variables, mut places) = (Vec::<Variable>::new(), HashMap::new());
    while let Some(variable) = reader.variable()? {
        let place = *places.entry(variable.name.clone()).or_insert(variables.len());
        match variables.get(place) {
            None => variables.push(variable),
            Some(first) if first.value == variable.value => {}
            Some(first) => {
                let cause = format!("gives another value to the name of line {}", first.line);
                return Err(mistake(variable.line, &cause, "Remove one of the two."));
            }
        }
    }
    Ok(variables)
}

/// The line from which [`parse`] gets this value back, if a `.env` file can hold it.
pub fn write(name: &str, value: &str) -> Option<Zeroizing<String>> {
    if !is_name(name) || value.contains('\0') {
        return None;
    }
    if !value.contains(['\'', '\r']) {
        return Some(Zeroizing::new([name, "='", value, "'\n"].concat()));
    }
    let mut line = Zeroizing::new(String::with_capacity(name.len() + 2 * value.len() + 4));
    line.extend([name, "=\""]);
    for c in value.chars() {
        // Line feeds and tabs stay as they are, which a shell reads too.
        match ESCAPES.iter().find(|(_, meant)| *meant == c && !matches!(c, '\n' | '\t')) {
            Some((letter, _)) => line.extend(['\\', *letter]),
            None => line.push(c),
        }
    }
    line.push_str("\"\n");
    Some(line)
}

/// UTF-8, or UTF-16 with a byte-order mark. Nothing is replaced or guessed at.
pub(super) fn decode(bytes: &[u8]) -> Result<Zeroizing<String>> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let units = Zeroizing::new(pairs.iter().copied().map(unit).collect::<Vec<_>>());
        String::from_utf16(&units).ok().filter(|_| odd.is_empty())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    };
    text.map(Zeroizing::new).filter(|text| !text.contains('\0')).ok_or_else(|| {
        let hint = "Save it as UTF-8. Encode a binary secret first, such as in base64.";
        Error::invalid("The input is neither UTF-8 text nor UTF-16 with a byte-order mark.", hint)
    })
}

impl<'a> Reader<'a> {
    fn variable(&mut self) -> Result<Option<Variable>> {
        loop {
            // Files that were joined have a byte-order mark in the middle.
            self.skip_while(|c| c.is_whitespace() || c == '\u{feff}');
            match self.rest.chars().next() {
                None => return Ok(None),
                Some('#') => self.skip_while(|c| c != '\n'),
                Some(_) => return self.assignment().map(Some),
            };
        }
    }

    fn assignment(&mut self) -> Result<Variable> {
        let line = self.line;
        let left = self.skip_while(|c| c != '=' && c != '\n').trim_end();
        self.rest = self.rest.strip_prefix('=').ok_or_else(|| {
            let hint = "Write NAME=value, and put a value of several lines in quotes.";
            mistake(line, "has no \"=\"", hint)
        })?;
        let exported = left.strip_prefix("export").filter(|rest| rest.starts_with(BLANKS));
        let name = exported.map_or(left, str::trim_start);
        if !is_name(name) {
            let hint = "A name has letters, digits and _ . -, and begins with a letter or _.";
            return Err(mistake(line, "has no valid name before its \"=\"", hint));
        }

        let spaced = !self.skip_while(|c| BLANKS.contains(&c)).is_empty();
        let (value, has_reference) = match self.rest.chars().next() {
            Some(quote) if QUOTES.contains(&quote) => self.quoted(quote)?,
            Some(quote) if CURLY_QUOTES.contains(&quote) => {
                let hint = "Use straight quotes; an editor may have changed them.";
                return Err(mistake(line, "has a value in curly quotes", hint));
            }
            _ => {
                let value = before_comment(self.skip_while(|c| c != '\n'), spaced);
                (Zeroizing::new(value.to_owned()), value.contains("${"))
            }
        };
        Ok(Variable { line, name: name.to_owned(), value, has_reference })
    }

    fn quoted(&mut self, quote: char) -> Result<(Zeroizing<String>, bool)> {
        let (first_line, has_escapes) = (self.line, quote == '"');
        self.rest = &self.rest[quote.len_utf8()..];
        let (line, after_line) =
            self.rest.split_at(self.rest.find('\n').unwrap_or(self.rest.len()));
        if let Some(json) = bare_json(line).filter(|_| has_escapes) {
            self.rest = after_line;
            return Ok((Zeroizing::new(json.to_owned()), false));
        }
        let mut escaped = false;
        let written = self.skip_while(|c| {
            let is_end = c == quote && !escaped;
            escaped = has_escapes && c == '\\' && !escaped;
            !is_end
        });
        self.rest = self.rest.strip_prefix(quote).ok_or_else(|| {
            mistake(first_line, "opens a quote that is never closed", "Close it after the value.")
        })?;
        if !before_comment(self.skip_while(|c| c != '\n'), true).is_empty() {
            if let Some(value) = with_quotes_inside(line, quote).filter(|_| self.line == first_line)
            {
                self.rest = after_line;
                return Ok((value, false));
            }
            let cause = format!("goes on after closing the quote that line {first_line} opened");
            let hint = "Check for a missing quote, or use a kind that the value does not hold.";
            return Err(mistake(self.line, &cause, hint));
        }
        if !has_escapes {
            return Ok((Zeroizing::new(written.to_owned()), false));
        }
        let is_reference = |(at, _)| !written[..at].ends_with('\\');
        Ok((unescape(written), written.match_indices("${").any(is_reference)))
    }

    fn skip_while(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let (skipped, rest) = self.rest.split_at(end);
        self.rest = rest;
        self.line += skipped.matches('\n').count();
        skipped
    }
}

/// The texts up to each quote that could end the line's value. `line` starts after the opening one.
fn readings(line: &str, quote: char) -> impl Iterator<Item = &str> {
    let ends_line =
        |rest: &str| rest.trim_start_matches(BLANKS).chars().next().is_none_or(|it| it == '#');
    let ends =
        line.match_indices(quote).map(|(at, _)| at).filter(move |at| ends_line(&line[at + 1..]));
    ends.map(|at| &line[..at]).filter(|written| !written.ends_with('\\')).take(MAX_READINGS)
}

/// JSON in double quotes, with its own quotes not escaped, as some hosting services' tools write it.
fn bare_json(line: &str) -> Option<&str> {
    let is_json =
        |text: &&str| text.contains('"') && serde_json::from_str::<IgnoredAny>(text).is_ok();
    readings(line, '"').filter(|_| line.starts_with(['{', '['])).find(is_json)
}

/// A value that has its own kind of quote inside. What a shell would read otherwise is refused.
fn with_quotes_inside(line: &str, quote: char) -> Option<Zeroizing<String>> {
    let written = readings(line, quote).next()?;
    let is_shell = |after: &str| {
        let next = after.trim_start().trim_start_matches("export ");
        let is_assignment = after.starts_with(BLANKS)
            && next.split_once('=').is_some_and(|(name, _)| is_name(name));
        is_assignment || next.starts_with([';', '&'])
    };
    if written.split(quote).skip(1).any(is_shell)
        || [r"'\''", r#"'"'"'"#].iter().any(|it| written.contains(it))
    {
        return None;
    }
    Some(Zeroizing::new(match quote {
        '"' => Zeroizing::new(written.replace(r"\n", "\n")).replace(r"\r", "\r"),
        _ => written.replace(&format!("\\{quote}"), &quote.to_string()),
    }))
}

/// A `#` begins a comment only after a blank, so that a password may hold one.
fn before_comment(text: &str, after_blank: bool) -> &str {
    let begins_comment = |at: &usize| text[..*at].ends_with(BLANKS) || (*at == 0 && after_blank);
    let end = text.match_indices('#').map(|(at, _)| at).find(begins_comment);
    text[..end.unwrap_or(text.len())].trim_end_matches(BLANKS)
}

/// Before any other character, a backslash is itself.
fn unescape(written: &str) -> Zeroizing<String> {
    let mut value = Zeroizing::new(String::with_capacity(written.len()));
    let mut chars = written.chars().peekable();
    while let Some(c) = chars.next() {
        let escape = ESCAPES.iter().find(|(letter, _)| c == '\\' && chars.peek() == Some(letter));
        value.push(escape.map_or(c, |(_, meant)| *meant));
        chars.next_if(|_| escape.is_some());
    }
    value
}

fn with_unix_line_ends(text: &str) -> Zeroizing<String> {
    Zeroizing::new(Zeroizing::new(text.replace("\r\n", "\n")).replace('\r', "\n"))
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

fn mistake(line: usize, cause: &str, hint: &str) -> Error {
    Error::invalid(format!("Line {line} {cause}, so nothing was imported."), hint)
        .with("line", line)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn values(bytes: &[u8]) -> Vec<String> {
        parse(bytes).unwrap().iter().map(|variable| variable.value.to_string()).collect()
    }

    #[test]
    fn reads_each_way_of_writing_a_value() {
        for (text, value) in [
            ("  export\tA = b c  # note", "b c"),
            ("export=b", "b"),
            ("A=#b#c==", "#b#c=="),
            ("A= # note", ""),
            ("A=it's", "it's"),
            (r"A=C:\new\", r"C:\new\"),
            (r"A='$b \n\'# note", r"$b \n\"),
            (r#"A="b\n\"\\\d # c" # note"#, "b\n\"\\\\d # c"),
            ("A=`b'\"`", "b'\""),
            ("# A='\r\n\r\nA=\"b\r\n\r\n#c \r\n\"\r\n", "b\n\n#c \n"),
            ("A=b\rA='b'", "b"),
            (r#"A="{"b":"c\n"}" # "note""#, r#"{"b":"c\n"}"#),
            (r"A='it\'s'", "it's"),
            (r##"A="["#b"," #c"]""##, r##"["#b"," #c"]"##),
        ] {
            assert_eq!(values(text.as_bytes()), [value], "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named_by_line_and_cause_and_never_quoted() {
        for (text, cause) in [
            ("A=b\nhush", "Line 2 has no \"=\""),
            ("A='b\nb'\nhush/hush==", "Line 3 has no valid name"),
            ("\nA=\"hush\\\"\nB=c", "Line 2 opens a quote"),
            ("A=\"hush\nB=\"hush\"", "Line 2 goes on after closing the quote that line 1"),
            ("hush=a\nhush=b", "Line 2 gives another value to the name of line 1"),
            ("A=\"hush\" B=\"hush\"", "Line 1 goes on after closing"),
            ("A=\"hush\"; B=\"hush\"", "Line 1 goes on after closing"),
            (r"A='hush'\''s'", "Line 1 goes on after closing"),
            ("A=“hush”", "curly"),
            ("A\0=\0hush", "UTF-8"),
        ] {
            let error = parse(text.as_bytes()).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("hush"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(6),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_values_come_back_in_every_encoding(
            wanted in prop::collection::vec("([\"'`\\\\#$= \r\n\tnr]|[^\0]){0,12}", 0..5),
            line_end in "\n|\r\n|\r",
        ) {
            let line = |(n, value): (usize, &String)| write(&format!("V{n}"), value).unwrap().to_string();
            let text: String = wanted.iter().enumerate().map(line).collect();
            let marked = format!("\u{feff}{}", text.replace('\n', &line_end));
            let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
            let (little, big) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
            for bytes in [text.into_bytes(), marked.into_bytes(), little, big] {
                prop_assert_eq!(&values(&bytes), &wanted);
            }
        }

        #[test]
        fn any_text_is_read_or_refused_at_one_of_its_lines(text in "(A=|export |[\"'`\\\\#= \né“]){0,16}") {
            if let Err(error) = parse(text.as_bytes()) {
                let line = error.details["line"].as_u64().unwrap() as usize;
                prop_assert!((1..=text.lines().count()).contains(&line));
            }
        }
    }
}
