//! What the tests share.

use std::sync::LazyLock;

use sovr_core::{Amount, Result};
use sovr_gate::{Signed, Transfer, Unsigned};
use sovr_home::{Home, IdentityDir, Profile};
use sovr_keys::{Custody, Keys, MasterKey, Phrase, Signer};
use tempfile::TempDir;

use super::builder::BtcDraft;
use super::{BtcNetwork, BtcSettings, BtcWallet};
use crate::Section;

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
        crate::register(&[]);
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
        BtcWallet::open(&self.dir, &self.keys, &settings(network, urls)).unwrap()
    }
}

impl BtcWallet {
    pub fn transfer(&self, to: &str, sats: u64) -> Transfer {
        transfer(self.account.network, to, sats)
    }

    /// A payment to `PAYEE` that has not been broadcast.
    pub async fn signed(&self, sats: u64, in_flight: &[Signed]) -> Result<Signed> {
        let transfer = self.transfer(PAYEE, sats);
        Ok(self.build(&transfer, in_flight).await?.sign_unpermitted(&transfer, false))
    }
}

impl BtcDraft {
    /// Only the gate can make a permit, so tests sign with a key from the phrase.
    pub fn sign_unpermitted(self, transfer: &Transfer, cancels: bool) -> Signed {
        self.check_against(transfer, self.fee(), cancels).unwrap();
        self.sign_with(&signer()).unwrap()
    }
}

/// For the account of `ABANDON` on test networks.
pub fn signer() -> Signer {
    static MASTER: LazyLock<MasterKey> = LazyLock::new(|| master(ABANDON));
    MASTER.signer("m/84'/1'/0'")
}

pub fn master(words: &str) -> MasterKey {
    MasterKey::derive(&Phrase::parse(words).unwrap()).unwrap()
}

pub fn keys(words: &str) -> Keys {
    master(words).keys().clone()
}

pub fn network(name: &str) -> BtcNetwork {
    settings(name, "http://127.0.0.1:1").network
}

pub fn transfer(network: BtcNetwork, to: &str, sats: u64) -> Transfer {
    let (network, to) = (network.into(), to.to_owned());
    Transfer::plain(network, to, Amount::from(sats))
}

fn settings(network: &str, urls: &str) -> BtcSettings {
    assert!(network == "sandbox" || urls.starts_with("http://127.0.0.1:"), "tests stay local");
    let text = serde_json::json!({"network": network, "esploraUrl": urls}).to_string();
    BtcSettings::read(&Section::parse(&text, "test").unwrap(), &|_| None).unwrap()
}
