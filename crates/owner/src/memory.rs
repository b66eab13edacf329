//! Opening collections for the owner's commands. An identity's private one needs its passphrase.

use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_gate::Gate;
use sovr_gate::audit::Event;
use sovr_home::Home;
use sovr_keys::Keys;
use sovr_memory::{Memory, PRIVATE_COLLECTION, embed};

use crate::custody::{self, Prompt};

/// What the audit log says was done with a private collection.
#[derive(Clone, Copy)]
pub enum Purpose {
    Import,
    Export,
    Search,
}

pub fn of_home(home: &Home) -> Memory {
    Memory::of_home(home, embed::configured(home), None)
}

/// The memory that has the collection `name`. A frozen identity's private one is refused.
pub fn open(
    home: &Home,
    name: &str,
    identity: Option<&str>,
    purpose: Purpose,
    prompt: &dyn Prompt,
) -> Result<Memory> {
    if name != PRIVATE_COLLECTION {
        return match identity {
            None => Ok(of_home(home)),
            Some(_) => Err(Error::invalid(
                format!("An identity has only the collection {PRIVATE_COLLECTION}."),
                format!("Leave out --identity to use the home's {}.", quoted(name)),
            )),
        };
    }
    let dir = home.find(identity)?;
    let keys = Keys::derive(&custody::open(&dir, prompt)?.phrase)?;
    if matches!(purpose, Purpose::Export) {
        prompt.authority(home)?;
    }
    let event = Event::new(match purpose {
        Purpose::Import => "owner.memory_import",
        Purpose::Export => "owner.memory_export",
        Purpose::Search => "owner.memory_search",
    });
    Gate::new(dir.clone()).commit(|commit| {
        commit.ensure_not_frozen()?;
        commit.audit(event)
    })?;
    Ok(of_home(home).private(&dir, &keys))
}
