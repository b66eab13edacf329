//! What memory does wherever a collection is kept, seen through the REST API.

/// Makes one test of each function for each backing.
macro_rules! on_every_backing {
    ($($name:ident,)+) => {
        mod home {
            $(#[test]
            fn $name() {
                super::$name(super::Backing::Home);
            })+
        }

        mod on_chain {
            $(#[test]
            fn $name() {
                super::$name(super::Backing::Arkiv);
            })+
        }
    };
}

mod deferred;
mod entities;
mod filters;
mod search;
mod text;

use serde_json::{Value, json};
use sovr_testkit::TestHome;
use sovr_testkit::arkiv::{MockArkiv, Signer};

use crate::support::empty_home;
use crate::support::memory::{Answer, Rest, ids};

#[derive(Clone, Copy)]
enum Backing {
    /// SQLite, or PostgreSQL when the interop tests run this binary.
    Home,
    /// A stand-in node.
    Arkiv,
}

/// A server with one collection, `things`.
struct Fixture {
    rest: Rest,
    home: TestHome,
    chain: Option<MockArkiv>,
}

impl Fixture {
    /// Points on a plane.
    fn plain(backing: Backing) -> Self {
        Self::new(backing, empty_home(), "vector", 2, "l2")
    }

    fn new(
        backing: Backing,
        mut home: TestHome,
        kind: &str,
        dimensions: usize,
        distance: &str,
    ) -> Self {
        let chain = matches!(backing, Backing::Arkiv).then(MockArkiv::start);
        if let Some(chain) = &chain {
            home.use_arkiv(chain);
            home.use_arkiv_signer(Signer(1));
        }
        let rest = Rest::start(&home, &[]);
        let mut definition = json!({
            "name": "things",
            "column": { "type": kind, "dimensions": dimensions },
            "index": { "method": "hnsw", "opclass": format!("{kind}_{distance}_ops") },
        });
        let (path, body) = match backing {
            Backing::Home => ("/v1/collections", definition),
            Backing::Arkiv => {
                definition["default_ttl"] = json!({ "days": 30 });
                ("/v1/collections:follow", json!({ "definition": definition }))
            }
        };
        let made = rest.send("POST", path, &[], body.to_string());
        assert_eq!(made.body["name"], "things", "{made:?}");
        let fixture = Self { rest, home, chain };
        fixture.pass_blocks(0);
        fixture
    }

    /// Returns once the server has caught up.
    fn pass_blocks(&self, blocks: u32) {
        self.home.shift_clocks(i64::from(blocks) * 2000, 0);
        if let Some(chain) = &self.chain {
            let head = json!({ "min_block": chain.mine(blocks.into()), "timeout_ms": 30_000 });
            self.post("count", json!({ "consistency": head })).ok();
        }
    }

    fn get(&self, route: &str) -> Answer {
        self.rest.get(&format!("things/{route}"))
    }

    #[track_caller]
    fn post(&self, route: &str, mut body: Value) -> Answer {
        if route.starts_with("entities") {
            body["wait"] = json!("indexed");
        }
        self.rest.post(&format!("things/{route}"), body)
    }

    #[track_caller]
    fn write(&self, entities: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let written = self.post("entities", json!({ "entities": Vec::from_iter(entities) })).ok();
        written["results"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn entity(&self, reference: &str) -> Value {
        let route = format!("entities/{reference}?include=attributes,document,vector");
        self.get(&route).ok()["entity"].take()
    }

    #[track_caller]
    fn search(&self, request: Value) -> Value {
        self.post("search", request).ok()["results"].take()
    }

    /// The ids, sorted.
    #[track_caller]
    fn matching(&self, clause: &str) -> Vec<String> {
        let page = self.post("scroll", json!({ "where": clause })).ok();
        let mut found: Vec<_> = ids(&page["entities"]).into_iter().map(str::to_owned).collect();
        found.sort();
        found
    }

    fn count(&self) -> u64 {
        self.rest.count("things")
    }
}
