//! Finding, storing and revealing items.

use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_gate::audit::Event;
use sovr_home::store::StoreResult;

use crate::item::check_name;
use crate::profiles::DEFAULT_PROFILE;
use crate::vault::{StoreTx, new_id};
use crate::{Content, Item, OwnerVault, Refusal, Stored, Vault, VaultAdmin, invalid};

impl Vault {
    /// Newest first.
    pub fn items(&self) -> Result<Vec<Item>> {
        self.read(|store| store.items())
    }

    /// By id, label or `PROFILE/LABEL`.
    pub fn item(&self, selector: &str) -> Result<Item> {
        self.read(|store| store.item(selector))
    }
}

impl VaultAdmin {
    /// `id` is for a client that has chosen one.
    pub fn add_item(
        &self,
        profile: Option<&str>,
        label: String,
        content: &Content,
        id: Option<String>,
    ) -> Result<Item> {
        self.change(|store, events| {
            let profile_id = store.profile_or_default(profile, events)?.id;
            let id = id.map_or_else(new_id, |id| canonical_uuid(&id))?;
            let taken = "SELECT (SELECT count(*) FROM items WHERE id = $1)
                              + (SELECT count(*) FROM profiles WHERE id = $1)";
            if store.tx.count(taken, [&id])? > 0 {
                let message = format!("The id {id} is taken.");
                return Refusal::ItemAlreadyExists.fail(message, "Choose another.");
            }
            store.create_item(id, &profile_id, label, content, events)
        })
    }

    /// Keeps its id, and so its grants. With `version`, only if it is still at that one.
    pub fn update_item(
        &self,
        selector: &str,
        label: Option<String>,
        content: &Content,
        version: Option<u32>,
    ) -> Result<Item> {
        self.change(|store, events| {
            let old = store.item(selector)?;
            if version.is_some_and(|version| version != old.content_version) {
                let message = format!("The item is at version {} now.", old.content_version);
                return Refusal::StaleVersion.fail(message, "Read it again, then change it.");
            }
            let label = label.unwrap_or_else(|| old.label.clone());
            store.replace_item(old, label, content, events)
        })
    }

    /// Its grants go with it.
    pub fn remove_item(&self, selector: &str) -> Result<Item> {
        self.change(|store, events| {
            let item = store.item(selector)?;
            store.revoke_all_on(&item.id, events)?;
            store.tx.run("DELETE FROM items WHERE id = $1", [&item.id])?;
            events.push(item.event("item.delete"));
            Ok(item)
        })
    }
}

impl OwnerVault {
    /// Stores all or none by label, in a profile that is made if need be. A label that holds
    /// something else needs `overwrite`, and keeps its grants.
    pub fn put_items(
        &self,
        profile: Option<&str>,
        new: Vec<(String, Content)>,
        overwrite: bool,
    ) -> Result<Vec<(Item, Stored)>> {
        self.change(|store, events| {
            let name = profile.unwrap_or(DEFAULT_PROFILE);
            let profile =
                store.find_profile(name)?.map_or_else(|| store.add_profile(name, events), Ok)?;
            let put = |(label, content): (String, Content)| {
                let clause = "WHERE label = $1 AND profile = $2";
                let place = [&store.label_digest(&label)?, &profile.id];
                match store.select::<Item>("items", clause, place)?.pop() {
                    None => Ok((
                        store.create_item(new_id()?, &profile.id, label, &content, events)?,
                        Stored::Created,
                    )),
                    Some(old) if overwrite => {
                        Ok((store.replace_item(old, label, &content, events)?, Stored::Updated))
                    }
                    Some(old) if store.content(&old)?.inspect(|old| Ok(*old == content))? => {
                        Ok((old, Stored::Unchanged))
                    }
                    Some(_) => {
                        let label = quoted(&label);
                        let message =
                            format!("{label} already holds something else, so nothing was stored.");
                        let hint = "Add --overwrite, or use another label or --profile.";
                        Refusal::ItemAlreadyExists.fail(message, hint)
                    }
                }
            };
            new.into_iter().map(put).collect()
        })
    }

    /// Gives values without a grant, and logs that.
    pub fn reveal(&self, selectors: &[&str]) -> Result<Vec<(Item, Content)>> {
        self.reveal_as(selectors, |item| item.event("item.export"))
    }

    /// As [`Self::reveal`], for a command of the owner's.
    pub fn reveal_to(&self, program: &str, selectors: &[&str]) -> Result<Vec<(Item, Content)>> {
        self.reveal_as(selectors, |item| item.event("item.exec").with("program", program))
    }

    fn reveal_as(
        &self,
        selectors: &[&str],
        event: impl Fn(&Item) -> Event,
    ) -> Result<Vec<(Item, Content)>> {
        self.change(|store, events| {
            let reveal = |selector: &&str| {
                let item = store.item(selector)?;
                events.push(event(&item));
                let content = store.content(&item)?.open_as_owner(self)?;
                Ok((item, content))
            };
            selectors.iter().map(reveal).collect()
        })
    }
}

impl StoreTx<'_> {
    pub(crate) fn items(&self) -> StoreResult<Vec<Item>> {
        self.select("items", "ORDER BY seq DESC", ())
    }

    pub(crate) fn item(&self, selector: &str) -> StoreResult<Item> {
        let mut found = self.without_servers_copies(self.items_called(selector)?)?;
        match (found.pop(), found.is_empty()) {
            (Some(only), true) => Ok(only),
            (Some(_), false) => Err(ambiguous(selector).into()),
            (None, _) => Err(no_item(selector).into()),
        }
    }

    /// Several, if profiles share the label.
    pub(crate) fn items_called(&self, selector: &str) -> StoreResult<Vec<Item>> {
        let labelled =
            |label| self.select::<Item>("items", "WHERE label = $1", [self.label_digest(label)?]);
        let mut found = self.select("items", "WHERE id = $1", [selector])?;
        if found.is_empty() {
            found = labelled(selector)?;
        }
        if let (true, Some((profile, label))) = (found.is_empty(), selector.split_once('/'))
            && let Some(profile) = self.find_profile(profile)?
        {
            found =
                labelled(label)?.into_iter().filter(|item| item.profile_id == profile.id).collect();
        }
        Ok(found)
    }

    pub(crate) fn items_in(&self, profile_id: &str) -> StoreResult<Vec<Item>> {
        self.select("items", "WHERE profile = $1 ORDER BY seq", [profile_id])
    }

    fn create_item(
        &self,
        id: String,
        profile_id: &str,
        label: String,
        content: &Content,
        events: &mut Vec<Event>,
    ) -> StoreResult<Item> {
        let item = Item {
            id,
            label,
            profile_id: profile_id.to_owned(),
            zero_knowledge: false,
            marked_plain: None,
            content_version: 1,
            created_at: self.now,
            updated_at: self.now,
        };
        events.push(item.event("item.create"));
        self.save_item(item, content)
    }

    fn replace_item(
        &self,
        old: Item,
        label: String,
        content: &Content,
        events: &mut Vec<Event>,
    ) -> StoreResult<Item> {
        events.push(old.event("item.update"));
        let content_version = old.content_version + 1;
        // Renaming must not make a secret plain, and the owner's mark was for the old value.
        let marked_plain = match old.marked_plain {
            _ if label != old.label => Some(false),
            Some(true) if self.content(&old)?.inspect(|old| Ok(old != content))? => None,
            mark => mark,
        };
        let item = Item { label, marked_plain, content_version, updated_at: self.now, ..old };
        self.save_item(item, content)
    }

    fn save_item(&self, mut item: Item, content: &Content) -> StoreResult<Item> {
        check_name("a label", &item.label).and(content.check())?;
        item.zero_knowledge = matches!(content, Content::ZeroKnowledge { .. });
        let label = self.label_digest(&item.label)?;
        let other = "SELECT count(*) FROM items WHERE label = $1 AND profile = $2 AND id != $3";
        if self.tx.count(other, [&label, &item.profile_id, &item.id])? > 0 {
            let message = format!("The profile already has an item {}.", quoted(&item.label));
            return Refusal::ItemAlreadyExists
                .fail(message, "Overwrite that one, or choose another label.");
        }
        let sealed = self.seal("items", &item.id, &item)?;
        let content = self.seal("contents", &item.id, content)?;
        self.tx.run(
            "INSERT INTO items (id, profile, label, sealed, content) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET label = $3, sealed = $4, content = $5",
            (&item.id, &item.profile_id, label, sealed, content),
        )?;
        Ok(item)
    }

    pub(crate) fn label_digest(&self, label: &str) -> Result<String> {
        self.digest("label", label.trim())
    }
}

impl Item {
    pub(crate) fn event(&self, action: &'static str) -> Event {
        Event::new(action)
            .with("itemId", self.id.as_str())
            .with("profileId", self.profile_id.as_str())
            .with("label", self.label.as_str())
    }
}

pub(crate) fn no_item(selector: &str) -> Error {
    let message = format!("There is no item {}.", quoted(selector));
    Refusal::ItemNotFound.error(message, "List the items, and use a label or an id.")
}

pub(crate) fn ambiguous(selector: &str) -> Error {
    let message = format!("Several profiles have an item {}.", quoted(selector));
    invalid(message, "Use its id, or PROFILE/LABEL.")
}

fn canonical_uuid(id: &str) -> Result<String> {
    uuid::Uuid::try_parse(id)
        .map(|id| id.to_string())
        .map_err(|_| invalid("An item's id must be a UUID.", "Make a random one."))
}
