//! Memory on the Arkiv chain, against a stand-in node.

mod callers;
mod following;
mod public;
mod recovery;
mod runs;
mod signing;
mod stand_in;
mod writing;

use serde_json::{Value, json};
use sovr_testkit::arkiv::{B256, Operation, Signer, vector_bytes};
use sovr_testkit::{MockArkiv, TestHome};

use crate::support::memory::{Answer, Rest};
use crate::support::{empty_home, eventually, text};

/// The signer that sovr holds.
const US: Signer = Signer(1);
/// Another program that writes to the same collection.
const PARTNER: Signer = Signer(2);
/// Not among the collection's writers.
const STRANGER: Signer = Signer(3);

const FOLLOW: &str = "/v1/collections:follow";
const LIFETIME: u64 = 5_000;

/// A server that follows the collection `notes`.
struct Notes {
    rest: Rest,
    home: TestHome,
    node: MockArkiv,
}

impl Notes {
    fn start() -> Self {
        Self::with(&[])
    }

    fn with(variables: &[(&str, &str)]) -> Self {
        Self::following(MockArkiv::start(), definition(), variables)
    }

    fn following(node: MockArkiv, definition: Value, variables: &[(&str, &str)]) -> Self {
        let mut home = empty_home();
        home.use_arkiv(&node);
        home.use_arkiv_signer(US);
        for (name, value) in variables {
            home.set_env(name, value);
        }
        let notes = Self { rest: Rest::start(&home, &[]), home, node };
        notes.follow(json!({ "definition": definition })).expect(201);
        notes.settle();
        notes
    }

    /// Kills the server, and starts another once `meanwhile` is done.
    fn restart(self, meanwhile: impl FnOnce(&mut TestHome, &MockArkiv)) -> Self {
        let Self { rest, mut home, node } = self;
        drop(rest);
        meanwhile(&mut home, &node);
        Self { rest: Rest::start(&home, &[]), home, node }
    }

    fn follow(&self, body: Value) -> Answer {
        self.rest.send("POST", FOLLOW, &[], body.to_string())
    }

    fn post(&self, route: &str, body: Value) -> Answer {
        self.rest.post(&format!("notes/{route}"), body)
    }

    fn get(&self, reference: &str) -> Answer {
        self.rest.get(&format!("notes/entities/{reference}?include=attributes,document,vector"))
    }

    fn upsert(&self, entities: impl IntoIterator<Item = Value>) -> Answer {
        self.post("entities", json!({ "entities": Vec::from_iter(entities), "wait": "indexed" }))
    }

    /// Writes as another program, and gives the key.
    #[track_caller]
    fn plant(&self, sender: Signer, operation: Operation) -> B256 {
        self.node.write(sender, &[operation])[0]
    }

    fn sync(&self) -> Value {
        self.rest.get("notes").ok()["sync"].take()
    }

    /// Waits until the server has applied the node's head.
    #[track_caller]
    fn settle(&self) {
        eventually("the follower is at the head", || {
            let sync = self.sync();
            sync["state"] == "live" && sync["as_of_block"] == self.node.head()
        });
    }

    #[track_caller]
    fn await_state(&self, state: &str) {
        eventually(&format!("the state is {state}"), || self.sync()["state"] == state);
    }

    /// Every entity that is served, in key order.
    #[track_caller]
    fn served(&self) -> Vec<Value> {
        let include = ["attributes", "document", "vector"];
        let mut page = self.post("scroll", json!({ "limit": 1000, "include": include })).ok();
        assert!(page["next_cursor"].is_null());
        serde_json::from_value(page["entities"].take()).unwrap()
    }

    /// The ids that are served once the follower has caught up, sorted.
    #[track_caller]
    fn ids(&self) -> Vec<String> {
        self.settle();
        sorted(self.served().iter().map(|entity| text(&entity["id"])))
    }

    /// The ids on the chain, sorted.
    fn chain_ids(&self) -> Vec<String> {
        sorted(self.node.entities().iter().filter_map(|entity| entity.text("av.id")))
    }
}

fn definition() -> Value {
    json!({
        "name": "notes",
        "column": { "type": "vector", "dimensions": 2 },
        "index": { "method": "hnsw", "opclass": "vector_l2_ops" },
        "writers": [US.address().to_string(), PARTNER.address().to_string()],
        "default_ttl": { "blocks": LIFETIME },
    })
}

/// An entity for the REST API.
fn note(id: &str) -> Value {
    json!({ "id": id, "vector": [1, 0] })
}

/// The same entity, as another program creates it.
fn member(id: &str) -> Operation {
    Operation::member("notes", id, vector_bytes(&[1.0, 0.0]), LIFETIME)
}

fn sorted<'a>(ids: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut ids: Vec<_> = ids.map(str::to_owned).collect();
    ids.sort();
    ids
}
