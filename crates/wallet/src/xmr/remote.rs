//! This identity's wallet inside monero-wallet-rpc: creating it, opening it and knowing it is ours.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Code, Error, Result};
use sovr_keys::Keys;

use super::address;
use super::rpc::{NO_WALLET_OPEN, Rpc, UNKNOWN_ADDRESS_INDEX};
use super::settings::{URL_VAR, XmrNetwork, XmrSettings};

/// The most subaddresses that one call may create.
const BATCH: u32 = 64;
const MAX_BATCHES: u32 = 1000;

pub struct Remote {
    rpc: Rpc,
    keys: Keys,
    network: XmrNetwork,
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

impl Remote {
    pub fn new(keys: &Keys, settings: &XmrSettings) -> Result<Self> {
        let url = settings.url.clone().ok_or_else(|| {
            Error::new(
                Code::NotConfigured,
                "Monero needs a monero-wallet-rpc for all but its address, and none is set.",
                format!(
                    "The owner starts monero-wallet-rpc, sets {URL_VAR} or xmr.walletRpcUrl in \
                     sovr-wallet.json, and runs `sovr xmr setup`."
                ),
            )
        })?;
        let rpc = Rpc::new(url, settings.login.clone());
        Ok(Self { rpc, keys: keys.clone(), network: settings.network })
    }

    /// For what does not depend on which wallet is open.
    pub fn unguarded(&self) -> &Rpc {
        &self.rpc
    }

    /// The wallet, once it has shown our address and caught up with its daemon.
    pub async fn ready(&self) -> Result<&Rpc> {
        if !self.open().await? {
            return Err(Error::new(
                Code::NotConfigured,
                format!("monero-wallet-rpc at {} has no wallet open.", self.rpc.url()),
                "The owner runs `sovr xmr setup`.",
            ));
        }
        self.rpc.run("refresh").await?;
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
        self.rpc
            .attempt::<IgnoredAny>("open_wallet", WalletFile { filename, password })
            .await?
            .ok();
        self.is_open().await
    }

    /// Hands the private keys over.
    pub async fn create(&self, restore_height: u64) -> Result<()> {
        let keys = self.keys.monero()?;
        let (filename, password) = (&self.filename(), &self.keys.monero_file_password()?);
        let request = FromKeys {
            file: WalletFile { filename, password },
            address: &self.address(0)?,
            spendkey: &keys.expose_spend_key(),
            viewkey: &keys.expose_view_key(),
            restore_height,
            language: "English",
        };
        self.rpc.call::<IgnoredAny>("generate_from_keys", request).await?;
        if !self.is_open().await? {
            return Err(self.rpc.url().blame("did not open the wallet that it created"));
        }
        Ok(())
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

    /// The address guard. An address also names its network, so this checks both.
    async fn is_open(&self) -> Result<bool> {
        let params = json!({"account_index": 0, "address_index": [0]});
        match self.rpc.attempt::<Addresses>("get_address", params).await? {
            Ok(open) if open.address == self.address(0)? => Ok(true),
            Ok(_) => Err(Error::new(
                Code::NotConfigured,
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
