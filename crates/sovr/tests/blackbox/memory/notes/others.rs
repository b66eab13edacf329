//! Notes beside the entities that were imported or upserted.

use std::fs;

use serde_json::{Value, json};

use super::{Alice, FORGET, dated, note, query};

impl Alice {
    fn upsert(&mut self, entity: Value) {
        self.client
            .call("arkivector_upsert", json!({ "collection": "memory", "entities": [entity] }))
            .ok();
    }

    /// Imports a folder that holds only this file.
    fn import(&self, name: &str, text: &str) -> String {
        let folder = self.home.scratch("docs");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(name), text).unwrap();
        let folder = folder.display().to_string();
        self.home.ok(&["memory", "import", "memory", &folder]);
        folder
    }
}

#[test]
fn a_saved_note_outlasts_a_file_or_an_expiring_entity_with_its_text() {
    let mut alice = Alice::start();
    let folder = alice.import("wifi.md", "The network is called attic.");
    for (id, text) in [("brief", "Bins go out on Monday."), ("replaced", "Old")] {
        alice.upsert(json!({ "id": id, "document": text, "ttl": { "seconds": 600 } }));
    }
    for text in ["The network is called attic.", "Bins go out on Monday."] {
        assert_eq!(alice.save(json!({ "text": text })).get("duplicate"), None);
    }
    alice.save(note("replaced", "New"));
    fs::remove_file(format!("{folder}/wifi.md")).unwrap();
    alice.home.ok(&["memory", "import", "memory", &folder, "--sync"]);
    alice.home.shift_clocks(700_000, 0);
    let listed = alice.search(json!({}));
    let texts = Vec::from_iter(listed["results"].as_array().unwrap().iter().map(|it| &it["text"]));
    assert_eq!(texts, ["New", "Bins go out on Monday.", "The network is called attic."]);
}

#[test]
fn forgetting_a_file_forgets_all_its_parts() {
    let mut alice = Alice::start();
    alice.import("big.md", &format!("{}\n\n", "long ".repeat(40)).repeat(700));
    assert!(alice.found(json!({})).len() > 1);
    alice.client.call(FORGET, json!({ "ids": ["docs/big.md"] })).ok();
    assert!(alice.found(json!({})).is_empty());
}

#[test]
fn an_entitys_own_attributes_are_read_as_tags_and_kept() {
    let mut alice = Alice::start();
    let attributes = json!({ "tags": "food, drink", "at": "office" });
    alice.upsert(json!({ "id": "tea", "document": "Tea at four.", "attributes": attributes }));
    alice.save(json!({ "text": "Tea at four.", "tags": ["daily"] }));
    assert_eq!(alice.found(json!({ "tags": ["drink", "daily"] })), ["tea"]);
    let got =
        alice.client.call("arkivector_get", json!({ "collection": "memory", "ref": "tea" })).ok();
    assert_eq!(got["entity"]["attributes"]["at"]["value"], "office");
}

#[test]
fn the_homes_own_files_are_not_imported_even_by_name() {
    let mut alice = Alice::start();
    let inside = alice.home.path().join("identities").display().to_string();
    alice.home.run(&["memory", "import", "memory", &inside]);
    assert!(alice.found(json!({})).is_empty());
}

#[test]
fn a_newer_note_about_something_else_does_not_come_first() {
    let mut alice = Alice::start();
    let about = |stage: &str| {
        format!(
            "The usual size of the connection pool for the main {stage} database in the east region"
        )
    };
    for (id, stage) in [("staging", "staging"), ("production", "production")] {
        alice.save(note(id, &about(stage)));
        alice.save(json!({ "text": format!("The {stage} host is slow.") }));
    }
    assert_eq!(alice.found(query(&about("staging")))[0], "staging");
}

#[test]
fn a_date_alone_finds_its_notes_even_without_the_embedder() {
    let mut alice = Alice::start();
    alice.embedder.inject(super::Fault::Down);
    alice.save(dated("then", "Fixed the boiler.", "2024-05-08T15:00"));
    alice.save(dated("said", "I did 08 laps yesterday.", "2023-01-01"));
    alice.save(dated("recent", "Painted the fence.", "yesterday"));
    assert_eq!(alice.found(query("2024-05-08")), ["then"]);
    assert_eq!(alice.found(query("what did I do yesterday")), ["recent"]);
}
