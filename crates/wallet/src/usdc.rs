//! USDC on an EVM network. `transfer` pays a person and `authorization` a seller; `logs` follows the
//! token's events, and `history` and `outcome` answer from them.

mod authorization;
mod call;
mod fees;
mod history;
mod logs;
mod outcome;
mod settings;
mod token;
mod transfer;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use alloy_primitives::Address;
use async_trait::async_trait;
use futures_util::future::join_all;
use sovr_core::text::quoted;
use sovr_core::{
    Amount, Asset, AssetSpec, Code, Error, Expiry, MINUTE_MS, Marking, Network, Result, Unit,
};
use sovr_evm::{Tag, address_of};
use sovr_gate::{BroadcastPermit, Draft, Found, Outcome, Rail, Replacement, Signed, Transfer};
use sovr_home::{IdentityDir, clock};
use sovr_keys::{Keys, statement};
use sovr_net::NodeUrl;

pub use self::authorization::Authorization;
use self::authorization::Checkout;
use self::call::{Call, SignedTx, Versions};
use self::logs::Store;
pub use self::settings::UsdcSettings;
use self::token::Token;
use crate::x402::Offer;
use crate::{
    Balance, EvmToken, Filter, History, InvoiceId, NetworkSettings, Payee, Probe, Protocol,
    Received, Wallet, evm_address,
};

const KEY_PATH: &str = "m/44'/60'/0'/0/0";

/// A server that is started for one quick job does no reading between calls.
const FIRST_ROUND_MS: i64 = MINUTE_MS;

pub const USDC: Asset = Asset(&AssetSpec {
    name: "usdc",
    unit: Unit::within_u64("USDC", 6),
    fee_unit: Unit::new("ETH", 18),
    default_fee_max: Amount(500_000_000_000_000),
    default_daily_fee_max: Amount(2_000_000_000_000_000),
    marking: Marking::Amount,
    expiry: Expiry::Verified,
    credentials: &[],
});

pub const PROTOCOL: Protocol = Protocol {
    asset: USDC,
    read_settings: |section, variables| {
        let networks = UsdcSettings::read(section, variables)?;
        Ok(networks.into_iter().map(|it| Box::new(it) as _).collect())
    },
    is_address: |text, _| evm_address::parse(text).is_ok(),
    link_scheme: Some("ethereum"),
};

/// Clones share everything.
#[derive(Clone)]
pub struct UsdcWallet {
    settings: UsdcSettings,
    dir: IdentityDir,
    keys: Keys,
    me: OnceLock<Address>,
    token: Arc<Token>,
    store: Store,
    cache: Arc<Mutex<Cache>>,
}

/// What this process has seen. It only saves requests.
#[derive(Default)]
struct Cache {
    /// The unmined transactions that the node has had.
    taken: HashSet<String>,
    /// For a nonce whose block is unknown, a height by which it had been used.
    used_by: HashMap<u64, u64>,
    /// When logs are next read between calls, on the monotonic clock.
    next_round: i64,
}

struct Funds {
    /// The first nonce that no block has used.
    next_nonce: u64,
    unmined: Vec<SignedTx>,
    /// The balance, less the unmined transfers and the unused authorizations.
    free: Amount,
}

impl NetworkSettings for UsdcSettings {
    fn network(&self) -> Network {
        self.network.clone()
    }

    fn open(&self, dir: &IdentityDir, keys: &Keys) -> Result<Arc<dyn Wallet>> {
        Ok(Arc::new(UsdcWallet::open(dir, keys, self)))
    }

    fn go_offline(&mut self) {
        self.urls.clear();
    }

    fn warnings(&self) -> Vec<String> {
        self.urls.iter().filter_map(NodeUrl::warning).collect()
    }
}

impl UsdcWallet {
    pub(crate) fn open(dir: &IdentityDir, keys: &Keys, settings: &UsdcSettings) -> Self {
        let cache = Cache { next_round: clock::now().mono + FIRST_ROUND_MS, ..Cache::default() };
        Self {
            settings: settings.clone(),
            dir: dir.clone(),
            keys: keys.clone(),
            me: OnceLock::new(),
            token: Arc::new(Token::new(settings, settings.urls.clone())),
            store: Store::new(dir, keys, &settings.network),
            cache: Arc::new(Mutex::new(cache)),
        }
    }

    pub fn checkout(self: Arc<Self>, offer: Offer) -> Arc<dyn Rail> {
        Arc::new(Checkout { wallet: self, offer })
    }

    fn me(&self) -> Result<Address> {
        if let Some(me) = self.me.get() {
            return Ok(*me);
        }
        let key = self.keys.public_key(KEY_PATH)?;
        Ok(*self.me.get_or_init(|| address_of(&key)))
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn funds(&self, in_flight: &[Signed]) -> Result<Funds> {
        self.token.connect().await?;
        // With the balance read last, a block in between can only make the result too low.
        let next_nonce = self.token.rpc.nonce(self.me()?, Tag::Latest).await?;
        let mut unmined = transactions(in_flight)?;
        unmined.retain(|sent| sent.nonce() >= next_nonce);
        let mut leaving: Amount = unmined.iter().filter_map(|it| Some(it.call?.amount)).sum();
        for authorization in in_flight.iter().filter_map(Authorization::read) {
            if self.state_of(&authorization).await? == Outcome::Held {
                leaving = leaving.plus(authorization.amount);
            }
        }
        let free = self.token.held_by(self.me()?).await?.minus(leaving);
        Ok(Funds { next_nonce, unmined, free })
    }

    fn ensure_covered(&self, amount: Amount, held: Amount) -> Result<()> {
        if amount <= held {
            return Ok(());
        }
        let [amount, held] = [amount, held].map(|dollars| USDC.unit.label(dollars));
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

    fn key_path(&self) -> &'static str {
        KEY_PATH
    }

    fn recipient(&self, text: &str) -> Result<String> {
        let parsed = evm_address::parse(text).and_then(|to| match to == self.settings.token {
            true => Err("is the token's own contract, where money is lost"),
            false => Ok(to.to_string()),
        });
        let hint = "Ask the payee for the address again.";
        parsed.map_err(|why| Error::invalid(format!("{} {why}.", quoted(text)), hint))
    }

    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Draft> {
        Ok(self.build(transfer, self.funds(in_flight).await?).await?.into())
    }

    /// The ETH that gas does not take stays behind.
    async fn draft_all(&self, to: &str, in_flight: &[Signed]) -> Result<(Amount, Draft)> {
        let funds = self.funds(in_flight).await?;
        if funds.free == Amount::ZERO {
            let hint = "Nothing was sent. Open payments count as spent.";
            return Err(Error::new(Code::InsufficientFunds, "The wallet holds no USDC.", hint));
        }
        let transfer = Transfer::plain(self.network().clone(), to.to_owned(), funds.free);
        Ok((transfer.amount, self.build(&transfer, funds).await?.into()))
    }

    async fn redraft(&self, wanted: Replacement<'_>) -> Result<Option<Draft>> {
        if wanted.versions.iter().any(|signed| Authorization::read(signed).is_some()) {
            return Err(Error::invalid(
                "This is a purchase, which its seller takes to the chain and pays the gas for.",
                "If the seller does not use it, it lapses within 11 minutes and frees its budget.",
            ));
        }
        Ok(self.rebuild(wanted).await?.map(Draft::from))
    }

    fn waits_for(&self, later: &Signed, earlier: &Signed) -> bool {
        matches!([later, earlier].map(SignedTx::read), [Ok(a), Ok(b)] if a.nonce() > b.nonce())
    }

    async fn paid_before(&self, transfer: &Transfer, since: i64) -> Result<Vec<Found>> {
        match Call::of(transfer)? {
            Call { invoice: None, .. } => Ok(Vec::new()),
            call => self.made_before(call, since, transfer.reference.is_none()).await,
        }
    }

    async fn broadcast(&self, permit: BroadcastPermit) -> Result<()> {
        let txid = permit.signed().txid.clone();
        self.token.rpc.send(permit).await?;
        self.cache().taken.insert(txid);
        Ok(())
    }

    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome> {
        let signed = versions.last().ok_or_else(|| Error::internal("a payment has no version"))?;
        if let Some(authorization) = Authorization::read(signed) {
            return self.state_of(&authorization).await;
        }
        let outcome = self.transfer_outcome(&Versions::read(versions)?).await?;
        if outcome != Outcome::Pending {
            self.cache().taken.retain(|txid| versions.iter().all(|it| it.txid != *txid));
        }
        Ok(outcome)
    }
}

#[async_trait]
impl Wallet for UsdcWallet {
    fn address(&self) -> Result<String> {
        self.me().map(|me| me.to_string())
    }

    async fn balance(&self, in_flight: &[Signed]) -> Result<Balance> {
        let confirmed = self.funds(in_flight).await?.free;
        let gas = Some(Amount(self.token.rpc.balance(self.me()?).await?));
        Ok(Balance { confirmed, gas, ..Balance::default() })
    }

    fn payer_receipt(&self, invoice: InvoiceId, txid: &str) -> Result<Option<String>> {
        statement::sign_receipt(&self.keys, KEY_PATH, &format!("{invoice}.{txid}")).map(Some)
    }

    fn is_called(&self, name: &str) -> bool {
        self.settings.names().iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    fn evm_token(&self) -> Option<EvmToken> {
        Some(EvmToken { chain_id: self.settings.chain_id, contract: self.settings.token })
    }

    async fn history(&self, limit: usize, is_used: bool) -> Result<History> {
        self.latest(limit, is_used).await
    }

    fn is_due(&self) -> bool {
        clock::now().mono >= self.cache().next_round
    }

    async fn keep_up(&self, is_used: bool) -> Result<()> {
        self.read_between_calls(is_used).await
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
    async fn invoice_address(&self, _position: u32, _expires_at: i64) -> Result<String> {
        self.address()
    }

    /// EIP-681.
    fn uri(&self, address: &str, amount: Amount) -> Option<String> {
        let UsdcSettings { token, chain_id, .. } = &self.settings;
        Some(format!("ethereum:{token}@{chain_id}/transfer?address={address}&uint256={}", amount.0))
    }

    async fn received(&self, filter: Filter) -> Result<Received> {
        self.inbound(filter).await
    }
}

/// Without the authorizations.
fn transactions(signed: &[Signed]) -> Result<Vec<SignedTx>> {
    signed.iter().filter(|it| Authorization::read(it).is_none()).map(SignedTx::read).collect()
}

#[cfg(test)]
mod vectors;
