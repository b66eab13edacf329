//! Days, months, seasons and years that are named outright.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::DateTime;

use super::Period;
use super::reader::Reader;
use super::tokens::{self, among, is_digits, position};

/// Of a question. An argument may have any of four digits.
const YEARS: RangeInclusive<i16> = 1900..=2099;
/// A lone number further ahead than this is not taken for a year.
const YEARS_AHEAD: i16 = 10;
/// These are also people's names, or verbs. So are many short forms.
const DOUBTFUL_MONTHS: &str = "march april may june august";
const WITHIN: &str = "in during throughout";
const LIMITS: &str = "since before after until till through";
const LOOSE: &str = "from for by of around";
/// "In" after these is about a person.
const TAKES_A_PERSON: &str = "confide confided believe believed interested trust faith confidence";
/// What follows these is a name, whatever it looks like.
const VERSIONS: &str = "version versions ver v";
pub(super) const LABELS: &str = "version versions ver v port ports ticket issue bug pr build release \
    invoice order number no id code room";

impl Reader<'_> {
    pub fn absolute(&mut self) -> Option<Period> {
        self.attempt(Self::day)
            .or_else(|| self.attempt(Self::month))
            .or_else(|| self.attempt(Self::season))
            .or_else(|| self.attempt(Self::quarter))
            .or_else(|| self.attempt(Self::lone_year))
    }

    pub fn day(&mut self) -> Option<Period> {
        if self.take(tokens::weekday).is_some() {
            self.word(", .");
        }
        self.attempt(Self::in_digits)
            .or_else(|| self.attempt(Self::day_then_month))
            .or_else(|| self.attempt(Self::month_then_day))
            .or_else(|| self.attempt(Self::year_first))
    }

    /// Such as `8` or `the 8th`.
    pub fn day_number(&mut self) -> Option<i8> {
        self.attempt(|it| {
            it.word("the");
            it.take(|word| {
                let ordinal =
                    ["st", "nd", "rd", "th"].iter().find_map(|end| word.strip_suffix(end));
                digits(ordinal.unwrap_or(word), 1..=2)
            })
        })
    }

    /// Such as ", 2023" or "of last year".
    pub fn year_after(&mut self) -> Option<i16> {
        self.attempt(|it| {
            it.word(", of in");
            it.attempt(Self::year_number).or_else(|| {
                let year = it.calendar.0.year() + it.direction()? as i16;
                it.word("year").map(|_| year)
            })
        })
    }

    /// Whether the month just read is a verb, or someone's name before a surname.
    pub fn is_other_word(&self) -> bool {
        let word = &self.tokens[self.at - 1];
        among("may march mar", &word.text) && !word.is_capital && !self.is_at_break()
    }

    fn in_digits(&mut self) -> Option<Period> {
        let is_expected = self.expects_date
            || self.follows("on from")
            || self.follows(WITHIN)
            || self.follows(LIMITS);
        let (is_version, is_labelled) = (self.follows(VERSIONS), self.follows(LABELS));
        let word = self.take(Some).filter(|_| !is_version)?;
        if word.len() > 10 && word.get(10..11) == Some("t") {
            let zone = self.calendar.0.time_zone();
            let at =
                word.parse::<Timestamp>().or_else(|_| zone.to_timestamp(word.parse::<DateTime>()?));
            return at.ok().map(|at| Period::instant(at.as_millisecond()));
        }
        let separator = word.chars().find(|c| "-/.".contains(*c))?;
        let parts = Vec::from_iter(word.splitn(4, separator));
        // Versions have dots too, but seldom the form 08.05.2023.
        let is_padded = matches!(parts[..], [day, month, _] if day.len() == 2 && month.len() == 2);
        if separator == '.' && !is_expected && (!is_padded || is_labelled) {
            return None;
        }
        let small = |part| digits::<i8>(part, 1..=2);
        match parts[..] {
            [year, month, day] if year.len() == 4 => {
                self.calendar.day(self.as_year(year)?, small(month)?, small(day)?)
            }
            [first, second, year] => {
                let (first, second) = (small(first)?, small(second)?);
                self.is_ambiguous = separator != '.' && first != second && first.max(second) <= 12;
                let day_first =
                    separator == '.' || first > 12 || self.is_ambiguous && self.day_first;
                let (month, day) = if day_first { (second, first) } else { (first, second) };
                self.calendar.day(self.as_year(year)?, month, day)
            }
            _ if separator == '.' || is_labelled => None,
            [year, month] if year.len() == 4 && (month.len() == 2 || is_expected) => {
                self.calendar.months(self.as_year(year)?, small(month)?, 1)
            }
            [month, year] if is_expected => {
                self.calendar.months(self.as_year(year)?, small(month)?, 1)
            }
            _ => None,
        }
    }

    fn day_then_month(&mut self) -> Option<Period> {
        let is_labelled = self.follows(LABELS);
        let day = self.day_number()?;
        self.word("of .");
        let month = self.month_name()?;
        let is_doubtful = is_labelled || self.is_other_word();
        let year = self.year_after().or_else(|| (!is_doubtful).then(|| self.assumed_year()))?;
        self.calendar.day(year, month, day)
    }

    fn month_then_day(&mut self) -> Option<Period> {
        let (month, day) = (self.month_name()?, self.day_number()?);
        let is_count = is_digits(self.peek(-1)) && self.is_at_measure();
        let year = self.year_after().or_else(|| (!is_count).then(|| self.assumed_year()))?;
        self.calendar.day(year, month, day)
    }

    /// "2023 May 8" in an argument, or the form of Chinese and Japanese, whose day is optional.
    fn year_first(&mut self) -> Option<Period> {
        let year = self.year_number()?;
        if self.word("年").is_none() {
            let month = self.month_name().filter(|_| self.is_argument)?;
            return self.calendar.day(year, month, self.day_number()?);
        }
        let month = self.take(|word| digits(word, 1..=2))?;
        self.word("月")?;
        match self.attempt(|it| it.day_number().filter(|_| it.word("日 号").is_some())) {
            Some(day) => self.calendar.day(year, month, day),
            None => self.calendar.months(year, month, 1),
        }
    }

    fn month(&mut self) -> Option<Period> {
        let (before, name) = (*self, self.tokens.get(self.at)?);
        let month = self.month_name()?;
        let is_doubtful = among(DOUBTFUL_MONTHS, &name.text) || name.text.len() == 3;
        // "What did April say in 2023" has a year, but it is not April's.
        let is_cued = before.expects_date
            || before.follows(WITHIN) && !among(TAKES_A_PERSON, before.peek(-2))
            || before.follows(LIMITS) && self.is_at_break()
            || before.follows("and or") && before.is_after_month(-2) && self.is_at_break()
            // People take no article, and few are called March or August.
            || name.is_capital && before.follows("the") && !self.is_at_break()
            || name.is_capital && among("march august", &name.text) && before.follows(LOOSE);
        if (is_cued || !is_doubtful || among(", of", self.peek(0)) || is_digits(self.peek(0)))
            && let Some(year) = self.year_after()
        {
            return self.calendar.months(year, month, 1);
        }
        if is_doubtful && (!is_cued || name.is_possessive || self.is_other_word()) {
            return None;
        }
        self.calendar.months(self.assumed_year(), month, 1)
    }

    /// Whether "in" and a month end at this offset.
    fn is_after_month(&self, offset: isize) -> bool {
        tokens::month(self.peek(offset)).is_some() && among(WITHIN, self.peek(offset - 1))
    }

    fn month_name(&mut self) -> Option<i8> {
        let month = self.take(tokens::month)?;
        let is_short = self.peek(-1).len() <= 4 && !among("may june july", self.peek(-1));
        if is_short && self.peek(1).starts_with(|c: char| c.is_ascii_digit()) {
            self.word(".");
        }
        Some(month)
    }

    fn season(&mut self) -> Option<Period> {
        let is_cued =
            self.expects_date || [WITHIN, LIMITS, "over"].iter().any(|it| self.follows(it));
        self.word("the");
        // With a capital it may be a person or a product.
        let is_name = self.tokens.get(self.at)?.is_capital && !self.is_argument;
        let season = self.take(season)?;
        let is_plain = is_cued && !is_name && self.is_at_break() && self.peek(0) != "of";
        let has_year = is_cued || among(", of", self.peek(0)) || is_digits(self.peek(0));
        let year = has_year.then(|| self.year_after()).flatten();
        let year = year.or_else(|| is_plain.then(|| self.assumed_year()))?;
        self.calendar.season(year, season)
    }

    fn quarter(&mut self) -> Option<Period> {
        let is_cued = self.expects_date || self.follows(WITHIN) || self.follows(LIMITS);
        let quarter = self.take(|word| position("q1 q2 q3 q4", word))?;
        let year = self.year_after().or_else(|| is_cued.then(|| self.assumed_year()))?;
        self.calendar.months(year, 1 + 3 * quarter as i8, 3)
    }

    fn lone_year(&mut self) -> Option<Period> {
        let is_cued = self.expects_date
            || self.follows(WITHIN)
            || self.follows(LIMITS)
            || self.follows("from") && !among(LABELS, self.peek(-2))
            || (self.peek(-2), self.peek(-1)) == ("as", "of");
        let is_called_so = self.attempt(|it| it.word("the").and(it.word("year"))).is_some();
        let year = self.year_number().filter(|_| is_cued || is_called_so)?;
        let is_near = self.is_argument || year <= self.calendar.0.year() + YEARS_AHEAD;
        self.calendar.months(year, 1, 12).filter(|_| is_near && !self.is_at_measure())
    }

    fn year_number(&mut self) -> Option<i16> {
        let reader = *self;
        self.take(|word| reader.as_year(word))
    }

    fn as_year(&self, word: &str) -> Option<i16> {
        digits(word, 4..=4).filter(|year| self.is_argument || YEARS.contains(year))
    }
}

/// Spring is 0.
pub(super) fn season(word: &str) -> Option<usize> {
    position("spring summer autumn winter", if word == "fall" { "autumn" } else { word })
}

pub(super) fn digits<T: std::str::FromStr>(word: &str, count: RangeInclusive<usize>) -> Option<T> {
    (is_digits(word) && count.contains(&word.len())).then(|| word.parse().ok())?
}
