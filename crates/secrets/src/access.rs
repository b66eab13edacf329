//! Asking for a secret, and the access that the gate's permit gives.

mod admission;
mod once;

use serde::de::DeserializeOwned;
use serde_json::Value;
use sovr_core::{Error, Id, Result};
use sovr_gate::approval::Gated;
use sovr_gate::audit::Event;
use sovr_gate::{Admitted, Gate, Permit, Principal, SecretUse};

use self::admission::{Allowed, Findings, UseSecrets};
pub use self::once::Claim;
use crate::item::check_size;
use crate::sources::Sources;
use crate::url_rule::ValueRef;
use crate::vault::StoreTx;
use crate::{Content, Grant, Item, Vault, Want, content, denied};

const MAX_ACTION_BYTES: usize = 16 << 10;
const MAX_PURPOSE_BYTES: usize = 256;

/// Who asks, as a session or a key has proved.
#[derive(Clone)]
pub struct Caller {
    /// An identity's address, or a keypair agent's id.
    pub who: String,
    /// That identity's gate, or else the home's.
    pub gate: Gate,
    /// False where a caller must not get a shell on the vault's machine.
    pub may_run_any_command: bool,
    /// `stdio`, `mcp`, `api` or `proxy`, for the log.
    pub surface: &'static str,
}

#[derive(Debug, Clone)]
pub struct Request {
    /// An id or a label. A fetch may leave it out.
    pub item: Option<String>,
    pub field: Option<String>,
    pub want: Want,
    pub purpose: Option<String>,
    pub approval_id: Option<Id>,
    /// All else that an approval must be bound to, such as headers and a body.
    pub particulars: Vec<u8>,
    /// The ids of the only grants that may allow it.
    pub among: Option<Vec<String>>,
}

/// A secret that may be used once, as `want` says.
#[must_use]
pub struct Access {
    pub item: Item,
    pub grant: Grant,
    pub want: Want,
    /// The item's further grants that a request is sent under.
    pub(crate) along: Vec<Grant>,
    content: Content,
    /// By id, the other items that the grants send.
    companions: Vec<(String, Content)>,
    /// The ids of those of all these items that are settings.
    plain: Vec<String>,
    usage: SecretUse,
    caller: Caller,
    vault: Vault,
}

pub enum Once<T> {
    /// Go ahead, then settle the claim.
    First(Box<Access>, Claim),
    /// What the first call with this key gave.
    Repeat(T),
}

impl Vault {
    pub fn access(&self, caller: &Caller, request: Request) -> Result<Gated<Access>> {
        self.access_all(caller, &[request])?.try_map(only)
    }

    /// All of them, or none.
    pub fn access_all(&self, caller: &Caller, requests: &[Request]) -> Result<Gated<Vec<Access>>> {
        self.admit(caller, requests, &mut Claim::default())?
            .try_map(|first| first.map_err(|_| Error::internal("a repeat without a key")))
    }

    /// [`Vault::access`], unless this caller has used `key` before. It blocks.
    pub fn access_once<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        key: Option<&str>,
        request: Request,
    ) -> Result<Gated<Once<T>>> {
        let claim = key.map(|key| Claim::new(self, caller, key, &request)).transpose()?;
        let mut claim = claim.unwrap_or_default();
        let stopped = match self.admit(caller, &[request], &mut claim) {
            Ok(Gated::Done(Ok(all))) => {
                return Ok(Gated::Done(Once::First(only(all)?.into(), claim)));
            }
            Ok(Gated::Done(Err(first))) => serde_json::from_value(first)
                .map(Once::Repeat)
                .map(Gated::Done)
                .map_err(Error::internal),
            Ok(Gated::NeedsApproval(pending)) => Ok(Gated::NeedsApproval(pending)),
            Err(refusal) => Err(refusal),
        };
        claim.release();
        stopped
    }

    /// The accesses, or else the result of the call that `claim` repeats.
    fn admit(
        &self,
        caller: &Caller,
        requests: &[Request],
        claim: &mut Claim,
    ) -> Result<Gated<Result<Vec<Access>, Value>>> {
        requests.iter().try_for_each(Request::check_size)?;
        let mut found = Findings::default();
        let outcome = caller.gate.commit(|commit| {
            let who = self.principal(caller)?;
            let acts_as = who.identity().filter(|_| commit.dir().is_home());
            let acts_as = acts_as.and_then(|dir| dir.scope().address().cloned());
            let (found, allowed) = (&mut found, Vec::new());
            let action =
                UseSecrets { vault: self, caller, acts_as, requests, claim, found, allowed };
            Ok(match commit.admit(&who, action)? {
                Admitted::Permitted(permit) => {
                    let open = |permit| Access::open(permit, self, caller);
                    Gated::Done(Ok(permit.split().into_iter().map(open).collect::<Result<_>>()?))
                }
                Admitted::Repeat(first) => Gated::Done(Err(first)),
                Admitted::NeedsApproval(pending) => Gated::NeedsApproval(pending),
            })
        });
        found.logged.into_iter().for_each(|event| self.copy_to_home(caller, event));
        self.note_lapsed(&found.lapsed);
        outcome
    }

    /// The home, and the identity that the caller is or that it acts as.
    pub(crate) fn principal(&self, caller: &Caller) -> Result<Principal> {
        let home = self.gate.dir().home();
        if let Some(address) = caller.gate.dir().scope().address() {
            return Ok(Principal::in_home(home, Some(address)));
        }
        // A freeze wipes the vault's key, so the agent's record would fail as locked.
        caller.gate.ensure_not_frozen()?;
        let who = Principal::in_home(home, self.agent(&caller.who)?.identity.as_ref());
        match who.identity() {
            // An identity's freeze is in its folder, so a replica without that cannot rule one out.
            Some(dir) if home.database().is_some() && !dir.path().is_dir() => {
                let scope = dir.scope();
                let message =
                    format!("This agent acts as {scope}, which this replica does not hold.");
                Err(denied(message, "Send its requests to the machine that has that identity."))
            }
            _ => Ok(who),
        }
    }

    pub(crate) fn ensure_still_grants<'a>(
        &self,
        caller: &Caller,
        ids: impl IntoIterator<Item = &'a String>,
    ) -> Result<()> {
        self.principal(caller)?.ensure_not_frozen()?;
        for id in ids {
            if !self.still_grants(id)? {
                return Err(denied(
                    "The grant has been revoked, or has expired.",
                    "Ask the owner.",
                ));
            }
        }
        Ok(())
    }

    /// The home's log has every use, whichever identity's log has it first.
    pub(crate) fn copy_to_home(&self, caller: &Caller, event: Event) {
        if !caller.gate.dir().is_home() {
            log_afterwards(&self.gate, event);
        }
    }

    fn note_lapsed(&self, ids: &[String]) {
        let note = |store: &StoreTx, id: &String| match store.grant(id)? {
            Some(grant) => store.save_grant(&Grant { lapsed: true, ..grant }),
            None => Ok(()),
        };
        if !ids.is_empty()
            && let Err(error) =
                self.change(|store, _| ids.iter().try_for_each(|id| note(store, id)))
        {
            tracing::warn!("{error}");
        }
    }
}

impl Request {
    fn check_size(&self) -> Result<()> {
        let purpose = self.purpose.as_ref().map_or(0, String::len);
        check_size("The request", self.want.describe().len(), MAX_ACTION_BYTES, "Shorten it.")?;
        check_size("The purpose", purpose, MAX_PURPOSE_BYTES, "Shorten it.")
    }
}

impl Access {
    fn open(permit: Permit<Allowed>, vault: &Vault, caller: &Caller) -> Result<Self> {
        let (content, companions) = (content::open(&permit)?, content::open_companions(&permit)?);
        let Allowed { item, grant, along, want, plain, usage, .. } = permit.into_inner();
        let (caller, vault) = (caller.clone(), vault.clone());
        Ok(Self { item, grant, along, want, content, companions, plain, usage, caller, vault })
    }

    /// The one value that was asked for.
    pub fn value(&self) -> Result<&str> {
        self.content.payload()?.value(self.field())
    }

    /// The field that was asked for or that the grant fixes, if any.
    pub fn field(&self) -> Option<&str> {
        self.usage.field.as_deref()
    }

    /// The whole item, for scrubbing and for the broker's `read`.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// Whether the value is a setting, which scrubbing leaves alone.
    pub(crate) fn is_plain(&self) -> bool {
        self.plain.contains(&self.item.id)
    }

    pub(crate) fn grants(&self) -> impl Iterator<Item = &Grant> {
        [&self.grant].into_iter().chain(&self.along)
    }

    pub(crate) fn vault(&self) -> &Vault {
        &self.vault
    }

    /// One of the values that `grant` sends.
    pub(crate) fn text_of(&self, grant: &Grant, value: &ValueRef) -> Result<&str> {
        let (content, field) = match value {
            ValueRef::Own if grant.id == self.grant.id => (&self.content, self.field()),
            ValueRef::Own => (&self.content, grant.field.as_deref()),
            ValueRef::Field(name) => (&self.content, Some(name.as_str())),
            ValueRef::Item(id) => {
                let found = self.companions.iter().find(|(it, _)| it == id);
                (&found.ok_or_else(|| Error::internal("an item was not opened"))?.1, None)
            }
        };
        content.payload()?.value(field)
    }

    /// Every secret that a request under its grants may get back.
    pub(crate) fn add_to(&self, sources: &mut Sources) -> Result<()> {
        for grant in self.grants() {
            self.vault.tokens.add_to(sources, &grant.id, &self.item.id);
            let Some(rule) = grant.url_rule() else { continue };
            for value in rule.values() {
                let id = if let ValueRef::Item(id) = value { id } else { &self.item.id };
                if !self.plain.contains(id) {
                    sources.add_sent(self.text_of(grant, value)?, rule.is_id(value));
                }
            }
        }
        if !self.is_plain() {
            sources.add_item(self.content.payload()?);
        }
        Ok(())
    }

    /// For a use that lasts: fails once there is a freeze, or the grant has gone.
    pub fn ensure_still_allowed(&self) -> Result<()> {
        self.vault.ensure_still_grants(&self.caller, self.grants().map(|grant| &grant.id))
    }

    /// Logs how it went, such as a status or an exit code.
    pub(crate) fn log_outcome(&self, outcome: Value) {
        let SecretUse { who, action, .. } = &self.usage;
        let event = self
            .item
            .event("access.outcome")
            .with("agentId", who.as_str())
            .with("use", action.as_str())
            .with("outcome", outcome);
        self.vault.copy_to_home(&self.caller, event.clone());
        log_afterwards(&self.caller.gate, event);
    }
}

/// What has happened cannot be stopped by a log that fails.
fn log_afterwards(gate: &Gate, event: Event) {
    if let Err(error) = gate.commit(|commit| commit.audit(event.unsynced())) {
        tracing::warn!("{error}");
    }
}

fn only(mut all: Vec<Access>) -> Result<Access> {
    all.pop().ok_or_else(|| Error::internal("nothing was permitted"))
}
