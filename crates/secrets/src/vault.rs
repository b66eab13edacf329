//! Every record is sealed to its row, so that editing the database forges no grant.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sovr_core::Result;
use sovr_gate::Gate;
use sovr_gate::audit::Event;
use sovr_home::store::{self, StoreResult};
use sovr_home::{Home, clock};
use sovr_keys::Keys;

use crate::fetch::Web;
use crate::sessions::Rejections;
use crate::tables::{Params, Store, Tx};

/// The home's secrets, opened. Its methods block. Clones share one connection.
#[derive(Clone)]
pub struct Vault {
    pub(crate) keys: Keys,
    /// The home's own.
    pub(crate) gate: Gate,
    pub(crate) web: Web,
    pub(crate) rejections: Rejections,
    store: Store,
    obeys_freeze: bool,
}

/// One transaction.
pub(crate) struct Desk<'a> {
    pub tx: Tx<'a>,
    pub keys: &'a Keys,
    pub now: i64,
}

impl Vault {
    pub fn new(home: &Home, keys: Keys) -> Self {
        Self {
            keys,
            gate: Gate::new(home.commons()),
            rejections: Rejections::default(),
            web: Web::default(),
            store: Store::of(home),
            obeys_freeze: false,
        }
    }

    /// For a server. The owner's commands change the vault during a freeze too.
    #[must_use]
    pub fn obeying_freeze(self) -> Self {
        Self { obeys_freeze: true, ..self }
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(&Desk) -> StoreResult<T>) -> Result<T> {
        self.store.read(|tx| work(&self.desk(tx)))
    }

    /// A change that holds only if the home's log has taken the events that `work` gives.
    pub(crate) fn change<T>(
        &self,
        work: impl FnOnce(&Desk, &mut Vec<Event>) -> StoreResult<T>,
    ) -> Result<T> {
        self.gate.commit(|commit| {
            self.store.write(|tx| {
                let mut events = Vec::new();
                let value = work(&self.desk(tx), &mut events)?;
                // A change without events only notes what became of an earlier use.
                if self.obeys_freeze && !events.is_empty() {
                    commit.ensure_not_frozen()?;
                }
                // Syncing the last covers those before it.
                let last = events.pop();
                events
                    .into_iter()
                    .map(Event::unsynced)
                    .chain(last)
                    .try_for_each(|event| commit.audit(event))?;
                Ok(value)
            })
        })
    }

    fn desk<'a>(&'a self, tx: Tx<'a>) -> Desk<'a> {
        Desk { tx, keys: &self.keys, now: clock::now().wall }
    }
}

impl Desk<'_> {
    /// Opens what `select` finds, which must be an id and a record that was sealed under `table`.
    pub fn records<T: DeserializeOwned>(
        &self,
        table: &str,
        select: &str,
        params: impl Params,
    ) -> StoreResult<Vec<T>> {
        let open = |(id, sealed): (String, Vec<u8>)| {
            Ok(store::unseal(self.keys, &format!("{table}/{id}"), &sealed)?)
        };
        self.tx.sealed(select, params)?.into_iter().map(open).collect()
    }

    pub fn seal(&self, table: &str, id: &str, record: &impl Serialize) -> Result<Vec<u8>> {
        store::seal(self.keys, &format!("{table}/{id}"), record)
    }

    /// Lets a private value be looked up without being stored.
    pub fn digest(&self, purpose: &str, value: &str) -> Result<String> {
        self.keys.digest(format!("{purpose}/{value}").as_bytes())
    }
}

pub(crate) fn new_id() -> Result<String> {
    Ok(uuid::Builder::from_random_bytes(sovr_keys::random()?).into_uuid().to_string())
}
