//! Bitcoin. `sync` keeps the wallet's `activity` up to date from a `node`, and checks what it says.
//! `coins`, `selection`, `builder`, `fees` and `history` decide from plain data.

mod account;
mod activity;
mod address;
mod broadcast;
mod builder;
mod coins;
mod esplora;
mod fees;
mod funding;
mod history;
mod inbound;
mod node;
mod outcome;
mod replacement;
mod round_cache;
pub mod sandbox;
mod selection;
mod settings;
mod store;
mod sync;
mod watch;
mod witness;

use std::sync::Arc;

use async_trait::async_trait;
use bdk_wallet::KeychainKind;
use bitcoin::{OutPoint, Transaction};
use sovr_core::{Amount, Asset, AssetSpec, Error, Expiry, Marking, Network, Result, Unit};
use sovr_gate::{BroadcastPermit, Draft, Found, Outcome, Rail, Replacement, Signed, Transfer};
use sovr_home::IdentityDir;
use sovr_keys::Keys;
use sovr_net::NodeUrl;
use tokio::sync::OnceCell;

use self::account::{Account, Slot};
use self::broadcast::Broadcaster;
use self::builder::BtcDraft;
use self::coins::Coins;
use self::esplora::Esplora;
use self::node::{Node, Nodes};
use self::outcome::{OutcomeQuery, RoundAnswers};
use self::replacement::ReplacementRequest;
use self::round_cache::RoundCache;
use self::sandbox::Sandbox;
use self::selection::{Price, Selector};
pub(crate) use self::settings::BtcNetwork;
pub use self::settings::BtcSettings;
use self::store::Store;
use self::sync::NodeView;
use self::watch::{ACTIVE_AFTER_EXPIRY_MS, SyncScope};
use crate::{
    Balance, Filter, History, NetworkSettings, Payee, Positions, Probe, Protocol, Received, Wallet,
};

pub const BTC: Asset = Asset(&AssetSpec {
    name: "btc",
    unit: Unit::within_u64("BTC", 8),
    fee_unit: Unit::within_u64("BTC", 8),
    default_fee_max: Amount(10_000),
    default_daily_fee_max: Amount(50_000),
    marking: Marking::Address,
    expiry: Expiry::Unverified,
    credentials: &[],
});

pub const PROTOCOL: Protocol = Protocol {
    asset: BTC,
    read_settings: |section, variables| Ok(vec![Box::new(BtcSettings::read(section, variables)?)]),
    is_address: address::is_valid,
    link_scheme: Some("bitcoin"),
};

pub struct BtcWallet {
    network: Network,
    account: Arc<Account>,
    nodes: Nodes,
    store: Store,
    dir: IdentityDir,
    scanned: OnceCell<()>,
    broadcaster: Broadcaster,
    round: RoundAnswers,
    going_rate: RoundCache<u64>,
}

impl NetworkSettings for BtcSettings {
    fn network(&self) -> Network {
        self.network.into()
    }

    fn open(&self, dir: &IdentityDir, keys: &Keys) -> Result<Arc<dyn Wallet>> {
        Ok(Arc::new(BtcWallet::open(dir, keys, self)?))
    }

    fn go_offline(&mut self) {
        self.network = BtcNetwork::SANDBOX;
    }

    fn warnings(&self) -> Vec<String> {
        let warning = |url: &NodeUrl| match self.network {
            BtcNetwork::SANDBOX => Some(format!("The btc network is sandbox, so {url} is unused.")),
            _ => url.warning(),
        };
        self.urls.iter().filter_map(warning).collect()
    }
}

impl BtcWallet {
    pub fn open(dir: &IdentityDir, keys: &Keys, settings: &BtcSettings) -> Result<Self> {
        let network = settings.network;
        let nodes: Vec<Box<dyn Node>> = match network {
            BtcNetwork::SANDBOX => vec![Box::new(Sandbox::new(dir.home()))],
            _ => settings.urls.iter().map(|url| Box::new(Esplora::new(url)) as _).collect(),
        };
        Ok(Self {
            network: network.into(),
            account: Arc::new(Account::new(keys, network)?),
            nodes: Nodes::new(nodes, network),
            store: Store::new(dir, keys, network),
            dir: dir.clone(),
            scanned: OnceCell::new(),
            broadcaster: Broadcaster::default(),
            round: RoundAnswers::default(),
            going_rate: RoundCache::default(),
        })
    }

    async fn build(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<BtcDraft> {
        let (payment, in_flight) = (self.account.payment(transfer)?, decode_all(in_flight)?);
        let change = self.account.address(Slot::CHANGE)?.script_pubkey();
        let choose = |coins: &Coins, rate| {
            Selector::new(coins, Price { rate, ..Price::default() }, change.clone()).pay(&payment)
        };
        let select = |node| self.view(node).select(&in_flight, SyncScope::Known, &choose);
        builder::build(&self.account, self.nodes.check_and_ask(select).await?, Slot::CHANGE, None)
    }

    async fn build_sweep(&self, to: &str, in_flight: &[Signed]) -> Result<(Amount, BtcDraft)> {
        let payee = address::parse(to, self.account.network)?.script_pubkey();
        let in_flight = decode_all(in_flight)?;
        let choose = |coins: &Coins, rate| {
            Selector::new(coins, Price { rate, ..Price::default() }, payee.clone()).sweep()
        };
        let select = |node| self.view(node).select(&in_flight, SyncScope::Everything, &choose);
        let selection = self.nodes.check_and_ask(select).await?;
        let amount = total(selection.outputs.iter().map(|it| it.value)).to_sat().into();
        Ok((amount, builder::build(&self.account, selection, Slot::CHANGE, None)?))
    }

    async fn build_replacement(&self, request: Replacement<'_>) -> Result<Option<BtcDraft>> {
        let Replacement { transfer, cancels, urgency, fee_limit, .. } = request;
        let (versions, others) = (decode_all(request.versions)?, decode_all(request.in_flight)?);
        let payment = self.account.payment(transfer)?;
        if versions.first().and_then(|first| first.output.first()) != Some(&payment) {
            return Err(Error::corrupt(
                "The ledger names another payee or amount than the payment that was signed.",
                "Restore this identity's folder from a copy.",
            ));
        }
        let change = self.account.address(Slot::CHANGE)?.script_pubkey();
        let wanted = ReplacementRequest {
            versions: &versions,
            latest: latest(&versions)?,
            others: &others,
            payment: (!cancels).then_some(&payment),
            change: &change,
            urgency,
            fee_limit: fee_limit.to_u64().unwrap_or(u64::MAX),
        };
        if !wanted.is_due()? {
            return Ok(None);
        }
        let rate = self.nodes.ask(|node| self.view(node).fee_rate());
        let rate = self.going_rate.get(wanted.latest.compute_txid(), rate).await?;
        let selection = self.nodes.ask(|node| self.view(node).replace(&wanted, rate)).await?;
        let cancelled = cancels.then_some(payment);
        selection.map(|it| builder::build(&self.account, it, Slot::CHANGE, cancelled)).transpose()
    }

    async fn submit(&self, signed: &Signed) -> Result<()> {
        let tx = decode(signed)?;
        self.store.keep(&tx).await.unwrap_or_else(|error| tracing::warn!("{error}"));
        self.broadcaster.send(&self.nodes, &tx).await?;
        self.round.end();
        // Without change, it appears only at an address that may be idle, so have that one read.
        let note = async {
            match outcome::listing_of(&self.account, &self.store, &tx).await? {
                Slot::CHANGE => Ok(()),
                slot => self.store.mark_stale(slot).await,
            }
        };
        note.await.unwrap_or_else(|error| tracing::warn!("{error}"));
        Ok(())
    }

    fn view<'a>(&'a self, node: &'a dyn Node) -> NodeView<'a> {
        let Self { account, store, dir, scanned, .. } = self;
        NodeView { node, account, store, dir, scanned }
    }
}

#[async_trait]
impl Rail for BtcWallet {
    fn network(&self) -> &Network {
        &self.network
    }

    fn key_path(&self) -> &'static str {
        self.account.path
    }

    fn recipient(&self, text: &str) -> Result<String> {
        address::parse(text, self.account.network).map(|address| address.to_string())
    }

    fn check(&self, transfer: &Transfer) -> Result<()> {
        self.account.payment(transfer).map(drop)
    }

    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Draft> {
        self.build(transfer, in_flight).await.map(Draft::from)
    }

    async fn broadcast(&self, permit: BroadcastPermit) -> Result<()> {
        self.submit(permit.signed()).await
    }

    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome> {
        let versions = &decode_all(versions)?;
        let (round, latest) = (&self.round, latest(versions)?);
        let inquire =
            |node| OutcomeQuery { view: self.view(node), round, versions, latest }.outcome();
        self.nodes.ask(inquire).await
    }

    async fn draft_all(&self, to: &str, in_flight: &[Signed]) -> Result<(Amount, Draft)> {
        let (amount, draft) = self.build_sweep(to, in_flight).await?;
        Ok((amount, draft.into()))
    }

    async fn redraft(&self, wanted: Replacement<'_>) -> Result<Option<Draft>> {
        Ok(self.build_replacement(wanted).await?.map(Draft::from))
    }

    fn waits_for(&self, later: &Signed, earlier: &Signed) -> bool {
        let is_parent = |coin: OutPoint| coin.txid.to_string() == earlier.txid;
        decode(later).is_ok_and(|tx| inputs(&tx).any(is_parent))
    }

    async fn tip(&self) -> Result<Option<String>> {
        let hash = self.nodes.ask(|node| node.tip_hash()).await?;
        // Cached answers may be older than this block.
        self.round.end();
        Ok(Some(hash.to_string()))
    }

    async fn paid_before(&self, transfer: &Transfer, _since: i64) -> Result<Vec<Found>> {
        let payment = self.account.payment(transfer)?;
        self.nodes.ask(|node| self.view(node).payments_of(&payment)).await
    }
}

#[async_trait]
impl Wallet for BtcWallet {
    fn address(&self) -> Result<String> {
        Ok(self.account.address(Slot::RECEIVE)?.to_string())
    }

    async fn balance(&self, in_flight: &[Signed]) -> Result<Balance> {
        let in_flight = &decode_all(in_flight)?;
        let coins = self.nodes.check_and_ask(|node| async move {
            let view = self.view(node);
            view.coins(in_flight, view.sync(SyncScope::Expected).await?.tip.height).await
        });
        Ok(coins.await?.balance())
    }

    async fn history(&self, limit: usize, _is_used: bool) -> Result<History> {
        let synced =
            self.nodes.check_and_ask(|node| self.view(node).sync(SyncScope::Expected)).await?;
        let (network, tip) = (self.account.network, synced.tip.height);
        let records = self.store.activity(|it| history::records(it, network, tip, limit)).await?;
        Ok(History { records, partial: None })
    }

    async fn probe(&self) -> Vec<Probe> {
        self.nodes.probe().await
    }
}

#[async_trait]
impl Payee for BtcWallet {
    /// A restored wallet finds what is up to 249 addresses past the last payment.
    async fn positions(&self) -> Result<Positions> {
        if !self.scanned.initialized() && self.dir.profile()?.restored {
            self.nodes.ask(|node| self.view(node).scan_if_restored()).await?;
        }
        let first_free = self.store.last_used(KeychainKind::External).await? + 1;
        let last_paid = self.store.activity(|it| it.last_mined(KeychainKind::External)).await?;
        Ok(Positions { first_free, last_paid, max_unpaid: 200 })
    }

    async fn invoice_address(&self, position: u32, expires_at: i64) -> Result<String> {
        let slot = Slot::invoice(position);
        self.store.activate(slot, expires_at.saturating_add(ACTIVE_AFTER_EXPIRY_MS)).await?;
        Ok(self.account.address(slot)?.to_string())
    }

    async fn expect(&self, position: u32, amount: Amount) -> Result<()> {
        self.store.expect(Slot::invoice(position), amount.to_u64()?).await
    }

    fn uri(&self, address: &str, amount: Amount) -> Option<String> {
        Some(format!("bitcoin:{address}?amount={}", BTC.unit.format(amount)))
    }

    async fn received(&self, filter: Filter) -> Result<Received> {
        self.nodes.check_and_ask(|node| self.view(node).received(filter)).await
    }
}

fn decode(signed: &Signed) -> Result<Transaction> {
    bitcoin::consensus::deserialize(&signed.bytes).map_err(|_| signed.undecodable("Bitcoin"))
}

fn decode_all(signed: &[Signed]) -> Result<Vec<Transaction>> {
    signed.iter().map(decode).collect()
}

fn latest(versions: &[Transaction]) -> Result<&Transaction> {
    versions.last().ok_or_else(|| Error::internal("a payment has no version"))
}

fn inputs(tx: &Transaction) -> impl Iterator<Item = OutPoint> + '_ {
    tx.input.iter().map(|input| input.previous_output)
}

/// `0.0006 BTC`, for messages.
fn label(amount: bitcoin::Amount) -> String {
    BTC.unit.label(amount.to_sat().into())
}

/// Saturates, since the figures may be a node's.
fn total(amounts: impl IntoIterator<Item = bitcoin::Amount>) -> bitcoin::Amount {
    bitcoin::Amount::from_sat(amounts.into_iter().map(|a| a.to_sat()).fold(0, u64::saturating_add))
}

#[cfg(test)]
pub mod fixtures;
#[cfg(test)]
mod tests;
