//! The freeze sentinel. The gate can only set it; lifting it belongs to the owner's crate.
//!
//! Under an owner key a folder also needs a signed leave to run. Freezing destroys that, so deleting
//! the sentinel ends nothing.

use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use sovr_home::{FileLock, IdentityDir, clock, files};
use sovr_keys::{OwnerKey, OwnerSignature};

use crate::approval::Subject;
use crate::audit::Event;
use crate::gate::COMMIT_LOCK;
use crate::ledger::Receipt;
use crate::{Commit, Gate};

pub const FREEZE_FILE: &str = "FREEZE.json";
pub const LEAVE_FILE: &str = "leave-to-run.json";
const LEAVE: &str = "leave to run";
/// When the home's last freeze ended, for machines whose approvals it could not reach.
const THAW_FILE: &str = "unfrozen.json";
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
struct Thaw {
    at: i64,
}

#[derive(Serialize, Deserialize)]
struct Leave {
    signature: OwnerSignature,
}

impl Freeze {
    /// Anything but a clear "no such file" is a freeze.
    pub fn read(dir: &IdentityDir) -> Option<Self> {
        Self::find(dir)
            .unwrap_or_else(|error| Some(Self { reason: error.message, ..Self::default() }))
    }

    /// As [`Self::read`], but a database that cannot be asked is an error.
    pub fn find(dir: &IdentityDir) -> Result<Option<Self>> {
        let sentinel = Self::sentinel(dir)?;
        if sentinel.is_some() || has_leave(dir)? {
            return Ok(sentinel);
        }
        let reason = "the owner has not signed the end of its last freeze".to_owned();
        Ok(Some(Self { reason, ..Self::default() }))
    }

    pub fn give_leave(dir: &IdentityDir, key: &OwnerKey) -> Result<()> {
        dir.write_json(LEAVE_FILE, &Leave { signature: key.sign(LEAVE, &dir.selector())? })
    }

    fn sentinel(dir: &IdentityDir) -> Result<Option<Self>> {
        // A file still stops this machine, so that the owner needs no database to do that.
        if dir.database().is_some()
            && let Some(freeze) = Self::sentinel(&dir.home().without_database().commons())?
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

    pub fn ensure_none(dir: &IdentityDir) -> Result<()> {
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
    pub fn delay(dir: &IdentityDir) -> Result<Option<FileLock>> {
        dir.database().is_none().then(|| FileLock::acquire(&dir.file(COMMIT_LOCK))).transpose()
    }

    fn write(dir: &IdentityDir, by: FrozenBy, reason: &str) -> Result<()> {
        let freeze = Self { by, reason: reason.to_owned(), at: clock::now().wall };
        match dir.write_json(FREEZE_FILE, &freeze) {
            // An empty file freezes too, and can usually still be made on a full disk.
            Err(error) if dir.database().is_none() => {
                files::touch(&dir.file(FREEZE_FILE)).map_err(|_| error)
            }
            Err(error) => {
                files::create_dir(dir.path())?;
                Self::write(&dir.home().without_database().commons(), by, reason)?;
                let message = format!("Only this machine is stopped. {}", error.message);
                Err(Error { message, ..error })
            }
            written => written,
        }
    }
}

impl Gate {
    /// Stops the identity. Once this returns, nothing more is signed. It gives the payments that
    /// were signed already and are beyond recall.
    ///
    /// The sentinel is written first, so that an error from the later steps leaves it in force.
    pub fn freeze(&self, reason: &str) -> Result<Vec<Receipt>> {
        Freeze::write(self.dir(), FrozenBy::Owner, reason)?;
        // Also before the lock, which whoever wants to keep the leave could hold for ever.
        self.dir().remove(LEAVE_FILE).err().inspect(|error| tracing::warn!("{error}"));
        self.commit(|commit| {
            commit.finish_freeze(FrozenBy::Owner, reason)?;
            if commit.dir().is_commons() {
                return Ok(Vec::new());
            }
            Ok(commit.ledger()?.unresolved().filter_map(|payment| payment.receipt()).collect())
        })
    }
}

impl Commit<'_> {
    /// Makes a sentinel that was written by hand as hard to lift as any other.
    pub fn uphold_freeze(&mut self) -> Result<()> {
        if Freeze::sentinel(self.dir())?.is_some() {
            self.dir().remove(LEAVE_FILE)?;
        }
        Ok(())
    }

    /// Voids what was approved before a freeze that is ending, on every machine.
    pub fn void_approvals_everywhere(&mut self) -> Result<()> {
        if self.dir().database().is_some() {
            self.dir().write_json(THAW_FILE, &Thaw { at: self.now.wall })?;
        }
        self.void_approvals()
    }

    pub(crate) fn void_approvals_frozen_elsewhere(&mut self) -> Result<()> {
        let commons = self.dir().home().commons();
        if commons.database().is_none() {
            return Ok(());
        }
        let Some(Thaw { at }) = commons.read_json(THAW_FILE, "Freeze and unfreeze @home.")? else {
            return Ok(());
        };
        self.void_approvals_of(|approval| {
            approval.created.wall <= at && matches!(approval.subject, Subject::Secret { .. })
        })
    }

    pub(crate) fn auto_freeze(&mut self, reason: &str) -> Result<()> {
        Freeze::write(self.dir(), FrozenBy::Auto, reason)?;
        self.notify("Frozen", &format!("was frozen after {reason}"));
        self.finish_freeze(FrozenBy::Auto, reason)
    }

    fn finish_freeze(&mut self, by: FrozenBy, reason: &str) -> Result<()> {
        let voided = self.dir().remove(LEAVE_FILE).and(self.void_approvals());
        let event = Event::new(if by == FrozenBy::Auto { "freeze.auto" } else { "freeze" });
        self.audit(event.with("reason", reason)).and(voided)
    }
}

fn has_leave(dir: &IdentityDir) -> Result<bool> {
    let Some(owner) = dir.home().owner()? else { return Ok(true) };
    let leave = match dir.read_json::<Leave>(LEAVE_FILE, "") {
        Err(error) if error.is_damage() => None,
        read => read?,
    };
    Ok(leave.is_some_and(|leave| owner.has_signed(LEAVE, &dir.selector(), &leave.signature)))
}
