//! The tasks that keep mirrors up to date, one for each collection.
//!
//! A follower keeps its place in the store and takes a file lock for each round, so any number of
//! processes can follow one collection, and any of them can die.

mod round;
mod scan;

use std::collections::HashMap;
use std::sync::Arc;

use sovr_core::Result;
use sovr_home::FileLock;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use self::round::Round;
use super::layout::{Contents, Entity};
use super::{Chain, not_on_chain};
use crate::backing::Storage;
use crate::collection::NEVER;
use crate::store::entities::Parties;
use crate::store::mirror::Member;
use crate::store::{Record, Stored};
use crate::{Column, Fault};

/// For how many rounds a node that went back is taken to lag, before it counts as a reorg.
const LAGGING_ROUNDS: u32 = 5;
/// A missed patch changes no count, so after this many comparisons all is read again.
const COMPARISONS_PER_SCAN: u32 = 60;

pub(super) struct Follower {
    chain: Arc<Chain>,
    name: String,
    reconciled: Instant,
    /// Whether the last count differed from the chain's, perhaps only because that was ahead.
    count_differed: bool,
    comparisons: u32,
    lagging_rounds: u32,
}

/// Starts a follower for each mirror. It keeps looking, as another process may add one.
pub(super) async fn supervise(chain: Arc<Chain>) {
    let mut wake = chain.wake_followers.subscribe();
    let mut tasks: HashMap<String, JoinHandle<()>> = HashMap::new();
    loop {
        tasks.retain(|_, task| !task.is_finished());
        let followed = chain.mirror.read(|tx| tx.followed()).await;
        for collection in
            followed.inspect_err(|error| tracing::debug!("{error}")).unwrap_or_default()
        {
            tasks.entry(collection.definition.name).or_insert_with_key(|name| {
                tokio::spawn(Follower::new(chain.clone(), name.clone()).run())
            });
        }
        timeout(chain.settings.sync.poll_interval, wake.changed()).await.ok();
    }
}

impl Follower {
    pub fn new(chain: Arc<Chain>, name: String) -> Self {
        Self {
            chain,
            name,
            reconciled: Instant::now(),
            count_differed: false,
            comparisons: 0,
            lagging_rounds: 0,
        }
    }

    /// Until the collection is deleted. A failure goes into its sync state, and the round is retried.
    async fn run(mut self) {
        let mut wake = self.chain.wake_followers.subscribe();
        loop {
            let fault = self.advance().await.err().and_then(|error| error.kind().copied());
            if matches!(fault, Some(Fault::CollectionNotFound | Fault::NotImplemented)) {
                return;
            }
            timeout(self.chain.settings.sync.poll_interval, wake.changed()).await.ok();
        }
    }

    pub async fn advance(&mut self) -> Result<()> {
        let lock = self.chain.home.root().join(format!("store/follow-{}.lock", self.name));
        // First, so that no file is made for a made-up name.
        if !self.chain.mirror.is_followed(&self.name).await? {
            return Err(not_on_chain(&self.name));
        }
        let _only_follower = FileLock::wait(&lock).await?;
        let mut round = Round::begin(self.chain.clone(), &self.name).await?;
        let outcome = self.run_round(&mut round).await;
        if let Err(error) = &outcome {
            round.record_failure(error).await?;
        }
        outcome
    }

    async fn run_round(&mut self, round: &mut Round) -> Result<()> {
        let head = round.ask_head().await?;
        self.lagging_rounds = if round.is_past(head) { self.lagging_rounds + 1 } else { 0 };
        if (1..=LAGGING_ROUNDS).contains(&self.lagging_rounds) {
            return Ok(());
        }
        round.reach(head).await?;
        if self.reconciled.elapsed() >= self.chain.settings.sync.reconcile_interval {
            match self.comparisons {
                COMPARISONS_PER_SCAN => round.rescan().await?,
                _ => self.count_differed = round.reconcile(self.count_differed).await?,
            }
            self.comparisons = (self.comparisons + 1) % (COMPARISONS_PER_SCAN + 1);
            self.reconciled = Instant::now();
        }
        Ok(())
    }
}

/// One that is malformed is quarantined: it is counted, and never served.
pub(super) fn read_member(entity: &Entity, column: Column) -> Member {
    let block = |number: alloy_primitives::U64| number.to::<u64>().min(NEVER);
    let (key, updated_at, expires_at) =
        (entity.key, block(entity.updated_at), block(entity.expires_at));
    let contents = entity.contents(column);
    let contents = contents.inspect_err(|why| tracing::debug!("{key} is quarantined: {why}")).ok();
    let stored = contents.map(|Contents { id, vector, document, attributes }| Stored {
        record: Record {
            key,
            id: id.unwrap_or_default(),
            created_at: block(entity.created_at),
            updated_at,
            expires_at,
            attributes,
            embedded: false,
            passages: Vec::new(),
            parties: Some(Box::new(Parties { owner: entity.owner, creator: entity.creator })),
        },
        vectors: vec![vector],
        document,
    });
    Member { updated_at, expires_at, stored }
}
