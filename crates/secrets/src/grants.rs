//! The owner's work on grants. None is cached, so a revocation holds from the next use.

use sovr_core::text::quoted;
use sovr_core::{Result, format_time};
use sovr_gate::audit::Event;
use sovr_home::clock;
use sovr_home::store::StoreResult;
use url::Url;

use crate::vault::{Desk, new_id};
use crate::{Grant, Item, Refusal, Target, Use, Vault};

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

impl Vault {
    /// Stores all or none. Each replaces an earlier one for the same agent, target, field and use.
    pub fn grant(&self, grants: &[Grant]) -> Result<()> {
        self.change(|desk, events| {
            for grant in grants {
                desk.check(grant)?;
                let select = "SELECT id, sealed FROM grants WHERE target = $1 AND who = $2";
                for old in
                    desk.records::<Grant>("grants", select, [grant.target.id(), &grant.who])?
                {
                    if grant.usage.replaces(&old.usage) && old.field == grant.field {
                        desk.revoke(&old, "permission.revoke", events)?;
                    }
                }
                desk.save_grant(grant)?;
                let expires = grant.expires_at.map(format_time);
                events.push(
                    grant
                        .event("permission.create")
                        .with("by", grant.grantor())
                        .with("ask", grant.ask)
                        .with("expiresAt", expires),
                );
            }
            Ok(())
        })
    }

    /// Newest first, expired ones too.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        self.read(|desk| {
            desk.records("grants", "SELECT id, sealed FROM grants ORDER BY seq DESC", ())
        })
    }

    pub fn revoke(&self, id: &str) -> Result<Grant> {
        self.change(|desk, events| {
            let missing = || {
                Refusal::PermissionNotFound.error(
                    format!("There is no grant {}.", quoted(id)),
                    "`sovr secret grants` lists them.",
                )
            };
            let grant = desk.grant(id)?.ok_or_else(missing)?;
            desk.revoke(&grant, "permission.revoke", events).map(|()| grant)
        })
    }

    /// Whether a use that is under way may go on.
    pub fn still_grants(&self, id: &str) -> Result<bool> {
        self.read(|desk| Ok(desk.grant(id)?.is_some_and(|grant| grant.is_live(clock::now()))))
    }
}

impl Desk<'_> {
    /// Those on the item first, then those on its profile.
    pub(crate) fn grants_on(&self, who: &str, item: &Item) -> StoreResult<Vec<Grant>> {
        let mut grants = Vec::new();
        for target in [&item.id, &item.profile_id] {
            let select =
                "SELECT id, sealed FROM grants WHERE target = $1 AND who = $2 ORDER BY seq";
            let found = self.records::<Grant>("grants", select, [target, who])?;
            // The columns are only an index. What is sealed decides.
            grants.extend(
                found.into_iter().filter(|grant| grant.who == who && grant.target.id() == target),
            );
        }
        Ok(grants)
    }

    /// All of an agent's, or only its URL grants for one origin.
    pub(crate) fn grants_to(&self, who: &str, origin: Option<&Url>) -> StoreResult<Vec<Grant>> {
        match origin {
            Some(url) => self.records(
                "grants",
                "SELECT id, sealed FROM grants WHERE who = $1 AND origin = $2",
                [who, &self.origin_digest(url)?],
            ),
            None => self.records(
                "grants",
                "SELECT id, sealed FROM grants WHERE who = $1 ORDER BY seq",
                [who],
            ),
        }
    }

    pub(crate) fn grant(&self, id: &str) -> StoreResult<Option<Grant>> {
        Ok(self
            .records("grants", "SELECT id, sealed FROM grants WHERE id = $1", [id.trim()])?
            .pop())
    }

    pub(crate) fn save_grant(&self, grant: &Grant) -> StoreResult<()> {
        let origin = if let Use::Url(rule) = &grant.usage {
            Some(self.origin_digest(rule.prefix())?)
        } else {
            None
        };
        let row = (
            &grant.id,
            &grant.who,
            grant.target.id(),
            origin,
            self.seal("grants", &grant.id, grant)?,
        );
        self.tx.run(
            "INSERT INTO grants (id, who, target, origin, sealed) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (id) DO UPDATE SET sealed = $5",
            row,
        )
    }

    pub(crate) fn revoke_all_on(&self, target: &str, events: &mut Vec<Event>) -> StoreResult<()> {
        let grants =
            self.records("grants", "SELECT id, sealed FROM grants WHERE target = $1", [target])?;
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
            return Err(Refusal::ValidationError
                .error(format!("The expiry {} has passed.", format_time(end)), "Give a later one.")
                .into());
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
            return Err(Refusal::ValidationError.error(message, hint).into());
        }
        let content = match &grant.target {
            Target::Profile(id) => return self.profile(id).map(drop),
            Target::Item(id) => self.content(&self.item(id)?)?,
        };
        match (&grant.usage, grant.field.as_deref()) {
            (Use::Read, None) => {}
            (Use::Url(rule), field) => drop(rule.header(content.payload()?.value(field)?)?),
            (Use::AnyCommand, None) => drop(content.payload()?),
            (_, field) => drop(content.payload()?.value(field)?),
        }
        Ok(())
    }

    fn origin_digest(&self, url: &Url) -> Result<String> {
        self.digest("origin", &url.origin().ascii_serialization())
    }
}
