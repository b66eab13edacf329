//! Replacing a ledger that cannot be read.

use std::path::PathBuf;

use sovr_core::{Error, Result};
use sovr_gate::Gate;
use sovr_gate::audit::Event;
use sovr_gate::ledger::{LEDGER_FILE, Ledger};
use sovr_home::{IdentityDir, files};

use crate::custody::{self, Prompt};

/// Starts an empty ledger in place of a damaged or missing one, and gives the old file's new path.
/// A sound ledger is refused, since a reset gives back the day's caps.
pub fn reset(dir: &IdentityDir, prompt: &dyn Prompt) -> Result<Option<PathBuf>> {
    // Opening the keystore reveals an owner key even if its file has been hidden.
    if dir.has_keystore()? {
        custody::open(dir, prompt)?;
    }
    prompt.authority(dir.home())?;
    Gate::new(dir.clone()).commit(|commit| {
        let damage = match commit.ledger() {
            Err(error) if error.is_damage() => error,
            Err(error) => return Err(error),
            Ok(_) => {
                return Err(Error::invalid(
                    format!("The ledger of {} is sound, so it was left as it is.", dir.label()),
                    "For more room to spend, use `sovr set-autonomy --raise-cap`.",
                ));
            }
        };
        commit.audit(Event::new("owner.ledger_reset").because(&damage))?;
        // Only the old ledger could say which of them had been used.
        commit.void_approvals()?;
        let ledger = dir.file(LEDGER_FILE);
        let aside = ledger.with_extension(format!("damaged-{}.jsonl", commit.now().wall));
        let aside = ledger.exists().then_some(aside);
        if let Some(aside) = &aside {
            files::rename(&ledger, aside)?;
        }
        Ledger::create(dir, commit.now())?;
        Ok(aside)
    })
}
