//! A use of secrets as an action of the gate. The vault's grants are its policy.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sovr_core::text::{printable, quoted};
use sovr_core::{Address, Code, Error, Moment, Result};
use sovr_gate::approval::{Approval, ApprovalRequest, Subject};
use sovr_gate::audit::Event;
use sovr_gate::policy::Verdict;
use sovr_gate::{Action, Commit, DenialKind, Enclosed, Sealed, SecretUse};
use sovr_home::store::StoreResult;

use super::once::Claim;
use super::{Caller, Request};
use crate::content::{GrantedContent, SealedContent};
use crate::evaluate::{along_with, decide};
use crate::grants::GrantedValue;
use crate::vault::StoreTx;
use crate::{Grant, Item, Refusal, Use, Vault, Want, denied};

/// Every request is judged before any is permitted, so a refusal logs only itself.
pub(super) struct UseSecrets<'a> {
    pub vault: &'a Vault,
    pub caller: &'a Caller,
    pub acts_as: Option<Address>,
    pub requests: &'a [Request],
    pub claim: &'a mut Claim,
    pub found: &'a mut Findings,
    pub allowed: Vec<Allowed>,
}

/// What the judging leaves behind, whether it permits or denies.
#[derive(Default)]
pub(super) struct Findings {
    /// The events that the caller's log has got.
    pub logged: Vec<Event>,
    /// The ids of grants that have expired since they were last seen.
    pub lapsed: Vec<String>,
    denial: Option<Event>,
    plain: Option<BTreeSet<String>>,
}

/// One use that a grant allows.
pub(super) struct Allowed {
    pub item: Item,
    pub grant: Grant,
    pub along: Vec<Grant>,
    pub want: Want,
    /// The ids of the items that are settings.
    pub plain: Vec<String>,
    /// As the owner would approve it, with the agent's text sealed.
    pub usage: SecretUse,
    content: SealedContent,
    companions: Vec<(String, SealedContent)>,
    event: Event,
}

impl GrantedContent for Allowed {
    fn sealed(&self) -> &SealedContent {
        &self.content
    }

    fn companions(&self) -> &[(String, SealedContent)] {
        &self.companions
    }
}

impl Action for UseSecrets<'_> {
    type Permitted = Vec<Allowed>;
    type First = Value;

    fn first(&mut self, commit: &mut Commit) -> Result<Option<Value>> {
        self.claim.take(commit)
    }

    fn judge(&mut self, commit: &mut Commit) -> Result<Verdict> {
        let (vault, now) = (self.vault, commit.now());
        for request in self.requests {
            let mut item = None;
            match vault.read(|store| self.allow(store, request, now, &mut item)) {
                Err(denial) if matches!(denial.code, Code::PolicyDenied | Code::NotFound) => {
                    let expired = denial.is(Refusal::PermissionExpired);
                    let event = self.event(request, item.as_ref(), &request.want.outline(None))?;
                    let event = event.with("result", if expired { "expired" } else { "denied" });
                    self.found.logged.push(event.clone().because(&denial));
                    self.found.denial = Some(event);
                    self.allowed.clear();
                    return Ok(Verdict::deny(denial));
                }
                allowed => self.allowed.push(allowed?),
            }
        }
        let asks = self.allowed.iter().any(|allowed| allowed.grant.ask);
        Ok(if asks { Verdict::AskOwner } else { Verdict::Allow })
    }

    fn approval_request(&self) -> Option<ApprovalRequest> {
        let mut all = self.allowed.iter().zip(self.requests);
        let only = all.clone().next().filter(|_| self.requests.len() == 1);
        let (allowed, request) = all.find(|(allowed, _)| allowed.grant.ask).or(only)?;
        let subject = Subject::Secret { secret: allowed.usage.clone() };
        Some(ApprovalRequest { subject, named: request.approval_id, key: None })
    }

    fn denials(&self) -> Option<DenialKind> {
        Some(DenialKind::Secrets)
    }

    fn denial_event(&self) -> Option<Event> {
        self.found.denial.clone()
    }

    fn events(&self) -> Result<Vec<Event>> {
        Ok(self.allowed.iter().map(|allowed| allowed.event.clone()).collect())
    }

    fn reserve(self, _: &mut Commit, _: Option<Approval>) -> Result<Vec<Allowed>> {
        let events = self.events()?;
        self.found.logged.extend(events);
        Ok(self.allowed)
    }
}

impl UseSecrets<'_> {
    /// `meant` is filled in even if the answer is no.
    fn allow(
        &mut self,
        store: &StoreTx,
        request: &Request,
        now: Moment,
        meant: &mut Option<Item>,
    ) -> StoreResult<Allowed> {
        let Request { want, particulars, purpose, .. } = request;
        let (who, keys) = (self.caller.who.as_str(), &self.vault.keys);
        let item = meant.insert(store.meant(who, request.item.as_deref(), want, now)?).clone();
        let (grant, along) = self.grants_for(store, request, &item, now)?;
        let (content, field) =
            (store.content(&item)?, request.field.clone().or(grant.field.clone()));
        // Checked now, so that no approval is spent on a use that cannot be made.
        let mut values = store.check_values(&grant, &item, field.as_deref())?;
        for grant in &along {
            values.extend(store.check_values(grant, &item, None)?);
        }
        if values.is_empty() {
            if field.is_some() || !matches!(want, Want::Read | Want::Deliver { .. }) {
                content
                    .inspect(|content| content.payload()?.value(field.as_deref()).map(|_| true))?;
            }
            self.ensure_needs_no_approval_among_others(&item, &grant)?;
        }
        let (mut companions, mut labels, mut plain) = (Vec::new(), Vec::new(), Vec::new());
        for GrantedValue { item: other, .. } in
            values.into_iter().filter(|it| it.item.id != item.id)
        {
            let content = store.content(&other)?;
            plain.extend(
                store.is_plain(&other, &content, &mut self.found.plain)?.then(|| other.id.clone()),
            );
            companions.push((other.id, content));
            labels.push(other.label);
        }
        plain.extend(
            store.is_plain(&item, &content, &mut self.found.plain)?.then(|| item.id.clone()),
        );

        let outline = want.outline(Some(&grant.usage));
        let event = self.event(request, Some(&item), &outline)?;
        let event = event.with("with", Some(labels).filter(|labels| !labels.is_empty()));
        let bound = json!([grant.id, field, keys.digest(particulars)?]).to_string();
        let is_shown = grant.ask && matches!(want, Want::Fetch { .. });
        let usage = SecretUse {
            who: who.to_owned(),
            acts_as: self.acts_as.clone(),
            field,
            enclosed: is_shown.then(|| Enclosed::parse(particulars)),
            item_id: item.id.clone(),
            label: item.label.clone(),
            action: want.describe(),
            digest: keys.digest(bound.as_bytes())?,
            purpose: purpose.clone(),
            sealed: None,
        };
        Ok(Allowed {
            event: event.with("result", "allowed").with("permissionId", grant.id.as_str()),
            usage: usage.seal(keys, outline)?,
            want: want.clone(),
            item,
            grant,
            along,
            plain,
            content,
            companions,
        })
    }

    /// The grant that decides, and any that go along with it.
    fn grants_for(
        &mut self,
        store: &StoreTx,
        request: &Request,
        item: &Item,
        now: Moment,
    ) -> StoreResult<(Grant, Vec<Grant>)> {
        let (who, want) = (self.caller.who.as_str(), &request.want);
        let mut grants = store.grants_on(who, item)?;
        let lapsed = grants.iter().filter(|grant| !grant.lapsed && !grant.is_live(now));
        self.found.lapsed.extend(lapsed.map(|grant| grant.id.clone()));
        let grant = decide(&grants, who, item, request, now)?;
        if grant.url_rule().is_some() && request.among.is_none() {
            let along = along_with(&grant, &grants, item, want, now);
            return Ok((grant, along));
        }
        if grant.usage != Use::AnyCommand
            || self.caller.may_run_any_command
            || !matches!(want, Want::Run { .. } | Want::Mount)
        {
            return Ok((grant, Vec::new()));
        }
        grants.retain(|grant| grant.usage != Use::AnyCommand);
        Ok((decide(&grants, who, item, request, now).map_err(|_| no_remote_shell())?, Vec::new()))
    }

    /// An approval covers one item or one HTTP request, so it has no place in another use of several.
    fn ensure_needs_no_approval_among_others(&self, item: &Item, grant: &Grant) -> Result<()> {
        let message = match self.requests {
            [_] => return Ok(()),
            _ if grant.ask => {
                format!("The owner must approve each use of {}.", quoted(&item.label))
            }
            [first, ..] if first.approval_id.is_some() => "An approval covers one item.".to_owned(),
            _ => return Ok(()),
        };
        Err(denied(message, "Use the items one by one."))
    }

    fn event(&self, request: &Request, item: Option<&Item>, outline: &str) -> Result<Event> {
        let name = match request.want {
            Want::Fetch { .. } => "access.fetch",
            Want::Run { .. } | Want::Deliver { as_file: false } => "access.mount_env",
            Want::Mount | Want::Deliver { as_file: true } => "access.mount_file",
            Want::Read if item.is_some_and(|item| item.zero_knowledge) => "access.ciphertext",
            Want::Read => "access.reveal",
        };
        let action = Some(request.want.describe()).filter(|action| action != outline);
        let seal =
            |text: Option<&str>| text.map(|it| Sealed::new(&self.vault.keys, it)).transpose();
        let event = item
            .map_or_else(|| Event::new(name), |item| item.event(name))
            .with("agentId", self.caller.who.as_str())
            .with("surface", self.caller.surface)
            .with("use", outline)
            .with("field", request.field.as_deref().map(|field| printable(field, 64)))
            .with_sealed("use", seal(action.as_deref())?.as_ref())
            .with_sealed("purpose", seal(request.purpose.as_deref())?.as_ref());
        Ok(event)
    }
}

fn no_remote_shell() -> Error {
    Refusal::InvalidCapability.error(
        "A grant for any command is a shell as the server's user, so it does not hold over HTTP \
         or under `sovr run`.",
        "The owner can grant the one command with `sovr secret grant LABEL --run`.",
    )
}
