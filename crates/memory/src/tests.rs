//! The engine against naive oracles, through its public methods.

mod filters;
mod forms;
mod indexed;
mod lifecycle;

use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sovr_core::Result;
use sovr_home::Home;
use tempfile::TempDir;

use crate::embed::{Embedded, Embedder, Model};
use crate::{Fault, Memory, api};

const NAME: &str = "things";

/// Each line of a text is a passage, and its vector is that line read as JSON.
struct Literal;

struct Fixture {
    memory: Memory,
    home: TempDir,
}

#[async_trait]
impl Embedder for Literal {
    fn model(&self) -> Result<Model> {
        Ok(Model { name: "literal".to_owned(), dimensions: 2 })
    }

    async fn embed_documents(&self, documents: Vec<String>) -> Result<Vec<Embedded>> {
        let passages = |text: &String| {
            Embedded(
                text.lines()
                    .map(|line| (0..text.len(), serde_json::from_str(line).unwrap()))
                    .collect(),
            )
        };
        Ok(documents.iter().map(passages).collect())
    }

    async fn embed_query(&self, text: String) -> Result<Vec<f32>> {
        Ok(serde_json::from_str(&text).unwrap())
    }
}

impl Fixture {
    async fn new(kind: &str, dimensions: u32, distance: &str) -> Self {
        let home = TempDir::new().unwrap();
        let memory = Memory::of_home(&Home::at(home.path()), Arc::new(Literal), None);
        let definition = json!({
            "name": NAME,
            "column": { "type": kind, "dimensions": dimensions },
            "index": { "method": "none", "opclass": format!("{kind}_{distance}_ops") },
            "attributes": { "price": "dec" },
        });
        memory.create_collection(body(definition)).await.unwrap();
        Self { memory, home }
    }

    /// As another process would have it.
    fn reopened(&self) -> Memory {
        Memory::of_home(&Home::at(self.home.path()), Arc::new(Literal), None)
    }

    async fn upsert(&self, entities: Value) -> Result<api::Upserted> {
        self.memory.upsert(NAME.into(), body(json!({ "entities": entities }))).await
    }
}

async fn found(memory: &Memory, search: Value) -> Vec<(String, f32)> {
    let hits = memory.search(NAME.into(), body(search)).await.unwrap().hits.results;
    hits.into_iter().map(|hit| (hit.entity.id.unwrap(), hit.distance)).collect()
}

fn body<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// The fault, and a detail of it.
fn refusal<T>(outcome: Result<T>, detail: &str) -> (Fault, Value) {
    let error = outcome.err().unwrap();
    (*error.kind().unwrap(), error.details.get(detail).cloned().unwrap_or_default())
}
