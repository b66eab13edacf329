//! Undoes one layer of escapes, and remembers where each byte came from.

use std::ops::Range;

use memchr::memchr3;

pub(crate) const OPENERS: [u8; 3] = *b"%\\&";
const LONGEST_ENTITY: usize = "&#x10ffff;".len();
pub(crate) const LONGEST_ESCAPE: usize = r"\ud834\udd1e".len();

pub(crate) struct Unescaped {
    pub bytes: Vec<u8>,
    /// Where each escape is here, and where it was in the source.
    escapes: Vec<(Range<usize>, Range<usize>)>,
}

/// What one escape stands for, which is the first `len` of `bytes`, and its own length.
pub(crate) struct Escape {
    pub bytes: [u8; 4],
    len: usize,
    pub used: usize,
}

impl Unescaped {
    /// With every kind of escape undone, and with each alone: a value may itself hold what looks like
    /// an escape of a kind that was not applied to it.
    pub fn all(source: &[u8]) -> Vec<Self> {
        let Some(together) = Self::new(source, OPENERS) else { return Vec::new() };
        let is_met =
            |opener: &u8| together.escapes.iter().any(|(_, was)| source[was.start] == *opener);
        let met = Vec::from_iter(OPENERS.into_iter().filter(is_met));
        let alone =
            met.iter().filter(|_| met.len() > 1).filter_map(|it| Self::new(source, [*it; 3]));
        [together].into_iter().chain(alone).collect()
    }

    /// `openers` are the escapes' first characters. `None` if there is no such escape.
    pub fn new(source: &[u8], [one, two, three]: [u8; 3]) -> Option<Self> {
        let (mut bytes, mut escapes, mut copied, mut at) = (Vec::new(), Vec::new(), 0, 0);
        while let Some(skipped) = memchr3(one, two, three, &source[at..]) {
            at += skipped;
            let Some(Escape { bytes: meant, len, used }) = decode(&source[at..]) else {
                at += 1;
                continue;
            };
            bytes.reserve(source.len() - copied);
            bytes.extend_from_slice(&source[copied..at]);
            escapes.push((bytes.len()..bytes.len() + len, at..at + used));
            bytes.extend_from_slice(&meant[..len]);
            at += used;
            copied = at;
        }
        (!escapes.is_empty()).then(|| {
            bytes.extend_from_slice(&source[copied..]);
            Self { bytes, escapes }
        })
    }

    /// Where the byte at this place starts in the source.
    pub fn source(&self, at: usize) -> usize {
        match self.escapes[..self.escapes.partition_point(|(here, _)| here.start <= at)].last() {
            None => at,
            Some((here, was)) if at < here.end => was.start,
            Some((here, was)) => was.end + (at - here.end),
        }
    }
}

/// The escape that `text` starts with.
pub(crate) fn decode(text: &[u8]) -> Option<Escape> {
    let (character, used) = match text.first()? {
        b'%' => {
            return number(text.get(1..3), 16).map(|it| Escape {
                bytes: [it as u8; 4],
                len: 1,
                used: 3,
            });
        }
        b'\\' => json(text)?,
        b'&' => entity(text)?,
        _ => return None,
    };
    let mut bytes = [0; 4];
    Some(Escape { len: character.encode_utf8(&mut bytes).len(), bytes, used })
}

/// Less an end that more bytes could make an escape of.
pub(crate) fn without_open_escape(bytes: &[u8]) -> &[u8] {
    let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
    let is_open_unit = |text: &[u8]| match text {
        [b'\\'] => true,
        [b'\\', b'u', digits @ ..] => digits.len() < 4 && is_hex(digits),
        _ => false,
    };
    let is_open = |rest: &[u8]| match rest {
        [b'%', digits @ ..] => digits.len() < 2 && is_hex(digits),
        [b'&', name @ ..] => {
            name.len() < LONGEST_ENTITY
                && name.iter().all(|it| it.is_ascii_alphanumeric() || *it == b'#')
        }
        // The first half of a surrogate pair.
        [b'\\', b'u', b'd' | b'D', b'8' | b'9' | b'a' | b'b' | b'A' | b'B', _, _, second @ ..] => {
            second.is_empty() || is_open_unit(second)
        }
        _ => is_open_unit(rest),
    };
    let open =
        (bytes.len().saturating_sub(LONGEST_ESCAPE)..bytes.len()).find(|at| is_open(&bytes[*at..]));
    &bytes[..open.unwrap_or(bytes.len())]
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
