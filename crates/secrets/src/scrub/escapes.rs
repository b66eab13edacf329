//! Undoes one layer of escapes, and remembers where each byte came from.

use std::ops::Range;

use sovr_keys::Zeroizing;

/// The escapes to undo together, by their first character. A value may itself hold what looks like
/// an escape of the kind that was not applied to it, so each kind is also tried alone.
pub(super) const ESCAPE_SETS: [&[u8]; 4] = [b"%\\&", b"%", b"\\", b"&"];
const LONGEST_ENTITY: usize = "&#x10ffff;".len();

pub(super) struct Unescaped {
    pub bytes: Zeroizing<Vec<u8>>,
    /// Where each byte starts in the source, and then the source's end.
    starts: Vec<usize>,
}

impl Unescaped {
    /// `None` if there is no such escape.
    pub fn new(source: &[u8], openers: &[u8]) -> Option<Self> {
        openers.iter().find_map(|opener| memchr::memchr(*opener, source))?;
        let mut bytes = Zeroizing::new(Vec::with_capacity(source.len()));
        let (mut starts, mut at) = (Vec::with_capacity(source.len() + 1), 0);
        while let rest @ [first, ..] = &source[at..] {
            let used = match first {
                b'%' if openers.contains(first) => number(rest.get(1..3), 16).map(|byte| {
                    bytes.push(byte as u8);
                    3
                }),
                b'\\' | b'&' if openers.contains(first) => {
                    json(rest).or_else(|| entity(rest)).map(|(character, used)| {
                        bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                        used
                    })
                }
                _ => None,
            };
            if used.is_none() {
                bytes.push(*first);
            }
            starts.resize(bytes.len(), at);
            at += used.unwrap_or(1);
        }
        starts.push(at);
        (bytes.len() < source.len()).then_some(Self { bytes, starts })
    }

    pub fn source(&self, span: Range<usize>) -> Range<usize> {
        self.starts[span.start]..self.starts[span.end]
    }
}

/// The character that `text` starts with, and the length of its escape.
fn json(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| Some(number(text.get(at..at + 6)?.strip_prefix(b"\\u"), 16)? as u16);
    let short = match text.strip_prefix(b"\\")?.first()? {
        b'u' => {
            let character = char::decode_utf16([unit(0)?, unit(6).unwrap_or(0)]).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        itself @ (b'"' | b'\'' | b'/' | b'\\') => char::from(*itself),
        _ => return None,
    };
    Some((short, 2))
}

fn entity(text: &[u8]) -> Option<(char, usize)> {
    let end = text.iter().take(LONGEST_ENTITY).position(|byte| *byte == b';')?;
    let character = match text[..end].strip_prefix(b"&")? {
        b"amp" => '&',
        b"lt" => '<',
        b"gt" => '>',
        b"quot" => '"',
        b"apos" => '\'',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(Some(digits), 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(Some(digits), 10)?)?,
        _ => return None,
    };
    Some((character, end + 1))
}

fn number(digits: Option<&[u8]>, radix: u32) -> Option<u32> {
    digits.filter(|digits| !digits.is_empty())?.iter().try_fold(0_u32, |sum, digit| {
        sum.checked_mul(radix)?.checked_add(char::from(*digit).to_digit(radix)?)
    })
}
