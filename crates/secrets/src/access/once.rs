//! Idempotency keys. A key is claimed on disk before its request or command starts, so that neither a
//! retry, a second process nor a crash makes it happen twice.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_core::{DAY_MS, Error, Moment, Result};
use sovr_gate::Commit;
use sovr_gate::idempotency::{self, MAX_KEY_BYTES};
use sovr_home::clock;
use sovr_home::store::StoreResult;

use super::{Caller, Request};
use crate::vault::StoreTx;
use crate::{Vault, invalid};

/// If it is dropped unsettled, the outcome stays unknown, and the key is never acted on again.
#[must_use]
#[derive(Default)]
pub struct Claim {
    /// `None` for a call without a key.
    key: Option<(Vault, Box<Record>)>,
    is_stored: bool,
}

#[derive(Serialize, Deserialize)]
struct Record {
    /// A digest of the caller and the key.
    id: String,
    /// A digest too.
    arguments: String,
    claimed: Moment,
    result: Option<Value>,
}

impl Claim {
    pub(super) fn new(
        vault: &Vault,
        caller: &Caller,
        key: &str,
        request: &Request,
    ) -> Result<Self> {
        let len = key.len();
        if !(1..=MAX_KEY_BYTES).contains(&len) {
            let message =
                format!("The idempotencyKey has {len} bytes; it takes 1 to {MAX_KEY_BYTES}.");
            return Err(invalid(message, "Use a short random one."));
        }
        let digest = |parts: Value| vault.keys.digest(parts.to_string().as_bytes());
        let Request { item, field, want, particulars, purpose: _, approval_id: _, among: _ } =
            request;
        let arguments = json!([item, field, want.describe(), vault.keys.digest(particulars)?]);
        let record = Record {
            id: digest(json!(["once", caller.who, key]))?,
            arguments: digest(arguments)?,
            claimed: clock::now(),
            result: None,
        };
        Ok(Self { key: Some((vault.clone(), record.into())), is_stored: false })
    }

    /// Stores the claim, or else gives the result of the first call with its key.
    pub(super) fn take(&mut self, commit: &mut Commit) -> Result<Option<Value>> {
        let Some((vault, record)) = &self.key else { return Ok(None) };
        let Some(first) = vault.change_within(commit, |store, _| store.claim(record))? else {
            self.is_stored = true;
            return Ok(None);
        };
        idempotency::repeat(first.arguments == record.arguments, first.result, "has been used")
            .map(Some)
    }

    /// Keeps the result, which must be scrubbed, for repeats. It blocks.
    pub fn finish(self, result: &impl Serialize) {
        self.settle(|store, record| {
            let result = Some(serde_json::to_value(result).map_err(Error::internal)?);
            store.save_claim(&Record { result, ..record })
        });
    }

    /// Frees the key. Only for when it is certain that nothing was sent or started. It blocks.
    pub fn release(self) {
        self.settle(|store, record| store.forget_claim(&record));
    }

    /// A failure leaves the outcome unknown, which is safe.
    fn settle(self, work: impl FnOnce(&StoreTx, Record) -> StoreResult<()>) {
        if let Some((vault, record)) = self.key.filter(|_| self.is_stored)
            && let Err(error) = vault.change(|store, _| work(store, *record))
        {
            tracing::warn!("{error}");
        }
    }
}

impl StoreTx<'_> {
    /// Stores the record, or else gives the earlier one with its key.
    fn claim(&self, record: &Record) -> StoreResult<Option<Record>> {
        // More than one for each that is added, so that the table shrinks.
        let old = "WHERE claimed < $1 ORDER BY claimed LIMIT 4";
        for old in self.select::<Record>("once", old, [self.now - DAY_MS])? {
            if old.claimed.surely_passed(DAY_MS, record.claimed) {
                self.forget_claim(&old)?;
            }
        }
        match self.get("once", &record.id)? {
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
