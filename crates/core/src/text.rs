//! Keeps text from models, peers and nodes from posing as anything but text.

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

/// One word for a POSIX shell, so that a command we suggest can be pasted as it is.
pub fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-+=:@".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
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
