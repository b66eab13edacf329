//! An invoice as its payer gets it: terms under the signature of the payee's identity.

use bitcoin::hashes::{Hash, sha256};
use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Address, Amount, Error, Id, Marking, Network, Result};
use sovr_gate::Transfer;
use sovr_keys::{Keys, statement};

use crate::{InvoiceId, Wallet};

const FORM: &str = "invoice";
const MAX_MEMO_BYTES: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invoice {
    pub id: InvoiceId,
    pub issuer: Address,
    pub terms: Terms,
    /// The one string that is passed around.
    pub signed: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Terms {
    pub network: Network,
    pub address: String,
    pub amount: Amount,
    /// A note for the payer. It reaches no chain and no ledger.
    pub memo: Option<String>,
    pub created_at: i64,
    pub expires_at: i64,
    /// Keeps the id, which may be public, from confirming a guess at the terms.
    pub nonce: Id,
    /// The issuer's, on a chain where another wallet may answer with a receipt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card: Option<String>,
}

impl Invoice {
    pub(super) fn sign(keys: &Keys, terms: Terms) -> Result<Self> {
        let (signed, issuer) = (statement::sign(keys, FORM, &terms)?, keys.address().clone());
        Ok(Self { id: InvoiceId::of(&issuer, &terms)?, issuer, terms, signed })
    }

    /// Checks the signature and the limits, but neither the network nor the time.
    pub fn check(text: &str) -> Result<Self> {
        let statement::Checked { signer, signed, claims } = statement::check::<Terms>(FORM, text)?;
        check_memo(claims.memo.as_deref())?;
        if !(Amount(1)..=claims.network.asset.unit.max).contains(&claims.amount) {
            let what =
                if claims.amount == Amount::ZERO { "nothing" } else { "more than can exist" };
            let message = format!("This invoice asks for {what}.");
            return Err(Error::invalid(message, "Ask for another."));
        }
        Ok(Self { id: InvoiceId::of(&signer, &claims)?, issuer: signer, terms: claims, signed })
    }

    pub fn is_expired(&self, now: i64) -> bool {
        now >= self.terms.expires_at
    }

    /// The payment that settles it. Its reference has the gate pay it at most once.
    pub fn transfer(&self, wallet: &dyn Wallet) -> Result<Transfer> {
        self.ensure_on(wallet.network())?;
        Ok(Transfer {
            network: wallet.network().clone(),
            to: wallet.recipient(&self.terms.address)?,
            amount: self.terms.amount,
            memo: (wallet.network().asset.marking == Marking::Memo).then(|| self.id.to_string()),
            reference: Some(format!("invoice:{}:{}", self.issuer, self.id)),
            purchase: None,
        })
    }

    pub(super) fn ensure_on(&self, ours: &Network) -> Result<()> {
        if self.terms.network == *ours {
            return Ok(());
        }
        let theirs = printable(&self.terms.network.to_string(), 40);
        Err(Error::invalid(
            format!("Invoice {} is for {theirs}, and this wallet is on {ours}.", self.id),
            format!("Use an invoice for {ours}. Only the owner can change the network."),
        ))
    }
}

impl InvoiceId {
    fn of(issuer: &Address, terms: &Terms) -> Result<Self> {
        let content = serde_json::to_vec(&(FORM, issuer, terms)).map_err(Error::internal)?;
        let hash = sha256::Hash::hash(&content).to_byte_array();
        Ok(Self(std::array::from_fn(|at| hash[at])))
    }
}

pub(super) fn check_memo(memo: Option<&str>) -> Result<()> {
    match memo.map(str::len).filter(|len| *len > MAX_MEMO_BYTES) {
        Some(len) => Err(Error::invalid(
            format!("The invoice's memo has {len} bytes; the limit is {MAX_MEMO_BYTES}."),
            "It must be made with a shorter one.",
        )),
        None => Ok(()),
    }
}
