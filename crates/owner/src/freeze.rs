//! Stopping an identity, and letting it go on.

use serde::Serialize;
use sovr_core::{Address, Error, Result};
use sovr_gate::audit::Event;
use sovr_gate::ledger::Receipt;
use sovr_gate::{FREEZE_FILE, Freeze, Gate};
use sovr_home::{IdentityDir, files};

/// How far a freeze got. Its steps can fail one by one, and the owner must learn which held.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stopped {
    pub address: Address,
    pub frozen: bool,
    pub wiped: bool,
    /// Whether the owner has ever seen the recovery words.
    pub backed_up: bool,
    /// Signed, and not yet confirmed.
    pub beyond_recall: Vec<Receipt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

pub fn freeze(dir: &IdentityDir, reason: &str) -> Stopped {
    let (beyond_recall, error) = match Gate::new(dir.clone()).freeze(reason) {
        Ok(payments) => (payments, None),
        Err(error) => (Vec::new(), Some(error)),
    };
    Stopped {
        address: dir.address().clone(),
        frozen: Freeze::read(dir).is_some(),
        wiped: false,
        backed_up: dir.profile().is_ok_and(|profile| profile.backed_up),
        beyond_recall,
        error,
    }
}

impl Stopped {
    /// Deletes the keystore, once that is on record.
    pub fn wipe(&mut self, dir: &IdentityDir) {
        let outcome = Gate::new(dir.clone()).commit(|commit| {
            commit.audit(Event::new("owner.wipe").with("backedUp", self.backed_up))?;
            dir.wipe_keystore()
        });
        self.wiped = outcome.is_ok();
        self.error = outcome.err().or(self.error.take());
    }
}

/// Ends a freeze, and says whether there was one. Either way, denials are counted afresh.
pub fn unfreeze(dir: &IdentityDir) -> Result<bool> {
    Gate::new(dir.clone()).commit(|commit| {
        let was_frozen = Freeze::read(dir).is_some();
        commit.audit(Event::new("owner.unfreeze").with("wasFrozen", was_frozen))?;
        commit.forget_denials()?;
        if was_frozen {
            // A sentinel that was made by hand, or just before a crash, has voided nothing.
            commit.void_approvals()?;
            files::remove(&dir.file(FREEZE_FILE))?;
        }
        Ok(was_frozen)
    })
}
