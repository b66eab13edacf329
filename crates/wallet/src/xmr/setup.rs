//! Giving monero-wallet-rpc an identity's wallet, which is the one time that the spend key leaves.

use serde::Serialize;
use sovr_core::{Error, Result};
use sovr_keys::{Keys, MasterKey};

use super::XmrSettings;
use super::remote::RemoteWallet;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct XmrSetup {
    pub address: String,
    pub endpoint: String,
    /// `None` if the wallet was there already.
    pub file: Option<String>,
    pub created: bool,
    pub warnings: Vec<String>,
}

impl XmrSetup {
    /// Opens the wallet, or else creates it to look for payments from `restore_height` on.
    /// `before_export` is told the endpoint, and the key is sent only if it succeeds.
    pub async fn run(
        master: &MasterKey,
        settings: &XmrSettings,
        restore_height: u64,
        before_export: impl AsyncFnOnce(&str) -> Result<()>,
    ) -> Result<Self> {
        let remote = safe_remote(master.keys(), settings)?;
        let (endpoint, created) = (remote.unchecked().url().to_string(), !remote.open().await?);
        if created {
            before_export(&endpoint).await?;
            remote.create(master, restore_height).await?;
        }
        let warnings = remote.unchecked().login_warning().await.into_iter().collect();
        let (address, file) = (remote.address(0)?, created.then(|| remote.filename()));
        Ok(Self { address, endpoint, file, created, warnings })
    }
}

/// Makes no request, and refuses an endpoint to which a key cannot travel safely.
fn safe_remote(keys: &Keys, settings: &XmrSettings) -> Result<RemoteWallet> {
    let remote = RemoteWallet::new(keys, settings)?;
    let url = remote.unchecked().url();
    if url.is_exposed() {
        return Err(Error::invalid(
            format!("{url} is plain HTTP beyond this machine, so the spend key was not sent."),
            "Use https, or an SSH tunnel that ends on 127.0.0.1.",
        ));
    }
    Ok(remote)
}

#[cfg(test)]
mod tests {
    use sovr_keys::Phrase;

    use super::*;

    #[test]
    fn the_key_travels_only_over_https_or_loopback() {
        let keys = Keys::derive(&Phrase::generate().unwrap()).unwrap();
        let allowed = |url: &str| {
            let text = format!(r#"{{"walletRpcUrl": "{url}"}}"#);
            let section = crate::Section::parse(&text, "file").unwrap();
            safe_remote(&keys, &XmrSettings::read(&section, &|_| None).unwrap()).is_ok()
        };
        assert!(allowed("http://127.0.0.1:1") && allowed("https://a.example"));
        assert!(!allowed("http://a.example") && !allowed("http://127.0.0.1@192.0.2.1"));
    }
}
