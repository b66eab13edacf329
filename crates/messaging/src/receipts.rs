//! Receipts that could not go at once. They wait on disk, and all for one peer go as one.

use sovr_core::{Address, DAY_MS, MINUTE_MS, Result};
use sovr_home::store::StoreResult;

use crate::Mailbox;
use crate::envelope::{Body, Outgoing, Receipt};
use crate::message::LIFETIME_MS;
use crate::message::WINDOW;
use crate::relays::{Rank, Turn};
use crate::sending::{LEASE_MS, RESEND_BATCH, back_off};
use crate::store::{Owed, Peer, StoreTx};

/// Keeps a receipt well under what relays accept.
pub(crate) const IDS_PER_RECEIPT: usize = 500;

impl Mailbox {
    /// Leases up to `limit` receipts that are due.
    pub(crate) fn take_due_receipts(&self, limit: usize) -> Result<Vec<(Outgoing, Turn)>> {
        if self.read(|tx| tx.owed_due(1))?.is_empty() {
            return Ok(Vec::new());
        }
        self.gate.ensure_not_frozen()?;
        let allowlist_only = self.gate.policy()?.messaging.allowlist_only;
        self.write_unsynced(|tx| {
            let mut due = Vec::new();
            for row in tx.owed_due(limit)? {
                let peer = tx.peer(row)?;
                let Some(Owed { mut receipt, since, .. }) = tx.owed(&peer)? else { continue };
                tx.set_owed_due(&peer, tx.now + LEASE_MS)?;
                receipt.stored.truncate(IDS_PER_RECEIPT);
                receipt.expected = peer.expected;
                let outgoing = tx.receipt_for(&peer, receipt, allowlist_only);
                // Strangers must not use up what a relay allows before contacts are answered.
                let order = if outgoing.may_dial { since } else { since + DAY_MS };
                due.push((outgoing, Turn::new(Rank::Receipt, order).to(peer.row)));
            }
            Ok(due)
        })
    }

    /// Keeps a receipt that no relay took. Without `retry_ms` that was a failure, and after a day
    /// of those it is given up.
    pub(crate) fn keep_receipt(
        &self,
        to: &Address,
        receipt: Receipt,
        retry_ms: Option<i64>,
    ) -> Result<()> {
        self.write_unsynced(|tx| {
            let Some(peer) = tx.peer_at(to)? else { return Ok(()) };
            let mut owed = tx.owed_with(&peer, receipt)?;
            if retry_ms.is_none() && tx.now - owed.since > LIFETIME_MS {
                return tx.remove_owed(&peer);
            }
            owed.failures = owed.failures.saturating_add(retry_ms.is_none().into());
            tx.save_owed(&peer, &owed)?;
            let pause = retry_ms.unwrap_or_else(|| back_off(500, owed.failures, MINUTE_MS));
            tx.set_owed_due(&peer, tx.now + pause)
        })
    }

    /// A relay has taken this part of what was owed.
    pub(crate) fn settle_receipt(&self, to: &Address, sent: &Receipt) -> Result<()> {
        self.write_unsynced(|tx| {
            let Some(peer) = tx.peer_at(to)? else { return Ok(()) };
            let Some(Owed { mut receipt, .. }) = tx.owed(&peer)? else { return Ok(()) };
            receipt.stored.retain(|id| !sent.stored.contains(id));
            receipt.unreadable.retain(|number| !sent.unreadable.contains(number));
            tx.remove_owed(&peer)?;
            tx.owe(&peer, receipt)
        })
    }
}

impl StoreTx<'_> {
    pub(crate) fn receipt_for(
        &self,
        peer: &Peer,
        receipt: Receipt,
        allowlist_only: bool,
    ) -> Outgoing {
        Outgoing {
            to: peer.card.clone(),
            may_dial: peer.may_dial(allowlist_only),
            expires: self.now + LIFETIME_MS,
            body: Body::Receipt(receipt),
        }
    }

    pub(crate) fn owe(&self, peer: &Peer, receipt: Receipt) -> StoreResult<()> {
        if receipt.stored.is_empty() && receipt.unreadable.is_empty() {
            return Ok(());
        }
        self.save_owed(peer, &self.owed_with(peer, receipt)?)
    }

    /// For a peer whose relays may be dialled from now on: what went only to ours goes again.
    pub(crate) fn catch_up(&self, peer: &Peer) -> StoreResult<()> {
        if peer.card.relays().is_empty() {
            return Ok(());
        }
        self.make_due(peer, RESEND_BATCH)?;
        self.owe(peer, Receipt { stored: self.newest_ids_from(peer, WINDOW)?, ..<_>::default() })
    }

    fn owed_with(&self, peer: &Peer, more: Receipt) -> StoreResult<Owed> {
        let mut owed = self.owed(peer)?.unwrap_or(Owed { since: self.now, ..Owed::default() });
        merge(&mut owed.receipt.stored, more.stored, WINDOW as usize);
        merge(&mut owed.receipt.unreadable, more.unreadable, IDS_PER_RECEIPT);
        Ok(owed)
    }
}

/// What is dropped past `most` is asked for again by a resend.
fn merge<T: Ord>(all: &mut Vec<T>, more: Vec<T>, most: usize) {
    all.extend(more);
    all.sort_unstable();
    all.dedup();
    all.truncate(most);
}
