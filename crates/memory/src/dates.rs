//! Dates and periods, as people write them. Nothing here reads a clock.

mod absolute;
mod argument;
mod calendar;
mod phrase;
mod reader;
mod relative;
#[cfg(test)]
mod tests;
mod tokens;

use std::ops::Range;

use jiff::ZonedDateTime;

use self::calendar::Calendar;
use self::reader::Reader;

/// How many years a month or a day without one may stand for.
const MAX_YEARS: usize = 20;

/// Milliseconds since 1970, without the end. An open end is `i64::MIN` or `i64::MAX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Period {
    pub start: i64,
    pub end: i64,
}

#[derive(Debug)]
pub(crate) struct Named {
    pub period: Period,
    /// The phrase's bytes in the question.
    pub span: Range<usize>,
}

/// Reads a whole argument, in `now`'s zone unless it gives one. A day is the whole day, and a time
/// is one millisecond. The error is the end of a sentence.
pub(crate) fn parse(text: &str, now: &ZonedDateTime) -> Result<Period, String> {
    argument::parse(text.trim(), now)
}

/// The periods that an English question names, in its order. `earliest` and `latest` are the times
/// of the oldest and the newest note, which say what years a phrase without one may mean.
pub(crate) fn named(question: &str, now: &ZonedDateTime, earliest: i64, latest: i64) -> Vec<Named> {
    let (tokens, calendar) = (tokens::split(question), Calendar(now));
    let (mut found, mut at) = (Vec::new(), 0);
    while at < tokens.len() {
        let start = Reader { at, ..Reader::new(&tokens, calendar) };
        let mut reader = start;
        let Some(period) = reader.phrase() else {
            at += 1;
            continue;
        };
        let periods = if reader.lacks_year {
            in_each_year(start, earliest, latest)
        } else if reader.is_ambiguous {
            [period].into_iter().chain(Reader { day_first: true, ..start }.phrase()).collect()
        } else {
            vec![period]
        };
        let span = tokens[at].span.start..tokens[reader.at - 1].span.end;
        found.extend(periods.into_iter().map(|period| Named { period, span: span.clone() }));
        at = reader.at;
    }
    found
}

/// Newest first. An open period such as "since May" is given once, as the others would contain it.
fn in_each_year(start: Reader, earliest: i64, latest: i64) -> Vec<Period> {
    let (calendar, mut periods) = (start.calendar, Vec::new());
    // A period may reach into the next year or the last, and 29 February is in one year of four.
    let years = calendar.year_of(earliest) - 1..=calendar.year_of(latest) + 1;
    for year in years.rev().take(4 * MAX_YEARS + 2) {
        let mut reader = Reader { year, ..start };
        let Some(period) = reader.phrase().filter(|_| reader.lacks_year) else { continue };
        let named = reader.anchor.unwrap_or(period);
        if named.start > latest || named.end <= earliest {
            continue;
        }
        if reader.anchor.is_some() {
            return vec![period];
        }
        periods.push(period);
        if periods.len() == MAX_YEARS {
            break;
        }
    }
    periods
}

impl Period {
    fn instant(at: i64) -> Self {
        Self { start: at, end: at.saturating_add(1) }
    }

    fn union(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}
