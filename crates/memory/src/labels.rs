//! The attributes that say when an entity is from, and how it is filed.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::collection::NEVER;
use crate::store::Record;
use crate::ttl::BLOCK_MS;
use crate::{Scalar, dates};

pub(crate) const AT: &str = "at";
pub(crate) const TAGS: &str = "tags";
pub(crate) const THREAD: &str = "thread";
/// When a note was saved, which orders those of one `at`. It also tells a note from a file.
pub(crate) const SAVED_AT: &str = "saved_at";
/// Ties an entity to the file that it was imported from.
pub(crate) const STAMP: &str = "sovr.file";
/// Where a part of a large file begins in that file, and under which heading.
pub(crate) const FIRST_LINE: &str = "first_line";
pub(crate) const HEADING: &str = "heading";

/// A number from here on is milliseconds since 1970, and not seconds.
const LEAST_MS: i64 = 100_000_000_000;
/// A smaller number is no time.
const LEAST_SECONDS: i64 = 100_000_000;

/// The time that its `at` gives, or else when it was last written. `block_zero` is the time of the
/// collection's block 0.
pub(crate) fn time(record: &Record, block_zero: i64) -> i64 {
    let written = written(record, block_zero);
    let given = match record.attributes.get(AT) {
        Some(Scalar::Str(text)) => Timestamp::from_millisecond(written)
            .ok()
            .and_then(|then| dates::parse(text, &then.to_zoned_datetime(TimeZone::system())).ok())
            .map(|period| period.start),
        other => other.and_then(number_as_time),
    };
    given.unwrap_or(written)
}

pub(crate) fn saved_at(record: &Record, block_zero: i64) -> i64 {
    let given = record.attributes.get(SAVED_AT).and_then(number_as_time);
    given.unwrap_or_else(|| written(record, block_zero))
}

/// The value from which [`time`] gives this time.
pub(crate) fn time_value(ms: i64) -> Scalar {
    match Timestamp::from_millisecond(ms) {
        Ok(early) if ms < LEAST_MS => Scalar::Str(early.to_string()),
        _ => Scalar::U64(ms.unsigned_abs()),
    }
}

/// A string may hold several, between commas.
pub(crate) fn tags(record: &Record) -> impl Iterator<Item = &str> {
    let values = match record.attributes.get(TAGS) {
        Some(Scalar::List(items)) => items.as_slice(),
        single => single.map_or(&[][..], std::slice::from_ref),
    };
    let texts =
        values.iter().filter_map(|it| if let Scalar::Str(text) = it { Some(text) } else { None });
    texts.flat_map(|text| text.split(',')).map(str::trim).filter(|tag| !tag.is_empty())
}

/// Whether it will go with its file, or expire.
pub(crate) fn is_passing(record: &Record) -> bool {
    let has = |name: &str| record.attributes.contains_key(name);
    record.expires_at != NEVER || (has(STAMP) && !has(SAVED_AT))
}

pub(crate) fn thread(record: &Record) -> Option<&str> {
    if let Scalar::Str(name) = record.attributes.get(THREAD)? { Some(name) } else { None }
}

fn written(record: &Record, block_zero: i64) -> i64 {
    record.updated_at.cast_signed().saturating_mul(BLOCK_MS).saturating_add(block_zero)
}

fn number_as_time(value: &Scalar) -> Option<i64> {
    let number = match value {
        Scalar::I32(number) => i64::from(*number),
        Scalar::U64(number) => i64::try_from(*number).ok()?,
        _ => return None,
    };
    let ms = match number {
        LEAST_MS.. => number,
        LEAST_SECONDS.. => number * 1000,
        _ => return None,
    };
    Timestamp::from_millisecond(ms).is_ok().then_some(ms)
}
