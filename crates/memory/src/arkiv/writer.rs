//! Writing to a collection on the chain. The mirror changes only when the follower reads it back.

mod draft;
mod external;
mod lookup;
mod nonces;
mod outbox;
mod plan;
mod receipts;
mod requests;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::Address;
use sovr_core::{Error, Result};
use sovr_evm::{Failure, Refusal};
use sovr_home::blocking;
use tokio::time::sleep;

pub(super) use self::outbox::Outbox;
use self::outbox::Write;
use self::plan::{Intent, Planner, subject};
use super::abi::Revert;
use super::membership::Membership;
use super::node::rpc_error;
use super::{Arkiv, Chain};
use crate::{Definition, Fault};

const POLL: Duration = Duration::from_millis(200);

impl Arkiv {
    /// Looks up, plans and sends under the nonce lock, as soon as no unmined transaction conflicts.
    async fn write(&self, definition: &Definition, intent: Intent) -> Result<Write> {
        let Self { chain, call } = self;
        let (from, references) = (chain.require_signer()?, intent.references());
        let subjects: HashSet<_> = references.iter().map(|r| subject(definition, r)).collect();
        loop {
            chain.gate.ensure_may_spend_gas(&call.caller)?;
            let nonces = chain.lock_nonces().await?;
            if let Some(earlier) = self.earlier_write().await? {
                return Ok(earlier);
            }
            if !nonces.must_wait_for(&subjects)
                && let Some(found) = chain.look_up(definition, &references, nonces.head).await?
                && let Some(entity_nonce) = nonces.entity_nonce().await?
            {
                let (chain_id, block) = (chain.id(), found.block);
                let planner = Planner { definition, chain_id, from, entity_nonce, found };
                let (results, changes) = planner.plan(&intent)?;
                // Estimating gas shows the entities to the node, so a freeze is checked first.
                chain.gate.ensure_may_spend_gas(&call.caller)?;
                let (drafts, affected) = (chain.draft(from, &changes).await?, changes.len() as u64);
                let write = Write { results, affected, transactions: Vec::new(), block };
                return nonces.send(call, drafts, write).await;
            }
            drop(nonces);
            sleep(POLL).await;
        }
    }

    /// What a request with the same idempotency key has sent.
    async fn earlier_write(&self) -> Result<Option<Write>> {
        let Some(idempotency) = self.call.idempotency.clone() else { return Ok(None) };
        let outbox = self.chain.outbox.clone();
        blocking(move || outbox.earlier(&idempotency)).await
    }
}

impl Chain {
    fn require_signer(&self) -> Result<Address> {
        self.signer().ok_or_else(no_signer)
    }
}

/// Sends what an outage or a crash has left in the outbox, without waiting for the next write.
pub(super) async fn watch_outbox(chain: Arc<Chain>) {
    while chain.signer().is_some() {
        let outbox = chain.outbox.clone();
        if blocking(move || outbox.is_empty()).await == Ok(false)
            && let Err(error) = async { chain.lock_nonces().await?.prune().await }.await
        {
            tracing::debug!("{error}");
        }
        sleep(chain.settings.sync.reconcile_interval).await;
    }
}

/// An entity from any other address would cost gas, and would not belong to the collection.
fn ensure_writer(definition: &Definition, address: Address) -> Result<()> {
    if Membership::of(definition).takes_from(address) {
        return Ok(());
    }
    let detail = format!("{address} is not among the writers of {}.", definition.name);
    Err(Fault::Forbidden.error(detail, "Sign with a writer's key."))
}

fn no_signer() -> Error {
    Fault::WriteDisabled.error(
        "This collection is on the Arkiv chain, and there is no key to sign with.",
        "The owner can set ARKIV_PRIVATE_KEY. A client with its own key can prepare and submit.",
    )
}

/// A node's refusal to estimate or to take a transaction.
fn rejected(refusal: Refusal) -> Error {
    if refusal.may_pass() {
        return rpc_error(Failure::Refused(refusal));
    }
    let Some(Revert { name, arguments }) = refusal.data.and_then(|data| Revert::decode(&data))
    else {
        let hint = "Check that the signer has GLM for gas, and that its fees are high enough.";
        return Fault::TxReverted.error(refusal.error.message, hint);
    };
    let (fault, hint) = match name {
        "NotOwner" => (Fault::NotOwner, "Only its owner can change an entity."),
        "ReadOnlyEntity" => (Fault::TxReverted, "Delete the entity, and write it anew."),
        _ => (Fault::TxReverted, "Read the entity again, and correct or repeat the request."),
    };
    let detail = format!("The chain refuses this write: {name}({}).", arguments.join(", "));
    fault.error(detail, hint).with("revert_error", name)
}
