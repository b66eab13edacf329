//! The owner's work on items.

use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_gate::audit::Event;
use sovr_home::store::StoreResult;

use crate::item::check_name;
use crate::profiles::DEFAULT_PROFILE;
use crate::vault::{Desk, new_id};
use crate::{Content, Item, Refusal, Stored, Vault};

impl Vault {
    /// Newest first.
    pub fn items(&self) -> Result<Vec<Item>> {
        self.read(|desk| desk.items())
    }

    /// By id, label or `PROFILE/LABEL`.
    pub fn item(&self, selector: &str) -> Result<Item> {
        self.read(|desk| desk.item(selector))
    }

    /// Adds all or none. Each is a label, its content, and an id if its maker has chosen one.
    pub fn add_items(
        &self,
        profile: Option<&str>,
        new: Vec<(String, Content, Option<String>)>,
    ) -> Result<Vec<Item>> {
        self.change(|desk, events| {
            let profile_id = desk.profile_or_default(profile, events)?.id;
            let add = |(label, content, id): (String, Content, Option<String>)| {
                let id = id.map_or_else(new_id, |id| canonical_uuid(&id))?;
                let taken = "SELECT (SELECT count(*) FROM items WHERE id = $1)
                                  + (SELECT count(*) FROM profiles WHERE id = $1)";
                if desk.tx.count(taken, [&id])? > 0 {
                    let message = format!("The id {id} is taken.");
                    return Err(Refusal::ItemAlreadyExists
                        .error(message, "Choose another.")
                        .into());
                }
                desk.create_item(id, &profile_id, label, &content, events)
            };
            new.into_iter().map(add).collect()
        })
    }

    /// Stores all or none by label, in a profile that is made if need be. A label that holds
    /// something else needs `overwrite`, and keeps its grants.
    pub fn put_items(
        &self,
        profile: Option<&str>,
        new: Vec<(String, Content)>,
        overwrite: bool,
    ) -> Result<Vec<(Item, Stored)>> {
        self.change(|desk, events| {
            let name = profile.unwrap_or(DEFAULT_PROFILE);
            let profile =
                desk.find_profile(name)?.map_or_else(|| desk.add_profile(name, events), Ok)?;
            let put = |(label, content): (String, Content)| {
                let select = "SELECT id, sealed FROM items WHERE label = $1 AND profile = $2";
                let place = [&desk.label_digest(&label)?, &profile.id];
                match desk.records::<Item>("items", select, place)?.pop() {
                    None => Ok((
                        desk.create_item(new_id()?, &profile.id, label, &content, events)?,
                        Stored::Created,
                    )),
                    Some(old) if overwrite => {
                        Ok((desk.replace_item(old, label, &content, events)?, Stored::Updated))
                    }
                    Some(old) if desk.content(&old)? == content => Ok((old, Stored::Unchanged)),
                    Some(_) => {
                        let message = format!(
                            "{} already holds something else, so nothing was stored.",
                            quoted(&label)
                        );
                        let hint = "Add --overwrite, or use another label or --profile.";
                        Err(Refusal::ItemAlreadyExists.error(message, hint).into())
                    }
                }
            };
            new.into_iter().map(put).collect()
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
        self.change(|desk, events| {
            let old = desk.item(selector)?;
            if version.is_some_and(|version| version != old.content_version) {
                let message = format!("The item is at version {} now.", old.content_version);
                return Err(Refusal::StaleVersion
                    .error(message, "Read it again, then change it.")
                    .into());
            }
            let label = label.unwrap_or_else(|| old.label.clone());
            desk.replace_item(old, label, content, events)
        })
    }

    /// Its grants go with it.
    pub fn remove_item(&self, selector: &str) -> Result<Item> {
        self.change(|desk, events| {
            let item = desk.item(selector)?;
            desk.revoke_all_on(&item.id, events)?;
            desk.tx.run("DELETE FROM items WHERE id = $1", [&item.id])?;
            events.push(item.event("item.delete"));
            Ok(item)
        })
    }

    /// Gives values without a grant, and logs that. Only the owner's commands call it.
    pub fn reveal(&self, selectors: &[&str]) -> Result<Vec<(Item, Content)>> {
        self.change(|desk, events| {
            let reveal = |selector: &&str| {
                let item = desk.item(selector)?;
                events.push(item.event("item.export"));
                desk.content(&item).map(|content| (item, content))
            };
            selectors.iter().map(reveal).collect()
        })
    }
}

impl Desk<'_> {
    pub(crate) fn items(&self) -> StoreResult<Vec<Item>> {
        self.records("items", "SELECT id, sealed FROM items ORDER BY seq DESC", ())
    }

    pub(crate) fn item(&self, selector: &str) -> StoreResult<Item> {
        let mut found = self.items_called(selector)?;
        match (found.pop(), found.is_empty()) {
            (Some(only), true) => Ok(only),
            (Some(_), false) => Err(ambiguous(selector).into()),
            (None, _) => Err(no_item(selector).into()),
        }
    }

    /// Several, if profiles share the label.
    pub(crate) fn items_called(&self, selector: &str) -> StoreResult<Vec<Item>> {
        let labelled = |label| {
            self.records::<Item>(
                "items",
                "SELECT id, sealed FROM items WHERE label = $1",
                [self.label_digest(label)?],
            )
        };
        let mut found =
            self.records("items", "SELECT id, sealed FROM items WHERE id = $1", [selector])?;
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
        self.records(
            "items",
            "SELECT id, sealed FROM items WHERE profile = $1 ORDER BY seq",
            [profile_id],
        )
    }

    pub(crate) fn content(&self, item: &Item) -> StoreResult<Content> {
        let found = self
            .records("contents", "SELECT id, content FROM items WHERE id = $1", [&item.id])?
            .pop();
        Ok(found.ok_or_else(|| no_item(&item.id))?)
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
        // A new label makes nothing plain, and the owner's word was about the old value.
        let marked_plain = match old.marked_plain {
            _ if label != old.label => Some(false),
            Some(true) if self.content(&old)? != *content => None,
            word => word,
        };
        let item = Item { label, marked_plain, content_version, updated_at: self.now, ..old };
        self.save_item(item, content)
    }

    pub(crate) fn save_item(&self, mut item: Item, content: &Content) -> StoreResult<Item> {
        check_name("a label", &item.label).and(content.check())?;
        item.zero_knowledge = matches!(content, Content::ZeroKnowledge { .. });
        let label = self.label_digest(&item.label)?;
        let other = "SELECT count(*) FROM items WHERE label = $1 AND profile = $2 AND id != $3";
        if self.tx.count(other, [&label, &item.profile_id, &item.id])? > 0 {
            let message = format!("The profile already has an item {}.", quoted(&item.label));
            return Err(Refusal::ItemAlreadyExists
                .error(message, "Overwrite that one, or choose another label.")
                .into());
        }
        self.tx.run(
            "INSERT INTO items (id, profile, label, sealed, content) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET label = $3, sealed = $4, content = $5",
            (
                &item.id,
                &item.profile_id,
                label,
                self.seal("items", &item.id, &item)?,
                self.seal("contents", &item.id, content)?,
            ),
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
    Refusal::ItemNotFound.error(
        format!("There is no item {}.", quoted(selector)),
        "List the items, and use a label or an id.",
    )
}

pub(crate) fn ambiguous(selector: &str) -> Error {
    Refusal::ValidationError.error(
        format!("Several profiles have an item {}.", quoted(selector)),
        "Use its id, or PROFILE/LABEL.",
    )
}

fn canonical_uuid(id: &str) -> Result<String> {
    uuid::Uuid::try_parse(id).map(|id| id.to_string()).map_err(|_| {
        Refusal::ValidationError.error("An item's id must be a UUID.", "Make a random one.")
    })
}
