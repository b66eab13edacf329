//! The owner's work on profiles, which group items.

use sovr_core::Result;
use sovr_core::text::quoted;
use sovr_gate::audit::Event;
use sovr_home::store::StoreResult;

use crate::item::check_name;
use crate::vault::{Desk, new_id};
use crate::{Profile, Refusal, Vault};

pub(crate) const DEFAULT_PROFILE: &str = "default";

impl Vault {
    pub fn profiles(&self) -> Result<Vec<Profile>> {
        self.change(|desk, events| {
            desk.profile_or_default(None, events)?;
            desk.records("profiles", "SELECT id, sealed FROM profiles ORDER BY rowid", ())
        })
    }

    /// By id or name.
    pub fn profile(&self, selector: &str) -> Result<Profile> {
        self.read(|desk| desk.profile(selector))
    }

    pub fn add_profile(&self, name: &str) -> Result<Profile> {
        self.change(|desk, events| desk.add_profile(name, events))
    }

    pub fn remove_profile(&self, selector: &str) -> Result<()> {
        self.change(|desk, events| {
            let Profile { id, name, .. } = desk.profile(selector)?;
            if !desk.items_in(&id)?.is_empty() {
                return Err(Refusal::ProfileNotEmpty
                    .error(
                        format!("The profile {} has items.", quoted(&name)),
                        "Remove them first.",
                    )
                    .into());
            }
            desk.revoke_all_on(&id, events)?;
            desk.tx.run("DELETE FROM profiles WHERE id = $1", [&id])?;
            events.push(Event::new("profile.delete").with("profileId", id));
            Ok(())
        })
    }
}

impl Desk<'_> {
    pub(crate) fn profile(&self, selector: &str) -> StoreResult<Profile> {
        let missing = || {
            Refusal::ProfileNotFound.error(
                format!("There is no profile {}.", quoted(selector)),
                "Check its name or id.",
            )
        };
        Ok(self.find_profile(selector)?.ok_or_else(missing)?)
    }

    pub(crate) fn find_profile(&self, selector: &str) -> StoreResult<Option<Profile>> {
        let select = "SELECT id, sealed FROM profiles WHERE id = $1 OR name = $2";
        Ok(self.records("profiles", select, [selector, &self.label_digest(selector)?])?.pop())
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
            return Err(Refusal::ProfileAlreadyExists
                .error(format!("The profile {} exists.", quoted(name)), "Choose another name.")
                .into());
        }
        let profile = Profile { id: new_id()?, name: name.to_owned(), created_at: self.now };
        let row =
            (&profile.id, self.label_digest(name)?, self.seal("profiles", &profile.id, &profile)?);
        self.tx.run("INSERT INTO profiles VALUES ($1, $2, $3)", row)?;
        events.push(Event::new("profile.create").with("profileId", profile.id.as_str()));
        Ok(profile)
    }
}
