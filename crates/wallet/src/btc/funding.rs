//! Gathers the coins and the fee rate for a new payment, and finds earlier ones after a restore.

use bitcoin::{Transaction, TxOut};
use sovr_core::Result;
use sovr_gate::Found;

use super::account::Slot;
use super::activity::Activity;
use super::coins::Coins;
use super::node::Status;
use super::selection::Selection;
use super::sync::{NodeView, Synced};
use super::watch::SyncScope;

/// How many of a payment's addresses are read again. If those are unchanged, the store is trusted
/// for the rest.
const SAMPLED: usize = 2;

impl NodeView<'_> {
    /// `choose` gets the coins and the going rate.
    pub async fn select(
        self,
        in_flight: &[Transaction],
        mut scope: SyncScope,
        choose: impl Fn(&Coins, u64) -> Result<Selection>,
    ) -> Result<Selection> {
        let (Synced { mut tip, mut fresh }, rate) =
            tokio::try_join!(self.sync(scope), self.fee_rate())?;
        let mut sampled = SAMPLED;
        loop {
            let selection = match choose(&self.coins(in_flight, tip.height).await?, rate) {
                Ok(selection) => selection,
                Err(error) if scope != SyncScope::Known => return Err(error),
                Err(_) => {
                    scope = SyncScope::Expected;
                    let synced = self.sync(scope).await?;
                    tip = synced.tip;
                    fresh.extend(synced.fresh);
                    continue;
                }
            };
            // Another wallet with the same recovery phrase may have spent some. If it has, all are
            // read.
            let slots = selection.inputs.iter().map(|coin| coin.slot);
            let unread: Vec<Slot> = slots.filter(|it| fresh.insert(*it)).take(sampled).collect();
            if !self.read_all(unread).await? {
                return Ok(selection);
            }
            sampled = usize::MAX;
        }
    }

    /// Our own transactions that make this payment, or a larger one to its address.
    pub async fn payments_of(self, payment: &TxOut) -> Result<Vec<Found>> {
        self.sync(SyncScope::Known).await?;
        let pays =
            |out: &TxOut| out.script_pubkey == payment.script_pubkey && out.value >= payment.value;
        let find = |activity: &Activity| {
            let mut all = activity.oldest_first();
            all.retain(|(it, _)| it.tx.output.iter().any(pays) && activity.is_outgoing(&it.tx));
            let found = all.into_iter().map(|(known, status)| Found {
                txid: known.txid.to_string(),
                fee: sovr_core::Amount::from(activity.fee(&known.tx).unwrap_or_default().to_sat()),
                is_mined: status != Status::InMempool,
            });
            found.collect()
        };
        self.store.activity(find).await
    }
}
