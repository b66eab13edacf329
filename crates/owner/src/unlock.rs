//! Handing a passphrase to the servers that run on a home.

use sovr_agent::unlock_socket::{Reply, unlock_running};
use sovr_core::{Code, Error, Result};
use sovr_gate::Freeze;
use sovr_home::ScopeDir;
use sovr_keys::Passphrase;

use crate::custody::{self, Prompt};

/// How many running servers unlocked the identity, and how many the vault.
pub struct Unlocked {
    pub identity: usize,
    pub vault: usize,
}

/// Unlocks an identity and the vault, or for `@home` the vault alone.
pub fn unlock(dir: &ScopeDir, prompt: &dyn Prompt) -> Result<Unlocked> {
    ensure_not_frozen(dir)?;
    let passphrase = custody::open(dir, prompt)?.passphrase;
    let took = offer(dir, &passphrase)?;
    let unlocked = if dir.is_home() {
        Unlocked { identity: 0, vault: took }
    } else {
        let vault = unlock_vault(&dir.home().dir(), &passphrase, prompt);
        let vault =
            vault.inspect_err(|error| tracing::warn!("The vault was not unlocked. {error}"));
        Unlocked { identity: took, vault: vault.unwrap_or(0) }
    };
    if unlocked.identity + unlocked.vault == 0 {
        return Err(Error::not_found(
            format!("No server running on {} took {}.", dir.home().root().display(), dir.label()),
            "Start the MCP client first. A server that holds another identity keeps it.",
        ));
    }
    Ok(unlocked)
}

/// An owner who uses one passphrase for both is asked once.
fn unlock_vault(home_dir: &ScopeDir, known: &Passphrase, prompt: &dyn Prompt) -> Result<usize> {
    if !home_dir.has_keystore()? {
        return Ok(0);
    }
    ensure_not_frozen(home_dir)?;
    match home_dir.open_keystore(known) {
        Ok(_) => offer(home_dir, known),
        Err(_) => offer(home_dir, &custody::open(home_dir, prompt)?.passphrase),
    }
}

fn offer(dir: &ScopeDir, passphrase: &Passphrase) -> Result<usize> {
    let mut unlocked = 0;
    for reply in unlock_running(dir.home(), dir.scope(), passphrase)? {
        match reply {
            Reply::Unlocked => unlocked += 1,
            Reply::OtherIdentity => {}
            Reply::Failed(cause) => tracing::warn!("A server stays locked. {cause}"),
        }
    }
    Ok(unlocked)
}

fn ensure_not_frozen(dir: &ScopeDir) -> Result<()> {
    let hint = format!("Run `sovr unfreeze {}` first.", dir.selector());
    Freeze::ensure_none(dir)
        .map_err(|error| if error.code == Code::Frozen { Error { hint, ..error } } else { error })
}
