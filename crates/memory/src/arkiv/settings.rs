//! arkivector's settings: a TOML file, and `ARKIVECTOR_<SECTION>_<KEY>` variables that beat it.
//!
//! No error repeats a value, since a URL or a misplaced line may hold a key.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use sovr_core::text::quoted;
use sovr_core::{Amount, Code, Error, Result};
use sovr_evm::NodeUrl;
use sovr_gate::GLM;
use sovr_home::settings::ARKIV_FILE as FILE;
use sovr_home::{Home, files};
use sovr_keys::{SigningKey, Zeroizing};
use toml::{Table, Value};

const KEY_VAR: &str = "ARKIV_PRIVATE_KEY";
const RABDI_URL: &str = "https://rpc.rabdi.db-chain.testnet.arkiv.network";
const RABDI_CHAIN_ID: u64 = 7_794_095;
const HOUR_MS: u64 = 3_600_000;
const WEI_PER_GWEI: f64 = 1e9;
/// What arkivector's files hold, and sovr has no use for.
const UNUSED: &[&str] = &[
    "storage",
    "hnsw",
    "log",
    "arkiv.ws_url",
    "sync.bootstrap_parallelism",
    "write.signer.keystore_path",
    "write.signer.passphrase_file",
    "write.signer.passphrase_credential",
    "write.signer.remote_url",
    "write.signer.remote_address",
    "write.signer.remote_method",
    "write.signer.remote_timeout_ms",
];

pub struct Settings {
    pub server: ServerSettings,
    /// Whether the owner has said anything about the chain. Until then no node is contacted.
    pub(crate) uses_chain: bool,
    pub(crate) arkiv: NodeSettings,
    pub(crate) sync: SyncSettings,
    pub(crate) write: WriteSettings,
    pub(crate) private_key: Option<SigningKey>,
}

/// What is not given is left to `sovr serve`.
pub struct ServerSettings {
    pub listen: Option<SocketAddr>,
    pub api_keys_file: Option<PathBuf>,
    pub ratelimit_rps: Option<u32>,
    pub ratelimit_burst: Option<u32>,
    pub threads: Option<usize>,
    pub max_body: Option<usize>,
    pub max_connections: Option<usize>,
    pub request_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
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
    pub daily_gas_budget: Amount,
    pub fallback_gas_base: u64,
}

/// Takes each setting out of the file, so that what remains is unknown.
struct Reader<'a> {
    file: Vec<(String, Value)>,
    var: &'a dyn Fn(&str) -> Option<String>,
    uses_chain: bool,
}

impl Settings {
    /// From `file`, or else from the home's own, which need not exist.
    pub fn load(home: &Home, file: Option<&Path>) -> Result<Self> {
        let path = file.map_or_else(|| home.root().join(FILE), Path::to_owned);
        let text = files::read_text(&path)?;
        if text.is_none() && file.is_some() {
            let message = format!("There is no file {}.", path.display());
            return Err(Error::new(Code::NotConfigured, message, "Give --config a TOML file."));
        }
        let commons = home.commons();
        let honoured = commons.honoured()?;
        honoured.check(FILE, text.as_ref())?;
        Self::parse(&text.unwrap_or_default(), &|name| honoured.variable(name))
    }

    pub(crate) fn parse(text: &str, var: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let table: Table = toml::from_str(text).map_err(|cause| {
            let before = text.bytes().take(cause.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            let message = format!("The settings file is not TOML at line {line}.");
            Error::new(Code::NotConfigured, message, "Correct that line.")
        })?;
        let mut reader = Reader { uses_chain: table.contains_key("arkiv"), file: Vec::new(), var };
        flatten("", table, &mut reader.file);
        let (server, arkiv) = (reader.server()?, reader.node()?);
        let (sync, write, private_key) = (reader.sync()?, reader.write()?, reader.signer()?);
        if let Some((name, _)) = reader.file.first() {
            let message = format!("There is no setting {}.", quoted(name));
            return Err(Error::new(Code::NotConfigured, message, "Correct it, or remove it."));
        }
        let uses_chain = reader.uses_chain || private_key.is_some();
        Ok(Self { server, uses_chain, arkiv, sync, write, private_key })
    }
}

impl Reader<'_> {
    fn server(&mut self) -> Result<ServerSettings> {
        let listen = self.text("server.listen").map(|text| text.parse()).transpose();
        Ok(ServerSettings {
            listen: listen.map_err(|_| wrong("server.listen", "an IP address and a port"))?,
            api_keys_file: self.text("server.api_keys_file").map(PathBuf::from),
            ratelimit_rps: self.number("server.ratelimit_rps", 0..=u32::MAX)?,
            ratelimit_burst: self.number("server.ratelimit_burst", 0..=u32::MAX)?,
            threads: self.number("server.threads", 0..=1024)?.filter(|threads| *threads > 0),
            max_body: self.number("server.max_body", 1024..=32 << 20)?,
            max_connections: self.number("server.max_connections", 1..=1 << 20)?,
            request_timeout: self.milliseconds("server.request_timeout_ms")?,
            idle_timeout: self.milliseconds("server.idle_timeout_ms")?,
        })
    }

    fn node(&mut self) -> Result<NodeSettings> {
        let urls = self.text("arkiv.rpc_urls").unwrap_or_else(|| RABDI_URL.to_owned());
        let access_key = self.text("arkiv.access_key");
        let node = |url: &str| {
            let url = NodeUrl::parse(url.trim())
                .map_err(|_| wrong("arkiv.rpc_urls", "a list of http or https URLs"))?;
            let Some(key) = &access_key else { return Ok(url) };
            url.with_access_key(key).map_err(|_| wrong("arkiv.access_key", "plain ASCII"))
        };
        Ok(NodeSettings {
            rpc_urls: urls.split(',').map(node).collect::<Result<_>>()?,
            chain_id: self.number("arkiv.chain_id", 1..=1 << 53)?.unwrap_or(RABDI_CHAIN_ID),
            confirmations: self.number("arkiv.confirmations", 0..=256)?.unwrap_or(0),
            max_log_range: self.number("arkiv.max_log_range", 1..=100_000)?.unwrap_or(2000),
            rpc_budget_per_sec: self.number("arkiv.rpc_budget_per_sec", 0..=1 << 20)?.unwrap_or(20),
            timeout: self.milliseconds("arkiv.timeout_ms")?.unwrap_or(Duration::from_secs(10)),
        })
    }

    fn sync(&mut self) -> Result<SyncSettings> {
        let poll = self.milliseconds("sync.poll_interval_ms")?;
        let reconcile = self.number("sync.reconcile_interval_s", 1..=7 * 86_400)?;
        Ok(SyncSettings {
            poll_interval: poll.unwrap_or(Duration::from_secs(1)),
            reconcile_interval: Duration::from_secs(reconcile.unwrap_or(60)),
            ring_size: self.number("sync.ring_size", 1..=1024)?.unwrap_or(128),
        })
    }

    fn write(&mut self) -> Result<WriteSettings> {
        let percentile = self.number("write.priority_fee_percentile", 0..=100)?;
        let budget = GLM.parse(self.text("write.daily_gas_budget").as_deref().unwrap_or("1"));
        let base = self.number("write.fallback_gas_base", 21_000..=1 << 24)?;
        Ok(WriteSettings {
            daily_gas_budget: budget
                .map_err(|_| wrong("write.daily_gas_budget", "an amount of GLM, such as 0.5"))?,
            fallback_gas_base: base.unwrap_or(60_000),
            max_fee_cap: Some(self.gwei("write.max_fee_cap_gwei", 0.0)?).filter(|cap| *cap > 0),
            priority_fee_percentile: percentile.unwrap_or(50),
            fee_history_blocks: self.number("write.fee_history_blocks", 1..=1024)?.unwrap_or(20),
            max_fee: self.gwei("write.max_fee_gwei", 20.0)?,
            priority_fee: self.gwei("write.priority_fee_gwei", 1.5)?,
            gas_margin_pct: self.number("write.gas_margin_pct", 0..=1000)?.unwrap_or(20),
            replace_after_blocks: self
                .number("write.replace_after_blocks", 1..=10_000)?
                .unwrap_or(10),
            max_replacements: self.number("write.max_replacements", 0..=100)?.unwrap_or(3),
        })
    }

    fn signer(&mut self) -> Result<Option<SigningKey>> {
        let key = (self.var)(KEY_VAR).map(Zeroizing::new);
        let malformed = || {
            let message = format!("{KEY_VAR} is not a private key.");
            Error::new(Code::NotConfigured, message, "The owner can set it to 64 hex digits.")
        };
        match self.text("write.signer.kind").as_deref().unwrap_or("auto") {
            "none" => Ok(None),
            "env" if key.is_none() => Err(Error::new(
                Code::NotConfigured,
                format!("write.signer.kind is env, and {KEY_VAR} is not set."),
                "Set it, or choose none.",
            )),
            "auto" | "env" => {
                key.map(|key| SigningKey::from_hex(&key).ok_or_else(malformed)).transpose()
            }
            _ => Err(wrong("write.signer.kind", "auto, env or none")),
        }
    }

    /// A list is its items with commas between them. An empty value counts as absent.
    fn text(&mut self, name: &str) -> Option<String> {
        let at = self.file.iter().position(|(written, _)| written == name);
        let written = at.map(|at| as_text(self.file.remove(at).1));
        let text = (self.var)(&variable(name)).or(written).filter(|text| !text.is_empty());
        self.uses_chain |= text.is_some() && name.starts_with("arkiv.");
        text
    }

    fn number<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: FromStr + PartialOrd + Display,
    {
        let read = |text: String| {
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                wrong(name, &format!("a number from {} to {}", range.start(), range.end()))
            })
        };
        self.text(name).map(read).transpose()
    }

    fn milliseconds(&mut self, name: &str) -> Result<Option<Duration>> {
        Ok(self.number(name, 1..=HOUR_MS)?.map(Duration::from_millis))
    }

    /// In this range a float holds every whole number of wei.
    fn gwei(&mut self, name: &str, default: f64) -> Result<u128> {
        Ok((self.number(name, 0.0..=1e6)?.unwrap_or(default) * WEI_PER_GWEI).round() as u128)
    }
}

fn flatten(prefix: &str, table: Table, into: &mut Vec<(String, Value)>) {
    for (key, value) in table {
        let name = format!("{prefix}{key}");
        match value {
            _ if UNUSED.contains(&name.as_str()) => {}
            Value::Table(inner) => flatten(&format!("{name}."), inner, into),
            value => into.push((name, value)),
        }
    }
}

fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Array(items) => items.into_iter().map(as_text).collect::<Vec<_>>().join(","),
        other => other.type_str().to_owned(),
    }
}

fn variable(name: &str) -> String {
    format!("ARKIVECTOR_{}", name.replace('.', "_").to_ascii_uppercase())
}

fn wrong(name: &str, wanted: &str) -> Error {
    Error::new(
        Code::NotConfigured,
        format!("The setting {name} must be {wanted}."),
        format!("The owner can correct it in the settings file, or in {}.", variable(name)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(file: &str, vars: &[(&str, &str)]) -> Result<Settings> {
        let var = |name: &str| vars.iter().find(|var| var.0 == name).map(|var| var.1.to_owned());
        Settings::parse(file, &var)
    }

    #[test]
    fn only_a_word_about_the_chain_turns_it_on() {
        let uses_chain = |file, vars: &[(&str, &str)]| read(file, vars).unwrap().uses_chain;
        assert!(!uses_chain("[server]\nthreads = 2\n[log]\nlevel = 'info'", &[]));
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
