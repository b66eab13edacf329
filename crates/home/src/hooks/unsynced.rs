//! Lets tests simulate a power cut. Under `SOVR_TEST_POWER_CUTS`, a file that has grown since its
//! last sync has a `FILE.unsynced` beside it, which holds the length that is surely on disk.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Call it before a write at the end of a file.
pub fn begin(file: &Path) {
    let Some(note) = note_of(file).filter(|note| !note.exists()) else { return };
    let length = fs::metadata(file).map_or(0, |file| file.len());
    if let Ok(mut note) = fs::File::options().write(true).create_new(true).mode(0o600).open(note) {
        note.write_all(length.to_string().as_bytes()).ok();
    }
}

/// Call it before a sync, so that no kill leaves a note of what has reached the disk.
pub fn end(file: &Path) {
    if let Some(note) = note_of(file) {
        fs::remove_file(note).ok();
    }
}

/// Call it before SQLite appends a commit to its write-ahead log. A checkpoint syncs that log and
/// then writes to the database, so a note is void unless it is newer than the database.
pub fn commit(database: &str, synced: bool) {
    let log = PathBuf::from(format!("{database}-wal"));
    let changed = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    if synced || note_of(&log).and_then(|note| changed(&note)) <= changed(Path::new(database)) {
        end(&log);
    }
    if !synced {
        begin(&log);
    }
}

fn note_of(file: &Path) -> Option<PathBuf> {
    is_on().then(|| file.with_added_extension("unsynced"))
}

pub fn is_on() -> bool {
    super::setting("SOVR_TEST_POWER_CUTS").is_some()
}
