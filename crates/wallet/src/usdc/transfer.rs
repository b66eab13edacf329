//! A transfer that this wallet sends to the chain itself, and pays the gas for.

use alloy_primitives::U256;
use sovr_core::{Amount, Chain, Code, Error, Result};
use sovr_evm::{Failure, Tag, Transaction};
use sovr_gate::{Draft, Replacement, Signed, SpendPermit, Transfer, Urgency};
use sovr_keys::Keys;

use super::call::{Call, Sent, Versions, as_fee};
use super::fees::Market;
use super::{Funds, KEY_PATH, UsdcWallet};

pub struct TransferDraft {
    keys: Keys,
    transfer: Transfer,
    cancels: bool,
    transaction: Transaction,
}

impl UsdcWallet {
    pub(super) async fn build(&self, transfer: &Transfer, funds: Funds) -> Result<TransferDraft> {
        let (me, rpc) = (self.me()?, &self.token.rpc);
        self.ensure_covered(transfer.amount, funds.free)?;
        let market = self.market().await?;
        let nonce = self.free_nonce(&funds, market).await?;
        let data = Call::of(transfer)?.data();
        let estimate = rpc.estimate_gas(me, self.token.address, &data).await?;
        let transaction = Transaction {
            chain_id: self.settings.chain_id,
            nonce,
            fees: market.usual,
            // It costs this much more if the payee's balance is emptied meanwhile.
            gas: estimate.saturating_add(25_000),
            to: self.token.address,
            value: U256::ZERO,
            data,
        };
        self.ensure_gas(&transaction, &funds.unmined).await?;
        let (keys, transfer) = (self.keys.clone(), transfer.clone());
        Ok(TransferDraft { keys, transfer, cancels: false, transaction })
    }

    /// A cancellation is an empty transaction to ourselves, which uses up the payment's nonce.
    pub(super) async fn rebuild(&self, wanted: Replacement<'_>) -> Result<Option<TransferDraft>> {
        let Replacement { transfer, versions, in_flight, cancels, urgency, fee_limit } = wanted;
        let (me, rpc, versions) = (self.me()?, &self.token.rpc, Versions::read(versions)?);
        let (call, first) = (Call::of(transfer)?, &versions.all[0].transaction);
        if (&transfer.network, self.settings.chain_id, call.to, call.amount)
            != (&self.settings.network, first.chain_id, versions.call.to, versions.call.amount)
        {
            return Err(Error::corrupt(
                "The ledger's line for this payment differs from what was signed.",
                "Run `sovr doctor`.",
            ));
        }
        let market = self.market().await?;
        let present = versions.latest().transaction.fees;
        if !market.calls_for_more(present, urgency) {
            return Ok(None);
        }
        let next_nonce = rpc.nonce(me, Tag::Latest).await?;
        if next_nonce > versions.nonce {
            let mined = Error::invalid(
                "A block has this payment, or another transaction in its place.",
                "Nothing was signed. `sovr payment list` shows how it ended.",
            );
            return if urgency == Urgency::Owner { Err(mined) } else { Ok(None) };
        }
        let mut transaction = first.clone();
        if cancels {
            (transaction.to, transaction.data) = (me, Default::default());
            transaction.gas = rpc.estimate_gas(me, me, &transaction.data).await?;
        }
        let ceiling = u128::from(fee_limit.0) / u128::from(transaction.gas.max(1));
        transaction.fees = market.replacing(present, ceiling);
        // Those after it cannot be mined first, so their gas can wait.
        let mut earlier = super::transactions(in_flight)?;
        earlier.retain(|sent| (next_nonce..versions.nonce).contains(&sent.nonce()));
        self.ensure_gas(&transaction, &earlier).await?;
        let (keys, transfer) = (self.keys.clone(), transfer.clone());
        Ok(Some(TransferDraft { keys, transfer, cancels, transaction }))
    }

    pub(super) async fn submit(&self, signed: &Signed) -> Result<()> {
        match self.token.rpc.send(&signed.bytes.clone().into()).await {
            Err(Failure::Refused(refusal)) if refusal.said.contains("already known") => {}
            sent => sent?,
        }
        self.notes().taken.insert(signed.txid.clone());
        Ok(())
    }

    /// The first nonce that nothing has, provided that all before it can be mined.
    async fn free_nonce(&self, funds: &Funds, market: Market) -> Result<u64> {
        let (me, rpc) = (self.me()?, &self.token.rpc);
        let ours = |nonce| funds.unmined.iter().find(|sent| sent.nonce() == nonce);
        let pending = rpc.nonce(me, Tag::Pending).await?.max(funds.next_nonce);
        let nonce = (pending..u64::MAX).find(|nonce| ours(*nonce).is_none()).unwrap_or(u64::MAX);
        for sent in funds.unmined.iter().filter(|sent| sent.nonce() < nonce) {
            let txid = sent.hash.to_string();
            if market.has_passed(sent.transaction.fees) {
                return Err(held_up(&format!("Payment {txid} offers less than the base fee")));
            }
            // The node's count proves that it has this nonce, but not in which version.
            let was_taken = sent.nonce() < pending && self.notes().taken.contains(&txid);
            if !was_taken && !rpc.knows(sent.hash).await? {
                return Err(held_up(&format!("The node lacks payment {txid}")));
            }
            self.notes().taken.insert(txid);
        }
        // Sent before a restore, or by another wallet with the same key.
        if let Some(foreign) = (funds.next_nonce..pending).rfind(|nonce| ours(*nonce).is_none()) {
            let coming = rpc.transactions_in(Tag::Pending).await?;
            if !coming.iter().any(|it| it.has_place(me, foreign))
                && rpc.nonce(me, Tag::Latest).await? <= foreign
            {
                return Err(unknown_waits(foreign));
            }
        }
        Ok(nonce)
    }

    async fn ensure_gas(&self, transaction: &Transaction, beside: &[Sent]) -> Result<()> {
        let (me, others) = (self.me()?, beside.iter().map(|sent| sent.transaction.fee_limit()));
        let needed = others.fold(transaction.fee_limit(), u128::saturating_add);
        let held = self.token.rpc.balance(me).await?;
        if held >= needed {
            return Ok(());
        }
        let [held, needed] = [held, needed].map(|wei| Chain::Usdc.fee_unit().label(as_fee(wei)));
        let message = format!("Gas needs up to {needed}, but the wallet holds {held}.");
        let hint = format!("Have ETH sent to {me} on {}.", self.settings.network.name);
        Err(Error::new(Code::InsufficientFunds, message, hint))
    }
}

impl Draft for TransferDraft {
    fn fee(&self) -> Amount {
        as_fee(self.transaction.fee_limit())
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
        if (permit.transfer(), permit.cancels()) != (&self.transfer, self.cancels)
            || u128::from(permit.fee().0) != self.transaction.fee_limit()
        {
            return Err(Error::internal("a permit is for another transaction"));
        }
        let signed = self.transaction.sign(&self.keys.signing_key(KEY_PATH)?);
        Ok(Signed { txid: signed.hash().to_string(), bytes: signed.raw.into() })
    }
}

pub(super) fn unknown_waits(nonce: u64) -> Error {
    Error::unavailable(
        format!("A transaction of this wallet that the ledger lacks waits at nonce {nonce}."),
        "Nothing was signed. Try again once it is mined, or the node has dropped it.",
    )
}

fn held_up(cause: &str) -> Error {
    Error::unavailable(
        format!("{cause}, and no later one can be mined before it."),
        "Nothing was signed. sovr_policy_status shows why it waits. The owner can end that with \
         `sovr payment bump` or `sovr payment cancel`.",
    )
}
