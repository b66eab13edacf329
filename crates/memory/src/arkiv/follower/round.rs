//! One step of a mirror, from where it stands to the chain's head.
//!
//! Logs only say which keys changed, and a node tells only their present state. So each key is
//! stored with the block at which it was seen. If that block is not known to be on the chain still,
//! the key is fetched again: this one rule undoes a reorg, and mends a round that was cut short.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use alloy_primitives::B256;
use sovr_core::{Error, Result};
use sovr_home::store::StoreResult;
use sovr_home::{clock, hooks};

use super::read_member;
use crate::arkiv::Chain;
use crate::arkiv::layout::Entity;
use crate::arkiv::membership::Membership;
use crate::arkiv::node::{Block, MAX_ALTERNATIVES, misbehaved};
use crate::error::replaced;
use crate::store::mirror::Observation;
use crate::store::{CollectionRow, StoreTx, SyncState};

/// A node keeps the logs of about 1,000 blocks.
const OLDEST_LOGS: u64 = 900;
const LIVE_LAG: u64 = 2;
/// More than this is committed in parts, which bounds the memory that it takes.
pub(super) const COMMIT_SIZE: usize = 2048;
/// How long after a round is due a mirror still counts as followed.
const GRACE_MS: i64 = 60_000;

pub(super) struct Round {
    pub(super) chain: Arc<Chain>,
    pub collection: CollectionRow,
    pub membership: Membership,
    /// The heads that earlier rounds reached, newest first.
    tips: Vec<Block>,
    /// Everything fetched is at least as new as this block.
    pub head: u64,
    pub observed: Vec<Observation>,
}

impl Round {
    pub(super) async fn begin(chain: Arc<Chain>, name: &str) -> Result<Self> {
        let name = name.to_owned();
        let look = move |tx: &StoreTx| {
            let collection = tx.collection(&name)?;
            Ok((tx.tips(&collection)?, collection))
        };
        let (tips, collection) = chain.mirror.read(look).await?;
        let tips = tips.into_iter().map(|(number, hash)| Block { number, hash }).collect();
        let membership = Membership::of(&collection.definition);
        Ok(Self { chain, collection, membership, tips, head: 0, observed: Vec::new() })
    }

    pub async fn ask_head(&self) -> Result<Block> {
        self.check_chain()?;
        self.chain.node.head().await
    }

    /// Whether an earlier round has seen a later block.
    pub fn is_past(&self, head: Block) -> bool {
        self.tips.first().is_some_and(|tip| tip.number > head.number)
    }

    pub async fn reach(&mut self, head: Block) -> Result<()> {
        self.head = head.number;
        let recent = |fork: &u64| head.number - self.collection.block.min(*fork) <= OLDEST_LOGS;
        let Some(fork) = self.last_common_block(head).await?.filter(recent) else {
            return self.bootstrap(head).await;
        };
        if self.tips.first().is_some_and(|tip| tip.number > fork) {
            let name = &self.collection.definition.name;
            tracing::info!("{name}: the chain changed after block {fork}");
            let rewind =
                move |tx: &StoreTx, collection: &mut CollectionRow| tx.rewind(collection, fork);
            self.commit(SyncState::ReorgRecovery, rewind).await?;
        }
        let confirmed = head.number.saturating_sub(self.chain.settings.arkiv.confirmations);
        let target = confirmed.max(self.collection.block);
        if target - self.collection.block > LIVE_LAG
            && self.collection.state() != SyncState::ReorgRecovery
        {
            self.commit(SyncState::CatchUp, |_, _| Ok(())).await?;
        }
        let Some(mut may_exist) = self.logged_keys(target).await? else {
            return self.bootstrap(head).await;
        };
        let unsettled = self.read(move |tx, it| tx.seen_after(it.id, fork)).await?;
        if unsettled.is_empty() && self.tips.first() == Some(&head) && self.is_stored(target) {
            return Ok(());
        }
        if !unsettled.is_empty() {
            may_exist.extend(self.read(move |tx, it| tx.members_seen_after(it.id, fork)).await?);
        }
        self.refetch(&may_exist, unsettled).await?;
        self.finish(head, target).await
    }

    fn check_chain(&self) -> Result<()> {
        let ours = self.chain.id();
        match self.collection.following.as_ref().map(|following| following.chain_id) {
            Some(theirs) if theirs == ours => Ok(()),
            Some(theirs) => Err(Error::not_configured(
                format!("The collection is on chain {theirs}, and arkiv.chain_id is {ours}."),
                "The owner can correct the setting, or delete the collection and follow it anew.",
            )),
            None => Err(replaced(&self.collection.definition.name)),
        }
    }

    /// `None` if no remembered block is left, as after a reset of the chain.
    async fn last_common_block(&self, head: Block) -> Result<Option<u64>> {
        for tip in self.tips.iter().filter(|tip| tip.number <= head.number) {
            if *tip == head || self.chain.node.has(*tip).await? {
                return Ok(Some(tip.number));
            }
        }
        Ok(None)
    }

    /// The keys that changed between the mirror's block and `target`, if the node still knows.
    async fn logged_keys(&self, target: u64) -> Result<Option<BTreeSet<B256>>> {
        let (mut keys, mut done) = (BTreeSet::new(), self.collection.block);
        let mut span = self.chain.settings.arkiv.max_log_range;
        while done < target {
            span = span.min(target - done);
            match self.chain.node.events(done + 1, done + span).await {
                Ok(Some(events)) => {
                    keys.extend(events.iter().map(|event| event.key));
                    done += span;
                }
                Ok(None) => return Ok(None),
                // The answer may have been too large, for the node or for us.
                Err(_) if span > 1 => span /= 2,
                Err(error) => return Err(error),
            }
        }
        Ok(Some(keys))
    }

    /// Fetches both sets of keys. Those not in `may_exist` have already been found missing once.
    async fn refetch(
        &mut self,
        may_exist: &BTreeSet<B256>,
        mut keys: BTreeSet<B256>,
    ) -> Result<()> {
        keys.extend(may_exist);
        let keys = Vec::from_iter(keys);
        let (mut rest, mut size) = (&keys[..], MAX_ALTERNATIVES);
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(size.min(rest.len()));
            let page = match self.chain.node.fetch(&self.membership.tag, batch).await {
                Err(_) if batch.len() > 1 => {
                    size = batch.len() / 2;
                    continue;
                }
                page => page?,
            };
            self.check_current(page.block)?;
            for key in batch {
                let found = page.entities.iter().find(|entity| entity.key == *key);
                let observation =
                    found.and_then(|entity| self.observe(entity)).unwrap_or_else(|| {
                        // It may have been deleted after our head, so the next round checks it again.
                        // Only once, or a long round on a busy chain would never finish.
                        let block = if may_exist.contains(key) { page.block } else { self.head };
                        Observation { key: *key, block, member: None }
                    });
                self.observed.push(observation);
            }
            (rest, size) = (later, (2 * size).min(MAX_ALTERNATIVES));
            if self.observed.len() >= COMMIT_SIZE {
                self.commit(SyncState::CatchUp, |_, _| Ok(())).await?;
            }
        }
        Ok(())
    }

    /// Behind a load balancer, one answer can be older than the one before it.
    pub fn check_current(&self, block: u64) -> Result<()> {
        if block >= self.head {
            return Ok(());
        }
        Err(misbehaved(&format!("went back from block {} to {block}", self.head)))
    }

    /// `None` if it is no member.
    pub fn observe(&self, entity: &Entity) -> Option<Observation> {
        self.membership.admits(entity).then(|| {
            let member = read_member(entity, self.collection.definition.column);
            let block = member.updated_at.max(self.head);
            Observation { key: entity.key, block, member: Some(member) }
        })
    }

    /// Commits the remaining observations together with the mirror's new block.
    pub async fn finish(&mut self, head: Block, block: u64) -> Result<()> {
        let ring_size = self.chain.settings.sync.ring_size;
        self.commit(SyncState::Live, move |tx, collection| {
            collection.block = block;
            tx.add_tip(collection, head.number, head.hash, ring_size)
        })
        .await
    }

    /// Whether the stored state is recent enough for a round that found nothing to skip its commit.
    fn is_stored(&self, target: u64) -> bool {
        let renew_at = self.good_until() - GRACE_MS / 2;
        target == self.collection.block
            && self.collection.following.as_ref().is_some_and(|following| {
                following.state == SyncState::Live && following.good_until > renew_at
            })
    }

    fn good_until(&self) -> i64 {
        clock::now().wall + self.chain.settings.sync.poll_interval.as_millis() as i64 + GRACE_MS
    }

    pub async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&StoreTx, &CollectionRow) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        let collection = self.collection.clone();
        self.chain.mirror.read(move |tx| look(tx, &collection)).await
    }

    /// Stores the observations, the state, and whatever `change` does.
    pub async fn commit(
        &mut self,
        state: SyncState,
        change: impl FnOnce(&StoreTx, &mut CollectionRow) -> StoreResult<()> + Send + 'static,
    ) -> Result<()> {
        let (observed, head, good_until) =
            (mem::take(&mut self.observed), self.head, self.good_until());
        self.write(move |tx, collection| {
            observed.into_iter().try_for_each(|observation| tx.apply(collection, observation))?;
            change(tx, collection)?;
            if let Some(following) = &mut collection.following {
                (following.state, following.last_error) = (state, None);
                (following.head, following.good_until) = (head, good_until);
            }
            Ok(hooks::point("arkiv.mirrored")?)
        })
        .await
    }

    /// A mirror that was never filled still refuses reads. Any other answers them as `degraded`.
    pub async fn record_failure(&mut self, error: &Error) -> Result<()> {
        let message = Some(error.message.clone());
        let following = self.collection.following.as_ref();
        if following.is_none_or(|following| following.last_error == message) {
            return Ok(());
        }
        tracing::warn!("cannot follow {}: {}", self.collection.definition.name, error.message);
        self.write(move |_, collection| {
            if let Some(following) = &mut collection.following {
                following.last_error = message;
                if following.state.serves_reads() {
                    following.state = SyncState::Degraded;
                }
            }
            Ok(())
        })
        .await
    }

    async fn write(
        &mut self,
        change: impl FnOnce(&StoreTx, &mut CollectionRow) -> StoreResult<()> + Send + 'static,
    ) -> Result<()> {
        let (id, name) = (self.collection.id, self.collection.definition.name.clone());
        let write = move |tx: &StoreTx| {
            let mut collection = tx.collection(&name)?;
            if collection.id != id {
                return Err(replaced(&name).into());
            }
            change(tx, &mut collection)?;
            tx.finish(&mut collection).map(|()| collection)
        };
        self.collection = self.chain.mirror.run(move |sqlite| sqlite.store.write(write)).await?;
        Ok(())
    }
}
