//! The owner's own payments, and speeding up, cancelling or closing those that are stuck.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use sovr_core::text::quoted;
use sovr_core::{Amount, Asset, Code, Error, Id, Network, Result};
use sovr_gate::ledger::{Payment, Receipt};
use sovr_gate::{Amendment, Assent, Gate, Quoted, Rail, SpendingKeys, Withdrawal};
use sovr_home::{Home, IdentityDir};
use sovr_keys::Keys;
use sovr_wallet::{Wallet, WalletSettings, Wallets};

use crate::custody::{self, Prompt};

/// Someone is waiting at a terminal, so a silent node gets less time than a payment gives it.
pub(crate) const NODE_TIMEOUT: Duration = Duration::from_secs(10);

/// An identity's wallets, opened by their owner.
pub struct OwnerWallets {
    gate: Gate,
    keys: SpendingKeys,
    wallets: Wallets,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    #[serde(flatten)]
    pub receipt: Receipt,
    /// `agent` or `owner`.
    pub by: &'static str,
    /// What was bought, if it is a purchase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// An identity's payments that are not final.
pub struct OpenPayments {
    pub payments: Vec<Payment>,
    /// Why some could not be checked against their chain.
    pub warnings: Vec<String>,
}

impl OwnerWallets {
    /// Reads no policy, so that a broken one cannot keep the owner from withdrawing.
    pub fn open(dir: &IdentityDir, prompt: &dyn Prompt) -> Result<Self> {
        let keys = SpendingKeys::derive(&custody::open(dir, prompt)?.phrase)?;
        prompt.authority(dir.home())?;
        let wallets = Wallets::open(dir, keys.keys(), &WalletSettings::load(dir)?)?;
        Ok(Self { gate: Gate::new(dir.clone()), keys, wallets })
    }

    /// `amount` is `None` for all.
    pub async fn send(
        &self,
        asset: Asset,
        network: Option<&str>,
        to: &str,
        amount: Option<Amount>,
        assent: Assent,
    ) -> Result<Quoted> {
        let (wallet, to, asked) = self.wallets.recipient(asset, network, to, amount)?;
        let rail: Arc<dyn Rail> = wallet;
        if self.is_unguarded(rail.network())? {
            return Err(Error::new(
                Code::PolicyDenied,
                format!(
                    "{} is real money, and this home has no owner key to show that it is the \
                     owner who asks.",
                    rail.network()
                ),
                "Nothing was sent. Run `sovr owner init`, and then this again.",
            ));
        }

        if let (None, Some(asked)) = (amount, asked) {
            let unit = asset.unit;
            let message = format!("The URI asks for {}, and --amount says all.", unit.label(asked));
            return Err(Error::invalid(message, "Give that amount, or the bare address."));
        }
        self.gate.withdraw(&rail, &self.keys, Withdrawal { to, amount }, assent).await
    }

    pub async fn amend(
        &self,
        payment: &Payment,
        amendment: Amendment,
        assent: Assent,
    ) -> Result<Quoted> {
        let (gate, id, network) = (&self.gate, payment.id, &payment.transfer.network);
        let rail: Arc<dyn Rail> = self.wallets.closest_to(network)?;
        if !self.is_unguarded(rail.network())? {
            return gate.amend(&rail, &self.keys, id, amendment, assent).await;
        }
        let cap = gate.policy()?.caps(network.asset).fee_max;
        let assent = match assent {
            Assent::NotYet => Assent::NotYet,
            Assent::FeeUpTo(most) => Assent::FeeUpTo(most.min(cap)),
            Assent::AnyFee => Assent::FeeUpTo(cap),
        };
        match gate.amend(&rail, &self.keys, id, amendment, assent).await? {
            Quoted::Quote(quote) if quote.fee > cap => {
                let [fee, cap] = [quote.fee, cap].map(|it| network.asset.fee_unit.label(it));
                Err(Error::new(
                    Code::PolicyDenied,
                    format!("This takes a fee of {fee} in real money, over fee_max of {cap}."),
                    "Only the owner key lifts that cap. Run `sovr owner init`, or raise the cap.",
                ))
            }
            quoted => Ok(quoted),
        }
    }

    /// Whether it is real money, and no owner key tells the owner from an agent's shell.
    fn is_unguarded(&self, network: &Network) -> Result<bool> {
        Ok(network.mainnet && self.gate.dir().home().owner()?.is_none())
    }
}

impl OpenPayments {
    /// Asks the chains if there are keys. It signs and sends nothing.
    pub async fn read(dir: &IdentityDir, keys: Option<&Keys>) -> Result<Self> {
        let gate = Gate::new(dir.clone());
        let open = || {
            gate.commit_async(|commit| {
                Ok(Vec::from_iter(commit.ledger()?.payments().filter(|it| !it.is_final()).cloned()))
            })
        };
        let (payments, mut warnings) = (open().await?, Vec::new());
        let Some(keys) = keys.filter(|_| !payments.is_empty()) else {
            return Ok(Self { payments, warnings });
        };
        let wallets = WalletSettings::load(dir).and_then(|it| Wallets::open(dir, keys, &it));
        let gate = &gate;
        let inspect = |wallet: Arc<dyn Wallet>| async move {
            let rail: Arc<dyn Rail> = wallet;
            let seen = tokio::time::timeout(NODE_TIMEOUT, gate.inspect(&rail, keys)).await;
            seen.map_err(|_| format!("The {} node took too long.", rail.network().asset))?
                .map_err(|error| error.message)
        };
        let mut seen = Vec::new();
        for answer in join_all(wallets.iter().flat_map(Wallets::all).map(inspect)).await {
            match answer {
                Ok(payments) => seen.extend(payments),
                Err(cause) => warnings.push(format!("Open payments may be out of date. {cause}")),
            }
        }
        let latest =
            |known: Payment| seen.iter().find(|it| it.id == known.id).cloned().unwrap_or(known);
        Ok(Self { payments: open().await?.into_iter().map(latest).collect(), warnings })
    }

    pub fn unresolved(&self) -> impl Iterator<Item = &Payment> {
        self.payments.iter().filter(|payment| payment.is_unresolved())
    }
}

/// Every payment that is not final, and the latest `limit` of all, newest first. It never prompts.
pub async fn list(dir: &IdentityDir, limit: usize) -> Result<(Vec<Listed>, Vec<String>)> {
    let keys = custody::open_unattended(dir).and_then(|opened| Keys::derive(&opened.phrase));
    let OpenPayments { mut payments, mut warnings } =
        OpenPayments::read(dir, keys.as_ref().ok()).await?;
    if keys.is_err() && !payments.is_empty() {
        warnings.push("No node was asked, since the identity's keys are locked.".to_owned());
    }
    let mut ended =
        Gate::new(dir.clone()).commit_async(move |it| it.ledger()?.latest(limit)).await?;
    ended.retain(|it| payments.iter().all(|open| open.id != it.id));
    payments.reverse();
    payments.extend(ended);
    payments.sort_by_key(|payment| std::cmp::Reverse(payment.at.wall));
    let listed = |payment: Payment| {
        let by = if payment.by.is_agent() { "agent" } else { "owner" };
        let receipt = payment.receipt()?;
        Some(Listed { receipt, by, url: payment.transfer.purchase.map(|it| it.url) })
    };
    Ok((payments.into_iter().filter_map(listed).collect(), warnings))
}

/// The open or recent payment with this id or txid, of any identity.
pub fn find(home: &Home, name: &str) -> Result<(IdentityDir, Payment)> {
    let (name, mut failure) = (name.trim(), None);
    let is_it = |payment: &&Payment| name.parse() == Ok(payment.id) || payment.has_version(name);
    for dir in home.identities()? {
        match Gate::new(dir.clone()).commit(|it| Ok(it.ledger()?.payments().find(is_it).cloned())) {
            Ok(Some(payment)) => return Ok((dir, payment)),
            Ok(None) => {}
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| {
        let message = format!("No open or recent payment has the id or txid {}.", quoted(name));
        Error::not_found(message, "`sovr payment list` shows them.")
    }))
}

/// Ends a payment whose block the node has forgotten, as the owner says that it ended.
pub fn close(dir: &IdentityDir, id: Id, was_paid: bool, prompt: &dyn Prompt) -> Result<Receipt> {
    // Opening the keystore reveals an owner key even if its file has been hidden.
    custody::open(dir, prompt)?;
    prompt.authority(dir.home())?;
    Gate::new(dir.clone()).commit(|commit| commit.close_forgotten(id, was_paid))
}
