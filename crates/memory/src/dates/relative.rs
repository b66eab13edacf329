//! Periods that are counted from now.

use jiff::civil::Weekday;

use super::Period;
use super::absolute::{digits, season};
use super::calendar::Unit;
use super::reader::Reader;
use super::tokens::{self, among, position};

const NUMBERS: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen \
    fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";

/// Such as "three days". "A few days" has room between its least and its most.
pub(super) struct Length {
    pub least: i64,
    pub most: i64,
    pub unit: Unit,
}

impl Reader<'_> {
    pub fn relative(&mut self) -> Option<Period> {
        self.attempt(Self::near_day)
            .or_else(|| self.attempt(Self::ago))
            .or_else(|| self.attempt(Self::up_to_now))
            .or_else(|| self.attempt(Self::last_this_next))
            .or_else(|| self.attempt(Self::lone_weekday))
    }

    /// -1, 0 or 1.
    pub fn direction(&mut self) -> Option<i64> {
        self.take(|word| position("last this next", word)).map(|at| at as i64 - 1)
    }

    pub fn length(&mut self) -> Option<Length> {
        self.attempt(|it| {
            if let Some(half) = it.attempt(Self::half) {
                return Some(half);
            }
            let article = it.word("a an");
            let (least, most) = match it.word("couple few several") {
                Some("couple") => (2, 3),
                Some(_) => (2, 6),
                None if article.is_some() => (1, 1),
                None => it.count().map(|count| (count, count))?,
            };
            if least != most {
                it.word("of");
            }
            Some(Length { least, most, unit: it.take(Unit::named)? })
        })
    }

    /// The time so long before or after another. A question seldom means it to the day.
    pub fn away(&self, from: i64, sign: i64, length: &Length) -> Option<Period> {
        let (calendar, unit) = (self.calendar, length.unit);
        let around = |count: i64| {
            let at = calendar.shift(from, sign * count, unit)?;
            let half = (calendar.shift(at, 1, unit)? - at) / 2;
            // Seconds and minutes are often round figures.
            let half = if unit < Unit::Hour { half * count.max(1) } else { half };
            let near = Period { start: at - half, end: at + half };
            match (unit, self.is_argument) {
                (Unit::Second | Unit::Minute | Unit::Hour, true) => Some(Period::instant(at)),
                (Unit::Second | Unit::Minute | Unit::Hour, false) => Some(near),
                (Unit::Day, _) | (_, true) => calendar.around(at, Unit::Day),
                _ => Some(calendar.around(at, unit)?.union(near)),
            }
        };
        Some(around(length.least)?.union(around(length.most)?))
    }

    /// A weekday's full name or "weekend", as its first day and how many it has.
    pub fn days_of_week(&mut self) -> Option<(Weekday, i64)> {
        let is_argument = self.is_argument;
        self.take(|word| match word {
            "weekend" => Some((Weekday::Saturday, 2)),
            _ => Some((tokens::weekday(word).filter(|_| is_argument || word.ends_with("day"))?, 1)),
        })
    }

    fn half(&mut self) -> Option<Length> {
        self.word("half").and(self.word("a an"))?;
        let (count, unit) = match self.take(Unit::named)? {
            Unit::Hour => (30, Unit::Minute),
            Unit::Day => (12, Unit::Hour),
            Unit::Month => (2, Unit::Week),
            Unit::Year => (6, Unit::Month),
            _ => return None,
        };
        Some(Length { least: count, most: count, unit })
    }

    /// In digits, or in words below a hundred.
    fn count(&mut self) -> Option<i64> {
        let tens = |word| position(TENS, word).map(|at| 20 + 10 * at as i64);
        let small = |word| position(NUMBERS, word).map(|at| at as i64);
        if let Some(tens) = self.take(tens) {
            return Some(tens + self.take(small).unwrap_or(0));
        }
        self.take(|word| match word.split_once('-') {
            Some((first, second)) => Some(tens(first)? + small(second)?),
            None => small(word).or_else(|| digits(word, 1..=6)),
        })
    }

    fn near_day(&mut self) -> Option<Period> {
        let (calendar, now) = (self.calendar, self.calendar.now());
        if self.word("tonight").is_some() {
            return calendar.hours(now, 17, 30);
        }
        let days = self.take(|word| position("yesterday today tomorrow", word))? as i64 - 1;
        let at = calendar.shift(now, days, Unit::Day)?;
        self.part_of_day(at).or_else(|| calendar.around(at, Unit::Day))
    }

    fn part_of_day(&mut self, at: i64) -> Option<Period> {
        let (from, to) = match self.word("morning afternoon evening night")? {
            "morning" => (0, 12),
            "afternoon" => (12, 18),
            "evening" => (17, 24),
            _ => (17, 30),
        };
        self.calendar.hours(at, from, to)
    }

    fn ago(&mut self) -> Option<Period> {
        let length = self.length()?;
        let is_back = self.peek(0) == "back" && self.peek(1) != "to";
        self.word(if is_back { "back" } else { "ago" })?;
        self.away(self.calendar.now(), -1, &length)
    }

    /// "The past 10 days", or "the last week".
    fn up_to_now(&mut self) -> Option<Period> {
        let has_article = self.word("the this").is_some();
        let word = self.word("past last previous")?;
        let (count, unit) = match self.length() {
            Some(Length { most, unit, .. }) => (most, unit),
            None if has_article || word == "past" => (1, self.take(Unit::named)?),
            None => return None,
        };
        // "The last day of the trip" is not counted from now, and "past days" has no length.
        if among("of before", self.peek(0)) || count == 1 && self.peek(-1).ends_with('s') {
            return None;
        }
        let (calendar, now) = (self.calendar, self.calendar.now());
        let then = calendar.shift(now, -count, unit)?;
        let start = if unit < Unit::Day { then } else { calendar.around(then, Unit::Day)?.start };
        Some(Period { start, end: now + 1 })
    }

    fn last_this_next(&mut self) -> Option<Period> {
        // "Her last day" and "the next morning" are not counted from now.
        if self.follows("the my our your his her their its")
            || self.at > 0 && self.tokens[self.at - 1].is_possessive && self.peek(1) == "day"
        {
            return None;
        }
        let (calendar, now) = (self.calendar, self.calendar.now());
        let is_past =
            self.peek(1) == "past" && self.word("this").is_some() && self.word("past").is_some();
        let step = if is_past { -1 } else { self.direction()? };
        if let Some(part) = self.part_of_day(calendar.shift(now, step, Unit::Day)?) {
            return Some(part);
        }
        if let Some((weekday, days)) = self.days_of_week() {
            // One that is going on is neither the last nor the next.
            let (from, nth) = match step {
                -1 => (calendar.shift(now, 1 - days, Unit::Day)?, -1),
                0 => (calendar.around(now, Unit::Week)?.start - 1, 1),
                _ => (now, 1),
            };
            return calendar.weekday(from, nth, weekday, days);
        }
        if let Some(unit) = self.take(|word| Unit::named(word).filter(|_| !word.ends_with('s'))) {
            let period = calendar.around(calendar.shift(now, step, unit)?, unit);
            return period.filter(|_| unit > Unit::Day && self.peek(0) != "of");
        }
        let (month, season) = (tokens::month(self.peek(0)), season(self.peek(0)));
        self.take(|_| (month.is_some() || season.is_some()).then_some(()))?;
        let in_year = |year| match month {
            Some(month) => calendar.months(year, month, 1),
            None => calendar.season(year, season?),
        };
        let year = calendar.0.year();
        let mut near = (year - 1..=year + 2).filter_map(in_year);
        let period = match step {
            -1 => near.rfind(|period| period.end <= now),
            0 if month.is_some() => in_year(year),
            0 => near.min_by_key(|period| period.start.midpoint(period.end).abs_diff(now)),
            _ => near.find(|period| period.start > now),
        };
        period.filter(|_| !self.is_other_word())
    }

    /// The latest such day, which may be today.
    fn lone_weekday(&mut self) -> Option<Period> {
        let is_cued =
            self.expects_date || self.follows("on since before after until till from over");
        let has_article = self.word("the").is_some();
        let (weekday, days) =
            self.days_of_week().filter(|(_, days)| has_article == (*days == 2))?;
        let calendar = self.calendar;
        let tomorrow = calendar.shift(calendar.now(), 1, Unit::Day)?;
        let in_week = self.attempt(|it| {
            it.word("of");
            let at = calendar.shift(calendar.now(), it.direction()?, Unit::Week)?;
            it.word("week")?;
            calendar.weekday(calendar.around(at, Unit::Week)?.start - 1, 1, weekday, days)
        });
        in_week.or_else(|| calendar.weekday(tomorrow, -1, weekday, days).filter(|_| is_cued))
    }
}
