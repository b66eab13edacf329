//! The owner's way to a collection: the home's freely, and an identity's with its passphrase.

use sovr_agent::access::KEYS_FILE;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_gate::Gate;
use sovr_gate::audit::Event;
use sovr_home::Home;
use sovr_keys::Keys;
use sovr_memory::{Memory, PRIVATE_COLLECTION, STORE_FILE, embed};

use crate::Authority;
use crate::custody::{self, Prompt};

/// What the audit log says was done with a private collection.
#[derive(Clone, Copy)]
pub enum Purpose {
    Import,
    Export,
    Search,
}

pub fn of_home(home: &Home) -> Memory {
    Memory::of_home(home, embed::configured(home))
}

/// Whether a server may be writing collections here, even if the home has no identity or vault.
pub fn is_served(home: &Home) -> bool {
    [STORE_FILE, KEYS_FILE].iter().any(|name| home.root().join(name).exists())
}

/// Whatever holds the collection `name`. A private one stays shut while its identity is frozen.
pub fn holding(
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
        Authority::require(home, prompt)?;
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
    Ok(Memory::of_identity(&dir, &keys, embed::configured(home)))
}
