//! API keys, as a server checks them. Adding and revoking one is the owner's business.

mod agents;
mod keys_file;
mod scope;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sovr_core::text::quoted;
use sovr_core::{Address, Error, Result};
use sovr_home::{Home, blocking, files};
use subtle::ConstantTimeEq;

pub use agents::Agents;
pub use scope::Scope;

const STORE: &str = "api-keys.json";
const MAX_ID_BYTES: usize = 64;

/// The home's keys and those of a keys file. They are read for every request, so that a
/// revocation counts at once.
#[derive(Clone)]
pub struct ApiKeys {
    home: Home,
    file: Option<PathBuf>,
    /// Set for good, so that losing the store locks callers out instead of letting them in.
    required: Arc<AtomicBool>,
}

/// What the home stores. A revoked key stays in it.
#[derive(Default, Serialize, Deserialize)]
pub struct KeySet {
    pub keys: Vec<ApiKey>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApiKey {
    #[serde(flatten)]
    pub grant: Grant,
    #[serde(with = "hex")]
    pub sha256: [u8; 32],
    pub revoked_at: Option<i64>,
}

/// What a bearer may do, and as whom.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub scopes: Vec<Scope>,
    pub identity: Option<Address>,
    /// Whether the holder's answer to an approval form counts as the owner's.
    pub forms: bool,
    /// Set for a keypair agent's session, whose secrets are granted to this id and not to its identity.
    #[serde(skip)]
    pub agent_id: Option<String>,
}

impl ApiKeys {
    pub fn new(home: Home, file: Option<PathBuf>) -> Self {
        Self { home, file, required: Arc::default() }
    }

    /// `None` only while there has never been a key.
    pub async fn current(&self) -> Result<Option<KeySet>> {
        let this = self.clone();
        blocking(move || this.read()).await
    }

    fn read(&self) -> Result<Option<KeySet>> {
        let stored = KeySet::stored(&self.home);
        if self.file.is_some() || !matches!(stored, Ok(None)) {
            self.required.store(true, Ordering::SeqCst);
        }
        let mut set = stored?.unwrap_or_default();
        if let Some(file) = &self.file {
            set.keys.extend(keys_file::read(file, &self.home)?);
        }
        Ok(self.required.load(Ordering::SeqCst).then_some(set))
    }
}

impl KeySet {
    pub fn path(home: &Home) -> PathBuf {
        home.root().join(STORE)
    }

    pub fn stored(home: &Home) -> Result<Option<Self>> {
        let repair = "Restore it, or move it away and add the keys again before the next start.";
        files::read_json(&Self::path(home), repair)
    }

    pub fn live(&self) -> impl Iterator<Item = &ApiKey> {
        self.keys.iter().filter(|key| key.revoked_at.is_none())
    }

    pub fn grant_for(&self, secret: &str) -> Option<&Grant> {
        let shown = digest(secret);
        self.live().find(|key| key.sha256.ct_eq(&shown).into()).map(|key| &key.grant)
    }
}

impl Grant {
    /// A key that acts as an identity is tied to its address, which a later one cannot take over.
    pub fn new(
        home: &Home,
        id: &str,
        mut scopes: Vec<Scope>,
        identity: Option<&str>,
        forms: bool,
    ) -> Result<Self> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=MAX_ID_BYTES).contains(&id.len()) || !id.bytes().all(plain) {
            let hint =
                format!("Use 1 to {MAX_ID_BYTES} letters, digits, dots, dashes or underscores.");
            return Err(Error::invalid(format!("{} cannot name a key.", quoted(id)), hint));
        }
        scopes.sort();
        scopes.dedup();
        let needs_one = identity.is_some() || scopes.iter().any(|scope| scope.acts_as_identity());
        let identity = needs_one.then(|| home.find(identity)).transpose()?;
        let identity = identity.map(|dir| dir.address().clone());
        Ok(Self { id: id.to_owned(), scopes, identity, forms, agent_id: None })
    }
}

pub fn digest(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}
