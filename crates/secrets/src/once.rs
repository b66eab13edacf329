//! Idempotency keys. A key is claimed on disk before its request or command starts, so that neither a
//! retry, a second process nor a crash makes it happen twice.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_core::{Code, DAY_MS, Error, Moment, Result};
use sovr_gate::approval::Gated;
use sovr_home::clock;
use sovr_home::store::StoreResult;

use crate::vault::Desk;
use crate::{Access, Caller, Refusal, Request, Vault};

const MAX_KEY_BYTES: usize = 256;

pub enum Once<T> {
    /// Go ahead, then settle the claim.
    First(Box<Access>, Claim),
    /// What the first call with this key gave.
    Repeat(T),
}

/// If it is dropped unsettled, the outcome stays unknown, and the key is never acted on again.
#[must_use]
pub struct Claim(Option<(Vault, Box<Record>)>);

#[derive(Serialize, Deserialize)]
struct Record {
    /// A digest of the caller and the key.
    id: String,
    /// A digest too.
    arguments: String,
    claimed: Moment,
    result: Option<Value>,
}

impl Vault {
    /// [`Vault::access`], unless this caller has used `key` before. It blocks.
    pub fn access_once<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        key: Option<&str>,
        request: Request,
    ) -> Result<Gated<Once<T>>> {
        let mut claim = Claim(None);
        if let Some(key) = key {
            self.ensure_not_frozen_for(caller)?;
            let record = self.new_record(caller, key, &request)?;
            if let Some(earlier) = self.change(|desk, _| desk.claim(&record))? {
                return earlier.repeat(&record).map(|result| Gated::Done(Once::Repeat(result)));
            }
            claim = Claim(Some((self.clone(), record.into())));
        }
        let stopped = match self.access(caller, request) {
            Ok(Gated::Done(access)) => return Ok(Gated::Done(Once::First(access.into(), claim))),
            Ok(Gated::NeedsApproval(pending)) => Ok(Gated::NeedsApproval(pending)),
            Err(refusal) => Err(refusal),
        };
        claim.release();
        stopped
    }

    fn new_record(&self, caller: &Caller, key: &str, request: &Request) -> Result<Record> {
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
            return Err(Refusal::ValidationError.error(
                format!(
                    "The idempotencyKey has {} bytes; it takes 1 to {MAX_KEY_BYTES}.",
                    key.len()
                ),
                "Use a short random one.",
            ));
        }
        let digest = |parts: Value| self.keys.digest(parts.to_string().as_bytes());
        let Request { item, field, want, particulars, purpose: _, approval_id: _ } = request;
        Ok(Record {
            id: digest(json!(["once", caller.who, key]))?,
            arguments: digest(json!([
                item,
                field,
                want.describe(),
                self.keys.digest(particulars)?
            ]))?,
            claimed: clock::now(),
            result: None,
        })
    }
}

impl Claim {
    /// Keeps the result, which must be scrubbed, for repeats. It blocks.
    pub fn finish(self, result: &impl Serialize) {
        self.settle(|desk, record| {
            let result = Some(serde_json::to_value(result).map_err(Error::internal)?);
            desk.save_claim(&Record { result, ..record })
        });
    }

    /// Frees the key. Only for when it is certain that nothing was sent or started. It blocks.
    pub fn release(self) {
        self.settle(|desk, record| desk.forget_claim(&record));
    }

    /// A failure leaves the outcome unknown, which is safe.
    fn settle(self, work: impl FnOnce(&Desk, Record) -> StoreResult<()>) {
        if let Some((vault, record)) = self.0
            && let Err(error) = vault.change(|desk, _| work(desk, *record))
        {
            tracing::warn!("{error}");
        }
    }
}

impl Record {
    fn repeat<T: DeserializeOwned>(self, asked: &Self) -> Result<T> {
        if self.arguments != asked.arguments {
            return Err(Error::new(
                Code::IdempotencyConflict,
                "This idempotencyKey was used with other arguments.",
                "Repeat the first call exactly, or use a new key.",
            ));
        }
        let unknown = || {
            Error::unavailable(
                "The first call with this idempotencyKey is still under way, or ended with its outcome unknown. It was not repeated.",
                "Ask again later with the same key. Before using a new one, check whether the first took effect.",
            )
            .with("outcome", "unknown")
        };
        serde_json::from_value(self.result.ok_or_else(unknown)?).map_err(Error::internal)
    }
}

impl Desk<'_> {
    /// Stores the record, or else gives the earlier one with its key.
    fn claim(&self, record: &Record) -> StoreResult<Option<Record>> {
        // More than one for each that is added, so that the table shrinks.
        let old = "SELECT id, sealed FROM once WHERE claimed < $1 ORDER BY claimed LIMIT 4";
        for old in self.records::<Record>("once", old, [self.now - DAY_MS])? {
            if old.claimed.surely_passed(DAY_MS, record.claimed) {
                self.forget_claim(&old)?;
            }
        }
        match self.records("once", "SELECT id, sealed FROM once WHERE id = $1", [&record.id])?.pop()
        {
            None => self.save_claim(record).map(|()| None),
            earlier => Ok(earlier),
        }
    }

    fn save_claim(&self, record: &Record) -> StoreResult<()> {
        let row = (&record.id, record.claimed.wall, self.seal("once", &record.id, record)?);
        self.tx.run(
            "INSERT INTO once VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET sealed = $3",
            row,
        )
    }

    fn forget_claim(&self, record: &Record) -> StoreResult<()> {
        self.tx.run("DELETE FROM once WHERE id = $1", [&record.id])
    }
}
