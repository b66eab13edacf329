//! `sovr memory`: files go in whole or not at all, and come back out the same.

use serde_json::{Value, json};
use sovr_testkit::TestHome;

use crate::support::assert_mentions;
use crate::support::notes::Notes;

const CSV: &str = "id,text,year\ncat,\"Cats purr,\nand nap\",2020\ncafe,Café au lait,2024\n";

#[test]
fn a_file_as_a_spreadsheet_or_windows_saves_it_gives_the_same_entities() {
    let notes = Notes::new();
    let import = |path: String| notes.home.json(&["memory", "import", "notes", &path]);
    assert_eq!(import(notes.file("clean.csv", CSV))["created"], 2);
    let utf16 = format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let sheet = "Notes;;\n\nYear; TEXT ;ID;\n2020;\"Cats purr,\nand nap\";cat;\n;;;\n2024;Café au lait;cafe";
    let lines = "\u{feff}{\"ID\":\"cat\",\"text\":\"Cats purr,\\nand nap\",\"year\":2020}\r\n\r\n\
        {\"id\":\"cafe\",\"document\":\"Café au lait\",\"vector\":null,\"attributes\":{\"year\":2024}}";
    let array = json!([
        { "id": "cat", "text": "Cats purr,\nand nap", "year": 2020 },
        { "id": "cafe", "text": "Café au lait", "year": 2024 },
    ]);
    for (name, bytes) in [
        ("windows.CSV", format!("\u{feff}{}", CSV.replace('\n', "\r\n")).into_bytes()),
        ("mac.csv", CSV.replace('\n', "\r").into_bytes()),
        ("utf16.csv", utf16),
        ("semicolons.csv", sheet.into()),
        ("tabs.tsv", sheet.replace(';', "\t").into()),
        ("lines.jsonl", lines.into()),
        ("lines.json", lines.into()),
        ("array.json", array.to_string().into()),
        ("array.jsonl", format!("\u{feff} {array:#}\n").replace('\n', "\r\n").into()),
        ("floats.csv", CSV.replace("2020", "2020.0").replace("2024", "\"2,024.00\"").into()),
    ] {
        assert_eq!(import(notes.file(name, bytes))["unchanged"], 2, "{name}");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_nothing_is_written() {
    let notes = Notes::new();
    let good: String = (0..1500).map(|n| format!("n{n},note {n},1\r\n")).collect();
    let after_good =
        |row: &str| format!("Title\r\nid,text,year\r\n{good}\r\n{row}\r\nz,z,1").into_bytes();
    for (name, bytes, line, cause) in [
        ("type.csv", after_good("x,\"two\r\nlines\",soon"), 1504, "not an i32"),
        ("twice.csv", after_good("n0,again,1"), 1504, "line 3"),
        ("quote.csv", after_good("x,\"open,1"), 1504, "never closed"),
        ("wide.csv", after_good("x,a,1,b"), 1504, "no heading"),
        ("comma.csv", after_good("x,a,\"1,234\""), 1504, "ambiguous"),
        ("open.json", b"\n[{\"id\":\"x\",\"text\":\"y\"}\n".into(), 2, "never closed"),
        ("idless.json", b"[{\"id\":1,\r\n\"text\":\"y\"},\r\n{}]".into(), 3, "no id"),
        ("broken.json", b"[\n{\"id\":1,\ntext}]".into(), 3, "malformed"),
        ("words.json", b"[\"x\"]".into(), 1, "an object is expected"),
        ("latin.json", b"[{\"id\":\"caf\xe9\"}]".into(), 1, "not UTF-8"),
        ("latin.csv", b"id,text\nx,caf\xe9\n".into(), 2, "not UTF-8"),
        ("headless.csv", b"a,b\n".into(), 1, "header"),
        ("short.jsonl", b"\n{\"id\":\"x\",\"vector\":[1]}".into(), 2, "1 dimensions"),
        ("cut.jsonl", b"{\"id\":\"x\",\"text\":\"y\"}\n{\"id\":".into(), 2, "malformed"),
    ] {
        let ran = notes.home.run(&["memory", "import", "notes", &notes.file(name, bytes)]);
        assert_eq!(ran.code, Some(1), "{name}");
        assert_mentions(&ran.stderr, &format!("{name}, line {line}:"));
        assert_mentions(&ran.stderr, cause);
    }
    let listed = notes.home.json(&["memory", "list"]);
    assert_eq!(listed["collections"][0]["stats"]["live_entities"], 0);
}

#[test]
fn a_declared_decimal_is_read_as_people_write_it() {
    let notes = Notes::new();
    notes.home.ok(&["memory", "create", "rated", "--attribute", "stars:dec"]);
    let csv = notes.file("a.csv", "id;text;stars\na;Good;4,5\nb;Fair;3.0\n");
    let lines = notes.file("b.jsonl", r#"{"id": "c", "text": "Good", "stars": 4.5}"#);
    notes.home.ok(&["memory", "import", "rated", &csv, &lines]);
    let stars = |line: &String| {
        serde_json::from_str::<Value>(line).unwrap()["attributes"]["stars"]["value"].clone()
    };
    assert_eq!(Vec::from_iter(notes.export("rated").iter().map(stars)), ["4.5", "3", "4.5"]);
}

#[test]
fn an_export_imports_back_to_the_same_entities() {
    let notes = Notes::new();
    for kind in ["vector", "halfvec", "bit", "sparsevec"] {
        let copy = format!("{kind}-copy");
        for name in [kind, &copy] {
            notes.home.ok(&["memory", "create", name, "--type", kind, "--dimensions", "3"]);
        }
        let attributes = json!({ "Price": { "type": "dec", "value": "1.5" }, "new": true });
        let a = json!({ "id": "a", "vector": [1, 0, 1], "attributes": attributes, "ttl": { "days": 1 } });
        let b = json!({ "id": "b", "vector": [0, 1, 0], "document": "kept" });
        notes.home.ok(&["memory", "import", kind, &notes.file("in.jsonl", format!("{a}\n{b}"))]);
        let out = notes.home.scratch(&format!("{kind}.jsonl")).display().to_string();
        assert_eq!(notes.home.json(&["memory", "export", kind, &out])["exported"], 2);
        assert_mentions(&notes.home.run(&["memory", "export", kind, &out]).stderr, "exists");
        notes.home.ok(&["memory", "import", &copy, &out]);
        assert_eq!(notes.export(&copy), notes.export(kind));
        let found = notes.home.json(&["memory", "search", &copy, "--vector", "[0,1,0]"]);
        assert_eq!(found["results"][0]["document"], "kept");
    }
}

#[test]
fn a_folder_is_searched_by_text_and_shown_printably() {
    let notes = Notes::new();
    notes.file("docs/pets/cats.md", "Cats purr\r\n\u{1b}[2J");
    notes.file("docs/tea.txt", "Green tea");
    notes.file("docs/.hidden.md", "Cats");
    notes.file("docs/photo.png", [0xff]);
    let folder = notes.home.scratch("docs").display().to_string();
    assert_eq!(notes.home.json(&["memory", "import", "notes", &folder])["created"], 2);
    let table = notes.home.ok(&["memory", "search", "notes", "cats", "-k", "1"]);
    assert_mentions(&table, "docs/pets/cats.md");
    assert_mentions(&table, r"Cats purr \u{1b}[2J");
    assert_eq!(notes.entities()["docs/tea.txt"]["document"], "Green tea");
}

#[test]
fn a_private_collection_needs_its_passphrase_is_audited_and_obeys_a_freeze() {
    let mut notes = Notes::new();
    notes.home.init("alice");
    let search = ["memory", "search", "memory", "cats", "--identity", "alice"];
    let imported = notes.home.ok(&["memory", "import", "memory", &notes.file("a.csv", CSV)]);
    assert_mentions(&imported, "stored as text");
    assert_eq!(notes.home.json(&search)["results"][0]["id"], "cat");
    let audit = notes.home.ok(&["audit", "alice"]);
    assert_mentions(&audit, "owner.memory_import");
    assert_mentions(&audit, "owner.memory_search");

    let code = |home: &TestHome| home.run(&[&search[..], &["--json"]].concat()).stdout;
    notes.home.ok(&["freeze", "alice"]);
    assert_mentions(&code(&notes.home), "FROZEN");
    notes.home.set_env("SOVR_PASSPHRASE", "not the passphrase");
    assert_mentions(&code(&notes.home), "LOCKED");
}
