//! The logins and unused links of running consoles, as other processes see and end them.
//!
//! Each is a file in `run/logins/`, which its console keeps locked. It holds no secret and lets
//! nobody in. Deleting it ends the login, so that takes no key, no answer and no free disk space.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::text::printable;
use sovr_core::{Error, Id, Moment, Result};
use sovr_home::{FileLock, Home, clock, files};

const FOLDER: &str = "run/logins";
const LOGIN_SUFFIX: &str = "login";
const LINK_SUFFIX: &str = "link";
const UNKNOWN_BROWSER: &str = "A browser";

#[derive(Serialize)]
pub struct Listed {
    pub id: Id,
    /// From its `User-Agent`, such as `Safari on iPhone`.
    pub browser: String,
    pub since: Option<i64>,
}

/// Keeps a login or link valid, until it is dropped or ended.
pub(crate) struct Record {
    pub id: Id,
    home: Home,
    path: PathBuf,
    made: Moment,
    lifetime_ms: i64,
    /// A new key or passphrase changes it, even one that was copied in by hand.
    owner_file: Option<String>,
    _lock: FileLock,
}

#[derive(Deserialize)]
struct Stored {
    browser: String,
    since: i64,
}

/// Oldest first.
pub fn list(home: &Home) -> Result<Vec<Listed>> {
    let listed = |path: &PathBuf| {
        let id = id_of_live_login(path)?;
        let stored = files::read_json::<Stored>(path, "").ok().flatten();
        let browser = stored.as_ref().map_or(UNKNOWN_BROWSER, |it| it.browser.as_str());
        Some(Listed { id, browser: printable(browser, 64), since: stored.map(|it| it.since) })
    };
    let mut all = Vec::from_iter(paths(home)?.iter().filter_map(listed));
    all.sort_by_key(|login| login.since);
    Ok(all)
}

pub fn end(home: &Home, id: Id) -> Result<()> {
    if files::remove(&path_of(home, id, LOGIN_SUFFIX))? {
        return Ok(());
    }
    let message = format!("{} has no login {id}.", home.root().display());
    Err(Error::not_found(message, "`sovr console logins` lists them."))
}

/// Ends every link and login, and names the logins.
pub fn end_all(home: &Home) -> Result<Vec<Id>> {
    // Links go first, so that none can become a login that is missed.
    for path in paths(home)?.iter().filter(|path| has_suffix(path, LINK_SUFFIX)) {
        files::remove(path)?;
    }
    let mut ended = Vec::new();
    for path in paths(home)?.iter().filter(|path| has_suffix(path, LOGIN_SUFFIX)) {
        ended.extend(id_of_live_login(path));
        files::remove(path)?;
    }
    Ok(ended)
}

/// Removes what consoles that no longer run have left.
pub(crate) fn remove_abandoned(home: &Home) -> Result<()> {
    let mut abandoned = paths(home)?.into_iter().filter(|path| !FileLock::is_held(path));
    abandoned.try_for_each(|path| files::remove(&path).map(drop))
}

impl Record {
    pub fn of_link(home: &Home, lifetime_ms: i64) -> Result<Self> {
        Self::create(home, LINK_SUFFIX, lifetime_ms)
    }

    pub fn of_login(home: &Home, lifetime_ms: i64, user_agent: &str) -> Result<Self> {
        let record = Self::create(home, LOGIN_SUFFIX, lifetime_ms)?;
        let stored =
            json!({ "v": 1, "browser": browser_of(user_agent), "since": record.made.wall });
        // On a full disk it stays empty: the owner must still be able to log in and freeze.
        if let Err(cause) = fs::write(&record.path, stored.to_string()) {
            tracing::warn!("{}", files::failed("write", &record.path)(cause).message);
        }
        Ok(record)
    }

    pub fn is_valid(&self) -> bool {
        !self.made.possibly_passed(self.lifetime_ms, clock::now())
            && self.path.exists()
            && self.home.owner_file_text().is_ok_and(|text| text == self.owner_file)
    }

    fn create(home: &Home, suffix: &str, lifetime_ms: i64) -> Result<Self> {
        let (id, owner_file) = (sovr_keys::random_id()?, home.owner_file_text()?);
        files::create_dir(&home.root().join(FOLDER))?;
        let path = path_of(home, id, suffix);
        let _lock = FileLock::acquire(&path)?;
        let made = clock::now();
        Ok(Self { id, home: home.clone(), path, made, lifetime_ms, owner_file, _lock })
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        // One that stays is unlocked, and so counts as abandoned.
        let _ = fs::remove_file(&self.path);
    }
}

fn paths(home: &Home) -> Result<Vec<PathBuf>> {
    files::list(&home.root().join(FOLDER))
}

fn path_of(home: &Home, id: Id, suffix: &str) -> PathBuf {
    home.root().join(FOLDER).join(format!("{id}.{suffix}"))
}

fn id_of_live_login(path: &Path) -> Option<Id> {
    let id = path.file_stem()?.to_str()?.parse().ok()?;
    (has_suffix(path, LOGIN_SUFFIX) && FileLock::is_held(path)).then_some(id)
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.extension().is_some_and(|extension| extension == suffix)
}

/// A `User-Agent` also names the browsers and systems that it imitates, so the order matters.
fn browser_of(user_agent: &str) -> String {
    let first = |names: &[(&str, &'static str)]| {
        names.iter().find(|(mark, _)| user_agent.contains(mark)).map(|(_, name)| *name)
    };
    let browsers = [
        ("Edg", "Edge"),
        ("Firefox", "Firefox"),
        ("FxiOS", "Firefox"),
        ("Chrome", "Chrome"),
        ("CriOS", "Chrome"),
        ("Safari", "Safari"),
    ];
    let systems = [
        ("iPhone", "iPhone"),
        ("iPad", "iPad"),
        ("Android", "Android"),
        ("Windows", "Windows"),
        ("Mac OS", "macOS"),
        ("Linux", "Linux"),
    ];
    let browser = first(&browsers).unwrap_or(UNKNOWN_BROWSER);
    first(&systems).map_or_else(|| browser.to_owned(), |system| format!("{browser} on {system}"))
}
