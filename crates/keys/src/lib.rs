//! The mnemonic, derivation, keystore, custody and sealing.

mod custody;
#[cfg_attr(not(feature = "keychain"), path = "keychain/absent.rs")]
pub mod keychain;
mod keys;
mod keystore;
mod master;
mod monero;
mod owner;
mod phrase;
mod sealer;
mod secp256k1;
mod seed;
pub mod statement;

pub use bitcoin::secp256k1::PublicKey;
pub use custody::{Custody, PASSPHRASE_VAR, passphrase_from, passphrase_from_env, passphrase_var};
pub use keys::{IDENTITY_PATH, Keys};
pub use keystore::{Keystore, Passphrase};
pub use master::{MasterKey, Signer};
pub use monero::{MONERO_PATH, MoneroKeys};
pub use owner::{OwnerKey, OwnerPublicKey, OwnerSignature};
pub use phrase::Phrase;
pub use sealer::Sealer;
pub use secp256k1::{SigningKey, recover, secp};
pub use zeroize::Zeroizing;

use sovr_core::{Error, Id, Result};

/// Bytes from the operating system's generator.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(Error::internal)?;
    Ok(bytes)
}

pub fn random_id() -> Result<Id> {
    random().map(Id)
}

/// Keeps keys out of core files and, on Linux, out of reach of the same user's debuggers.
pub fn forbid_core_dumps() -> Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};

    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })
        .map_err(Error::internal)?;
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
        .map_err(Error::internal)?;
    Ok(())
}
