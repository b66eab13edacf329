//! The two ways in which a value reaches a keypair agent: `read`, and `use` followed by `redeem`.
//! Only a `--read` or an `--any-command` grant allows them.

use std::convert::Infallible;

use serde::{Deserialize, Serialize};
use sovr_core::{Code, Error, Result};
use sovr_gate::approval::Approval;
use sovr_gate::audit::Event;
use sovr_gate::policy::Verdict;
use sovr_gate::{Action, Commit};

use crate::content::{self, GrantedContent, SealedContent};
use crate::tickets::{Kind, Token};
use crate::{
    Access, AgentKind, Caller, Content, Item, KeypairAgent, Payload, Refusal, Vault, Want,
};

const MAX_PROFILE_ITEMS: usize = 256;

/// A value that leaves the vault for a keypair agent.
pub struct HandedOver {
    pub item: Item,
    pub content: Content,
    pub is_one_field: bool,
}

/// An [`Access`] that has passed the gate, and waits to be collected.
#[derive(Serialize, Deserialize)]
struct Reservation {
    item_id: String,
    grant_id: String,
    field: Option<String>,
    as_file: bool,
}

/// Collecting a reservation, as an action of the gate.
struct Redeem<'a> {
    vault: &'a Vault,
    caller: &'a Caller,
    handle: &'a str,
    /// Filled in for the log, even if the answer is no.
    item_id: &'a mut Option<String>,
    redeemed: Option<Redeemed>,
}

struct Redeemed(Item, SealedContent, Reservation);

impl Access {
    /// The reply to `read`.
    pub fn hand_over(self) -> Result<HandedOver> {
        let Want::Read = self.want else { return Err(Error::internal("this use reveals nothing")) };
        Ok(opened(&self.item, self.content(), self.field()))
    }
}

impl Vault {
    /// Refuses what an agent's kind rules out, whatever its grants say.
    pub fn check_locality(&self, agent: &KeypairAgent, item: &str, want: &Want) -> Result<()> {
        let action = match want {
            _ if agent.kind != AgentKind::Remote => return Ok(()),
            Want::Deliver { as_file: true } => "access.mount_file",
            Want::Deliver { as_file: false } => "access.mount_env",
            Want::Read if self.item(item).is_ok_and(|item| item.zero_knowledge) => {
                "access.ciphertext"
            }
            _ => return Ok(()),
        };
        let refusal = Refusal::InvalidCapability.error(
            "An agent of the kind remote is handed only server-managed items, and only by read.",
            "Ask the owner for an agent of a local kind.",
        );
        let event = self.item(item).map_or_else(|_| Event::new(action), |item| item.event(action));
        let event = event.with("agentId", agent.id.as_str()).with("result", "denied");
        Err(self.gate.commit(|commit| commit.deny(Some(event), None, refusal))?)
    }

    /// The ids of a profile's items, for a use of them all.
    pub fn profile_item_ids(&self, profile: &str) -> Result<Vec<String>> {
        let items = self.read(|store| store.items_in(&store.profile(profile)?.id))?;
        if items.len() > MAX_PROFILE_ITEMS {
            let message = format!("The profile has more than {MAX_PROFILE_ITEMS} items.");
            return Refusal::PermissionDenied.fail(message, "Use them one by one.");
        }
        Ok(items.into_iter().map(|item| item.id).collect())
    }

    /// One handle for each, or none.
    pub fn reserve(&self, accesses: Vec<Access>) -> Result<Vec<(Item, Token)>> {
        self.change(|store, _| {
            let reserve = |access: Access| {
                let Want::Deliver { as_file } = access.want else {
                    return Err(Error::internal("this use delivers nothing").into());
                };
                let reservation = Reservation {
                    item_id: access.item.id.clone(),
                    grant_id: access.grant.id.clone(),
                    field: access.field().map(str::to_owned),
                    as_file,
                };
                let handle = store.issue_ticket(Kind::Mount, &access.grant.who, reservation)?;
                Ok((access.item.clone(), handle))
            };
            accesses.into_iter().map(reserve).collect()
        })
    }

    /// Once, and only while the grant stands and nothing is frozen. The reservation was logged, so
    /// only a refusal is logged here. It also says whether the value was reserved as a file.
    pub fn redeem(&self, caller: &Caller, handle: &str) -> Result<(HandedOver, bool)> {
        let mut reserved_item = None;
        let redeemed = self.gate.commit(|commit| {
            let item_id = &mut reserved_item;
            let redeem = Redeem { vault: self, caller, handle, item_id, redeemed: None };
            let permit = commit.admit(&self.principal(caller)?, redeem)?.permit()?;
            let Redeemed(item, _, Reservation { field, as_file, .. }) = &*permit;
            Ok((opened(item, &content::open(&permit)?, field.as_deref()), *as_file))
        });
        match redeemed {
            Err(denial)
                if matches!(denial.code, Code::Frozen | Code::PolicyDenied | Code::NotFound) =>
            {
                let event = Event::new("access.redeem")
                    .with("agentId", caller.who.as_str())
                    .with("itemId", reserved_item)
                    .with("surface", caller.surface)
                    .with("result", "denied");
                Err(self.gate.commit(|commit| commit.deny(Some(event), None, denial))?)
            }
            redeemed => redeemed,
        }
    }
}

impl Action for Redeem<'_> {
    type Permitted = Redeemed;
    type First = Infallible;

    fn judge(&mut self, commit: &mut Commit) -> Result<Verdict> {
        let now = commit.now();
        self.redeemed = Some(self.vault.change_within(commit, |store, _| {
            let ticket = store.take_ticket::<Reservation>(Kind::Mount, self.handle)?;
            let ticket = ticket.filter(|it| it.agent_id == self.caller.who && !it.has_expired());
            let hint = "Reserve it again with the use route.";
            let missing =
                || Refusal::MountNotFound.error("The handle is unknown, spent or expired.", hint);
            let reserved = ticket.ok_or_else(missing)?.detail;
            *self.item_id = Some(reserved.item_id.clone());
            if !store.grant(&reserved.grant_id)?.is_some_and(|grant| grant.is_live(now)) {
                let message = "The grant has been revoked, or has expired.";
                return Refusal::PermissionDenied.fail(message, "Ask the owner.");
            }
            let item = store.item(&reserved.item_id)?;
            store.content(&item).map(|content| Redeemed(item, content, reserved))
        })?);
        Ok(Verdict::Allow)
    }

    fn events(&self) -> Result<Vec<Event>> {
        Ok(Vec::new())
    }

    fn reserve(self, _: &mut Commit, _: Option<Approval>) -> Result<Redeemed> {
        self.redeemed.ok_or_else(|| Error::internal("nothing was redeemed"))
    }
}

impl GrantedContent for Redeemed {
    fn sealed(&self) -> &SealedContent {
        &self.1
    }
}

/// With a field, neither the others nor the notes go along.
fn opened(item: &Item, content: &Content, field: Option<&str>) -> HandedOver {
    let content = match (content, field) {
        (Content::ServerManaged(whole), Some(field)) => Content::ServerManaged(Payload {
            v: whole.v,
            label: Some(item.label.clone()),
            kind: whole.kind,
            fields: [(field.to_owned(), whole.fields.get(field).cloned().into())].into(),
            ..Payload::default()
        }),
        _ => content.clone(),
    };
    HandedOver { item: item.clone(), content, is_one_field: field.is_some() }
}
