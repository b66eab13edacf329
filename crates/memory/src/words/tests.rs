use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::ranking::TextQuery;

fn index_of(texts: &[&str]) -> WordIndex {
    let mut index = WordIndex::default();
    texts.iter().for_each(|text| index.push(Some((&Record::default(), text))));
    index
}

/// The texts that match, best first.
fn found<'a>(texts: &[&'a str], query: &str) -> Vec<&'a str> {
    let matches = index_of(texts).matches(&TextQuery::new(query, &[], None));
    let mut entries = Vec::from_iter(matches.within(None));
    entries.sort_by(|a, b| b.1.rank().total_cmp(&a.1.rank()));
    entries.into_iter().map(|(at, _)| texts[at as usize]).collect()
}

#[test]
fn a_word_is_found_in_its_other_forms_and_scripts() {
    let pairs = [
        ("She was running late", "runs"),
        ("Le Café est fermé", "cafe"),
        ("Die Straße ist lang", "STRASSE"),
        ("Talossani on sauna", "talossa"),
        ("Мы читали книги", "книга"),
        ("明天在北京开会", "北京的会议"),
        ("パスワードを変更", "パスワード"),
        ("서울에서 만나요", "서울"),
        ("แมวกินปลาทุกวัน", "ปลา"),
        ("ＡＢＣ１２３", "abc123"),
        ("call parseHTTPHeader here", "http header"),
        ("the retry_after field", "retry"),
    ];
    let texts = pairs.map(|(text, _)| text);
    for (text, query) in pairs {
        assert_eq!(found(&texts, query), [text], "{query}");
    }
}

#[test]
fn an_identifier_comes_before_its_near_misses() {
    for (query, right, near) in [
        (
            "What happened with #1611?",
            "Closed PR#1611 today, after a long wait",
            "What happened: 1611 rows",
        ),
        ("3fa9c2d", "Reverted 3fa9c2d81b7e4406a1c0ffee", "3fa9c2e 3fa9c2"),
        ("3fa9c2d81b7e4406a1c0ffee", "Reverted 3fa9c2d.", "3fa9c2e81b7e4406a1c0ffee"),
        ("who owns OPS-12", "It is in (ops-12), as far as anyone knows", "ops owns 12 and OPS-123"),
        ("parse_config", "Config::parse_config() is slow", "parse_config_file: parse config"),
        ("getUser", "Renamed api.getUser to something else", "getUsers: get user"),
        ("src/view.rs", "See crates/a/src/view.rs:42 for this", "src tests/view.rs"),
        ("1.2.3", "Released v1.2.3 on a Friday", "1.2.30 and 3.2.1"),
    ] {
        assert_eq!(found(&[near, right, "filler"], query)[0], right, "{query}");
    }
}

#[test]
fn everyday_spellings_are_no_identifiers() {
    let terms = query_terms("the well-known and/or 20th item, e.g. 5kg in the 1990s", &[]);
    assert!(terms.iter().all(|term| term.identifier == 0.0 && term.text != "the"), "{terms:?}");
    assert_eq!(found(&["to be or not", "IT helpdesk", "it is"], "to be"), ["to be or not"]);
}

#[test]
fn a_removed_entry_counts_for_nothing() {
    let (mut index, fresh) = (index_of(&["red fox", "red red hen"]), index_of(&["red fox"]));
    index.remove(1);
    let query = TextQuery::new("red hen", &[], None);
    assert_eq!(index.matches(&query).within(None).count(), 1);
    assert_eq!(index.matches(&query).of(0).bm25, fresh.matches(&query).of(0).bm25);
    assert_eq!(
        (index.with_text(" red fox\n").count(), index.with_text("red red hen").count()),
        (1, 0)
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::with_cases(256)
    })]

    #[test]
    fn terms_are_few_and_point_into_their_text(text in "([aZ9#_./é語กй \u{301}\0-]|\\PC){0,200}") {
        let mut terms = Vec::new();
        Analyzer::default().each(&text, &mut |term| {
            terms.push((term.text.to_owned(), text[term.offset..].starts_with(term.source)));
        });
        prop_assert!(terms.len() <= 4 * text.len());
        prop_assert!(terms.iter().all(|(term, is_placed)| *is_placed && !term.contains('\0')));
        prop_assert_eq!(found(&[&text], &text).is_empty(), terms.is_empty());
    }
}
