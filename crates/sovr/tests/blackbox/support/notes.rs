//! A home with the collection `notes`, and files to import into it.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use sovr_testkit::{MockEmbeddings, TestHome};

use crate::support::memory::with_embedder;
use crate::support::text;

pub struct Notes {
    pub home: TestHome,
    pub embeddings: MockEmbeddings,
}

impl Notes {
    pub fn new() -> Self {
        let (home, embeddings) = with_embedder();
        home.ok(&["memory", "create", "notes", "--attribute", "year:i32"]);
        Self { home, embeddings }
    }

    pub fn path(&self, name: &str) -> String {
        self.home.scratch(name).display().to_string()
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.home.scratch(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        self.path(name)
    }

    #[track_caller]
    pub fn import(&self, name: &str) -> Value {
        self.home.json(&["memory", "import", "notes", &self.path(name)])
    }

    #[track_caller]
    pub fn sync(&self, name: &str) -> Value {
        self.home.json(&["memory", "import", "notes", &self.path(name), "--sync"])
    }

    pub fn export(&self, name: &str) -> Vec<String> {
        let mut lines: Vec<_> =
            self.home.ok(&["memory", "export", name]).lines().map(String::from).collect();
        lines.sort();
        lines
    }

    /// By id.
    pub fn entities(&self) -> BTreeMap<String, Value> {
        let lines = self.export("notes");
        let entities = lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
        entities.map(|entity| (text(&entity["id"]).to_owned(), entity)).collect()
    }

    pub fn ids(&self) -> Vec<String> {
        self.entities().into_keys().collect()
    }

    /// Each entity as `id: document`.
    pub fn texts(&self) -> Vec<String> {
        let entities = self.entities().into_iter();
        entities.map(|(id, entity)| format!("{id}: {}", text(&entity["document"]))).collect()
    }
}

/// What an import created, changed, left unchanged and removed.
pub fn counts(report: &Value) -> [u64; 4] {
    ["created", "changed", "unchanged", "removed"].map(|name| report[name].as_u64().unwrap())
}

/// Why an import skipped the path with this ending.
#[track_caller]
pub fn reason<'a>(report: &'a Value, ending: &str) -> &'a str {
    let mut skipped = report["skipped"].as_array().unwrap().iter();
    let found = skipped.find(|it| text(&it["path"]).ends_with(ending));
    text(&found.unwrap_or_else(|| panic!("{ending} is not skipped in {report}"))["reason"])
}

/// Markdown with about 10 KB under each heading.
pub fn chapters(count: usize) -> String {
    let paragraph = format!("{}\n\n", "Unremarkable-but-lengthy-wording ".repeat(30).trim_end());
    (1..=count).map(|n| format!("# Chapter {n}\n\n{}", paragraph.repeat(10))).collect()
}
