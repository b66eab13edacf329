//! The permits to sign and to broadcast, and the keys that only a permit opens.

use std::marker::PhantomData;

use sovr_core::{Amount, Error, Id, Result};
use sovr_keys::{Keys, MasterKey, Phrase, Signer};

use crate::{Permit, Signed, Transfer};

/// An identity's spending keys. Whoever holds them can ask the gate to pay, and cannot sign.
#[derive(Clone)]
pub struct SpendingKeys(pub(crate) MasterKey);

/// Permission to sign one transfer at one fee, given once the reservation is on disk.
pub type SpendPermit = Permit<Spend>;

/// Permission to send these exact bytes now, once. `For` is what they were signed for, so that a
/// rail takes no permit for gas.
pub type BroadcastPermit<For = Transfer> = Permit<Broadcast<For>>;

pub struct Spend {
    pub(crate) payment: Id,
    pub(crate) transfer: Transfer,
    pub(crate) fee: Amount,
    pub(crate) cancels: bool,
    pub(crate) signer: Signer,
}

pub struct Broadcast<For = Transfer>(Signed, PhantomData<For>);

impl SpendingKeys {
    pub fn derive(phrase: &Phrase) -> Result<Self> {
        MasterKey::derive(phrase).map(Self)
    }

    /// The identity's other keys. Wiping those wipes these.
    pub fn keys(&self) -> &Keys {
        self.0.keys()
    }
}

impl SpendPermit {
    pub fn transfer(&self) -> &Transfer {
        &self.transfer
    }

    pub fn fee(&self) -> Amount {
        self.fee
    }

    /// Whether it is for a transaction that takes the transfer's place and pays nobody.
    pub fn cancels(&self) -> bool {
        self.cancels
    }

    pub fn ensure_covers(&self, transfer: &Transfer, fee: Amount, cancels: bool) -> Result<()> {
        if (&self.transfer, self.fee, self.cancels) != (transfer, fee, cancels) {
            return Err(Error::internal("a permit is for another transaction"));
        }
        Ok(())
    }

    /// The only way to a spending key. It serves the key path of the transfer's network.
    pub fn signer(self) -> Signer {
        self.into_inner().signer
    }
}

impl<For> Broadcast<For> {
    pub(crate) fn new(signed: Signed) -> Self {
        Self(signed, PhantomData)
    }

    pub fn signed(&self) -> &Signed {
        &self.0
    }
}
