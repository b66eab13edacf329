//! Brings the wallet's store up to date from one node.

mod restore;

use std::collections::{BTreeMap, BTreeSet};

use bdk_wallet::KeychainKind;
use bitcoin::{Amount, Transaction, Txid};
use futures_util::{StreamExt, TryStreamExt, stream};
use sovr_core::Result;
use sovr_home::IdentityDir;
use tokio::sync::OnceCell;

use self::restore::MAX_SCANNED;
use super::account::{Account, Slot};
use super::coins::{CoinState, Coins};
use super::fees;
use super::node::{Node, Tip};
use super::store::Store;
use super::watch::{self, SyncScope};

/// Public servers allow about five requests a second.
const PARALLEL_REQUESTS: usize = 4;
/// Long work is logged after this many requests.
const BATCH: usize = 25;
const MAX_PAGES: usize = 2_000;

/// The wallet as one node shows it.
#[derive(Clone, Copy)]
pub struct NodeView<'a> {
    pub node: &'a dyn Node,
    pub account: &'a Account,
    pub store: &'a Store,
    pub dir: &'a IdentityDir,
    /// Set once this process has finished the scan that follows a restore.
    pub scanned: &'a OnceCell<()>,
}

pub struct Synced {
    pub tip: Tip,
    /// The addresses that were read just now.
    pub fresh: BTreeSet<Slot>,
}

impl NodeView<'_> {
    pub async fn sync(self, scope: SyncScope) -> Result<Synced> {
        self.scan_if_restored().await?;
        let tip = self.follow_chain().await?;
        let mut fresh = watch::due(&self.store.watched().await?, tip.height, scope);
        let mut last_change = self.store.last_used(KeychainKind::Internal).await?;
        self.read_all(fresh.iter().copied()).await?;
        // Another wallet with the same phrase takes a new change address for each of its payments.
        while self.store.last_used(KeychainKind::Internal).await? > last_change {
            last_change += 1;
            if last_change >= MAX_SCANNED {
                return Err(self.node.blame(&format!("shows use past {MAX_SCANNED} addresses")));
            }
            fresh.insert(Slot::change(last_change + 1));
            self.read(Slot::change(last_change + 1)).await?;
        }
        Ok(Synced { tip, fresh })
    }

    /// From the store alone.
    pub async fn coins(self, in_flight: &[Transaction], tip: u32) -> Result<Coins> {
        let fixed = self.account.fixed_scripts()?;
        let coins = self.store.activity(|it| Coins::new(it, in_flight, &fixed, tip)).await?;
        if coins.value(&CoinState::ALL) > Amount::MAX_MONEY {
            return Err(self.node.blame("lists more bitcoin than will ever exist"));
        }
        Ok(coins)
    }

    /// In satoshis per virtual byte.
    pub async fn fee_rate(self) -> Result<u64> {
        let estimates = self.node.fee_estimates().await?;
        let mainnet = self.account.network.is_mainnet();
        fees::rate(&estimates, mainnet).map_err(|fault| self.node.blame(&fault))
    }

    /// Bytes from the node that are sure to hash to `txid`.
    pub async fn fetch(self, txid: Txid) -> Result<Option<Transaction>> {
        match self.node.transaction(txid).await? {
            Some(tx) if tx.compute_txid() != txid => {
                Err(self.node.blame(&format!("sent another transaction when asked for {txid}")))
            }
            found => Ok(found),
        }
    }

    /// Whether any of them had changed.
    pub async fn read_all(self, slots: impl IntoIterator<Item = Slot>) -> Result<bool> {
        let (slots, mut has_changed) = (Vec::from_iter(slots), false);
        for (done, batch) in slots.chunks(BATCH).enumerate() {
            if done > 0 {
                tracing::info!("btc: read {} of {} addresses", done * BATCH, slots.len());
            }
            // Collected first, since a stream over a borrowing closure is not provably `Send`.
            let reads = stream::iter(Vec::from_iter(batch.iter().map(|slot| self.read(*slot))));
            has_changed |=
                reads.buffered(PARALLEL_REQUESTS).try_collect::<Vec<_>>().await?.contains(&true);
        }
        Ok(has_changed)
    }

    /// Reads what is new in an address's history, and says whether there was any. Each page is
    /// saved, so a call that is cut short loses nothing.
    pub async fn read(self, slot: Slot) -> Result<bool> {
        let address = self.account.address(slot)?;
        let (mut after, mut has_changed) = (None, false);
        for pages in 1..=MAX_PAGES {
            let asked = self.store.before_page(slot, after).await?;
            let page = self.node.page(&address, after).await?;
            let Some(saved) = self.store.save_page(asked, address.script_pubkey(), page).await?
            else {
                (after, has_changed) = (None, true);
                continue;
            };
            (after, has_changed) = (saved.unread_after, has_changed || saved.has_changed);
            if after.is_none() {
                return Ok(has_changed);
            }
            if pages % BATCH == 0 {
                tracing::info!("btc: read {pages} pages of the history of address {slot}");
            }
        }
        Err(self.node.blame(&format!("has over {MAX_PAGES} new pages of one address's history")))
    }

    /// Learns the latest block. If the stored tip is still in the chain, so is every stored
    /// transaction, and no address has to be read again.
    pub async fn follow_chain(self) -> Result<Tip> {
        let known = self.store.tip().await?;
        let hash = self.node.tip_hash().await?;
        if let Some(tip) = known.filter(|tip| tip.hash == hash) {
            return Ok(tip);
        }
        let tip = Tip { height: self.node.tip_height().await?, hash };
        let undone = match known {
            Some(old) if !self.is_in_chain(old, tip).await? => Some(self.undone(old, tip).await?),
            _ => None,
        };
        self.store.move_tip(known, tip, undone).await?;
        Ok(tip)
    }

    /// The addresses that appear in blocks which a reorganisation may have undone.
    async fn undone(self, old: Tip, tip: Tip) -> Result<Vec<Slot>> {
        let mut blocks = BTreeMap::<_, Vec<Slot>>::new();
        for (slot, height, hash) in self.store.activity(|it| Vec::from_iter(it.blocks())).await? {
            blocks.entry((height, hash)).or_default().push(slot);
        }
        let steady = old.height.saturating_sub(self.account.network.final_depth());
        let mut undone = Vec::new();
        for ((height, hash), slots) in blocks.into_iter().rev() {
            if height <= steady && self.is_in_chain(Tip { height, hash }, tip).await? {
                break;
            }
            undone.extend(slots);
        }
        Ok(undone)
    }

    async fn is_in_chain(self, block: Tip, tip: Tip) -> Result<bool> {
        Ok(block.height <= tip.height
            && self.node.block_hash(block.height).await? == Some(block.hash))
    }
}
