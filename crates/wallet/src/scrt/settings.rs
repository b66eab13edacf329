use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sovr_core::{Address, Amount, Error, Network, Result, Unit};
use sovr_net::NodeUrl;

use super::DENOM;
use crate::{SCRT, Section, Setting, Variables};

pub const CONTRACT_VAR: &str = "SOVR_SCRT_CONTRACT_NAMES";
const NETWORK_VAR: &str = "SOVR_SCRT_NETWORK";
const KEYS: [&str; 9] = [
    "network",
    "lcdUrl",
    "chainId",
    "gasPrice",
    "sendGas",
    "contractGas",
    "namesContract",
    "namesCodeHash",
    "networkKey",
];

const TESTNET: Preset =
    Preset { name: "testnet", chain_id: "pulsar-3", url: "https://pulsar.lcd.secretnodes.com" };
const MAINNET: Preset =
    Preset { name: "mainnet", chain_id: "secret-4", url: "https://lcd.mainnet.secretsaturn.net" };

/// A gas price is kept in millionths of a uscrt.
const PRICE: Unit = Unit::within_u64(DENOM, 6);
const DEFAULT_PRICE: Amount = Amount(100_000);
const DEFAULT_SEND_GAS: u64 = 50_000;
const DEFAULT_CONTRACT_GAS: u64 = 200_000;

#[derive(Debug, Clone)]
pub struct ScrtSettings {
    pub network: Network,
    pub chain_id: String,
    /// In order of preference.
    pub urls: Vec<NodeUrl>,
    pub send_gas: u64,
    pub contract_gas: u64,
    gas_price: Amount,
    pub names_contract: Option<Address>,
    pub names_code_hash: Option<[u8; 32]>,
    pub network_key: Option<[u8; 32]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Preset {
    name: &'static str,
    chain_id: &'static str,
    url: &'static str,
}

impl ScrtSettings {
    pub fn read(section: &Section, variables: Variables) -> Result<Self> {
        section.allow_only(&KEYS)?;
        let in_file = parsed(section.word("network")?, Preset::named)?.unwrap_or(TESTNET);
        let chosen = parsed(Setting::variable(NETWORK_VAR, variables), Preset::named)?;
        let preset = chosen.unwrap_or(in_file);
        // What the file says of one network must not be applied to the other.
        let given = |variable| Setting::variable(variable, variables);
        let either = |variable, file: Option<Setting>| match (given(variable), file) {
            (None, Some(Setting { origin, .. })) if preset != in_file => Err(Error::invalid(
                format!("{NETWORK_VAR} is {}, but {origin} is for {}.", preset.name, in_file.name),
                format!("Set {variable} too, or set scrt.network in the file to match."),
            )),
            (variable, file) => Ok(variable.or(file)),
        };
        let urls = parsed(either("SOVR_SCRT_LCD_URL", section.list("lcdUrl")?)?, Setting::urls)?;
        let chain_id = either("SOVR_SCRT_CHAIN_ID", section.text("chainId")?)?;
        let chain_id = parsed(chain_id, |setting| preset.chain_id(setting))?;
        let chain_id = chain_id.unwrap_or_else(|| preset.chain_id.to_owned());
        let contract = either(CONTRACT_VAR, section.text("namesContract")?)?;
        let code_hash = either("SOVR_SCRT_NAMES_CODE_HASH", section.word("namesCodeHash")?)?;
        let network_key = either("SOVR_SCRT_NETWORK_KEY", section.word("networkKey")?)?;
        let public_node = || NodeUrl::parse(preset.url).map(|it| vec![it]).map_err(Error::internal);
        Ok(Self {
            network: preset.network(&chain_id),
            chain_id,
            urls: urls.map_or_else(public_node, Ok)?,
            send_gas: gas(section, "sendGas")?.unwrap_or(DEFAULT_SEND_GAS),
            contract_gas: gas(section, "contractGas")?.unwrap_or(DEFAULT_CONTRACT_GAS),
            gas_price: parsed(section.text("gasPrice")?, gas_price)?.unwrap_or(DEFAULT_PRICE),
            names_contract: parsed(contract, address)?,
            names_code_hash: parsed(code_hash, pin)?,
            network_key: parsed(network_key, pin)?,
        })
    }

    /// Rounded up, as a node does. The chain takes all of it, whatever gas is used.
    pub fn fee(&self, gas: u64) -> Amount {
        Amount((u128::from(gas) * self.gas_price.0).div_ceil(1_000_000))
    }
}

impl Preset {
    fn named(setting: &Setting) -> Result<Self> {
        let is_named = |preset: &Self| preset.name.eq_ignore_ascii_case(&setting.text);
        let found = [MAINNET, TESTNET].into_iter().find(is_named);
        found.ok_or_else(|| wrong(setting, "a Secret network", "Use mainnet or testnet."))
    }

    fn chain_id(self, setting: &Setting) -> Result<String> {
        let id = &setting.text;
        let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if !plain || id.len() > 50 {
            return Err(wrong(setting, "a chain id", "Write it like pulsar-3."));
        }
        // Otherwise real money would be spent under the rules for test coins.
        if self != MAINNET && id.starts_with("secret-") {
            let hint = format!("To use real money, set {NETWORK_VAR} or scrt.network to mainnet.");
            return Err(wrong(setting, "a test network's chain id", &hint));
        }
        Ok(id.clone())
    }

    /// Any other test chain goes by its id, so that its payments and invoices stay apart.
    fn network(self, chain_id: &str) -> Network {
        let mainnet = self == MAINNET;
        let name = if mainnet || chain_id == self.chain_id { self.name } else { chain_id };
        Network { asset: SCRT, name: name.to_owned(), mainnet }
    }
}

fn parsed<T>(setting: Option<Setting>, parse: impl Fn(&Setting) -> Result<T>) -> Result<Option<T>> {
    setting.as_ref().map(parse).transpose()
}

fn gas(section: &Section, key: &str) -> Result<Option<u64>> {
    match section.number(key)? {
        Some(0) => Err(Error::invalid(format!("scrt.{key} is zero."), "Raise or remove it.")),
        gas => Ok(gas),
    }
}

fn gas_price(setting: &Setting) -> Result<Amount> {
    let price = PRICE.parse(setting.text.trim_end_matches(DENOM));
    price.map_err(|_| wrong(setting, "a gas price", r#"Write uscrt per unit of gas, like "0.1"."#))
}

fn address(setting: &Setting) -> Result<Address> {
    let hint = "Copy the contract's whole address again.";
    setting.text.parse().map_err(|_| wrong(setting, "a secret1 address", hint))
}

fn pin(setting: &Setting) -> Result<[u8; 32]> {
    let text = setting.text.trim_start_matches("0x");
    let bytes = hex::decode(text).ok().or_else(|| BASE64_STANDARD.decode(&setting.text).ok());
    let pin = bytes.and_then(|bytes| bytes.try_into().ok());
    pin.ok_or_else(|| wrong(setting, "32 bytes", "Write it in hex or base64."))
}

fn wrong(setting: &Setting, expected: &str, hint: &str) -> Error {
    Error::invalid(format!("{} is not {expected}.", setting.origin), hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, variables: &[(&str, &str)]) -> Result<ScrtSettings> {
        let look_up = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned());
        ScrtSettings::read(&Section::parse(text, "file")?, &look_up)
    }

    #[test]
    fn the_network_decides_the_defaults_and_variables_win() {
        let shown = |text, variables: &[(&str, &str)]| {
            let ScrtSettings { network, chain_id, urls, .. } = read(text, variables).unwrap();
            format!("{} {} {chain_id} {}", network.name, network.mainnet, urls[0])
        };
        assert_eq!(shown("{}", &[]), format!("testnet false pulsar-3 {}", TESTNET.url));
        let real = format!("mainnet true secret-4 {}", MAINNET.url);
        assert_eq!(shown("{}", &[(NETWORK_VAR, "Mainnet")]), real);
        let file = r#"{"lcdUrl": "https://a.example", "chainId": "x"}"#;
        let own = shown(file, &[("SOVR_SCRT_CHAIN_ID", "secretdev-1")]);
        assert_eq!(own, "secretdev-1 false secretdev-1 https://a.example");
        assert!(read(file, &[(NETWORK_VAR, "mainnet")]).is_err());
    }

    #[test]
    fn what_is_unclear_is_refused() {
        for text in [
            r#"{"chainId": "secret-4"}"#,
            r#"{"network": "pulsar"}"#,
            r#"{"sendGas": 0}"#,
            r#"{"gasPrice": "-1"}"#,
            r#"{"namesContract": "secret1"}"#,
            r#"{"networkKey": ""}"#,
            r#"{"namesCodeHash": "abcd"}"#,
        ] {
            assert!(read(text, &[]).is_err(), "{text}");
        }
    }

    #[test]
    fn a_fee_is_rounded_up() {
        assert_eq!(read(r#"{"gasPrice": "0.0125uscrt"}"#, &[]).unwrap().fee(25_001), Amount(313));
    }
}
