//! What each folder of `tests/released` holds must keep working: a home, and the interfaces.
//!
//! `SOVR_TEST_RECORD=NAME cargo test released` adds a folder from this build. None is ever edited.

mod home;
mod interfaces;

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

/// Gives every release's folder, after recording a new one if that was asked for.
fn releases(record: impl FnOnce(&Path)) -> Vec<PathBuf> {
    let all = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
    if let Ok(name) = env::var("SOVR_TEST_RECORD") {
        fs::create_dir_all(all.join(&name)).unwrap();
        record(&all.join(name));
    }
    let folders = Vec::from_iter(fs::read_dir(all).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!folders.is_empty());
    folders
}

fn write_json(path: &Path, value: &Value) {
    fs::write(path, format!("{value:#}\n")).unwrap();
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}
