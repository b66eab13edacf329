//! One process's turn at the signer's nonces: signing, storing, sending and replacing.
//!
//! An entity is looked up on the chain only while no unmined transaction touches it, and a
//! transaction is stored before it leaves. So no time-out or crash can create an entity twice.

use std::collections::HashSet;
use std::sync::Arc;

use alloy_primitives::{Address, B256, U64};
use serde::Deserialize;
use serde_json::json;
use sovr_core::{Amount, Code, Error, Result};
use sovr_evm::{Failure, Fees, Refusal, Signed, Tag, Transaction};
use sovr_gate::{GasCaller, GasPermit, GasUse};
use sovr_home::{FileLock, blocking, hooks};

use super::draft::Draft;
use super::outbox::{Entry, Outbox, Write};
use super::{Writer, no_signer, rejected};
use crate::Idempotency;
use crate::arkiv::node::rpc_error;

const WEI_PER_GWEI: u128 = 1_000_000_000;

pub(super) struct Turn<'a> {
    writer: &'a Writer,
    from: Address,
    /// Shared with disk work, which goes on when a caller stops waiting.
    lock: Arc<FileLock>,
    account: String,
    /// Read after `mined`, so that a state as new as this has all that is mined.
    pub head: u64,
    /// The first nonce that is not mined.
    pub mined: u64,
    /// The first nonce that the node does not hold either.
    pooled: u64,
    open: Vec<Entry>,
    /// Whether the latest mined nonce is ours, and its block is not known yet.
    unplaced: bool,
}

#[derive(Deserialize)]
struct Block {
    hash: B256,
}

impl Writer {
    /// Waits for the lock, and sends again whatever the node has lost or left unmined.
    pub(super) async fn take_turn(&self) -> Result<Turn<'_>> {
        let from = self.signer()?;
        let lock = Arc::new(FileLock::wait(&self.gate().dir().file("arkiv-writer.lock")).await?);
        // A test network can start afresh under the same chain id.
        let genesis = self.0.node.call("eth_getBlockByNumber", json!([U64::ZERO, false]));
        let Block { hash: genesis } = genesis.await?;
        let account = format!("{}/{genesis}/{from}", self.chain_id());
        let pooled = self.rpc().await.nonce(from, Tag::Pending).await.map_err(rpc_error)?;
        let mined = self.rpc().await.nonce(from, Tag::Latest).await.map_err(rpc_error)?;
        let head = self.rpc().await.block_number().await.map_err(rpc_error)?;

        let (outbox, whose) = (self.outbox(), account.clone());
        let entries =
            blocking(move || outbox.entries_from(&whose, mined.saturating_sub(1))).await?;
        let (last, open): (Vec<_>, _) = entries.into_iter().partition(|entry| entry.nonce < mined);
        let mut turn =
            Turn { writer: self, from, lock, account, head, mined, pooled, open, unplaced: false };
        turn.place(&last).await?;
        turn.tend().await?;
        Ok(turn)
    }

    /// The one place where the key signs.
    fn sign(&self, permit: GasPermit, transaction: Transaction) -> Result<Signed> {
        if *permit.covers() != gas_use(self.signer()?, &transaction) {
            return Err(Error::internal("a permit is for another transaction"));
        }
        Ok(transaction.sign(self.0.settings.private_key.as_ref().ok_or_else(no_signer)?))
    }

    /// `Ok(false)` if it is unknown whether the node has it.
    pub(super) async fn broadcast(&self, signed: &Signed) -> Result<bool, Refusal> {
        match self.rpc().await.send(&signed.raw).await {
            Ok(()) => Ok(true),
            Err(Failure::Silent(_)) => Ok(false),
            Err(Failure::Refused(refusal)) if refusal.said.contains("already known") => Ok(true),
            Err(Failure::Refused(refusal)) => match self.rpc().await.receipt(signed.hash()).await {
                Ok(Some(_)) => Ok(true),
                Ok(None) => Err(refusal),
                Err(_) => Ok(false),
            },
        }
    }
}

impl Turn<'_> {
    /// Whether something unmined may change one of these. A transaction that was signed elsewhere
    /// may change anything.
    pub fn must_wait_for(&self, subjects: &HashSet<String>) -> bool {
        // A node may mine what it has refused, in place of the transaction that took its nonce.
        let last = self.live().map(|entry| entry.nonce).max();
        let mut possible = self.open.iter().filter(|entry| Some(entry.nonce) <= last);
        self.unplaced
            || self.free_nonces().next() < Some(self.pooled)
            || possible.any(|entry| entry.subjects.iter().any(|each| subjects.contains(each)))
    }

    /// The nonce of the signer's next entity. `None` if a block came in between.
    pub async fn entity_nonce(&self) -> Result<Option<u64>> {
        let (writer, from) = (self.writer, self.from);
        let created = writer.entity_nonce(from).await?;
        let mined = writer.rpc().await.nonce(from, Tag::Latest).await.map_err(rpc_error)?;
        let coming: u64 = self.live().map(|entry| entry.creates).sum();
        Ok((mined == self.mined).then_some(created.saturating_add(coming)))
    }

    /// Signs and stores all of them in one commit, and then sends them.
    pub async fn send(
        self,
        drafts: Vec<Draft>,
        mut write: Write,
        idempotency: Option<Idempotency>,
    ) -> Result<Write> {
        let (fees, _) = self.writer.fees().await;
        let numbered = drafts.iter().zip(self.free_nonces());
        let transactions = numbered.map(|(d, nonce)| self.writer.transaction(d, nonce, fees));
        let (account, block, mined) = (self.account.clone(), self.head, self.mined);
        let caller = self.writer.caller().clone();
        let signing = self.sign(caller.clone(), transactions.collect(), move |outbox, signed| {
            let entry = |(draft, signed): (Draft, &Signed)| Entry {
                id: signed.hash(),
                account: account.clone(),
                nonce: signed.transaction.nonce,
                replacements: Vec::new(),
                raw: signed.raw.clone(),
                block,
                subjects: draft.subjects,
                creates: draft.creates,
                refused: false,
                caller: caller.clone(),
            };
            let entries: Vec<_> = drafts.into_iter().zip(&signed).map(entry).collect();
            write.transactions = entries.iter().map(|entry| entry.id).collect();
            outbox.prune(&account, mined)?;
            outbox.add(&entries, idempotency.as_ref().map(|key| (key, &write)))?;
            hooks::point("arkiv.signed")?;
            Ok((signed, entries, write, idempotency))
        });
        let (signed, mut entries, write, idempotency) = signing.await?;

        for (at, signed) in signed.iter().enumerate() {
            self.writer.gate().ensure_not_frozen()?;
            match self.writer.broadcast(signed).await {
                Ok(true) => hooks::point("arkiv.sent")?,
                // The next turn sends the rest.
                Ok(false) => break,
                Err(refusal) => {
                    let mut unsent = entries.split_off(at);
                    unsent.iter_mut().for_each(|entry| entry.refused = true);
                    self.store(move |outbox| {
                        outbox.save(&unsent)?;
                        idempotency.map_or(Ok(()), |key| outbox.forget(&key))
                    })
                    .await?;
                    let sent = json!(write.transactions[..at]);
                    return Err(rejected(refusal).with("tx_hashes", sent));
                }
            }
        }
        Ok(write)
    }

    pub async fn prune(self) -> Result<()> {
        let (account, mined) = (self.account.clone(), self.mined);
        self.store(move |outbox| outbox.prune(&account, mined)).await
    }

    /// Behind a load balancer, the head may come from an older node than the nonce did. So `head`
    /// is raised to the block of the latest mined nonce, whose entries these are.
    async fn place(&mut self, last: &[Entry]) -> Result<()> {
        let hashes = Vec::from_iter(last.iter().flat_map(Entry::hashes));
        let recent = self.head.saturating_sub(self.writer.settings().replace_after_blocks);
        match self.writer.first_receipt(&hashes).await.map_err(rpc_error)? {
            Some((_, receipt)) => self.head = self.head.max(receipt.block_number.to()),
            None => {
                self.unplaced = last.iter().any(|entry| !entry.refused && entry.block >= recent)
            }
        }
        Ok(())
    }

    async fn tend(&mut self) -> Result<()> {
        let patience = self.writer.settings().replace_after_blocks;
        let last = self.live().map(|entry| entry.nonce).max();
        for at in 0..self.open.len() {
            let mut entry = self.open[at].clone();
            let overdue = self.head >= entry.block.saturating_add(patience);
            if entry.refused || (entry.nonce < self.pooled && !overdue) {
                continue;
            }
            self.writer.gate().ensure_not_frozen()?;
            if overdue {
                entry = self.renew(entry).await?;
                self.writer.gate().ensure_not_frozen()?;
            }
            let signed = Signed::decode(entry.raw.clone()).map_err(Error::internal)?;
            if let Err(refusal) = self.writer.broadcast(&signed).await {
                tracing::warn!("{}", refusal.error.message);
                // A later transaction needs this one's nonce to be used.
                entry.refused =
                    !refusal.may_pass() && entry.nonce >= self.pooled && Some(entry.nonce) == last;
                let changed = entry.clone();
                self.store(move |outbox| outbox.save(&[changed])).await?;
            }
            self.open[at] = entry;
        }
        Ok(())
    }

    /// Replaces it with a dearer one if the settings, the budget and its caller's standing allow,
    /// and restarts its wait.
    async fn renew(&self, entry: Entry) -> Result<Entry> {
        let (settings, entry) = (self.writer.settings(), Entry { block: self.head, ..entry });
        let old = Signed::decode(entry.raw.clone()).map_err(Error::internal)?.transaction;
        let raise = |fee: u128| fee.saturating_add(fee / 8 + 1);
        let fees = Fees { tip: raise(old.fees.tip), max: raise(old.fees.max) };
        if entry.replacements.len() < settings.max_replacements as usize
            && settings.max_fee_cap.is_none_or(|cap| fees.max <= cap)
        {
            let mut dearer = entry.clone();
            let signing = self.sign(
                entry.caller.clone(),
                vec![Transaction { fees, ..old }],
                move |outbox, signed| {
                    for signed in signed {
                        dearer.replacements.push(signed.hash());
                        dearer.raw = signed.raw;
                    }
                    outbox.save(std::slice::from_ref(&dearer)).map(|()| dearer)
                },
            );
            match signing.await {
                Err(denial) if matches!(denial.code, Code::PolicyDenied | Code::Frozen) => {}
                replaced => return replaced,
            }
        }
        self.store(move |outbox| outbox.save(std::slice::from_ref(&entry)).map(|()| entry)).await
    }

    /// `keep` shares the gate's commit, so a freeze comes before the signatures or after they are
    /// stored.
    async fn sign<T: Send + 'static>(
        &self,
        caller: GasCaller,
        transactions: Vec<Transaction>,
        keep: impl FnOnce(&Outbox, Vec<Signed>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (writer, from) = (self.writer.clone(), self.from);
        let budget = writer.settings().daily_gas_budget;
        self.store(move |outbox| {
            let wanted = transactions.iter().map(|each| gas_use(from, each)).collect();
            writer.gate().spend_gas(&caller, wanted, budget, |permits| {
                let permitted = permits.into_iter().zip(transactions);
                let signed = permitted.map(|(permit, each)| writer.sign(permit, each));
                keep(outbox, signed.collect::<Result<_>>()?)
            })
        })
        .await
    }

    async fn store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Outbox) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (outbox, lock) = (self.writer.outbox(), self.lock.clone());
        blocking(move || {
            let _held = lock;
            work(&outbox)
        })
        .await
    }

    fn live(&self) -> impl Iterator<Item = &Entry> {
        self.open.iter().filter(|entry| !entry.refused)
    }

    fn free_nonces(&self) -> impl Iterator<Item = u64> + use<> {
        let taken: HashSet<u64> = self.live().map(|entry| entry.nonce).collect();
        (self.mined..=u64::MAX).filter(move |nonce| !taken.contains(nonce))
    }
}

fn gas_use(from: Address, transaction: &Transaction) -> GasUse {
    let gwei = transaction.fee_limit().div_ceil(WEI_PER_GWEI);
    GasUse {
        chain_id: transaction.chain_id,
        from: from.to_string(),
        nonce: transaction.nonce,
        signing_hash: transaction.signing_hash().to_string(),
        fee: Amount(gwei.try_into().unwrap_or(u64::MAX)),
    }
}
