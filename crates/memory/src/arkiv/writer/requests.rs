//! Upserting, deleting and extending on the chain, and the three ways to wait.

use std::time::Duration;

use alloy_primitives::B256;
use async_trait::async_trait;
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_home::blocking;
use tokio::time::{Instant, timeout, timeout_at};

use super::ensure_writer;
use super::outbox::Write;
use super::plan::Intent;
use super::receipts::Mined;
use crate::api::{Affected, EntityInput, Op, Selection, Upsert, Upserted};
use crate::arkiv::Arkiv;
use crate::backing::{Backing, await_block};
use crate::call::Call;
use crate::collection::one_of;
use crate::error::{no_collection, ranged};
use crate::patch::{Patch, read_patches};
use crate::selection::{MAX_MATCHES, Selected, check_matches};
use crate::store::CollectionRow;
use crate::view::Snapshot;
use crate::{Definition, Fault};

/// For how long transactions are still resent and replaced when no caller waits for them.
const FOLLOW_UP: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub for_receipt: bool,
    for_index: bool,
    deadline: Instant,
}

#[async_trait]
impl Backing for Arkiv {
    async fn upsert(&self, call: &Call, name: String, request: Upsert) -> Result<Upserted> {
        let waiting = Waiting::read(call, request.wait.as_deref(), request.timeout_ms, 300_000)?;
        let collection = self.writable(&name).await?;
        ensure_writer(&collection.definition, self.chain.require_signer()?)?;
        let intent =
            async { self.patches(&collection, request.entities).await.map(Intent::Upsert) };
        let (mut write, mined) = self.execute(&collection.definition, intent, waiting).await?;
        // A predicted key is wrong if another create has come first.
        let created = write.results.iter_mut().filter(|written| written.op == Op::Create);
        created.zip(&mined.created).for_each(|(written, key)| written.key = key.to_string());
        let (results, tx_hashes) = (write.results, to_strings(&mined.hashes));
        Ok(Upserted { results, tx_hashes, block_number: mined.block, notice: None })
    }

    async fn change(&self, call: &Call, name: String, selection: Selection) -> Result<Affected> {
        let waiting =
            Waiting::read(call, selection.wait.as_deref(), selection.timeout_ms, 300_000)?;
        let definition = self.writable(&name).await?.definition;
        self.chain.require_signer()?;
        let intent = async {
            let head = self.chain.node.head().await?.number;
            let references = match selection.check(&definition, head)? {
                Selected::Refs(references) => references.to_vec(),
                Selected::Matching(filter) => {
                    let keys = move |snapshot: Snapshot| {
                        let matches = snapshot.view.matching(&filter).take(MAX_MATCHES + 1);
                        Ok(matches.map(|record| record.key.to_string()).collect::<Vec<_>>())
                    };
                    self.chain.mirror.view(name, keys).await?
                }
            };
            check_matches(references.len())?;
            let by_filter = selection.refs.is_none();
            Ok(Intent::Change { references, by_filter, ttl: selection.ttl })
        };
        let (Write { affected, .. }, mined) = self.execute(&definition, intent, waiting).await?;
        Ok(Affected { affected, tx_hashes: to_strings(&mined.hashes), block_number: mined.block })
    }
}

impl Arkiv {
    /// A collection that is on this chain.
    pub(super) async fn writable(&self, name: &str) -> Result<CollectionRow> {
        let collection = self.chain.mirror.row(name).await?;
        match &collection.following {
            None => Err(crate::arkiv::not_on_chain(name)),
            Some(following) if following.chain_id != self.chain.id() => {
                let detail = format!("{name} is on chain {}, not on this one.", following.chain_id);
                Err(Fault::WriteDisabled.error(detail, "The owner can correct arkiv.chain_id."))
            }
            Some(_) => Ok(collection),
        }
    }

    /// Checks the entities, and embeds their documents.
    pub(super) async fn patches(
        &self,
        collection: &CollectionRow,
        entities: Vec<EntityInput>,
    ) -> Result<Vec<Patch>> {
        let absolute =
            |entity: &EntityInput| entity.ttl.is_some_and(|t| t.expires_at_block.is_some());
        let block = match entities.iter().any(absolute) {
            true => self.chain.node.head().await?.number,
            false => collection.block,
        };
        let (id, definition, guard) =
            (collection.id, collection.definition.clone(), self.call.guard());
        let read = self.chain.mirror.run(move |sqlite| {
            let patches = read_patches(entities, &definition, block)?;
            if patches.iter().any(|patch| patch.embedded) {
                guard.write(&sqlite.store, |tx| {
                    let same = tx.find_collection(&definition.name)?.filter(|it| it.id == id);
                    let mut collection = same.ok_or_else(|| no_collection(&definition.name))?;
                    collection.definition.model = Some(sqlite.model_for(tx, &collection)?.name);
                    tx.save_collection(&collection)
                })?;
            }
            Ok(patches)
        });
        let mut patches = read.await?;
        self.call.embed(collection.definition.column, &mut patches).await?;
        Ok(patches)
    }

    pub(super) async fn await_index(&self, name: &str, mined: &Mined, wait: Waiting) -> Result<()> {
        if !wait.for_index {
            return Ok(());
        }
        let wake = || {
            self.chain.follow_now();
            Ok(())
        };
        let indexed = await_block(&self.chain.mirror, name, mined.block, wait.deadline, wake);
        indexed.await.map_err(|error| {
            let late = error.is(Fault::ConsistencyTimeout);
            let detail = format!("The write is in block {}, and not yet searchable.", mined.block);
            let hint = "Read with that block as min_block. There is no need to write again.";
            let error = if late { Fault::Timeout.error(detail, hint) } else { error };
            error.with("tx_hashes", json!(mined.hashes))
        })
    }

    async fn execute(
        &self,
        definition: &Definition,
        intent: impl Future<Output = Result<Intent>>,
        waiting: Waiting,
    ) -> Result<(Write, Mined)> {
        let write = match self.earlier_write().await? {
            Some(earlier) => earlier,
            None => waiting.bound(&[], self.write(definition, intent.await?)).await?,
        };
        let hashes = write.transactions.clone();
        // In a task, which outlasts a caller who has stopped waiting.
        let (chain, followed) = (self.chain.clone(), hashes.clone());
        let idempotency = self.call.idempotency.clone();
        let follow_up = tokio::spawn(async move {
            let mined = timeout(FOLLOW_UP, chain.await_mined(&followed)).await;
            if let (Ok(Err(_)), Some(key)) = (&mined, idempotency) {
                blocking(move || chain.outbox.forget(&key)).await?;
            }
            mined.unwrap_or_else(|_| Err(late()))
        });
        if !waiting.for_receipt {
            let unmined = Mined { hashes, block: write.block, created: Vec::new() };
            return Ok((write, unmined));
        }
        let mut mined =
            waiting.bound(&hashes, async { follow_up.await.map_err(Error::internal)? }).await?;
        mined.block = if hashes.is_empty() { write.block } else { mined.block };
        self.await_index(&definition.name, &mined, waiting).await?;
        Ok((write, mined))
    }
}

impl Waiting {
    pub fn read(
        call: &Call,
        wait: Option<&str>,
        timeout_ms: Option<i64>,
        longest: i64,
    ) -> Result<Self> {
        let limit = ranged("/timeout_ms", timeout_ms, 1000..=longest, 60_000)?;
        let wait = wait.unwrap_or("receipt");
        one_of("/wait", wait, &["none", "receipt", "indexed"])?;
        let deadline = Instant::now() + Duration::from_millis(limit as u64);
        let deadline = call.deadline.map_or(deadline, |latest| latest.min(deadline));
        Ok(Self { for_receipt: wait != "none", for_index: wait == "indexed", deadline })
    }

    /// An error names the transactions that are known to be signed.
    pub async fn bound<T>(
        self,
        signed: &[B256],
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let outcome = timeout_at(self.deadline, work).await.unwrap_or_else(|_| Err(late()));
        outcome.map_err(|e| if signed.is_empty() { e } else { e.with("tx_hashes", json!(signed)) })
    }
}

pub(super) fn to_strings(hashes: &[B256]) -> Vec<String> {
    hashes.iter().map(B256::to_string).collect()
}

fn late() -> Error {
    Fault::Timeout.error(
        "The time ran out before this write, or one that it waits for, was mined. It may yet be.",
        "Repeat the request. That creates nothing twice.",
    )
}
