//! Idempotency keys. A write stores its reply in the same commit, and a repeat gets that reply.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use sovr_core::{DAY_MS, Error, Result};
use sovr_home::store::StoreResult;

use super::StoreTx;
use crate::Fault;

const MAX_KEY_CHARS: usize = 128;

#[cfg(feature = "postgres")]
type KeptReply = (Vec<u8>, Vec<u8>, i64, Vec<u8>);

#[derive(Debug, Clone)]
pub struct Idempotency {
    pub(crate) key: String,
    pub(crate) request: String,
}

impl Idempotency {
    /// `caller` keeps different clients' keys apart. `route` is the method and path.
    pub fn new(caller: &str, key: &str, route: &str, body: &[u8]) -> Result<Self> {
        if !(1..=MAX_KEY_CHARS).contains(&key.chars().count()) {
            let detail = format!("An idempotency key has 1 to {MAX_KEY_CHARS} characters.");
            return Err(Fault::BadRequest.error(detail, "Use one such as a UUID."));
        }
        let body = hex::encode(Sha256::digest(body));
        Ok(Self { key: format!("{caller:?}{key}"), request: format!("{body}{route}") })
    }

    pub(crate) fn conflict() -> Error {
        let hint = "Repeat the first request exactly, or use a new key.";
        Fault::IdempotencyConflict.error("This idempotency key was used for another request.", hint)
    }
}

impl StoreTx<'_> {
    /// Runs `work`, unless it has been run for this key. A failure is not kept.
    pub fn once<T: Serialize + DeserializeOwned>(
        &self,
        idempotency: Option<&Idempotency>,
        work: impl FnOnce() -> StoreResult<T>,
    ) -> StoreResult<T> {
        if let Some(reply) = self.earlier_reply(idempotency)? {
            return Ok(reply);
        }
        let Some(idempotency) = idempotency else { return work() };
        let reply = work()?;
        let (key, request) = (self.digest(&idempotency.key)?, self.digest(&idempotency.request)?);
        let json = serde_json::to_vec(&reply).map_err(Error::internal)?;
        let sealed = super::seal(self.keys, || format!("replies/{key}"), json)?;
        self.run("DELETE FROM replies WHERE at <= ?", [self.now - DAY_MS])?;
        self.run("INSERT INTO replies VALUES (?, ?, ?, ?)", (key.0, request.0, self.now, sealed))?;
        Ok(reply)
    }

    /// The rows of an unsealed store that still hold: key, request, time and reply.
    #[cfg(feature = "postgres")]
    pub fn replies(&self) -> StoreResult<Vec<KeptReply>> {
        self.rows("SELECT * FROM replies WHERE at > ?", [self.now - DAY_MS])
    }

    pub fn earlier_reply<T: DeserializeOwned>(
        &self,
        idempotency: Option<&Idempotency>,
    ) -> StoreResult<Option<T>> {
        let Some(idempotency) = idempotency else { return Ok(None) };
        let key = self.digest(&idempotency.key)?;
        let select = "SELECT request, reply FROM replies WHERE key = ? AND at > ?";
        let row: Option<([u8; 32], Vec<u8>)> = self.rows(select, (key.0, self.now - DAY_MS))?.pop();
        let Some((request, sealed)) = row else { return Ok(None) };
        if request != self.digest(&idempotency.request)?.0 {
            return Err(Idempotency::conflict().into());
        }
        let reply = super::unseal(self.keys, || format!("replies/{key}"), sealed)?;
        Ok(Some(serde_json::from_slice(&reply).map_err(Error::internal)?))
    }
}
