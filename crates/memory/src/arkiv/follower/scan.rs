//! Reading a whole collection from the chain: at first, and whenever logs will not do.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use sovr_core::Result;

use super::round::{COMMIT_SIZE, Round};
use crate::arkiv::node::{Block, MAX_PAGE};
use crate::store::{Sighting, SyncState};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

impl Round {
    /// What changes meanwhile is in the logs after `head`, where the next round begins.
    pub async fn bootstrap(&mut self, head: Block) -> Result<()> {
        self.commit(SyncState::Bootstrap, move |desk, shelf| {
            shelf.block = head.number;
            desk.forget_history(shelf)
        })
        .await?;
        self.scan(SyncState::Bootstrap).await?;
        self.arrive(head, head.number).await
    }

    /// Compares the mirror's count with the chain's, and scans if they differ. A count from a later
    /// block may rightly differ, so that takes two in a row. Returns whether this was the first.
    pub async fn reconcile(&mut self, in_doubt: bool) -> Result<bool> {
        let (mut theirs, mut comparable) = (0_u64, true);
        for query in self.membership.queries() {
            let (count, block) = self.chain.node.count(&query).await?;
            theirs = theirs.saturating_add(count);
            comparable &= block == self.shelf.block;
        }
        let ours = self.read(|desk, shelf| desk.count_members(shelf)).await?;
        if ours == theirs || !(comparable || in_doubt) {
            return Ok(ours != theirs);
        }
        let name = &self.shelf.definition.name;
        tracing::info!("{name}: the chain has {theirs} entities and the mirror {ours}");
        self.rescan().await.map(|()| false)
    }

    /// Reads are served meanwhile.
    pub async fn rescan(&mut self) -> Result<()> {
        self.scan(SyncState::CatchUp).await?;
        self.commit(SyncState::Live, |_, _| Ok(())).await
    }

    /// Pages by key, since offsets drift as the chain moves. The last part is left to commit.
    async fn scan(&mut self, state: SyncState) -> Result<()> {
        let (mut found, mut newest, mut told) = (HashSet::new(), self.head, Instant::now());
        for query in self.membership.queries() {
            let (mut after, mut limit) = (None, MAX_PAGE);
            loop {
                let page = match self.chain.node.page(&query, after, limit).await {
                    // A full page of large entities passes the limit on a reply.
                    Err(_) if limit > 1 => {
                        limit /= 2;
                        continue;
                    }
                    page => page?,
                };
                self.check_current(page.block)?;
                newest = newest.max(page.block);
                let members =
                    Vec::from_iter(page.entities.iter().filter_map(|one| self.sight(one)));
                found.extend(members.iter().map(|member| member.key));
                self.sightings.extend(members);
                if self.sightings.len() >= COMMIT_SIZE {
                    self.commit(state, |_, _| Ok(())).await?;
                }
                if told.elapsed() >= PROGRESS_INTERVAL {
                    tracing::info!("{}: read {} entities", self.shelf.definition.name, found.len());
                    told = Instant::now();
                }
                if page.entities.len() < limit {
                    break;
                }
                after = page.entities.last().map(|last| last.key);
                limit = (2 * limit).min(MAX_PAGE);
            }
        }
        let known = self.read(|desk, shelf| desk.member_keys(shelf)).await?;
        let gone = known.into_iter().filter(|key| !found.contains(key));
        self.sightings.extend(gone.map(|key| Sighting { key, block: newest, member: None }));
        Ok(())
    }
}
