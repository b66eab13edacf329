//! Storing and revoking grants. None is cached, so a revocation holds from the next use.

use sovr_core::text::quoted;
use sovr_core::{Error, Result, format_time};
use sovr_gate::audit::Event;
use sovr_home::clock;
use sovr_home::store::StoreResult;
use url::Url;

use crate::url_rule::{Subject, ValueRef};
use crate::vault::{StoreTx, new_id};
use crate::{
    Grant, Item, OwnerVault, Refusal, Target, UrlRule, UrlSpec, Use, Vault, VaultAdmin, invalid,
};

/// Where one value of a URL grant is stored.
pub(crate) struct GrantedValue {
    pub value: ValueRef,
    pub item: Item,
    pub field: String,
}

impl Grant {
    /// Not yet stored. It has no expiry, covers every field, and does not ask.
    pub fn new(who: &str, target: Target, usage: Use) -> Result<Self> {
        let (id, who, created) = (new_id()?, who.to_owned(), clock::now());
        Ok(Self {
            id,
            who,
            target,
            usage,
            field: None,
            ask: false,
            granted_by: None,
            created,
            expires_at: None,
            lapsed: false,
        })
    }

    fn event(&self, action: &'static str) -> Event {
        let target = if matches!(self.target, Target::Item(_)) { "itemId" } else { "profileId" };
        Event::new(action)
            .with("permissionId", self.id.as_str())
            .with("agentId", self.who.as_str())
            .with(target, self.target.id())
            .with("use", self.usage.to_string())
    }
}

impl OwnerVault {
    /// Stores all or none. Each replaces an earlier one for the same agent, target, field and use.
    pub fn grant(&self, grants: &[Grant]) -> Result<()> {
        self.change(|store, events| {
            for grant in grants {
                store.check(grant)?;
                let (clause, params) =
                    ("WHERE target = $1 AND who = $2", [grant.target.id(), &grant.who]);
                for old in store.select::<Grant>("grants", clause, params)? {
                    if grant.usage.replaces(&old.usage) && old.field == grant.field {
                        store.revoke(&old, "permission.revoke", events)?;
                    }
                }
                store.save_grant(grant)?;
                let event = grant.event("permission.create").with("by", grant.grantor());
                let expires = grant.expires_at.map(format_time);
                events.push(event.with("ask", grant.ask).with("expiresAt", expires));
            }
            Ok(())
        })
    }
}

impl VaultAdmin {
    /// Names in braces are looked up among the item's fields, and then in its profile.
    pub fn url_rule(&self, spec: &UrlSpec, target: &Target, has_field: bool) -> Result<UrlRule> {
        let Target::Item(id) = target else { return spec.to_rule() };
        self.read(|store| {
            let item = store.item(id)?;
            let fields = store.content(&item)?.text_fields()?;
            let names = |name: &str| {
                if fields.iter().any(|field| field == name) {
                    return Some(ValueRef::Field(name.to_owned()));
                }
                let mut labelled = store.items_called(name).ok()?.into_iter();
                let other = labelled.find(|other| other.profile_id == item.profile_id)?;
                Some(if other.id == item.id { ValueRef::Own } else { ValueRef::Item(other.id) })
            };
            Ok(spec.to_rule_for(&Subject { label: &item.label, has_field, names: &names })?)
        })
    }

    /// Newest first, expired ones too.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        self.read(|store| store.select("grants", "ORDER BY seq DESC", ()))
    }

    pub fn revoke(&self, id: &str) -> Result<Grant> {
        self.change(|store, events| {
            let missing = || {
                let message = format!("There is no grant {}.", quoted(id));
                Refusal::PermissionNotFound.error(message, "`sovr secret grants` lists them.")
            };
            let grant = store.grant(id)?.ok_or_else(missing)?;
            store.revoke(&grant, "permission.revoke", events).map(|()| grant)
        })
    }
}

impl Vault {
    /// Whether a use that is under way may go on.
    pub fn still_grants(&self, id: &str) -> Result<bool> {
        self.read(|store| Ok(store.grant(id)?.is_some_and(|grant| grant.is_live(clock::now()))))
    }
}

impl StoreTx<'_> {
    /// Those on the item first, then those on its profile.
    pub(crate) fn grants_on(&self, who: &str, item: &Item) -> StoreResult<Vec<Grant>> {
        let mut grants = Vec::new();
        for target in [&item.id, &item.profile_id] {
            let clause = "WHERE target = $1 AND who = $2 ORDER BY seq";
            let found = self.select::<Grant>("grants", clause, [target, who])?;
            // The columns are only an index. What is sealed decides.
            grants.extend(
                found.into_iter().filter(|grant| grant.who == who && grant.target.id() == target),
            );
        }
        Ok(grants)
    }

    /// All of an agent's, or only its URL grants for one origin.
    pub(crate) fn grants_to(&self, who: &str, origin: Option<&Url>) -> StoreResult<Vec<Grant>> {
        let Some(url) = origin else {
            return self.select("grants", "WHERE who = $1 ORDER BY seq", [who]);
        };
        self.select("grants", "WHERE who = $1 AND origin = $2", [who, &self.origin_digest(url)?])
    }

    pub(crate) fn grant(&self, id: &str) -> StoreResult<Option<Grant>> {
        self.get("grants", id.trim())
    }

    pub(crate) fn save_grant(&self, grant: &Grant) -> StoreResult<()> {
        let origin = match &grant.usage {
            Use::Url(rule) => Some(self.origin_digest(rule.prefix())?),
            _ => None,
        };
        let sealed = self.seal("grants", &grant.id, grant)?;
        self.tx.run(
            "INSERT INTO grants (id, who, target, origin, sealed) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET sealed = $5",
            (&grant.id, &grant.who, grant.target.id(), origin, sealed),
        )
    }

    pub(crate) fn revoke_all_on(&self, target: &str, events: &mut Vec<Event>) -> StoreResult<()> {
        let grants = self.select("grants", "WHERE target = $1", [target])?;
        grants.iter().try_for_each(|grant| self.revoke(grant, "permission.revoke_cascade", events))
    }

    pub(crate) fn revoke(
        &self,
        grant: &Grant,
        action: &'static str,
        events: &mut Vec<Event>,
    ) -> StoreResult<()> {
        events.push(grant.event(action));
        self.tx.run("DELETE FROM grants WHERE id = $1", [&grant.id])
    }

    /// A grant that is listed must work, so one that cannot is refused here.
    fn check(&self, grant: &Grant) -> StoreResult<()> {
        if let Some(end) = grant.expires_at.filter(|end| *end <= self.now) {
            return Refusal::ValidationError
                .fail(format!("The expiry {} has passed.", format_time(end)), "Give a later one.");
        }
        if let Use::Run(rule) = &grant.usage
            && let Some(name) = rule.unaccepted_shell_slot()
        {
            let message = format!(
                "This grant amounts to a shell: through {{{name}}} the agent can run code of its \
                 own, and so read the secret. Nothing was granted."
            );
            let hint = format!(
                "Narrow it to numbers or a list of choices, as in --slot '{name}=one|two'. To \
                 grant it as it is, add --yes."
            );
            return Err(invalid(message, hint).into());
        }
        let item = match &grant.target {
            Target::Profile(id) => return self.profile(id).map(drop),
            Target::Item(id) => self.item(id)?,
        };
        if grant.url_rule().is_some() {
            return self.check_values(grant, &item, None).map(drop);
        }
        self.content(&item)?.inspect(|content| {
            match (&grant.usage, grant.field.as_deref()) {
                (Use::Read, None) => {}
                (Use::AnyCommand, None) => drop(content.payload()?),
                (_, field) => drop(content.payload()?.value(field)?),
            }
            Ok(true)
        })?;
        Ok(())
    }

    /// The values that a URL grant sends, with the item that has each and its field there.
    pub(crate) fn check_values(
        &self,
        grant: &Grant,
        item: &Item,
        field: Option<&str>,
    ) -> StoreResult<Vec<GrantedValue>> {
        let locate = |value: &ValueRef| {
            let (item, field) = match value {
                ValueRef::Own => (item.clone(), field.or(grant.field.as_deref())),
                ValueRef::Field(name) => (item.clone(), Some(name.as_str())),
                ValueRef::Item(id) => (self.get("items", id)?.ok_or_else(companion_gone)?, None),
            };
            let field = self.content(&item)?.sendable_field(field)?;
            Ok(GrantedValue { value: value.clone(), item, field })
        };
        grant.url_rule().into_iter().flat_map(UrlRule::values).map(locate).collect()
    }

    fn origin_digest(&self, url: &Url) -> Result<String> {
        self.digest("origin", &url.origin().ascii_serialization())
    }
}

fn companion_gone() -> Error {
    invalid(
        "Another secret that this grant sends has been deleted.",
        "The owner can store it, and grant again.",
    )
}
