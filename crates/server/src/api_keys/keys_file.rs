//! Keys that the operator keeps in a TOML file.

use std::path::Path;

use serde::Deserialize;
use sovr_agent::api_key_store::{ApiKeyStore, read_text};
use sovr_core::{Error, Result};

use super::{ApiKey, ApiScope, Rights, digest};

const SHAPE: &str = "Give each [[keys]] entry an id, either key or sha256, and a list of scopes.";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    keys: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    id: String,
    key: Option<String>,
    sha256: Option<String>,
    scopes: Vec<ApiScope>,
    identity: Option<String>,
    #[serde(default)]
    forms: bool,
}

pub(super) fn read(path: &Path, store: &ApiKeyStore) -> Result<Vec<ApiKey>> {
    let name = path.display();
    let text = read_text(path)?.ok_or_else(|| {
        Error::invalid(format!("There is no keys file {name}."), "Check its path.")
    })?;
    // The parser's own complaint quotes the line, which may hold a key.
    let file: File = toml::from_str(&text).map_err(|cause| {
        let before = cause.span().map_or(0, |span| span.start);
        let line = text.bytes().take(before).filter(|&byte| byte == b'\n').count() + 1;
        let scopes = ApiScope::ALL.map(ApiScope::name).join(", ");
        Error::invalid(
            format!("{name} has a mistake in line {line}."),
            format!("{SHAPE} Scopes: {scopes}."),
        )
    })?;
    let located = |(entry, number): (Entry, usize)| {
        entry.into_key(store).map_err(|error| {
            Error::invalid(format!("{name}, entry {number}: {}", error.message), error.hint)
        })
    };
    file.keys.into_iter().zip(1..).map(located).collect()
}

impl Entry {
    fn into_key(self, store: &ApiKeyStore) -> Result<ApiKey> {
        let sha256 = match (self.key, self.sha256) {
            (Some(secret), None) if !secret.trim().is_empty() => digest(secret.trim()),
            (None, Some(digits)) => hex::FromHex::from_hex(digits)
                .map_err(|_| Error::invalid("sha256 is not a digest.", "Give 64 hex digits."))?,
            _ => return Err(Error::invalid("It needs exactly one of key and sha256.", SHAPE)),
        };
        let rights =
            Rights::new(store, &self.id, self.scopes, self.identity.as_deref(), self.forms)?;
        Ok(ApiKey { rights, sha256, revoked_at: None, signature: None })
    }
}
