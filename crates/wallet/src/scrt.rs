//! Secret Network. `tx`, `cipher` and `included` work on plain data; `lcd` asks a node; `sequence`
//! decides from an account's sequence what may be signed and what became of a transaction;
//! `inbound` remembers what was received.

mod cipher;
mod history;
mod inbound;
mod included;
mod lcd;
mod names;
mod proto;
mod sequence;
mod settings;
mod tx;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use sovr_core::{
    Address, Amount, Asset, AssetSpec, Code, Error, Expiry, Marking, Network, Result, Unit,
};
use sovr_gate::{
    BroadcastPermit, Draft, Found, Outcome, Rail, Replacement, Signed, SpendPermit, Transfer,
    Unsigned, Urgency,
};
use sovr_home::IdentityDir;
use sovr_keys::{IDENTITY_PATH, Keys};
use sovr_net::{Endpoint, NodeUrl};
use tokio::time::{Instant, timeout_at};

use self::inbound::InboundStore;
use self::lcd::Node;
pub use self::names::Name;
pub use self::settings::ScrtSettings;
use self::tx::{Stored, UnsignedTx};
use crate::failover::first_answer;
use crate::{
    Balance, Filter, Gaps, History, NetworkSettings, Payee, Probe, Protocol, Received, Wallet,
};

const DENOM: &str = "uscrt";
/// About ten minutes.
const LIFETIME_BLOCKS: u64 = 100;
/// How far an issuer's clock may be ahead of the chain's.
const CLOCK_SLACK_MS: i64 = 10 * sovr_core::MINUTE_MS;
/// For how long one call reads payments that are new.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(35);

pub const SCRT: Asset = Asset(&AssetSpec {
    name: "scrt",
    unit: Unit::within_u64("SCRT", 6),
    fee_unit: Unit::within_u64("SCRT", 6),
    default_fee_max: Amount(100_000),
    default_daily_fee_max: Amount(1_000_000),
    marking: Marking::Memo,
    // The deadline is a height, which only the node can tell.
    expiry: Expiry::Unverified,
    credentials: &[],
});

pub const PROTOCOL: Protocol = Protocol {
    asset: SCRT,
    read_settings: |section, variables| Ok(vec![Box::new(ScrtSettings::read(section, variables)?)]),
    is_address: |text, _| text.parse::<Address>().is_ok(),
    link_scheme: None,
};

pub struct ScrtWallet {
    settings: ScrtSettings,
    keys: Keys,
    endpoints: Vec<Endpoint>,
    inbound: InboundStore,
}

struct ScrtDraft {
    transfer: Transfer,
    unsigned: UnsignedTx,
}

impl NetworkSettings for ScrtSettings {
    fn network(&self) -> Network {
        self.network.clone()
    }

    fn open(&self, dir: &IdentityDir, keys: &Keys) -> Result<Arc<dyn Wallet>> {
        let endpoints = self.urls.iter().cloned().map(Endpoint::new).collect();
        let inbound = InboundStore::new(dir, keys, &self.network);
        Ok(Arc::new(ScrtWallet { settings: self.clone(), keys: keys.clone(), endpoints, inbound }))
    }

    fn go_offline(&mut self) {
        self.urls.clear();
    }

    fn warnings(&self) -> Vec<String> {
        let pinned = self.network_key.is_some() && self.names_code_hash.is_some();
        let unpinned = (self.names_contract.is_some() && !pinned).then(|| {
            "The scrt node can read and forge answers about .sovr names. Pin scrt.networkKey and \
             scrt.namesCodeHash in sovr-wallet.json."
                .to_owned()
        });
        self.urls.iter().filter_map(NodeUrl::warning).chain(unpinned).collect()
    }
}

impl ScrtWallet {
    /// With `sweeps`, the amount becomes all that the fee leaves.
    async fn build(
        &self,
        node: Node<'_>,
        mut transfer: Transfer,
        sweeps: bool,
        in_flight: &[Stored],
    ) -> Result<ScrtDraft> {
        let (me, to) = (self.keys.address(), transfer.to.parse()?);
        let account = sequence::wait_for_free_sequence(node, me, in_flight).await?;
        let held = node.balance(me).await?;
        let registered = Name::registered_by(&transfer);
        let ScrtSettings { contract_gas, send_gas, .. } = self.settings;
        let gas = if registered.is_some() { contract_gas } else { send_gas };
        let fee = self.settings.fee(gas);
        if sweeps {
            transfer.amount = held.minus(fee).max(Amount(1));
        }
        if transfer.amount.0.checked_add(fee.0).is_none_or(|needed| needed > held.0) {
            let [held, amount, fee] = [held, transfer.amount, fee].map(|it| SCRT.unit.label(it));
            return Err(Error::new(
                Code::InsufficientFunds,
                format!("This needs {amount} and a fee of {fee}, but the wallet holds {held}."),
                format!("Pay less, or have SCRT sent to {me}."),
            ));
        }
        let account = account.ok_or_else(|| node.blame("shows a balance but no account"))?;
        let (message, memo) = match registered {
            Some(name) => {
                let (_, call) = self.seal(node, "register", &name).await?;
                (tx::execute(me, &to, call, transfer.amount), None)
            }
            None => (tx::send(me, &to, transfer.amount), transfer.memo.clone()),
        };
        let unsigned = UnsignedTx {
            message,
            memo: memo.unwrap_or_default(),
            timeout_height: node.tip.saturating_add(LIFETIME_BLOCKS),
            gas,
            fee,
            account,
            chain_id: self.settings.chain_id.clone(),
        };
        Ok(ScrtDraft { transfer, unsigned })
    }

    /// Puts a whole question to the first node that is on our chain and can answer it.
    async fn ask<'a, T, Answer: Future<Output = Result<T>>>(
        &'a self,
        question: impl Fn(Node<'a>) -> Answer + Sync,
    ) -> Result<T> {
        if self.endpoints.is_empty() {
            return Err(Protocol::offline(SCRT));
        }
        let (question, chain_id) = (&question, &self.settings.chain_id);
        let ask = |at: usize| async move {
            question(Node::connect(&self.endpoints[at], chain_id).await?).await
        };
        first_answer(0..self.endpoints.len(), ask).await
    }
}

#[async_trait]
impl Rail for ScrtWallet {
    fn network(&self) -> &Network {
        &self.settings.network
    }

    fn key_path(&self) -> &'static str {
        IDENTITY_PATH
    }

    fn recipient(&self, text: &str) -> Result<String> {
        text.parse::<Address>().map(String::from)
    }

    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Draft> {
        let in_flight = Stored::read_all(in_flight)?;
        Ok(self.ask(|node| self.build(node, transfer.clone(), false, &in_flight)).await?.into())
    }

    async fn draft_all(&self, to: &str, in_flight: &[Signed]) -> Result<(Amount, Draft)> {
        let in_flight = Stored::read_all(in_flight)?;
        let transfer = Transfer::plain(self.network().clone(), to.to_owned(), Amount::ZERO);
        let draft = self.ask(|node| self.build(node, transfer.clone(), true, &in_flight)).await?;
        Ok((draft.transfer.amount, draft.into()))
    }

    async fn redraft(&self, wanted: Replacement<'_>) -> Result<Option<Draft>> {
        if wanted.urgency != Urgency::Owner {
            return Ok(None);
        }
        let tip = self.ask(|node| async move { Ok(node.tip) }).await?;
        Err(sequence::irreplaceable(&only_version(wanted.versions)?, tip))
    }

    fn waits_for(&self, later: &Signed, earlier: &Signed) -> bool {
        matches!((Stored::read(later), Stored::read(earlier)), (Ok(a), Ok(b)) if a.sequence > b.sequence)
    }

    async fn paid_before(&self, transfer: &Transfer, since: i64) -> Result<Vec<Found>> {
        let since = since.saturating_sub(CLOCK_SLACK_MS);
        self.ask(|node| history::paid_since(node, self.keys.address(), transfer, since)).await
    }

    async fn broadcast(&self, permit: BroadcastPermit) -> Result<()> {
        self.ask(|node| node.broadcast(permit.signed())).await
    }

    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome> {
        let (stored, forgotten) = (&only_version(versions)?, &OnceLock::new());
        let asked = self.ask(|node| async move {
            match sequence::outcome(node, self.keys.address(), stored).await? {
                // The next node may remember.
                outcome @ Outcome::Forgotten { .. } => {
                    forgotten.get_or_init(|| outcome);
                    Err(node.blame("has forgotten a transaction"))
                }
                outcome => Ok(outcome),
            }
        });
        asked.await.or_else(|error| forgotten.get().cloned().ok_or(error))
    }
}

#[async_trait]
impl Wallet for ScrtWallet {
    fn address(&self) -> Result<String> {
        Ok(self.keys.address().to_string())
    }

    /// A node shows no mempool, so nothing is ever unconfirmed.
    async fn balance(&self, in_flight: &[Signed]) -> Result<Balance> {
        let (me, in_flight) = (self.keys.address(), &Stored::read_all(in_flight)?);
        self.ask(|node| async move {
            // In this order, a block in between can only make the result too low.
            let account = node.account(me).await?;
            let held = node.balance(me).await?;
            let leaving =
                in_flight.iter().filter(|tx| sequence::can_be_mined(tx, node.tip, account));
            let confirmed = held.minus(leaving.map(|tx| tx.cost).sum());
            Ok(Balance { confirmed, ..Balance::default() })
        })
        .await
    }

    async fn history(&self, limit: usize, _is_used: bool) -> Result<History> {
        let records = self.ask(|node| history::latest(node, self.keys.address(), limit)).await?;
        Ok(History { records, partial: None })
    }

    async fn probe(&self) -> Vec<Probe> {
        let probes = self.endpoints.iter().map(|endpoint| async move {
            let node = Node::connect(endpoint, &self.settings.chain_id);
            let outcome = async { self.check_contract(node.await?).await }.await;
            Probe { endpoint: endpoint.url().to_string(), outcome, warnings: Vec::new() }
        });
        join_all(probes).await
    }
}

#[async_trait]
impl Payee for ScrtWallet {
    async fn invoice_address(&self, _position: u32, _expires_at: i64) -> Result<String> {
        self.address()
    }

    fn uri(&self, _address: &str, _amount: Amount) -> Option<String> {
        None
    }

    async fn received(&self, filter: Filter) -> Result<Received> {
        let deadline = Instant::now() + CATCH_UP_LIMIT;
        let asked = self.ask(|node| async move {
            let done = timeout_at(deadline, self.inbound.catch_up(node)).await.ok().transpose()?;
            Ok((node.tip, done.is_some()))
        });
        let (tip, is_done) = asked.await?;
        let mut gaps = Gaps::default();
        if !is_done {
            let height = self.inbound.height().await?;
            gaps.partial = Some(format!(
                "The payments to this wallet are read up to block {height} of {tip}. Repeat this \
                 call, which goes on from there."
            ));
        }
        let amount = if let Filter::For(amount) = filter { Some(amount) } else { None };
        Ok(Received { tip, payments: self.inbound.payments(amount, tip).await?, gaps })
    }
}

impl Unsigned for ScrtDraft {
    fn fee(&self) -> Amount {
        self.unsigned.fee
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
        permit.ensure_covers(&self.transfer, self.fee(), false)?;
        self.unsigned.sign(&permit.signer())
    }
}

/// Nothing is ever replaced here.
fn only_version(versions: &[Signed]) -> Result<Stored> {
    Stored::read(versions.last().ok_or_else(|| Error::internal("a payment has no version"))?)
}

#[cfg(test)]
mod vectors;
