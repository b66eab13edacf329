use bitcoin::Network::{Bitcoin, Regtest, Signet, Testnet, Testnet4};
use sovr_core::{Error, Network, Result};
use sovr_net::NodeUrl;

use crate::{BTC, Section, Setting, Variables};

const NETWORK_VAR: &str = "SOVR_BTC_NETWORK";
const URL_VAR: &str = "SOVR_BTC_ESPLORA_URL";

#[derive(Debug, Clone)]
pub struct BtcSettings {
    pub network: BtcNetwork,
    /// In order of preference. The sandbox uses none of them.
    pub urls: Vec<NodeUrl>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BtcNetwork {
    pub name: &'static str,
    /// Decides the addresses and the genesis block.
    pub params: bitcoin::Network,
}

impl BtcSettings {
    pub fn read(section: &Section, variables: Variables) -> Result<Self> {
        section.allow_only(&["network", "esploraUrl"])?;
        let named = |setting: Option<Setting>| setting.as_ref().map(BtcNetwork::named).transpose();
        let listed = |setting: Option<Setting>| setting.as_ref().map(Setting::urls).transpose();
        let file_network = named(section.word("network")?)?.unwrap_or(BtcNetwork::TESTNET);
        let file_urls = listed(section.list("esploraUrl")?)?;
        let network = named(Setting::variable(NETWORK_VAR, variables))?.unwrap_or(file_network);
        let urls = match (listed(Setting::variable(URL_VAR, variables))?, file_urls) {
            (Some(urls), _) => urls,
            (None, urls) if network == BtcNetwork::SANDBOX => urls.unwrap_or_default(),
            (None, Some(urls)) if network == file_network => urls,
            (None, Some(_)) => {
                return Err(Error::invalid(
                    format!(
                        "{NETWORK_VAR} selects {}, but btc.esploraUrl in sovr-wallet.json is for {}.",
                        network.name, file_network.name
                    ),
                    format!("Set {URL_VAR} too, or set btc.network in the file to match."),
                ));
            }
            (None, None) => vec![network.default_node()?],
        };
        Ok(Self { network, urls })
    }
}

impl BtcNetwork {
    pub const SANDBOX: Self = Self { name: "sandbox", params: Regtest };
    const TESTNET: Self = Self { name: "testnet", params: Testnet };
    pub const ALL: [Self; 6] = [
        Self { name: "mainnet", params: Bitcoin },
        Self::TESTNET,
        Self { name: "testnet4", params: Testnet4 },
        Self { name: "signet", params: Signet },
        Self { name: "regtest", params: Regtest },
        Self::SANDBOX,
    ];

    pub fn is_mainnet(self) -> bool {
        self.params == Bitcoin
    }

    /// How many blocks deep a payment is followed.
    pub fn final_depth(self) -> u32 {
        if self == Self::SANDBOX { 1 } else { 6 }
    }

    fn named(setting: &Setting) -> Result<Self> {
        setting.network("Bitcoin", &Self::ALL, |network| network.name)
    }

    fn default_node(self) -> Result<NodeUrl> {
        let url = match self.params {
            Bitcoin => "https://blockstream.info/api",
            Testnet => "https://blockstream.info/testnet/api",
            Testnet4 => "https://mempool.space/testnet4/api",
            Signet => "https://blockstream.info/signet/api",
            Regtest => {
                let message =
                    format!("The btc network {} has no public Esplora server.", self.name);
                let hint = format!("Set {URL_VAR}, or btc.esploraUrl in sovr-wallet.json.");
                return Err(Error::not_configured(message, hint));
            }
        };
        NodeUrl::parse(url).map_err(Error::internal)
    }
}

impl From<BtcNetwork> for Network {
    fn from(network: BtcNetwork) -> Self {
        Self { asset: BTC, name: network.name.to_owned(), mainnet: network.is_mainnet() }
    }
}
