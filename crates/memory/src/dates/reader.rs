//! A place in a list of tokens, and what the words around it say.

use super::Period;
use super::calendar::Calendar;
use super::tokens::{Token, among};

/// Any day of any month exists in it.
const LEAP_YEAR: i16 = 2024;
/// Words that may follow a date, and seldom follow the verb "may" or a person who does something.
const FUNCTION_WORDS: &str = "i we you he she they it there the a an my our your his her their \
    and or but about with in on at for to from of by than when what where who which why how that \
    this last next until till through regarding because if so before after";
const NOT_PLURALS: &str = "was is has as does his this its thus plus versus vs besides towards \
    always perhaps says seems looks mentions";
const MEASURES: &str = "ms s sec min kb mb gb tb px hz mhz rpm kg km m usd eur people feet percent";

/// Every rule reads a bounded number of tokens, so that a whole text takes linear time.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub tokens: &'a [Token],
    pub at: usize,
    pub calendar: Calendar<'a>,
    /// The text is a date and nothing else, and means exactly what it says.
    pub is_argument: bool,
    /// The words before leave no doubt that a date comes next.
    pub expects_date: bool,
    /// The year of a date that gives none.
    pub year: i16,
    pub lacks_year: bool,
    /// How to read `5/8/2023`.
    pub day_first: bool,
    pub is_ambiguous: bool,
    /// What an open period is counted from.
    pub anchor: Option<Period>,
}

impl<'a> Reader<'a> {
    pub fn new(tokens: &'a [Token], calendar: Calendar<'a>) -> Self {
        Self {
            tokens,
            at: 0,
            calendar,
            is_argument: false,
            expects_date: false,
            year: LEAP_YEAR,
            lacks_year: false,
            day_first: false,
            is_ambiguous: false,
            anchor: None,
        }
    }

    /// A rule that fails leaves the reader as it was.
    pub fn attempt<T>(&mut self, rule: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut trial = *self;
        let read = rule(&mut trial)?;
        *self = trial;
        Some(read)
    }

    /// Takes the next word if it has a meaning.
    pub fn take<T>(&mut self, meaning: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let meant = meaning(&self.tokens.get(self.at)?.text)?;
        self.at += 1;
        Some(meant)
    }

    /// Takes the next word if it is in a list with spaces between.
    pub fn word(&mut self, list: &str) -> Option<&'a str> {
        self.take(|word| among(list, word).then_some(word))
    }

    /// Empty outside the text.
    pub fn peek(&self, offset: isize) -> &'a str {
        let token = self.at.checked_add_signed(offset).and_then(|at| self.tokens.get(at));
        token.map_or("", |token| &token.text)
    }

    pub fn follows(&self, list: &str) -> bool {
        among(list, self.peek(-1))
    }

    pub fn assumed_year(&mut self) -> i16 {
        self.lacks_year = true;
        self.year
    }

    /// Whether a phrase may end here, as "after May we" does and "after May left" does not.
    pub fn is_at_break(&self) -> bool {
        let next = self.peek(0);
        let stem = next.split(['\'', '’']).next().unwrap_or(next);
        !next.starts_with(char::is_alphanumeric)
            || among(FUNCTION_WORDS, stem) && self.peek(1) != "may"
    }

    /// Whether the number just read counts something, as in "2000 words".
    pub fn is_at_measure(&self) -> bool {
        let Some(next) = self.tokens.get(self.at) else { return false };
        let is_plural = next.text.ends_with('s') && !next.text.ends_with("ss") && !next.is_capital;
        is_plural && !among(NOT_PLURALS, &next.text)
            || among(MEASURES, &next.text) && !next.is_possessive
    }
}
