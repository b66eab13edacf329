//! Freezing a scope, and voiding its approvals.

use serde::{Deserialize, Serialize};
use sovr_core::Result;

use crate::approval::Subject;
use crate::audit::Event;
use crate::ledger::Receipt;
use crate::{Commit, Freeze, FrozenBy, Gate, RUN_TOKEN_FILE};

/// When the home's last freeze ended, for machines whose approvals it could not reach.
const UNFROZEN_FILE: &str = "unfrozen.json";

#[derive(Serialize, Deserialize)]
struct Unfrozen {
    at: i64,
}

impl Gate {
    /// Stops the identity. Once this returns, nothing more is signed. It gives the payments that
    /// were signed already, and so may still be mined.
    ///
    /// The sentinel is written first, so that an error from the later steps leaves it in force.
    pub fn freeze(&self, reason: &str) -> Result<Vec<Receipt>> {
        Freeze::write(self.dir(), FrozenBy::Owner, reason)?;
        // This too comes before the lock, since an agent could hold that for ever to keep the token.
        self.dir().remove(RUN_TOKEN_FILE).err().inspect(|error| tracing::warn!("{error}"));
        self.commit(|commit| {
            commit.finish_freeze(FrozenBy::Owner, reason)?;
            if commit.dir().is_home() {
                return Ok(Vec::new());
            }
            Ok(commit.ledger()?.unresolved().filter_map(|payment| payment.receipt()).collect())
        })
    }
}

impl Commit<'_> {
    /// Deletes the run token of a scope that was frozen by creating `FREEZE.json` by hand.
    pub fn confirm_manual_freeze(&mut self) -> Result<()> {
        if Freeze::sentinel(self.dir())?.is_some() {
            self.dir().remove(RUN_TOKEN_FILE)?;
        }
        Ok(())
    }

    /// Voids what was approved before a freeze that is ending, on every machine.
    pub fn void_approvals_everywhere(&mut self) -> Result<()> {
        if self.dir().database().is_some() {
            self.dir().write_json(UNFROZEN_FILE, &Unfrozen { at: self.now.wall })?;
        }
        self.void_approvals()
    }

    pub(crate) fn void_approvals_frozen_elsewhere(&mut self) -> Result<()> {
        let home_dir = self.dir().home().dir();
        if home_dir.database().is_none() {
            return Ok(());
        }
        let Some(Unfrozen { at }) =
            home_dir.read_json(UNFROZEN_FILE, "Freeze and unfreeze @home.")?
        else {
            return Ok(());
        };
        self.void_approvals_of(|approval| {
            approval.created.wall <= at && matches!(approval.subject, Subject::Secret { .. })
        })
    }

    pub(crate) fn auto_freeze(&mut self, reason: &str) -> Result<()> {
        Freeze::write(self.dir(), FrozenBy::Auto, reason)?;
        self.notify("Frozen", &format!("was frozen after {reason}"), None);
        self.finish_freeze(FrozenBy::Auto, reason)
    }

    fn finish_freeze(&mut self, by: FrozenBy, reason: &str) -> Result<()> {
        let voided = self.dir().remove(RUN_TOKEN_FILE).and(self.void_approvals());
        let event = Event::new(if by == FrozenBy::Auto { "freeze.auto" } else { "freeze" });
        self.audit(event.with("reason", reason)).and(voided)
    }
}
