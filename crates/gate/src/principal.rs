use sovr_core::{Address, Result};
use sovr_home::{Home, ScopeDir};

use crate::Freeze;

/// Who acts, as every scope whose freeze stops the action. They are in the order in which their
/// locks are taken: an identity, then the home.
#[derive(Clone)]
pub struct Principal(Vec<ScopeDir>);

impl Principal {
    /// No freeze stops the owner's own payments, nor the cancellation of a payment.
    pub(crate) const OWNER: Self = Self(Vec::new());

    /// One that uses only what is its own, as an identity does when it pays or sends a message.
    pub fn of(dir: &ScopeDir) -> Self {
        Self(vec![dir.clone()])
    }

    /// One that uses what is the home's, such as a secret or gas, with or without an identity.
    pub fn in_home(home: &Home, identity: Option<&Address>) -> Self {
        let identity = identity.map(|address| home.identity(address).into());
        Self(identity.into_iter().chain([home.dir()]).collect())
    }

    pub fn identity(&self) -> Option<&ScopeDir> {
        self.0.iter().find(|dir| !dir.is_home())
    }

    /// It blocks.
    pub fn ensure_not_frozen(&self) -> Result<()> {
        self.0.iter().try_for_each(Freeze::ensure_none)
    }
}
