//! Monero. Addresses are derived here; monero-wallet-rpc scans the chain, and builds and signs
//! transactions. It signs before the gate has decided, so every draft is a [`Draft::Prepared`].

mod address;
mod draft;
mod funds;
mod outcome;
mod remote;
mod rpc;
mod settings;
mod setup;
mod transfers;
mod tx;

use std::sync::Arc;

use async_trait::async_trait;
use sovr_core::{Amount, Asset, AssetSpec, Error, Expiry, Marking, Network, Result, Unit};
use sovr_gate::{
    BroadcastPermit, Draft, Found, Outcome, Rail, Replacement, Signed, Transfer, Urgency,
};
use sovr_home::IdentityDir;
use sovr_keys::{Keys, MONERO_PATH};
use sovr_net::NodeUrl;

use self::draft::Drafter;
use self::funds::{Coins, Funds};
use self::outcome::ConflictCandidates;
use self::remote::RemoteWallet;
use self::rpc::Rpc;
use self::settings::XmrNetwork;
pub use self::settings::XmrSettings;
pub use self::setup::XmrSetup;
use self::tx::WalletTx;
use crate::{
    Balance, Filter, History, NetworkSettings, Payee, Positions, Probe, Protocol, Received, Wallet,
};

/// How far an issuer's clock may be ahead of the time that a miner puts in a block.
const CLOCK_SLACK_MS: i64 = 120 * sovr_core::MINUTE_MS;

pub const XMR: Asset = Asset(&AssetSpec {
    name: "xmr",
    unit: Unit::within_u64("XMR", 12),
    fee_unit: Unit::within_u64("XMR", 12),
    default_fee_max: Amount(5_000_000_000),
    default_daily_fee_max: Amount(25_000_000_000),
    marking: Marking::Address,
    expiry: Expiry::Unverified,
    credentials: &[settings::USER_VAR, settings::PASSWORD_VAR],
});

pub const PROTOCOL: Protocol = Protocol {
    asset: XMR,
    read_settings: |section, variables| Ok(vec![Box::new(XmrSettings::read(section, variables)?)]),
    is_address: address::is_valid,
    link_scheme: Some("monero"),
};

pub struct XmrWallet {
    network: Network,
    params: XmrNetwork,
    keys: Keys,
    /// Or why there is none.
    remote: Result<RemoteWallet>,
    candidates: ConflictCandidates,
}

impl NetworkSettings for XmrSettings {
    fn network(&self) -> Network {
        self.network.into()
    }

    fn open(&self, _: &IdentityDir, keys: &Keys) -> Result<Arc<dyn Wallet>> {
        Ok(Arc::new(XmrWallet {
            network: self.network.into(),
            params: self.network,
            keys: keys.clone(),
            remote: RemoteWallet::new(keys, self),
            candidates: ConflictCandidates::default(),
        }))
    }

    fn go_offline(&mut self) {
        self.network = XmrNetwork::STAGENET;
    }

    fn warnings(&self) -> Vec<String> {
        self.url.iter().filter_map(NodeUrl::warning).collect()
    }

    fn is_set_up(&self) -> bool {
        self.url.is_some()
    }
}

impl XmrWallet {
    fn remote(&self) -> Result<&RemoteWallet> {
        self.remote.as_ref().map_err(Error::clone)
    }

    async fn rpc(&self) -> Result<&Rpc> {
        self.remote()?.ready().await
    }
}

#[async_trait]
impl Rail for XmrWallet {
    fn network(&self) -> &Network {
        &self.network
    }

    fn key_path(&self) -> &'static str {
        MONERO_PATH
    }

    fn recipient(&self, text: &str) -> Result<String> {
        address::parse(text, self.params)
    }

    fn check(&self, transfer: &Transfer) -> Result<()> {
        if transfer.memo.is_some() {
            return Err(Error::invalid(
                "Monero has no memo field, so the memo would be lost.",
                "Leave the memo out, or send it as a message.",
            ));
        }
        self.remote().map(drop)
    }

    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Draft> {
        let drafter = Drafter::new(self.rpc().await?, decode_all(in_flight)?).await?;
        drafter.payment(transfer).await
    }

    async fn draft_all(&self, to: &str, in_flight: &[Signed]) -> Result<(Amount, Draft)> {
        let drafter = Drafter::new(self.rpc().await?, decode_all(in_flight)?).await?;
        drafter.sweep(&self.network, to).await
    }

    async fn redraft(&self, wanted: Replacement<'_>) -> Result<Option<Draft>> {
        if wanted.urgency != Urgency::Owner {
            return Ok(None);
        }
        if !wanted.cancels {
            return Err(Error::invalid(
                "Monero's nodes replace no transaction, so its fee cannot be raised.",
                "sovr keeps sending it. If it stays refused, end it with `sovr payment cancel`.",
            ));
        }
        let (rpc, versions) = (self.rpc().await?, decode_all(wanted.versions)?);
        draft::cancellation(rpc, &self.address()?, wanted.transfer, &versions).await.map(Some)
    }

    async fn paid_before(&self, transfer: &Transfer, since: i64) -> Result<Vec<Found>> {
        let earliest = since.saturating_sub(CLOCK_SLACK_MS);
        let found = outcome::paid_since(self.rpc().await?, transfer, earliest).await?;
        if found.is_empty() {
            outcome::ensure_none_is_unmined(self.remote()?.created_at().await?, since)?;
        }
        Ok(found)
    }

    async fn broadcast(&self, permit: BroadcastPermit) -> Result<()> {
        WalletTx::decode(permit.signed())?.relay(self.rpc().await?).await
    }

    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome> {
        outcome::outcome(self.rpc().await?, &decode_all(versions)?, &self.candidates).await
    }
}

#[async_trait]
impl Wallet for XmrWallet {
    fn address(&self) -> Result<String> {
        address::derive(&self.keys, self.params, 0)
    }

    async fn balance(&self, in_flight: &[Signed]) -> Result<Balance> {
        let rpc = self.rpc().await?;
        let (funds, coins) = (Funds::read(rpc).await?, Coins::read(rpc).await?);
        Ok(funds.balance(&coins, &decode_all(in_flight)?))
    }

    async fn history(&self, limit: usize, _is_used: bool) -> Result<History> {
        let records = transfers::history(self.rpc().await?, self.params, limit).await?;
        Ok(History { records, partial: None })
    }

    fn external_signer(&self) -> Option<&'static str> {
        Some("monero-wallet-rpc")
    }

    async fn probe(&self) -> Vec<Probe> {
        let Ok(remote) = &self.remote else { return Vec::new() };
        let (rpc, outcome) = (remote.unchecked(), remote.ready().await.map(drop));
        let warnings = rpc.login_warning().await.filter(|_| outcome.is_ok()).into_iter().collect();
        vec![Probe { endpoint: rpc.url().to_string(), outcome, warnings }]
    }
}

#[async_trait]
impl Payee for XmrWallet {
    /// A restored wallet finds what is up to 199 subaddresses past the last payment.
    async fn positions(&self) -> Result<Positions> {
        let last_paid = transfers::last_paid_subaddress(self.rpc().await?).await?;
        Ok(Positions { first_free: last_paid.saturating_add(1), last_paid, max_unpaid: 150 })
    }

    async fn invoice_address(&self, position: u32, _expires_at: i64) -> Result<String> {
        self.remote()?.watch(position).await
    }

    fn uri(&self, address: &str, amount: Amount) -> Option<String> {
        Some(format!("monero:{address}?tx_amount={}", XMR.unit.format(amount)))
    }

    async fn received(&self, filter: Filter) -> Result<Received> {
        transfers::received(self.rpc().await?, filter).await
    }
}

fn decode_all(signed: &[Signed]) -> Result<Vec<WalletTx>> {
    signed.iter().map(WalletTx::decode).collect()
}

fn is_hash(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
