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
    };
}

mod entities;
mod filters;
mod search;

use serde_json::{Value, json};
use sovr_testkit::TestHome;

use crate::memory::{Answer, Rest, ids};
use crate::world::empty_home;

#[derive(Clone, Copy)]
enum Backing {
    /// SQLite, or PostgreSQL when the interop tests run this binary.
    Home,
}

/// A server with one collection, `things`.
struct Stage {
    rest: Rest,
    home: TestHome,
}

impl Stage {
    /// Points on a plane.
    fn plain(backing: Backing) -> Self {
        Self::new(backing, empty_home(), "vector", 2, "l2")
    }

    fn new(
        _backing: Backing,
        home: TestHome,
        kind: &str,
        dimensions: usize,
        distance: &str,
    ) -> Self {
        let rest = Rest::start(&home, &[]);
        let definition = json!({
            "name": "things",
            "column": { "type": kind, "dimensions": dimensions },
            "index": { "method": "hnsw", "opclass": format!("{kind}_{distance}_ops") },
        });
        rest.post("", definition).expect(201);
        Self { rest, home }
    }

    fn pass_days(&self, days: i64) {
        self.home.shift_clocks(days * 86_400_000, 0);
    }

    fn get(&self, route: &str) -> Answer {
        self.rest.get(&format!("things/{route}"))
    }

    #[track_caller]
    fn post(&self, route: &str, body: Value) -> Answer {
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
