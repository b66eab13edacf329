//! What a filter means, above all where SQL would mean something else.

use serde_json::json;

use super::{Backing, Fixture};
use crate::support::memory::ids;

on_every_backing! {
    a_filter_matches_the_same_entities_everywhere,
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
        ("n = 10", "c"),
        ("n != 10", "ab"),
        ("NOT n = 10", "abdefg"),
        ("NOT (n < 10 OR tame = true)", "cdefg"),
        ("n < 10 AND NOT tame = true", "b"),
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
        assert_eq!(fixture.matching(clause).concat(), wanted, "{clause}");
        let hits = fixture.search(json!({ "vector": [1, 0], "where": clause }));
        let mut found = ids(&hits);
        found.sort_unstable();
        assert_eq!(found.concat(), wanted, "{clause}");
        let counted = fixture.post("count", json!({ "where": clause })).ok();
        assert_eq!(counted["count"], wanted.len(), "{clause}");
    }
    let tree = json!({ "and": [{ "exists": "word" }, { "not": { "lt": { "n": 10 } } }] });
    assert_eq!(fixture.post("count", json!({ "filter": tree })).ok()["count"], 3);
}
