//! Profiles, which group items.

use sovr_core::Result;
use sovr_core::text::quoted;
use sovr_gate::audit::Event;
use sovr_home::store::StoreResult;

use crate::item::check_name;
use crate::vault::{StoreTx, new_id};
use crate::{Item, Profile, Refusal, VaultAdmin};

pub const DEFAULT_PROFILE: &str = "default";
/// How the name of a wrapped MCP server's profile begins.
pub const SERVER_PROFILES: &str = "mcp-";

impl VaultAdmin {
    pub fn profiles(&self) -> Result<Vec<Profile>> {
        self.change(|store, events| {
            store.profile_or_default(None, events)?;
            store.select("profiles", "ORDER BY rowid", ())
        })
    }

    /// By id or name.
    pub fn profile(&self, selector: &str) -> Result<Profile> {
        self.read(|store| store.profile(selector))
    }

    pub fn add_profile(&self, name: &str) -> Result<Profile> {
        self.change(|store, events| store.add_profile(name, events))
    }

    pub fn remove_profile(&self, selector: &str) -> Result<()> {
        self.change(|store, events| {
            let Profile { id, name, .. } = store.profile(selector)?;
            if !store.items_in(&id)?.is_empty() {
                let message = format!("The profile {} has items.", quoted(&name));
                return Refusal::ProfileNotEmpty.fail(message, "Remove them first.");
            }
            store.revoke_all_on(&id, events)?;
            store.tx.run("DELETE FROM profiles WHERE id = $1", [&id])?;
            events.push(Event::new("profile.delete").with("profileId", id));
            Ok(())
        })
    }
}

impl StoreTx<'_> {
    pub(crate) fn profile(&self, selector: &str) -> StoreResult<Profile> {
        let missing = || {
            let message = format!("There is no profile {}.", quoted(selector));
            Refusal::ProfileNotFound.error(message, "Check its name or id.")
        };
        Ok(self.find_profile(selector)?.ok_or_else(missing)?)
    }

    /// A wrapped server's copy of a key must not make its label or its URL ambiguous.
    pub(crate) fn without_servers_copies(&self, items: Vec<Item>) -> StoreResult<Vec<Item>> {
        let mut others = Vec::new();
        for item in items.iter().filter(|_| items.len() > 1) {
            others.extend(
                (!self.profile(&item.profile_id)?.name.starts_with(SERVER_PROFILES))
                    .then(|| item.clone()),
            );
        }
        Ok(if others.is_empty() { items } else { others })
    }

    pub(crate) fn find_profile(&self, selector: &str) -> StoreResult<Option<Profile>> {
        let clause = "WHERE id = $1 OR name = $2";
        Ok(self.select("profiles", clause, [selector, &self.label_digest(selector)?])?.pop())
    }

    pub(crate) fn profile_or_default(
        &self,
        selector: Option<&str>,
        events: &mut Vec<Event>,
    ) -> StoreResult<Profile> {
        match selector.filter(|selector| *selector != DEFAULT_PROFILE) {
            Some(selector) => self.profile(selector),
            None => self
                .find_profile(DEFAULT_PROFILE)?
                .map_or_else(|| self.add_profile(DEFAULT_PROFILE, events), Ok),
        }
    }

    pub(crate) fn add_profile(&self, name: &str, events: &mut Vec<Event>) -> StoreResult<Profile> {
        check_name("a profile's name", name)?;
        if self.find_profile(name)?.is_some() {
            return Refusal::ProfileAlreadyExists
                .fail(format!("The profile {} exists.", quoted(name)), "Choose another name.");
        }
        let profile = Profile { id: new_id()?, name: name.to_owned(), created_at: self.now };
        let row =
            (&profile.id, self.label_digest(name)?, self.seal("profiles", &profile.id, &profile)?);
        self.tx.run("INSERT INTO profiles VALUES ($1, $2, $3)", row)?;
        events.push(Event::new("profile.create").with("profileId", profile.id.as_str()));
        Ok(profile)
    }
}
