//! What `sovr run` keeps on disk: for each project, and for each run.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_home::{FileLock, Home, IdentityDir, files};
use sovr_jail::Access;

const SAVED: &str = "projects";
const USED: &str = "used";
const RUNS: &str = "jails";
const UNREPORTED: &str = "unreported";
const LOCK: &str = "lock";

#[derive(Serialize, Deserialize)]
struct Saved {
    /// For whoever reads the file.
    project: PathBuf,
    access: Access,
}

/// One run's sockets. It is removed when dropped, or else by a later run.
pub(super) struct RunFolder {
    pub path: PathBuf,
    _lock: FileLock,
}

/// Marks a run whose changes the owner has not been told of, as when its terminal was closed.
pub struct Unreported {
    pub(super) start: Metadata,
    /// Of the first earlier run that left its mark.
    pub(super) earlier_start: Option<Metadata>,
    marks: Vec<PathBuf>,
    _lock: FileLock,
}

pub(super) fn saved_access(home: &Home, project: &Path) -> Result<Access> {
    let saved = files::read_json::<Saved>(&saved_file(home, project), "Add --forget to drop it.")?;
    let access = saved.map(|saved| saved.access).unwrap_or_default();
    // Another project's agent may have put a link there.
    let has_moved = |path: &&PathBuf| !path.canonicalize().is_ok_and(|real| real == **path);
    if let Some(path) = access.write.iter().chain(&access.read).find(has_moved) {
        let path = printable(&path.to_string_lossy(), 500);
        let message =
            format!("{path} was saved for this project, and is gone or has become a link.");
        return Err(Error::invalid(
            message,
            "Put it back, or add --forget and allow what is needed.",
        ));
    }
    Ok(access)
}

pub(super) fn save_access(home: &Home, project: &Path, access: &Access) -> Result<()> {
    let file = saved_file(home, project);
    if *access == Access::default() {
        return files::remove(&file).map(drop);
    }
    files::create_dir(&home.root().join(SAVED))?;
    let real = |paths: &BTreeSet<PathBuf>| {
        paths
            .iter()
            .map(|it| it.canonicalize().map_err(files::failed("find", it)))
            .collect::<Result<_>>()
    };
    let access =
        Access { write: real(&access.write)?, read: real(&access.read)?, ..access.clone() };
    files::write_json(&file, &Saved { project: project.to_owned(), access })
}

/// Notes for good that an agent could write to these.
pub(super) fn mark_used<'a>(home: &Home, folders: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let is_new = |folder: &PathBuf| !used_marks(home, folder).all(|mark| mark.exists());
    for folder in folders.filter_map(|it| it.canonicalize().ok()).filter(is_new) {
        files::create_dir(&home.root().join(SAVED))?;
        used_marks(home, &folder).try_for_each(|mark| files::touch(&mark))?;
    }
    Ok(())
}

pub(super) fn was_used(home: &Home, folder: &Path) -> bool {
    used_marks(home, folder).any(|mark| mark.exists())
}

/// By its path, and by what stays the same when it is moved.
fn used_marks(home: &Home, folder: &Path) -> impl Iterator<Item = PathBuf> {
    let birth = |file: &Metadata| file.created().ok()?.duration_since(UNIX_EPOCH).ok();
    let moved = folder
        .metadata()
        .ok()
        .and_then(|file| Some(format!("{}-{}", file.ino(), birth(&file)?.as_nanos())));
    let all = home.root().join(SAVED);
    [name_of(folder)].into_iter().chain(moved).map(move |name| all.join(name).with_extension(USED))
}

/// Where every jail's home is. They hold caches and are not sovr's own, so they lie outside its home.
pub(super) fn private_homes(user_home: &Path) -> PathBuf {
    let data = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    data.unwrap_or_else(|| user_home.join(".local/share")).join("sovr/jails")
}

pub(super) fn private_home(user_home: &Path, dir: &IdentityDir, project: &Path) -> PathBuf {
    private_homes(user_home).join(dir.address().as_str()).join(name_of(project))
}

impl RunFolder {
    pub fn new(home: &Home) -> Result<Self> {
        let all = home.run_folder().join(RUNS);
        files::create_dir(&all)?;
        let _one_at_a_time = FileLock::acquire(&all.with_extension(LOCK))?;
        for abandoned in files::list(&all)?.iter().filter(|it| !FileLock::is_held(&it.join(LOCK))) {
            let _ = fs::remove_dir_all(abandoned);
        }
        let path = all.join(sovr_keys::random_id()?.to_string());
        files::create_dir(&path)?;
        Ok(Self { _lock: FileLock::acquire(&path.join(LOCK))?, path })
    }
}

impl Unreported {
    pub(super) fn begin(home: &Home, project: &Path) -> Result<Self> {
        let (folder, name) = (home.run_folder().join(UNREPORTED), name_of(project));
        files::create_dir(&folder)?;
        let mut marks = files::list(&folder)?;
        marks.retain(|mark| {
            mark.file_stem().is_some_and(|stem| *stem == *name) && !FileLock::is_held(mark)
        });
        let earlier_start =
            marks.iter().filter_map(|it| it.metadata().ok()).min_by_key(|it| it.modified().ok());
        let own = folder.join(format!("{name}.{}", sovr_keys::random_id()?));
        let _lock = FileLock::acquire(&own)?;
        let start = own.metadata().map_err(files::failed("read", &own))?;
        marks.push(own);
        Ok(Self { start, earlier_start, marks, _lock })
    }

    /// The owner has been told.
    pub fn clear(self) {
        // One that stays only repeats a report.
        self.marks.iter().for_each(|mark| _ = fs::remove_file(mark));
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

fn saved_file(home: &Home, project: &Path) -> PathBuf {
    home.root().join(SAVED).join(name_of(project) + ".json")
}

fn name_of(project: &Path) -> String {
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    let plain = name.chars().filter(|it| it.is_ascii_alphanumeric() || *it == '-').take(32);
    let digest = Sha256::digest(project.as_os_str().as_encoded_bytes());
    format!("{}-{}", String::from_iter(plain), hex::encode(&digest[..12]))
}
