//! A call of the token's `transfer`, and our signed transactions as the ledger gives them back.

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::SolCall;
use sovr_core::{Amount, Error, Result};
use sovr_evm::TxEip1559;
use sovr_gate::{Signed, Transfer};

use super::token::{self, transferCall};

/// The selector and two words.
const CALL_BYTES: usize = 68;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Call {
    pub to: Address,
    pub amount: Amount,
    /// It follows the arguments, where the token ignores it and the payee can read it.
    pub invoice: Option<[u8; 16]>,
}

pub struct SignedTx {
    pub hash: B256,
    pub transaction: TxEip1559,
    /// `None` for a cancellation.
    pub call: Option<Call>,
}

impl Call {
    pub fn of(transfer: &Transfer) -> Result<Self> {
        let to = transfer.to.parse().map_err(Error::internal)?;
        Ok(Self { to, amount: transfer.amount, invoice: transfer.invoice_id() })
    }

    /// Other wallets append tags of other lengths, which name no invoice.
    pub fn read(data: &[u8]) -> Option<Self> {
        let (call, rest) = data.split_at_checked(CALL_BYTES)?;
        let transferCall { to, value } = transferCall::abi_decode(call).ok()?;
        Some(Self { to, amount: token::amount(value), invoice: rest.try_into().ok() })
    }

    pub fn data(&self) -> Bytes {
        let mut data = transferCall { to: self.to, value: U256::from(self.amount.0) }.abi_encode();
        data.extend(self.invoice.iter().flatten());
        data.into()
    }
}

impl SignedTx {
    pub fn read(signed: &Signed) -> Result<Self> {
        let raw = sovr_evm::Signed::decode(signed.bytes.clone().into()).map_err(Error::internal)?;
        let (hash, call) = (raw.hash(), Call::read(&raw.transaction.input));
        Ok(Self { hash, transaction: raw.transaction, call })
    }

    pub fn nonce(&self) -> u64 {
        self.transaction.nonce
    }
}

/// The versions of one payment, oldest first.
pub struct Versions {
    pub all: Vec<SignedTx>,
    /// What the first does.
    pub call: Call,
    pub nonce: u64,
}

impl Versions {
    pub fn read(versions: &[Signed]) -> Result<Self> {
        let all: Vec<SignedTx> = versions.iter().map(SignedTx::read).collect::<Result<_>>()?;
        let first = all.first().and_then(|it| Some((it.call?, it.nonce())));
        let (call, nonce) = first.ok_or_else(|| Error::internal("a payment has no transfer"))?;
        Ok(Self { all, call, nonce })
    }

    pub fn latest(&self) -> &SignedTx {
        &self.all[self.all.len() - 1]
    }

    pub fn find(&self, hash: B256) -> Option<&SignedTx> {
        self.all.iter().find(|it| it.hash == hash)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sixteen_bytes_after_the_arguments_name_an_invoice() {
        let plain = Call { to: Address::repeat_byte(1), amount: Amount(5), invoice: None };
        let named = Call { invoice: Some([7; 16]), ..plain };
        let data = [&named.data()[..], &[7; 16]].concat();
        for length in 0..=data.len() {
            let expected = match length {
                ..68 => None,
                84 => Some(named),
                _ => Some(plain),
            };
            assert_eq!(Call::read(&data[..length]), expected, "{length}");
        }
    }
}
