//! `where`: conditions as text. `NOT` binds tightest, then `AND`, then `OR`.

use sovr_core::Result;
use sovr_core::text::quoted;

use super::literal::Literal;
use super::{Comparison, Context, Filter, Test, deeper};
use crate::attribute::{Given, NUMERIC_TYPES, Number, Parsed, is_keyword};
use crate::{AttributeType, Fault};

const MAX_BYTES: usize = 8192;
const HINT: &str = "Write it like: year >= 2020 AND (lang = 'en' OR NOT EXISTS(lang)).";
/// Longer symbols come before those that they start with.
const COMPARISONS: [(&str, Comparison); 8] = [
    ("!=", Comparison::Ne),
    ("<>", Comparison::Ne),
    ("<=", Comparison::Lte),
    (">=", Comparison::Gte),
    ("==", Comparison::Eq),
    ("=", Comparison::Eq),
    ("<", Comparison::Lt),
    (">", Comparison::Gt),
];

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    /// Where the token that was last looked at begins, which is where an error lies.
    position: usize,
    context: Context<'a>,
}

pub(super) fn read<'a>(text: &'a str, context: Context<'a>) -> Result<Filter> {
    let mut reader = Reader { text, rest: text, position: MAX_BYTES, context };
    let filter = match text.len() {
        0..=MAX_BYTES => reader.whole(),
        len => Err(format!("it has {len} bytes, and the limit is {MAX_BYTES}")),
    };
    filter.map_err(|why| {
        let detail = format!("The where clause is invalid at byte {}: {why}.", reader.position);
        Fault::InvalidFilter.at("/where", detail, HINT).with("position", reader.position)
    })
}

impl<'a> Reader<'a> {
    fn whole(&mut self) -> Parsed<Filter> {
        let filter = self.any(0)?;
        self.skip_blanks();
        if self.rest.is_empty() { Ok(filter) } else { Err(self.expected("AND, OR or the end")) }
    }

    fn any(&mut self, depth: usize) -> Parsed<Filter> {
        self.joined("OR", Filter::Any, |reader| {
            reader.joined("AND", Filter::All, |reader| reader.unary(depth))
        })
    }

    fn joined(
        &mut self,
        keyword: &str,
        join: fn(Vec<Filter>) -> Filter,
        part: impl Fn(&mut Self) -> Parsed<Filter>,
    ) -> Parsed<Filter> {
        let mut parts = vec![part(self)?];
        while self.keyword(keyword) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { join(parts) })
    }

    fn unary(&mut self, depth: usize) -> Parsed<Filter> {
        self.skip_blanks();
        let depth = deeper(depth)?;
        if self.keyword("NOT") {
            return Ok(Filter::Not(Box::new(self.unary(depth)?)));
        }
        if self.symbol("(") {
            let inner = self.any(depth)?;
            return self.require(")").map(|()| inner);
        }
        let (exists, type_of) = (self.keyword("EXISTS"), self.peek_keyword("TYPEOF"));
        if !exists && !type_of {
            return self.condition();
        }
        if !exists {
            self.word();
        }
        self.require("(")?;
        let (field, _) = self.field()?;
        self.require(")")?;
        if exists {
            return Ok(Filter::Leaf(field, Test::Exists));
        }
        self.require("=")?;
        Ok(Filter::Leaf(field, Test::has_type(self.word())?))
    }

    fn condition(&mut self) -> Parsed<Filter> {
        let (field, declared) = self.field()?;
        let test = if self.keyword("BETWEEN") {
            let low = self.literal(declared)?;
            if !self.keyword("AND") {
                return Err(self.expected("AND"));
            }
            Test::between(low, self.literal(declared)?)
        } else if self.keyword("STARTSWITH") {
            Test::starts_with(self.literal(Some(AttributeType::Str))?)
        } else {
            let found = COMPARISONS.iter().find(|(symbol, _)| self.symbol(symbol));
            let (_, comparison) =
                found.ok_or_else(|| self.expected("a comparison, BETWEEN or STARTSWITH"))?;
            Test::compare(*comparison, self.literal(declared)?)
        };
        Ok(Filter::Leaf(field, test?))
    }

    fn field(&mut self) -> Parsed<(super::Field, Option<AttributeType>)> {
        match self.word() {
            "" => Err(self.expected("a field's name")),
            name => self.context.field(name),
        }
    }

    fn literal(&mut self, declared: Option<AttributeType>) -> Parsed<Literal> {
        if let Some(text) = self.string()? {
            return Literal::new(Given::Text(text), declared);
        }
        let (word, start) = (self.word(), self.position);
        if let Some(kind) = AttributeType::named(word)
            && self.symbol("(")
        {
            let text = self.string()?.unwrap_or_else(|| self.word().to_owned());
            let scalar = kind.parse(&text)?;
            return self.require(")").map(|()| Literal::Typed(scalar));
        }
        self.position = start;
        let numeric =
            word.trim_start_matches(['-', '+']).chars().all(|c| c.is_ascii_digit() || c == '.');
        let given = match word.to_ascii_lowercase().as_str() {
            "" => return Err(self.expected("a value")),
            flag @ ("true" | "false") if declared.is_none() => Given::Bool(flag == "true"),
            "true" | "false" => Given::Text(word.to_owned()),
            _ if is_keyword(word) => return Err(format!("a value is expected before {word}")),
            _ if declared.is_some_and(|kind| !NUMERIC_TYPES.contains(&kind)) => {
                Given::Text(word.to_owned())
            }
            _ if numeric || Number::parse(word).is_some() => Given::Number(word.to_owned()),
            _ => Given::Text(word.to_owned()),
        };
        Literal::new(given, declared)
    }

    /// In single or double quotes, with the quote doubled inside.
    fn string(&mut self) -> Parsed<Option<String>> {
        let Some(quote) = ["'", "\""].into_iter().find(|quote| self.symbol(quote)) else {
            return Ok(None);
        };
        let mut text = String::new();
        loop {
            let (part, rest) = self.rest.split_once(quote).ok_or("a quote is not closed")?;
            text += part;
            self.rest = rest.strip_prefix(quote).unwrap_or(rest);
            if self.rest.len() == rest.len() {
                return Ok(Some(text));
            }
            text += quote;
        }
    }

    fn word(&mut self) -> &'a str {
        let word = self.peek_word();
        self.rest = &self.rest[word.len()..];
        word
    }

    fn peek_word(&mut self) -> &'a str {
        self.skip_blanks();
        let mut words = self.rest.split(|c: char| !c.is_alphanumeric() && !"$._-+".contains(c));
        words.next().and_then(|word| word.split("--").next()).unwrap_or_default()
    }

    fn peek_keyword(&mut self, keyword: &str) -> bool {
        self.peek_word().eq_ignore_ascii_case(keyword)
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.peek_keyword(keyword) && !self.word().is_empty()
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        self.skip_blanks();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, symbol: &str) -> Parsed<()> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.expected(symbol)) }
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("--") {
            self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest).trim_start();
        }
        self.position = self.text.len() - self.rest.len();
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.split_whitespace().next() {
            Some(found) => format!("{what} is expected, not {}", quoted(found)),
            None => format!("{what} is expected, not the end"),
        }
    }
}
