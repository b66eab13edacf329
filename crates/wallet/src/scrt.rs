//! Secret Network. `tx`, `cipher` and `history` work on plain data; `lcd` asks a node; `sequence`
//! decides from an account's sequence what may be signed and what became of a transaction;
//! `inbound` remembers what was received.

mod cipher;
mod history;
mod inbound;
mod lcd;
mod names;
mod proto;
mod sequence;
mod settings;
mod tx;

use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use sovr_core::{Address, Amount, Chain, Code, Error, Network, Result};
use sovr_gate::{Draft, Found, Outcome, Rail, Replacement, Signed, SpendPermit, Transfer, Urgency};
use sovr_home::IdentityDir;
use sovr_keys::Keys;
use tokio::time::{Instant, timeout_at};

use self::inbound::Inflow;
use self::lcd::{Lcd, Node};
pub use self::names::Name;
pub use self::settings::ScrtSettings;
use self::tx::{Stored, Unsigned};
use crate::invoices::{Gaps, Look, Marking, Payee, Received};
use crate::{Balance, Probe, TxRecord, Wallet};

const DENOM: &str = "uscrt";
/// About ten minutes.
const LIFETIME_BLOCKS: u64 = 100;
/// How far an issuer's clock may be ahead of the chain's.
const CLOCK_SLACK_MS: i64 = 10 * sovr_core::MINUTE_MS;
/// For how long one call reads payments that are new.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(35);

pub struct ScrtWallet {
    settings: ScrtSettings,
    keys: Keys,
    lcds: Vec<Lcd>,
    inflow: Inflow,
}

struct ScrtDraft {
    keys: Keys,
    transfer: Transfer,
    unsigned: Unsigned,
}

impl ScrtWallet {
    pub(crate) fn open(dir: &IdentityDir, keys: &Keys, settings: &ScrtSettings) -> Self {
        let lcds = settings.urls.iter().map(|url| Lcd::new(url, &settings.chain_id)).collect();
        let inflow = Inflow::new(dir, keys, &settings.network);
        Self { settings: settings.clone(), keys: keys.clone(), lcds, inflow }
    }

    /// With `sweeps`, the amount becomes all that the fee leaves.
    async fn build(
        &self,
        node: Node<'_>,
        mut transfer: Transfer,
        sweeps: bool,
        in_flight: &[Stored],
    ) -> Result<ScrtDraft> {
        let (me, to) = (self.keys.address(), transfer.to.parse()?);
        let account = sequence::wait_for_turn(node, me, in_flight).await?;
        let held = node.balance(me).await?;
        let registered = Name::registered_by(&transfer);
        let gas = match registered {
            Some(_) => self.settings.contract_gas,
            None => self.settings.send_gas,
        };
        let fee = self.settings.fee(gas);
        if sweeps {
            transfer.amount = held.minus(fee).max(Amount(1));
        }
        if transfer.amount.0.checked_add(fee.0).is_none_or(|needed| needed > held.0) {
            return Err(insufficient(me, held, transfer.amount, fee));
        }
        let account = account.ok_or_else(|| node.blame("shows a balance but no account"))?;
        let (message, memo) = match registered {
            Some(name) => {
                let call = self.registration_call(node, &name).await?;
                (tx::execute(me, &to, call, transfer.amount), None)
            }
            None => (tx::send(me, &to, transfer.amount), transfer.memo.clone()),
        };
        let unsigned = Unsigned {
            message,
            memo: memo.unwrap_or_default(),
            timeout_height: node.tip.saturating_add(LIFETIME_BLOCKS),
            gas,
            fee,
            account,
            chain_id: self.settings.chain_id.clone(),
        };
        Ok(ScrtDraft { keys: self.keys.clone(), transfer, unsigned })
    }

    /// Puts a whole question to the first node that is on our chain and can answer it.
    async fn ask<'a, T, Answer: Future<Output = Result<T>>>(
        &'a self,
        question: impl Fn(Node<'a>) -> Answer,
    ) -> Result<T> {
        if self.lcds.is_empty() {
            return Err(crate::settings::offline(sovr_core::Chain::Scrt));
        }
        let mut failures = Error::unavailable("", "");
        for lcd in &self.lcds {
            let answer = match lcd.connect().await {
                Ok(node) => question(node).await,
                Err(error) => Err(error),
            };
            match answer {
                Err(error) if error.code == Code::Unavailable && !sequence::is_busy(&error) => {
                    let message = format!("{} {}", failures.message, error.message);
                    failures = Error::unavailable(message.trim_start(), error.hint);
                }
                answer => return answer,
            }
        }
        Err(failures)
    }
}

#[async_trait]
impl Rail for ScrtWallet {
    fn network(&self) -> &Network {
        &self.settings.network
    }

    fn recipient(&self, text: &str) -> Result<String> {
        text.parse::<Address>().map(String::from)
    }

    /// The chain has no dust limit, and its limit on memos is the gate's own.
    fn check(&self, transfer: &Transfer) -> Result<()> {
        self.recipient(&transfer.to).map(drop)
    }

    async fn draft(&self, transfer: &Transfer, in_flight: &[Signed]) -> Result<Box<dyn Draft>> {
        let in_flight = Stored::read_all(in_flight)?;
        Ok(Box::new(self.ask(|node| self.build(node, transfer.clone(), false, &in_flight)).await?))
    }

    async fn draft_all(&self, to: &str, in_flight: &[Signed]) -> Result<(Amount, Box<dyn Draft>)> {
        let in_flight = Stored::read_all(in_flight)?;
        let transfer = Transfer::plain(self.network().clone(), to.to_owned(), Amount::ZERO);
        let draft = self.ask(|node| self.build(node, transfer.clone(), true, &in_flight)).await?;
        Ok((draft.transfer.amount, Box::new(draft)))
    }

    async fn redraft(&self, wanted: Replacement<'_>) -> Result<Option<Box<dyn Draft>>> {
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

    async fn broadcast(&self, signed: &Signed) -> Result<()> {
        self.ask(|node| node.broadcast(signed)).await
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
            let leaving = in_flight.iter().filter(|tx| sequence::is_live(tx, node.tip, account));
            let confirmed = held.minus(leaving.map(|tx| tx.cost).sum());
            Ok(Balance { confirmed, unconfirmed: Amount::ZERO })
        })
        .await
    }

    async fn history(&self, limit: usize) -> Result<Vec<TxRecord>> {
        self.ask(|node| history::latest(node, self.keys.address(), limit)).await
    }

    async fn probe(&self) -> Vec<Probe> {
        let probes = self.lcds.iter().map(|lcd| async move {
            let outcome = async { self.check_contract(lcd.connect().await?).await }.await;
            Probe { endpoint: lcd.name(), outcome, warnings: Vec::new() }
        });
        join_all(probes).await
    }
}

#[async_trait]
impl Payee for ScrtWallet {
    fn marking(&self) -> Marking {
        Marking::Memo
    }

    async fn invoice_address(&self, _position: u32, _expires_at: i64) -> Result<String> {
        self.address()
    }

    fn uri(&self, _address: &str, _amount: Amount) -> Option<String> {
        None
    }

    async fn received(&self, look: Look) -> Result<Received> {
        match self.received_so_far(look).await? {
            (_, Gaps { partial: Some(why), .. }) => Err(Error::unavailable(why, "")),
            (received, _) => Ok(received),
        }
    }

    async fn received_so_far(&self, look: Look) -> Result<(Received, Gaps)> {
        let deadline = Instant::now() + CATCH_UP_LIMIT;
        let asked = self.ask(|node| async move {
            let done = timeout_at(deadline, self.inflow.catch_up(node)).await.ok().transpose()?;
            Ok((node.tip, done.is_some()))
        });
        let (tip, is_done) = asked.await?;
        let mut gaps = Gaps::default();
        if !is_done {
            let height = self.inflow.height().await?;
            gaps.partial = Some(format!(
                "The payments to this wallet are read up to block {height} of {tip}. Repeat this \
                 call, which goes on from there."
            ));
        }
        let amount = if let Look::For(amount) = look { Some(amount) } else { None };
        Ok((Received { tip, payments: self.inflow.payments(amount, tip).await? }, gaps))
    }
}

impl Draft for ScrtDraft {
    fn fee(&self) -> Amount {
        self.unsigned.fee
    }

    fn sign(self: Box<Self>, permit: SpendPermit) -> Result<Signed> {
        if (permit.transfer(), permit.fee()) != (&self.transfer, self.fee()) || permit.cancels() {
            return Err(Error::internal("a permit is for another transaction"));
        }
        self.unsigned.sign(&self.keys)
    }
}

/// Nothing is ever replaced here.
fn only_version(versions: &[Signed]) -> Result<Stored> {
    Stored::read(versions.last().ok_or_else(|| Error::internal("a payment has no version"))?)
}

fn insufficient(me: &Address, held: Amount, amount: Amount, fee: Amount) -> Error {
    let [held, amount, fee] = [held, amount, fee].map(|coins| Chain::Scrt.unit().label(coins));
    Error::new(
        Code::InsufficientFunds,
        format!("This needs {amount} and a fee of {fee}, but the wallet holds {held}."),
        format!("Pay less, or have SCRT sent to {me}."),
    )
}

#[cfg(test)]
mod vectors;
