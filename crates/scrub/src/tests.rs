use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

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

/// In pieces of these sizes, in turn.
fn streamed(scrubber: &Scrubber, mut said: &[u8], sizes: &[usize]) -> Vec<u8> {
    let (mut stream, mut shown, mut sizes) = (scrubber.stream(), Vec::new(), sizes.iter().cycle());
    while let Some(piece) =
        said.split_off(..said.len().min(*sizes.next().unwrap())).filter(|it| !it.is_empty())
    {
        shown.extend(stream.push(scrubber, piece).unwrap());
    }
    [shown, stream.finish(scrubber)].concat()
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
    fn a_password_goes_from_any_value_that_holds_it(password in "[a-z][ -~é]{6,20}[a-z]") {
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
        let quoted = password.replace('\\', r"\\").replace('\'', r"\'");
        for value in [
            format!("postgres://app:{password}@db/shop"),
            format!("amqp://app:{encoded}@db:5672/"),
            format!("https://db/?a=1&token={encoded}#top"),
            format!("host=db password='{quoted}' port=1"),
            format!("app:{password}"),
            serde_json::json!({ "a": [{ "b": password }] }).to_string(),
        ] {
            let scrubber = Scrubber::new([&value]);
            prop_assert_eq!(scrubber.scrub(format!("« {password} »")), "« [REDACTED] »", "{}", value);
        }
    }

    #[test]
    fn the_parts_of_any_value_stay_in_proportion_to_it(
        pieces in r#"(://|[:@/?=&;,'"{}\\ \né%]|key|host|-----BEGIN|-----|YTpiYTpi){1,12}"#,
    ) {
        let (value, mut parts) = (pieces.repeat(50), Parts::default());
        parts.search(&value);
        prop_assert!(parts.iter().map(str::len).sum::<usize>() <= 20 * value.len());
    }

    #[test]
    fn the_quick_look_misses_nothing_that_the_exact_search_finds(
        secret in "[a-zA-Z0-9_-]{12,30}", form in 0..3_usize, lead in 0..200_usize,
        gaps in vec(r"(| |\n|\\n|%0a|\\\\t)", 1..5), inner in vec(0..4_u8, 1..9), outer in vec(0..4_u8, 1..9),
        layers in 0..3_usize,
    ) {
        let scrubber = Scrubber::new([&secret]);
        let text = [secret.clone(), hex::encode(&secret), STANDARD.encode(&secret)][form].clone();
        let spaced = String::from_iter(text.chars().zip(gaps.iter().cycle()).map(|(c, gap)| format!("{c}{gap}")));
        let text = [spaced, escaped(&text, &inner), escaped(&escaped(&text, &inner), &outer)][layers].clone();
        let said = format!("{}{text}.", ".".repeat(lead));
        let found = scrubber.find(said.as_bytes(), ESCAPE_LAYERS);
        prop_assert!(!found.is_empty());
        let Some(anchors) = scrubber.needles.anchors() else { return Ok(()) };
        let near = anchors.stretches(said.as_bytes(), 0);
        prop_assert!(found.iter().all(|span| near.iter().any(|it| it.start < span.end && span.start < it.end)), "{}", said);
    }

    #[test]
    fn a_stream_loses_the_value_and_nothing_else_however_it_is_cut(
        secret in "[a-z][!-~é𝄞]{8,30}[a-z]", inner in vec(0..4_u8, 1..9), outer in vec(0..4_u8, 1..9),
        around in r"[%\\&#;u0-9 \n]{0,20}", sizes in vec(1..40_usize, 1..5),
    ) {
        let (scrubber, once) = (Scrubber::new([&secret]), escaped(&secret, &inner));
        for text in [escaped(&once, &outer), once, hex::encode(&secret), secret] {
            let said = format!("{around}«{text}»{around}");
            prop_assert_eq!(streamed(&scrubber, said.as_bytes(), &sizes), format!("{around}«[REDACTED]»{around}").into_bytes());
        }
    }

    #[test]
    fn a_stream_without_the_value_passes_byte_for_byte(
        pieces in vec(prop_oneof![vec(any::<u8>(), 0..3000), (0..SECRET.len()).prop_map(|len| format!("{}.", &SECRET[..len]).into_bytes())], 0..6),
        sizes in vec(1..4000_usize, 1..5),
    ) {
        let said = pieces.concat();
        prop_assert!(streamed(&Scrubber::new([SECRET]), &said, &sizes) == said);
    }

    #[test]
    fn no_event_or_line_is_held_back(text in r"[ -~]{0,30}", begun in 0..SECRET.len()) {
        let scrubber = Scrubber::new([SECRET]);
        let mut stream = scrubber.stream();
        for said in [
            format!("data: {text}{}\n\n", &SECRET[..begun]),
            format!("data: {text}{}\r\n\r\n", &SECRET[..begun]),
            format!("{text}.{}\n", &SECRET[..begun.min(3)]),
            format!("{text}.{SECRET}\n"),
        ] {
            prop_assert_eq!(stream.push(&scrubber, said.as_bytes()).unwrap(), said.replace(SECRET, "[REDACTED]").into_bytes());
        }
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
fn the_quick_look_rules_out_nearly_all_of_a_binary_file() {
    let mut bytes = vec![0; 4 << 20];
    TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]).fill_bytes(&mut bytes);
    let left: usize = Scrubber::new([SECRET]).worth_searching(&bytes).iter().map(Range::len).sum();
    assert!(left < bytes.len() / 50, "{left}");
}

#[test]
fn a_begun_value_waits_while_an_escape_inside_another_is_open() {
    let said = br"<a\\\u00750030-hush-77>";
    assert_eq!(streamed(&Scrubber::new(["a0-hush-77"]), said, &[1]), b"<[REDACTED]>");
}

#[test]
fn a_reply_whose_length_is_promised_keeps_it() {
    let scrubber = Scrubber::new([SECRET]).keeping_length();
    let shown = streamed(&scrubber, format!("<{SECRET}>").as_bytes(), &[5]);
    assert_eq!(shown, format!("<{}>", "*".repeat(SECRET.len())).into_bytes());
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

/// Each is a value, the parts of it that must go, and text that must stay.
#[test]
fn the_secret_parts_of_a_value_go_and_the_rest_stays() {
    let account = r#"{"type":"service_account","project_id":"acme-prod","pin":4821,
        "db":{"host":"db.example.com","url":"mysql://u:n3sted-pw@h/d"},"extra":["in-a-list"],
        "private_key":"-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nBKcwgg==\n-----END KEY-----\n"}"#;
    let in_account = "4821 n3sted-pw in-a-list MIIEvQIBADANBgkqhkiG9w0BAQEFAASC BKcwgg==";
    let (encoded, kept) = (STANDARD.encode(account), "service_account acme-prod db.example.com");
    for (value, gone, kept) in [
        (account, in_account, kept),
        (&encoded, in_account, kept),
        (
            "postgres://app:Zx81%hunter-Qp44@db.example.com/shop",
            "Zx81%hunter-Qp44",
            "app db.example.com shop",
        ),
        (
            "postgres://app:p%40ss%2Fword@db/shop?sslmode=require",
            "p@ss/word p%40ss%2Fword",
            "require",
        ),
        ("postgres://app:Zx81/hunter@Qp44@db/shop", "Zx81 hunter Qp44", "app"),
        ("redis://:cat@localhost:6379/0", "cat", "category localhost 6379"),
        (
            "https://ghp_0123456789abcdef@github.com/acme/web",
            "ghp_0123456789abcdef",
            "github.com acme",
        ),
        ("https://a.example:8443/v1?api_key=k%2B1&page=2&to=a@b", "k+1", "a.example 8443 page 2"),
        (
            "https://hooks.example/services/T01/Xq3ZlongWebhookKey77",
            "Xq3ZlongWebhookKey77",
            "services",
        ),
        ("jdbc:sqlserver://db:1433;user=sa;password=hush-77", "hush-77", "sa 1433"),
        (r"host=db user=app password='it\'s-x' dbname=shop", "it's-x", "db app shop"),
        ("host=db password=Zx81 hunter dbname=shop", "Zx81 hunter", "db shop"),
        ("Server=db;User Id=sa;Pwd={a;b}}c};AccountKey=YWJj/2Rl==", "a;b}c YWJj/2Rl==", "db sa"),
        ("cache.example:6380,password=hush-77,ssl=True", "hush-77", "True"),
        ("c2VjcmV0/key+Zq7w==", "c2VjcmV0/key+Zq7w", "= key"),
        ("{\"host\":\"db\",\"note\":\"a\nb\",\"secret\":\"hush-77\"}", "hush-77", "db"),
        (r#"{"db":"app:hush-77@tcp(db)/shop"}"#, "hush-77", "shop"),
        ("jdbc:mysql://db/shop?allowPublicKeyRetrieval=true&password=hush", "hush", "true"),
        ("ann:hush-77", "hush-77", "ann"),
        ("app:hush-77@tcp(db:3306)/shop", "hush-77", "3306 shop"),
        ("db.example.com:5432", "db.example.com:5432", "5432"),
        ("Basic YW5uOmh1c2gtNzc=", "YW5uOmh1c2gtNzc= hush-77", "Basic ann"),
        (
            "[default]\nregion = eu-west-1\naws_secret_access_key = wJalr/K7",
            "wJalr/K7",
            "eu-west-1",
        ),
        ("user: ann\npassword: hush-77", "hush-77", "ann"),
        (
            r"-----BEGIN KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0B\n-----END KEY-----",
            "MIIEvQIBADANBgkq hkiG9w0B",
            "KEY",
        ),
    ] {
        let scrubber = Scrubber::new([value]);
        for part in gone.split(' ') {
            assert_eq!(scrubber.scrub(format!("<{part}>")), "<[REDACTED]>", "{part} in {value}");
        }
        for word in kept.split(' ') {
            assert_eq!(scrubber.scrub(word), word, "{value}");
        }
    }
}

#[test]
fn a_field_that_was_not_sent_is_not_replaced_inside_other_words() {
    let fields =
        r#"{"login_name": "anne", "region": "eu", "password": "hush-77", "more": {"key": "k9"}}"#;
    let scrubber = Scrubber::of(
        ["hush-77"],
        &serde_json::from_str::<serde_json::Map<_, _>>(fields).unwrap(),
        false,
    );
    assert_eq!(
        scrubber.scrub("anne, channel, eu, queue, xhush-77, k9"),
        "[REDACTED], channel, [REDACTED], queue, x[REDACTED], [REDACTED]"
    );
}

#[test]
fn a_large_value_with_a_thousand_parts_loses_each() {
    let keys = Vec::from_iter((0..1000_u64).map(|n| format!("key-{:x}", (n + 1) * 0x9e37_79b9)));
    let scrubber = Scrubber::new([serde_json::to_string(&keys).unwrap()]);
    assert_eq!(scrubber.scrub(keys.join(" | ")), vec!["[REDACTED]"; 1000].join(" | "));
}

#[test]
fn output_that_was_cut_off_keeps_its_lines_up_to_a_begun_secret() {
    let scrubber = Scrubber::new([SECRET]);
    let wrapped = format!("{}\n{}", &hex::encode(SECRET)[..16], &hex::encode(SECRET)[16..32]);
    for unfinished in ["", "sk-li", "token: sk-live_9f\n", &wrapped] {
        assert_eq!(scrubber.safe_length(format!("one\ntwo\n{unfinished}").as_bytes()), 8);
    }
}
