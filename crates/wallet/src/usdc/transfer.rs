//! A transfer that this wallet sends to the chain itself, and pays the gas for.

use sovr_core::{Amount, Code, Error, Result};
use sovr_evm::{Fees, SignableTransaction, Tag, TxEip1559, fee_limit};
use sovr_gate::{Replacement, Signed, SpendPermit, Transfer, Unsigned, Urgency};

use super::call::{Call, SignedTx, Versions};
use super::fees::FeeMarket;
use super::{Funds, UsdcWallet};
use crate::USDC;

pub struct TransferDraft {
    transfer: Transfer,
    cancels: bool,
    transaction: TxEip1559,
}

impl UsdcWallet {
    pub(super) async fn build(&self, transfer: &Transfer, funds: Funds) -> Result<TransferDraft> {
        let (me, rpc) = (self.me()?, &self.token.rpc);
        self.ensure_covered(transfer.amount, funds.free)?;
        let market = self.market().await?;
        let nonce = self.free_nonce(&funds, market).await?;
        let input = Call::of(transfer)?.data();
        let estimate = rpc.estimate_gas(me, self.token.address, &input).await?;
        let transaction = market.usual.on(TxEip1559 {
            chain_id: self.settings.chain_id,
            nonce,
            // It costs this much more if the payee's balance is emptied meanwhile.
            gas_limit: estimate.saturating_add(25_000),
            to: self.token.address.into(),
            input,
            ..TxEip1559::default()
        });
        self.ensure_gas(&transaction, &funds.unmined).await?;
        Ok(TransferDraft { transfer: transfer.clone(), cancels: false, transaction })
    }

    /// A cancellation is an empty transaction to ourselves, which uses up the payment's nonce.
    pub(super) async fn rebuild(&self, wanted: Replacement<'_>) -> Result<Option<TransferDraft>> {
        let Replacement { transfer, versions, in_flight, cancels, urgency, .. } = wanted;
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
        let present = Fees::of(&versions.latest().transaction);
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
            (transaction.to, transaction.input) = (me.into(), Default::default());
            transaction.gas_limit = rpc.estimate_gas(me, me, &transaction.input).await?;
        }
        let ceiling = wanted.fee_limit.0 / u128::from(transaction.gas_limit.max(1));
        let transaction = market.replacing(present, ceiling).on(transaction);
        // Those after it cannot be mined first, so their gas can wait.
        let mut earlier = super::transactions(in_flight)?;
        earlier.retain(|sent| (next_nonce..versions.nonce).contains(&sent.nonce()));
        self.ensure_gas(&transaction, &earlier).await?;
        Ok(Some(TransferDraft { transfer: transfer.clone(), cancels, transaction }))
    }

    /// The first nonce that nothing has, provided that all before it can be mined.
    async fn free_nonce(&self, funds: &Funds, market: FeeMarket) -> Result<u64> {
        let (me, rpc) = (self.me()?, &self.token.rpc);
        let ours = |nonce| funds.unmined.iter().find(|sent| sent.nonce() == nonce);
        let pending = rpc.nonce(me, Tag::Pending).await?.max(funds.next_nonce);
        let nonce = (pending..u64::MAX).find(|nonce| ours(*nonce).is_none()).unwrap_or(u64::MAX);
        for sent in funds.unmined.iter().filter(|sent| sent.nonce() < nonce) {
            let txid = sent.hash.to_string();
            if market.has_passed(Fees::of(&sent.transaction)) {
                return Err(held_up(&format!("Payment {txid} offers less than the base fee")));
            }
            // The node's count proves that it has this nonce, but not in which version.
            let was_taken = sent.nonce() < pending && self.cache().taken.contains(&txid);
            if !was_taken && !rpc.knows(sent.hash).await? {
                return Err(held_up(&format!("The node lacks payment {txid}")));
            }
            self.cache().taken.insert(txid);
        }
        // Sent before a restore, or by another wallet with the same key.
        if let Some(foreign) = (funds.next_nonce..pending).rfind(|nonce| ours(*nonce).is_none()) {
            let coming = rpc.transactions_in(Tag::Pending).await?;
            if !coming.iter().any(|it| it.has_nonce(me, foreign))
                && rpc.nonce(me, Tag::Latest).await? <= foreign
            {
                return Err(unknown_waits(foreign));
            }
        }
        Ok(nonce)
    }

    async fn ensure_gas(&self, transaction: &TxEip1559, beside: &[SignedTx]) -> Result<()> {
        let (me, others) = (self.me()?, beside.iter().map(|sent| fee_limit(&sent.transaction)));
        let needed = others.fold(fee_limit(transaction), u128::saturating_add);
        let held = self.token.rpc.balance(me).await?;
        if held >= needed {
            return Ok(());
        }
        let [held, needed] = [held, needed].map(|wei| USDC.fee_unit.label(Amount(wei)));
        let message = format!("Gas needs up to {needed}, but the wallet holds {held}.");
        let hint = format!("Have ETH sent to {me} on {}.", self.settings.network.name);
        Err(Error::new(Code::InsufficientFunds, message, hint))
    }
}

impl Unsigned for TransferDraft {
    fn fee(&self) -> Amount {
        Amount(fee_limit(&self.transaction))
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
        permit.ensure_covers(&self.transfer, self.fee(), self.cancels)?;
        let hash = self.transaction.signature_hash();
        let signature = permit.signer().secp256k1_key(&[])?.sign_recoverable(hash.0);
        Ok((&sovr_evm::Signed::new(self.transaction, &signature)?).into())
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
