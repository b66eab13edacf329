//! Showing the recovery words, and recording any backup. A full disk never prevents a backup.

use sovr_core::{Code, Result};
use sovr_gate::audit::Event;
use sovr_gate::{Commit, Gate};
use sovr_home::{Profile, ScopeDir, files};

use crate::custody::{self, Prompt};

/// Hands the words to `show`, after the audit log has recorded that, if it has room.
pub fn show_words(
    dir: &ScopeDir,
    prompt: &dyn Prompt,
    show: impl FnOnce(&str) -> Result<()>,
) -> Result<()> {
    let phrase = custody::open(dir, prompt)?.phrase;
    prompt.authority(dir.home())?;
    Gate::new(dir.clone()).commit(|commit| audit(commit, Event::new("owner.backup")))?;
    show(&phrase.expose())?;
    note_made(dir)
}

pub(crate) fn audit(commit: &Commit, event: Event) -> Result<()> {
    despite_a_full_disk(commit.dir(), "The audit log lacks this backup", commit.audit(event))
}

pub(crate) fn note_made(dir: &ScopeDir) -> Result<()> {
    let noted = Gate::new(dir.clone())
        .commit(|_| dir.write_profile(&Profile { backed_up: true, ..dir.profile()? }));
    despite_a_full_disk(dir, "The backup is whole, but not on record", noted)
}

pub(crate) fn despite_a_full_disk(
    dir: &ScopeDir,
    consequence: &str,
    outcome: Result<()>,
) -> Result<()> {
    match outcome {
        Err(error) if error.code == Code::Unavailable && files::is_full(dir.path()) => {
            tracing::warn!("{consequence}. {}", error.message);
            Ok(())
        }
        outcome => outcome,
    }
}
