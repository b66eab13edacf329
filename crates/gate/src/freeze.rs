//! Whether a scope is frozen. The gate can only freeze; unfreezing is in the owner's crate.
//!
//! Under an owner key a scope also needs a run token that the owner has signed. A freeze deletes
//! that, so deleting `FREEZE.json` does not unfreeze.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result, lock};
use sovr_home::{FileLock, ScopeDir, clock, files};
use sovr_keys::{OwnerKey, OwnerPublicKey, OwnerSignature};

pub(crate) const COMMIT_LOCK: &str = "commit.lock";
pub const FREEZE_FILE: &str = "FREEZE.json";
pub const RUN_TOKEN_FILE: &str = "leave-to-run.json";
const RUN_TOKEN_FORM: &str = "leave to run";
const MAX_REASON_CHARS: usize = 300;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Freeze {
    pub by: FrozenBy,
    pub reason: String,
    pub at: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FrozenBy {
    #[default]
    Owner,
    Auto,
}

#[derive(Serialize, Deserialize)]
struct RunToken {
    signature: OwnerSignature,
}

impl Freeze {
    /// Anything but a clear "no such file" is a freeze.
    pub fn read(dir: &ScopeDir) -> Option<Self> {
        Self::find(dir)
            .unwrap_or_else(|error| Some(Self { reason: error.message, ..Self::default() }))
    }

    /// As [`Self::read`], but a database that cannot be asked is an error.
    pub fn find(dir: &ScopeDir) -> Result<Option<Self>> {
        let sentinel = Self::sentinel(dir)?;
        if sentinel.is_some() || has_run_token(dir)? {
            return Ok(sentinel);
        }
        let reason = "the owner has not signed the end of its last freeze".to_owned();
        Ok(Some(Self { reason, ..Self::default() }))
    }

    pub fn issue_run_token(dir: &ScopeDir, key: &OwnerKey) -> Result<()> {
        dir.write_json(
            RUN_TOKEN_FILE,
            &RunToken { signature: key.sign(RUN_TOKEN_FORM, &dir.selector())? },
        )
    }

    pub(crate) fn sentinel(dir: &ScopeDir) -> Result<Option<Self>> {
        // A file still stops this machine, so that the owner needs no database to do that.
        if dir.database().is_some()
            && let Some(freeze) = Self::sentinel(&dir.home().without_database().dir())?
        {
            return Ok(Some(freeze));
        }
        if !dir.has(FREEZE_FILE)? {
            return Ok(None);
        }
        Ok(match dir.read_json::<Self>(FREEZE_FILE, "") {
            Ok(Some(freeze)) => {
                Some(Self { reason: printable(&freeze.reason, MAX_REASON_CHARS), ..freeze })
            }
            // It was lifted in between. A file that reads as absent may be a dangling link.
            Ok(None) if !dir.has(FREEZE_FILE)? => None,
            _ => Some(Self { reason: format!("{FREEZE_FILE} cannot be read"), ..Self::default() }),
        })
    }

    pub fn ensure_none(dir: &ScopeDir) -> Result<()> {
        let Some(Self { reason, .. }) = Self::find(dir)? else { return Ok(()) };
        let address = dir.selector();
        let reason = if reason.is_empty() { reason } else { format!(": {reason}") };
        Err(Error::new(
            Code::Frozen,
            format!("{address} is frozen{reason}."),
            format!("Stop, and tell the owner, who alone can run `sovr unfreeze {address}`."),
        ))
    }

    /// A freeze of `dir` does not return while this is held. A database has a lock of its own.
    pub fn delay(dir: &ScopeDir) -> Result<Option<FileLock>> {
        dir.database().is_none().then(|| FileLock::acquire(&dir.file(COMMIT_LOCK))).transpose()
    }

    pub(crate) fn write(dir: &ScopeDir, by: FrozenBy, reason: &str) -> Result<()> {
        let freeze = Self { by, reason: reason.to_owned(), at: clock::now().wall };
        match dir.write_json(FREEZE_FILE, &freeze) {
            // An empty file freezes too, and can usually still be made on a full disk.
            Err(error) if dir.database().is_none() => {
                files::touch(&dir.file(FREEZE_FILE)).map_err(|_| error)
            }
            Err(error) => {
                files::create_dir(dir.path())?;
                Self::write(&dir.home().without_database().dir(), by, reason)?;
                let message = format!("Only this machine is stopped. {}", error.message);
                Err(Error { message, ..error })
            }
            written => written,
        }
    }
}

fn has_run_token(dir: &ScopeDir) -> Result<bool> {
    let Some(owner) = dir.home().owner()? else { return Ok(true) };
    let token = match dir.read_json::<RunToken>(RUN_TOKEN_FILE, "") {
        Err(error) if error.is_damage() => None,
        read => read?,
    };
    let Some(RunToken { signature }) = token else { return Ok(false) };
    // Checking a signature takes longer than all the rest of a request to the proxy.
    static CHECKED: Mutex<BTreeMap<String, (OwnerPublicKey, OwnerSignature)>> =
        Mutex::new(BTreeMap::new());
    let (scope, signed) = (dir.selector(), (owner, signature));
    if lock(&CHECKED).get(scope) == Some(&signed) {
        return Ok(true);
    }
    let is_signed = owner.has_signed(RUN_TOKEN_FORM, &scope, &signed.1);
    lock(&CHECKED).extend(is_signed.then(|| (scope.to_owned(), signed)));
    Ok(is_signed)
}
