//! Reading a whole collection from the chain: at first, and whenever logs will not do.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use sovr_core::Result;

use super::round::{COMMIT_SIZE, Round};
use crate::arkiv::node::{Block, MAX_PAGE};
use crate::store::SyncState;
use crate::store::mirror::Observation;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

impl Round {
    /// What changes meanwhile is in the logs after `head`, where the next round begins.
    pub async fn bootstrap(&mut self, head: Block) -> Result<()> {
        self.commit(SyncState::Bootstrap, move |tx, collection| {
            collection.block = head.number;
            tx.forget_history(collection)
        })
        .await?;
        self.scan(SyncState::Bootstrap).await?;
        self.finish(head, head.number).await
    }

    /// Compares the mirror's count with the chain's, and scans if they differ. A count from a later
    /// block may rightly differ, so that takes two in a row. Returns whether this was the first.
    pub async fn reconcile(&mut self, count_differed: bool) -> Result<bool> {
        let (mut theirs, mut comparable) = (0_u64, true);
        for query in self.membership.queries() {
            let (count, block) = self.chain.node.count(&query).await?;
            theirs = theirs.saturating_add(count);
            comparable &= block == self.collection.block;
        }
        let ours = self.read(|tx, collection| tx.count_members(collection)).await?;
        if ours == theirs || !(comparable || count_differed) {
            return Ok(ours != theirs);
        }
        let name = &self.collection.definition.name;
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
                    Vec::from_iter(page.entities.iter().filter_map(|one| self.observe(one)));
                found.extend(members.iter().map(|member| member.key));
                self.observed.extend(members);
                if self.observed.len() >= COMMIT_SIZE {
                    self.commit(state, |_, _| Ok(())).await?;
                }
                if told.elapsed() >= PROGRESS_INTERVAL {
                    let name = &self.collection.definition.name;
                    tracing::info!("{name}: read {} entities", found.len());
                    told = Instant::now();
                }
                if page.entities.len() < limit {
                    break;
                }
                after = page.entities.last().map(|last| last.key);
                limit = (2 * limit).min(MAX_PAGE);
            }
        }
        let known = self.read(|tx, collection| tx.member_keys(collection)).await?;
        let gone = known.into_iter().filter(|key| !found.contains(key));
        self.observed.extend(gone.map(|key| Observation { key, block: newest, member: None }));
        Ok(())
    }
}
