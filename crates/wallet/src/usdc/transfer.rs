//! A transfer that this wallet sends to the chain itself, and pays the gas for.

use alloy_primitives::{Address, B256, U64, U256};
use alloy_sol_types::SolCall;
use sovr_core::{Amount, Chain, Code, Error, Result};
use sovr_evm::{Failure, Fees, Tag, Transaction};
use sovr_gate::{Draft, Outcome, Signed, SpendPermit, Transfer};
use sovr_keys::Keys;

use super::history::Moved;
use super::token::{self, transferCall};
use super::{KEY_PATH, UsdcWallet};

/// A transaction has lost its nonce only once another has held it for this many blocks.
const SETTLED_BLOCKS: u64 = 32;

/// One of ours, read back from the ledger.
pub struct Sent {
    hash: B256,
    pub nonce: u64,
    pub amount: Amount,
    fee_limit: u128,
}

pub struct TransferDraft {
    keys: Keys,
    transfer: Transfer,
    transaction: Transaction,
}

impl Sent {
    pub fn read(signed: &Signed) -> Result<Self> {
        let raw = sovr_evm::Signed::decode(signed.bytes.clone().into()).map_err(Error::internal)?;
        let Transaction { nonce, data, .. } = &raw.transaction;
        let amount = token::amount(transferCall::abi_decode(data).map_err(Error::internal)?.value);
        Ok(Self { hash: raw.hash(), nonce: *nonce, amount, fee_limit: raw.transaction.fee_limit() })
    }
}

impl UsdcWallet {
    pub(super) async fn build(
        &self,
        transfer: &Transfer,
        in_flight: &[Signed],
    ) -> Result<TransferDraft> {
        let (me, rpc) = (self.me()?, &self.token.rpc);
        self.token.connect().await?;
        let (unmined, free) = self.funds(in_flight).await?;
        self.ensure_covered(transfer.amount, free)?;
        let mut nonce = rpc.nonce(me, Tag::Pending).await?;
        while unmined.iter().any(|sent| sent.nonce == nonce) {
            nonce = nonce.wrapping_add(1);
        }

        let to: Address = transfer.to.parse().map_err(Error::internal)?;
        let data = transferCall { to, value: U256::from(transfer.amount.0) }.abi_encode().into();
        let estimate = rpc.estimate_gas(me, self.token.address, &data).await?;
        let fees = match rpc.recent_fees(10, 50.0).await? {
            Some(fees) => fees,
            None => rpc.gas_price().await.map(|price| Fees { tip: price, max: price })?,
        };
        let transaction = Transaction {
            chain_id: self.settings.chain_id,
            nonce,
            fees,
            // It costs this much more if the payee's balance is emptied meanwhile.
            gas: estimate.saturating_add(25_000),
            to: self.token.address,
            value: U256::ZERO,
            data,
        };
        let needed = unmined
            .iter()
            .map(|sent| sent.fee_limit)
            .fold(transaction.fee_limit(), u128::saturating_add);
        let held = rpc.balance(me).await?;
        if held < needed {
            let [held, needed] =
                [held, needed].map(|wei| Chain::Usdc.fee_unit().label(as_fee(wei)));
            let message = format!("Gas needs up to {needed}, but the wallet holds {held}.");
            let hint = format!("Have ETH sent to {me} on {}.", self.settings.network.name);
            return Err(Error::new(Code::InsufficientFunds, message, hint));
        }
        Ok(TransferDraft { keys: self.keys.clone(), transfer: transfer.clone(), transaction })
    }

    pub(super) async fn submit(&self, signed: &Signed) -> Result<()> {
        match self.token.rpc.send(&signed.bytes.clone().into()).await {
            Err(Failure::Refused(refusal)) if refusal.said.contains("already known") => Ok(()),
            sent => Ok(sent?),
        }
    }

    pub(super) async fn fate(&self, sent: &Sent) -> Result<Outcome> {
        let (me, rpc) = (self.me()?, &self.token.rpc);
        if let Some(receipt) = rpc.receipt(sent.hash).await? {
            // A token may answer a refusal with `false`, which is a success to the chain.
            let mut moved =
                receipt.logs.iter().filter_map(|log| Moved::read(log, self.token.address));
            let paid = receipt.succeeded() && moved.any(|moved| moved.from == me);
            return Ok(if paid {
                Outcome::Mined { txid: sent.hash.to_string(), is_final: true }
            } else {
                Outcome::Failed { is_final: true }
            });
        }
        if rpc.knows(sent.hash).await? {
            return Ok(Outcome::Pending);
        }
        let settled =
            Tag::Number(U64::from(rpc.block_number().await?.saturating_sub(SETTLED_BLOCKS)));
        let is_taken = rpc.nonce(me, Tag::Latest).await? > sent.nonce
            && rpc.nonce(me, settled).await? > sent.nonce;
        Ok(if is_taken { Outcome::Failed { is_final: true } } else { Outcome::Unseen })
    }
}

impl Draft for TransferDraft {
    fn fee(&self) -> Amount {
        as_fee(self.transaction.fee_limit())
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
        if *permit.transfer() != self.transfer
            || u128::from(permit.fee().0) != self.transaction.fee_limit()
        {
            return Err(Error::internal("a permit is for another transaction"));
        }
        let signed = self.transaction.sign(&self.keys.signing_key(KEY_PATH)?);
        Ok(Signed { txid: signed.hash().to_string(), bytes: signed.raw.into() })
    }
}

fn as_fee(wei: u128) -> Amount {
    Amount(wei.try_into().unwrap_or(u64::MAX))
}
