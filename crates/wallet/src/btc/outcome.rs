//! What became of a payment. "Failed" invites the payer to pay again, so it needs evidence that a
//! node cannot make up: a conflicting transaction that the coin's owner signed.

use std::collections::HashSet;

use bitcoin::{Address, OutPoint, Transaction, TxOut, Txid};
use sovr_core::Result;
use sovr_gate::Outcome;

use super::account::{Account, Slot};
use super::activity::Activity;
use super::node::{Status, Tip};
use super::round_cache::RoundCache;
use super::store::Store;
use super::sync::NodeView;
use super::watch::SyncScope;
use super::{inputs, witness};

/// Well past the 25 unconfirmed ancestors that nodes relay.
const MAX_ANCESTORS: usize = 100;
/// How many addresses one call searches for a conflict. The next call goes on from there.
const MAX_SEARCHED: usize = 8;

/// The node's answers that serve every payment of a round.
#[derive(Default)]
pub struct RoundAnswers {
    change: RoundCache<bool>,
    tip: RoundCache<Tip>,
}

/// Finds out from one node what became of one payment.
#[derive(Clone, Copy)]
pub struct OutcomeQuery<'a> {
    pub view: NodeView<'a>,
    pub round: &'a RoundAnswers,
    /// Oldest first.
    pub versions: &'a [Transaction],
    pub latest: &'a Transaction,
}

/// A mined transaction that spends one of a payment's coins.
struct Conflict {
    tx: Transaction,
    status: Status,
}

impl RoundAnswers {
    pub fn end(&self) {
        self.change.clear();
        self.tip.clear();
    }
}

/// An address whose history lists a transaction of ours.
pub async fn listing_of(account: &Account, store: &Store, tx: &Transaction) -> Result<Slot> {
    let change = account.address(Slot::CHANGE)?.script_pubkey();
    if tx.output.iter().any(|output| output.script_pubkey == change) {
        return Ok(Slot::CHANGE);
    }
    let owner = store.activity(|it| inputs(tx).find_map(|coin| it.owner(coin))).await?;
    Ok(owner.unwrap_or(Slot::CHANGE))
}

impl OutcomeQuery<'_> {
    pub async fn outcome(self) -> Result<Outcome> {
        let slot = listing_of(self.view.account, self.view.store, self.latest).await?;
        self.read(slot).await?;
        if let Some(outcome) = self.listed(slot).await? {
            return Ok(outcome);
        }
        self.view.scan_if_restored().await?;
        let tip = self.tip().await?;
        if self.read_spent_addresses(tip).await?
            && let Some(outcome) = self.listed(slot).await?
        {
            return Ok(outcome);
        }

        let mut conflicts = Vec::new();
        for version in self.versions {
            let Some(conflict) = self.conflict_with(version).await? else {
                return Ok(Outcome::Unseen);
            };
            conflicts.push(conflict);
        }
        Ok(match conflicts.iter().find(|conflict| self.is_a_version(&conflict.tx)) {
            Some(Conflict { tx, status }) => self.mined(tx.compute_txid(), *status, tip),
            None => Outcome::Failed {
                is_final: conflicts.iter().all(|it| self.is_final(it.status, tip)),
            },
        })
    }

    /// The outcome, if the node has a version. `fresh` is the address that would list the latest
    /// one, and has just been read.
    async fn listed(self, fresh: Slot) -> Result<Option<Outcome>> {
        let Self { view, latest, .. } = self;
        for version in self.versions {
            let txid = version.compute_txid();
            let in_block = |it: &Activity| it.status(txid).filter(|it| *it != Status::InMempool);
            if view.store.activity(in_block).await?.is_none() {
                continue;
            }
            let slot = listing_of(view.account, view.store, version).await?;
            if slot != fresh {
                view.read(slot).await?;
            }
            if let Some(status) = view.store.activity(in_block).await? {
                return Ok(Some(self.mined(txid, status, self.tip().await?)));
            }
        }
        let txid = latest.compute_txid();
        let status =
            match view.store.activity(|it| (it.is_truncated(fresh), it.status(txid))).await? {
                (true, _) => view.node.status(txid).await?,
                (false, status) => status,
            };
        Ok(status.map(|_| Outcome::Pending))
    }

    /// Reads, once for each block, the addresses where a conflict would show. Says whether it read
    /// any.
    async fn read_spent_addresses(self, tip: Tip) -> Result<bool> {
        let Self { view, .. } = self;
        let mut coins = Vec::new();
        for version in self.versions {
            coins.extend(self.with_missing_ancestors(version).await?.iter().flat_map(inputs));
        }
        let owners = |it: &Activity| coins.iter().filter_map(|coin| it.owner(*coin)).collect();
        let slots: HashSet<Slot> = view.store.activity(owners).await?;
        let watched = view.store.watched().await?;
        let (current, behind): (Vec<_>, Vec<_>) =
            watched.into_iter().partition(|it| it.checked_height == Some(tip.height));
        let has_unknown_coins = view.store.activity(|it| it.fee(self.latest).is_none()).await?;
        if has_unknown_coins && current.iter().all(|it| it.slot != Slot::RECEIVE) {
            return view.sync(SyncScope::Known).await.map(|_| true);
        }
        let due = behind.into_iter().map(|it| it.slot).filter(|slot| slots.contains(slot));
        let due: Vec<_> = due.take(MAX_SEARCHED).collect();
        view.read_all(due.clone()).await?;
        Ok(!due.is_empty())
    }

    /// The transaction that spent a coin of `version`, or of an ancestor that the node lacks too.
    async fn conflict_with(self, version: &Transaction) -> Result<Option<Conflict>> {
        let Self { view, .. } = self;
        for tx in self.with_missing_ancestors(version).await? {
            let txid = tx.compute_txid();
            let find = |activity: &Activity| {
                let spender = |coin| Some((activity.mined_spender(coin)?.txid, coin));
                inputs(&tx).filter_map(spender).find(|(conflict, _)| *conflict != txid)
            };
            let conflict = match view.store.activity(find).await? {
                Some((conflict, coin)) => {
                    let Some(status @ Status::Mined { .. }) = view.node.status(conflict).await?
                    else {
                        continue;
                    };
                    let fault = format!("says that {conflict} spent {coin}, without proof");
                    let proven = self.proven(conflict, coin, &[]).await?;
                    Some(Conflict { tx: proven.ok_or_else(|| view.node.blame(&fault))?, status })
                }
                None => self.conflict_with_deposit(txid).await?,
            };
            if conflict.is_some() {
                return Ok(conflict);
            }
        }
        Ok(None)
    }

    /// After a reorganisation, whoever paid us may have spent the same coins again.
    async fn conflict_with_deposit(self, txid: Txid) -> Result<Option<Conflict>> {
        let Self { view, .. } = self;
        let payers = |activity: &Activity| {
            let deposit = activity.get(txid).filter(|it| !activity.is_outgoing(&it.tx))?;
            Some(Vec::from_iter(inputs(&deposit.tx).zip(deposit.spent.clone())))
        };
        let payers = view.store.activity(payers).await?.unwrap_or_default();
        for (coin, output) in payers.into_iter().take(MAX_SEARCHED) {
            let script = output.map(|it| it.script_pubkey);
            let network = view.account.network.params;
            let Some(address) = script.and_then(|it| Address::from_script(&it, network).ok())
            else {
                continue;
            };
            let mut history = view.node.page(&address, None).await?.summaries;
            history.retain(|it| it.txid != txid && inputs(&it.tx).any(|spent| spent == coin));
            if let Some(conflict) = history.pop().filter(|it| it.status != Status::InMempool)
                && let Some(tx) = self.proven(conflict.txid, coin, &conflict.spent).await?
            {
                return Ok(Some(Conflict { tx, status: conflict.status }));
            }
        }
        Ok(None)
    }

    /// The conflicting transaction, if it carries the signature of the coin's owner. `claimed` is
    /// what the node says that it spends.
    async fn proven(
        self,
        conflict: Txid,
        coin: OutPoint,
        claimed: &[Option<TxOut>],
    ) -> Result<Option<Transaction>> {
        let Self { view, .. } = self;
        let parent = match view.store.transaction(coin.txid).await? {
            None => view.fetch(coin.txid).await?,
            saved => saved,
        };
        let output = parent.and_then(|tx| tx.output.into_iter().nth(coin.vout as usize));
        Ok(view.fetch(conflict).await?.filter(|tx| {
            let input = inputs(tx).position(|spent| spent == coin);
            let Some((at, output)) = input.zip(output) else { return false };
            let claim = |index: usize| claimed.get(index).cloned().flatten().unwrap_or(TxOut::NULL);
            let mut spent: Vec<_> = (0..tx.input.len()).map(claim).collect();
            spent[at] = output;
            witness::is_signed(tx, at, &spent)
        }))
    }

    /// A transaction, and then those of its ancestors that the node lacks.
    async fn with_missing_ancestors(self, tx: &Transaction) -> Result<Vec<Transaction>> {
        let (store, mut found, mut visited) = (self.view.store, vec![tx.clone()], HashSet::new());
        for next in 0..MAX_ANCESTORS {
            let Some(child) = found.get(next) else { break };
            let mut parents: Vec<_> = inputs(child).map(|coin| coin.txid).collect();
            parents.retain(|txid| visited.insert(*txid));
            store.activity(|it| parents.retain(|txid| it.status(*txid).is_none())).await?;
            for txid in parents {
                found.extend(store.transaction(txid).await?);
            }
        }
        Ok(found)
    }

    /// Whether it is this payment at another fee, which a ledger restored from a backup may lack.
    fn is_a_version(self, conflict: &Transaction) -> bool {
        let payment = self.versions.first().and_then(|first| first.output.first());
        let spent: HashSet<_> = inputs(conflict).collect();
        conflict.output.first() == payment
            && self.versions.iter().all(|tx| inputs(tx).any(|coin| spent.contains(&coin)))
    }

    fn mined(self, txid: Txid, status: Status, tip: Tip) -> Outcome {
        Outcome::Mined { txid: txid.to_string(), is_final: self.is_final(status, tip) }
    }

    fn is_final(self, status: Status, tip: Tip) -> bool {
        status.confirmations(tip.height) >= self.view.account.network.final_depth()
    }

    async fn read(self, slot: Slot) -> Result<bool> {
        if slot != Slot::CHANGE {
            return self.view.read(slot).await;
        }
        self.round.change.get(self.latest.compute_txid(), self.view.read(slot)).await
    }

    async fn tip(self) -> Result<Tip> {
        self.round.tip.get(self.latest.compute_txid(), self.view.follow_chain()).await
    }
}
