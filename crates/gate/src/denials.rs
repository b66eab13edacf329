//! Counts consecutive denials, for auto-freeze. The counts outlive restarts, and each gate has
//! its own, so that a success at one cannot excuse denials at another.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sovr_core::Result;

use crate::Commit;

const FILE: &str = "denials.json";
const REPAIR: &str = "The owner can run `sovr unfreeze`, which starts the count afresh.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Door {
    Spending,
    Messaging,
    Secrets,
}

#[derive(Default, Serialize, Deserialize)]
struct Denials {
    consecutive: BTreeMap<Door, u32>,
}

impl Commit<'_> {
    /// Part of unfreezing.
    pub fn forget_denials(&mut self) -> Result<()> {
        self.dir().remove(FILE).map(drop)
    }

    pub(crate) fn count_denial(&mut self, door: Door) -> Result<()> {
        let limit = self.policy()?.auto_freeze_denials;
        if limit == 0 {
            return Ok(());
        }
        let mut denials = self.denials()?;
        let count = denials.consecutive.entry(door).or_default();
        *count = count.saturating_add(1);
        if *count >= limit {
            return self.auto_freeze(&format!("{count} denials in a row"));
        }
        self.dir().write_json(FILE, &denials)
    }

    pub(crate) fn clear_denials(&mut self, door: Door) -> Result<()> {
        let mut denials = self.denials()?;
        match denials.consecutive.remove(&door) {
            Some(_) => self.dir().write_json(FILE, &denials),
            None => Ok(()),
        }
    }

    fn denials(&self) -> Result<Denials> {
        Ok(self.dir().read_json(FILE, REPAIR)?.unwrap_or_default())
    }
}
