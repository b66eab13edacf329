//! Which of this terminal's variables a server needs, and how the client passes each one on.

use std::collections::BTreeMap;

use sovr_core::Result;
use sovr_home::IdentityDir;
use sovr_home::postgres::{DATABASE_URL_VAR, PASSWORD_VAR};
use sovr_home::settings::credential_variables;
use sovr_keys::{Custody, PASSPHRASE_VAR, passphrase_var};
use url::Url;

use super::Client;

/// The model hub, and the certificates that a company's proxy needs.
const LOCATIONS: [&str; 3] = ["HF_ENDPOINT", "SSL_CERT_FILE", "SSL_CERT_DIR"];
const PROXIES: [&str; 8] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
];
/// Where the keychain is, and where secrets are mounted.
const SESSION: [&str; 2] = ["DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];
const BROKER_PREFIX: &str = "ABADGE_";
/// Hosted nodes put their key in the path, where no plain word is this long.
const KEY_BYTES: usize = 20;

pub(super) enum Variable {
    /// Its value goes into the file.
    Written(String),
    /// A setting with a credential in it. The client passes it on, in place of an older value.
    Withheld,
    /// The client passes it on, unless the owner has put a value into the file.
    Secret,
    /// The client passes it on whenever it has one.
    Optional,
    /// A passphrase that the client must not have. A value in the file may be its only copy, and
    /// so stays for as long as it opens anything.
    Removed { is_obsolete: bool },
}

pub(super) fn for_server(client: Client, dir: &IdentityDir) -> Result<BTreeMap<String, Variable>> {
    let mut all = BTreeMap::new();
    let with_value = |name: &str| Some((name.to_owned(), value_of(name)?));

    // With an owner key, a server takes these from the signed settings.
    let (home, home_dir) = (dir.home(), dir.home().dir());
    let is_unsigned = home.owner()?.is_none();
    let given = dir.given_variables().chain(home_dir.given_variables());
    let settings = given.filter(|(_, value)| is_unsigned && !value.is_empty());
    for (name, value) in settings.chain(LOCATIONS.into_iter().filter_map(with_value)) {
        let withhold = has_credential(&value) && client != Client::ClaudeDesktop;
        all.insert(name, if withhold { Variable::Withheld } else { Variable::Written(value) });
    }

    for (name, value) in PROXIES.into_iter().filter_map(with_value) {
        let variable = match client {
            Client::ClaudeDesktop if value.contains('@') => Variable::Secret,
            _ if value.contains('@') => Variable::Withheld,
            // These start in a terminal, whose proxy changes with the network.
            Client::ClaudeCode | Client::Codex | Client::Gemini | Client::Opencode => {
                Variable::Optional
            }
            _ => Variable::Written(value),
        };
        all.insert(name, variable);
    }
    if client == Client::Codex {
        for name in PROXIES.into_iter().chain(SESSION) {
            all.entry(name.to_owned()).or_insert(Variable::Optional);
        }
    }

    all.extend(secrets(dir)?.into_iter().map(|name| (name, Variable::Secret)));
    Ok(all)
}

/// For a client whose shell would inherit them.
pub(super) fn remove_passphrases(
    all: &mut BTreeMap<String, Variable>,
    dir: &IdentityDir,
) -> Result<()> {
    let is_obsolete = crate::one_passphrase::exposed(dir.home())?.is_empty();
    let names = [PASSPHRASE_VAR.to_owned(), passphrase_var(dir.scope())];
    all.extend(names.map(|name| (name, Variable::Removed { is_obsolete })));
    Ok(())
}

/// The settings that are not written down. Without one, a server would use a public default.
pub(super) fn needed(all: &BTreeMap<String, Variable>) -> impl Iterator<Item = &str> {
    let withheld = all.iter().filter(|(_, how)| matches!(how, Variable::Withheld));
    withheld.map(|(name, _)| name.as_str()).filter(|name| !PROXIES.contains(name))
}

pub(super) fn value_of(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

fn secrets(dir: &IdentityDir) -> Result<Vec<String>> {
    let own_passphrase = passphrase_var(dir.scope());
    let fixed = [own_passphrase.as_str(), "ARKIV_PRIVATE_KEY", DATABASE_URL_VAR]
        .into_iter()
        .chain(dir.home().database().map(|_| PASSWORD_VAR));
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let fixed = fixed.map(str::to_owned).chain(credential_variables().map(str::to_owned));
    let all = fixed.chain(names.filter(|name| name.starts_with(BROKER_PREFIX)));
    let mut set = Vec::from_iter(all.filter(|name| value_of(name).is_some()));
    if matches!(dir.profile()?.custody, Custody::Env) && !set.contains(&own_passphrase) {
        set.push(PASSPHRASE_VAR.to_owned());
    }
    Ok(set)
}

/// Whether a URL, or one of a list, has a login, a query or what looks like a key.
pub(super) fn has_credential(value: &str) -> bool {
    value.split([',', ' ']).filter_map(|one| Url::parse(one).ok()).any(|url| {
        let has_key = url.path().split('/').any(|part| part.len() >= KEY_BYTES);
        url.has_host() && (has_key || url.query().is_some() || url.authority().contains('@'))
    })
}
