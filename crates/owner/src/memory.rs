//! Opening collections for the owner's commands. An identity's private one needs its passphrase.

use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_gate::Gate;
use sovr_gate::audit::Event;
use sovr_home::{Home, IdentityDir};
use sovr_keys::Keys;
use sovr_memory::{Memory, PRIVATE_COLLECTION, embed};

use crate::custody::{self, Prompt};

/// What the audit log says was done with a private collection.
#[derive(Clone, Copy)]
pub enum Purpose {
    Import,
    Export,
    Search,
    /// The audit entry waits for [`record_removal`], since the owner may still say no.
    Remove,
}

#[derive(Clone, Copy)]
pub enum Removal {
    Entities(usize),
    Everything,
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
    let action = match purpose {
        Purpose::Import => Some("owner.memory_import"),
        Purpose::Export => Some("owner.memory_export"),
        Purpose::Search => Some("owner.memory_search"),
        Purpose::Remove => None,
    };
    admit(&dir, action.map(Event::new))?;
    Ok(of_home(home).private(&dir, &keys))
}

/// Comes just before entities leave a private collection. A freeze since it was opened stops that.
pub fn record_removal(
    home: &Home,
    name: &str,
    identity: Option<&str>,
    removal: Removal,
) -> Result<()> {
    if name != PRIVATE_COLLECTION {
        return Ok(());
    }
    let event = match removal {
        Removal::Entities(count) => Event::new("owner.memory_rm").with("entities", count),
        Removal::Everything => Event::new("owner.memory_drop"),
    };
    admit(&home.find(identity)?, Some(event))
}

fn admit(dir: &IdentityDir, event: Option<Event>) -> Result<()> {
    Gate::new(dir.clone()).commit(|commit| {
        commit.ensure_not_frozen()?;
        event.map_or(Ok(()), |event| commit.audit(event))
    })
}
