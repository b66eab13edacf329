//! The two ways in which a value reaches a keypair agent: `read`, and `use` followed by `redeem`.
//! Only a `--read` or an `--any-command` grant allows them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_core::{Code, Error, Result};
use sovr_gate::audit::Event;

use crate::tickets::{Kind, Token};
use crate::{Access, AgentKind, Caller, Content, Item, KeypairAgent, Refusal, Vault, Want};

const MAX_PROFILE_ITEMS: usize = 256;

/// An [`Access`] that has passed the gate, and waits to be collected.
#[derive(Serialize, Deserialize)]
struct Reservation {
    item_id: String,
    grant_id: String,
    field: Option<String>,
    as_file: bool,
}

impl Access {
    /// The reply to `read`.
    pub fn hand_over(self) -> Result<Value> {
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
        Err(self.gate.commit(|commit| commit.deny_secret(event, refusal))?)
    }

    /// The ids of a profile's items, for a use of them all.
    pub fn profile_item_ids(&self, profile: &str) -> Result<Vec<String>> {
        let items = self.read(|desk| desk.items_in(&desk.profile(profile)?.id))?;
        if items.len() > MAX_PROFILE_ITEMS {
            let message = format!("The profile has more than {MAX_PROFILE_ITEMS} items.");
            return Err(Refusal::PermissionDenied.error(message, "Use them one by one."));
        }
        Ok(items.into_iter().map(|item| item.id).collect())
    }

    /// One handle for each, or none.
    pub fn reserve(&self, accesses: Vec<Access>) -> Result<Vec<(Item, Token)>> {
        self.change(|desk, _| {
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
                let handle = desk.issue_ticket(Kind::Mount, &access.grant.who, reservation)?;
                Ok((access.item.clone(), handle))
            };
            accesses.into_iter().map(reserve).collect()
        })
    }

    /// Once, and only while the grant stands and nothing is frozen. The reservation was logged, so
    /// only a refusal is logged here.
    pub fn redeem(&self, caller: &Caller, handle: &str) -> Result<Value> {
        let mut reserved_item = None;
        let redeemed = self.change(|desk, _| {
            caller.gate.ensure_not_frozen().and(self.gate.ensure_not_frozen())?;
            if let Some(address) = &desk.agent(&caller.who)?.identity {
                self.ensure_may_act_as(address)?;
            }
            let ticket = desk.take_ticket::<Reservation>(Kind::Mount, handle)?;
            let ticket =
                ticket.filter(|ticket| ticket.agent_id == caller.who && !ticket.has_expired());
            let hint = "Reserve it again with the use route.";
            let missing =
                || Refusal::MountNotFound.error("The handle is unknown, spent or expired.", hint);
            let Reservation { item_id, grant_id, field, as_file } =
                ticket.ok_or_else(missing)?.detail;
            reserved_item = Some(item_id.clone());
            if !desk.grant(&grant_id)?.is_some_and(|grant| grant.is_live(sovr_home::clock::now())) {
                let message = "The grant has been revoked, or has expired.";
                return Err(Refusal::PermissionDenied.error(message, "Ask the owner.").into());
            }
            let item = desk.item(&item_id)?;
            let mut reply = opened(&item, &desk.content(&item)?, field.as_deref());
            reply["delivery"] = json!(if as_file { "file" } else { "env" });
            Ok(reply)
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
                Err(self.gate.commit(|commit| commit.deny_secret(event, denial))?)
            }
            redeemed => redeemed,
        }
    }
}

/// With a field, neither the others nor the notes go along.
fn opened(item: &Item, content: &Content, field: Option<&str>) -> Value {
    let mut reply = item.to_wire();
    reply["itemId"] = json!(item.id);
    match (content, field) {
        (Content::ServerManaged(payload), None) => reply["payload"] = json!(payload),
        (Content::ServerManaged(payload), Some(field)) => {
            let fields = json!({ field: payload.fields.get(field) });
            reply["payload"] = json!({ "v": payload.v, "label": item.label, "kind": payload.kind, "fields": fields });
        }
        (Content::ZeroKnowledge { encrypted_item_key, ciphertext }, _) => {
            reply["encryptedItemKey"] = json!(encrypted_item_key);
            reply["ciphertext"] = json!(ciphertext);
        }
    }
    reply
}
