use alloy_primitives::{Address, address};
use sovr_core::{Error, Network, Result};
use sovr_net::NodeUrl;

use crate::{Section, Setting, USDC, Variables};

const NETWORK_VAR: &str = "SOVR_USDC_NETWORK";
const URL_VAR: &str = "SOVR_USDC_RPC_URL";
const KEYS: [&str; 4] = ["network", "rpcUrl", "chainId", "token"];
const OTHER_NETWORKS: &str = "otherNetworks";

const PRESETS: [Preset; 2] = [
    Preset {
        name: "base-sepolia",
        chain_id: 84532,
        url: "https://sepolia.base.org",
        token: address!("0x036CbD53842c5426634e7929541eC2318f3dCF7e"),
    },
    Preset {
        name: "base",
        chain_id: 8453,
        url: "https://mainnet.base.org",
        token: address!("0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"),
    },
];
/// Base Sepolia, Sepolia, Arbitrum and OP Sepolia, Polygon Amoy, Avalanche Fuji, and a local anvil.
/// Any other chain counts as real money.
const TEST_CHAINS: [u64; 7] = [84532, 11_155_111, 421_614, 11_155_420, 80002, 43113, 31337];

#[derive(Debug, Clone)]
pub struct UsdcSettings {
    pub network: Network,
    /// What the settings call it.
    label: String,
    pub chain_id: u64,
    pub token: Address,
    /// In order of preference.
    pub urls: Vec<NodeUrl>,
}

struct Preset {
    name: &'static str,
    chain_id: u64,
    url: &'static str,
    token: Address,
}

impl UsdcSettings {
    /// The section's own network, and then those that it lists. Variables apply to the first only.
    pub fn read(section: &Section, variables: Variables) -> Result<Vec<Self>> {
        section.allow_only(&[&KEYS[..], &[OTHER_NETWORKS]].concat())?;
        let mut all = vec![Self::read_one(section, variables)?];
        for entry in section.sections(OTHER_NETWORKS)? {
            entry.allow_only(&KEYS)?;
            let place = entry.prefix().trim_end_matches('.');
            if entry.word("network")?.is_none() {
                return Err(Error::invalid(format!("{place} has no network."), "Give it a name."));
            }
            let other = Self::read_one(&entry, &|_| None)?;
            // Two wallets on one chain would also use up each other's nonces.
            let mut taken = all.iter().flat_map(Self::names);
            if taken.any(|name| other.names().iter().any(|it| it.eq_ignore_ascii_case(&name))) {
                let message =
                    format!("{place} has the name or the chain id of an earlier network.");
                let hint = "Remove it, or correct its network and chainId.";
                return Err(Error::invalid(message, hint));
            }
            all.push(other);
        }
        Ok(all)
    }

    /// All that a call can name it by.
    pub fn names(&self) -> [String; 3] {
        [self.network.name.clone(), self.label.clone(), format!("eip155:{}", self.chain_id)]
    }

    fn read_one(section: &Section, variables: Variables) -> Result<Self> {
        let prefix = section.prefix();
        let in_file = section.word("network")?.map_or(PRESETS[0].name.into(), |it| it.text);
        let name = Setting::variable(NETWORK_VAR, variables).map_or(in_file.clone(), |it| it.text);
        let (chain_id, token) = (section.number("chainId")?, section.word("token")?);
        let (given_urls, file_urls) =
            (Setting::variable(URL_VAR, variables), section.list("rpcUrl")?);
        // What the file says of one network must not be applied to another.
        let is_described =
            chain_id.is_some() || token.is_some() || (file_urls.is_some() && given_urls.is_none());
        if is_described && !name.eq_ignore_ascii_case(&in_file) {
            return Err(Error::invalid(
                format!(
                    "{NETWORK_VAR} names another network than usdc in sovr-wallet.json describes."
                ),
                "Unset it, or set usdc.network in the file to match.",
            ));
        }

        let preset = PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(&name));
        let missing = |key: &str| {
            Error::invalid(
                format!(
                    "The usdc network is neither base-sepolia nor base, so it needs {prefix}{key}."
                ),
                "Correct its name, or give rpcUrl, chainId and token in sovr-wallet.json.",
            )
        };
        let chain_id = match (preset, chain_id) {
            (Some(Preset { name, chain_id, .. }), Some(given)) if given != *chain_id => {
                let message =
                    format!("{prefix}chainId is {given}, and that of {name} is {chain_id}.");
                let hint = format!("Remove it, or set {prefix}network to match.");
                return Err(Error::invalid(message, hint));
            }
            _ => chain_id.or(preset.map(|it| it.chain_id)).ok_or_else(|| missing("chainId"))?,
        };
        let token = match token {
            Some(Setting { text, origin }) => crate::evm_address::parse(&text).map_err(|why| {
                Error::invalid(format!("{origin} {why}."), "Give the token contract's address.")
            })?,
            None => preset.ok_or_else(|| missing("token"))?.token,
        };
        let urls = match given_urls.or(file_urls) {
            Some(setting) => setting.urls()?,
            None => vec![
                NodeUrl::parse(preset.ok_or_else(|| missing("rpcUrl"))?.url)
                    .map_err(Error::internal)?,
            ],
        };
        let label = name;
        // Budgets and invoices go by this name, so it follows from what is paid, not from a label.
        let name = match PRESETS.iter().find(|it| (it.chain_id, it.token) == (chain_id, token)) {
            Some(preset) => preset.name.to_owned(),
            None => format!("eip155:{chain_id}:{token}"),
        };
        let network = Network { asset: USDC, name, mainnet: !TEST_CHAINS.contains(&chain_id) };
        Ok(Self { network, label, chain_id, token, urls })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, network: Option<&str>) -> Result<Network> {
        let variables = |name: &str| network.filter(|_| name == NETWORK_VAR).map(str::to_owned);
        Ok(UsdcSettings::read(&Section::parse(text, "file")?, &variables)?.remove(0).network)
    }

    #[test]
    fn a_further_network_is_whole_and_differs_from_the_others() {
        let with = |entries: &str| format!(r#"{{"OtherNetworks": {entries}}}"#);
        let base = |name: &str| (name == URL_VAR).then(|| "https://a.example".to_owned());
        let text = with(r#"[{"Network": " Base"}]"#);
        let all = UsdcSettings::read(&Section::parse(&text, "file").unwrap(), &base).unwrap();
        let shown = all.iter().map(|it| format!("{} {:?}", it.network.name, it.urls));
        assert!(shown.eq(["base-sepolia [https://a.example]", "base [https://mainnet.base.org]"]));

        let rest = r#""rpcUrl": "https://a.example", "token": "0x1111111111111111111111111111111111111111""#;
        let twins = [1, 2].map(|id| format!(r#"{{"network": "a", "chainId": {id}, {rest}}}"#));
        for (entries, named) in [
            (r#"{"network": "base"}"#, "is not a list"),
            (r#"["base"]"#, "otherNetworks[0] in file is not an object"),
            ("[{}]", "has no network"),
            (r#"[{"network": "base", "otherNetworks": []}]"#, "unknown key"),
            (r#"[{"network": "bsae"}]"#, "needs otherNetworks[0].chainId"),
            (&format!(r#"[{{"network": "a", "chainId": 84532, {rest}}}]"#), "earlier network"),
            (&format!("[{}]", twins.join(",")), "otherNetworks[1] has the name"),
        ] {
            let error = read(&with(entries), None).unwrap_err();
            assert!(error.message.contains(named), "{entries}: {error}");
        }
    }

    #[test]
    fn an_unknown_chain_is_real_money_and_no_label_makes_it_less() {
        let custom = r#"{"network": "test", "rpcUrl": "https://a.example", "chainId": 137,
            "token": "0x1111111111111111111111111111111111111111"}"#;
        assert!(read(custom, None).unwrap().mainnet);
        assert!(read("{}", Some("Base")).unwrap().mainnet);
        assert!(!read("{}", None).unwrap().mainnet);
        for (text, network, named) in [
            (r#"{"chainId": 8453}"#, None, "84532"),
            (r#"{"rpcUrl": "https://a.example"}"#, Some("base"), NETWORK_VAR),
            (r#"{"token": "0x11"}"#, None, "token"),
            ("{}", Some("bsae"), "neither"),
        ] {
            assert!(read(text, network).unwrap_err().message.contains(named), "{text}");
        }
    }
}
