//! Days, weeks and months in one time zone. `None` is a date that does not exist.

use jiff::civil::{Date, Weekday};
use jiff::{Span, Timestamp, ZonedDateTime};

use super::Period;

/// Starts of the names of the larger zones where summer begins in December.
const SOUTHERN_ZONES: &str = "Australia/ Antarctica/ Pacific/Auckland America/Argentina/ \
    America/Sao_Paulo America/Santiago America/Montevideo America/Asuncion Africa/Johannesburg";

/// It holds the present moment.
#[derive(Clone, Copy)]
pub(super) struct Calendar<'a>(pub &'a ZonedDateTime);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Calendar<'_> {
    pub fn now(self) -> i64 {
        self.0.timestamp().as_millisecond()
    }

    pub fn date_of(self, at: i64) -> Option<Date> {
        self.zoned(at).map(|zoned| zoned.date())
    }

    /// A time beyond the calendar counts as its first or last year.
    pub fn year_of(self, at: i64) -> i16 {
        self.date_of(at).unwrap_or(if at < 0 { Date::MIN } else { Date::MAX }).year()
    }

    pub fn day(self, year: i16, month: i8, day: i8) -> Option<Period> {
        self.starting(Date::new(year, month, day).ok()?, 1, Unit::Day)
    }

    pub fn months(self, year: i16, first: i8, count: i64) -> Option<Period> {
        self.starting(Date::new(year, first, 1).ok()?, count, Unit::Month)
    }

    /// By the months, with spring as 0. One that spans New Year belongs to the year of its end.
    pub fn season(self, year: i16, season: usize) -> Option<Period> {
        let zone = self.0.time_zone().iana_name().unwrap_or_default();
        let is_southern = SOUTHERN_ZONES.split(' ').any(|start| zone.starts_with(start));
        match (season + 2 * usize::from(is_southern)) % 4 {
            3 => self.months(year - 1, 12, 3),
            season => self.months(year, 3 + 3 * season as i8, 3),
        }
    }

    /// The day, week, month, quarter or year that holds a time. Weeks begin on Monday.
    pub fn around(self, at: i64, unit: Unit) -> Option<Period> {
        let date = self.date_of(at)?;
        let first = match unit {
            Unit::Second | Unit::Minute | Unit::Hour => return None,
            Unit::Day => date,
            Unit::Week => date.tomorrow().ok()?.nth_weekday(-1, Weekday::Monday).ok()?,
            Unit::Month => date.first_of_month(),
            Unit::Quarter => Date::new(date.year(), (date.month() - 1) / 3 * 3 + 1, 1).ok()?,
            Unit::Year => date.first_of_year(),
        };
        self.starting(first, 1, unit)
    }

    /// `days` days from the `nth` such weekday after the day of `at`, or before it if negative.
    pub fn weekday(self, at: i64, nth: i32, weekday: Weekday, days: i64) -> Option<Period> {
        self.starting(self.date_of(at)?.nth_weekday(nth, weekday).ok()?, days, Unit::Day)
    }

    /// By the clock, on the day of `at`. An hour above 23 is on the next day.
    pub fn hours(self, at: i64, from: i64, to: i64) -> Option<Period> {
        let midnight = self.date_of(at)?.at(0, 0, 0, 0);
        let hour = |hour| {
            let time = midnight.checked_add(Unit::Hour.times(hour)?).ok()?;
            self.0.time_zone().to_timestamp(time).ok().map(Timestamp::as_millisecond)
        };
        Some(Period { start: hour(from)?, end: hour(to)? })
    }

    pub fn shift(self, at: i64, count: i64, unit: Unit) -> Option<i64> {
        let shifted = self.zoned(at)?.checked_add(unit.times(count)?).ok()?;
        Some(shifted.timestamp().as_millisecond())
    }

    fn starting(self, first: Date, count: i64, unit: Unit) -> Option<Period> {
        let start_of = |date: Date| {
            date.to_zoned_datetime(self.0.time_zone().clone())
                .ok()
                .map(|it| it.timestamp().as_millisecond())
        };
        let after = first.checked_add(unit.times(count)?).ok()?;
        Some(Period { start: start_of(first)?, end: start_of(after)? })
    }

    fn zoned(self, at: i64) -> Option<ZonedDateTime> {
        Some(Timestamp::from_millisecond(at).ok()?.to_zoned_datetime(self.0.time_zone().clone()))
    }
}

impl Unit {
    pub fn named(word: &str) -> Option<Self> {
        Some(match word.strip_suffix('s').unwrap_or(word) {
            "second" | "sec" => Self::Second,
            "minute" | "min" => Self::Minute,
            "hour" | "hr" => Self::Hour,
            "day" => Self::Day,
            "week" | "wk" => Self::Week,
            "month" | "mo" => Self::Month,
            "quarter" => Self::Quarter,
            "year" | "yr" => Self::Year,
            _ => return None,
        })
    }

    fn times(self, count: i64) -> Option<Span> {
        let span = Span::new();
        match self {
            Self::Second => span.try_seconds(count),
            Self::Minute => span.try_minutes(count),
            Self::Hour => span.try_hours(count),
            Self::Day => span.try_days(count),
            Self::Week => span.try_weeks(count),
            Self::Month => span.try_months(count),
            Self::Quarter => span.try_months(count.checked_mul(3)?),
            Self::Year => span.try_years(count),
        }
        .ok()
    }
}
