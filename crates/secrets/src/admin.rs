//! The two handles through which the owner's code manages the vault. Neither can be made from a
//! [`Vault`], so code that only uses secrets cannot reach their methods.

use std::sync::Arc;

use derive_more::Deref;
use sovr_core::Result;
use sovr_home::{Authority, Home};
use sovr_keys::Keys;

use crate::Vault;

/// Changes items and profiles, and revokes. The broker's operator has one too.
#[derive(Clone, Deref)]
#[deref(forward)]
pub struct VaultAdmin(Arc<Vault>);

/// Also reveals, grants and adds agents, which takes the owner's [`Authority`]. Grants need no
/// signature, since they are sealed: whoever could forge one could read the secret too.
#[derive(Deref)]
pub struct OwnerVault(VaultAdmin);

impl VaultAdmin {
    /// For the owner's commands, which change the vault during a freeze too.
    pub fn new(home: &Home, keys: Keys) -> Self {
        Self(Arc::new(Vault::new(home, keys)))
    }

    /// For a server: a freeze of the home refuses every change.
    pub fn obeying_freeze(home: &Home, keys: Keys) -> Self {
        let mut vault = Vault::new(home, keys);
        vault.obeys_freeze = true;
        Self(Arc::new(vault))
    }

    pub fn vault(&self) -> Arc<Vault> {
        Arc::clone(&self.0)
    }

    pub fn as_owner(&self, authority: &Authority) -> Result<OwnerVault> {
        authority.key(self.gate.dir().home()).map(|_| OwnerVault(self.clone()))
    }
}
