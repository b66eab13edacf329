//! The one place that sets modes and replaces files. Folders are 0700 and files 0600.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Error, Result};

use crate::hooks;

const MAX_TEXT_BYTES: u64 = 1 << 20;
/// The `v` of every JSON file that [`write_json`] writes.
const JSON_VERSION: u64 = 1;

/// A small text file without its byte-order mark, or `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    read_text_up_to(path, MAX_TEXT_BYTES)
}

pub fn read_text_up_to(path: &Path, limit: u64) -> Result<Option<String>> {
    let file = match File::open(path) {
        // A link to nothing is an error: falling back to other settings could loosen them.
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => return Ok(None),
        opened => opened.map_err(failed("read", path))?,
    };
    let mut bytes = Vec::with_capacity(4096);
    file.take(limit + 1).read_to_end(&mut bytes).map_err(failed("read", path))?;
    if bytes.len() as u64 > limit {
        let message =
            format!("{} is larger than the limit of {} MiB.", path.display(), limit >> 20);
        return Err(Error::corrupt(message, "Check that it is the right file."));
    }
    let text = str::from_utf8(&bytes).map_err(|_| {
        Error::corrupt(format!("{} is not UTF-8 text.", path.display()), "Save it as UTF-8.")
    })?;
    Ok(Some(text.trim_start_matches('\u{feff}').to_owned()))
}

/// A JSON object that [`write_json`] wrote. `repair` is the hint for a damaged one.
pub fn read_json<T: DeserializeOwned>(path: &Path, repair: &str) -> Result<Option<T>> {
    read_text(path)?.map(|text| parse_json(&text, path.display(), repair)).transpose()
}

pub(crate) fn parse_json<T: DeserializeOwned>(
    text: &str,
    place: impl Display,
    repair: &str,
) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        #[serde(default)]
        v: u64,
    }
    let damaged = |cause: serde_json::Error| {
        let cause = printable(&cause.to_string(), 200);
        Error::corrupt(format!("{place} is damaged: {cause}."), repair)
    };
    let Version { v } = serde_json::from_str(text).map_err(damaged)?;
    if v > JSON_VERSION {
        return Err(Error::newer_format(&place, v, JSON_VERSION));
    }
    serde_json::from_str(text).map_err(damaged)
}

/// Replaces a file with a JSON object and its format version.
pub fn write_json<T: Serialize>(path: &Path, body: &T) -> Result<()> {
    replace(path, print_json(body)?.as_bytes())
}

pub fn print_json<T: Serialize>(body: &T) -> Result<String> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        v: u64,
        #[serde(flatten)]
        body: &'a T,
    }
    let versioned = Versioned { v: JSON_VERSION, body };
    let text = serde_json::to_string_pretty(&versioned).map_err(Error::internal)?;
    Ok(text + "\n")
}

/// Replaces a file atomically, and returns once the new contents would survive a power cut.
pub fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    replace_from(path, contents)
}

/// [`replace`] with another file's contents, making the folder if need be.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    create_dir(parent(to))?;
    replace_from(to, File::open(from).map_err(failed("read", from))?)
}

fn replace_from(path: &Path, mut contents: impl Read) -> Result<()> {
    let mut write = || -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(parent(path))?;
        io::copy(&mut contents, &mut draft)?;
        draft.as_file().sync_all()?;
        hooks::write(|| {}, || draft.persist(path))??;
        Ok(())
    };
    write().map_err(failed("write", path))?;
    sync_parent(path)
}

/// Makes sure that a file exists, even if empty.
pub fn touch(path: &Path) -> Result<()> {
    open_private(path)?;
    sync_parent(path)
}

/// Removes a file durably, and says whether it was there.
pub fn remove(path: &Path) -> Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        removed => removed.map_err(failed("remove", path)).and(sync_parent(path)).map(|()| true),
    }
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(failed("create", to))?;
    sync_parent(to)
}

/// Creates a folder and its parents, if need be.
pub fn create_dir(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed("create", path))?;
    sync_parent(path)
}

/// A new folder inside another, removed on drop.
pub fn private_temp_dir(folder: &Path) -> Result<tempfile::TempDir> {
    let made =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(folder);
    made.map_err(failed("write in", folder))
}

/// Whether a folder's disk, or our quota of it, lacks room for another MiB.
pub fn is_full(folder: &Path) -> bool {
    let filled = tempfile::tempfile_in(folder).and_then(|mut file| {
        io::copy(&mut io::repeat(1).take(1 << 20), &mut file).and_then(|_| file.sync_all())
    });
    filled.is_err_and(|cause| {
        matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
    })
}

/// Fails unless a file can be made in this folder. It leaves nothing behind.
pub fn ensure_writable(folder: &Path) -> Result<()> {
    tempfile::tempfile_in(folder).map(drop).map_err(failed("write in", folder))
}

/// A folder's entries in order of name; none if there is no such folder.
pub fn list(path: &Path) -> Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened.map_err(failed("list", path))?,
    };
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.map_err(failed("list", path))?;
    paths.sort();
    Ok(paths)
}

/// Opens a file for reading and writing, creating it if need be.
pub(crate) fn open_private(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false).mode(0o600);
    options.open(path).map_err(failed("open", path))
}

/// Turns an I/O error into one that names the file.
pub fn failed<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| {
        Error::unavailable(
            format!("Cannot {verb} {}: {cause}.", path.display()),
            "Check the free disk space and the file's permissions, then try again.",
        )
    }
}

pub(crate) fn sync_parent(path: &Path) -> Result<()> {
    let folder = parent(path);
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed("sync", folder))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn json_is_private_and_versioned_and_a_newer_version_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a.json");
        write_json(&path, &json!({"x": 1})).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(read_json::<Value>(&path, "").unwrap(), Some(json!({"v": 1, "x": 1})));

        fs::write(&path, "\u{feff}{\"v\": 2}").unwrap();
        let error = read_json::<Value>(&path, "").unwrap_err();
        assert!(error.message.contains("a.json has format version 2"), "{error}");
    }

    #[test]
    fn an_oversized_file_and_a_dangling_link_are_errors() {
        let dir = tempfile::tempdir().unwrap();
        let (big, link) = (dir.path().join("big"), dir.path().join("link"));
        fs::write(&big, vec![b' '; (1 << 20) + 1]).unwrap();
        assert!(read_text(&big).unwrap_err().message.contains("1 MiB"));
        std::os::unix::fs::symlink("nowhere", &link).unwrap();
        assert!(read_text(&link).is_err());
    }
}
