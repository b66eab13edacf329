//! Secrets as files, for commands that take a path. An agent knows a file only by its id.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use serde_json::json;
use sovr_core::text::quoted;
use sovr_core::{Code, Error, Moment, Result, lock};
use sovr_home::{Home, clock, files};

use super::SecretLease;
use super::process::POLL;
use super::watchdog::Watchdog;
use super::wire::Mounted;
use crate::{Refusal, invalid};

const PREFIX: &str = "mount_";
const ID_BYTES: usize = PREFIX.len() + 16;
const LIFETIME_MS: i64 = 5 * 60_000;
const MAX_PER_CALLER: usize = 16;

pub(super) struct Mounts {
    root: PathBuf,
    live: Mutex<HashMap<String, Mount>>,
}

#[derive(Clone)]
pub(super) struct MountedFile {
    pub id: String,
    pub path: PathBuf,
    pub lease: Arc<SecretLease>,
}

struct Mount {
    who: String,
    made: Moment,
    file: MountedFile,
    _folder: Folder,
}

/// Removed when dropped, or by its [`Watchdog`], or else by the next server's sweep.
struct Folder {
    path: PathBuf,
    /// Tells a sweep that its server lives.
    _lock: File,
    _watchdog: Watchdog,
}

impl Mounts {
    /// Sweeps away what dead servers left.
    pub fn open(home: &Home) -> Arc<Self> {
        // The runtime folder is in memory, so a value there never reaches a disk or a backup.
        let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let runtime = runtime.filter(|path| path.is_absolute() && is_private(path));
        let in_home = home.root().join("mounts");
        let runtime = runtime.map(|path| path.join("sovr-mounts"));
        for root in runtime.iter().chain([&in_home]).filter(|root| root.is_dir()) {
            if let Err(error) = sweep(root) {
                tracing::warn!("{error}");
            }
        }
        Arc::new(Self { root: runtime.unwrap_or(in_home), live: Mutex::default() })
    }

    pub fn ensure_room(&self, who: &str) -> Result<()> {
        if lock(&self.live).values().filter(|mount| mount.who == who).count() < MAX_PER_CALLER {
            return Ok(());
        }
        let message = format!("You have {MAX_PER_CALLER} mounts, which is the limit.");
        Err(Error::new(Code::RateLimited, message, "Call release_mount."))
    }

    pub async fn add(
        self: &Arc<Self>,
        who: &str,
        name: &str,
        lease: SecretLease,
    ) -> Result<Mounted> {
        let (id, lease) = (format!("{PREFIX}{}", sovr_keys::random_id()?), Arc::new(lease));
        let allowed = SecretLease::ensure_all_allowed(std::slice::from_ref(&lease)).await;
        // No await until it is listed, so that neither the limit nor a cancelled call can race it.
        let written =
            allowed.and(self.ensure_room(who)).and_then(|()| self.write(name, lease.value()?));
        let (_folder, path) = match written {
            Ok(written) => written,
            Err(error) => {
                SecretLease::finish_all(vec![lease], json!({ "error": error.code })).await;
                return Err(error);
            }
        };
        let (who, made) = (who.to_owned(), clock::now());
        let file = MountedFile { id: id.clone(), path, lease };
        lock(&self.live).insert(id.clone(), Mount { who, made, file, _folder });
        tokio::spawn(watch(Arc::downgrade(self), id.clone()));
        Ok(Mounted { mount_id: id, permissions: "0600".into(), expires_in: "5 minutes".into() })
    }

    /// The files that these arguments name. Another caller's file counts as missing.
    pub fn named_in(&self, who: &str, args: &[String]) -> Result<Vec<MountedFile>> {
        let (live, now) = (lock(&self.live), clock::now());
        let pass = |id: &str| match live.get(id) {
            Some(mount) if mount.who == who && !mount.made.possibly_passed(LIFETIME_MS, now) => {
                Ok(mount.file.clone())
            }
            _ => Err(Refusal::MountNotFound.error(
                format!("There is no mount {id}: it was released, or has expired."),
                "Call mount_secret again.",
            )),
        };
        args.iter().filter_map(|arg| id_in(arg)).map(pass).collect()
    }

    pub fn holds(&self, who: &str, id: &str) -> bool {
        lock(&self.live).get(id).is_some_and(|mount| mount.who == who)
    }

    pub async fn remove(&self, id: &str, why: &str) {
        let lease = lock(&self.live).remove(id).map(|mount| mount.file.lease);
        SecretLease::finish_all(lease.into_iter().collect(), json!({ "removed": why })).await;
    }

    pub async fn remove_all(&self) {
        let all = lock(&self.live).drain().map(|(_, mount)| mount.file.lease).collect();
        SecretLease::finish_all(all, json!({ "removed": "exit" })).await;
    }

    fn write(&self, name: &str, value: &str) -> Result<(Folder, PathBuf)> {
        files::create_dir(&self.root)?;
        let _no_sweep = lock_folder(&self.root)?;
        // Not the id, from which an agent could work out the path.
        let path = self.root.join(sovr_keys::random_id()?.to_string());
        let _watchdog = Watchdog::removing(&path)?;
        files::create_dir(&path)?;
        let folder = Folder { _lock: lock_folder(&path)?, path, _watchdog };
        let path = folder.path.join(name);
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(value.as_bytes()))
            .map_err(files::failed("write in", &self.root))?;
        Ok((folder, path))
    }
}

impl MountedFile {
    /// The part of the path that an agent cannot guess.
    pub fn folder_name(&self) -> Option<&str> {
        self.path.parent()?.file_name()?.to_str()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(error) = remove_folder(&self.path) {
            tracing::warn!("{error}");
        }
    }
}

/// The file's name. What was asked for loses any folders.
pub(super) fn file_name(asked: Option<&str>) -> Result<&str> {
    let Some(asked) = asked else { return Ok("secret") };
    let name = asked.rsplit(['/', '\\']).next().unwrap_or_default();
    // It ends up in an argument, where it must not get past the rule for slots.
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-' | '_' | ' ');
    if (1..=128).contains(&name.len()) && name.chars().all(is_plain) && !matches!(name, "." | "..")
    {
        return Ok(name);
    }
    Err(invalid(
        format!("{} cannot be the file's name.", quoted(asked)),
        "Use up to 128 letters, digits, spaces, dots, dashes and underscores.",
    ))
}

/// Removes a file when its time is up, or its grant is, or there is a freeze.
async fn watch(mounts: Weak<Mounts>, id: String) {
    loop {
        tokio::time::sleep(POLL).await;
        let Some(mounts) = mounts.upgrade() else { return };
        let found = lock(&mounts.live).get(&id).map(|mount| (mount.made, mount.file.lease.clone()));
        let Some((made, lease)) = found else { return };
        if made.possibly_passed(LIFETIME_MS, clock::now()) {
            return mounts.remove(&id, "expired").await;
        }
        if SecretLease::ensure_all_allowed(&[lease]).await.is_err() {
            return mounts.remove(&id, "no longer allowed").await;
        }
    }
}

fn id_in(arg: &str) -> Option<&str> {
    let mut candidates = arg.match_indices(PREFIX).filter_map(|(at, _)| arg.get(at..at + ID_BYTES));
    candidates.find(|id| id[PREFIX.len()..].bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn sweep(root: &Path) -> Result<()> {
    let _no_new_folder = lock_folder(root)?;
    let is_orphan = |path: &PathBuf| File::open(path).is_ok_and(|folder| folder.try_lock().is_ok());
    files::list(root)?.into_iter().filter(is_orphan).try_for_each(|path| remove_folder(&path))
}

fn lock_folder(folder: &Path) -> Result<File> {
    let opened = File::open(folder).and_then(|file| file.lock().map(|()| file));
    opened.map_err(files::failed("lock", folder))
}

fn remove_folder(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            Err(files::failed("remove", path)(cause))
        }
        _ => Ok(()),
    }
}

/// After `su`, the variable may still name another user's folder.
fn is_private(folder: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let me = rustix::process::geteuid().as_raw();
    fs::metadata(folder)
        .is_ok_and(|meta| meta.is_dir() && meta.uid() == me && meta.mode() & 0o077 == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_in_its_folder() {
        assert_eq!(file_name(Some("../../keys/id.pem")), Ok("id.pem"));
        for asked in ["..", "a/", "a,exec=b", "a\nb"] {
            assert!(file_name(Some(asked)).is_err(), "{asked}");
        }
    }

    #[test]
    fn only_a_whole_id_names_a_mount() {
        assert_eq!(id_in("--key=mount_0123456789abcdef"), Some("mount_0123456789abcdef"));
        assert_eq!(id_in("mount_point_of_the_big_disk").or(id_in("mount_0123456789abcdeé")), None);
    }
}
