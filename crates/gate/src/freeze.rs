//! The freeze sentinel. The gate can only set it; lifting it belongs to the owner's crate.

use std::io::ErrorKind;

use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use sovr_home::{IdentityDir, clock, files};

use crate::audit::Event;
use crate::ledger::Receipt;
use crate::{Commit, Gate};

pub const FREEZE_FILE: &str = "FREEZE.json";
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

impl Freeze {
    /// Anything but a clear "no such file" is a freeze.
    pub fn read(dir: &IdentityDir) -> Option<Self> {
        let path = dir.file(FREEZE_FILE);
        if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return None;
        }
        Some(match files::read_json::<Self>(&path, "") {
            Ok(Some(freeze)) => {
                Self { reason: printable(&freeze.reason, MAX_REASON_CHARS), ..freeze }
            }
            _ => Self { reason: format!("{FREEZE_FILE} cannot be read"), ..Self::default() },
        })
    }

    pub fn ensure_none(dir: &IdentityDir) -> Result<()> {
        let Some(Self { reason, .. }) = Self::read(dir) else { return Ok(()) };
        let address = dir.selector();
        let reason = if reason.is_empty() { reason } else { format!(": {reason}") };
        Err(Error::new(
            Code::Frozen,
            format!("{address} is frozen{reason}."),
            format!("Stop, and tell the owner, who alone can run `sovr unfreeze {address}`."),
        ))
    }

    fn write(dir: &IdentityDir, by: FrozenBy, reason: &str) -> Result<()> {
        let path = dir.file(FREEZE_FILE);
        let freeze = Self { by, reason: reason.to_owned(), at: clock::now().wall };
        // An empty file freezes too, and can usually still be made on a full disk.
        files::write_json(&path, &freeze).or_else(|error| files::touch(&path).map_err(|_| error))
    }
}

impl Gate {
    /// Stops the identity. Once this returns, nothing more is signed. It gives the payments that
    /// were signed already and are beyond recall.
    ///
    /// The sentinel is written first, so that an error from the later steps leaves it in force.
    pub fn freeze(&self, reason: &str) -> Result<Vec<Receipt>> {
        Freeze::write(self.dir(), FrozenBy::Owner, reason)?;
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
    pub(crate) fn auto_freeze(&mut self, reason: &str) -> Result<()> {
        Freeze::write(self.dir(), FrozenBy::Auto, reason)?;
        self.finish_freeze(FrozenBy::Auto, reason)
    }

    fn finish_freeze(&mut self, by: FrozenBy, reason: &str) -> Result<()> {
        let voided = self.void_approvals();
        let event = Event::new(if by == FrozenBy::Auto { "freeze.auto" } else { "freeze" });
        self.audit(event.with("reason", reason)).and(voided)
    }
}
