//! One step of a mirror, from where it stands to the chain's head.
//!
//! Logs only say which keys changed, and a node tells only their present state. So each key is
//! stored with the block at which it was seen. If that block is not known to be on the chain still,
//! the key is fetched again: this one rule undoes a reorg, and mends a round that was cut short.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use alloy_primitives::B256;
use sovr_core::{Code, Error, Result};
use sovr_home::store::StoreResult;
use sovr_home::{clock, hooks};

use super::read_member;
use crate::Memory;
use crate::arkiv::Chain;
use crate::arkiv::layout::Entity;
use crate::arkiv::membership::Membership;
use crate::arkiv::node::{Block, MAX_ALTERNATIVES, misbehaved};
use crate::problem::replaced;
use crate::store::{Desk, Shelf, Sighting, SyncState};

/// A node keeps the logs of about 1,000 blocks.
const OLDEST_LOGS: u64 = 900;
const LIVE_LAG: u64 = 2;
/// More than this is committed in parts, which bounds the memory that it takes.
pub(super) const COMMIT_SIZE: usize = 2048;
/// How long after a round is due a mirror still counts as followed.
const GRACE_MS: i64 = 60_000;

pub(super) struct Round {
    memory: Memory,
    pub chain: Arc<Chain>,
    pub shelf: Shelf,
    pub membership: Membership,
    /// The heads that earlier rounds reached, newest first.
    tips: Vec<Block>,
    /// Everything fetched is at least as new as this block.
    pub head: u64,
    pub sightings: Vec<Sighting>,
}

impl Round {
    pub async fn begin(memory: Memory, chain: Arc<Chain>, name: &str) -> Result<Self> {
        let name = name.to_owned();
        let look = move |desk: &Desk| {
            let shelf = desk.shelf(&name)?;
            Ok((desk.tips(&shelf)?, shelf))
        };
        let (tips, shelf) = memory.run(move |shared| shared.store.read(look)).await?;
        let tips = tips.into_iter().map(|(number, hash)| Block { number, hash }).collect();
        let membership = Membership::of(&shelf.definition);
        Ok(Self { memory, chain, shelf, membership, tips, head: 0, sightings: Vec::new() })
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
        let recent = |fork: &u64| head.number - self.shelf.block.min(*fork) <= OLDEST_LOGS;
        let Some(fork) = self.last_common_block(head).await?.filter(recent) else {
            return self.bootstrap(head).await;
        };
        if self.tips.first().is_some_and(|tip| tip.number > fork) {
            tracing::info!("{}: the chain changed after block {fork}", self.shelf.definition.name);
            let rewind = move |desk: &Desk, shelf: &mut Shelf| desk.rewind(shelf, fork);
            self.commit(SyncState::ReorgRecovery, rewind).await?;
        }
        let confirmed = head.number.saturating_sub(self.chain.settings.arkiv.confirmations);
        let target = confirmed.max(self.shelf.block);
        if target - self.shelf.block > LIVE_LAG && self.shelf.state() != SyncState::ReorgRecovery {
            self.commit(SyncState::CatchUp, |_, _| Ok(())).await?;
        }
        let Some(mut may_go) = self.logged_keys(target).await? else {
            return self.bootstrap(head).await;
        };
        let unsettled = self.read(move |desk, shelf| desk.seen_after(shelf, fork)).await?;
        if unsettled.is_empty() && self.tips.first() == Some(&head) && self.is_on_record(target) {
            return Ok(());
        }
        if !unsettled.is_empty() {
            may_go
                .extend(self.read(move |desk, shelf| desk.members_seen_after(shelf, fork)).await?);
        }
        self.refetch(&may_go, unsettled).await?;
        self.arrive(head, target).await
    }

    fn check_chain(&self) -> Result<()> {
        let ours = self.chain.settings.arkiv.chain_id;
        match self.shelf.following.as_ref().map(|following| following.chain_id) {
            Some(theirs) if theirs == ours => Ok(()),
            Some(theirs) => Err(Error::new(
                Code::NotConfigured,
                format!("The collection is on chain {theirs}, and arkiv.chain_id is {ours}."),
                "The owner can correct the setting, or delete the collection and follow it anew.",
            )),
            None => Err(replaced(&self.shelf.definition.name)),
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
        let (mut keys, mut done) = (BTreeSet::new(), self.shelf.block);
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

    /// Fetches both sets. Whatever is not in `may_go` has been seen to be gone once already.
    async fn refetch(&mut self, may_go: &BTreeSet<B256>, mut keys: BTreeSet<B256>) -> Result<()> {
        keys.extend(may_go);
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
                let sighting = found.and_then(|entity| self.sight(entity)).unwrap_or_else(|| {
                    // It may have gone after our head. One second look is enough: were there
                    // always another, a long round on a busy chain would never settle.
                    let block = if may_go.contains(key) { page.block } else { self.head };
                    Sighting { key: *key, block, member: None }
                });
                self.sightings.push(sighting);
            }
            (rest, size) = (later, (2 * size).min(MAX_ALTERNATIVES));
            if self.sightings.len() >= COMMIT_SIZE {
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
    pub fn sight(&self, entity: &Entity) -> Option<Sighting> {
        self.membership.admits(entity).then(|| {
            let member = read_member(entity, self.shelf.definition.column);
            Sighting {
                key: entity.key,
                block: member.updated_at.max(self.head),
                member: Some(member),
            }
        })
    }

    /// Commits the last of what was fetched together with the mirror's new place.
    pub async fn arrive(&mut self, head: Block, block: u64) -> Result<()> {
        let ring_size = self.chain.settings.sync.ring_size;
        self.commit(SyncState::Live, move |desk, shelf| {
            shelf.block = block;
            desk.add_tip(shelf, head.number, head.hash, ring_size)
        })
        .await
    }

    /// Whether a round that found nothing new can spare the disk.
    fn is_on_record(&self, target: u64) -> bool {
        let renew_at = self.good_until() - GRACE_MS / 2;
        target == self.shelf.block
            && self.shelf.following.as_ref().is_some_and(|following| {
                following.state == SyncState::Live && following.good_until > renew_at
            })
    }

    fn good_until(&self) -> i64 {
        clock::now().wall + self.chain.settings.sync.poll_interval.as_millis() as i64 + GRACE_MS
    }

    pub async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Desk, &Shelf) -> StoreResult<T> + Send + 'static,
    ) -> Result<T> {
        let shelf = self.shelf.clone();
        self.memory.run(move |shared| shared.store.read(|desk| look(desk, &shelf))).await
    }

    /// Stores the sightings, the state, and whatever `change` does.
    pub async fn commit(
        &mut self,
        state: SyncState,
        change: impl FnOnce(&Desk, &mut Shelf) -> StoreResult<()> + Send + 'static,
    ) -> Result<()> {
        let (sightings, head, good_until) =
            (mem::take(&mut self.sightings), self.head, self.good_until());
        self.write(move |desk, shelf| {
            sightings.into_iter().try_for_each(|sighting| desk.absorb(shelf, sighting))?;
            change(desk, shelf)?;
            if let Some(following) = &mut shelf.following {
                (following.state, following.last_error) = (state, None);
                (following.head, following.good_until) = (head, good_until);
            }
            Ok(hooks::point("arkiv.mirrored")?)
        })
        .await
    }

    /// A mirror that was never filled stays unread; any other is served as `degraded`.
    pub async fn record_failure(&mut self, error: &Error) -> Result<()> {
        let message = Some(error.message.clone());
        if self.shelf.following.as_ref().is_none_or(|following| following.last_error == message) {
            return Ok(());
        }
        tracing::warn!("cannot follow {}: {}", self.shelf.definition.name, error.message);
        self.write(move |_, shelf| {
            if let Some(following) = &mut shelf.following {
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
        change: impl FnOnce(&Desk, &mut Shelf) -> StoreResult<()> + Send + 'static,
    ) -> Result<()> {
        let (id, name) = (self.shelf.id, self.shelf.definition.name.clone());
        let write = move |desk: &Desk| {
            let mut shelf = desk.shelf(&name)?;
            if shelf.id != id {
                return Err(replaced(&name).into());
            }
            change(desk, &mut shelf)?;
            desk.finish(&mut shelf).map(|()| shelf)
        };
        self.shelf = self.memory.run(move |shared| shared.store.write(write)).await?;
        Ok(())
    }
}
