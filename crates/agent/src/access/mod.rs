//! API keys, as a server checks them. Adding and revoking one is the owner's business.

mod agents;
mod keys_file;
mod scope;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sovr_core::text::quoted;
use sovr_core::{Address, Code, Error, Result};
use sovr_home::{Home, blocking};
use sovr_keys::{OwnerKey, OwnerPublicKey, OwnerSignature};
use subtle::ConstantTimeEq;

pub use agents::Agents;
pub use scope::Scope;

pub const KEYS_FILE: &str = "api-keys.json";
/// How long a replica goes by the keys that it last read, which spares most requests a round trip.
pub const KEYS_CACHED_FOR: Duration = Duration::from_millis(500);
const FORM: &str = "api key";
const MAX_ID_BYTES: usize = 64;

/// The home's keys and those of a keys file. Without a database they are read for every request,
/// so that a revocation counts at once.
#[derive(Clone)]
pub struct ApiKeys {
    home: Home,
    file: Option<PathBuf>,
    /// Set for good, so that losing the store locks callers out instead of letting them in.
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
    pub grant: Grant,
    #[serde(with = "hex")]
    pub sha256: [u8; 32],
    pub revoked_at: Option<i64>,
    /// Needed under an owner key, and dropped by a revocation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<OwnerSignature>,
}

/// What a bearer may do, and as whom.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    pub scopes: Vec<Scope>,
    pub identity: Option<Address>,
    /// Whether the holder's answer to an approval form counts as the owner's.
    pub forms: bool,
}

impl ApiKeys {
    pub fn new(home: Home, file: Option<PathBuf>) -> Self {
        Self { home, file, required: Arc::default(), cached: Arc::default() }
    }

    /// `None` only while there has never been a key.
    pub async fn current(&self) -> Result<Option<KeySet>> {
        if let Some(fresh) =
            self.cached().as_ref().filter(|it| it.asked.elapsed() < KEYS_CACHED_FOR)
        {
            return Ok(fresh.keys.clone());
        }
        let (this, asked) = (self.clone(), Instant::now());
        let keys = blocking(move || this.read()).await?;
        if self.home.database().is_some() {
            *self.cached() = Some(Cached { asked, keys: keys.clone() });
        }
        Ok(keys)
    }

    fn cached(&self) -> MutexGuard<'_, Option<Cached>> {
        self.cached.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self) -> Result<Option<KeySet>> {
        let stored = KeySet::stored(&self.home);
        let is_found = match &stored {
            Ok(stored) => stored.is_some(),
            // A database that is down says nothing about whether it has keys.
            Err(error) => error.code != Code::Unavailable || self.home.database().is_none(),
        };
        if self.file.is_some() || is_found {
            self.required.store(true, Ordering::SeqCst);
        }
        let mut set = stored?.unwrap_or_default();
        set.owner = self.home.owner()?;
        if self.file.is_some() && set.owner.is_some() {
            let message = "A keys file is not signed, and this home has an owner key.";
            return Err(Error::new(Code::NotConfigured, message, "Make keys with `sovr key add`."));
        }
        if let Some(file) = &self.file {
            set.keys.extend(keys_file::read(file, &self.home)?);
        }
        Ok(self.required.load(Ordering::SeqCst).then_some(set))
    }
}

impl KeySet {
    pub fn stored(home: &Home) -> Result<Option<Self>> {
        let repair = "Restore it, or move it away and add the keys again before the next start.";
        home.commons().read_json(KEYS_FILE, repair)
    }

    pub fn live(&self) -> impl Iterator<Item = &ApiKey> {
        self.keys.iter().filter(|key| key.revoked_at.is_none())
    }

    pub fn grant_for(&self, secret: &str) -> Option<&Grant> {
        let shown = digest(secret);
        let key = self.live().find(|key| key.sha256.ct_eq(&shown).into())?;
        self.owner.is_none_or(|owner| key.is_signed_by(owner)).then_some(&key.grant)
    }
}

impl ApiKey {
    pub fn sign(&mut self, key: &OwnerKey) -> Result<()> {
        self.signature = Some(key.sign(FORM, &(&self.grant, self.sha256))?);
        Ok(())
    }

    fn is_signed_by(&self, owner: OwnerPublicKey) -> bool {
        let claims = (&self.grant, self.sha256);
        self.signature.as_ref().is_some_and(|signature| owner.has_signed(FORM, &claims, signature))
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
        Ok(Self { id: id.to_owned(), scopes, identity, forms })
    }
}

pub fn digest(secret: &str) -> [u8; 32] {
    Sha256::digest(secret).into()
}
