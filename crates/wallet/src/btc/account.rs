//! The first BIP84 account. It holds public keys only.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use bdk_wallet::KeychainKind;
use bitcoin::bip32::{ChildNumber, Xpub};
use bitcoin::{Address, ScriptBuf, TxOut};
use serde::{Deserialize, Serialize};
use sovr_core::{Error, Result};
use sovr_gate::Transfer;
use sovr_keys::{Keys, Signer, SigningKey, secp};

use super::address;
use super::settings::BtcNetwork;

pub struct Account {
    pub network: BtcNetwork,
    pub path: &'static str,
    xpub: Xpub,
    /// A cache, since deriving takes two curve operations.
    derived: Mutex<HashMap<Slot, Address>>,
}

/// Where one address sits in the account.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot {
    pub keychain: KeychainKind,
    pub index: u32,
}

impl Slot {
    pub const RECEIVE: Self = Self { keychain: KeychainKind::External, index: 0 };
    /// All change goes to one address, so that a sync costs the same however much was paid.
    pub const CHANGE: Self = Self { keychain: KeychainKind::Internal, index: 0 };
    pub const FIXED: [Self; 2] = [Self::RECEIVE, Self::CHANGE];

    pub const fn invoice(index: u32) -> Self {
        Self { keychain: KeychainKind::External, index }
    }

    pub const fn change(index: u32) -> Self {
        Self { keychain: KeychainKind::Internal, index }
    }

    pub fn key(self, account: &Signer) -> Result<SigningKey> {
        account.secp256k1_key(&self.path())
    }

    fn path(self) -> [u32; 2] {
        [self.keychain as u32, self.index]
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.keychain as u8, self.index)
    }
}

impl Account {
    pub fn new(keys: &Keys, network: BtcNetwork) -> Result<Self> {
        let path = if network.is_mainnet() { "m/84'/0'/0'" } else { "m/84'/1'/0'" };
        Ok(Self { network, path, xpub: keys.xpub(path)?, derived: Mutex::default() })
    }

    pub fn address(&self, slot: Slot) -> Result<Address> {
        let mut derived = self.derived.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(address) = derived.get(&slot) {
            return Ok(address.clone());
        }
        let key = self.xpub.derive_pub(secp(), &slot.path().map(ChildNumber::from));
        let address = Address::p2wpkh(&key.map_err(Error::internal)?.to_pub(), self.network.params);
        Ok(derived.entry(slot).or_insert(address).clone())
    }

    pub fn fixed_scripts(&self) -> Result<HashMap<ScriptBuf, Slot>> {
        Slot::FIXED.into_iter().map(|it| Ok((self.address(it)?.script_pubkey(), it))).collect()
    }

    /// The output that makes a transfer. Bitcoin has no memo, so that stays in the ledger.
    pub fn payment(&self, transfer: &Transfer) -> Result<TxOut> {
        if transfer.network != self.network.into() {
            let (wanted, ours) = (&transfer.network, self.network.name);
            return Err(Error::internal(format!("a payment on {wanted} reached btc {ours}")));
        }
        address::output(&transfer.to, transfer.amount, self.network)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{ABANDON, keys, master, network};
    use super::*;

    #[test]
    fn keys_and_addresses_match_other_wallets() {
        let long = format!("{}art", "abandon ".repeat(23));
        let vectors = [
            (ABANDON, "mainnet", "bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyu"),
            (ABANDON, "testnet", "tb1q6rz28mcfaxtmd6v789l9rrlrusdprr9pqcpvkl"),
            (ABANDON, "testnet4", "tb1q6rz28mcfaxtmd6v789l9rrlrusdprr9pqcpvkl"),
            (ABANDON, "signet", "tb1q6rz28mcfaxtmd6v789l9rrlrusdprr9pqcpvkl"),
            (ABANDON, "regtest", "bcrt1q6rz28mcfaxtmd6v789l9rrlrusdprr9pz3cppk"),
            (ABANDON, "sandbox", "bcrt1q6rz28mcfaxtmd6v789l9rrlrusdprr9pz3cppk"),
            (&long, "mainnet", "bc1qzmtrqsfuaf6l6kkcsseumq26ukaphfj9skkug6"),
            (&long, "testnet", "tb1qtk89me2ae95dmlp3yfl4q9ynpux8mxjujuf2fr"),
            (&long, "regtest", "bcrt1qtk89me2ae95dmlp3yfl4q9ynpux8mxjus4s872"),
        ];
        let account = |words, name| Account::new(&keys(words), network(name)).unwrap();
        for (words, name, address) in vectors {
            assert_eq!(account(words, name).address(Slot::RECEIVE).unwrap().to_string(), address);
        }
        let secrets = [
            (
                ABANDON,
                "mainnet",
                "4604b4b710fe91f584fff084e1a9159fe4f8408fff380596a604948474ce4fa3",
            ),
            (
                ABANDON,
                "testnet",
                "a9c4134b73560f43fc5c081e5c1daa7ce068adc806d80e1f37cb658e0fea4c8d",
            ),
            (&long, "mainnet", "0cde867159a5bbda96fe61d5ddfadc2ac306c8cc49cbe90a9571a6092fbb1a20"),
            (&long, "testnet", "de70dc192f06311b7ceeeca9fbc0b685c0bf104ea55c3b75eaf4c0ff9cc952bb"),
        ];
        for (words, name, secret) in secrets {
            let key = Slot::RECEIVE.key(&master(words).signer(account(words, name).path)).unwrap();
            assert_eq!(key.expose().display_secret().to_string(), secret);
        }
        // BIP84's own first change address.
        let change = account(ABANDON, "mainnet").address(Slot::CHANGE).unwrap();
        assert_eq!(change.to_string(), "bc1q8c6fshw2dlwun7ekn9qwf37cu2rn755upcp6el");
    }
}
