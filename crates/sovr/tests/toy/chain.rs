//! A whole chain in one module, written against the public interface alone. It has accounts with
//! Ed25519 keys and nonces, a fixed fee, and blocks that are final at once.

use std::sync::Arc;

use async_trait::async_trait;
use ed25519_dalek::Signer;
use serde::{Deserialize, Serialize};
use sovr_core::text::quoted;
use sovr_core::{Amount, Asset, AssetSpec, Code, Error, Expiry, Marking, Network, Result, Unit};
use sovr_gate::{
    BroadcastPermit, Draft, Found, Outcome, Rail, Signed, SpendPermit, Transfer, Unsigned,
};
use sovr_home::IdentityDir;
use sovr_keys::Keys;
use sovr_net::{Endpoint, NodeUrl};
use sovr_wallet::{
    Balance, Direction, Filter, Gaps, History, Inbound, NetworkSettings, Payee, Probe, Protocol,
    Received, Section, Setting, TxRecord, Variables, Wallet,
};

const TOY: Asset = Asset(&AssetSpec {
    name: "toy",
    unit: Unit::within_u64("TOY", 4),
    fee_unit: Unit::within_u64("TOY", 4),
    default_fee_max: Amount(100),
    default_daily_fee_max: Amount(1000),
    marking: Marking::Memo,
    expiry: Expiry::Unverified,
    credentials: &["SOVR_TOY_PASSWORD"],
});

pub const PROTOCOL: Protocol = Protocol {
    asset: TOY,
    read_settings: |section, variables| Ok(vec![Box::new(Settings::read(section, variables)?)]),
    is_address: |text, _| is_address(text),
    link_scheme: None,
};

const NETWORK: &str = "playground";
const KEY_PATH: &str = "m/44'/1'/7'";
const FEE: Amount = Amount(10);

#[derive(Debug)]
struct Settings {
    url: Option<NodeUrl>,
}

struct ToyWallet {
    network: Network,
    me: String,
    node: Option<Endpoint>,
}

struct ToyDraft {
    transfer: Transfer,
    body: Body,
}

/// What is signed.
#[derive(Serialize, Deserialize)]
struct Body {
    from: String,
    to: String,
    amount: Amount,
    nonce: usize,
    memo: Option<String>,
}

/// A transaction as it is sent. Its id is the first half of its signature.
#[derive(Serialize, Deserialize)]
struct Envelope {
    body: String,
    signature: String,
}

/// The node gives all that it has, oldest first.
#[derive(Deserialize)]
struct State {
    network: String,
    tip: u64,
    transactions: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    txid: String,
    height: Option<u64>,
    body: Body,
}

impl Settings {
    fn read(section: &Section, variables: Variables) -> Result<Self> {
        section.allow_only(&["url"])?;
        let url = Setting::variable("SOVR_TOY_URL", variables).or(section.text("url")?);
        Ok(Self { url: url.map(|url| url.urls()).transpose()?.and_then(|mut urls| urls.pop()) })
    }
}

impl NetworkSettings for Settings {
    fn network(&self) -> Network {
        Network { asset: TOY, name: NETWORK.to_owned(), mainnet: false }
    }

    fn open(&self, _: &IdentityDir, keys: &Keys) -> Result<Arc<dyn Wallet>> {
        let me = address(keys.ed25519_public_key(KEY_PATH)?);
        let node = self.url.clone().map(Endpoint::new);
        Ok(Arc::new(ToyWallet { network: self.network(), me, node }))
    }

    fn go_offline(&mut self) {
        self.url = None;
    }

    fn warnings(&self) -> Vec<String> {
        self.url.iter().filter_map(NodeUrl::warning).collect()
    }
}

impl ToyWallet {
    fn node(&self) -> Result<&Endpoint> {
        self.node.as_ref().ok_or_else(|| Protocol::offline(TOY))
    }

    async fn state(&self) -> Result<State> {
        let state: State = self.node()?.get("state").await?.json("a chain")?;
        if state.network != NETWORK {
            return Err(self.node()?.url().blame("is on another network"));
        }
        Ok(state)
    }

    /// `amount` is `None` for all.
    async fn build(
        &self,
        mut transfer: Transfer,
        amount: Option<Amount>,
        in_flight: &[Signed],
    ) -> Result<(Amount, Draft)> {
        let state = self.state().await?;
        // A new transaction would take its nonce.
        if let Some(earlier) = in_flight.iter().find(|signed| state.find(signed).is_none()) {
            return Err(self.node()?.url().blame(format!("lacks {}", earlier.txid)));
        }
        let held = state.spendable(&self.me);
        let amount = amount.unwrap_or(held.minus(FEE));
        if amount.plus(FEE) > held {
            let message = format!("The wallet holds {}.", TOY.unit.label(held));
            return Err(Error::new(Code::InsufficientFunds, message, "Pay less."));
        }
        transfer.amount = amount;
        let (from, to, memo) = (self.me.clone(), transfer.to.clone(), transfer.memo.clone());
        let body = Body { from, to, amount, nonce: state.sent_by(&self.me).count(), memo };
        Ok((amount, ToyDraft { transfer, body }.into()))
    }
}

#[async_trait]
impl Rail for ToyWallet {
    fn network(&self) -> &Network {
        &self.network
    }

    fn key_path(&self) -> &'static str {
        KEY_PATH
    }

    fn recipient(&self, text: &str) -> Result<String> {
        let refusal =
            || Error::invalid(format!("{} is no toy address.", quoted(text)), "Ask again.");
        is_address(text).then(|| text.to_owned()).ok_or_else(refusal)
    }

    fn check(&self, transfer: &Transfer) -> Result<()> {
        self.recipient(&transfer.to).map(drop)
    }

    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Draft> {
        Ok(self.build(transfer.clone(), Some(transfer.amount), in_flight).await?.1)
    }

    async fn draft_all(&self, to: &str, in_flight: &[Signed]) -> Result<(Amount, Draft)> {
        let transfer = Transfer::plain(self.network.clone(), to.to_owned(), Amount::ZERO);
        self.build(transfer, None, in_flight).await
    }

    async fn broadcast(&self, permit: BroadcastPermit) -> Result<()> {
        let envelope = String::from_utf8_lossy(&permit.signed().bytes);
        self.node()?.post("transactions", &envelope).await?.text("an answer", |_| Some(()))
    }

    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome> {
        let state = self.state().await?;
        Ok(match versions.iter().find_map(|signed| state.find(signed)) {
            None => Outcome::Unseen,
            Some(Listed { height: None, .. }) => Outcome::Pending,
            Some(Listed { txid, .. }) => Outcome::Mined { txid: txid.clone(), is_final: true },
        })
    }

    async fn paid_before(&self, transfer: &Transfer, _since: i64) -> Result<Vec<Found>> {
        let state = self.state().await?;
        let paying = state.sent_by(&self.me).filter(|it| it.body.memo == transfer.memo);
        let found = paying.map(|it| (it.txid.clone(), it.height.is_some()));
        Ok(found.map(|(txid, is_mined)| Found { txid, fee: FEE, is_mined }).collect())
    }
}

#[async_trait]
impl Wallet for ToyWallet {
    fn address(&self) -> Result<String> {
        Ok(self.me.clone())
    }

    async fn balance(&self, in_flight: &[Signed]) -> Result<Balance> {
        let state = self.state().await?;
        let mut confirmed = state.spendable(&self.me);
        for signed in in_flight.iter().filter(|signed| state.find(signed).is_none()) {
            let envelope: Envelope =
                serde_json::from_slice(&signed.bytes).map_err(Error::internal)?;
            let body: Body = serde_json::from_str(&envelope.body).map_err(Error::internal)?;
            confirmed = confirmed.minus(body.amount.plus(FEE));
        }
        let waiting = state.paid_to(&self.me).filter(|it| it.height.is_none());
        Ok(Balance {
            confirmed,
            unconfirmed: waiting.map(|it| it.body.amount).sum(),
            locked: None,
            gas: None,
        })
    }

    async fn history(&self, limit: usize, _is_used: bool) -> Result<History> {
        let state = self.state().await?;
        let record = |listed @ Listed { txid, body, .. }: &Listed| {
            let (direction, other, fee) = match body.from == self.me {
                true => (Direction::Out, &body.to, Some(TOY.unit.format(FEE))),
                false => (Direction::In, &body.from, None),
            };
            TxRecord {
                txid: txid.clone(),
                direction,
                amount: TOY.unit.format(body.amount),
                amount_base: body.amount,
                fee,
                counterparty: Some(other.clone()),
                confirmed: listed.height.is_some(),
                confirmations: listed.height.is_some().into(),
                ts: None,
                memo: body.memo.clone(),
            }
        };
        let all = state.transactions.iter().rev();
        let ours = all.filter(|it| it.body.from == self.me || it.body.to == self.me);
        Ok(History { records: ours.take(limit).map(record).collect(), partial: None })
    }

    async fn probe(&self) -> Vec<Probe> {
        let Some(node) = &self.node else { return Vec::new() };
        let outcome = self.state().await.map(drop);
        vec![Probe { endpoint: node.url().to_string(), outcome, warnings: Vec::new() }]
    }
}

#[async_trait]
impl Payee for ToyWallet {
    async fn invoice_address(&self, _position: u32, _expires_at: i64) -> Result<String> {
        self.address()
    }

    fn uri(&self, _address: &str, _amount: Amount) -> Option<String> {
        None
    }

    async fn received(&self, _filter: Filter) -> Result<Received> {
        let state = self.state().await?;
        let payments = state.paid_to(&self.me).map(|Listed { txid, height, body }| Inbound {
            txid: txid.clone(),
            amount: body.amount,
            memo: body.memo.clone(),
            from: vec![body.from.clone()],
            height: *height,
            confirmations: height.is_some().into(),
            ..Inbound::default()
        });
        Ok(Received { tip: state.tip, payments: payments.collect(), gaps: Gaps::default() })
    }
}

impl Unsigned for ToyDraft {
    fn fee(&self) -> Amount {
        FEE
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
        permit.ensure_covers(&self.transfer, FEE, false)?;
        let body = serde_json::to_string(&self.body).map_err(Error::internal)?;
        let signature = permit.signer().ed25519_key()?.sign(body.as_bytes()).to_bytes();
        let envelope = Envelope { body, signature: hex::encode(signature) };
        let bytes = serde_json::to_vec(&envelope).map_err(Error::internal)?;
        Ok(Signed { txid: hex::encode(&signature[..32]), bytes })
    }
}

impl State {
    fn find(&self, signed: &Signed) -> Option<&Listed> {
        self.transactions.iter().find(|it| it.txid == signed.txid)
    }

    fn sent_by(&self, address: &str) -> impl Iterator<Item = &Listed> {
        self.transactions.iter().filter(move |it| it.body.from == address)
    }

    fn paid_to(&self, address: &str) -> impl Iterator<Item = &Listed> {
        self.transactions.iter().filter(move |it| it.body.to == address)
    }

    fn spendable(&self, address: &str) -> Amount {
        let mined = self.paid_to(address).filter(|it| it.height.is_some());
        let got: Amount = mined.map(|it| it.body.amount).sum();
        got.minus(self.sent_by(address).map(|it| it.body.amount.plus(FEE)).sum())
    }
}

/// `toy`, the key, and a byte that checks it.
fn address(key: [u8; 32]) -> String {
    format!("toy{}{:02x}", hex::encode(key), key.iter().fold(0, |check, byte| check ^ byte))
}

fn is_address(text: &str) -> bool {
    let key = text.get(3..67).and_then(|key| hex::FromHex::from_hex(key).ok());
    key.is_some_and(|key| address(key) == text)
}
