//! What a filter means, above all where SQL would mean something else.

use serde_json::{Value, json};

use super::{Backing, Fixture};
use crate::support::memory::ids;

on_every_backing! {
    a_filter_matches_the_same_entities_everywhere,
    bare_numbers_are_stored_and_compared_by_value,
    lists_and_long_strings_are_filtered_or_refused_by_the_chain,
}

fn a_filter_matches_the_same_entities_everywhere(backing: Backing) {
    let fixture = Fixture::plain(backing);
    let typed = |kind, value: &str| json!({ "type": kind, "value": value });
    let (huge, nearly) = ("9".repeat(77), "9".repeat(76) + "8");
    let address = format!("0x{}", "ab".repeat(20));
    let rows = [
        ("a", json!({ "n": -2, "word": "Zebra", "big": typed("u256", &huge), "tame": true })),
        ("b", json!({ "n": 9, "word": "apple", "big": typed("u256", &nearly), "tame": false })),
        ("c", json!({ "n": 10, "word": "a%_\\", "who": typed("addr", &address) })),
        ("d", json!({ "n": "10", "word": "o'clock", "x.y-z": 1 })),
        ("e", json!({ "n": typed("dec", "-2.5"), "word": "é" })),
        ("f", json!({ "n": typed("u64", "10"), "blob": typed("bytes", "AA==") })),
        ("g", json!({})),
    ];
    let written = fixture
        .write(rows.map(|(id, row)| json!({ "id": id, "vector": [1, 0], "attributes": row })));

    for (clause, wanted) in [
        ("n = 10", "cf"),
        ("n = i32(10)", "c"),
        ("n != 10", "abe"),
        ("n != i32(10)", "ab"),
        ("NOT n = 10", "abdeg"),
        ("NOT (n < 10 OR tame = true)", "cdfg"),
        ("n < 10 AND NOT tame = true", "be"),
        ("n BETWEEN -2 AND 9", "ab"),
        ("n BETWEEN 9 AND -2", ""),
        ("n = '10'", "d"),
        ("n >= u64(10)", "f"),
        ("n < dec(-2.4)", "e"),
        ("n > -2.25", "abcf"),
        ("NOT n > -2.25", "deg"),
        ("TYPEOF(n) = i32", "abc"),
        ("NOT TYPEOF(n) = i32", "defg"),
        ("EXISTS(blob) OR EXISTS(who)", "cf"),
        ("EXISTS(N)", ""),
        ("x.y-z = 1", "d"),
        ("tame < true", "b"),
        ("word < 'a'", "a"),
        ("word > 'z'", "e"),
        ("word = 'zebra'", ""),
        ("word = 'o''clock'", "d"),
        ("word STARTSWITH 'a'", "bc"),
        ("word STARTSWITH 'a%'", "c"),
        ("word STARTSWITH '_'", ""),
        ("word STARTSWITH ''", "abcde"),
        ("$expiresAt > 0", "abcdefg"),
        (&format!("big > u256({nearly})"), "a"),
        (&format!("who = addr(0x{})", "AB".repeat(20)), "c"),
        (&format!("$key = {}", written[1]["key"]), "b"),
        (&format!("$owner = {}", fixture.entity("a")["owner"]), "abcdefg"),
        (&format!("$creator = '{address}'"), ""),
    ] {
        assert_matches(&fixture, clause, wanted);
    }
    let tree = json!({ "and": [{ "exists": "word" }, { "not": { "lt": { "n": 10 } } }] });
    assert_eq!(fixture.post("count", json!({ "filter": tree })).ok()["count"], 2);
}

fn bare_numbers_are_stored_and_compared_by_value(backing: Backing) {
    let fixture = Fixture::plain(backing);
    let huge = "9".repeat(77);
    // As text, since a `Value` would round some.
    let numbers =
        ["0.8", "1", "1.000000000000000001", "1700000000000", "-3000000000", "2.02e3", &huge];
    let entities = Vec::from_iter(('a'..).zip(numbers).map(|(id, n)| {
        format!(r#"{{"id": "{id}", "vector": [1, 0], "attributes": {{"n": {n}}}}}"#)
    }));
    let post = |route: &str, body: String| {
        fixture.rest.send("POST", &format!("/v1/collections/things/{route}"), &[], body).ok()
    };
    post("entities", format!(r#"{{"wait": "indexed", "entities": [{}]}}"#, entities.join(",")));
    assert_eq!(fixture.entity("a")["attributes"]["n"], json!({ "type": "dec", "value": "0.8" }));
    assert_eq!(fixture.entity("c")["attributes"]["n"]["value"], numbers[2]);

    for (operator, symbol, number, wanted) in [
        ("lt", "<", "1", "ae"),
        ("lte", "<=", "1", "abe"),
        ("eq", "=", "1.0", "b"),
        ("eq", "=", "0.80", "a"),
        ("eq", "=", numbers[2], "c"),
        ("eq", "=", "2020", "f"),
        ("eq", "=", "1.7e12", "d"),
        ("eq", "=", &huge, "g"),
        ("ne", "!=", "2020", "abcdeg"),
        ("gt", ">", "1", "cdfg"),
        ("gt", ">", "1699999999999.5", "dg"),
        ("gt", ">", "1700000000000", "g"),
        ("gte", ">=", "-2999999999.5", "abcdfg"),
        ("gte", ">=", &huge, "g"),
        ("lt", "<", &huge, "abcdef"),
        ("lt", "<", "1e79", "abcdefg"),
        ("lt", "<", "-1e79", ""),
    ] {
        assert_matches(&fixture, &format!("n {symbol} {number}"), wanted);
        let tree = format!(r#"{{"filter": {{"{operator}": {{"n": {number}}}}}}}"#);
        assert_eq!(post("count", tree.clone())["count"], wanted.len(), "{tree}");
    }
    for (clause, wanted) in [
        ("n BETWEEN 0.5 AND 1700000000000", "abcdf"),
        ("n BETWEEN 0.9 AND 0.95", ""),
        ("n BETWEEN u64(0) AND 1e13", "d"),
        ("n BETWEEN u64(5) AND -1", ""),
        ("n = u64(1)", ""),
        ("n < dec(1)", "ae"),
        ("$expiresAt > 0.5", "abcdefg"),
    ] {
        assert_matches(&fixture, clause, wanted);
    }
    let tree = json!({ "between": { "n": [0.5, 2020] } });
    assert_eq!(fixture.post("count", json!({ "filter": tree })).ok()["count"], 4);
}

fn lists_and_long_strings_are_filtered_or_refused_by_the_chain(backing: Backing) {
    let fixture = Fixture::plain(backing);
    let entity = |(id, list)| json!({ "id": id, "vector": [1, 0], "attributes": { "list": list } });
    let url = format!("https://example.com/{}", "a".repeat(4000));
    let rows = [
        ("a", json!(["red", "green", "red"])),
        ("b", json!(["green", 7, true])),
        ("c", json!([-0.5, 1_700_000_000_000_u64])),
        ("d", json!([])),
        ("e", json!(url)),
        ("f", json!("red")),
        ("g", json!(7)),
    ];
    if let Backing::Arkiv = backing {
        for unfit in [&rows[0], &rows[4]] {
            let entities = [&rows[5], unfit].map(|row| entity(row.clone()));
            let answer = fixture.post("entities", json!({ "entities": entities }));
            assert_eq!(answer.body["field"], "/entities/1/attributes/list", "{answer:?}");
            answer.refused(422, "invalid_argument");
        }
        fixture.pass_blocks(1);
        return assert_eq!(fixture.count(), 0);
    }
    fixture.write(rows.clone().map(entity));
    for (id, list) in &rows[..4] {
        let shown = json!({ "type": "list", "value": list });
        assert_eq!(fixture.entity(id)["attributes"]["list"], shown);
    }
    for (clause, wanted) in [
        ("list = 'red'", "af"),
        ("list = 'red' AND list = 'green'", "a"),
        ("list != 'red'", "bcde"),
        ("NOT list = 'green'", "cdefg"),
        ("list STARTSWITH 'gr'", "ab"),
        ("list > 'h'", "aef"),
        ("list = 7.0", "bg"),
        ("list != 7", "acd"),
        ("NOT list != 7", "befg"),
        ("list = u64(7)", ""),
        ("list > u64(7)", "c"),
        ("list < 0", "c"),
        ("list < -0.5", ""),
        ("list BETWEEN 0 AND 10", "bg"),
        ("list = true", "b"),
        ("TYPEOF(list) = list", "abcd"),
        ("TYPEOF(list) = str", "ef"),
        ("EXISTS(list)", "abcdefg"),
        (&format!("list = '{url}'"), "e"),
    ] {
        assert_matches(&fixture, clause, wanted);
    }
    fixture.write([entity(("a", json!(["blue"])))]);
    assert_matches(&fixture, "list = 'red'", "f");
    assert_matches(&fixture, "list = 'blue'", "a");

    let long = (0..17).map(|n| (format!("a{n}"), json!("x".repeat(8000))));
    let large = json!({ "id": "x", "vector": [1, 0], "attributes": Value::from_iter(long) });
    fixture.post("entities", json!({ "entities": [large] })).refused(413, "payload_too_large");
}

/// `wanted` is the ids, sorted and joined.
#[track_caller]
fn assert_matches(fixture: &Fixture, clause: &str, wanted: &str) {
    assert_eq!(fixture.matching(clause).concat(), wanted, "{clause}");
    let hits = fixture.search(json!({ "vector": [1, 0], "where": clause }));
    let mut found = ids(&hits);
    found.sort_unstable();
    assert_eq!(found.concat(), wanted, "{clause}");
    let counted = fixture.post("count", json!({ "where": clause })).ok();
    assert_eq!(counted["count"], wanted.len(), "{clause}");
}
