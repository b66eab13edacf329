//! This identity's wallet inside monero-wallet-rpc: creating it, opening it and knowing it is ours.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_keys::{Keys, MasterKey};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::rpc::{NO_ATTRIBUTE, NO_WALLET_OPEN, Rpc, UNKNOWN_ADDRESS_INDEX};
use super::settings::{URL_VAR, XmrNetwork, XmrSettings};
use super::{address, transfers};

/// The most subaddresses that one call may create.
const BATCH: u32 = 64;
const MAX_BATCHES: u32 = 1000;
/// An attribute in the wallet's file: its last subaddress when its latest scan began. It is blank
/// or absent once the wallet has found everything.
const SCANNED_WITH: &str = "sovr.scannedWith";
/// An attribute that says when the file was made, in milliseconds since 1970.
const CREATED_AT: &str = "sovr.createdAt";
const SCAN_WAIT: Duration = Duration::from_secs(30);

pub struct RemoteWallet {
    rpc: Rpc,
    keys: Keys,
    network: XmrNetwork,
    scanning: Mutex<()>,
}

#[derive(Deserialize)]
struct Attribute {
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
struct Addresses {
    address: String,
    #[serde(default)]
    addresses: Vec<Indexed>,
}

#[derive(Deserialize)]
struct Indexed {
    address: String,
    address_index: u32,
}

#[derive(Serialize)]
struct WalletFile<'a> {
    filename: &'a str,
    password: &'a str,
}

#[derive(Serialize)]
struct FromKeys<'a> {
    #[serde(flatten)]
    file: WalletFile<'a>,
    address: &'a str,
    spendkey: &'a str,
    viewkey: &'a str,
    restore_height: u64,
    /// Without it, the wallet cannot show its 25 words.
    language: &'a str,
}

impl RemoteWallet {
    pub fn new(keys: &Keys, settings: &XmrSettings) -> Result<Self> {
        let url = settings.url.clone().ok_or_else(|| {
            Error::not_configured(
                "Monero needs a monero-wallet-rpc for all but its address, and none is set.",
                format!(
                    "The owner starts monero-wallet-rpc, sets {URL_VAR} or xmr.walletRpcUrl in \
                     sovr-wallet.json, and runs `sovr xmr setup`."
                ),
            )
        })?;
        let rpc = Rpc::new(url, settings.login.clone());
        Ok(Self { rpc, keys: keys.clone(), network: settings.network, scanning: Mutex::default() })
    }

    /// For what does not depend on which wallet is open.
    pub fn unchecked(&self) -> &Rpc {
        &self.rpc
    }

    /// The wallet, once it has shown our address and caught up with its daemon.
    pub async fn ready(&self) -> Result<&Rpc> {
        if !self.open().await? {
            return Err(Error::not_configured(
                format!("monero-wallet-rpc at {} has no wallet open.", self.rpc.url()),
                "The owner runs `sovr xmr setup`.",
            ));
        }
        self.rpc.run("refresh").await?;
        timeout(SCAN_WAIT, self.finish_first_scan()).await.map_err(|_| {
            let url = self.rpc.url();
            let message =
                format!("monero-wallet-rpc at {url} is still scanning for this wallet's coins.");
            Error::unavailable(message, "Try again later.")
        })??;
        Ok(&self.rpc)
    }

    /// Whether our wallet is open, after reopening it if none was. Another is never closed.
    pub async fn open(&self) -> Result<bool> {
        if self.is_open().await? {
            return Ok(true);
        }
        if self.rpc.url().is_exposed() {
            return Ok(false);
        }
        let (filename, password) = (&self.filename(), &self.keys.monero_file_password()?);
        // A refusal means that there is no such file, which the next line finds out.
        let file = WalletFile { filename, password };
        self.rpc.attempt::<IgnoredAny>("open_wallet", file).await?.ok();
        self.is_open().await
    }

    /// Hands the private keys over.
    pub async fn create(&self, master: &MasterKey, restore_height: u64) -> Result<()> {
        let keys = master.monero()?;
        let (filename, password) = (&self.filename(), &self.keys.monero_file_password()?);
        let request = FromKeys {
            file: WalletFile { filename, password },
            address: &self.address(0)?,
            spendkey: &keys.spend,
            viewkey: &keys.view,
            restore_height,
            language: "English",
        };
        self.rpc.call::<IgnoredAny>("generate_from_keys", request).await?;
        if !self.is_open().await? {
            return Err(self.rpc.url().blame("did not open the wallet that it created"));
        }
        self.set_attribute(SCANNED_WITH, "0").await?;
        self.set_attribute(CREATED_AT, &sovr_home::clock::now().wall.to_string()).await?;
        self.rpc.run("store").await
    }

    pub async fn created_at(&self) -> Result<Option<i64>> {
        self.attribute(CREATED_AT).await
    }

    /// A subaddress that the wallet watches, and derives just as we do.
    pub async fn watch(&self, index: u32) -> Result<String> {
        let rpc = self.ready().await?;
        let params = json!({"account_index": 0, "address_index": [index]});
        let listed: Addresses = match rpc.attempt("get_address", &params).await? {
            Ok(listed) => listed,
            Err(refusal) if refusal.code == UNKNOWN_ADDRESS_INDEX => {
                self.create_subaddresses_up_to(index).await?;
                rpc.call("get_address", &params).await?
            }
            Err(refusal) => return Err(rpc.refused("get_address", &refusal)),
        };
        let ours = self.address(index)?;
        if !listed.addresses.iter().any(|it| it.address_index == index && it.address == ours) {
            return Err(rpc.url().blame(format!("has a subaddress {index} that is not ours")));
        }
        Ok(ours)
    }

    pub fn address(&self, index: u32) -> Result<String> {
        address::derive(&self.keys, self.network, index)
    }

    pub fn filename(&self) -> String {
        format!("sovr-{}-{}", self.network.name(), self.keys.address())
    }

    /// Fails if the open wallet is not ours. An address also names its network, so this checks both.
    async fn is_open(&self) -> Result<bool> {
        let params = json!({"account_index": 0, "address_index": [0]});
        match self.rpc.attempt::<Addresses>("get_address", params).await? {
            Ok(open) if open.address == self.address(0)? => Ok(true),
            Ok(_) => Err(Error::not_configured(
                format!(
                    "The wallet open in monero-wallet-rpc at {} does not match this identity's {} \
                     address.",
                    self.rpc.url(),
                    self.network.name()
                ),
                "The owner gives each identity a monero-wallet-rpc of its own, on the same \
                 network, and runs `sovr xmr setup`.",
            )),
            Err(refusal) if refusal.code == NO_WALLET_OPEN => Ok(false),
            Err(refusal) => Err(self.rpc.refused("get_address", &refusal)),
        }
    }

    /// A wallet looks 200 subaddresses past the last that it knows, but learns of later ones only
    /// after each batch of up to 1,000 blocks. So a new wallet scans again, until it finds no
    /// payment past the subaddresses that it had from the start.
    async fn finish_first_scan(&self) -> Result<()> {
        let _only_scanner = self.scanning.lock().await;
        while let Some(known) = self.attribute::<u32>(SCANNED_WITH).await? {
            let last_paid = transfers::last_paid_subaddress(&self.rpc).await?;
            if last_paid <= known {
                self.set_attribute(SCANNED_WITH, "").await?;
                return self.rpc.run("store").await;
            }
            let next = if known == 0 { last_paid } else { last_paid.saturating_mul(2) };
            self.create_subaddresses_up_to(next).await?;
            tracing::info!("monero-wallet-rpc scans again, with subaddresses up to {next}.");
            // Noted first, because the scan goes on after its request has timed out.
            self.set_attribute(SCANNED_WITH, &next.to_string()).await?;
            self.rpc.run("rescan_blockchain").await?;
        }
        Ok(())
    }

    async fn attribute<T: std::str::FromStr>(&self, key: &str) -> Result<Option<T>> {
        match self.rpc.attempt("get_attribute", json!({"key": key})).await? {
            Ok(Attribute { value }) => Ok(value.parse().ok()),
            Err(refusal) if refusal.code == NO_ATTRIBUTE => Ok(None),
            Err(refusal) => Err(self.rpc.refused("get_attribute", &refusal)),
        }
    }

    async fn set_attribute(&self, key: &str, value: &str) -> Result<()> {
        let params = json!({"key": key, "value": value});
        self.rpc.call::<IgnoredAny>("set_attribute", params).await.map(drop)
    }

    /// The wallet only appends, and one that was created again may be far behind our invoices.
    async fn create_subaddresses_up_to(&self, index: u32) -> Result<()> {
        let mut count = 1;
        for _ in 0..MAX_BATCHES {
            let params = json!({"account_index": 0, "count": count});
            let first: Indexed = self.rpc.call("create_address", params).await?;
            let last = first.address_index.saturating_add(count - 1);
            if last >= index {
                return Ok(());
            }
            count = BATCH.min(index - last);
        }
        Err(self.rpc.url().blame(format!("did not get as far as subaddress {index}")))
    }
}
