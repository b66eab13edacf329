//! Upserting, deleting and extending on the chain, and the three ways to wait.

use std::time::Duration;

use alloy_primitives::B256;
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_home::blocking;
use tokio::time::{Instant, timeout, timeout_at};

use super::outbox::Write;
use super::plan::Wanted;
use super::settle::Mined;
use super::{Writer, ensure_writer};
use crate::api::{Affected, EntityInput, Op, Selection, Upsert, Upserted};
use crate::collection::one_of;
use crate::patch::{Patch, embed_patches, read_patches};
use crate::problem::{no_collection, ranged};
use crate::selection::{MAX_MATCHES, Selected, check_matches};
use crate::store::{Desk, Shelf};
use crate::view::View;
use crate::{Definition, Fault, Idempotency, Memory};

/// For how long transactions are still resent and replaced when no caller waits for them.
const AFTERCARE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub(super) struct Waiting {
    pub for_receipt: bool,
    for_index: bool,
    deadline: Instant,
}

impl Memory {
    pub(crate) async fn upsert_on_chain(
        &self,
        name: &str,
        request: Upsert,
        idempotency: Option<Idempotency>,
    ) -> Result<Upserted> {
        let waiting =
            Waiting::read(request.wait.as_deref(), request.timeout_ms, 300_000)?.until(self.2);
        let (writer, shelf) = self.writer_for(name).await?;
        ensure_writer(&shelf.definition, writer.signer()?)?;
        let wanted =
            async { self.patches(&writer, &shelf, request.entities).await.map(Wanted::Upsert) };
        let (Write { mut results, .. }, mined) =
            self.carry_out(&writer, &shelf.definition, wanted, waiting, idempotency).await?;
        // A predicted key is wrong if another create has come first.
        let created = results.iter_mut().filter(|written| written.op == Op::Create);
        created.zip(&mined.created).for_each(|(written, key)| written.key = key.to_string());
        Ok(Upserted { results, tx_hashes: texts(&mined.hashes), block_number: mined.block })
    }

    /// Deletes, unless the selection has a `ttl` to extend by.
    pub(crate) async fn change_on_chain(
        &self,
        name: &str,
        selection: Selection,
        idempotency: Option<Idempotency>,
    ) -> Result<Affected> {
        let waiting =
            Waiting::read(selection.wait.as_deref(), selection.timeout_ms, 300_000)?.until(self.2);
        let (writer, Shelf { definition, .. }) = self.writer_for(name).await?;
        writer.signer()?;
        let wanted = async {
            let head = writer.0.node.head().await?.number;
            let references = match selection.check(&definition, head)? {
                Selected::Refs(references) => references.to_vec(),
                Selected::Matching(filter) => {
                    let keys = move |_: &Desk, _: &Shelf, view: &View| {
                        let matches = view.matching(&filter).take(MAX_MATCHES + 1);
                        Ok(matches.map(|record| record.key.to_string()).collect::<Vec<_>>())
                    };
                    let name = name.to_owned();
                    self.run(move |shared| shared.viewing(&name, keys)).await?
                }
            };
            check_matches(references.len())?;
            Ok(Wanted::Change {
                references,
                by_filter: selection.refs.is_none(),
                ttl: selection.ttl,
            })
        };
        let (Write { affected, .. }, mined) =
            self.carry_out(&writer, &definition, wanted, waiting, idempotency).await?;
        Ok(Affected { affected, tx_hashes: texts(&mined.hashes), block_number: mined.block })
    }

    pub(super) async fn writer_for(&self, name: &str) -> Result<(Writer, Shelf)> {
        let (chain, wanted) = (self.0.chain()?, name.to_owned());
        let shelf = self.run(move |shared| shared.store.read(|desk| desk.shelf(&wanted))).await?;
        match &shelf.following {
            None => Err(crate::arkiv::not_on_chain(name)),
            Some(following) if following.chain_id != chain.settings.arkiv.chain_id => {
                let detail = format!("{name} is on chain {}, not on this one.", following.chain_id);
                Err(Fault::WriteDisabled.error(detail, "The owner can correct arkiv.chain_id."))
            }
            Some(_) => Ok((Writer(chain, self.1.clone()), shelf)),
        }
    }

    /// Checked, and with their vectors.
    pub(super) async fn patches(
        &self,
        writer: &Writer,
        shelf: &Shelf,
        entities: Vec<EntityInput>,
    ) -> Result<Vec<Patch>> {
        let absolute =
            |entity: &EntityInput| entity.ttl.is_some_and(|t| t.expires_at_block.is_some());
        let block = match entities.iter().any(absolute) {
            true => writer.0.node.head().await?.number,
            false => shelf.block,
        };
        let (id, definition, guard) = (shelf.id, shelf.definition.clone(), self.guard());
        let read = self.run(move |shared| {
            let patches = read_patches(entities, &definition, block)?;
            if patches.iter().any(|patch| patch.embedded) {
                guard.write(&shared.store, |desk| {
                    let same = desk.find_shelf(&definition.name)?.filter(|shelf| shelf.id == id);
                    let mut shelf = same.ok_or_else(|| no_collection(&definition.name))?;
                    shelf.definition.model = Some(shared.model_for(desk, &shelf)?.name);
                    desk.save_shelf(&shelf)
                })?;
            }
            Ok(patches)
        });
        let mut patches = read.await?;
        embed_patches(self, shelf.definition.column, &mut patches).await?;
        Ok(patches)
    }

    pub(super) async fn await_index(
        &self,
        name: &str,
        mined: &Mined,
        waiting: Waiting,
    ) -> Result<()> {
        if !waiting.for_index {
            return Ok(());
        }
        self.await_block(name, mined.block, waiting.deadline).await.map_err(|error| {
            let late = Fault::of(&error) == Some(Fault::ConsistencyTimeout);
            let detail = format!("The write is in block {}, and not yet searchable.", mined.block);
            let hint = "Read with that block as min_block. There is no need to write again.";
            let error = if late { Fault::Timeout.error(detail, hint) } else { error };
            error.with("tx_hashes", json!(mined.hashes))
        })
    }

    async fn carry_out(
        &self,
        writer: &Writer,
        definition: &Definition,
        wanted: impl Future<Output = Result<Wanted>>,
        waiting: Waiting,
        idempotency: Option<Idempotency>,
    ) -> Result<(Write, Mined)> {
        let write = match writer.earlier(idempotency.clone()).await? {
            Some(earlier) => earlier,
            None => {
                let write = writer.write(definition, wanted.await?, idempotency.clone());
                waiting.bound(&[], write).await?
            }
        };
        let hashes = write.transactions.clone();
        // In a task, which outlasts a caller who has stopped waiting.
        let (writer, followed) = (writer.clone(), hashes.clone());
        let aftercare = tokio::spawn(async move {
            let settled = timeout(AFTERCARE, writer.settle(&followed)).await;
            if let (Ok(Err(_)), Some(key)) = (&settled, idempotency) {
                blocking(move || writer.outbox().forget(&key)).await?;
            }
            settled.unwrap_or_else(|_| Err(late()))
        });
        if !waiting.for_receipt {
            let unmined = Mined { hashes, block: write.block, created: Vec::new() };
            return Ok((write, unmined));
        }
        let mut mined =
            waiting.bound(&hashes, async { aftercare.await.map_err(Error::internal)? }).await?;
        mined.block = if hashes.is_empty() { write.block } else { mined.block };
        self.await_index(&definition.name, &mined, waiting).await?;
        Ok((write, mined))
    }
}

impl Waiting {
    pub fn read(wait: Option<&str>, timeout_ms: Option<i64>, longest: i64) -> Result<Self> {
        let patience = ranged("/timeout_ms", timeout_ms, 1000..=longest, 60_000)?;
        let wait = wait.unwrap_or("receipt");
        one_of("/wait", wait, &["none", "receipt", "indexed"])?;
        let deadline = Instant::now() + Duration::from_millis(patience as u64);
        Ok(Self { for_receipt: wait != "none", for_index: wait == "indexed", deadline })
    }

    fn until(self, latest: Option<Instant>) -> Self {
        Self { deadline: latest.map_or(self.deadline, |latest| latest.min(self.deadline)), ..self }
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

pub(super) fn texts(hashes: &[B256]) -> Vec<String> {
    hashes.iter().map(B256::to_string).collect()
}

fn late() -> Error {
    Fault::Timeout.error(
        "The time ran out before this write, or one that it waits for, was mined. It may yet be.",
        "Repeat the request. That creates nothing twice.",
    )
}
