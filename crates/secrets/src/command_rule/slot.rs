//! What an agent may put in a slot.

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Class, Hir, HirKind};
use sovr_core::Result;
use sovr_core::text::{printable, quoted};

use crate::invalid;

const MAX_SLOT_BYTES: usize = 1024;
const MAX_PATTERN_CHARS: usize = 256;

/// The owner's regular expression, which must match all of a value.
pub(super) struct Pattern {
    whole: Regex,
    syntax: Hir,
}

/// The error says what the slot takes. It is logged, so it does not quote the value.
pub(super) fn admits(name: &str, pattern: Option<&String>, value: &str) -> Result<(), String> {
    // Whatever the pattern, a value is never an option, an `@file` or a path with `..`.
    if !(1..=MAX_SLOT_BYTES).contains(&value.len())
        || value.starts_with(['-', '+', '@'])
        || value.contains(char::is_control)
        || value.split('/').any(|segment| segment == "..")
    {
        return Err(format!(
            "a slot takes 1 to {MAX_SLOT_BYTES} bytes, and cannot start with - + or @, or hold \"..\" or a control character"
        ));
    }
    match pattern {
        Some(text) if Pattern::parse(text).is_ok_and(|it| it.whole.is_match(value)) => Ok(()),
        Some(_) => Err(format!("{{{name}}} must match its pattern")),
        None if is_plain_words(value) => Ok(()),
        None => Err(format!(
            "{{{name}}} takes plain words: letters, digits, spaces and _ - . , / @, with no / at \
             the start. For more, the owner grants it again with --slot '{name}=PATTERN'"
        )),
    }
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        let refuse = |why: &str| {
            invalid(
                format!("{} cannot be a slot's pattern: {why}.", quoted(text)),
                "Give a regular expression for the whole value, such as [0-9]+ or staging|production.",
            )
        };
        if text.is_empty() || printable(text, MAX_PATTERN_CHARS) != text {
            return Err(refuse(&format!("it takes 1 to {MAX_PATTERN_CHARS} visible characters")));
        }
        // Parsed alone first, so that it cannot close the group that anchors it.
        let syntax = regex_syntax::parse(text).map_err(|cause| match cause {
            regex_syntax::Error::Parse(cause) => refuse(&cause.kind().to_string()),
            _ => refuse("it names an unknown class, or matches what is not text"),
        })?;
        let whole = RegexBuilder::new(&format!(r"\A(?:{text})\z")).build();
        Ok(Self { whole: whole.map_err(|_| refuse("it is too complex"))?, syntax })
    }

    /// Whether a matching value could be code. A number or one of a fixed list of choices cannot.
    /// Nor can a bare name inside a longer argument, but a whole argument may name a program.
    pub fn can_be_code(&self, is_whole_word: bool) -> bool {
        let is_harmless = |c: char| {
            c.is_ascii_digit() || "_-.".contains(c) || (!is_whole_word && c.is_ascii_alphabetic())
        };
        let mut risky = ('!'..='~').chain([' ']).filter(|c| !is_harmless(*c));
        !Extractor::new().extract(&self.syntax).is_exact() && risky.any(|c| takes(&self.syntax, c))
    }
}

/// Whether a match can hold this character.
fn takes(syntax: &Hir, ascii: char) -> bool {
    match syntax.kind() {
        HirKind::Literal(literal) => literal.0.contains(&(ascii as u8)),
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().any(|range| (range.start()..=range.end()).contains(&ascii))
        }
        HirKind::Class(Class::Bytes(class)) => {
            class.iter().any(|range| (range.start()..=range.end()).contains(&(ascii as u8)))
        }
        other => other.subs().iter().any(|sub| takes(sub, ascii)),
    }
}

/// No quote, operator or escape of a shell or a query language, no URL, and no absolute path.
fn is_plain_words(value: &str) -> bool {
    value.starts_with(|c: char| c.is_alphanumeric() || "_.".contains(c))
        && value.chars().all(|c| c.is_alphanumeric() || " _-.,/@".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn one_special_character_anywhere_makes_words_not_plain(
            before in "[a-zé日0-9][a-z0-9 _,/@-]{0,9}", special in r##"[!"#$%&'()*+:;<=>?\[\\\]^`{|}~\n\u{202e}]"##, after in "[a-z ]{0,9}",
        ) {
            prop_assert_eq!(admits("a", None, &[&*before, &after].concat()), Ok(()));
            prop_assert!(admits("a", None, &[before, special, after].concat()).is_err());
        }
    }

    #[test]
    fn a_pattern_matches_the_whole_value_and_lets_in_no_option() {
        let fits = |pattern: &str, value| admits("a", Some(&pattern.to_owned()), value).is_ok();
        assert!(fits("one|two", "two") && fits(".+", "it's /a?") && fits("^[0-9]+$", "12"));
        for (pattern, value) in
            [("one|two", "one;"), ("one|two", ";two"), (".+", "-x"), ("a)|(b", "a;")]
        {
            assert!(!fits(pattern, value), "{pattern} {value}");
        }
        assert!(admits("a", None, "/proc/self/environ").is_err());
    }
}
