//! Writing to a collection on the chain. The mirror changes only when the follower reads it back.

mod draft;
mod external;
mod lookup;
mod outbox;
mod plan;
mod requests;
mod settle;
mod turn;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::Address;
use sovr_core::{Error, Result};
use sovr_evm::{Failure, Refusal, Rpc};
use sovr_gate::{GasCaller, Gate};
use sovr_home::{Home, blocking};
use tokio::time::sleep;

pub use self::external::{Prepare, Prepared, Submit, Submitted};
use self::outbox::{Outbox, Write};
use self::plan::{Planner, Wanted, subject};
use super::Chain;
use super::abi::{self, ARKIV, Revert};
use super::membership::Membership;
use super::node::{misbehaved, rpc_error};
use super::settings::WriteSettings;
use crate::{Definition, Fault, Idempotency};

const POLL: Duration = Duration::from_millis(200);

/// What the writer keeps in the home. Nothing is opened before the first write.
pub(super) struct Books {
    gate: Gate,
    outbox: Outbox,
}

#[derive(Clone)]
struct Writer(Arc<Chain>, GasCaller);

impl Books {
    pub fn of(home: &Home) -> Self {
        let outbox = Outbox::at(home.root().join("store/arkiv-outbox.db"));
        Self { gate: Gate::new(home.commons()), outbox }
    }
}

impl Writer {
    /// Looks, plans and sends within one turn, as soon as nothing unmined is in the way.
    async fn write(
        &self,
        definition: &Definition,
        wanted: Wanted,
        idempotency: Option<Idempotency>,
    ) -> Result<Write> {
        let (from, references) = (self.signer()?, wanted.references());
        let subjects: HashSet<_> = references.iter().map(|r| subject(definition, r)).collect();
        loop {
            self.gate().ensure_may_spend_gas(self.caller())?;
            let turn = self.take_turn().await?;
            if let Some(earlier) = self.earlier(idempotency.clone()).await? {
                return Ok(earlier);
            }
            if !turn.must_wait_for(&subjects)
                && let Some(found) = self.look_up(definition, &references, turn.head).await?
                && let Some(entity_nonce) = turn.entity_nonce().await?
            {
                let (chain_id, block) = (self.chain_id(), found.block);
                let planner = Planner { definition, chain_id, from, entity_nonce, found };
                let (results, changes) = planner.plan(&wanted)?;
                // Estimating shows the entities to the node.
                self.gate().ensure_may_spend_gas(self.caller())?;
                let drafts = self.draft(from, &changes).await?;
                let affected = changes.len() as u64;
                let write = Write { results, affected, transactions: Vec::new(), block };
                return turn.send(drafts, write, idempotency).await;
            }
            drop(turn);
            sleep(POLL).await;
        }
    }

    async fn earlier(&self, idempotency: Option<Idempotency>) -> Result<Option<Write>> {
        let Some(idempotency) = idempotency else { return Ok(None) };
        let outbox = self.outbox();
        blocking(move || outbox.earlier(&idempotency)).await
    }

    async fn entity_nonce(&self, of: Address) -> Result<u64> {
        let answer = self.rpc().await.view(ARKIV, &abi::entity_nonce(of)).await;
        abi::read_entity_nonce(&answer.map_err(rpc_error)?)
            .ok_or_else(|| misbehaved("gave no entity nonce"))
    }

    fn signer(&self) -> Result<Address> {
        self.0.signer().ok_or_else(no_signer)
    }

    async fn rpc(&self) -> &Rpc {
        self.0.node.rpc().await
    }

    fn chain_id(&self) -> u64 {
        self.0.settings.arkiv.chain_id
    }

    fn settings(&self) -> &WriteSettings {
        &self.0.settings.write
    }

    fn caller(&self) -> &GasCaller {
        &self.1
    }

    fn gate(&self) -> &Gate {
        &self.0.books.gate
    }

    fn outbox(&self) -> Outbox {
        self.0.books.outbox.clone()
    }
}

/// Sends what an outage or a crash has left in the outbox, without waiting for the next write.
pub(super) async fn tend_outbox(chain: Arc<Chain>) {
    let writer = Writer(chain, GasCaller::default());
    while writer.signer().is_ok() {
        let outbox = writer.outbox();
        if blocking(move || outbox.is_empty()).await == Ok(false)
            && let Err(error) = async { writer.take_turn().await?.prune().await }.await
        {
            tracing::debug!("{error}");
        }
        sleep(writer.0.settings.sync.reconcile_interval).await;
    }
}

/// Whatever another address created would cost gas, and never be served.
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
