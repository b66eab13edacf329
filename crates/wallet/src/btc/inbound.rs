//! What others have paid to the wallet's addresses.

use bitcoin::{Address, OutPoint, TxOut};
use sovr_core::{Amount, Result};

use super::account::Slot;
use super::activity::{Activity, KnownTx};
use super::coins::COINBASE_MATURITY;
use super::node::Status;
use super::sync::NodeView;
use super::watch::SyncScope;
use crate::{Filter, Gaps, Inbound, Received};

impl NodeView<'_> {
    pub async fn received(self, filter: Filter) -> Result<Received> {
        let tip = if let Filter::At(index) = filter {
            self.scan_if_restored().await?;
            let tip = self.follow_chain().await?;
            self.read(Slot::invoice(index)).await.map(|_| tip.height)?
        } else {
            self.sync(SyncScope::Expected).await?.tip.height
        };
        let is_wanted = |slot: Slot, output: &TxOut| match filter {
            Filter::At(index) => slot == Slot::invoice(index),
            Filter::For(amount) | Filter::After { amount, .. } => {
                amount == output.value.to_sat().into()
            }
        };
        let find = |activity: &Activity| {
            let mut payments = Vec::new();
            let all = match filter {
                Filter::At(index) => activity.oldest_first_at(Slot::invoice(index)),
                _ => activity.oldest_first(),
            };
            for (known, status) in all.into_iter().filter(|(it, _)| !activity.is_outgoing(&it.tx)) {
                for (vout, output) in (0..).zip(&known.tx.output) {
                    let owner = activity.owner(OutPoint::new(known.txid, vout));
                    if owner.is_some_and(|slot| is_wanted(slot, output)) {
                        let shared = self.describe(known, status, tip);
                        let amount = Amount::from(output.value.to_sat());
                        payments.push(Inbound { output: vout.into(), amount, ..shared });
                    }
                }
            }
            payments
        };
        let payments = self.store.activity(find).await?;
        Ok(Received { tip: tip.into(), payments, gaps: Gaps::default() })
    }

    /// What the outputs of one transaction have in common.
    fn describe(self, known: &KnownTx, status: Status, tip: u32) -> Inbound {
        let network = self.account.network.params;
        let payer = |coin: &TxOut| Address::from_script(&coin.script_pubkey, network).ok();
        let confirmations = status.confirmations(tip);
        Inbound {
            txid: known.txid.to_string(),
            from: known.spent.iter().flatten().filter_map(payer).map(|a| a.to_string()).collect(),
            height: status.height().map(u64::from),
            confirmations,
            ts: status.time(),
            locked: known.tx.is_coinbase() && confirmations < COINBASE_MATURITY,
            ..Inbound::default()
        }
    }
}
