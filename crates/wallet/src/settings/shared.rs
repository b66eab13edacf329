//! The `sovr-wallet.json` at the home's root. A new identity starts with a copy of it, and no
//! identity follows it, since a change of network would hide its funds.

use serde_json::Value;
use sovr_core::{Asset, Result};
use sovr_home::{Home, IdentityDir, files};

use super::{FILE, Section, WalletSettings};

impl WalletSettings {
    /// Its text, if it is valid and the owner has signed it where that is needed.
    pub fn shared(home: &Home) -> Result<Option<String>> {
        let home_dir = home.dir();
        if files::read_text(&home_dir.file(FILE))?.is_none() {
            return Ok(None);
        }
        let Some((path, text)) = home_dir.verified_settings()?.file(FILE)? else { return Ok(None) };
        let variables = |name: &str| std::env::var(name).ok();
        Self::parse(&text, &path.to_string_lossy(), &variables).map(|_| Some(text))
    }

    /// For each chain that the shared file sets otherwise than the identity's own, what differs.
    pub fn conflicts(dir: &IdentityDir) -> Result<Vec<String>> {
        let shared = dir.home().dir().settings_file(FILE)?;
        let Some((_, shared)) = shared else { return Ok(Vec::new()) };
        let own = dir.settings_file(FILE)?.map_or("{}".to_owned(), |(_, text)| text);
        let (shared, own) = (Section::parse(&shared, FILE)?, Section::parse(&own, FILE)?);
        let mut conflicts = Vec::new();
        for chain in Asset::all() {
            let (shared, own) = (shared.section(chain.name)?, own.section(chain.name)?);
            for key in shared.keys() {
                let value = |section: &Section| section.value::<Value>(key, "JSON");
                let network = |section: &Section| section.text(key).map(|it| it.map(|it| it.text));
                // Other values may hold a password.
                if !key.eq_ignore_ascii_case("network") {
                    let differs = value(&shared)? != value(&own)?;
                    conflicts.extend(differs.then(|| format!("{chain}.{key} differs")));
                } else if let Some(there) = network(&shared)? {
                    let here = network(&own)?.unwrap_or_else(|| "not set".to_owned());
                    let conflict = format!("{chain}.network is {there} there, and {here} here");
                    conflicts.extend((!here.eq_ignore_ascii_case(&there)).then_some(conflict));
                }
            }
        }
        Ok(conflicts)
    }
}
