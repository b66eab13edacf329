//! `sovr memory rm` and `drop`.

use serde_json::json;

use crate::support::assert_mentions;
use crate::support::notes::{Notes, chapters};
use crate::support::terminal::Terminal;

const CSV: &str = "id,text,year\na,Cats,2019\nb,Dogs,2020\nc,Tea,2024\n";

#[test]
fn rm_takes_ids_a_filter_or_a_file_with_all_its_parts() {
    let notes = Notes::new();
    notes.file("a.csv", CSV);
    notes.file("big.md", chapters(14));
    notes.import("a.csv");
    notes.import("big.md");
    let rm = |args: &[&'static str]| [&["memory", "rm", "notes", "--yes"], args].concat();

    assert_mentions(&notes.home.run(&rm(&["a", "typo"])).stderr, "no entity \"typo\"");
    assert_eq!(notes.home.run(&rm(&[])).code, Some(2));
    assert_eq!(notes.home.run(&rm(&["--where", ""])).code, Some(1));
    assert_eq!(notes.home.json(&rm(&["big.md#2"]))["removed"], 1);
    assert_eq!(notes.home.json(&rm(&["big.md", "a", "a"]))["removed"], 5);
    assert_eq!(notes.home.json(&rm(&["--where", "year < 2021"]))["removed"], 1);
    assert_eq!(notes.home.json(&rm(&["--where", "year < 2021"]))["removed"], 0);
    assert_eq!(notes.ids(), ["c"]);
}

#[test]
fn both_ask_first_and_without_a_terminal_need_yes() {
    let notes = Notes::new();
    notes.file("a.csv", CSV);
    notes.import("a.csv");
    for (args, question) in [
        (&["memory", "rm", "notes", "a"][..], "Remove 1 entity from notes?"),
        (&["memory", "drop", "notes"], "Delete the collection notes and its 2 entities?"),
    ] {
        assert_mentions(&notes.home.run(args).stderr, "--yes");
        for (answer, code) in [("n", 1), ("y", 0)] {
            let mut terminal = Terminal::run(&notes.home, args);
            terminal.answer(question, answer);
            terminal.finish(code);
        }
    }
    assert_eq!(notes.home.json(&["memory", "list"])["collections"], json!([]));
}

#[test]
fn removal_from_private_memory_is_audited_obeys_a_freeze_and_reaches_a_running_server() {
    let notes = Notes::new();
    let home = &notes.home;
    home.init("alice");
    let import = ["memory", "import", "memory", &notes.file("a.csv", CSV)];
    home.ok(&import);
    let mut agent = home.mcp().start();
    let mut count =
        || agent.call("arkivector_count", json!({ "collection": "memory" })).ok()["count"].clone();
    assert_eq!(count(), 3);

    assert_eq!(home.run(&["memory", "rm", "memory", "a"]).code, Some(1));
    assert!(!home.ok(&["audit", "alice"]).contains("memory_rm"));
    home.ok(&["memory", "rm", "memory", "a", "--yes"]);
    assert_eq!(home.json(&["memory", "drop", "memory", "--yes"])["entities"], 2);
    assert_eq!(count(), 0);
    assert_eq!(home.json(&import)["created"], 3);
    assert_eq!(count(), 3);
    let audit = home.ok(&["audit", "alice"]);
    assert_mentions(&audit, "owner.memory_rm");
    assert_mentions(&audit, "owner.memory_drop");

    home.ok(&["freeze", "alice"]);
    for args in [&["memory", "rm", "memory", "b"][..], &["memory", "drop", "memory"]] {
        assert_mentions(&home.run(&[args, &["--yes", "--json"]].concat()).stdout, "FROZEN");
    }
}
