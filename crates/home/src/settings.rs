//! The files and variables that say what is allowed and where things are sent. With an owner key,
//! they count only as the owner signed them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Asset, Error, Result};
use sovr_keys::{OwnerKey, OwnerSignature};

use crate::{ScopeDir, files};

pub const SIGNED_SETTINGS_FILE: &str = "signed-settings.json";
pub const POLICY_FILE: &str = "sovr-policy.yaml";
pub const WALLET_FILE: &str = "sovr-wallet.json";
pub const EMBEDDING_FILE: &str = "sovr-embedding.json";
pub const ARKIV_FILE: &str = "sovr-arkiv.toml";
const SIGNED_AS: &str = "settings";
const RELAY_VARIABLE: &str = "SOVR_RELAY_URL";
const HOME_VARIABLES: &[&str] = &["SOVR_EMBED_", "ARKIVECTOR_ARKIV_", "ARKIVECTOR_WRITE_"];
const HOME_CREDENTIALS: [&str; 2] = ["SOVR_EMBED_KEY", "ARKIVECTOR_ARKIV_ACCESS_KEY"];

/// One folder's settings, by name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub files: BTreeMap<String, String>,
    pub variables: BTreeMap<String, String>,
}

/// Reads settings, and refuses those that differ from what the owner key signed, if there is one.
pub struct VerifiedSettings<'a> {
    dir: &'a ScopeDir,
    signed: Option<Settings>,
}

#[derive(Serialize, Deserialize)]
struct Signed {
    settings: Settings,
    signature: OwnerSignature,
}

impl ScopeDir {
    /// The path and text of a settings file. An identity without a policy has the home's.
    pub fn settings_file(&self, name: &str) -> Result<Option<(PathBuf, String)>> {
        let shared = (name == POLICY_FILE).then(|| self.home().root().join(name));
        for path in [self.file(name)].into_iter().chain(shared) {
            if let Some(text) = files::read_text(&path)? {
                return Ok(Some((path, text)));
            }
        }
        Ok(None)
    }

    /// The files as they are now, and the signed variables, overridden by this process's own. An
    /// empty variable removes a signed one.
    pub fn settings_as_found(&self) -> Result<Settings> {
        let mut variables = self.signed_settings()?.unwrap_or_default().variables;
        variables.extend(self.given_variables());
        variables.retain(|_, value| !value.is_empty());
        let mut files = BTreeMap::new();
        for name in self.settings_files() {
            files.extend(self.settings_file(name)?.map(|(_, text)| (name.to_owned(), text)));
        }
        Ok(Settings { files, variables })
    }

    /// `None` without an owner key, or without its signature.
    pub fn signed_settings(&self) -> Result<Option<Settings>> {
        let Some(owner) = self.home().owner()? else { return Ok(None) };
        let signed = match self.read_json::<Signed>(SIGNED_SETTINGS_FILE, "") {
            Err(error) if error.is_damage() => None,
            read => read?,
        };
        let is_sound = |it: &Signed| {
            owner.has_signed(SIGNED_AS, &(self.selector(), &it.settings), &it.signature)
        };
        Ok(signed.filter(is_sound).map(|signed| signed.settings))
    }

    pub fn sign_settings(&self, key: &OwnerKey, settings: Settings) -> Result<()> {
        let signature = key.sign(SIGNED_AS, &(self.selector(), &settings))?;
        self.write_json(SIGNED_SETTINGS_FILE, &Signed { settings, signature })
    }

    /// Fails if this process has a variable that differs from what the owner signed.
    pub fn verified_settings(&self) -> Result<VerifiedSettings<'_>> {
        if self.home().owner()?.is_none() {
            return Ok(VerifiedSettings { dir: self, signed: None });
        }
        let signed = self.signed_settings()?.ok_or_else(|| self.unsigned("the settings"))?;
        let differs = |(name, value): &(String, String)| {
            !value.is_empty() && signed.variables.get(name) != Some(value)
        };
        match self.given_variables().find(differs) {
            Some((name, _)) => Err(self.unsigned(&format!("this {}", printable(&name, 80)))),
            None => Ok(VerifiedSettings { dir: self, signed: Some(signed) }),
        }
    }

    /// Fails if there is an owner key, and any setting is not as it signed it.
    pub fn ensure_signed(&self) -> Result<()> {
        let verified = self.verified_settings()?;
        self.settings_files().try_for_each(|name| verified.file(name).map(drop))
    }

    pub fn settings_files(&self) -> impl Iterator<Item = &'static str> + use<> {
        let own: &[_] = if self.is_home() {
            &[WALLET_FILE, EMBEDDING_FILE, ARKIV_FILE]
        } else {
            &[WALLET_FILE]
        };
        [POLICY_FILE].into_iter().chain(own.iter().copied())
    }

    /// This process's variables that are settings of this folder, blank ones too.
    pub fn given_variables(&self) -> impl Iterator<Item = (String, String)> {
        given_variables(if self.is_home() { home_prefixes() } else { identity_prefixes() })
    }

    fn unsigned(&self, what: &str) -> Error {
        let selector = self.selector();
        Error::not_configured(
            format!("The owner has not signed {what} for {selector}."),
            format!("Undo the change, or ask the owner to run `sovr policy sign {selector}`."),
        )
    }
}

impl VerifiedSettings<'_> {
    pub fn is_signed(&self) -> bool {
        self.signed.is_some()
    }

    /// As [`ScopeDir::settings_file`], unless the owner signed another text.
    pub fn file(&self, name: &str) -> Result<Option<(PathBuf, String)>> {
        let found = self.dir.settings_file(name)?;
        self.check(name, found.as_ref().map(|(_, text)| text)).map(|()| found)
    }

    pub fn check(&self, name: &str, text: Option<&String>) -> Result<()> {
        match &self.signed {
            Some(signed) if signed.files.get(name) != text => {
                Err(self.dir.unsigned(&format!("{name} as it is now")))
            }
            _ => Ok(()),
        }
    }

    /// The signed value, even if the client did not pass the variable on, or else this process's.
    /// An empty one counts as unset.
    pub fn variable(&self, name: &str) -> Option<String> {
        let given = || Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned());
        let signed = self.signed.as_ref().and_then(|signed| signed.variables.get(name).cloned());
        signed.or_else(given).filter(|value| !value.is_empty())
    }

    pub fn has_variable(&self, prefix: &str) -> bool {
        let signed = self.signed.iter().flat_map(|signed| signed.variables.clone());
        let mut all = signed.chain(self.dir.given_variables());
        all.any(|(name, value)| name.starts_with(prefix) && !value.is_empty())
    }
}

/// This process's variables that are settings of any folder, blank ones too.
pub fn all_given_variables() -> impl Iterator<Item = (String, String)> {
    given_variables([home_prefixes(), identity_prefixes()].concat())
}

/// They need no signature: they loosen nothing, and are better not copied into a file.
pub fn credential_variables() -> impl Iterator<Item = &'static str> {
    Asset::all().iter().flat_map(|asset| asset.0.credentials).copied().chain(HOME_CREDENTIALS)
}

fn given_variables(prefixes: Vec<String>) -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(move |(name, value)| {
        let name = name.into_string().ok()?;
        let is_setting = prefixes.iter().any(|prefix| name.starts_with(prefix))
            && !credential_variables().any(|credential| credential == name);
        is_setting.then(|| (name, value.to_string_lossy().trim().to_owned()))
    })
}

fn home_prefixes() -> Vec<String> {
    HOME_VARIABLES.iter().map(ToString::to_string).collect()
}

fn identity_prefixes() -> Vec<String> {
    let of_wallets = Asset::all().iter().map(|asset| asset.variable_prefix());
    of_wallets.chain([RELAY_VARIABLE.to_owned()]).collect()
}
