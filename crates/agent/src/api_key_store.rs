//! What a server reads in order to check API keys. Nothing here writes.

use serde::de::DeserializeOwned;
use sovr_core::{Address, Result};
use sovr_home::Home;
pub use sovr_home::{blocking, files::read_text};
pub use sovr_keys::{OwnerPublicKey, OwnerSignature};

pub const KEYS_FILE: &str = "api-keys.json";

#[derive(Clone)]
pub struct ApiKeyStore(Home);

impl ApiKeyStore {
    pub fn new(home: &Home) -> Self {
        Self(home.clone())
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let repair = "Restore it, or move it away and add the keys again before the next start.";
        self.0.dir().read_json(KEYS_FILE, repair)
    }

    pub fn is_in_database(&self) -> bool {
        self.0.database().is_some()
    }

    /// The owner key, if the home has one. It must have signed every API key.
    pub fn owner(&self) -> Result<Option<OwnerPublicKey>> {
        self.0.owner()
    }

    /// The identity with this address or name, or the only one.
    pub fn identity(&self, selector: Option<&str>) -> Result<Address> {
        Ok(self.0.find(selector)?.address().clone())
    }
}
