//! What became of a transfer. A node that has no receipt proves nothing by that.

use alloy_primitives::B256;
use sovr_core::Result;
use sovr_evm::{Receipt, Tag, if_kept};
use sovr_gate::Outcome;

use super::UsdcWallet;
use super::call::{Call, Versions};
use super::logs::{Event, Goal, Quota, Span};

/// The mined transaction that has a payment's nonce.
struct NonceUser {
    hash: B256,
    block: u64,
    /// Whether it paid the payee, or was a version that cancels.
    succeeded: bool,
}

impl UsdcWallet {
    pub(super) async fn transfer_outcome(&self, versions: &Versions) -> Result<Outcome> {
        let (rpc, latest) = (&self.token.rpc, versions.latest());
        let mut used = self.by_receipt(versions, latest.hash).await?;
        if used.is_none() && rpc.nonce(self.me()?, Tag::Latest).await? <= versions.nonce {
            self.cache().used_by.remove(&versions.nonce);
            let is_known = rpc.knows(latest.hash).await?;
            return Ok(if is_known { Outcome::Pending } else { Outcome::Unseen });
        }
        // The latest too, which may have been mined just now.
        for version in versions.all.iter().rev() {
            if used.is_none() {
                used = self.by_receipt(versions, version.hash).await?;
            }
        }
        if used.is_none() {
            used = self.by_block(versions).await?;
        }
        let NonceUser { hash, block, succeeded } = match used {
            Some(used) => used,
            None => match self.by_logs(versions).await? {
                Ok(used) => used,
                Err(forgotten) => return Ok(forgotten),
            },
        };
        let is_final = block <= rpc.final_block().await?.height();
        Ok(match succeeded {
            true => Outcome::Mined { txid: hash.to_string(), is_final },
            false => Outcome::Failed { is_final },
        })
    }

    async fn by_receipt(&self, versions: &Versions, hash: B256) -> Result<Option<NonceUser>> {
        let receipt = if_kept(self.token.rpc.receipt(hash).await)?.flatten();
        let cancels = versions.find(hash).is_some_and(|sent| sent.call.is_none());
        let me = self.me()?;
        // A token may answer a refusal with `false`, which is a success to the chain.
        let pays = |receipt: &Receipt| {
            let mut events =
                receipt.logs.iter().filter_map(|log| Event::read(log, self.token.address));
            receipt.succeeded() && events.any(|event| event.from == me)
        };
        let Some(receipt) = receipt else { return Ok(None) };
        let succeeded = cancels || pays(&receipt);
        Ok(Some(NonceUser { hash, block: receipt.block_number.to(), succeeded }))
    }

    /// Finds the block that used the nonce, which takes a node that still has that state.
    async fn by_block(&self, versions: &Versions) -> Result<Option<NonceUser>> {
        let (me, rpc) = (self.me()?, &self.token.rpc);
        let found = rpc.block_using(me, versions.nonce, rpc.block_number().await?).await?;
        let Some(block) = found else { return Ok(None) };
        let mut listed = rpc.transactions_in(block.into()).await?.into_iter();
        let Some(mined) = listed.find(|it| it.has_nonce(me, versions.nonce)) else {
            return Ok(None);
        };
        let (hash, call) = (mined.hash, Call::read(&mined.input));
        if (mined.to, call) != (Some(self.token.address), Some(versions.call)) {
            return Ok(Some(NonceUser { hash, block, succeeded: versions.find(hash).is_some() }));
        }
        // It would pay the same, so only its revert would be a failure.
        if let Some(used) = self.by_receipt(versions, hash).await? {
            return Ok(Some(used));
        }
        let events = self.transfers_in(me, Span { first: block, last: block }, false).await;
        let has_paid = if_kept(events)?.is_some_and(|all| all.iter().any(|it| it.txid == hash));
        Ok(has_paid.then_some(NonceUser { hash, block, succeeded: true }))
    }

    /// The last place to look. It gives the outcome if the payment is not there either.
    async fn by_logs(&self, versions: &Versions) -> Result<Result<NonceUser, Outcome>> {
        let (me, rpc, mut quota) = (self.me()?, &self.token.rpc, Quota::between_calls());
        let progress = self.catch_up(Goal::ALL, &mut quota).await?;
        let mut alike = self.store.paying(versions.call.to, versions.call.amount).await?;
        alike.retain(|event| event.from == me);
        let is_version = |event: &Event| versions.find(event.txid).is_some();
        if !alike.iter().any(is_version) {
            self.complete(alike.iter_mut().rev().collect(), true, &mut quota).await?;
        }
        for event in &alike {
            let in_its_place = event.origin.filter(|it| it.nonce == Some(versions.nonce));
            if is_version(event) || in_its_place.is_some() {
                let succeeded = in_its_place.is_none_or(|it| it.invoice == versions.call.invoice);
                return Ok(Ok(NonceUser { hash: event.txid, block: event.block, succeeded }));
            }
        }
        let used_by = *self.cache().used_by.entry(versions.nonce).or_insert(progress.tip());
        let settled = rpc.final_block().await?.height();
        let is_past = used_by <= settled
            || if_kept(rpc.nonce(me, settled.into()).await)? > Some(versions.nonce);
        Ok(Err(Outcome::Forgotten { is_final: is_past && !progress.can_go_on() }))
    }
}
