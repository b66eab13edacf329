//! The sections `arkiv`, `sync` and `write` of the settings file.

use std::time::Duration;

use sovr_core::{Error, Result, Unit};
use sovr_evm::NodeUrl;
use sovr_gate::{GasBudget, GasKey};
use sovr_home::config::{Config, invalid_setting};
use sovr_keys::Zeroizing;

const KEY_VAR: &str = "ARKIV_PRIVATE_KEY";
const RABDI_URL: &str = "https://rpc.rabdi.db-chain.testnet.arkiv.network";
const RABDI_CHAIN_ID: u64 = 7_794_095;
const WEI_PER_GWEI: f64 = 1e9;
/// The ledger counts gas in gwei.
const GLM: Unit = Unit::within_u64("GLM", 9);

pub struct ArkivSettings {
    /// Whether the owner has said anything about the chain. Until then no node is contacted.
    pub(crate) uses_chain: bool,
    pub(crate) arkiv: NodeSettings,
    pub(crate) sync: SyncSettings,
    pub(crate) write: WriteSettings,
    pub(crate) private_key: Option<GasKey>,
}

pub(crate) struct NodeSettings {
    /// Tried in order.
    pub rpc_urls: Vec<NodeUrl>,
    pub chain_id: u64,
    pub confirmations: u64,
    pub max_log_range: u64,
    /// 0 for no limit.
    pub rpc_budget_per_sec: u32,
    pub timeout: Duration,
}

pub(crate) struct SyncSettings {
    pub poll_interval: Duration,
    pub reconcile_interval: Duration,
    pub ring_size: usize,
}

/// Fees are in wei for each unit of gas.
pub(crate) struct WriteSettings {
    pub max_fee_cap: Option<u128>,
    pub priority_fee_percentile: u8,
    pub fee_history_blocks: u64,
    pub max_fee: u128,
    pub priority_fee: u128,
    pub gas_margin_pct: u64,
    pub replace_after_blocks: u64,
    pub max_replacements: u32,
    pub daily_gas_budget: GasBudget,
    pub fallback_gas_base: u64,
}

impl ArkivSettings {
    pub fn read(config: &mut Config) -> Result<Self> {
        let (arkiv, sync, write) = (node(config)?, sync(config)?, write(config)?);
        let private_key = signer(config)?;
        let uses_chain = config.has_section("arkiv") || private_key.is_some();
        Ok(Self { uses_chain, arkiv, sync, write, private_key })
    }
}

fn node(config: &mut Config) -> Result<NodeSettings> {
    let urls = config.text("arkiv.rpc_urls").unwrap_or_else(|| RABDI_URL.to_owned());
    let access_key = config.text("arkiv.access_key");
    let node = |url: &str| {
        let url = NodeUrl::parse(url.trim())
            .map_err(|_| invalid_setting("arkiv.rpc_urls", "a list of http or https URLs"))?;
        let Some(key) = &access_key else { return Ok(url) };
        url.with_access_key(key).map_err(|_| invalid_setting("arkiv.access_key", "plain ASCII"))
    };
    Ok(NodeSettings {
        rpc_urls: urls.split(',').map(node).collect::<Result<_>>()?,
        chain_id: config.number("arkiv.chain_id", 1..=1 << 53)?.unwrap_or(RABDI_CHAIN_ID),
        confirmations: config.number("arkiv.confirmations", 0..=256)?.unwrap_or(0),
        max_log_range: config.number("arkiv.max_log_range", 1..=100_000)?.unwrap_or(2000),
        rpc_budget_per_sec: config.number("arkiv.rpc_budget_per_sec", 0..=1 << 20)?.unwrap_or(20),
        timeout: config.milliseconds("arkiv.timeout_ms")?.unwrap_or(Duration::from_secs(10)),
    })
}

fn sync(config: &mut Config) -> Result<SyncSettings> {
    let poll = config.milliseconds("sync.poll_interval_ms")?;
    let reconcile = config.number("sync.reconcile_interval_s", 1..=7 * 86_400)?;
    Ok(SyncSettings {
        poll_interval: poll.unwrap_or(Duration::from_secs(1)),
        reconcile_interval: Duration::from_secs(reconcile.unwrap_or(60)),
        ring_size: config.number("sync.ring_size", 1..=1024)?.unwrap_or(128),
    })
}

fn write(config: &mut Config) -> Result<WriteSettings> {
    let percentile = config.number("write.priority_fee_percentile", 0..=100)?;
    let budget = GLM.parse(config.text("write.daily_gas_budget").as_deref().unwrap_or("1"));
    let base = config.number("write.fallback_gas_base", 21_000..=1 << 24)?;
    Ok(WriteSettings {
        daily_gas_budget: budget.map(|daily| GasBudget { daily, unit: GLM }).map_err(|_| {
            invalid_setting("write.daily_gas_budget", "an amount of GLM, such as 0.5")
        })?,
        fallback_gas_base: base.unwrap_or(60_000),
        max_fee_cap: Some(gwei(config, "write.max_fee_cap_gwei", 0.0)?).filter(|cap| *cap > 0),
        priority_fee_percentile: percentile.unwrap_or(50),
        fee_history_blocks: config.number("write.fee_history_blocks", 1..=1024)?.unwrap_or(20),
        max_fee: gwei(config, "write.max_fee_gwei", 20.0)?,
        priority_fee: gwei(config, "write.priority_fee_gwei", 1.5)?,
        gas_margin_pct: config.number("write.gas_margin_pct", 0..=1000)?.unwrap_or(20),
        replace_after_blocks: config
            .number("write.replace_after_blocks", 1..=10_000)?
            .unwrap_or(10),
        max_replacements: config.number("write.max_replacements", 0..=100)?.unwrap_or(3),
    })
}

fn signer(config: &mut Config) -> Result<Option<GasKey>> {
    let key = (config.var)(KEY_VAR).map(Zeroizing::new);
    let malformed = || {
        let message = format!("{KEY_VAR} is not a private key.");
        Error::not_configured(message, "The owner can set it to 64 hex digits.")
    };
    match config.text("write.signer.kind").as_deref().unwrap_or("auto") {
        "none" => Ok(None),
        "env" if key.is_none() => Err(Error::not_configured(
            format!("write.signer.kind is env, and {KEY_VAR} is not set."),
            "Set it, or choose none.",
        )),
        "auto" | "env" => key.map(|key| GasKey::from_hex(&key).ok_or_else(malformed)).transpose(),
        _ => Err(invalid_setting("write.signer.kind", "auto, env or none")),
    }
}

/// In this range a float holds every whole number of wei.
fn gwei(config: &mut Config, name: &str, default: f64) -> Result<u128> {
    Ok((config.number(name, 0.0..=1e6)?.unwrap_or(default) * WEI_PER_GWEI).round() as u128)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &str, vars: &[(&str, &str)]) -> Result<ArkivSettings> {
        let var = |name: &str| vars.iter().find(|var| var.0 == name).map(|var| var.1.to_owned());
        Config::parse(file, &var, ArkivSettings::read)
    }

    #[test]
    fn only_a_word_about_the_chain_turns_it_on() {
        let uses_chain = |file, vars: &[(&str, &str)]| read(file, vars).unwrap().uses_chain;
        assert!(!uses_chain("[sync]\nring_size = 2\n[log]\nlevel = 'info'", &[]));
        assert!(!uses_chain("write.signer.kind = 'none'", &[(KEY_VAR, "01")]));
        assert!(uses_chain("[arkiv]", &[]) && uses_chain("", &[(KEY_VAR, &"01".repeat(32))]));
        assert!(uses_chain("", &[("ARKIVECTOR_ARKIV_CHAIN_ID", "5")]));
    }

    #[test]
    fn a_variable_beats_the_file() {
        let file = "[arkiv]\r\nrpc_urls = ['http://127.0.0.1:1', 'http://127.0.0.1:2']\r\n\
            chain_id = 5\r\nws_url = ''\r\n[write]\r\npriority_fee_gwei = 0.3";
        let settings = read(file, &[("ARKIVECTOR_ARKIV_CHAIN_ID", "6")]).unwrap();
        assert_eq!(settings.arkiv.rpc_urls[1].to_string(), "http://127.0.0.1:2");
        assert_eq!((settings.arkiv.chain_id, settings.write.priority_fee), (6, 300_000_000));
    }

    #[test]
    fn a_mistake_is_named_without_its_value() {
        for (file, named) in [
            ("[arkiv]\naccess_key = hunter2", "line 2"),
            ("arkiv.acces_key = 'hunter2'", "arkiv.acces_key"),
            ("arkiv.access_key = 'hunter2é'", "arkiv.access_key"),
            ("arkiv.rpc_urls = ['wss://a.example/hunter2']", "arkiv.rpc_urls"),
            ("arkiv.chain_id = 'hunter2'", "arkiv.chain_id"),
            ("sync.poll_interval_ms = 0", "from 1 to"),
            ("write.max_fee_gwei = nan", "write.max_fee_gwei"),
            ("write.signer.kind = 'remote'", "auto, env or none"),
            ("write.signer.kind = 'env'", KEY_VAR),
        ] {
            let error = read(file, &[]).err().unwrap();
            assert!(error.message.contains(named), "{error}");
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
