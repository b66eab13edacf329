//! Values that are settings and no secrets, and that scrubbing therefore leaves alone.

use std::collections::{BTreeMap, BTreeSet};

use sovr_core::Result;
use sovr_core::text::quoted;
use sovr_home::store::{StoreError, StoreResult};

use crate::vault::Desk;
use crate::{Content, Item, Refusal, Vault};

const WELL_KNOWN: &str = "APP_DEBUG APP_ENV AWS_DEFAULT_REGION AWS_REGION CI DB_PORT DEBUG \
    ENVIRONMENT FLASK_DEBUG FLASK_ENV FORCE_COLOR LANG LC_ALL LOG_LEVEL MIX_ENV NODE_ENV NO_COLOR \
    PGPORT PORT PYTHONUNBUFFERED RACK_ENV RAILS_ENV REDIS_PORT RUST_BACKTRACE RUST_LOG SMTP_PORT TZ \
    VERBOSE";
/// A longer word under a well-known name may be a key that was put there by mistake.
const MAX_WORD_BYTES: usize = 15;

impl Vault {
    /// The ids of the items whose values are left alone.
    pub fn plain_items(&self) -> Result<BTreeSet<String>> {
        self.read(|desk| desk.plain_items())
    }

    /// Records the owner's word on all or none. Only the owner's commands call it.
    pub fn mark_plain(&self, selectors: &[String], is_plain: bool) -> Result<Vec<Item>> {
        self.change(|desk, events| {
            let mark = |selector: &String| {
                let item = Item { marked_plain: Some(is_plain), ..desk.item(selector)? };
                let content = desk.content(&item)?;
                if is_plain && only_text(&content).is_none() {
                    let message = format!("{} is not one text value.", quoted(&item.label));
                    let hint = "Store the setting as an item of its own, and mark that.";
                    return Err(Refusal::ValidationError.error(message, hint).into());
                }
                events.push(item.event("item.mark").with("plain", is_plain));
                desk.save_item(item, &content)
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

    fn claims_plain(&self, content: &Content) -> bool {
        self.marked_plain.unwrap_or_else(|| Self::is_plain_by_name(&self.label, content))
    }
}

impl Desk<'_> {
    /// `known` spares the other items of one call a reading of the whole vault.
    pub(crate) fn is_plain(
        &self,
        item: &Item,
        content: &Content,
        known: &mut Option<BTreeSet<String>>,
    ) -> StoreResult<bool> {
        if !item.claims_plain(content) {
            return Ok(false);
        }
        if known.is_none() {
            *known = Some(self.plain_items()?);
        }
        Ok(known.as_ref().is_some_and(|plain| plain.contains(&item.id)))
    }

    /// None while an item cannot be read, since that one may have any value.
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
            for (_, text) in content.payload().into_iter().flat_map(|payload| payload.texts()) {
                let digest = self.digest("value", text.trim())?;
                if item.claims_plain(&content) {
                    claims.insert(item.id.clone(), digest);
                } else {
                    secrets.insert(digest);
                }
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
