//! The part of the query language that a follower needs, with the node's limits and error codes.
//! The rest is refused, as the real node refuses `!=` and `NOT`.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use alloy_primitives::{Address, B256, U256};
use serde_json::{Value, json};

use super::chain::Chain;
use super::entity::{INDEXED, TYPES};
use super::execute::word;
use super::{Attribute, Entity};

const SYNTAX: i32 = -32001;
const UNSUPPORTED: i32 = -32002;
const BAD_LITERAL: i32 = -32003;
const TOO_LARGE: i32 = -32004;

const MAX_LENGTH: usize = 8_192;
const MAX_PREDICATES: usize = 64;
const MAX_PARENTHESES: usize = 32;
const MAX_NESTING: usize = 4;

pub struct Query {
    condition: Condition,
    pub ordered_by_key: bool,
}

enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Compare { field: String, accepts: &'static [Ordering], literal: Attribute },
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    predicates: usize,
}

impl Query {
    /// Fails with a JSON-RPC error object.
    pub fn parse(text: &str) -> Result<Self, Value> {
        let mut parser = Parser { text, rest: text, predicates: 0 };
        parser.check(text.len() <= MAX_LENGTH, TOO_LARGE, "the query is too long")?;
        let condition = if parser.eat("*") { Condition::All(Vec::new()) } else { parser.any(0)? };
        parser.check(condition.nesting() <= MAX_NESTING, TOO_LARGE, "nested too deeply")?;
        let ordered_by_key = parser.eat("ORDER BY");
        if ordered_by_key {
            let by_key = (parser.eat("$key:key") || parser.eat("$key")) && parser.eat("ASC");
            parser.check(by_key, UNSUPPORTED, "the stand-in orders only by $key ASC")?;
        }
        parser.check(parser.rest.trim().is_empty(), SYNTAX, "unexpected text")?;
        Ok(Self { condition, ordered_by_key })
    }

    /// In key order. Conditions on `$key` are looked up, so that paging costs what it reads.
    pub fn matches<'a>(&'a self, chain: &'a Chain) -> impl Iterator<Item = &'a Entity> {
        let candidates: Box<dyn Iterator<Item = &Entity>> = match self.condition.only_keys() {
            Some(keys) => Box::new(keys.into_iter().filter_map(|key| chain.entities.get(&key))),
            None => Box::new(chain.live(self.condition.lowest_key())),
        };
        candidates.filter(|entity| entity.expires_at > chain.head() && self.condition.holds(entity))
    }
}

impl Condition {
    fn holds(&self, entity: &Entity) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.holds(entity)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(entity)),
            Self::Compare { field, accepts, literal } => {
                let admits = |value: &[u8]| accepts.contains(&value.cmp(&literal.value));
                match field.as_str() {
                    "$key" => admits(&entity.key.0),
                    "$owner" => admits(&entity.owner.into_word().0),
                    "$creator" => admits(&entity.creator.into_word().0),
                    "$expiresAt" => admits(&word(entity.expires_at).0),
                    name => (entity.attributes.get(name))
                        .is_some_and(|held| held.type_id == literal.type_id && admits(&held.value)),
                }
            }
        }
    }

    fn only_keys(&self) -> Option<BTreeSet<B256>> {
        match self {
            Self::All(parts) => parts.iter().find_map(Self::only_keys),
            Self::Any(parts) => {
                let sets: Option<Vec<_>> = parts.iter().map(Self::only_keys).collect();
                Some(sets?.into_iter().flatten().collect())
            }
            Self::Compare { field, accepts: [Ordering::Equal], literal } if field == "$key" => {
                Some([B256::from_slice(&literal.value)].into())
            }
            Self::Compare { .. } => None,
        }
    }

    fn lowest_key(&self) -> B256 {
        match self {
            Self::All(parts) => parts.iter().map(Self::lowest_key).max().unwrap_or_default(),
            Self::Compare { field, accepts: [Ordering::Greater, ..], literal }
                if field == "$key" =>
            {
                B256::from_slice(&literal.value)
            }
            _ => B256::ZERO,
        }
    }

    fn nesting(&self) -> usize {
        let (Self::All(parts) | Self::Any(parts)) = self else { return 0 };
        usize::from(parts.len() > 1) + parts.iter().map(Self::nesting).max().unwrap_or_default()
    }
}

impl<'a> Parser<'a> {
    fn any(&mut self, depth: usize) -> Result<Condition, Value> {
        let mut parts = vec![self.all(depth)?];
        while self.eat("OR ") {
            parts.push(self.all(depth)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Condition::Any(parts) })
    }

    fn all(&mut self, depth: usize) -> Result<Condition, Value> {
        let mut parts = vec![self.term(depth)?];
        while self.eat("AND ") {
            parts.push(self.term(depth)?);
        }
        Ok(Condition::All(parts))
    }

    fn term(&mut self, depth: usize) -> Result<Condition, Value> {
        if self.eat("(") {
            self.check(depth < MAX_PARENTHESES, TOO_LARGE, "too many parentheses")?;
            let inner = self.any(depth + 1)?;
            return self.expect(")").map(|()| inner);
        }
        self.predicates += 1;
        self.check(self.predicates <= MAX_PREDICATES, TOO_LARGE, "too many predicates")?;
        let field = self.name()?.to_owned();
        let negated = field.eq_ignore_ascii_case("NOT") || self.eat("!=");
        self.check(!negated, UNSUPPORTED, "negation is not supported")?;
        let operators: [(_, &[_]); 5] = [
            (">=", &[Ordering::Greater, Ordering::Equal]),
            ("<=", &[Ordering::Less, Ordering::Equal]),
            (">", &[Ordering::Greater]),
            ("<", &[Ordering::Less]),
            ("=", &[Ordering::Equal]),
        ];
        let operator = operators.into_iter().find(|(sign, _)| self.eat(sign));
        let (_, accepts) = operator.ok_or_else(|| self.error(SYNTAX, "expected an operator"))?;
        let literal = self.literal()?;
        let fits = match field.as_str() {
            "$key" => literal.kind() == "key",
            "$owner" | "$creator" => literal.kind() == "addr",
            "$expiresAt" => literal.kind() == "u64",
            name => !name.starts_with('$'),
        };
        self.check(fits, UNSUPPORTED, "the field is not of this type")?;
        Ok(Condition::Compare { field, accepts, literal })
    }

    fn literal(&mut self) -> Result<Attribute, Value> {
        let kind = self.name()?.to_ascii_lowercase();
        self.expect("(")?;
        let value = if kind == "str" {
            Some(self.quoted()?.into_bytes())
        } else {
            let text = self.name()?;
            let word = match kind.as_str() {
                "addr" if text == text.to_lowercase() => text.parse().ok().map(address_word),
                "addr" => Address::parse_checksummed(text, None).ok().map(address_word),
                "key" => text.parse().ok(),
                "u64" | "u256" => text.parse::<U256>().ok().map(B256::from),
                _ => return Err(self.error(UNSUPPORTED, "the stand-in lacks this type")),
            };
            word.map(|word| word.to_vec())
        };
        self.expect(")")?;
        let code = (0u8..).zip(TYPES).find(|(_, name)| *name == kind).map(|(code, _)| code);
        let literal = code.zip(value).map(|(it, value)| Attribute { type_id: it | INDEXED, value });
        literal.filter(Attribute::is_valid).ok_or_else(|| self.error(BAD_LITERAL, "bad literal"))
    }

    /// A doubled quote stands for one.
    fn quoted(&mut self) -> Result<String, Value> {
        self.expect("'")?;
        let mut pieces = Vec::new();
        loop {
            let split = self.rest.split_once('\'');
            let (piece, rest) = split.ok_or_else(|| self.error(SYNTAX, "unclosed string"))?;
            pieces.push(piece);
            self.rest = rest.strip_prefix('\'').unwrap_or(rest);
            if !rest.starts_with('\'') {
                return Ok(pieces.join("'"));
            }
        }
    }

    fn name(&mut self) -> Result<&'a str, Value> {
        let text = self.rest.trim_start();
        self.rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || "$._-".contains(c));
        let name = &text[..text.len() - self.rest.len()];
        self.check(!name.is_empty(), SYNTAX, "expected a name").map(|()| name)
    }

    fn eat(&mut self, token: &str) -> bool {
        let split = self.rest.trim_start().split_at_checked(token.len());
        let found = split.filter(|(start, _)| start.eq_ignore_ascii_case(token));
        found.map(|(_, rest)| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), Value> {
        if self.eat(token) { Ok(()) } else { Err(self.error(SYNTAX, &format!("expected {token}"))) }
    }

    fn check(&self, holds: bool, code: i32, message: &str) -> Result<(), Value> {
        if holds { Ok(()) } else { Err(self.error(code, message)) }
    }

    fn error(&self, code: i32, message: &str) -> Value {
        let data = json!({ "position": self.text.len() - self.rest.len(), "message": message });
        json!({ "code": code, "message": message, "data": data })
    }
}

fn address_word(address: Address) -> B256 {
    address.into_word()
}
