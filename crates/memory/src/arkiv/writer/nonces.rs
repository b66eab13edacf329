//! Signing, storing, sending and replacing transactions, under a lock on the signer's nonces.
//!
//! An entity is looked up on the chain only while no unmined transaction touches it, and a
//! transaction is stored before it leaves. So no time-out or crash can create an entity twice.

use std::collections::HashSet;
use std::sync::Arc;

use alloy_primitives::{Address, keccak256};
use serde_json::json;
use sovr_core::{Amount, Code, Error, Result};
use sovr_evm::{Failure, Fees, Refusal, SignableTransaction, Signed, Tag, TxEip1559, fee_limit};
use sovr_gate::{BroadcastPermit, GasCaller, GasPermit, GasUse};
use sovr_home::{FileLock, blocking, hooks};

use super::draft::Draft;
use super::outbox::{Entry, Outbox, Write};
use super::{Chain, no_signer, rejected};
use crate::arkiv::node::rpc_error;
use crate::call::Call;

const WEI_PER_GWEI: u128 = 1_000_000_000;

pub(super) struct Nonces<'a> {
    chain: &'a Arc<Chain>,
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
    head_may_lag: bool,
}

impl Chain {
    /// Waits for the lock, and sends again whatever the node has lost or left unmined.
    pub(super) async fn lock_nonces(self: &Arc<Self>) -> Result<Nonces<'_>> {
        let from = self.require_signer()?;
        let lock = Arc::new(FileLock::wait(&self.gate.dir().file("arkiv-writer.lock")).await?);
        // A test network can start afresh under the same chain id.
        let genesis = self.node.genesis().await?.hash;
        let account = format!("{}/{genesis}/{from}", self.id());
        let pooled = self.node.nonce(from, Tag::Pending).await?;
        let mined = self.node.nonce(from, Tag::Latest).await?;
        let head = self.node.rpc().await.block_number().await.map_err(rpc_error)?;

        let (outbox, whose) = (self.outbox.clone(), account.clone());
        let entries =
            blocking(move || outbox.entries_from(&whose, mined.saturating_sub(1))).await?;
        let (last, open): (Vec<_>, _) = entries.into_iter().partition(|entry| entry.nonce < mined);
        let mut nonces = Nonces {
            chain: self,
            from,
            lock,
            account,
            head,
            mined,
            pooled,
            open,
            head_may_lag: false,
        };
        nonces.raise_head(&last).await?;
        nonces.resend().await?;
        Ok(nonces)
    }

    fn sign(&self, permit: GasPermit, transaction: TxEip1559) -> Result<Signed> {
        if *permit.covers() != gas_use(self.require_signer()?, &transaction) {
            return Err(Error::internal("a permit is for another transaction"));
        }
        let key = self.settings.private_key.as_ref().ok_or_else(no_signer)?;
        Signed::new(transaction, &permit.sign(key)?)
    }

    /// `Ok(false)` if it is unknown whether the node has it.
    pub(super) async fn broadcast(&self, permit: BroadcastPermit<GasUse>) -> Result<bool, Refusal> {
        let hash = keccak256(&permit.signed().bytes);
        match self.node.rpc().await.send(permit).await {
            Ok(()) => Ok(true),
            Err(Failure::Silent(_)) => Ok(false),
            Err(Failure::Refused(refusal)) => match self.node.rpc().await.receipt(hash).await {
                Ok(Some(_)) => Ok(true),
                Ok(None) => Err(refusal),
                Err(_) => Ok(false),
            },
        }
    }
}

impl Nonces<'_> {
    /// Whether something unmined may change one of these. A transaction that was signed elsewhere
    /// may change anything.
    pub fn must_wait_for(&self, subjects: &HashSet<String>) -> bool {
        // A node may mine what it has refused, in place of the transaction that took its nonce.
        let last = self.live().map(|entry| entry.nonce).max();
        let mut possible = self.open.iter().filter(|entry| Some(entry.nonce) <= last);
        self.head_may_lag
            || self.free_nonces().next() < Some(self.pooled)
            || possible.any(|entry| entry.subjects.iter().any(|each| subjects.contains(each)))
    }

    /// The nonce of the signer's next entity. `None` if a block came in between.
    pub async fn entity_nonce(&self) -> Result<Option<u64>> {
        let created = self.chain.node.entity_nonce(self.from).await?;
        let mined = self.chain.node.nonce(self.from, Tag::Latest).await?;
        let coming: u64 = self.live().map(|entry| entry.creates).sum();
        Ok((mined == self.mined).then_some(created.saturating_add(coming)))
    }

    /// Signs and stores all of them in one commit, and then sends them.
    pub async fn send(self, call: &Call, drafts: Vec<Draft>, mut write: Write) -> Result<Write> {
        let (fees, _) = self.chain.fees().await;
        let numbered = drafts.iter().zip(self.free_nonces());
        let transactions = numbered.map(|(d, nonce)| self.chain.transaction(d, nonce, fees));
        let (account, block, mined) = (self.account.clone(), self.head, self.mined);
        let (caller, idempotency) = (call.caller.clone(), call.idempotency.clone());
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
            let permit = self.chain.gate.permit_gas_broadcast(signed.into()).await?;
            match self.chain.broadcast(permit).await {
                Ok(true) => hooks::point("arkiv.sent")?,
                // Whoever takes the lock next sends the rest.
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
    async fn raise_head(&mut self, last: &[Entry]) -> Result<()> {
        let hashes = Vec::from_iter(last.iter().flat_map(Entry::hashes));
        let recent = self.head.saturating_sub(self.chain.settings.write.replace_after_blocks);
        match self.chain.first_receipt(&hashes).await.map_err(rpc_error)? {
            Some((_, receipt)) => self.head = self.head.max(receipt.block_number.to()),
            None => {
                self.head_may_lag = last.iter().any(|entry| !entry.refused && entry.block >= recent)
            }
        }
        Ok(())
    }

    /// Sends again what the node has lost, and replaces what is overdue.
    async fn resend(&mut self) -> Result<()> {
        let limit = self.chain.settings.write.replace_after_blocks;
        let last = self.live().map(|entry| entry.nonce).max();
        for at in 0..self.open.len() {
            let mut entry = self.open[at].clone();
            let overdue = self.head >= entry.block.saturating_add(limit);
            if entry.refused || (entry.nonce < self.pooled && !overdue) {
                continue;
            }
            if overdue {
                self.chain.gate.ensure_not_frozen()?;
                entry = self.replace(entry).await?;
            }
            let signed = Signed::decode(entry.raw.clone()).map_err(Error::internal)?;
            let permit = self.chain.gate.permit_gas_broadcast((&signed).into()).await?;
            if let Err(refusal) = self.chain.broadcast(permit).await {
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

    /// Replaces it with one that has a higher fee, if the settings, the budget and freezes allow,
    /// and restarts its wait.
    async fn replace(&self, entry: Entry) -> Result<Entry> {
        let (settings, entry) = (&self.chain.settings.write, Entry { block: self.head, ..entry });
        let old = Signed::decode(entry.raw.clone()).map_err(Error::internal)?.transaction;
        let raise = |fee: u128| fee.saturating_add(fee / 8 + 1);
        let fees =
            Fees { tip: raise(old.max_priority_fee_per_gas), max: raise(old.max_fee_per_gas) };
        if entry.replacements.len() < settings.max_replacements as usize
            && settings.max_fee_cap.is_none_or(|cap| fees.max <= cap)
        {
            let mut replacement = entry.clone();
            let signing =
                self.sign(entry.caller.clone(), vec![fees.on(old)], move |outbox, signed| {
                    for signed in signed {
                        replacement.replacements.push(signed.hash());
                        replacement.raw = signed.raw;
                    }
                    outbox.save(std::slice::from_ref(&replacement)).map(|()| replacement)
                });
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
        transactions: Vec<TxEip1559>,
        keep: impl FnOnce(&Outbox, Vec<Signed>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (chain, from) = (self.chain.clone(), self.from);
        let budget = chain.settings.write.daily_gas_budget;
        self.store(move |outbox| {
            let uses = transactions.iter().map(|each| gas_use(from, each)).collect();
            chain.gate.spend_gas(&caller, uses, budget, |permits| {
                let permitted = permits.into_iter().zip(transactions);
                let signed = permitted.map(|(permit, each)| chain.sign(permit, each));
                keep(outbox, signed.collect::<Result<_>>()?)
            })
        })
        .await
    }

    async fn store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Outbox) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (outbox, lock) = (self.chain.outbox.clone(), self.lock.clone());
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

fn gas_use(from: Address, transaction: &TxEip1559) -> GasUse {
    let gwei = fee_limit(transaction).div_ceil(WEI_PER_GWEI);
    GasUse {
        chain_id: transaction.chain_id,
        from: from.to_string(),
        nonce: transaction.nonce,
        signing_hash: transaction.signature_hash().to_string(),
        fee: Amount(gwei),
    }
}
