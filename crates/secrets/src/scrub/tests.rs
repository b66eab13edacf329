use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SECRET: &str = "sk-live_9f/Q+x7Zr2~Kp";

/// Each character as itself, or in the escape that its choice picks.
fn escaped(text: &str, choices: &[u8]) -> String {
    let escape = |(c, choice): (char, &u8)| match choice {
        0 if !"%\\&".contains(c) => c.to_string(),
        1 if "\"/\\".contains(c) => format!("\\{c}"),
        0 | 1 => c.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect(),
        2 => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
        _ => format!("&#{};", u32::from(c)),
    };
    text.chars().zip(choices.iter().cycle()).map(escape).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_mix_of_escapes_in_two_layers_is_found(
        secret in "[a-z][ -~é𝄞]{8,30}[a-z]", inner in vec(0..4_u8, 1..9), outer in vec(0..4_u8, 1..9),
    ) {
        let (scrubber, once) = (Scrubber::new([&secret]), escaped(&secret, &inner));
        for text in [escaped(&once, &outer), once, escaped(&hex::encode_upper(&secret), &outer), secret] {
            prop_assert_eq!(scrubber.scrub(format!("« {text} »")), "« [REDACTED] »");
        }
    }

    #[test]
    fn no_base64_character_that_depends_on_the_value_is_left(
        secret in "[!-~]{8,40}", before in vec(any::<u8>(), 0..7), after in vec(any::<u8>(), 0..7),
        choices in vec(0..4_u8, 1..9),
    ) {
        let scrubber = Scrubber::new([&secret]);
        let bytes = [&before, secret.as_bytes(), &after].concat();
        let (start, end) = (before.len() * 8 / 6, ((before.len() + secret.len()) * 8).div_ceil(6));
        for text in [STANDARD.encode(&bytes), URL_SAFE_NO_PAD.encode(&bytes)] {
            let clean = scrubber.scrub(&text);
            let (left, right) = clean.split_once("[REDACTED]").unwrap();
            prop_assert!(text[..start].starts_with(left) && text[end..].ends_with(right), "{}", clean);
            prop_assert!(scrubber.scrub(escaped(&text, &choices)).contains("[REDACTED]"));
        }
    }

    #[test]
    fn no_cut_leaves_a_part_of_a_value(lead in 0..50_usize, limit in 0..2500_usize) {
        let scrubber = Scrubber::new([SECRET]);
        let said = ".".repeat(lead) + &format!("{SECRET}.").repeat(300);
        let (clean, truncated) = scrubber.scrub_up_to(&said.as_bytes()[..limit + scrubber.margin()], limit);
        prop_assert!(truncated && clean.len() <= limit);
        prop_assert!(clean.chars().all(|c| ".[REDACTED]".contains(c)), "{}", clean);
    }

    #[test]
    fn other_text_is_left_as_it_is(text in r"([%\\&#;ux0-9a-fd ]|\\ud8|\PC){0,80}") {
        prop_assert_eq!(Scrubber::new([SECRET, "", " "]).scrub(&text), text);
    }
}

#[test]
fn a_value_is_found_wherever_a_window_of_a_binary_stream_ends() {
    let (scrubber, value) = (Scrubber::new([SECRET]), escaped(SECRET, &[1, 2]));
    for lead in [1, value.len() / 2, value.len()].map(|back| stream::WINDOW_BYTES - back) {
        let around = |middle: &str| [&vec![0xff; lead], middle.as_bytes(), &[0x80; 9000]].concat();
        let mut clean = Vec::new();
        let copied = scrubber.copy(&around(&value)[..], &mut clean, usize::MAX);
        assert_eq!((copied.redacted, copied.cut), (1, None));
        assert!(clean == around("[REDACTED]"), "{lead}");
    }
}

#[test]
fn a_stream_is_whole_at_its_limit_and_cut_one_byte_past_it() {
    for limit in [10, stream::WINDOW_BYTES, 2 * stream::WINDOW_BYTES] {
        for (size, cut) in [(limit, None), (limit + 1, Some(Cut::TooLong))] {
            let mut clean = Vec::new();
            let copied = Scrubber::default().copy(&vec![7; size][..], &mut clean, limit);
            assert_eq!((clean.len(), copied.cut), (limit, cut));
        }
    }
}

#[test]
fn values_are_found_as_common_programs_print_them() {
    let scrubber = Scrubber::new(["pass wörd&\"1", "line one\nline two\n", "7391"]);
    for text in [
        "pass+w%C3%B6rd%26%221",
        "pass wörd&amp;&quot;1",
        r#"pass w\u00c3\u00b6rd&\"1"#,
        "line one\r\nline two",
        r"line one\nline two",
        "bGluZSBvbmUK\nbGluZSB0d28K",
        "37 33 39 31",
        "7\x003\x009\x001",
    ] {
        assert_eq!(scrubber.scrub(format!("<{text}>")), "<[REDACTED]>", "{text}");
    }
}

#[test]
fn values_that_overlap_or_look_escaped_go_whole() {
    let scrubber = Scrubber::new(["abcdef", "defghi", r"50%41/\n"]);
    assert_eq!(
        scrubber.scrub(r"abcdefghi, 50%41\/\\n, 50%2541%2F\n"),
        "[REDACTED], [REDACTED], [REDACTED]"
    );
}

#[test]
fn long_lines_of_a_value_are_found_singly_and_behind_a_prefix() {
    let scrubber = Scrubber::new(["{\r\n  MIIEvQIBADANBgkq\r\n  hkiG9w0BAQEFAASCBKcw\r\n}"]);
    assert_eq!(
        scrubber.scrub("1: {\n2: MIIEvQIBADANBgkq\n3: hkiG9w0BAQEFAASCBKcw\n4: }"),
        "1: {\n2: [REDACTED]\n3: [REDACTED]\n4: }"
    );
    assert_eq!(scrubber.scrub("bad line 'MIIEvQIBADANBgkq'"), "bad line '[REDACTED]'");
}

#[test]
fn a_value_of_control_characters_alone_is_found() {
    let scrubber = Scrubber::new(["\u{1}\0\0"]);
    assert_eq!(scrubber.scrub("a\u{1}\0\0b %01%00%00 \0"), "a[REDACTED]b [REDACTED] \0");
}

#[test]
fn control_characters_at_the_edges_of_a_value_go_with_it() {
    assert_eq!(Scrubber::new(["\u{1}\u{2}z"]).scrub("k=%01%02z&"), "k=[REDACTED]&");
    assert_eq!(Scrubber::new(["\u{1} \u{2}"]).scrub("k=%01+%02&"), "k=[REDACTED]&");
}
