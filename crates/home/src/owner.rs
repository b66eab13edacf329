//! Whether a home has an owner key, and which.
//!
//! The file can be swapped by anyone who can write to the home. So each keystore holds the public
//! half too, and a process keeps trusting only the first one that it has seen.

use serde::{Deserialize, Serialize};
use sovr_core::{Code, Error, Result};
use sovr_keys::{Keystore, OwnerKey, OwnerPublicKey, Passphrase};

use crate::{Home, files};

const FILE: &str = "owner-key.json";
const REPAIR: &str = "Nothing can be loosened until the owner puts that file back from a copy.";

/// Proof that it is the owner who acts: it holds the opened owner key. In a home without one,
/// whoever has the [`Home`] can make it.
pub struct Authority(Option<OwnerKey>);

#[derive(Serialize, Deserialize)]
struct Stored {
    public: OwnerPublicKey,
    keystore: Keystore,
}

impl Authority {
    /// `passphrase` is asked for only if the home has an owner key.
    pub fn new(home: &Home, passphrase: impl FnOnce() -> Result<Passphrase>) -> Result<Self> {
        home.owner()?.map(|_| home.open_owner_key(passphrase)).transpose().map(Self)
    }

    /// Fails if the home has been given an owner key since this was made.
    pub fn key(&self, home: &Home) -> Result<Option<&OwnerKey>> {
        if self.0.is_none() && home.owner()?.is_some() {
            let message = "This home has an owner key, and its passphrase was not given.";
            return Err(Error::new(Code::Locked, message, "Begin again, and give it."));
        }
        Ok(self.0.as_ref())
    }
}

impl Home {
    pub fn owner(&self) -> Result<Option<OwnerPublicKey>> {
        if let Some(known) = self.owner.get() {
            return Ok(Some(*known));
        }
        Ok(self.stored_owner()?.map(|stored| *self.owner.get_or_init(|| stored.public)))
    }

    /// This takes a fraction of a second and 128 MiB.
    pub fn open_owner_key(
        &self,
        passphrase: impl FnOnce() -> Result<Passphrase>,
    ) -> Result<OwnerKey> {
        let stored = self.stored_owner()?.ok_or_else(|| self.owner_fault("is missing"))?;
        let key = OwnerKey::open(&stored.keystore, &passphrase()?)?;
        self.expect_owner(key.public()).map(|()| key)
    }

    /// Fails if there is an owner key, and its file is gone.
    pub fn check_owner_file(&self) -> Result<()> {
        match (self.owner()?, self.stored_owner()?) {
            (Some(_), None) => Err(self.owner_fault("is missing")),
            _ => Ok(()),
        }
    }

    /// Whether it opens the owner key. This takes as long as opening that.
    pub fn is_owner_passphrase(&self, passphrase: &Passphrase) -> Result<bool> {
        match Authority::new(self, || Ok(passphrase.clone())) {
            Err(error) if error.code == Code::Locked => Ok(false),
            opened => opened.map(|authority| authority.0.is_some()),
        }
    }

    /// The stored file, by which the console notices a new key or passphrase.
    pub fn owner_file_text(&self) -> Result<Option<String>> {
        files::read_text(&self.root().join(FILE))
    }

    pub fn write_owner_key(&self, key: &OwnerKey, passphrase: &Passphrase) -> Result<()> {
        self.expect_owner(key.public())?;
        let stored = Stored { public: key.public(), keystore: key.seal(passphrase)? };
        files::write_json(&self.root().join(FILE), &stored)
    }

    /// From now on this process trusts no other key.
    pub fn expect_owner(&self, expected: OwnerPublicKey) -> Result<()> {
        self.owner()?;
        if *self.owner.get_or_init(|| expected) == expected {
            return Ok(());
        }
        Err(self.owner_fault("is not the owner key that this home's keystores are bound to"))
    }

    fn stored_owner(&self) -> Result<Option<Stored>> {
        files::read_json(&self.root().join(FILE), REPAIR)
    }

    fn owner_fault(&self, fault: &str) -> Error {
        Error::corrupt(format!("{} {fault}.", self.root().join(FILE).display()), REPAIR)
    }
}
