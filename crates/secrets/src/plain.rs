//! Values that are settings and no secrets, and that scrubbing therefore leaves alone.

use std::collections::{BTreeMap, BTreeSet};

use sovr_core::Result;
use sovr_core::text::quoted;
use sovr_home::store::{StoreError, StoreResult};

use crate::content::SealedContent;
use crate::vault::StoreTx;
use crate::{Content, Item, OwnerVault, Refusal, VaultAdmin};

const WELL_KNOWN: &str = "APP_DEBUG APP_ENV AWS_DEFAULT_REGION AWS_REGION CI DB_PORT DEBUG \
    ENVIRONMENT FLASK_DEBUG FLASK_ENV FORCE_COLOR LANG LC_ALL LOG_LEVEL MIX_ENV NODE_ENV NO_COLOR \
    PGPORT PORT PYTHONUNBUFFERED RACK_ENV RAILS_ENV REDIS_PORT RUST_BACKTRACE RUST_LOG SMTP_PORT TZ \
    VERBOSE";
/// A longer word under a well-known name may be a key that was put there by mistake.
const MAX_WORD_BYTES: usize = 15;

/// Proof that an item has been found to be plain.
pub(crate) struct Plain(());

impl OwnerVault {
    /// Marks all or none as settings.
    pub fn mark_plain(&self, selectors: &[String]) -> Result<Vec<Item>> {
        self.mark(selectors, true)
    }
}

impl VaultAdmin {
    /// The ids of the items whose values are left alone.
    pub fn plain_items(&self) -> Result<BTreeSet<String>> {
        self.read(|store| store.plain_items())
    }

    /// Marks all or none as secrets, whatever their labels.
    pub fn mark_secret(&self, selectors: &[String]) -> Result<Vec<Item>> {
        self.mark(selectors, false)
    }

    fn mark(&self, selectors: &[String], is_plain: bool) -> Result<Vec<Item>> {
        self.change(|store, events| {
            let mark = |selector: &String| {
                let item = Item { marked_plain: Some(is_plain), ..store.item(selector)? };
                if is_plain && store.content(&item)?.inspect(|it| Ok(only_text(it).is_none()))? {
                    let message = format!("{} is not one text value.", quoted(&item.label));
                    let hint = "Store the setting as an item of its own, and mark that.";
                    return Refusal::ValidationError.fail(message, hint);
                }
                events.push(item.event("item.mark").with("plain", is_plain));
                let row = (store.seal("items", &item.id, &item)?, &item.id);
                store.tx.run("UPDATE items SET sealed = $1 WHERE id = $2", row).map(|()| item)
            };
            selectors.iter().map(mark).collect()
        })
    }
}

impl Item {
    /// Whether its label and this content make it plain, as they do until the owner says otherwise.
    pub fn is_plain_by_name(label: &str, content: &Content) -> bool {
        let is_setting = |value: &str| {
            let mut words = value.split([',', ':', '/', '=']);
            !value.contains('@')
                && !value.contains("://")
                && words.all(|it| it.len() <= MAX_WORD_BYTES)
        };
        is_well_known(label) && only_text(content).is_some_and(is_setting)
    }

    fn claims_plain(&self, content: &SealedContent) -> Result<bool> {
        match self.marked_plain {
            None if is_well_known(&self.label) => {
                content.inspect(|content| Ok(Self::is_plain_by_name(&self.label, content)))
            }
            marked => Ok(marked == Some(true)),
        }
    }
}

impl StoreTx<'_> {
    /// `known` caches the answer for the other items of one call, since it reads the whole vault.
    pub(crate) fn is_plain(
        &self,
        item: &Item,
        content: &SealedContent,
        known: &mut Option<BTreeSet<String>>,
    ) -> StoreResult<bool> {
        if !item.claims_plain(content)? {
            return Ok(false);
        }
        if known.is_none() {
            *known = Some(self.plain_items()?);
        }
        Ok(known.as_ref().is_some_and(|plain| plain.contains(&item.id)))
    }

    /// Each plain item, with its value.
    pub(crate) fn plain_values(&self) -> StoreResult<Vec<(Item, String)>> {
        let open = |id: String| {
            let item = self.item(&id)?;
            Ok((item.clone(), self.content(&item)?.open_plain(&Plain(()))?))
        };
        self.plain_items()?.into_iter().map(open).collect()
    }

    /// Empty while any item cannot be read, since that one may be a secret with the same value.
    fn plain_items(&self) -> StoreResult<BTreeSet<String>> {
        match self.unshared_claims() {
            Err(StoreError::Other(error)) => {
                tracing::warn!("no value is left plain: {error}");
                Ok(BTreeSet::new())
            }
            found => found,
        }
    }

    /// A value that some secret also has is not plain.
    fn unshared_claims(&self) -> StoreResult<BTreeSet<String>> {
        let items = self.items()?;
        if !items.iter().any(|item| item.marked_plain.unwrap_or(is_well_known(&item.label))) {
            return Ok(BTreeSet::new());
        }
        let (mut claims, mut secrets) = (BTreeMap::new(), BTreeSet::new());
        for item in items {
            let content = self.content(&item)?;
            let digests = content.digests()?;
            if item.claims_plain(&content)? {
                claims.extend(digests.into_iter().map(|digest| (item.id.clone(), digest)));
            } else {
                secrets.extend(digests);
            }
        }
        claims.retain(|_, digest| !secrets.contains(digest));
        Ok(claims.into_keys().collect())
    }
}

fn is_well_known(label: &str) -> bool {
    WELL_KNOWN.split(' ').any(|name| name == label)
}

fn only_text(content: &Content) -> Option<&str> {
    let fields = &content.payload().ok()?.fields;
    fields.values().next().filter(|_| fields.len() == 1)?.as_str()
}
