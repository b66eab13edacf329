//! From the outline of a request to the whole of it, which is what the owner approves.

use serde::{Serialize, Serializer};
use sovr_core::{Code, Error, Result};
use sovr_home::{Home, ScopeDir};
use sovr_keys::{Keys, OwnerKey};

use super::{Approval, ApprovalView, Pending, SealedPart, SubjectView};
use crate::Sealed;
use crate::sealed::damaged;

#[derive(Clone, Copy)]
pub enum Key<'a> {
    /// Those of [`ApprovalView::keystore`].
    Keystore(&'a Keys),
    Owner(&'a OwnerKey),
    Earlier(&'a Unsealed),
}

/// The text of one sealed part.
#[derive(Clone)]
pub struct Unsealed {
    sealed: Sealed,
    text: String,
}

impl ApprovalView {
    pub fn is_sealed(&self) -> bool {
        self.sealed.is_some()
    }

    /// Whether the home had its owner key when this was asked for.
    pub fn opens_with_owner_key(&self) -> bool {
        self.sealed.as_ref().is_some_and(|part| part.for_owner.is_some())
    }

    /// Whose keys sealed it: the buyer's, or the vault's.
    pub fn keystore(&self, home: &Home) -> ScopeDir {
        match &self.subject {
            SubjectView::Payment(payment) if let Some(buyer) = payment.identity.address() => {
                home.identity(buyer).into()
            }
            _ => home.dir(),
        }
    }

    /// Makes a sealed view whole. What it gives does the same for a later view of this request.
    pub fn unseal(&mut self, key: Key) -> Result<Unsealed> {
        let part = self.sealed.as_ref().ok_or_else(|| Error::internal("nothing is sealed"))?;
        let SealedPart { sealed, for_owner, .. } = part;
        let text = match key {
            Key::Keystore(keys) => sealed.open(keys)?,
            Key::Owner(key) => sealed.open_copy(for_owner.as_ref().ok_or_else(damaged)?, key)?,
            Key::Earlier(earlier) if earlier.sealed == *sealed => earlier.text.clone(),
            Key::Earlier(_) => return Err(damaged()),
        };
        let sealed = sealed.clone();
        self.fill_in(&text).map(|()| Unsealed { sealed, text })
    }

    /// Why this cannot be approved as it stands.
    pub fn ensure_whole(&self) -> Result<()> {
        let id = self.id;
        if !self.is_sealed() {
            return Ok(());
        }
        Err(Error::new(
            Code::Locked,
            format!("Part of request {id} is sealed, and it cannot be approved unseen."),
            format!(
                "`sovr approve {id}` in a terminal asks for the passphrase that opens it. Denying \
                 needs none."
            ),
        ))
    }

    /// For the form of the call that asked. It stays sealed if the record is for anything else.
    pub(super) fn unseal_for(&mut self, pending: &Pending) -> Result<()> {
        let recorded = self.sealed.as_ref().map(|part| &part.sealed);
        let asked = pending.sealed.as_ref().filter(|asked| Some(*asked) == recorded);
        asked.and_then(Sealed::text).map_or(Ok(()), |text| self.fill_in(text))
    }

    /// Marks the view of a record that has a sealed part.
    pub(super) fn outlining(mut self, approval: &Approval) -> Self {
        self.sealed = approval.subject.sealed().map(|sealed| SealedPart {
            sealed: sealed.clone(),
            for_owner: approval.for_owner.clone(),
            fingerprint: std::mem::take(&mut self.fingerprint),
        });
        if let SubjectView::Secret { secret } = &mut self.subject {
            secret.sealed = None;
        }
        self
    }

    fn fill_in(&mut self, text: &str) -> Result<()> {
        match &mut self.subject {
            SubjectView::Secret { secret } => **secret = secret.unsealed(text)?,
            SubjectView::Payment(payment) => {
                let method = payment.purchase.as_ref().and_then(|it| it.split(' ').next());
                let request = format!("{} {text}", method.unwrap_or_default());
                payment.purchase = Some(sovr_core::text::printable(&request, usize::MAX));
            }
        }
        self.fingerprint = self.sealed.take().map(|part| part.fingerprint).unwrap_or_default();
        Ok(())
    }
}

impl Serialize for SealedPart {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bool(true)
    }
}
