//! Paying a seller by an EIP-3009 authorization, which the seller takes to the chain.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, B256, FixedBytes, U256};
use alloy_sol_types::{SolStruct, eip712_domain, sol};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Amount, Error, Network, Result};
use sovr_evm::{Tag, address_of};
use sovr_gate::{BroadcastPermit, Draft, Outcome, Rail, Signed, SpendPermit, Transfer, Unsigned};
use sovr_home::clock;

use super::token::authorizationStateCall;
use super::{KEY_PATH, UsdcWallet};
use crate::x402::Offer;

/// However long or short the seller asks for.
const LIFETIME_SECONDS: std::ops::RangeInclusive<u64> = 30..=600;
/// An unused authorization frees its budget only this long after it lapsed, in case of a reorg.
const MARGIN_SECONDS: u64 = 60;

sol! {
    struct TransferWithAuthorization {
        address from;
        address to;
        uint256 value;
        uint256 validAfter;
        uint256 validBefore;
        bytes32 nonce;
    }
}

/// What the ledger keeps, so that a retry sends the very same header.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authorization {
    pub header: (String, String),
    pub(super) amount: Amount,
    nonce: B256,
    valid_before: u64,
}

/// The wallet, as the rail for one offer.
#[derive(Clone)]
pub(super) struct Checkout {
    pub wallet: Arc<UsdcWallet>,
    pub offer: Offer,
}

impl Authorization {
    /// The only way for another crate to the header that pays.
    pub fn release(permit: BroadcastPermit) -> Result<Self> {
        Self::read(permit.signed()).ok_or_else(|| Error::internal("not a purchase"))
    }

    /// `None` for a transaction.
    pub(super) fn read(signed: &Signed) -> Option<Self> {
        serde_json::from_slice(&signed.bytes).ok()
    }

    /// Until the token refuses it.
    pub fn time_left(&self) -> Duration {
        Duration::from_secs(self.valid_before.saturating_sub(now_seconds()))
    }
}

impl UsdcWallet {
    pub(super) async fn state_of(&self, authorization: &Authorization) -> Result<Outcome> {
        let call = authorizationStateCall { authorizer: self.me()?, nonce: authorization.nonce };
        // At a named block, so that the time and the state cannot come from different nodes.
        let block = self.token.rpc.block(Tag::Latest).await?;
        if self.token.ask(call.clone(), Tag::Number(block.number)).await? {
            // The time is proof enough on a node that lacks the final block's state.
            let settled = self.token.rpc.final_block().await?;
            let is_final = settled.seconds() >= authorization.valid_before
                || self.token.ask_if_kept(call, settled.height()).await? == Some(true);
            return Ok(Outcome::Mined { txid: authorization.nonce.to_string(), is_final });
        }
        let now = now_seconds().min(block.timestamp.to());
        let has_lapsed = now >= authorization.valid_before.saturating_add(MARGIN_SECONDS);
        Ok(if has_lapsed { Outcome::Expired } else { Outcome::Held })
    }
}

#[async_trait]
impl Rail for Checkout {
    fn network(&self) -> &Network {
        self.wallet.network()
    }

    fn key_path(&self) -> &'static str {
        KEY_PATH
    }

    fn recipient(&self, text: &str) -> Result<String> {
        self.wallet.recipient(text)
    }

    /// Authorizations do not conflict, and one that the funds no longer cover simply fails.
    async fn draft(&self, transfer: &Transfer, _: &[Signed]) -> Result<Draft> {
        let held = self.wallet.token.held_by(self.wallet.me()?).await?;
        self.wallet.ensure_covered(transfer.amount, held)?;
        Ok(self.clone().into())
    }

    async fn broadcast(&self, permit: BroadcastPermit) -> Result<()> {
        self.wallet.broadcast(permit).await
    }

    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome> {
        self.wallet.outcome(versions).await
    }
}

impl Unsigned for Checkout {
    fn fee(&self) -> Amount {
        Amount::ZERO
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
        let (Self { wallet, offer }, transfer) = (*self, permit.transfer());
        let is_permitted = transfer.purchase.is_some()
            && (&transfer.network, &transfer.to, transfer.amount)
                == (wallet.network(), &offer.to.to_string(), offer.amount);
        if !is_permitted {
            return Err(Error::internal("a permit is for another purchase"));
        }
        let key = permit.signer().secp256k1_key(&[])?;
        let lifetime = offer.seconds.clamp(*LIFETIME_SECONDS.start(), *LIFETIME_SECONDS.end());
        let (nonce, valid_before) = (B256::new(sovr_keys::random()?), now_seconds() + lifetime);
        let from = address_of(&key.public_key());
        let digest = digest(&wallet, &offer, from, valid_before, nonce);
        let header = offer.header(&json!({
            "signature": FixedBytes(key.sign_recoverable(digest.0)),
            "authorization": {
                "from": from.to_string(), "to": offer.to.to_string(), "value": offer.amount,
                "validAfter": "0", "validBefore": valid_before.to_string(), "nonce": nonce,
            },
        }));
        let kept = Authorization { header, amount: offer.amount, nonce, valid_before };
        let bytes = serde_json::to_vec(&kept).map_err(Error::internal)?;
        Ok(Signed { txid: nonce.to_string(), bytes })
    }
}

/// The seller names the domain, which can only spoil the signature. Chain and token are our own.
pub(super) fn digest(
    wallet: &UsdcWallet,
    offer: &Offer,
    from: Address,
    valid_before: u64,
    nonce: B256,
) -> B256 {
    let (name, version) = offer.domain.clone();
    let domain = eip712_domain! {
        name: name,
        version: version,
        chain_id: wallet.settings.chain_id,
        verifying_contract: wallet.settings.token,
    };
    let (to, value) = (offer.to, U256::from(offer.amount.0));
    let (after, before) = (U256::ZERO, U256::from(valid_before));
    TransferWithAuthorization { from, to, value, validAfter: after, validBefore: before, nonce }
        .eip712_signing_hash(&domain)
}

fn now_seconds() -> u64 {
    clock::now().wall.max(0).unsigned_abs() / 1000
}
