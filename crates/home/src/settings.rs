//! The files and variables that say what is allowed and where things are sent. With an owner key,
//! they count only as the owner signed them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use sovr_keys::{OwnerKey, OwnerSignature};

use crate::{IdentityDir, files};

pub const SIGNED_SETTINGS_FILE: &str = "signed-settings.json";
pub const POLICY_FILE: &str = "sovr-policy.yaml";
pub const WALLET_FILE: &str = "sovr-wallet.json";
pub const EMBEDDING_FILE: &str = "sovr-embedding.json";
pub const ARKIV_FILE: &str = "sovr-arkiv.toml";
const FORM: &str = "settings";
const IDENTITY_VARIABLES: &[&str] =
    &["SOVR_BTC_", "SOVR_SCRT_", "SOVR_XMR_", "SOVR_USDC_", "SOVR_RELAY_URL"];
const HOME_VARIABLES: &[&str] = &["SOVR_EMBED_", "ARKIVECTOR_ARKIV_", "ARKIVECTOR_WRITE_"];
/// They loosen nothing, and are better not copied into a file.
pub const CREDENTIAL_VARIABLES: [&str; 4] = [
    "SOVR_XMR_WALLET_RPC_USER",
    "SOVR_XMR_WALLET_RPC_PASSWORD",
    "SOVR_EMBED_KEY",
    "ARKIVECTOR_ARKIV_ACCESS_KEY",
];

/// One folder's settings, by name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub files: BTreeMap<String, String>,
    pub variables: BTreeMap<String, String>,
}

/// What settings are checked against. Without an owner key, everything passes.
pub struct Honoured<'a> {
    dir: &'a IdentityDir,
    signed: Option<Settings>,
}

#[derive(Serialize, Deserialize)]
struct Signed {
    settings: Settings,
    signature: OwnerSignature,
}

impl IdentityDir {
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

    /// The files as they are, and the signed variables under this process's. A blank one unsets.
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
        let is_sound =
            |it: &Signed| owner.has_signed(FORM, &(self.selector(), &it.settings), &it.signature);
        Ok(signed.filter(is_sound).map(|signed| signed.settings))
    }

    pub fn sign_settings(&self, key: &OwnerKey, settings: Settings) -> Result<()> {
        let signature = key.sign(FORM, &(self.selector(), &settings))?;
        self.write_json(SIGNED_SETTINGS_FILE, &Signed { settings, signature })
    }

    /// Fails if this process has a variable that differs from what the owner signed.
    pub fn honoured(&self) -> Result<Honoured<'_>> {
        if self.home().owner()?.is_none() {
            return Ok(Honoured { dir: self, signed: None });
        }
        let signed = self.signed_settings()?.ok_or_else(|| self.unsigned("the settings"))?;
        let differs = |(name, value): &(String, String)| {
            !value.is_empty() && signed.variables.get(name) != Some(value)
        };
        match self.given_variables().find(differs) {
            Some((name, _)) => Err(self.unsigned(&format!("this {}", printable(&name, 80)))),
            None => Ok(Honoured { dir: self, signed: Some(signed) }),
        }
    }

    /// Fails if there is an owner key, and any setting is not as it signed it.
    pub fn ensure_signed(&self) -> Result<()> {
        let honoured = self.honoured()?;
        self.settings_files().try_for_each(|name| honoured.file(name).map(drop))
    }

    fn settings_files(&self) -> impl Iterator<Item = &'static str> {
        let own: &[_] = if self.is_commons() {
            &[WALLET_FILE, EMBEDDING_FILE, ARKIV_FILE]
        } else {
            &[WALLET_FILE]
        };
        [POLICY_FILE].into_iter().chain(own.iter().copied())
    }

    /// This process's variables that are settings of this folder, blank ones too.
    pub fn given_variables(&self) -> impl Iterator<Item = (String, String)> {
        let prefixes = if self.is_commons() { HOME_VARIABLES } else { IDENTITY_VARIABLES };
        std::env::vars_os().filter_map(move |(name, value)| {
            let name = name.into_string().ok()?;
            let is_setting = prefixes.iter().any(|prefix| name.starts_with(prefix))
                && !CREDENTIAL_VARIABLES.contains(&name.as_str());
            is_setting.then(|| (name, value.to_string_lossy().trim().to_owned()))
        })
    }

    fn unsigned(&self, what: &str) -> Error {
        let selector = self.selector();
        Error::new(
            Code::NotConfigured,
            format!("The owner has not signed {what} for {selector}."),
            format!("Undo the change, or ask the owner to run `sovr policy sign {selector}`."),
        )
    }
}

impl Honoured<'_> {
    pub fn is_signed(&self) -> bool {
        self.signed.is_some()
    }

    /// As [`IdentityDir::settings_file`], unless the owner signed another text.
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

    /// A signed one holds where a client does not pass it on. A blank one counts as unset.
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
