//! What the tests share.

use sovr_core::{Amount, Result};
use sovr_gate::{Signed, Transfer};
use sovr_home::{Home, IdentityDir, Profile};
use sovr_keys::{Custody, Keys, Phrase};
use tempfile::TempDir;

use super::{BtcNetwork, BtcWallet};
use crate::WalletSettings;

/// The first test phrase of BIP39.
pub const ABANDON: &str = "abandon abandon abandon abandon abandon abandon abandon abandon \
                           abandon abandon abandon about";
pub const OURS: &str = "bcrt1q6rz28mcfaxtmd6v789l9rrlrusdprr9pz3cppk";
pub const PAYEE: &str = "bcrt1qtk89me2ae95dmlp3yfl4q9ynpux8mxjus4s872";

pub struct Identity {
    pub dir: IdentityDir,
    pub keys: Keys,
    pub home: TempDir,
}

impl Identity {
    pub fn new(restored: bool) -> Self {
        let (home, keys) = (tempfile::tempdir().unwrap(), keys(ABANDON));
        let profile = Profile {
            name: "test".to_owned(),
            custody: Custody::Env,
            auto_unlock: false,
            created_at: 0,
            backed_up: true,
            restored,
            passphrase_seen_by_model: false,
        };
        let fill = |dir: &IdentityDir| dir.write_profile(&profile);
        Self {
            dir: Home::at(home.path()).create_identity(keys.address(), fill).unwrap(),
            keys,
            home,
        }
    }

    /// Each call starts afresh, as another process would.
    pub fn wallet(&self, network: &str, urls: &str) -> BtcWallet {
        BtcWallet::open(&self.dir, &self.keys, &settings(network, urls).btc).unwrap()
    }
}

impl BtcWallet {
    pub fn transfer(&self, to: &str, sats: u64) -> Transfer {
        transfer(self.account.network(), to, sats)
    }

    /// A payment to `PAYEE` that has not been broadcast.
    pub async fn signed(&self, sats: u64, in_flight: &[Signed]) -> Result<Signed> {
        let transfer = self.transfer(PAYEE, sats);
        Ok(self.build(&transfer, in_flight).await?.sign_unpermitted(&transfer))
    }
}

pub fn keys(words: &str) -> Keys {
    Keys::derive(&Phrase::parse(words).unwrap()).unwrap()
}

pub fn network(name: &str) -> BtcNetwork {
    settings(name, "http://127.0.0.1:1").btc.network
}

pub fn transfer(network: BtcNetwork, to: &str, sats: u64) -> Transfer {
    let (network, to) = (network.into(), to.to_owned());
    Transfer::plain(network, to, Amount(sats))
}

fn settings(network: &str, urls: &str) -> WalletSettings {
    assert!(network == "sandbox" || urls.starts_with("http://127.0.0.1:"), "tests stay local");
    let text = serde_json::json!({"btc": {"network": network, "esploraUrl": urls}});
    WalletSettings::parse(&text.to_string(), "test", &|_| None).unwrap()
}
