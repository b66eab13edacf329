//! `sovr memory import` over time: ids stay, edits arrive, and only what was deleted goes.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;
use sovr_testkit::arkiv::Signer;
use sovr_testkit::embeddings::Fault;
use sovr_testkit::{MockArkiv, Ran};

use crate::support::assert_mentions;
use crate::support::notes::{Notes, counts, reason};

fn set_modified(path: &str, seconds: u64) {
    File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
}

#[test]
fn files_of_one_name_are_all_kept_under_ids_that_stay() {
    let notes = Notes::new();
    for name in ["a/README.md", "b/README.md", "x/docs/use.md", "y/docs/use.md"] {
        notes.file(name, name);
    }
    notes.import("a/README.md");
    assert_eq!(notes.import("b/README.md")["renamed"][0]["id"], "b/README.md");
    notes.import("x/docs");
    notes.sync("y/docs");
    assert_eq!(notes.ids(), ["README.md", "b/README.md", "docs/use.md", "y/docs/use.md"]);

    notes.home.ok(&["memory", "rm", "notes", "README.md", "--yes"]);
    notes.file("b/README.md", "Edited");
    let mut command = notes.home.command("sovr");
    command.args(["memory", "import", "notes", "README.md", "../y/docs/use.md", "../x/docs/."]);
    assert_eq!(Ran::of(command.current_dir(notes.path("b")), "").code, Some(0));
    assert_eq!(
        notes.texts(),
        ["b/README.md: Edited", "docs/use.md: x/docs/use.md", "y/docs/use.md: y/docs/use.md"]
    );
    assert!(!notes.export("notes").concat().contains(&notes.path("")));
}

#[test]
fn a_path_too_long_for_an_id_is_shortened() {
    let notes = Notes::new();
    let deep = |middle: &str| format!("d/{0}/{middle}/{0}/note.md", "é".repeat(60));
    notes.file(&deep("a"), "First");
    let second = notes.file(&deep("b"), "Second");
    assert_eq!(counts(&notes.import("d")), [2, 0, 0, 0]);
    assert!(notes.ids().iter().all(|id| id.starts_with("d/é") && id.ends_with("/note.md")));
    fs::remove_file(second).unwrap();
    assert_eq!(counts(&notes.sync("d")), [0, 0, 1, 1]);
}

#[test]
fn only_content_decides_whether_a_file_has_changed() {
    let notes = Notes::new();
    let path = notes.file("d/a.md", "Cats");
    set_modified(&path, 1000);
    notes.import("d");
    let before = notes.entities();
    assert_eq!(before["d/a.md"]["attributes"]["at"], json!({ "type": "u64", "value": "1000000" }));

    set_modified(&path, 2000);
    notes.embeddings.inject(Fault::Down);
    assert_eq!(counts(&notes.import("d")), [0, 0, 1, 0]);
    assert_eq!((notes.entities(), notes.embeddings.texts().len()), (before, 1));

    notes.embeddings.heal();
    set_modified(&notes.file("d/a.md", "Dogs"), 2000);
    assert_eq!(counts(&notes.import("d")), [0, 1, 0, 0]);
}

#[test]
fn gitignore_is_honoured_without_a_repository() {
    let notes = Notes::new();
    notes.file("p/.gitignore", "\u{feff}*.log\r\nbuild/\r\n[\r\n");
    notes.file("p/d/.gitignore", "!keep.log\n/top.md\n");
    for name in ["a.log", "keep.log", "top.md", "sub/top.md", "build/out.log"] {
        notes.file(&format!("p/d/{name}"), name);
    }
    assert_mentions(&reason(&notes.import("p/d"), "d/build"), ".gitignore");
    assert_eq!(notes.ids(), ["d/keep.log", "d/sub/top.md"]);

    // What is named is read, and is not the outer folder's to remove.
    assert_eq!(counts(&notes.import("p/d/build")), [1, 0, 0, 0]);
    assert_eq!(counts(&notes.import("p/d/a.log")), [1, 0, 0, 0]);
    assert_eq!(counts(&notes.sync("p/d")), [0, 0, 2, 0]);
}

#[test]
fn sync_removes_what_is_deleted_or_ignored_and_nothing_else() {
    let notes = Notes::new();
    for name in ["gone.md", "ignored.md", "bad.md", "blank.md", "sub/gone.md", "sub/kept.md"] {
        notes.file(&format!("d/{name}"), name);
    }
    notes.file("other/a.md", "Other");
    notes.file("own.jsonl", r#"{"id": "d/own.md", "text": "Not from a file"}"#);
    for name in ["d/gone.md", "d", "other", "own.jsonl"] {
        notes.import(name);
    }
    for name in ["d/gone.md", "d/sub/gone.md", "other/a.md"] {
        fs::remove_file(notes.path(name)).unwrap();
    }
    notes.file("d/.gitignore", "ignored.md");
    notes.file("d/bad.md", b"caf\xe9");
    notes.file("d/blank.md", "");
    assert_eq!(counts(&notes.import("d")), [0, 0, 1, 0]);
    assert_eq!(counts(&notes.sync("d/sub")), [0, 0, 1, 1]);
    assert_eq!(counts(&notes.sync("d")), [0, 0, 1, 3]);
    assert_eq!(notes.ids(), ["d/bad.md", "d/own.md", "d/sub/kept.md", "other/a.md"]);

    fs::remove_dir_all(notes.path("d")).unwrap();
    let missing = notes.home.run(&["memory", "import", "notes", &notes.path("d"), "--sync"]);
    assert_eq!((missing.code, notes.ids().len()), (Some(1), 4));
    assert_eq!(counts(&notes.sync("other")), [0, 0, 0, 1]);
}

#[test]
fn a_note_is_neither_overwritten_nor_removed() {
    let notes = Notes::new();
    let save = |id: &str| {
        let note =
            json!({ "id": id, "text": "A note", "saved_at": { "type": "u64", "value": "1" } });
        notes.file("note.jsonl", note.to_string());
        notes.import("note.jsonl");
    };
    save("d/a.md");
    notes.file("p/d/a.md", "A note too");
    let other = notes.file("p/d/b.md", "A file");
    notes.import("p/d");
    save("d/b.md");
    fs::remove_file(other).unwrap();
    notes.sync("p/d");
    assert_eq!(notes.texts(), ["d/a.md: A note", "d/b.md: A note", "p/d/a.md: A note too"]);
}

#[test]
fn a_folder_that_is_moved_or_cloned_is_not_doubled() {
    let notes = Notes::new();
    for name in ["a.md", "b.md", "c.md"] {
        notes.file(&format!("old/d/{name}"), name);
    }
    notes.import("old/d");
    fs::rename(notes.path("old"), notes.path("new")).unwrap();
    notes.file("new/d/a.md", "Edited");
    fs::remove_file(notes.path("new/d/c.md")).unwrap();
    // Some file systems do not say when a folder was made.
    if fs::metadata(notes.path("new")).unwrap().created().is_err() {
        return;
    }
    assert_eq!(counts(&notes.sync("new/d")), [0, 1, 1, 1]);

    for (folder, text) in [("clone", "Edited"), ("fork", "Another version")] {
        notes.file(&format!("{folder}/d/a.md"), text);
        notes.file(&format!("{folder}/d/b.md"), "b.md");
    }
    assert_eq!(counts(&notes.sync("clone/d")), [0, 0, 2, 0]);
    assert_eq!(counts(&notes.sync("fork/d")), [2, 0, 0, 0]);
}

#[test]
fn a_folder_that_replaces_another_keeps_its_entities_from_it() {
    let notes = Notes::new();
    notes.file("d/a.md", "Old");
    notes.import("d");
    fs::rename(notes.path("d"), notes.path("backup")).unwrap();
    notes.file("d/a.md", "New");
    notes.import("d");
    notes.sync("backup");
    assert_eq!(notes.texts(), ["backup/a.md: Old", "d/a.md: New"]);
}

#[test]
fn an_entity_without_a_source_is_updated_only_if_it_came_from_the_file() {
    let notes = Notes::new();
    let earlier = json!([
        { "id": "d/same.md", "text": "The same" },
        { "id": "d/new.md", "text": "Rewritten since" },
        { "id": "d/later.md", "text": "Stored by the agent" },
        { "id": "TODO.md", "text": "Buy more tea" },
        { "id": "README.md", "text": "Another project" },
    ]);
    notes.file("earlier.json", earlier.to_string());
    notes.import("earlier.json");
    notes.file("d/same.md", "The same\n");
    notes.file("d/new.md", "Nothing in common");
    assert_eq!(counts(&notes.sync("d")), [0, 1, 1, 0]);
    notes.file("d/later.md", "A file of the same name");
    assert_eq!(counts(&notes.sync("d")), [1, 0, 2, 0]);
    notes.file("p/TODO.md", "Buy more tea and milk");
    assert_eq!(counts(&notes.import("p/TODO.md")), [0, 1, 0, 0]);
    notes.file("p/README.md", "This project");
    assert_eq!(notes.import("p/README.md")["renamed"][0]["id"], "p/README.md");
}

#[test]
fn a_collection_on_arkiv_is_kept_in_step_and_learns_no_whole_path() {
    let (mut notes, node) = (Notes::new(), MockArkiv::start());
    notes.home.use_arkiv(&node);
    notes.home.use_arkiv_signer(Signer(1));
    notes.home.ok(&["memory", "drop", "notes", "--yes"]);
    notes.home.ok(&["memory", "create", "notes", "--arkiv", "--ttl", "1h"]);
    let gone = notes.file("d/gone.md", "Gone");
    assert_eq!(counts(&notes.import("d")), [1, 0, 0, 0]);
    assert_eq!(counts(&notes.import("d")), [0, 0, 1, 0]);
    fs::remove_file(gone).unwrap();
    assert_eq!(counts(&notes.sync("d")), [0, 0, 0, 1]);

    for private in ["first", "second", "private"] {
        notes.file(&format!("{private}/p/a.md"), private);
        notes.import(&format!("{private}/p/a.md"));
    }
    let ids = notes.ids();
    assert!(ids[0] == "a.md" && ids[1].starts_with("a.md~") && ids[2] == "p/a.md", "{ids:?}");
    assert_eq!(notes.home.json(&["memory", "rm", "notes", "a.md", "--yes"])["removed"], 1);
    assert_mentions(&notes.home.ok(&["memory", "drop", "notes", "--yes"]), "on the chain");
}
