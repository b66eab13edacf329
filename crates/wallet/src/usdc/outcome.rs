//! What became of a transfer. A node that has no receipt proves nothing by that.

use alloy_primitives::B256;
use sovr_core::Result;
use sovr_evm::{Receipt, Tag, if_kept};
use sovr_gate::Outcome;

use super::UsdcWallet;
use super::call::{Call, Versions};
use super::logs::{Effort, Goal, Moved, Span};

/// The mined transaction that has a payment's nonce.
struct Winner {
    hash: B256,
    block: u64,
    /// Whether it paid the payee, or was a version that cancels.
    did_its_job: bool,
}

impl UsdcWallet {
    pub(super) async fn fate(&self, versions: &Versions) -> Result<Outcome> {
        let (rpc, latest) = (&self.token.rpc, versions.latest());
        let mut winner = self.by_receipt(versions, latest.hash).await?;
        if winner.is_none() && rpc.nonce(self.me()?, Tag::Latest).await? <= versions.nonce {
            self.notes().used_by.remove(&versions.nonce);
            let is_known = rpc.knows(latest.hash).await?;
            return Ok(if is_known { Outcome::Pending } else { Outcome::Unseen });
        }
        // The latest too, which may have been mined just now.
        for version in versions.all.iter().rev() {
            if winner.is_none() {
                winner = self.by_receipt(versions, version.hash).await?;
            }
        }
        if winner.is_none() {
            winner = self.by_block(versions).await?;
        }
        let Winner { hash, block, did_its_job } = match winner {
            Some(winner) => winner,
            None => match self.by_logs(versions).await? {
                Ok(winner) => winner,
                Err(forgotten) => return Ok(forgotten),
            },
        };
        let is_final = block <= rpc.final_block().await?.height();
        Ok(match did_its_job {
            true => Outcome::Mined { txid: hash.to_string(), is_final },
            false => Outcome::Failed { is_final },
        })
    }

    async fn by_receipt(&self, versions: &Versions, hash: B256) -> Result<Option<Winner>> {
        let receipt = if_kept(self.token.rpc.receipt(hash).await)?.flatten();
        let cancels = versions.find(hash).is_some_and(|sent| sent.call.is_none());
        let me = self.me()?;
        // A token may answer a refusal with `false`, which is a success to the chain.
        let pays = |receipt: &Receipt| {
            let mut moves =
                receipt.logs.iter().filter_map(|log| Moved::read(log, self.token.address));
            receipt.succeeded() && moves.any(|moved| moved.from == me)
        };
        Ok(receipt.map(|it| Winner {
            hash,
            block: it.block_number.to(),
            did_its_job: cancels || pays(&it),
        }))
    }

    /// Finds the block that used the nonce, which takes a node that still has that state.
    async fn by_block(&self, versions: &Versions) -> Result<Option<Winner>> {
        let (me, rpc) = (self.me()?, &self.token.rpc);
        let found = rpc.block_using(me, versions.nonce, rpc.block_number().await?).await?;
        let Some(block) = found else { return Ok(None) };
        let mut listed = rpc.transactions_in(block.into()).await?.into_iter();
        let Some(mined) = listed.find(|it| it.has_place(me, versions.nonce)) else {
            return Ok(None);
        };
        let (hash, call) = (mined.hash, Call::read(&mined.input));
        if (mined.to, call) != (Some(self.token.address), Some(versions.call)) {
            return Ok(Some(Winner { hash, block, did_its_job: versions.find(hash).is_some() }));
        }
        // It would pay the same, so only its revert would be a failure.
        if let Some(winner) = self.by_receipt(versions, hash).await? {
            return Ok(Some(winner));
        }
        let moves = self.transfers_in(me, Span { first: block, last: block }, false).await;
        let has_paid = if_kept(moves)?.is_some_and(|all| all.iter().any(|it| it.txid == hash));
        Ok(has_paid.then_some(Winner { hash, block, did_its_job: true }))
    }

    /// The last place to look. It gives the outcome if the payment is not there either.
    async fn by_logs(&self, versions: &Versions) -> Result<Result<Winner, Outcome>> {
        let (me, rpc, mut effort) = (self.me()?, &self.token.rpc, Effort::between_calls());
        let progress = self.catch_up(Goal::ALL, &mut effort).await?;
        let mut alike = self.store.paying(versions.call.to, versions.call.amount).await?;
        alike.retain(|moved| moved.from == me);
        let is_version = |moved: &Moved| versions.find(moved.txid).is_some();
        if !alike.iter().any(is_version) {
            self.complete(alike.iter_mut().rev().collect(), true, &mut effort).await?;
        }
        for moved in &alike {
            let in_its_place = moved.origin.filter(|it| it.nonce == Some(versions.nonce));
            if is_version(moved) || in_its_place.is_some() {
                let did_its_job = in_its_place.is_none_or(|it| it.invoice == versions.call.invoice);
                return Ok(Ok(Winner { hash: moved.txid, block: moved.block, did_its_job }));
            }
        }
        let used_by = *self.notes().used_by.entry(versions.nonce).or_insert(progress.tip());
        let settled = rpc.final_block().await?.height();
        let is_past = used_by <= settled
            || if_kept(rpc.nonce(me, settled.into()).await)? > Some(versions.nonce);
        Ok(Err(Outcome::Forgotten { is_final: is_past && !progress.can_go_on() }))
    }
}
