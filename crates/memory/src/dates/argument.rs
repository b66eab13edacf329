//! A text that is a date or a time and nothing else.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::rfc2822;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ZonedDateTime};
use sovr_core::text::quoted;

use super::Period;
use super::absolute::digits;
use super::calendar::{Calendar, Unit};
use super::reader::Reader;
use super::tokens::{self, among, is_digits};

const MAX_BYTES: usize = 200;
/// As seconds this is the year 5138, and as milliseconds 1973.
const LEAST_MILLISECONDS: i64 = 100_000_000_000;
/// Those of RFC 2822, and others that have only one meaning, with their hours from UTC.
const ZONES: [(&str, i8); 11] = [
    ("z ut utc gmt", 0),
    ("edt", -4),
    ("est cdt", -5),
    ("cst mdt", -6),
    ("mst pdt", -7),
    ("pst", -8),
    ("cet", 1),
    ("cest eet", 2),
    ("eest", 3),
    ("jst kst", 9),
    ("aest", 10),
];
const UNKNOWN: &str =
    "is not a date or time such as 2023-05-08, 2023-05-08T13:56:00Z or 3 days ago";
const AMBIGUOUS: &str =
    "is ambiguous, as the day or the month may come first; write it as YYYY-MM-DD";

pub(super) fn parse(text: &str, now: &ZonedDateTime) -> Result<Period, String> {
    let period = match text.len() {
        0..=MAX_BYTES => exact(text, Calendar(now)).map_or_else(|| written(text, now), Ok),
        _ => Err(UNKNOWN),
    };
    period.map_err(|why| format!("{} {why}", quoted(text)))
}

/// What programs write.
fn exact(text: &str, calendar: Calendar) -> Option<Period> {
    let zoned =
        || text.parse::<ZonedDateTime>().or_else(|_| rfc2822::parse(text)).map(|it| it.timestamp());
    if let Ok(at) = zoned().or_else(|_| text.parse::<Timestamp>()) {
        return Some(Period::instant(at.as_millisecond()));
    }
    // Programs write the calendar's last day for "never", and not every zone reaches its end.
    if text.starts_with("9999-12-31") {
        return Some(Period { start: Timestamp::MAX.as_millisecond(), end: i64::MAX });
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    if !text.contains(':')
        && text.contains('T')
        && let Ok(time) = text.parse::<DateTime>()
    {
        return Some(Period::instant(
            calendar.0.time_zone().to_timestamp(time).ok()?.as_millisecond(),
        ));
    }
    if !is_digits(whole) || !is_digits(fraction) {
        return from_now(&text.to_ascii_lowercase(), calendar).map(Period::instant);
    }
    let number: i64 = whole.parse().ok()?;
    let begins_with_year = whole.starts_with("19") || whole.starts_with("20");
    let at = match whole.len() {
        ..=4 if number > 0 => return None,
        6 if begins_with_year => {
            return calendar.months((number / 100) as i16, (number % 100) as i8, 1);
        }
        8 if begins_with_year => {
            let date: Date = whole.parse().ok()?;
            return calendar.day(date.year(), date.month(), date.day());
        }
        14 if begins_with_year => {
            let time: DateTime = format!("{}T{}", &whole[..8], &whole[8..]).parse().ok()?;
            calendar.0.time_zone().to_timestamp(time).ok()?.as_millisecond()
        }
        _ if number >= LEAST_MILLISECONDS => number,
        _ => number * 1000 + milliseconds(fraction)?,
    };
    Timestamp::from_millisecond(at).is_ok().then(|| Period::instant(at))
}

/// `now`; `7d`, `-7d`, `now-7d` or `7 days`, which are past; and `in 7 days`.
fn from_now(text: &str, calendar: Calendar) -> Option<i64> {
    if text == "now" {
        return Some(calendar.now());
    }
    let text = text.strip_prefix("now").unwrap_or(text).trim_start();
    let (sign, text) = match text.strip_prefix("in ").or_else(|| text.strip_prefix('+')) {
        Some(rest) => (1, rest.trim_start()),
        None => (-1, text.strip_prefix('-').unwrap_or(text).trim_start()),
    };
    let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let unit = match unit.trim_start() {
        "s" | "s ago" => Unit::Second,
        "m" | "m ago" => Unit::Minute,
        "h" | "h ago" => Unit::Hour,
        "d" | "d ago" => Unit::Day,
        "w" | "w ago" => Unit::Week,
        "y" | "y ago" => Unit::Year,
        word => Unit::named(word)?,
    };
    calendar.shift(calendar.now(), sign * count.parse::<i64>().ok()?, unit)
}

/// The time of day and the zone may stand anywhere. What is left is the date.
fn written(text: &str, now: &ZonedDateTime) -> Result<Period, &'static str> {
    let text = spaced(text);
    let mut words = Vec::from_iter(text.split_whitespace());
    let time = take_time(&mut words);
    let zones = words.iter().enumerate().find_map(|(at, word)| Some((at, zone(word)?)));
    let now = match zones {
        Some((at, zone)) => {
            words.remove(at);
            now.with_time_zone(zone)
        }
        None => now.clone(),
    };
    let calendar = Calendar(&now);
    words.retain(|word| !among("at on @", &word.to_ascii_lowercase()));
    let Some(time) = time else { return date(&words.join(" "), calendar) };
    let day = if words.is_empty() {
        now.date()
    } else {
        let Period { start, end } = date(&words.join(" "), calendar)?;
        let is_one_day = calendar.shift(start, 1, Unit::Day).is_some_and(|next| end <= next);
        calendar.date_of(start).filter(|_| is_one_day).ok_or("has a time of day, but no day")?
    };
    let at = now.time_zone().to_timestamp(day.to_datetime(time)).map_err(|_| UNKNOWN)?;
    Ok(Period::instant(at.as_millisecond()))
}

/// Without a year, it is the latest such date that has begun.
fn date(text: &str, calendar: Calendar) -> Result<Period, &'static str> {
    let tokens = tokens::split(text.trim_end_matches('.'));
    let start = Reader { is_argument: true, expects_date: true, ..Reader::new(&tokens, calendar) };
    let mut reader = start;
    let period = reader.phrase().filter(|_| reader.at == tokens.len()).ok_or(UNKNOWN)?;
    if reader.is_ambiguous {
        return Err(AMBIGUOUS);
    }
    if !reader.lacks_year {
        return Ok(period);
    }
    let in_year = |year| {
        let mut reader = Reader { year, ..start };
        reader.phrase().filter(|period| reader.anchor.unwrap_or(*period).start <= calendar.now())
    };
    let year = calendar.0.year();
    (year - 8..=year + 1).rev().find_map(in_year).ok_or(UNKNOWN)
}

/// Sets a time apart from its date and its zone, and drops commas and a remark in brackets.
fn spaced(text: &str) -> String {
    let (before, remark) = text.split_once('(').unwrap_or((text, ")"));
    let text =
        remark.split_once(')').map_or(text.to_owned(), |(_, after)| format!("{before} {after}"));
    let (mut spaced, mut is_in_time) = (String::new(), false);
    for c in text.chars() {
        let after_digit = spaced.ends_with(|last: char| last.is_ascii_digit());
        match c {
            'T' | 't' | '_' if after_digit && spaced.len() == 10 && !spaced.contains(' ') => {
                spaced.push(' ');
            }
            ',' => spaced.push(' '),
            _ if is_in_time && after_digit && (c.is_alphabetic() || "+-".contains(c)) => {
                spaced.extend([' ', c]);
                is_in_time = false;
            }
            _ => spaced.push(c),
        }
        is_in_time = c == ':' || is_in_time && !c.is_whitespace();
    }
    spaced
}

fn take_time(words: &mut Vec<&str>) -> Option<Time> {
    let plain = |word: &str| word.to_ascii_lowercase().replace(".m.", "m").replace(".m", "m");
    let (taken, time) = (0..words.len()).find_map(|at| {
        let word = plain(words[at]);
        match words.get(at + 1).map(|next| plain(next)).filter(|next| among("am pm", next)) {
            Some(half) => Some((at..at + 2, time(&(word + &half))?)),
            None => Some((at..at + 1, time(&word)?)),
        }
    })?;
    words.drain(taken);
    Some(time)
}

/// Such as `13:56`, `13:56:07.25`, `1:56pm`, `1pm` or `noon`.
fn time(word: &str) -> Option<Time> {
    let word = match word {
        "noon" => "12pm",
        "midnight" => "12am",
        word => word,
    };
    let half =
        [("am", 0), ("pm", 12)].iter().find_map(|(end, add)| Some((word.strip_suffix(end)?, add)));
    let clock = half.map_or(word, |(clock, _)| clock);
    let (clock, fraction) = clock.split_once('.').unwrap_or((clock, "0"));
    let parts = clock.split(':').map(|part| digits(part, 1..=2)).collect::<Option<Vec<i8>>>()?;
    let (hour, minute, second) = match parts[..] {
        [hour] if half.is_some() && fraction == "0" => (hour, 0, 0),
        [hour, minute] if fraction == "0" => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match half {
        Some((_, add)) => (1..=12).contains(&hour).then_some(hour % 12 + add)?,
        None => hour,
    };
    Time::new(hour, minute, second, milliseconds(fraction)? as i32 * 1_000_000).ok()
}

/// Such as `UTC`, `+02:00`, `GMT-5` or `Europe/Paris`.
fn zone(word: &str) -> Option<TimeZone> {
    let lower = word.to_ascii_lowercase();
    if let Some((_, hours)) = ZONES.iter().find(|(names, _)| among(names, &lower)) {
        return Offset::from_hours(*hours).ok().map(TimeZone::fixed);
    }
    if word.starts_with(char::is_alphabetic) && word.contains('/') {
        return TimeZone::get(word).ok();
    }
    let signed = lower.strip_prefix("utc").or_else(|| lower.strip_prefix("gmt")).unwrap_or(&lower);
    let size = signed.strip_prefix(['+', '-'])?.replacen(':', "", 1);
    let number: i32 = digits(&size, 1..=4)?;
    let (hours, minutes) = if size.len() > 2 { (number / 100, number % 100) } else { (number, 0) };
    let seconds = (hours * 60 + minutes) * if signed.starts_with('-') { -60 } else { 60 };
    Offset::from_seconds(seconds).ok().filter(|_| hours <= 14 && minutes < 60).map(TimeZone::fixed)
}

/// Of the digits after a second's point.
fn milliseconds(fraction: &str) -> Option<i64> {
    is_digits(fraction).then(|| format!("{fraction:0<3.3}").parse().ok())?
}
