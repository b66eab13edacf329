//! Phrases that are built on dates: ranges, parts, and what lies before or after.

use super::Period;
use super::absolute::LABELS;
use super::calendar::Unit;
use super::reader::Reader;
use super::relative::Length;
use super::tokens::{among, position};

const RANGE_WORDS: &str = "to through thru until till - –";

impl Reader<'_> {
    /// With the preposition before it. It takes at least one token.
    pub fn phrase(&mut self) -> Option<Period> {
        if let Some(period) = self.attempt(Self::open) {
            return Some(period);
        }
        self.word("in on during throughout over from");
        if let Some(range) = self.attempt(Self::range) {
            return Some(range);
        }
        let (start, period) = (*self, self.period()?);
        if self.is_argument {
            return Some(period);
        }
        if self.at == start.at + 2 && (start.peek(0), start.peek(1)) == ("last", "week") {
            // Some mean the calendar's week by it, and some the last seven days.
            return Some(period.union(Period::instant(self.calendar.now())));
        }
        // No note is likely to have the very millisecond.
        let is_instant = period == Period::instant(period.start);
        if is_instant { self.calendar.around(period.start, Unit::Day) } else { Some(period) }
    }

    fn open(&mut self) -> Option<Period> {
        let prior = self.attempt(|it| it.word("prior").and(it.word("to")));
        let word = prior.or_else(|| self.word("before after since until till"))?;
        let anchor = self.period()?;
        self.anchor = Some(anchor);
        Some(match word {
            "after" => Period { start: anchor.end, end: i64::MAX },
            "since" => Period { start: anchor.start, end: i64::MAX },
            "until" | "till" => Period { start: i64::MIN, end: anchor.end },
            _ => Period { start: i64::MIN, end: anchor.start },
        })
    }

    fn range(&mut self) -> Option<Period> {
        let label = self.peek(if self.follows("from") { -2 } else { -1 });
        let is_between = self.word("between").is_some();
        self.expects_date |= (is_between || self.follows("from")) && !among(LABELS, label);
        let joint = if is_between { "and" } else { RANGE_WORDS };
        self.attempt(|it| it.two_periods(joint)).or_else(|| self.attempt(|it| it.two_days(joint)))
    }

    /// An end without a year takes it from the other.
    fn two_periods(&mut self, joint: &str) -> Option<Period> {
        let at_first = *self;
        let mut first = self.period()?;
        let first_lacks_year = std::mem::take(&mut self.lacks_year);
        self.word(joint)?;
        self.expects_date = true;
        let at_last = *self;
        let mut last = self.period()?;
        let in_year = |reader: Self, year| Reader { year, ..reader }.period();
        if self.lacks_year {
            let year = self.calendar.year_of(first.start);
            let mut ends = (year..=year + 1).filter_map(|year| in_year(at_last, year));
            last = ends.find(|last| last.end > first.start)?;
        } else if first_lacks_year {
            let year = self.calendar.year_of(last.end - 1);
            let mut starts = (year - 1..=year).filter_map(|year| in_year(at_first, year));
            first = starts.rfind(|first| first.start < last.end)?;
        }
        self.lacks_year &= first_lacks_year;
        Some(first.union(last))
    }

    /// "8 to 10 May" or "May 8 to 10", where one end is only a number.
    fn two_days(&mut self, joint: &str) -> Option<Period> {
        let calendar = self.calendar;
        if let Some((first, last)) = self.attempt(|it| {
            let first = it.day_number()?;
            it.word(joint)?;
            Some((first, it.day()?))
        }) {
            let date = calendar.date_of(last.start)?;
            return Some(calendar.day(date.year(), date.month(), first)?.union(last));
        }
        let first = calendar.date_of(self.day()?.start)?;
        self.word(joint)?;
        let last = self.day_number().filter(|last| *last > first.day() && !self.is_at_measure())?;
        let year = self.year_after();
        self.lacks_year &= year.is_none();
        let day = |day| calendar.day(year.unwrap_or(first.year()), first.month(), day);
        Some(day(first.day())?.union(day(last)?))
    }

    fn period(&mut self) -> Option<Period> {
        self.attempt(Self::beside).or_else(|| self.attempt(Self::part)).or_else(|| self.plain())
    }

    fn plain(&mut self) -> Option<Period> {
        self.absolute().or_else(|| self.relative())
    }

    /// "The week before", "the Friday after" or "two days before" a date, or "the week of" one.
    fn beside(&mut self) -> Option<Period> {
        let calendar = self.calendar;
        if let Some(length) = self.length() {
            let (sign, anchor) = self.side()?;
            return self.away(if sign < 0 { anchor.start } else { anchor.end - 1 }, sign, &length);
        }
        self.word("the");
        if let Some((weekday, days)) = self.days_of_week() {
            let (sign, anchor) = self.side()?;
            let from = match sign {
                -1 => calendar.shift(anchor.start, 1 - days, Unit::Day)?,
                _ => anchor.end - 1,
            };
            return calendar.weekday(from, sign as i32, weekday, days);
        }
        let count = if self.peek(0).ends_with('s') { 4 } else { 1 };
        let unit = self.take(Unit::named).filter(|unit| *unit >= Unit::Day)?;
        if unit == Unit::Week && self.word("of").is_some() {
            return calendar.around(self.day()?.start, unit);
        }
        let Some((sign, anchor)) = self.attempt(Self::side) else {
            self.word("before").and(self.word("last"))?;
            return self.away(calendar.now(), -1, &Length { least: 2, most: 2, unit });
        };
        let edge = if sign < 0 { anchor.start } else { anchor.end };
        let other = calendar.shift(edge, sign * count, unit)?;
        Some(Period { start: edge.min(other), end: edge.max(other) })
    }

    /// "Before" or "after", as -1 or 1, and a date.
    fn side(&mut self) -> Option<(i64, Period)> {
        let sign = if self.word("before after")? == "before" { -1 } else { 1 };
        Some((sign, self.attempt(Self::part).or_else(|| self.plain())?))
    }

    fn part(&mut self) -> Option<Period> {
        self.word("the");
        self.attempt(Self::third).or_else(|| self.attempt(Self::numbered_part))
    }

    /// "Early June", or "the end of 2022".
    fn third(&mut self) -> Option<Period> {
        let third = match self.word("early beginning start mid middle late end")? {
            "early" | "beginning" | "start" => 0,
            "mid" | "middle" => 1,
            _ => 2,
        };
        if self.follows("early mid late") {
            self.word("in")
        } else {
            Some(self.word("of")?)
        };
        self.expects_date = true;
        let whole = self.plain()?;
        self.share(whole, third, 3)
    }

    /// "The first week of May", "the last two days of 2022" or "the second half of the summer".
    fn numbered_part(&mut self) -> Option<Period> {
        let calendar = self.calendar;
        let nth = match self.word("last final") {
            Some(_) => None,
            None => Some(self.take(|word| {
                position("first second third fourth fifth", word)
                    .or_else(|| position("1st 2nd 3rd 4th 5th", word))
            })? as i64),
        };
        let whole = |it: &mut Self| {
            it.word("of in")?;
            it.expects_date = true;
            it.plain()
        };
        if self.word("half").is_some() {
            let whole = whole(self)?;
            return self.share(whole, nth.unwrap_or(1).min(1), 2);
        }
        if let Some((weekday, days)) = self.days_of_week() {
            let whole = whole(self)?;
            let (from, nth) = nth.map_or((whole.end, -1), |nth| (whole.start - 1, nth as i32 + 1));
            return calendar.weekday(from, nth, weekday, days);
        }
        let (count, unit) = match self.length() {
            Some(length) => (length.most, length.unit),
            None => (1, self.take(Unit::named)?),
        };
        let whole = whole(self)?;
        let start = match nth {
            Some(nth) => calendar.shift(whole.start, nth * count, unit)?,
            None => calendar.shift(whole.end, -count, unit)?.max(whole.start),
        };
        let end = calendar.shift(start, count, unit)?.min(whole.end);
        (start < end).then_some(Period { start, end })
    }

    /// One of some equal parts, widened to whole days unless it is a part of one.
    fn share(&self, whole: Period, nth: i64, parts: i64) -> Option<Period> {
        let (calendar, length) = (self.calendar, whole.end - whole.start);
        let edge = |nth| whole.start + length * nth / parts;
        let (start, end) = (edge(nth), edge(nth + 1));
        if whole.end <= calendar.shift(whole.start, 1, Unit::Day)? {
            return (start < end).then_some(Period { start, end });
        }
        Some(calendar.around(start, Unit::Day)?.union(calendar.around(end - 1, Unit::Day)?))
    }
}
