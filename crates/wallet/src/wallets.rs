//! An identity's wallets, and which of them a call means.

use std::any::Any;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use sovr_core::text::{one_of, quoted};
use sovr_core::{Amount, Asset, Error, Network, Result};
use sovr_gate::Rail;
use sovr_home::IdentityDir;
use sovr_keys::Keys;

use crate::invoices::{Invoices, Receipts};
use crate::uri::Request;
use crate::x402::{Offer, Requirements};
use crate::{ScrtWallet, USDC, UsdcWallet, Wallet, WalletSettings};

/// One for each network of each asset, in the order of the settings.
#[derive(Clone)]
pub struct Wallets {
    all: Vec<Arc<dyn Wallet>>,
    invoices: Invoices,
}

/// A wallet's key in results: `usdc` for an asset's first network, `usdc@NETWORK` for any other.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WalletKey {
    pub asset: Asset,
    other_network: Option<String>,
}

impl Wallets {
    /// Makes no request and opens no database: each is set up at its first use.
    pub fn open(dir: &IdentityDir, keys: &Keys, settings: &WalletSettings) -> Result<Self> {
        let all = settings.0.iter().map(|network| network.open(dir, keys));
        Ok(Self { all: all.collect::<Result<_>>()?, invoices: Invoices::new(dir, keys) })
    }

    pub fn with_receipts(mut self, receipts: Receipts) -> Self {
        self.invoices.receipts = receipts;
        self
    }

    pub fn all(&self) -> Vec<Arc<dyn Wallet>> {
        self.all.clone()
    }

    pub fn networks(&self) -> Vec<Network> {
        self.all.iter().map(|wallet| wallet.network().clone()).collect()
    }

    pub fn invoices(&self) -> &Invoices {
        &self.invoices
    }

    /// An asset's wallet on the named network, or else all of its wallets. There is at least one.
    pub fn matching(&self, asset: Asset, network: Option<&str>) -> Result<Vec<Arc<dyn Wallet>>> {
        let own = || self.all.iter().filter(|wallet| wallet.network().asset == asset);
        let is_meant = |it: &&Arc<dyn Wallet>| network.is_none_or(|name| it.is_called(name.trim()));
        let found = Vec::from_iter(own().filter(is_meant).cloned());
        if found.is_empty() {
            let names = one_of(own().map(|wallet| &wallet.network().name));
            return Err(Error::invalid(
                format!("This identity has no {asset} on {}.", quoted(network.unwrap_or_default())),
                format!("Use the network {names}. Only the owner can add one."),
            ));
        }
        Ok(found)
    }

    /// An asset's wallet on the named network, or else its first.
    pub fn get(&self, asset: Asset, network: Option<&str>) -> Result<Arc<dyn Wallet>> {
        Ok(self.matching(asset, network)?.remove(0))
    }

    /// The wallet for a network that an invoice or the ledger names. If there is none, this gives
    /// the asset's first, so that the caller's refusal can name both networks.
    pub fn closest_to(&self, network: &Network) -> Result<Arc<dyn Wallet>> {
        let exact = self.all.iter().find(|wallet| wallet.network() == network);
        exact.cloned().map_or_else(|| self.get(network.asset, None), Ok)
    }

    /// Reads an address or a payment link. Gives the wallet that pays it, the address in its
    /// canonical spelling, and the link's own amount, which must agree with any `amount`.
    pub fn recipient(
        &self,
        asset: Asset,
        network: Option<&str>,
        to: &str,
        amount: Option<Amount>,
    ) -> Result<(Arc<dyn Wallet>, String, Option<Amount>)> {
        let read = |wallet: &Arc<dyn Wallet>| Request::read(to.trim(), asset, wallet.evm_token());
        let mut wallets = self.matching(asset, network)?;
        // A link may name any of the networks.
        let wallet = wallets.remove(wallets.iter().position(|it| read(it).is_ok()).unwrap_or(0));
        let request = read(&wallet)?;
        let address = wallet.recipient(&request.address)?;
        if let Some((asked, given)) = request.amount.zip(amount).filter(|(a, b)| a != b) {
            let [asked, given] = [asked, given].map(|amount| asset.unit.label(amount));
            return Err(Error::invalid(
                format!("The link asks for {asked}, and the amount given is {given}."),
                "Give the link's amount, or its address alone to pay another.",
            ));
        }
        Ok((wallet, address, request.amount))
    }

    /// The cheapest of a seller's offers on any of our networks, or else why there is none.
    pub fn choose_offer(&self, requirements: &Requirements) -> Result<Offer, String> {
        let wallets = self.all.iter().filter(|wallet| wallet.network().asset == USDC);
        requirements.cheapest(&Vec::from_iter(wallets.filter_map(|wallet| wallet.evm_token())))
    }

    /// The rail that pays an offer, on the network that it names.
    pub fn checkout(&self, offer: Offer) -> Result<Arc<dyn Rail>> {
        let wallet = self.concrete::<UsdcWallet>(|it| it.evm_token() == Some(offer.token))?;
        Ok(wallet.checkout(offer))
    }

    /// The wallet that knows `.sovr` names.
    pub fn scrt(&self) -> Result<Arc<ScrtWallet>> {
        self.concrete(|_| true)
    }

    fn concrete<W: Wallet>(&self, is_meant: impl Fn(&W) -> bool) -> Result<Arc<W>> {
        let all = self.all.iter().map(|wallet| wallet.clone() as Arc<dyn Any + Send + Sync>);
        let found = all.filter_map(|wallet| wallet.downcast::<W>().ok()).find(|it| is_meant(it));
        found.ok_or_else(|| Error::internal("a chain has no wallet"))
    }
}

impl WalletKey {
    /// `all` are in the order of the settings.
    pub fn of(network: &Network, all: &[Network]) -> Self {
        let is_first = all.iter().find(|it| it.asset == network.asset) == Some(network);
        Self { asset: network.asset, other_network: (!is_first).then(|| network.name.clone()) }
    }
}

impl Serialize for WalletKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.other_network {
            Some(network) => serializer.collect_str(&format_args!("{}@{network}", self.asset)),
            None => self.asset.serialize(serializer),
        }
    }
}
