//! Which secrets a command may have.

use std::sync::Arc;

use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_gate::approval::Gated;

use super::mounts::MountedFile;
use super::{Job, RunRequest, SecretLease};
use crate::{Caller, Content, Grant, Refusal, Request, Source, Use, Vault, Want, denied};

const MAX_PROFILE_ITEMS: usize = 256;

/// Takes every secret of a run through the gate.
pub(super) fn authorise(
    vault: &Vault,
    caller: &Caller,
    request: RunRequest,
    files: Vec<MountedFile>,
) -> Result<Gated<Job>> {
    files.iter().try_for_each(|file| ensure_may_pass(vault, caller, file, &request))?;
    let items = match request.source()? {
        Source::Item(item) => vec![(item.to_owned(), None)],
        Source::Profile(profile) => items_of(vault, caller, profile, &request.want())?,
    };
    let mut secrets = Vec::new();
    for (item, among) in items {
        let asked = Request { among, ..request.access_to(&item)? };
        if request.or_deliver {
            refer_to_delivery(vault, caller, &asked)?;
        }
        match vault.access(caller, asked)? {
            Gated::Done(access) => secrets.push(Arc::new(SecretLease::Granted(access.into()))),
            Gated::NeedsApproval(pending) => return Ok(Gated::NeedsApproval(pending)),
        }
    }
    Ok(Gated::Done(Job { request, secrets, files }))
}

/// The ids of a profile's items that fit in one variable each, with those of the profile's own grants
/// for this command, if it has any. If one item is not granted, it is the only one, so that its
/// refusal is logged and no other is opened.
fn items_of(
    vault: &Vault,
    caller: &Caller,
    profile: &str,
    want: &Want,
) -> Result<Vec<(String, Option<Vec<String>>)>> {
    let refuse = |why: &str| {
        let message = format!("The profile {} {why}.", quoted(profile));
        Err(denied(message, "Name one item as itemId."))
    };
    let items = vault.read(|store| store.items_in(&store.profile(profile)?.id))?;
    if items.len() > MAX_PROFILE_ITEMS {
        return refuse(&format!("has more than {MAX_PROFILE_ITEMS} items"));
    }
    let mut ids = Vec::new();
    for item in items.into_iter().filter(|item| !item.zero_knowledge) {
        let grants = grants_for(vault, caller, &item.id, want, None)?;
        if grants.is_empty() {
            return Ok(vec![(item.id, None)]);
        }
        if grants.iter().any(|grant| grant.ask) {
            return refuse("has an item whose every use needs the owner's approval");
        }
        if vault.read(|store| store.content(&item))?.inspect(|it| Ok(has_one_text(it)))? {
            let is_shared =
                |it: &Grant| it.target.id() == item.profile_id && matches!(it.usage, Use::Run(_));
            let shared = Vec::from_iter(grants.into_iter().filter(is_shared).map(|it| it.id));
            ids.push((item.id, Some(shared).filter(|ids| !ids.is_empty())));
        }
    }
    // A command runs only by some item's grant.
    if ids.is_empty() { refuse("has no item with exactly one text field") } else { Ok(ids) }
}

/// One item's grant must not carry another item's file to a command, or past an approval.
fn ensure_may_pass(
    vault: &Vault,
    caller: &Caller,
    file: &MountedFile,
    run: &RunRequest,
) -> Result<()> {
    let access = file.lease.access().ok_or_else(|| Error::internal("a mount without a grant"))?;
    access.ensure_still_allowed()?;
    let (item, label) = (&access.item, quoted(&access.item.label));
    let holding = |field| -> Result<Vec<Grant>> {
        let mut grants = grants_for(vault, caller, &item.id, &run.want(), field)?;
        grants.retain(|grant| caller.may_run_any_command || grant.usage != Use::AnyCommand);
        Ok(grants)
    };
    let asks = |grants: &[Grant]| grants.iter().any(|grant| grant.ask);
    let mut grants = holding(access.field())?;
    grants.retain(|grant| grant.field.as_deref().is_none_or(|field| access.field() == Some(field)));
    if grants.is_empty() {
        return Err(denied(
            format!("No grant lets this command have the file of {label}."),
            "See list_items for the commands that may.",
        ));
    }
    // The owner is asked about the run's own item and field, and no other.
    let is_own = |selector: &str| vault.item(selector).is_ok_and(|own| own.id == item.id);
    if !asks(&grants)
        || (run.item_id.as_deref().is_some_and(is_own) && asks(&holding(run.field.as_deref())?))
    {
        return Ok(());
    }
    Err(denied(
        format!("The owner must approve each command that gets the file of {label}."),
        format!("Call again with the itemId {}, and the field that you mounted.", item.id),
    ))
}

/// Turns away a use that only a grant for any command allows, without logging it: the client asks
/// for delivery next, and that is logged.
pub(super) fn refer_to_delivery(vault: &Vault, caller: &Caller, asked: &Request) -> Result<()> {
    let item = asked.item.as_deref().unwrap_or_default();
    let grants =
        grants_for(vault, caller, item, &asked.want, asked.field.as_deref()).unwrap_or_default();
    if grants.is_empty() || grants.iter().any(|grant| grant.usage != Use::AnyCommand) {
        return Ok(());
    }
    Err(Refusal::InvalidCapability.error(
        "A grant for any command holds on the agent's machine, not the broker's.",
        "Ask for delivery at the item's use route.",
    ))
}

fn grants_for(
    vault: &Vault,
    caller: &Caller,
    item: &str,
    want: &Want,
    field: Option<&str>,
) -> Result<Vec<Grant>> {
    let verdicts = vault.explain(&caller.who, item, Some(want), field)?.into_iter();
    Ok(verdicts.filter(|it| it.objection.is_none()).map(|it| it.grant).collect())
}

pub(super) fn has_one_text(content: &Content) -> bool {
    content.payload().is_ok_and(|payload| payload.texts().count() == 1)
}
