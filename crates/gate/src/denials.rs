//! Counts consecutive denials, for auto-freeze. The counts outlive restarts, and each kind has
//! its own, so that a message that is sent cannot excuse payments that were denied.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sovr_core::{Error, Result};

use crate::Commit;
use crate::audit::Event;

const FILE: &str = "denials.json";
const REPAIR: &str = "The owner can run `sovr unfreeze`, which starts the count afresh.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DenialKind {
    Spending,
    Messaging,
    Secrets,
}

#[derive(Default, Serialize, Deserialize)]
struct Denials {
    consecutive: BTreeMap<DenialKind, u32>,
}

impl Commit<'_> {
    /// Part of unfreezing.
    pub fn forget_denials(&mut self) -> Result<()> {
        self.dir().remove(FILE).map(drop)
    }

    /// Logs and counts a denial, and gives its error back.
    pub fn deny(
        &mut self,
        event: Option<Event>,
        counted: Option<DenialKind>,
        denial: Error,
    ) -> Result<Error> {
        event.map_or(Ok(()), |event| self.audit(event.because(&denial)))?;
        counted.map_or(Ok(()), |kind| self.count_denial(kind)).map(|()| denial)
    }

    pub(crate) fn count_denial(&mut self, kind: DenialKind) -> Result<()> {
        // Freezing the home for one agent's denials would stop every other agent.
        if self.dir().is_home() {
            return Ok(());
        }
        let limit = self.policy()?.auto_freeze_denials;
        if limit == 0 {
            return Ok(());
        }
        let mut denials = self.denials()?;
        let count = denials.consecutive.entry(kind).or_default();
        *count = count.saturating_add(1);
        if *count >= limit {
            return self.auto_freeze(&format!("{count} denials in a row"));
        }
        self.dir().write_json(FILE, &denials)
    }

    pub(crate) fn clear_denials(&mut self, kind: DenialKind) -> Result<()> {
        let mut denials = self.denials()?;
        match denials.consecutive.remove(&kind) {
            Some(_) => self.dir().write_json(FILE, &denials),
            None => Ok(()),
        }
    }

    fn denials(&self) -> Result<Denials> {
        Ok(self.dir().read_json(FILE, REPAIR)?.unwrap_or_default())
    }
}
