//! Which addresses to ask about. One that is empty and expects nothing goes to rest, and those at
//! rest take turns, so the cost of a balance does not grow with the invoices ever made.

use std::collections::{BTreeSet, HashMap, HashSet};

use bdk_wallet::KeychainKind;
use bitcoin::{Address, CompressedPublicKey, ScriptBuf, Transaction};
use sovr_core::Result;
use sovr_home::clock;

use super::account::Slot;
use super::node::Unspent;
use super::sync::{View, by_script};

const TURNS_PER_SYNC: usize = 4;

impl View<'_> {
    /// Every address that is likely to hold coins, and a few of those at rest.
    pub async fn due(self) -> Result<Vec<(Slot, Address)>> {
        self.scan_if_restored().await?;
        self.addresses(self.store.due(TURNS_PER_SYNC).await?)
    }

    /// Every address that is awake, and the latest `at_rest` of those that were emptied.
    pub async fn with_history(self, at_rest: usize) -> Result<Vec<(Slot, Address)>> {
        self.scan_if_restored().await?;
        self.addresses(self.store.with_history(at_rest).await?)
    }

    /// For telling our own outputs from others'. It asks nothing of the node.
    pub async fn every_script(self) -> Result<HashMap<ScriptBuf, Slot>> {
        self.scan_if_restored().await?;
        Ok(by_script(&self.addresses(self.store.every_slot().await?)?))
    }

    /// An address stays awake while a payment from it is unresolved: its coins may come back.
    pub async fn note_activity(
        self,
        asked: &[(Slot, Address)],
        lists: &[Vec<Unspent>],
        in_flight: &[Transaction],
    ) -> Result<()> {
        let inputs = in_flight.iter().flat_map(|tx| &tx.input);
        let keys = inputs.filter_map(|i| CompressedPublicKey::from_slice(i.witness.nth(1)?).ok());
        let spending: HashSet<_> = keys.map(|k| ScriptBuf::new_p2wpkh(&k.wpubkey_hash())).collect();
        let activity = asked.iter().zip(lists).map(|((slot, address), coins)| {
            (*slot, !coins.is_empty() || spending.contains(&address.script_pubkey()))
        });
        let activity = activity.filter(|(slot, _)| !Slot::FIXED.contains(slot)).collect();
        self.store.note_activity(activity, clock::now().wall).await
    }

    pub fn addresses(self, slots: impl IntoIterator<Item = Slot>) -> Result<Vec<(Slot, Address)>> {
        let slots: BTreeSet<_> = slots.into_iter().collect();
        slots.into_iter().map(|slot| Ok((slot, self.account.address(slot)?))).collect()
    }

    pub async fn scan_if_restored(self) -> Result<()> {
        let scan = async {
            self.scan(KeychainKind::External).await?;
            self.scan(KeychainKind::Internal).await
        };
        self.store.scan_if_restored(scan).await
    }
}
