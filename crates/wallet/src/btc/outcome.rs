//! What became of a payment. "Failed" invites the payer to pay again, so it needs evidence that a
//! node cannot make up: a rival transaction that our own key signed.

use std::collections::HashSet;

use bitcoin::sighash::SighashCache;
use bitcoin::{OutPoint, Transaction, TxOut, Txid};
use sovr_core::Result;
use sovr_gate::Outcome;

use super::node::Status;
use super::sync::View;
use super::witness;

/// Well past the 25 unconfirmed ancestors that nodes relay.
const MAX_ANCESTORS: usize = 100;

pub async fn of(view: View<'_>, tx: &Transaction) -> Result<Outcome> {
    Ok(match view.node.status(tx.compute_txid()).await? {
        Some(Status::Mined { .. }) => {
            Outcome::Mined { txid: tx.compute_txid().to_string(), is_final: true }
        }
        Some(Status::InMempool) => Outcome::Pending,
        None if is_displaced(view, tx).await? => Outcome::Failed { is_final: true },
        None => Outcome::Unseen,
    })
}

/// Whether a mined transaction took a coin of `tx`, or of an ancestor that the node lacks too.
async fn is_displaced(view: View<'_>, tx: &Transaction) -> Result<bool> {
    let ours = view.every_script().await?;
    let (mut unseen, mut visited) = (vec![tx.clone()], HashSet::new());
    for _ in 0..MAX_ANCESTORS {
        let Some(tx) = unseen.pop() else { break };
        let txid = tx.compute_txid();
        for input in &tx.input {
            let coin = input.previous_output;
            let Some(parent) = known(view, coin.txid).await? else { continue };
            let output = parent.output.get(coin.vout as usize);
            let Some(output) = output.filter(|o| ours.contains_key(&o.script_pubkey)) else {
                continue;
            };
            if let Some(rival) = view.node.confirmed_spender(coin).await?.filter(|id| *id != txid) {
                return confirm_rival(view, rival, coin, output).await.map(|()| true);
            }
            if visited.insert(coin.txid) && view.node.status(coin.txid).await?.is_none() {
                unseen.push(parent);
            }
        }
    }
    Ok(false)
}

/// From the store first, since the node has forgotten a parent that was displaced.
async fn known(view: View<'_>, txid: Txid) -> Result<Option<Transaction>> {
    match view.store.transactions(&[txid]).await?.remove(&txid) {
        Some(saved) => Ok(Some(saved)),
        None => view.fetch(txid).await,
    }
}

async fn confirm_rival(view: View<'_>, rival: Txid, coin: OutPoint, output: &TxOut) -> Result<()> {
    let secp = view.account.keys().secp();
    let proven = view.fetch(rival).await?.is_some_and(|tx| {
        let input = tx.input.iter().position(|input| input.previous_output == coin);
        input.is_some_and(|at| witness::is_signed(secp, &mut SighashCache::new(&tx), at, output))
    });
    if !proven {
        return Err(view.node.blame(&format!("says that {rival} spent {coin}, without proof")));
    }
    Ok(())
}
