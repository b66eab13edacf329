//! The path of every use of a secret: freeze, grant, approval, log, and only then the value.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sovr_core::text::quoted;
use sovr_core::{Address, Code, Error, Id, Result};
use sovr_gate::approval::Gated;
use sovr_gate::audit::Event;
use sovr_gate::{Commit, Freeze, Gate, Sealed, SecretPermit, SecretUse};
use sovr_home::store::StoreResult;
use sovr_keys::Keys;

use crate::evaluate::decide;
use crate::fetch::enclosed;
use crate::vault::Desk;
use crate::{Content, Grant, Item, Refusal, Use, Vault, Want};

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
    /// `stdio`, `mcp` or `api`, for the log.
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
}

/// A secret that may be used once, as `want` says.
#[must_use]
pub struct Access {
    pub item: Item,
    pub grant: Grant,
    pub want: Want,
    field: Option<String>,
    content: Content,
    is_plain: bool,
    permit: SecretPermit,
    caller: Caller,
    vault: Vault,
}

/// What the vault says before the gate is asked.
struct Allowed {
    item: Item,
    grant: Grant,
    content: Content,
    is_plain: bool,
}

impl Vault {
    pub fn access(&self, caller: &Caller, request: Request) -> Result<Gated<Access>> {
        self.access_all(caller, &[request])?
            .try_map(|mut all| all.pop().ok_or_else(|| Error::internal("nothing was permitted")))
    }

    /// One commit judges every request before it permits any, so a refusal logs only itself.
    pub fn access_all(&self, caller: &Caller, requests: &[Request]) -> Result<Gated<Vec<Access>>> {
        requests.iter().try_for_each(Request::check_size)?;
        let (mut logged, mut lapsed) = (Vec::new(), Vec::new());
        let outcome = caller.gate.commit(|commit| {
            let acts_as = self.ensure_not_frozen_for(caller)?;
            let (mut judged, mut plain) = (Vec::new(), None);
            for request in requests {
                let mut found = None;
                let allowed = self
                    .read(|desk| {
                        desk.allow(caller, request, commit, &mut found, &mut lapsed, &mut plain)
                    })
                    .and_then(|allowed| allowed.among(requests));
                let usage = allowed.as_ref().ok().map(|allowed| &allowed.grant.usage);
                let outline = request.want.outline(usage);
                let event = request.event(caller, found.as_ref(), &outline, &self.keys)?;
                match allowed {
                    Err(denial) if matches!(denial.code, Code::PolicyDenied | Code::NotFound) => {
                        let expired = Refusal::of(&denial) == Some(Refusal::PermissionExpired);
                        let event =
                            event.with("result", if expired { "expired" } else { "denied" });
                        logged.push(event.clone().because(&denial));
                        return Err(commit.deny_secret(event, denial)?);
                    }
                    allowed => judged.push((request, allowed?, event, outline)),
                }
            }
            let mut accesses = Vec::new();
            for (request, Allowed { item, grant, content, is_plain }, event, outline) in judged {
                let field = request.field.clone().or(grant.field.clone());
                let bound =
                    json!([grant.id, field, self.keys.digest(&request.particulars)?]).to_string();
                let is_shown = grant.ask && matches!(request.want, Want::Fetch { .. });
                let wanted = SecretUse {
                    who: caller.who.clone(),
                    acts_as: acts_as.clone(),
                    field: field.clone(),
                    enclosed: is_shown.then(|| enclosed(&request.particulars)),
                    item_id: item.id.clone(),
                    label: item.label.clone(),
                    action: request.want.describe(),
                    digest: self.keys.digest(bound.as_bytes())?,
                    purpose: request.purpose.clone(),
                    sealed: None,
                };
                let event = event.with("result", "allowed").with("permissionId", grant.id.as_str());
                let permit = match commit.permit_secret(
                    wanted.seal(&self.keys, outline)?,
                    grant.ask,
                    request.approval_id,
                    event.clone(),
                )? {
                    Gated::NeedsApproval(pending) => return Ok(Gated::NeedsApproval(pending)),
                    Gated::Done(permit) => permit,
                };
                logged.push(event);
                let (want, caller, vault) = (request.want.clone(), caller.clone(), self.clone());
                accesses.push(Access {
                    item,
                    grant,
                    want,
                    field,
                    content,
                    is_plain,
                    permit,
                    caller,
                    vault,
                });
            }
            Ok(Gated::Done(accesses))
        });
        logged.into_iter().for_each(|event| self.copy_to_home(caller, event));
        self.note_lapsed(&lapsed);
        outcome
    }

    /// Heeds the caller's freeze, the home's, and that of the identity which a keypair agent acts
    /// as. It gives that identity.
    pub(crate) fn ensure_not_frozen_for(&self, caller: &Caller) -> Result<Option<Address>> {
        caller.gate.ensure_not_frozen()?;
        if !caller.gate.dir().is_commons() {
            return self.gate.ensure_not_frozen().map(|()| None);
        }
        let acts_as = self.agent(&caller.who)?.identity;
        if let Some(address) = &acts_as {
            self.ensure_may_act_as(address)?;
        }
        Ok(acts_as)
    }

    /// An identity's freeze is in its folder, so a replica without that folder cannot rule one out.
    pub(crate) fn ensure_may_act_as(&self, address: &Address) -> Result<()> {
        let home = self.gate.dir().home();
        let identity = home.identity(address);
        if home.database().is_some() && !identity.path().is_dir() {
            return Err(Refusal::PermissionDenied.error(
                format!("This agent acts as {address}, which this replica does not hold."),
                "Send its requests to the machine that has that identity.",
            ));
        }
        Freeze::ensure_none(&identity)
    }

    /// The home's log has every use, whichever identity's log has it first.
    fn copy_to_home(&self, caller: &Caller, event: Event) {
        if !caller.gate.dir().is_commons() {
            log_afterwards(&self.gate, event);
        }
    }

    fn note_lapsed(&self, ids: &[String]) {
        let note = |desk: &Desk, id: &String| match desk.grant(id)? {
            Some(grant) => desk.save_grant(&Grant { lapsed: true, ..grant }),
            None => Ok(()),
        };
        if !ids.is_empty()
            && let Err(error) = self.change(|desk, _| ids.iter().try_for_each(|id| note(desk, id)))
        {
            tracing::warn!("{error}");
        }
    }
}

impl Desk<'_> {
    /// `found` and `lapsed` are filled in even if the answer is no.
    fn allow(
        &self,
        caller: &Caller,
        request: &Request,
        commit: &Commit,
        found: &mut Option<Item>,
        lapsed: &mut Vec<String>,
        plain: &mut Option<BTreeSet<String>>,
    ) -> StoreResult<Allowed> {
        let (who, field, now) = (caller.who.as_str(), request.field.as_deref(), commit.now);
        let item =
            found.insert(self.meant(who, request.item.as_deref(), &request.want, now)?).clone();
        let mut grants = self.grants_on(who, &item)?;
        lapsed.extend(
            grants
                .iter()
                .filter(|grant| !grant.lapsed && !grant.is_live(now))
                .map(|grant| grant.id.clone()),
        );
        let mut grant = decide(&grants, who, &item, &request.want, field, now)?;
        if grant.usage == Use::AnyCommand
            && !caller.may_run_any_command
            && matches!(request.want, Want::Run { .. } | Want::Mount)
        {
            grants.retain(|grant| grant.usage != Use::AnyCommand);
            grant = decide(&grants, who, &item, &request.want, field, now)
                .map_err(|_| no_remote_shell())?;
        }
        let content = self.content(&item)?;
        // Found now, so that no approval is spent on a use that cannot be made.
        let field = field.or(grant.field.as_deref());
        if field.is_some() || !matches!(request.want, Want::Read | Want::Deliver { .. }) {
            content.payload()?.value(field)?;
        }
        let is_plain = self.is_plain(&item, &content, plain)?;
        Ok(Allowed { item, grant, content, is_plain })
    }
}

impl Allowed {
    /// An approval covers one item, so it has no place in a use of several.
    fn among(self, requests: &[Request]) -> Result<Self> {
        let message = match requests {
            [_] => return Ok(self),
            _ if self.grant.ask => {
                format!("The owner must approve each use of {}.", quoted(&self.item.label))
            }
            [first, ..] if first.approval_id.is_some() => "An approval covers one item.".to_owned(),
            _ => return Ok(self),
        };
        Err(Refusal::PermissionDenied.error(message, "Use the items one by one."))
    }
}

impl Request {
    fn check_size(&self) -> Result<()> {
        for (what, len, limit) in [
            ("request", self.want.describe().len(), MAX_ACTION_BYTES),
            ("purpose", self.purpose.as_ref().map_or(0, String::len), MAX_PURPOSE_BYTES),
        ] {
            if len > limit {
                let message = format!("The {what} has {len} bytes; the limit is {limit}.");
                return Err(Refusal::ValidationError.error(message, "Shorten it."));
            }
        }
        Ok(())
    }

    fn event(
        &self,
        caller: &Caller,
        item: Option<&Item>,
        outline: &str,
        keys: &Keys,
    ) -> Result<Event> {
        let name = match self.want {
            Want::Fetch { .. } => "access.fetch",
            Want::Run { .. } | Want::Deliver { as_file: false } => "access.mount_env",
            Want::Mount | Want::Deliver { as_file: true } => "access.mount_file",
            Want::Read if item.is_some_and(|item| item.zero_knowledge) => "access.ciphertext",
            Want::Read => "access.reveal",
        };
        let action = Some(self.want.describe()).filter(|action| action != outline);
        let seal = |text: Option<&str>| text.map(|text| Sealed::new(keys, text)).transpose();
        let event = item
            .map_or_else(|| Event::new(name), |item| item.event(name))
            .with("agentId", caller.who.as_str())
            .with("surface", caller.surface)
            .with("use", outline)
            .with("field", self.field.as_deref().map(|field| sovr_core::text::printable(field, 64)))
            .with_sealed("use", seal(action.as_deref())?.as_ref())
            .with_sealed("purpose", seal(self.purpose.as_deref())?.as_ref());
        Ok(event)
    }
}

impl Access {
    /// The one value that was asked for.
    pub fn value(&self) -> Result<&str> {
        self.content.payload()?.value(self.field.as_deref())
    }

    /// The field that was asked for or that the grant fixes, if any.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    /// The whole item, for scrubbing and for the broker's `read`.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// Whether the value is a setting, which scrubbing leaves alone.
    pub(crate) fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// For a use that lasts: fails once there is a freeze, or the grant has gone.
    pub fn ensure_still_allowed(&self) -> Result<()> {
        self.vault.ensure_not_frozen_for(&self.caller)?;
        if self.vault.still_grants(&self.grant.id)? {
            return Ok(());
        }
        Err(Refusal::PermissionDenied
            .error("The grant has been revoked, or has expired.", "Ask the owner."))
    }

    /// Logs how it went, such as a status or an exit code.
    pub(crate) fn log_outcome(&self, outcome: Value) {
        let SecretUse { who, action, .. } = self.permit.covers();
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

fn no_remote_shell() -> Error {
    Refusal::InvalidCapability.error(
        "A grant for any command is a shell as the server's user, so it does not hold over HTTP.",
        "The owner can grant the one command with `sovr secret grant LABEL --run`.",
    )
}
