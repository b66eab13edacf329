//! Escapes untrusted text, so that it cannot forge a line of output or a shell command.

use std::borrow::Cow;

const QUOTED_CHARS: usize = 120;

/// One line of at most `max_chars` of the input, with every control, direction-changing or
/// invisible character written as an escape.
pub fn printable(text: &str, max_chars: usize) -> String {
    let mut line = String::new();
    let mut chars = text.chars();
    for c in chars.by_ref().take(max_chars) {
        match c {
            '"' | '\'' | '\\' => line.push(c),
            _ => line.extend(c.escape_debug()),
        }
    }
    if chars.next().is_some() {
        line.push('…');
    }
    line
}

/// The start of some input, in quotes, for an error message.
pub fn quoted(text: &str) -> String {
    quoted_up_to(text, QUOTED_CHARS)
}

/// Like [`printable`], in quotes that the text cannot close.
pub fn quoted_up_to(text: &str, max_chars: usize) -> String {
    let start: String = text.chars().take(max_chars).collect();
    let ellipsis = if start.len() < text.len() { "…" } else { "" };
    format!("{start:?}{ellipsis}")
}

/// The start of what a remote server said, marked as untrusted. Error pages echo the request, so
/// each of its `credentials` is left out, unless it is too short to be one.
pub fn quoted_without<'a>(said: &str, credentials: impl Iterator<Item = Cow<'a, str>>) -> String {
    let credentials = credentials.filter(|word| word.len() > 3);
    let said = credentials.fold(said.to_owned(), |said, word| said.replace(&*word, "…"));
    format!("(untrusted) {}", quoted_up_to(&said, 200))
}

/// `a, b or c`.
pub fn one_of(choices: impl IntoIterator<Item = impl ToString>) -> String {
    let mut choices = Vec::from_iter(choices.into_iter().map(|choice| choice.to_string()));
    let last = choices.pop().unwrap_or_default();
    if choices.is_empty() { last } else { format!("{} or {last}", choices.join(", ")) }
}

/// One word for a POSIX shell, so that a command we suggest can be pasted as it is.
pub fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-+=:@".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Refuses an argument of more than `limit` bytes.
pub fn within(name: &str, text: Option<&str>, limit: usize) -> crate::Result<()> {
    let Some(len) = text.map(str::len).filter(|len| *len > limit) else { return Ok(()) };
    let message = format!("The {name} has {len} bytes; the limit is {limit}.");
    Err(crate::Error::invalid(message, "Shorten it."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_whatever_could_forge_a_line() {
        let hostile = "a\nb\r\u{1b}[2J\u{202e}\u{2028}\u{200b}\u{85}";
        assert!(printable(hostile, 99).bytes().all(|b| b.is_ascii_graphic()));
        assert!(quoted(hostile).bytes().all(|b| b.is_ascii_graphic()));
        assert_eq!(printable("Zoë's 日本", 99), "Zoë's 日本");
        assert_eq!(printable("abcdef", 3), "abc…");
        assert_eq!(quoted(r#"a" b"#), r#""a\" b""#);
    }

    #[test]
    fn quotes_for_the_shell_only_when_needed() {
        assert_eq!(shell_word("/home/a/.sovr-mcp"), "/home/a/.sovr-mcp");
        assert_eq!(shell_word("it's $x"), r"'it'\''s $x'");
    }
}
