//! API keys, as a server checks them. Adding and revoking one is the owner's business.

mod keys_file;
mod scope;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sovr_agent::api_key_store::{ApiKeyStore, OwnerPublicKey, OwnerSignature, blocking};
use sovr_core::text::quoted;
use sovr_core::{Address, Code, Error, Result, lock};
use subtle::ConstantTimeEq;

pub use scope::ApiScope;

/// How long a replica reuses the keys that it last read, which spares most requests a round trip.
pub const KEYS_CACHED_FOR: Duration = Duration::from_millis(500);
/// What the owner key signs an API key as.
pub const SIGNED_AS: &str = "api key";
const MAX_ID_BYTES: usize = 64;

/// The home's keys and those of a keys file. Without a database they are read for every request,
/// so that a revocation counts at once.
#[derive(Clone)]
pub struct ApiKeys {
    store: ApiKeyStore,
    file: Option<PathBuf>,
    /// Never reset, so that losing the store locks callers out instead of letting them in.
    required: Arc<AtomicBool>,
    cached: Arc<Mutex<Option<Cached>>>,
}

struct Cached {
    asked: Instant,
    keys: Option<KeySet>,
}

/// What the home stores. A revoked key stays in it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeySet {
    pub keys: Vec<ApiKey>,
    #[serde(skip)]
    owner: Option<OwnerPublicKey>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApiKey {
    #[serde(flatten)]
    pub rights: Rights,
    #[serde(with = "hex")]
    pub sha256: [u8; 32],
    pub revoked_at: Option<i64>,
    /// Needed under an owner key, and dropped by a revocation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<OwnerSignature>,
}

/// What a bearer may do, and as whom.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rights {
    pub id: String,
    pub scopes: Vec<ApiScope>,
    pub identity: Option<Address>,
    /// Whether the holder's answer to an approval form counts as the owner's.
    pub forms: bool,
}

impl ApiKeys {
    pub fn new(store: ApiKeyStore, file: Option<PathBuf>) -> Self {
        Self { store, file, required: Arc::default(), cached: Arc::default() }
    }

    /// `None` only while there has never been a key.
    pub(crate) async fn current(&self) -> Result<Option<KeySet>> {
        if let Some(fresh) =
            lock(&self.cached).as_ref().filter(|it| it.asked.elapsed() < KEYS_CACHED_FOR)
        {
            return Ok(fresh.keys.clone());
        }
        let (this, asked) = (self.clone(), Instant::now());
        let keys = blocking(move || this.read()).await?;
        if self.is_in_database() {
            *lock(&self.cached) = Some(Cached { asked, keys: keys.clone() });
        }
        Ok(keys)
    }

    pub(crate) fn is_in_database(&self) -> bool {
        self.store.is_in_database()
    }

    fn read(&self) -> Result<Option<KeySet>> {
        let stored = self.store.read::<KeySet>();
        let is_found = match &stored {
            Ok(stored) => stored.is_some(),
            // A database that is down says nothing about whether it has keys.
            Err(error) => error.code != Code::Unavailable || !self.is_in_database(),
        };
        if self.file.is_some() || is_found {
            self.required.store(true, Ordering::SeqCst);
        }
        let mut set = stored?.unwrap_or_default();
        set.owner = self.store.owner()?;
        if self.file.is_some() && set.owner.is_some() {
            let message = "A keys file is not signed, and this home has an owner key.";
            return Err(Error::not_configured(message, "Make keys with `sovr key add`."));
        }
        if let Some(file) = &self.file {
            set.keys.extend(keys_file::read(file, &self.store)?);
        }
        Ok(self.required.load(Ordering::SeqCst).then_some(set))
    }
}

impl KeySet {
    pub fn live(&self) -> impl Iterator<Item = &ApiKey> {
        self.keys.iter().filter(|key| key.revoked_at.is_none())
    }

    pub fn rights_of(&self, secret: &str) -> Option<&Rights> {
        let shown = digest(secret);
        let key = self.live().find(|key| key.sha256.ct_eq(&shown).into())?;
        self.owner.is_none_or(|owner| key.is_signed_by(owner)).then_some(&key.rights)
    }
}

impl ApiKey {
    /// What its signature covers.
    pub fn claims(&self) -> (&Rights, [u8; 32]) {
        (&self.rights, self.sha256)
    }

    fn is_signed_by(&self, owner: OwnerPublicKey) -> bool {
        self.signature
            .as_ref()
            .is_some_and(|signature| owner.has_signed(SIGNED_AS, &self.claims(), signature))
    }
}

impl Rights {
    /// A key that acts as an identity is tied to its address, which a later one cannot take over.
    pub fn new(
        store: &ApiKeyStore,
        id: &str,
        mut scopes: Vec<ApiScope>,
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
        let identity = needs_one.then(|| store.identity(identity)).transpose()?;
        Ok(Self { id: id.to_owned(), scopes, identity, forms })
    }
}

pub fn digest(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}
