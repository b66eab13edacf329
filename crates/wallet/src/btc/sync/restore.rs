//! After a restore, finds the addresses that this phrase has used, here or in another wallet.

use bdk_wallet::KeychainKind;
use sovr_core::Result;
use sovr_home::hooks;

use super::{BATCH, NodeView};
use crate::btc::account::Slot;
use crate::btc::activity::Activity;
use crate::btc::store::Scan;
use crate::btc::watch::ACTIVE_AFTER_EXPIRY_MS;
use crate::invoices::MAX_LIFETIME_MS;
use crate::restored::restored_at;

const SCAN_GAP: u32 = 250;
pub const MAX_SCANNED: u32 = 20_000;
/// The longest life of an invoice, with room for fast blocks.
const LONGEST_INVOICE_BLOCKS: u32 = 6_000;

impl NodeView<'_> {
    /// Runs for one caller at a time, until it succeeds.
    pub async fn scan_if_restored(self) -> Result<()> {
        let scan = || async {
            let Some(restored_at) = restored_at(self.dir)? else { return Ok(()) };
            self.scan(KeychainKind::External, restored_at).await?;
            self.scan(KeychainKind::Internal, restored_at).await
        };
        self.scanned.get_or_try_init(scan).await.copied()
    }

    async fn scan(self, keychain: KeychainKind, restored_at: i64) -> Result<()> {
        let mut scan = self.store.scan(keychain, restored_at).await?;
        let gap = hooks::addresses(SCAN_GAP);
        if scan.gap >= gap {
            return Ok(());
        }
        let tip = self.follow_chain().await?.height;
        let limit = MAX_SCANNED.saturating_add(self.store.last_used(keychain).await?);
        while scan.gap < gap {
            if scan.next >= limit {
                return Err(self.node.blame(&format!("shows use past {limit} addresses")));
            }
            let next = scan.next + (BATCH as u32).min(gap - scan.gap);
            let batch: Vec<_> = (scan.next..next).map(|index| Slot { keychain, index }).collect();
            self.read_all(batch.clone()).await?;
            let depth = |activity: &Activity, slot| {
                activity.statuses(slot).map(|status| status.confirmations(tip)).max()
            };
            let of_batch = |it: &Activity| batch.iter().map(|at| (*at, depth(it, *at))).collect();
            let depths: Vec<_> = self.store.activity(of_batch).await?;
            if keychain == KeychainKind::External {
                self.watch_older_invoices(&depths, restored_at).await?;
            }
            let last_used = depths.iter().rfind(|(_, depth)| depth.is_some());
            let gap_start = last_used.map_or(scan.next - scan.gap, |(slot, _)| slot.index + 1);
            scan = Scan { next, gap: next - gap_start };
            self.store.save_scan(keychain, restored_at, scan).await?;
            let kind = if keychain == KeychainKind::External { "receiving" } else { "change" };
            let left = gap - scan.gap;
            tracing::info!("btc: searched {next} {kind} addresses, at least {left} to go");
        }
        Ok(())
    }

    /// An unused address may belong to a forgotten invoice, unless a later one was paid long ago.
    /// `depths` has the confirmations of each address's first transaction.
    async fn watch_older_invoices(
        self,
        depths: &[(Slot, Option<u32>)],
        restored_at: i64,
    ) -> Result<()> {
        let unused = depths.iter().filter(|(_, depth)| depth.is_none()).map(|(slot, _)| *slot);
        let until = restored_at.saturating_add(MAX_LIFETIME_MS + ACTIVE_AFTER_EXPIRY_MS);
        self.store.activate_unused(unused.collect(), until).await?;
        match depths.iter().rfind(|(_, depth)| *depth > Some(LONGEST_INVOICE_BLOCKS)) {
            Some((slot, _)) => self.store.deactivate_below(slot.index).await,
            None => Ok(()),
        }
    }
}
