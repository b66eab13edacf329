use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Period, named, parse};

const WORDS: &str = "in|on|the|of|last|this|next|past|before|after|since|between|and|from|to|ago|a|few|\
    early|mid|end|first|half|May|may|Feb|winter|Q4|Friday|weekend|week|days|years|hours|yesterday|night|\
    0|8|29|31st|999999|2023|9999|0000|2023-05-08|5/8/2023|1:56|pm|T|Z|\\+02:00|é|İ|五|年|月|'s|-|/|\\.|,|\\(|\\)";

/// A Wednesday, in a zone with summer time.
fn now() -> ZonedDateTime {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    jiff::civil::date(2024, 3, 13).at(15, 30, 0, 0).to_zoned_datetime(zone).unwrap()
}

/// In local time: an instant alone, or both ends.
fn shown(period: Period) -> String {
    let local = |at| match Timestamp::from_millisecond(at) {
        Ok(at) => now().time_zone().to_datetime(at).to_string().replace("T00:00:00", ""),
        Err(_) => String::new(),
    };
    match period == Period::instant(period.start) {
        true => local(period.start),
        false => format!("{}..{}", local(period.start), local(period.end)),
    }
}

/// With notes from April 2022 until now.
fn found(question: &str) -> String {
    let earliest = parse("2022-04-01", &now()).unwrap().start;
    let all = named(question, &now(), earliest, now().timestamp().as_millisecond());
    Vec::from_iter(all.into_iter().map(|each| shown(each.period))).join(" ")
}

#[test]
fn an_argument_is_read_as_people_and_programs_write_it() {
    let table = [
        (
            "2023-05-08..2023-05-09",
            "2023-05-08|2023/05/08|2023-5-8|20230508|8 May 2023|May 8th, 2023|08.05.2023|8.5.2023|\
             Monday, the 8th of May 2023|8-May-2023|2023-May-08|2023年5月8日| may 8 |on 8 May",
        ),
        (
            "2023-05-08T13:56:00",
            "2023-05-08T11:56:00Z|2023-05-08t13:56|2023-05-08 13:56:00|2023-05-08 11:56 UTC|\
             2023-05-08T06:56:00-05:00|2023-05-08 17:26:00 +0530|2023/05/08 11:56Z|20230508T115600Z|\
             Mon, 08 May 2023 11:56:00 GMT|1:56 pm on 8 May, 2023|May 8, 2023 at 1:56PM|\
             8 May 2023, 7:56 a.m. EDT|Mon May  8 11:56:00 UTC 2023|1683546960|1683546960000|\
             Mon May 08 2023 14:56:00 GMT+0300 (Eastern European Summer Time)|20230508135600|\
             20230508T135600|2023/05/08 (Mon) 13:56",
        ),
        ("2023-05-08T13:56:00.25", "1683546960.25|2023-05-08 13:56:00.250999"),
        ("2023-05-13..2023-05-14", "5/13/2023|13/5/2023|13-05-2023"),
        ("2023-05-05..2023-05-06", "5/5/2023"),
        ("2023-05-01..2023-06-01", "2023-05|May|May 2023|05/2023|202305|last May"),
        ("2024-03-01..2024-04-01", "march|this month"),
        ("2023-01-01..2024-01-01", "2023|last year"),
        ("2024-03-13T15:30:00", "now|NOW|3:30 pm"),
        ("2024-03-13..2024-03-14", "today|Wednesday"),
        ("2024-03-12..2024-03-13", "yesterday|last Tuesday|a day ago"),
        ("2024-03-12T12:00:00", "yesterday at noon|12pm yesterday"),
        ("2024-03-04..2024-03-11", "last week"),
        ("2024-03-10..2024-03-11", "3 days ago|three days ago"),
        ("2024-03-06T15:30:00", "7d|1w|-7d|now-168h|7 days"),
        ("2024-03-13T13:30:00", "2 hours ago|120m"),
        ("2024-03-15T15:30:00", "in 2 days"),
        ("2024-02-29..2024-03-01", "29 Feb"),
        ("1970-01-01T01:00:00", "0"),
    ];
    for (wanted, texts) in table {
        for text in texts.split('|') {
            assert_eq!(parse(text, &now()).map(shown).as_deref(), Ok(wanted), "{text}");
        }
    }
    assert_eq!(parse("9999-12-31", &now()).unwrap().end, i64::MAX);
    let short_day = parse("2024-03-31", &now()).unwrap();
    assert_eq!(short_day.end - short_day.start, 23 * 3_600_000);
}

#[test]
fn an_argument_that_is_no_date_is_refused() {
    let texts = "|soon|7|2023-02-29|31 April 2023|2023-13|20231345|2023-05-08 25:00|13 pm|8 May 2023 or so|\
        1683546960000000000|2023-05-08 13:56 XYZ|UTC|5/13/23";
    for text in texts.split('|') {
        assert!(parse(text, &now()).unwrap_err().contains("is not a date"), "{text}");
    }
    assert!(parse("5/8/2023", &now()).unwrap_err().contains("ambiguous"));
    assert!(parse("May 2023 13:56", &now()).unwrap_err().contains("no day"));
}

#[test]
fn a_question_names_its_periods() {
    for (question, wanted) in [
        ("What did I buy in May?", "2023-05-01..2023-06-01 2022-05-01..2022-06-01"),
        ("what did i buy in may", "2023-05-01..2023-06-01 2022-05-01..2022-06-01"),
        ("the October meeting", "2023-10-01..2023-11-01 2022-10-01..2022-11-01"),
        ("Who rang on Feb. 29th?", "2024-02-29..2024-03-01"),
        ("the June invoice", "2023-06-01..2023-07-01 2022-06-01..2022-07-01"),
        ("notes from March", "2024-03-01..2024-04-01 2023-03-01..2023-04-01"),
        (
            "in March and April",
            "2024-03-01..2024-04-01 2023-03-01..2023-04-01 2023-04-01..2023-05-01 2022-04-01..2022-05-01",
        ),
        ("as of 2022", "2022-01-01..2023-01-01"),
        ("2023年5月做了什么", "2023-05-01..2023-06-01"),
        ("May 2023 invoices", "2023-05-01..2023-06-01"),
        ("in May of last year", "2023-05-01..2023-06-01"),
        ("Who rang on 8 May 2023 at 2 pm?", "2023-05-08..2023-05-09"),
        ("Was geschah am 08.05.2023?", "2023-05-08..2023-05-09"),
        ("我在2023-05-08做了什么", "2023-05-08..2023-05-09"),
        ("the alert of 2023-05-08T11:56:00Z", "2023-05-08..2023-05-09"),
        ("on 5/8/2023", "2023-05-08..2023-05-09 2023-08-05..2023-08-06"),
        ("Where was June in 2022?", "2022-01-01..2023-01-01"),
        ("in 2021 or in 2022", "2021-01-01..2022-01-01 2022-01-01..2023-01-01"),
        ("last week's notes", "2024-03-04..2024-03-13T15:30:00.001"),
        ("What was April doing last month?", "2024-02-01..2024-03-01"),
        ("this morning", "2024-03-13..2024-03-13T12:00:00"),
        ("last night", "2024-03-12T17:00:00..2024-03-13T06:00:00"),
        ("yesterday", "2024-03-12..2024-03-13"),
        ("the day before yesterday", "2024-03-11..2024-03-12"),
        ("last Tuesday", "2024-03-12..2024-03-13"),
        ("last Wednesday", "2024-03-06..2024-03-07"),
        ("on Tuesday last week", "2024-03-05..2024-03-06"),
        ("last weekend", "2024-03-09..2024-03-11"),
        ("two months ago", "2023-12-29T03:30:00..2024-02-01"),
        ("twenty five days ago", "2024-02-17..2024-02-18"),
        ("twenty-five days ago", "2024-02-17..2024-02-18"),
        ("half an hour ago", "2024-03-13T14:45:00..2024-03-13T15:15:00"),
        ("a few days ago", "2024-03-07..2024-03-12"),
        ("in the past 10 days", "2024-03-03..2024-03-13T15:30:00.001"),
        ("last summer", "2023-06-01..2023-09-01"),
        ("this winter", "2023-12-01..2024-03-01"),
        ("in the summer of 2022", "2022-06-01..2022-09-01"),
        ("Q2 2023", "2023-04-01..2023-07-01"),
        ("early June 2023", "2023-06-01..2023-06-11"),
        ("mid-June", "2023-06-11..2023-06-21 2022-06-11..2022-06-21"),
        ("at the end of June 2023", "2023-06-21..2023-07-01"),
        ("the first week of May 2023", "2023-05-01..2023-05-08"),
        ("in the last week of May 2023", "2023-05-25..2023-06-01"),
        ("the second weekend of May 2023", "2023-05-13..2023-05-15"),
        ("between May and July", "2023-05-01..2023-08-01 2022-05-01..2022-08-01"),
        ("from November to February 2023", "2022-11-01..2023-03-01"),
        ("between December and January", "2023-12-01..2024-02-01 2022-12-01..2023-02-01"),
        ("between 8 and 10 May 2023", "2023-05-08..2023-05-11"),
        ("May 8-10, 2023", "2023-05-08..2023-05-11"),
        ("in 2020-2022", "2020-01-01..2023-01-01"),
        ("before 2023", "..2023-01-01"),
        ("after 8 May 2023", "2023-05-09.."),
        ("What changed since May?", "2023-05-01.."),
        ("since last week", "2024-03-04.."),
        ("the week before 8 May 2023", "2023-05-01..2023-05-08"),
        ("the Friday before 8 May 2023", "2023-05-05..2023-05-06"),
        ("two days after May 8, 2023", "2023-05-10..2023-05-11"),
        ("the week of 10 May 2023", "2023-05-08..2023-05-15"),
    ] {
        assert_eq!(found(question), wanted, "{question}");
    }
}

#[test]
fn verbs_names_and_numbers_are_not_dates() {
    let questions = "May I see what this may mean?|The log in may fail|The top 5 may change|\
        this may or may not work|Did they march 5 miles?|the protest march|the March on Rome|What did April tell June?|\
        a letter from April|in June's car|after April left|Who confided in June?|I owe May 20 dollars|\
        Jan said so|port 2020|listens on 2020|move the port from 2020 to 2022|#2023|in #2023|ticket 2023|\
        ABC-2023|CVE-2023-12-01|invoice 2023-05|version 2023-06-01|v2023.05.08|2023.5.8|in 2023.1|\
        1.2.2023|10.10.20.23|in 2000 words|after 2000 ms|in 2048|written in Spring|in the fall of Rome|\
        her last day|the last week of the trip|the next morning|on Tuesdays|a score of 8-10|en mayúsculas";
    for question in questions.split('|') {
        assert_eq!(found(question), "", "{question}");
    }
}

#[test]
fn a_phrase_has_its_place_and_at_most_twenty_years() {
    let question = "Café plans in early May, please";
    let all = named(question, &now(), i64::MIN, now().timestamp().as_millisecond());
    assert_eq!((all.len(), &question[all[0].span.clone()]), (20, "in early May"));
    assert!(all.is_sorted_by(|a, b| a.period.start > b.period.start));
    assert!(named(question, &now(), i64::MAX, i64::MIN).is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

    #[test]
    fn any_text_gives_periods_that_run_forwards(
        text in proptest::string::string_regex(&format!("(({WORDS})( | | |)){{0,9}}|\\PC{{0,20}}")).unwrap(),
        earliest in prop_oneof![Just(i64::MIN), Just(0), any::<i64>()],
        latest in prop_oneof![Just(i64::MAX), Just(1_700_000_000_000), any::<i64>()],
    ) {
        if let Ok(period) = parse(&text, &now()) {
            prop_assert!(period.start < period.end);
        }
        for each in named(&text, &now(), earliest, latest) {
            prop_assert!(each.period.start < each.period.end);
            prop_assert!(text.get(each.span).is_some_and(|phrase| !phrase.is_empty()));
        }
    }

    #[test]
    fn a_time_comes_back_from_each_of_its_forms(minute in 2_000_000..60_000_000_i64) {
        let at = Timestamp::from_second(minute * 60).unwrap().to_zoned_datetime(now().time_zone().clone());
        for form in ["%FT%T%:z", "%a, %d %b %Y %T %z", "%-I:%M %P %Z on %-d %B, %Y", "%d.%m.%Y %R %z", "%s"] {
            let text = at.strftime(form).to_string();
            prop_assert_eq!(parse(&text, &now()), Ok(Period::instant(minute * 60_000)), "{}", text);
        }
    }
}
