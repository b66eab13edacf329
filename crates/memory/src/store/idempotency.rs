//! Replies that are kept, in the commit of their write, so that a repeat does nothing again.

use rusqlite::OptionalExtension;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use sovr_core::{DAY_MS, Error, Result};
use sovr_home::store::StoreResult;

use super::Desk;
use crate::Fault;

const MAX_KEY_CHARS: usize = 128;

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
        let body = alloy_primitives::hex::encode(Sha256::digest(body));
        Ok(Self { key: format!("{caller:?}{key}"), request: format!("{body}{route}") })
    }

    pub(crate) fn conflict() -> Error {
        let hint = "Repeat the first request exactly, or use a new key.";
        Fault::IdempotencyConflict.error("This idempotency key was used for another request.", hint)
    }
}

impl Desk<'_> {
    /// Runs `work`, unless it has been run for this key. A failure is not kept.
    pub fn once<T: Serialize + DeserializeOwned>(
        &self,
        idempotency: Option<&Idempotency>,
        work: impl FnOnce() -> StoreResult<T>,
    ) -> StoreResult<T> {
        let Some(idempotency) = idempotency else { return work() };
        if let Some(reply) = self.earlier_reply(idempotency)? {
            return Ok(reply);
        }
        let reply = work()?;
        let (key, request) = (self.digest(&idempotency.key)?, self.digest(&idempotency.request)?);
        let sealed = super::seal(
            self.keys,
            || format!("replies/{key}"),
            serde_json::to_vec(&reply).map_err(Error::internal)?,
        )?;
        self.tx
            .prepare_cached("DELETE FROM replies WHERE at <= ?")?
            .execute([self.now - DAY_MS])?;
        self.tx
            .prepare_cached("INSERT INTO replies VALUES (?, ?, ?, ?)")?
            .execute((key.0, request.0, self.now, sealed))?;
        Ok(reply)
    }

    /// The rows of an unsealed store that still hold: key, request, time and reply.
    pub fn replies(&self) -> StoreResult<Vec<KeptReply>> {
        let mut select = self.tx.prepare("SELECT * FROM replies WHERE at > ?")?;
        Ok(select
            .query_map([self.now - DAY_MS], |row| row.try_into())?
            .collect::<Result<_, _>>()?)
    }

    pub fn earlier_reply<T: DeserializeOwned>(
        &self,
        idempotency: &Idempotency,
    ) -> StoreResult<Option<T>> {
        let key = self.digest(&idempotency.key)?;
        let mut select = self
            .tx
            .prepare_cached("SELECT request, reply FROM replies WHERE key = ? AND at > ?")?;
        let row: Option<([u8; 32], Vec<u8>)> =
            select.query_row((key.0, self.now - DAY_MS), |row| row.try_into()).optional()?;
        let Some((request, sealed)) = row else { return Ok(None) };
        if request != self.digest(&idempotency.request)?.0 {
            return Err(Idempotency::conflict().into());
        }
        let reply = super::unseal(self.keys, || format!("replies/{key}"), sealed)?;
        Ok(Some(serde_json::from_slice(&reply).map_err(Error::internal)?))
    }
}
