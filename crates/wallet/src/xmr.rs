//! Monero. Addresses are derived here; monero-wallet-rpc scans the chain and builds transactions.

mod address;
mod draft;
mod funds;
mod outcome;
mod prepared;
mod remote;
mod rpc;
mod settings;
mod setup;
mod transfers;

use async_trait::async_trait;
use sovr_core::{Amount, Chain, Error, Network, Result};
use sovr_gate::{Draft, Found, Outcome, Rail, Replacement, Signed, Transfer, Urgency};
use sovr_keys::Keys;

use self::draft::{Drafter, XmrDraft};
use self::funds::{Coins, Funds};
use self::outcome::Suspects;
use self::prepared::Prepared;
use self::remote::Remote;
use self::rpc::Rpc;
pub(crate) use self::settings::XmrNetwork;
pub use self::settings::XmrSettings;
pub use self::setup::XmrSetup;
use crate::invoices::{Look, Marking, Payee, Received};
use crate::{Balance, Locked, Probe, TxRecord, Wallet};

/// How far an issuer's clock may be ahead of the time that a miner puts in a block.
const CLOCK_SLACK_MS: i64 = 120 * sovr_core::MINUTE_MS;

pub struct XmrWallet {
    network: Network,
    params: XmrNetwork,
    keys: Keys,
    /// Or why there is none.
    remote: Result<Remote>,
    suspects: Suspects,
}

impl XmrWallet {
    pub fn open(keys: &Keys, settings: &XmrSettings) -> Self {
        Self {
            network: settings.network.into(),
            params: settings.network,
            keys: keys.clone(),
            remote: Remote::new(keys, settings),
            suspects: Suspects::default(),
        }
    }

    fn remote(&self) -> Result<&Remote> {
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

    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Box<dyn Draft>> {
        let drafter = Drafter::new(self.rpc().await?, decode_all(in_flight)?).await?;
        Ok(Box::new(drafter.payment(transfer).await?))
    }

    async fn draft_all(&self, to: &str, in_flight: &[Signed]) -> Result<(Amount, Box<dyn Draft>)> {
        let drafter = Drafter::new(self.rpc().await?, decode_all(in_flight)?).await?;
        let (amount, draft) = drafter.sweep(&self.network, to).await?;
        Ok((amount, Box::new(draft)))
    }

    async fn redraft(&self, wanted: Replacement<'_>) -> Result<Option<Box<dyn Draft>>> {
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
        let draft =
            XmrDraft::cancellation(rpc, &self.address()?, wanted.transfer, &versions).await?;
        Ok(Some(Box::new(draft)))
    }

    async fn paid_before(&self, transfer: &Transfer, since: i64) -> Result<Vec<Found>> {
        let earliest = since.saturating_sub(CLOCK_SLACK_MS);
        let found = outcome::paid_since(self.rpc().await?, transfer, earliest).await?;
        if found.is_empty() {
            outcome::ensure_none_is_unmined(self.remote()?.created_at().await?, since)?;
        }
        Ok(found)
    }

    async fn broadcast(&self, signed: &Signed) -> Result<()> {
        Prepared::decode(signed)?.relay(self.rpc().await?).await
    }

    async fn outcome(&self, versions: &[Signed]) -> Result<Outcome> {
        outcome::outcome(self.rpc().await?, &decode_all(versions)?, &self.suspects).await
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

    async fn locked(&self) -> Result<Option<Locked>> {
        Ok(Some(Funds::read(self.rpc().await?).await?.locked()))
    }

    async fn history(&self, limit: usize) -> Result<Vec<TxRecord>> {
        transfers::history(self.rpc().await?, self.params, limit).await
    }

    async fn probe(&self) -> Vec<Probe> {
        let Ok(remote) = &self.remote else { return Vec::new() };
        let (rpc, outcome) = (remote.unguarded(), remote.ready().await.map(drop));
        let warnings = login_warning(rpc).await.filter(|_| outcome.is_ok()).into_iter().collect();
        vec![Probe { endpoint: rpc.url().to_string(), outcome, warnings }]
    }
}

#[async_trait]
impl Payee for XmrWallet {
    fn marking(&self) -> Marking {
        Marking::Address
    }

    async fn first_free_position(&self) -> Result<u32> {
        Ok(transfers::last_paid_subaddress(self.rpc().await?).await?.saturating_add(1))
    }

    async fn invoice_address(&self, position: u32, _expires_at: i64) -> Result<String> {
        self.remote()?.watch(position).await
    }

    fn uri(&self, address: &str, amount: Amount) -> Option<String> {
        Some(format!("monero:{address}?tx_amount={}", Chain::Xmr.unit().format(amount)))
    }

    async fn received(&self, look: Look) -> Result<Received> {
        transfers::received(self.rpc().await?, look).await
    }
}

async fn login_warning(rpc: &Rpc) -> Option<String> {
    (!rpc.has_asked_for_login().await).then(|| {
        format!(
            "monero-wallet-rpc at {} asks for no login, so whoever can reach it can spend \
             everything, past every cap. Start it with --rpc-login.",
            rpc.url()
        )
    })
}

fn decode_all(signed: &[Signed]) -> Result<Vec<Prepared>> {
    signed.iter().map(Prepared::decode).collect()
}

fn is_hash(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
