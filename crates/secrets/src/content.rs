//! An item's content as it is stored. Only a permit or the owner's handle gets the value out.

use sovr_core::Result;
use sovr_gate::Permit;
use sovr_home::store::{self, StoreResult};
use sovr_keys::Keys;

use crate::credential::uncarriable;
use crate::plain::Plain;
use crate::sources::Sources;
use crate::vault::StoreTx;
use crate::{Content, Item, OwnerVault};

pub(crate) struct SealedContent {
    keys: Keys,
    place: String,
    bytes: Vec<u8>,
}

/// What a permit for a secret carries. Only the action that has judged the grant can make one.
pub(crate) trait GrantedContent {
    fn sealed(&self) -> &SealedContent;

    /// By id, the other items that its grant sends along.
    fn companions(&self) -> &[(String, SealedContent)] {
        &[]
    }
}

pub(crate) fn open(permit: &Permit<impl GrantedContent>) -> Result<Content> {
    permit.sealed().decrypt()
}

pub(crate) fn open_companions(
    permit: &Permit<impl GrantedContent>,
) -> Result<Vec<(String, Content)>> {
    permit.companions().iter().map(|(id, it)| Ok((id.clone(), it.decrypt()?))).collect()
}

impl SealedContent {
    pub fn open_as_owner(&self, _owner: &OwnerVault) -> Result<Content> {
        self.decrypt()
    }

    /// Answers a question about the value, such as whether it has a field, without giving it out.
    pub fn inspect(&self, question: impl Fn(&Content) -> Result<bool>) -> Result<bool> {
        question(&self.decrypt()?)
    }

    pub fn text_fields(&self) -> Result<Vec<String>> {
        Ok(self.decrypt()?.payload()?.texts().map(|(name, _)| name.to_owned()).collect())
    }

    /// The name of the field that is meant, if a request can carry its value.
    pub fn sendable_field(&self, field: Option<&str>) -> Result<String> {
        let content = self.decrypt()?;
        let (name, value) = content.payload()?.entry(field)?;
        if value.contains(char::is_control) { Err(uncarriable()) } else { Ok(name.to_owned()) }
    }

    /// `field` is one that a grant sends.
    pub fn add_to(&self, sources: &mut Sources, field: &str, is_id: bool) -> Result<()> {
        let content = self.decrypt()?;
        sources.add_sent(content.payload()?.value(Some(field))?, is_id);
        sources.add_item(content.payload()?);
        Ok(())
    }

    /// A setting is no secret.
    pub fn open_plain(&self, _proof: &Plain) -> Result<String> {
        Ok(self.decrypt()?.payload()?.value(None)?.to_owned())
    }

    /// A keyed digest of each text value, by which equal values are found.
    pub fn digests(&self) -> Result<Vec<String>> {
        let content = self.decrypt()?;
        let texts = content.payload().into_iter().flat_map(|payload| payload.texts());
        texts.map(|(_, text)| self.keys.digest(text.trim().as_bytes())).collect()
    }

    fn decrypt(&self) -> Result<Content> {
        store::unseal(&self.keys, &self.place, &self.bytes)
    }
}

impl StoreTx<'_> {
    pub(crate) fn content(&self, item: &Item) -> StoreResult<SealedContent> {
        let found =
            self.tx.sealed("SELECT id, content FROM items WHERE id = $1", [&item.id])?.pop();
        let (id, bytes) = found.ok_or_else(|| crate::items::no_item(&item.id))?;
        Ok(SealedContent { keys: self.keys.clone(), place: format!("contents/{id}"), bytes })
    }
}
