use sovr_core::text::quoted;
use sovr_core::{Chain, Code, Error, Network, Result};

use crate::settings::{Section, Setting, Variables};
use sovr_node::NodeUrl;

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
    default_url: Option<&'static str>,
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

    /// Whether it can be paid on the named network, or else on any.
    pub fn is_address(text: &str, network: Option<&str>) -> bool {
        let mut meant =
            BtcNetwork::ALL.into_iter().filter(|it| network.is_none_or(|n| n == it.name));
        meant.any(|network| super::address::parse(text, network).is_ok())
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |url: &NodeUrl| match self.network {
            BtcNetwork::SANDBOX => Some(format!("The btc network is sandbox, so {url} is unused.")),
            _ => url.warning(),
        };
        self.urls.iter().filter_map(warning).collect()
    }
}

impl BtcNetwork {
    pub const SANDBOX: Self = Self::new("sandbox", bitcoin::Network::Regtest, None);
    const TESTNET: Self = Self::new(
        "testnet",
        bitcoin::Network::Testnet,
        Some("https://blockstream.info/testnet/api"),
    );
    const ALL: [Self; 6] = [
        Self::new("mainnet", bitcoin::Network::Bitcoin, Some("https://blockstream.info/api")),
        Self::TESTNET,
        Self::new(
            "testnet4",
            bitcoin::Network::Testnet4,
            Some("https://mempool.space/testnet4/api"),
        ),
        Self::new("signet", bitcoin::Network::Signet, Some("https://blockstream.info/signet/api")),
        Self::new("regtest", bitcoin::Network::Regtest, None),
        Self::SANDBOX,
    ];

    pub fn is_mainnet(self) -> bool {
        self.params == bitcoin::Network::Bitcoin
    }

    /// How many blocks deep a payment is followed.
    pub fn final_depth(self) -> u32 {
        if self == Self::SANDBOX { 1 } else { 6 }
    }

    const fn new(
        name: &'static str,
        params: bitcoin::Network,
        default_url: Option<&'static str>,
    ) -> Self {
        Self { name, params, default_url }
    }

    fn named(Setting { text, origin }: &Setting) -> Result<Self> {
        Self::ALL.into_iter().find(|network| network.name.eq_ignore_ascii_case(text)).ok_or_else(
            || {
                // A URL that was put here by mistake may hold a password.
                let shown =
                    if text.contains([':', '/']) { "a URL".to_owned() } else { quoted(text) };
                Error::invalid(
                    format!("{origin} is {shown}, which is not a Bitcoin network."),
                    format!("Use one of: {}.", Self::ALL.map(|network| network.name).join(", ")),
                )
            },
        )
    }

    fn default_node(self) -> Result<NodeUrl> {
        let url = self.default_url.ok_or_else(|| {
            Error::new(
                Code::NotConfigured,
                format!("The btc network {} has no public Esplora server.", self.name),
                format!("Set {URL_VAR}, or btc.esploraUrl in sovr-wallet.json."),
            )
        })?;
        NodeUrl::parse(url).map_err(Error::internal)
    }
}

impl From<BtcNetwork> for Network {
    fn from(network: BtcNetwork) -> Self {
        Self { chain: Chain::Btc, name: network.name.to_owned(), mainnet: network.is_mainnet() }
    }
}
