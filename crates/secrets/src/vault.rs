//! Every record is sealed to its row, so that editing the database forges no grant.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sovr_core::Result;
use sovr_gate::audit::Event;
use sovr_gate::{Commit, Gate};
use sovr_home::store::{self, StoreResult};
use sovr_home::{Home, clock};
use sovr_keys::Keys;
use sovr_net::guarded::GuardedClient;

use crate::credential::Tokens;
use crate::rejections::Rejections;
use crate::tables::{Params, Store, Tx};

/// The home's secrets, opened for use under their grants. Its methods block, and clones share one
/// connection.
#[derive(Clone)]
pub struct Vault {
    pub(crate) keys: Keys,
    /// The home's own.
    pub(crate) gate: Gate,
    pub(crate) web: GuardedClient,
    pub(crate) tokens: Tokens,
    pub(crate) rejections: Rejections,
    store: Store,
    pub(crate) obeys_freeze: bool,
}

/// One transaction.
pub(crate) struct StoreTx<'a> {
    pub tx: Tx<'a>,
    pub keys: &'a Keys,
    pub now: i64,
}

impl Vault {
    pub(crate) fn new(home: &Home, keys: Keys) -> Self {
        Self {
            keys,
            gate: Gate::new(home.dir()),
            rejections: Rejections::default(),
            tokens: Tokens::default(),
            web: GuardedClient::default(),
            store: Store::of(home),
            obeys_freeze: false,
        }
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(&StoreTx) -> StoreResult<T>) -> Result<T> {
        self.store.read(|tx| work(&self.store(tx)))
    }

    /// A change that holds only if the home's log has taken the events that `work` gives.
    pub(crate) fn change<T>(
        &self,
        work: impl FnOnce(&StoreTx, &mut Vec<Event>) -> StoreResult<T>,
    ) -> Result<T> {
        self.gate.commit(|commit| self.write(commit, work))
    }

    /// [`Self::change`] for one that holds a commit, which may be the home's.
    pub(crate) fn change_within<T>(
        &self,
        commit: &mut Commit,
        work: impl FnOnce(&StoreTx, &mut Vec<Event>) -> StoreResult<T>,
    ) -> Result<T> {
        if commit.dir().is_home() { self.write(commit, work) } else { self.change(work) }
    }

    fn write<T>(
        &self,
        commit: &mut Commit,
        work: impl FnOnce(&StoreTx, &mut Vec<Event>) -> StoreResult<T>,
    ) -> Result<T> {
        self.store.write(|tx| {
            let mut events = Vec::new();
            let value = work(&self.store(tx), &mut events)?;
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
    }

    fn store<'a>(&'a self, tx: Tx<'a>) -> StoreTx<'a> {
        StoreTx { tx, keys: &self.keys, now: clock::now().wall }
    }
}

impl StoreTx<'_> {
    /// The records of a table that `clause`, such as `WHERE id = $1`, selects.
    pub fn select<T: DeserializeOwned>(
        &self,
        table: &str,
        clause: &str,
        params: impl Params,
    ) -> StoreResult<Vec<T>> {
        let open = |(id, sealed): (String, Vec<u8>)| {
            Ok(store::unseal(self.keys, &format!("{table}/{id}"), &sealed)?)
        };
        let select = format!("SELECT id, sealed FROM {table} {clause}");
        self.tx.sealed(&select, params)?.into_iter().map(open).collect()
    }

    /// The record of a table with this id.
    pub fn get<T: DeserializeOwned>(&self, table: &str, id: &str) -> StoreResult<Option<T>> {
        Ok(self.select(table, "WHERE id = $1", [id])?.pop())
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
