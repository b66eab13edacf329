//! The mnemonic, derivation, keystore, custody and sealing.

mod custody;
mod keys;
mod keystore;
mod monero;
mod owner;
mod phrase;
mod sealer;
pub mod statement;

pub use custody::{Custody, PASSPHRASE_VAR, keychain, passphrase_var};
pub use keys::{Keys, SigningKey};
pub use keystore::{Keystore, Passphrase};
pub use monero::{MoneroKeys, MoneroPublicKeys};
pub use owner::{OwnerKey, OwnerPublicKey, OwnerSignature};
pub use phrase::Phrase;
pub use sealer::Sealer;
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
