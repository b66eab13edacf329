use sovr_core::{Error, Result};
use sovr_keys::Keys;

use super::remote::Remote;
use crate::WalletSettings;

/// The steps by which the owner gives monero-wallet-rpc an identity's wallet.
pub struct XmrSetup(Remote);

impl XmrSetup {
    /// Makes no request, and refuses an endpoint to which a key cannot travel safely.
    pub fn new(keys: &Keys, settings: &WalletSettings) -> Result<Self> {
        let remote = Remote::new(keys, &settings.xmr)?;
        let url = remote.unguarded().url();
        if url.is_exposed() {
            return Err(Error::invalid(
                format!("{url} is plain HTTP beyond this machine, so the spend key was not sent."),
                "Use https, or an SSH tunnel that ends on 127.0.0.1.",
            ));
        }
        Ok(Self(remote))
    }

    pub fn endpoint(&self) -> String {
        self.0.unguarded().url().to_string()
    }

    pub fn address(&self) -> Result<String> {
        self.0.address(0)
    }

    pub fn filename(&self) -> String {
        self.0.filename()
    }

    /// Opens the wallet if it is there already, and says whether it was.
    pub async fn open(&self) -> Result<bool> {
        self.0.open().await
    }

    /// Sends the spend key. The wallet looks for payments from `restore_height` on.
    pub async fn create(&self, restore_height: u64) -> Result<()> {
        self.0.create(restore_height).await
    }

    /// Known once the endpoint has answered.
    pub async fn warnings(&self) -> Vec<String> {
        super::login_warning(self.0.unguarded()).await.into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use sovr_keys::Phrase;

    use super::*;

    #[test]
    fn the_key_travels_only_over_https_or_loopback() {
        let keys = Keys::derive(&Phrase::generate().unwrap()).unwrap();
        let allowed = |url: &str| {
            let text = format!(r#"{{"xmr": {{"walletRpcUrl": "{url}"}}}}"#);
            XmrSetup::new(&keys, &WalletSettings::parse(&text, "file", &|_| None).unwrap()).is_ok()
        };
        assert!(allowed("http://127.0.0.1:1") && allowed("https://a.example"));
        assert!(!allowed("http://a.example") && !allowed("http://127.0.0.1@192.0.2.1"));
    }
}
