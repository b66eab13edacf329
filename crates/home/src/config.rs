//! `sovr-arkiv.toml`, and the `ARKIVECTOR_<SECTION>_<KEY>` variables that override it. The server
//! and the Arkiv backing each take their own sections out of it.
//!
//! No error repeats a value, since a URL or a misplaced line may hold a key.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use toml::{Table, Value};

use crate::settings::ARKIV_FILE;
use crate::{Home, files};

const HOUR_MS: u64 = 3_600_000;
/// Settings of Arkivector that are accepted and ignored, so that its files work unchanged.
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

/// Reading a setting removes it, so that whatever remains at the end is unknown.
pub struct Config<'a> {
    unread: Vec<(String, Value)>,
    sections: Vec<String>,
    /// Looks up an environment variable.
    pub var: &'a dyn Fn(&str) -> Option<String>,
}

impl Config<'_> {
    /// Reads `file`, or else the home's own, which need not exist. With an owner key, the file and
    /// the variables must be as the owner signed them.
    pub fn load<T>(
        home: &Home,
        file: Option<&Path>,
        read: impl FnOnce(&mut Config) -> Result<T>,
    ) -> Result<T> {
        let path = file.map_or_else(|| home.root().join(ARKIV_FILE), Path::to_owned);
        let text = files::read_text(&path)?;
        if text.is_none() && file.is_some() {
            let message = format!("There is no file {}.", path.display());
            return Err(Error::not_configured(message, "Give --config a TOML file."));
        }
        let home_dir = home.dir();
        let verified = home_dir.verified_settings()?;
        verified.check(ARKIV_FILE, text.as_ref())?;
        Self::parse(&text.unwrap_or_default(), &|name| verified.variable(name), read)
    }

    /// The home's own file, for a process that is no server.
    pub fn load_own<T>(home: &Home, read: impl FnOnce(&mut Config) -> Result<T>) -> Result<T> {
        Self::load(home, None, |config| read(config.skip("server")))
    }

    /// Fails if the text has a setting that `read` did not take.
    pub fn parse<T>(
        text: &str,
        var: &dyn Fn(&str) -> Option<String>,
        read: impl FnOnce(&mut Config) -> Result<T>,
    ) -> Result<T> {
        let table: Table = toml::from_str(text).map_err(|cause| {
            let before = text.bytes().take(cause.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            let message = format!("The settings file is not TOML at line {line}.");
            Error::not_configured(message, "Correct that line.")
        })?;
        let sections = table.keys().cloned().collect();
        let mut config = Config { unread: Vec::new(), sections, var };
        flatten("", table, &mut config.unread);
        let settings = read(&mut config)?;
        let Some((name, _)) = config.unread.first() else { return Ok(settings) };
        let message = format!("There is no setting {}.", quoted(name));
        Err(Error::not_configured(message, "Correct it, or remove it."))
    }

    /// Whether the file has this section, or a variable has given one of its settings read so far.
    pub fn has_section(&self, section: &str) -> bool {
        self.sections.iter().any(|it| it == section)
    }

    /// Accepts a section that this process has no use for.
    fn skip(&mut self, section: &str) -> &mut Self {
        self.unread.retain(|(name, _)| name.split_once('.').is_none_or(|it| it.0 != section));
        self
    }

    /// For a build without the feature `arkiv`: fails if the owner has set up a chain.
    pub fn refuse_arkiv(&mut self) -> Result<()> {
        let signs = self.text("write.signer.kind").is_none_or(|kind| kind != "none");
        let names = ["arkiv.rpc_urls", "arkiv.chain_id", "arkiv.access_key"];
        if self.has_section("arkiv")
            || names.iter().any(|name| self.text(name).is_some())
            || signs && (self.var)("ARKIV_PRIVATE_KEY").is_some()
        {
            return Err(Error::missing_feature("arkiv", "the Arkiv settings that are given"));
        }
        self.skip("sync").skip("write");
        Ok(())
    }

    /// A list is its items with commas between them. An empty value counts as absent.
    pub fn text(&mut self, name: &str) -> Option<String> {
        let at = self.unread.iter().position(|(written, _)| written == name);
        let written = at.map(|at| as_text(self.unread.remove(at).1));
        let text = (self.var)(&variable(name)).or(written).filter(|text| !text.is_empty())?;
        self.sections.extend(name.split('.').next().map(str::to_owned));
        Some(text)
    }

    pub fn number<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: FromStr + PartialOrd + Display,
    {
        let Some(text) = self.text(name) else { return Ok(None) };
        let wanted = || format!("a number from {} to {}", range.start(), range.end());
        let number = text.parse::<T>().ok().filter(|number| range.contains(number));
        number.map(Some).ok_or_else(|| invalid_setting(name, &wanted()))
    }

    pub fn milliseconds(&mut self, name: &str) -> Result<Option<Duration>> {
        Ok(self.number(name, 1..=HOUR_MS)?.map(Duration::from_millis))
    }
}

pub fn invalid_setting(name: &str, wanted: &str) -> Error {
    Error::not_configured(
        format!("The setting {name} must be {wanted}."),
        format!("The owner can correct it in the settings file, or in {}.", variable(name)),
    )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_without_arkiv_refuses_a_chain_by_name_and_accepts_the_rest() {
        let outcome = |file: &str, set: &str| {
            let var = |name: &str| (name == set).then(|| "1".to_owned());
            Config::parse(file, &var, |config| config.refuse_arkiv())
        };
        for (file, set) in
            [("[arkiv]", ""), ("", "ARKIVECTOR_ARKIV_RPC_URLS"), ("", "ARKIV_PRIVATE_KEY")]
        {
            assert!(outcome(file, set).unwrap_err().message.contains("`arkiv`"), "{file}{set}");
        }
        outcome("sync.ring_size = 2\nwrite.signer.kind = 'none'", "ARKIV_PRIVATE_KEY").unwrap();
    }
}
