use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{Fixture, NAME, body, found, refusal};
use crate::filter::Filter;
use crate::{Column, Definition, Fault, VectorType};

const WORDS: [&str; 4] = ["en", "en-GB", "o'clock", "é"];

/// `None` where the attribute is absent, or has another type.
struct Row {
    year: Option<i64>,
    tenths: Option<i64>,
    lang: Option<&'static str>,
}

/// A filter in both its forms, with the rows that it should match.
struct Case {
    tree: Value,
    clause: String,
    matches: Vec<bool>,
}

#[tokio::test]
async fn both_forms_agree_with_an_oracle() {
    let (mut rng, fixture) = (Rng::with_seed(1), Fixture::new("vector", 2, "l2").await);
    let mut maybe = |low, high| (rng.u8(..4) > 0).then(|| rng.i64(low..high));
    let rows: Vec<_> = (0..60)
        .map(|_| Row {
            year: maybe(-3, 4),
            tenths: maybe(-20, 20),
            lang: maybe(0, 4).map(|at| WORDS[at as usize]),
        })
        .collect();
    let entities = rows.iter().enumerate().map(|(n, row)| {
        let mut attributes = json!({ "year": row.year.map_or(json!("unknown"), Value::from) });
        row.tenths.iter().for_each(|tenths| attributes["price"] = decimal(*tenths).into());
        row.lang.iter().for_each(|lang| attributes["lang"] = (*lang).into());
        json!({ "id": n.to_string(), "vector": [n, 0], "attributes": attributes })
    });
    fixture.upsert(entities.collect()).await.unwrap();

    for _ in 0..200 {
        let Case { tree, clause, matches } = case(&mut rng, &rows, 3);
        let wanted: Vec<_> =
            (0..rows.len()).filter(|n| matches[*n]).map(|n| (n.to_string(), n as f32)).collect();
        let search = json!({ "vector": [0, 0], "k": 7, "filter": tree });
        assert_eq!(found(&fixture.memory, search).await, wanted[..wanted.len().min(7)], "{tree}");
        let counted = fixture.memory.count(NAME.into(), body(json!({ "where": clause }))).await;
        assert_eq!(counted.unwrap().count, wanted.len() as u64, "{clause}");
    }
}

#[tokio::test]
async fn a_bare_number_goes_by_value_whatever_type_is_declared() {
    let fixture = Fixture::new("vector", 2, "l2").await;
    let prices = [json!(4.5), json!({ "type": "i32", "value": 5 }), json!([1, 7])];
    let entity = |(n, price)| json!({ "id": format!("{n}"), "vector": [0, 0], "attributes": { "price": price } });
    fixture.upsert(prices.into_iter().enumerate().map(entity).collect()).await.unwrap();
    for (clause, count) in
        [("price > 4", 3), ("price = 5.0", 1), ("price = '5'", 1), ("price > dec(4)", 2)]
    {
        let counted = fixture.memory.count(NAME.into(), body(json!({ "where": clause }))).await;
        assert_eq!(counted.unwrap().count, count, "{clause}");
    }
}

#[test]
fn a_clause_reads_as_models_write_it() {
    let same = |one, other| assert_eq!(read(one).unwrap(), read(other).unwrap(), "{one}");
    same("a = 1 or b = 2 And not c = 3", "a = 1.0 OR (b = 2 AND (NOT c = 3))");
    same("lang == \"en\" -- comment\n AND x<>4.50", "lang = str('en') AND x != 4.5");
    same("lang = en AND price BETWEEN 1 AND 2.5", "lang = 'en' AND price BETWEEN '1' AND 25e-1");
    same("n BETWEEN u64(1) AND 7.5", "n BETWEEN u64(1) AND u64(7)");
    same("list = list", "list = 'list'");
}

#[test]
fn a_broken_clause_gives_its_position() {
    let (deep, wide) = ("(".repeat(5000), vec!["a=1"; 257].join(" OR "));
    for (clause, position) in [
        ("", 0),
        ("year >=", 7),
        ("year >= 1 ORDER BY year", 10),
        ("year ~ 1", 5),
        ("(a = 1", 6),
        ("a = 'open", 4),
        ("a = 0.0000000000000000001", 4),
        ("a BETWEEN 1 AND 'b'", 16),
        ("a = 1 AND AND", 10),
        ("a = bytes('AA==')", 16),
        (&deep, 16),
        (&wide, 256 * 7),
    ] {
        assert_eq!(
            refusal(read(clause), "position"),
            (Fault::InvalidFilter, position.into()),
            "{clause}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_text_is_a_filter_or_has_a_position(clause in "(a|é|1|e|list|\\.|-|'|\\(|\\)|=| |NOT|AND|dec|BETWEEN|EXISTS|\\$key){0,12}") {
        if let Err(error) = read(&clause) {
            prop_assert!(clause.is_char_boundary(error.details["position"].as_u64().unwrap() as usize));
        }
    }
}

fn read(clause: &str) -> sovr_core::Result<Option<Filter>> {
    let column = Column { kind: VectorType::Vector, dimensions: 2 };
    let attributes = [("price".to_owned(), crate::AttributeType::Dec)].into();
    Filter::read(
        None,
        Some(clause),
        &Definition { attributes, ..Definition::new(NAME, column, "l2") },
    )
}

fn decimal(tenths: i64) -> String {
    format!("{:.1}", tenths as f64 / 10.0)
}

fn case(rng: &mut Rng, rows: &[Row], depth: u8) -> Case {
    type Holds = fn(&i64, &i64) -> bool;
    let comparisons: [(&str, &str, Holds); 6] = [
        ("eq", "=", i64::eq),
        ("ne", "!=", i64::ne),
        ("lt", "<", i64::lt),
        ("lte", "<=", i64::le),
        ("gt", ">", i64::gt),
        ("gte", ">=", i64::ge),
    ];
    let (name, symbol, holds) = comparisons[rng.usize(..6)];
    let (n, word) = (rng.i64(-3..4), WORDS[rng.usize(..4)]);
    let leaf = |tree, clause, test: &dyn Fn(&Row) -> bool| Case {
        tree,
        clause,
        matches: rows.iter().map(test).collect(),
    };
    match rng.u8(..if depth == 0 { 6 } else { 12 }) {
        0 => leaf(json!({ name: { "year": n } }), format!("year {symbol} {n}"), &|row| {
            row.year.is_some_and(|year| holds(&year, &n))
        }),
        1 => leaf(
            json!({ name: { "price": decimal(n * 5) } }),
            format!("price{symbol}{}", decimal(n * 5)),
            &|row| row.tenths.is_some_and(|tenths| holds(&tenths, &(n * 5))),
        ),
        2 => leaf(
            json!({ "between": { "price": [n, 1] } }),
            format!("price BETWEEN {n} AND 1"),
            &|row| row.tenths.is_some_and(|tenths| (n * 10..=10).contains(&tenths)),
        ),
        3 => leaf(
            json!({ "startswith": { "lang": word } }),
            format!("lang STARTSWITH '{}'", word.replace('\'', "''")),
            &|row| row.lang.is_some_and(|lang| lang.starts_with(word)),
        ),
        4 => {
            leaf(json!({ "exists": "lang" }), "EXISTS(lang)".to_owned(), &|row| row.lang.is_some())
        }
        5 => {
            leaf(json!({ "typeof": { "year": "str" } }), "TYPEOF(year) = STR".to_owned(), &|row| {
                row.year.is_none()
            })
        }
        6 | 7 => {
            let Case { tree, clause, matches } = case(rng, rows, depth - 1);
            Case {
                tree: json!({ "not": tree }),
                clause: format!("NOT ({clause})"),
                matches: matches.iter().map(|is| !is).collect(),
            }
        }
        _ => {
            let (a, b, both) = (case(rng, rows, depth - 1), case(rng, rows, depth - 1), rng.bool());
            let joint = if both { "and" } else { "or" };
            let matches = a
                .matches
                .iter()
                .zip(&b.matches)
                .map(|(a, b)| if both { a & b } else { a | b })
                .collect();
            Case {
                tree: json!({ joint: [a.tree, b.tree] }),
                clause: format!("({}) {joint} ({})", a.clause, b.clause),
                matches,
            }
        }
    }
}
