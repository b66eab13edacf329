//! USDC on an EVM network. `transfer` pays a person and `authorization` a seller; `logs` follows the
//! token's events, and `history` and `outcome` answer from them.

pub(crate) mod address;
mod authorization;
mod call;
mod fees;
mod history;
mod logs;
mod outcome;
mod receipt;
mod settings;
mod token;
mod transfer;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use alloy_primitives::Address;
use async_trait::async_trait;
use futures_util::future::join_all;
use sovr_core::text::quoted;
use sovr_core::{Amount, Chain, Code, Error, MINUTE_MS, Network, Result};
use sovr_evm::{Tag, address_of};
use sovr_gate::{Draft, Found, Outcome, Rail, Replacement, Signed, Transfer};
use sovr_home::{IdentityDir, clock};
use sovr_keys::Keys;

pub use self::authorization::Authorization;
use self::authorization::Checkout;
use self::call::{Call, Sent, Versions};
use self::logs::Store;
pub use self::receipt::PayerReceipt;
pub use self::settings::UsdcSettings;
use self::token::Token;
use crate::invoices::{Gaps, InvoiceId, Look, Marking, Payee, Received};
use crate::x402::{Demand, Offer};
use crate::{Balance, History, Probe, TxRecord, Wallet};

const KEY_PATH: &str = "m/44'/60'/0'/0/0";

/// A server that is started for one quick job does no reading between calls.
const FIRST_ROUND_MS: i64 = MINUTE_MS;

/// Clones share everything.
#[derive(Clone)]
pub struct UsdcWallet {
    settings: UsdcSettings,
    dir: IdentityDir,
    keys: Keys,
    me: OnceLock<Address>,
    token: Arc<Token>,
    store: Store,
    notes: Arc<Mutex<Notes>>,
}

/// What this process has seen. It only saves requests.
#[derive(Default)]
struct Notes {
    /// The unmined transactions that the node has had.
    taken: HashSet<String>,
    /// By nonce, a block at which it was used, for want of the very block.
    used_by: HashMap<u64, u64>,
    /// When logs are next read between calls, on the monotonic clock.
    next_round: i64,
}

struct Funds {
    /// The first that no block has.
    next_nonce: u64,
    unmined: Vec<Sent>,
    /// What is left after those and unused authorizations.
    free: Amount,
}

impl UsdcWallet {
    pub(crate) fn open(dir: &IdentityDir, keys: &Keys, settings: &UsdcSettings) -> Self {
        let notes = Notes { next_round: clock::now().mono + FIRST_ROUND_MS, ..Notes::default() };
        Self {
            settings: settings.clone(),
            dir: dir.clone(),
            keys: keys.clone(),
            me: OnceLock::new(),
            token: Arc::new(Token::new(settings, settings.urls.clone())),
            store: Store::new(dir, keys, &settings.network),
            notes: Arc::new(Mutex::new(notes)),
        }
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

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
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
        Ok(Box::new(self.build(transfer, self.funds(in_flight).await?).await?))
    }

    /// The ETH that gas does not take stays behind.
    async fn draft_all(&self, to: &str, in_flight: &[Signed]) -> Result<(Amount, Box<dyn Draft>)> {
        let funds = self.funds(in_flight).await?;
        if funds.free == Amount::ZERO {
            let hint = "Nothing was sent. Open payments count as spent.";
            return Err(Error::new(Code::InsufficientFunds, "The wallet holds no USDC.", hint));
        }
        let transfer = Transfer::plain(self.network().clone(), to.to_owned(), funds.free);
        Ok((transfer.amount, Box::new(self.build(&transfer, funds).await?)))
    }

    async fn redraft(&self, wanted: Replacement<'_>) -> Result<Option<Box<dyn Draft>>> {
        if wanted.versions.iter().any(|signed| Authorization::read(signed).is_some()) {
            return Err(Error::invalid(
                "This is a purchase, which its seller takes to the chain and pays the gas for.",
                "If the seller does not use it, it lapses within 11 minutes and frees its budget.",
            ));
        }
        Ok(self.rebuild(wanted).await?.map(|draft| Box::new(draft) as _))
    }

    fn waits_for(&self, later: &Signed, earlier: &Signed) -> bool {
        matches!([later, earlier].map(Sent::read), [Ok(a), Ok(b)] if a.nonce() > b.nonce())
    }

    async fn paid_before(&self, transfer: &Transfer, since: i64) -> Result<Vec<Found>> {
        match Call::of(transfer)? {
            Call { invoice: None, .. } => Ok(Vec::new()),
            call => self.made_before(call, since, transfer.reference.is_none()).await,
        }
    }

    async fn broadcast(&self, signed: &Signed) -> Result<()> {
        self.submit(signed).await
    }

    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome> {
        let signed = versions.last().ok_or_else(|| Error::internal("a payment has no version"))?;
        if let Some(authorization) = Authorization::read(signed) {
            return self.state_of(&authorization).await;
        }
        let outcome = self.fate(&Versions::read(versions)?).await?;
        if outcome != Outcome::Pending {
            self.notes().taken.retain(|txid| versions.iter().all(|it| it.txid != *txid));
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
        Ok(Balance { confirmed: self.funds(in_flight).await?.free, unconfirmed: Amount::ZERO })
    }

    async fn gas(&self) -> Result<Option<u128>> {
        Ok(Some(self.token.rpc.balance(self.me()?).await?))
    }

    async fn history(&self, limit: usize) -> Result<Vec<TxRecord>> {
        Ok(self.latest(limit, true).await?.records)
    }

    async fn history_so_far(&self, limit: usize, is_used: bool) -> Result<History> {
        self.latest(limit, is_used).await
    }

    fn is_due(&self) -> bool {
        clock::now().mono >= self.notes().next_round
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
        Ok(self.inbound(look).await?.0)
    }

    async fn received_so_far(&self, look: Look) -> Result<(Received, Gaps)> {
        self.inbound(look).await
    }
}

/// Without the authorizations.
fn transactions(signed: &[Signed]) -> Result<Vec<Sent>> {
    signed.iter().filter(|it| Authorization::read(it).is_none()).map(Sent::read).collect()
}

#[cfg(test)]
mod vectors;
