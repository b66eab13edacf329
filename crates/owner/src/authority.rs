//! Proof that it is the owner who loosens something.

use sovr_core::{Code, Error, Result};
use sovr_home::Home;
use sovr_keys::{OwnerKey, Passphrase};

use crate::custody::Prompt;

/// Anyone can have one in a home without an owner key.
pub struct Authority(Option<OwnerKey>);

impl Authority {
    /// Ask after opening any keystore that the command needs. That shows an owner key whose file
    /// has been hidden.
    pub fn require(home: &Home, prompt: &dyn Prompt) -> Result<Self> {
        Self::by(home, || prompt.owner_passphrase())
    }

    pub(crate) fn by(home: &Home, passphrase: impl FnOnce() -> Result<Passphrase>) -> Result<Self> {
        home.owner()?.map(|_| home.open_owner_key(passphrase)).transpose().map(Self)
    }

    pub(crate) fn key(&self, home: &Home) -> Result<Option<&OwnerKey>> {
        if self.0.is_none() && home.owner()?.is_some() {
            let message = "This home has an owner key, and its passphrase was not given.";
            return Err(Error::new(Code::Locked, message, "Begin again, and give it."));
        }
        Ok(self.0.as_ref())
    }
}
