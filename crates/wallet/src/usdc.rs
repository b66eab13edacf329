//! USDC on an EVM network. `transfer` pays a person and `authorization` a seller; `token` and
//! `history` ask a node.

pub(crate) mod address;
mod authorization;
mod history;
mod receipt;
mod settings;
mod token;
mod transfer;

use std::sync::{Arc, OnceLock};

use alloy_primitives::Address;
use async_trait::async_trait;
use futures_util::future::join_all;
use sovr_core::text::quoted;
use sovr_core::{Amount, Chain, Code, Error, Network, Result};
use sovr_evm::{Tag, address_of};
use sovr_gate::{Draft, Outcome, Rail, Signed, Transfer};
use sovr_keys::Keys;

pub use self::authorization::Authorization;
use self::authorization::Checkout;
pub use self::receipt::PayerReceipt;
pub use self::settings::UsdcSettings;
use self::token::Token;
use self::transfer::Sent;
use crate::invoices::{InvoiceId, Look, Marking, Payee, Received};
use crate::x402::{Demand, Offer};
use crate::{Balance, Probe, TxRecord, Wallet};

const KEY_PATH: &str = "m/44'/60'/0'/0/0";

pub struct UsdcWallet {
    settings: UsdcSettings,
    keys: Keys,
    me: OnceLock<Address>,
    token: Token,
}

impl UsdcWallet {
    pub(crate) fn open(keys: &Keys, settings: &UsdcSettings) -> Self {
        let token = Token::new(settings, settings.urls.clone());
        Self { settings: settings.clone(), keys: keys.clone(), me: OnceLock::new(), token }
    }

    /// The cheapest offer that this wallet can pay, or else why there is none.
    pub fn choose(&self, demand: &Demand) -> Result<Offer, String> {
        demand.cheapest(self.settings.chain_id, self.settings.token)
    }

    pub fn checkout(self: Arc<Self>, offer: Offer) -> Arc<dyn Rail> {
        Arc::new(Checkout { wallet: self, offer })
    }

    pub fn receipt(&self, invoice: InvoiceId, txid: &str) -> Result<String> {
        Ok(PayerReceipt::sign(invoice, txid, &self.keys.signing_key(KEY_PATH)?))
    }

    fn me(&self) -> Result<Address> {
        if let Some(me) = self.me.get() {
            return Ok(*me);
        }
        let key = self.keys.signing_key(KEY_PATH)?;
        Ok(*self.me.get_or_init(|| address_of(&key)))
    }

    /// Our transfers that are in no block, and what is left after them and unused authorizations.
    async fn funds(&self, in_flight: &[Signed]) -> Result<(Vec<Sent>, Amount)> {
        // With the balance read last, a block in between can only make the result too low.
        let next_nonce = self.token.rpc.nonce(self.me()?, Tag::Latest).await?;
        let (mut unmined, mut promised) = (Vec::new(), Amount::ZERO);
        for signed in in_flight {
            match Authorization::read(signed) {
                Some(it) if self.state_of(&it).await? == Outcome::Held => {
                    promised = promised.plus(it.amount)
                }
                Some(_) => {}
                None => {
                    unmined.extend(Some(Sent::read(signed)?).filter(|it| it.nonce >= next_nonce))
                }
            }
        }
        let leaving = promised.plus(unmined.iter().map(|sent| sent.amount).sum());
        Ok((unmined, self.token.held_by(self.me()?).await?.minus(leaving)))
    }

    fn ensure_covered(&self, amount: Amount, held: Amount) -> Result<()> {
        if amount <= held {
            return Ok(());
        }
        let [amount, held] = [amount, held].map(|dollars| Chain::Usdc.unit().label(dollars));
        Err(Error::new(
            Code::InsufficientFunds,
            format!("This needs {amount}, but the wallet holds {held}."),
            format!("Have USDC sent to {} on {}.", self.me()?, self.settings.network.name),
        ))
    }
}

#[async_trait]
impl Rail for UsdcWallet {
    fn network(&self) -> &Network {
        &self.settings.network
    }

    fn recipient(&self, text: &str) -> Result<String> {
        let parsed = address::parse(text).and_then(|to| match to == self.settings.token {
            true => Err("is the token's own contract, where money is lost"),
            false => Ok(to.to_string()),
        });
        parsed.map_err(|why| {
            Error::invalid(
                format!("{} {why}.", quoted(text)),
                "Ask the payee for the address again.",
            )
        })
    }

    fn check(&self, transfer: &Transfer) -> Result<()> {
        self.recipient(&transfer.to).map(drop)
    }

    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Box<dyn Draft>> {
        Ok(Box::new(self.build(transfer, in_flight).await?))
    }

    async fn broadcast(&self, signed: &Signed) -> Result<()> {
        self.submit(signed).await
    }

    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome> {
        let signed = versions.last().ok_or_else(|| Error::internal("a payment has no version"))?;
        match Authorization::read(signed) {
            Some(authorization) => self.state_of(&authorization).await,
            None => self.fate(&Sent::read(signed)?).await,
        }
    }
}

#[async_trait]
impl Wallet for UsdcWallet {
    fn address(&self) -> Result<String> {
        self.me().map(|me| me.to_string())
    }

    async fn balance(&self, in_flight: &[Signed]) -> Result<Balance> {
        self.token.connect().await?;
        Ok(Balance { confirmed: self.funds(in_flight).await?.1, unconfirmed: Amount::ZERO })
    }

    async fn gas(&self) -> Result<Option<u128>> {
        Ok(Some(self.token.rpc.balance(self.me()?).await?))
    }

    async fn history(&self, limit: usize) -> Result<Vec<TxRecord>> {
        self.latest(limit).await
    }

    async fn probe(&self) -> Vec<Probe> {
        let probes = self.settings.urls.iter().map(|url| async move {
            let outcome = Token::new(&self.settings, vec![url.clone()]).connect().await.map(drop);
            Probe { endpoint: url.to_string(), outcome, warnings: Vec::new() }
        });
        join_all(probes).await
    }
}

#[async_trait]
impl Payee for UsdcWallet {
    fn marking(&self) -> Marking {
        Marking::Amount
    }

    async fn invoice_address(&self, _position: u32, _expires_at: i64) -> Result<String> {
        self.address()
    }

    /// EIP-681.
    fn uri(&self, address: &str, amount: Amount) -> Option<String> {
        let UsdcSettings { token, chain_id, .. } = &self.settings;
        Some(format!("ethereum:{token}@{chain_id}/transfer?address={address}&uint256={}", amount.0))
    }

    async fn received(&self, look: Look) -> Result<Received> {
        self.inbound(look).await
    }
}

#[cfg(test)]
mod vectors;
