//! An identity's messaging state, and the transactions on it.

use sovr_core::Result;
use sovr_gate::{Commit, Gate};
use sovr_home::clock;
use sovr_home::store::{LazyDatabase, StoreResult};
use sovr_keys::Keys;

use crate::card::Claims;
use crate::messaging_key::parse_pubkey;
use crate::ratchet::Ratchets;
use crate::store::{MIGRATIONS, StoreTx};
use crate::{Card, Direction, Kind, Message, Page, Query, Validator};

/// An identity's contacts, ratchets and messages. Its methods block, and use no network. Any number
/// of processes may have it open.
pub struct Mailbox {
    pub(crate) gate: Gate,
    pub(crate) keys: Keys,
    pub(crate) validate: Validator,
    pub(crate) clock: Box<dyn Fn() -> i64 + Send + Sync>,
    database: LazyDatabase,
}

impl Mailbox {
    /// Opens nothing yet.
    pub fn new(gate: Gate, keys: Keys, validate: Validator) -> Self {
        let database = LazyDatabase::new(gate.dir().file("store/messages.db"), MIGRATIONS);
        Self { gate, keys, validate, clock: Box::new(|| clock::now().wall), database }
    }

    /// Our card, signed anew if the name or the relays have changed.
    pub fn card(&self, relays: Vec<String>) -> Result<Card> {
        let name = self.gate.dir().profile()?.name;
        let pubkey = parse_pubkey(self.keys.messaging_pubkey())?;
        self.write(|tx| {
            let last = tx.own::<Card>("card")?;
            let serial = last.as_ref().map_or(0, |last| last.claims.serial);
            let claims = Claims { pubkey, name, prekeys: tx.account()?.1, relays, serial };
            if let Some(last) = last.filter(|last| last.claims == claims) {
                return Ok(last);
            }
            let card = Card::sign(&self.keys, Claims { serial: tx.now.max(serial + 1), ..claims })?;
            tx.save_own("card", &card).map(|()| card)
        })
    }

    /// For a store that was put back from a copy, whose keys and numbers may have been used since.
    pub fn renew_ratchets(&self) -> Result<()> {
        self.write(|tx| {
            for mut peer in tx.all_peers()? {
                tx.save_ratchets(&peer, &Ratchets::default())?;
                peer.next = peer.next.max(tx.now.saturating_mul(1000));
                if tx.lowest_pending(&peer)?.is_some() {
                    tx.restart(&mut peer)?;
                }
                tx.save_peer(&peer)?;
            }
            Ok(())
        })
    }

    pub fn messages(&self, query: &Query) -> Result<Page> {
        self.read(|tx| tx.page(query))
    }

    pub fn message_at(&self, seq: i64) -> Result<Option<Message>> {
        self.read(|tx| tx.has_message(seq)?.then(|| tx.message(seq)).transpose())
    }

    /// The first message that arrived with this label from [`Validator`].
    pub fn labelled(&self, label: &str) -> Result<Option<Message>> {
        self.read(|tx| tx.labelled(Direction::In, label))
    }

    /// The message that we sent with this idempotency key.
    pub fn sent_with(&self, key: &str) -> Result<Option<Message>> {
        self.read(|tx| tx.labelled(Direction::Out, key))
    }

    /// How many waking messages have ever arrived.
    pub fn arrivals(&self) -> Result<i64> {
        self.read(|tx| Kind::WAKING.into_iter().map(|kind| tx.received(kind)).sum())
    }

    pub(crate) fn read<T>(&self, work: impl FnOnce(&StoreTx) -> StoreResult<T>) -> Result<T> {
        self.database.with(|database| database.read(|sql| work(&self.store_tx(sql))))
    }

    pub(crate) fn write<T>(&self, work: impl FnOnce(&StoreTx) -> StoreResult<T>) -> Result<T> {
        self.database.with(|database| database.write(|sql| work(&self.store_tx(sql))))
    }

    /// For bookkeeping whose loss in a power cut costs only a repeat. Never for a ratchet.
    pub(crate) fn write_unsynced<T>(
        &self,
        work: impl FnOnce(&StoreTx) -> StoreResult<T>,
    ) -> Result<T> {
        self.database.with(|database| database.write_unsynced(|sql| work(&self.store_tx(sql))))
    }

    /// A write under the gate's lock, for whatever must be judged or logged.
    pub(crate) fn commit<T>(
        &self,
        work: impl FnOnce(&mut Commit, &StoreTx) -> StoreResult<T>,
    ) -> Result<T> {
        self.gate.commit(|commit| self.write(|tx| work(commit, tx)))
    }

    fn store_tx<'a>(&'a self, sql: &'a rusqlite::Transaction<'a>) -> StoreTx<'a> {
        StoreTx { sql, keys: &self.keys, now: (self.clock)() }
    }
}

impl StoreTx<'_> {
    pub(crate) fn page(&self, query: &Query) -> StoreResult<Page> {
        let found = match &query.peer {
            None => self.select(query, None)?,
            Some(selector) => match self.find_peer(selector)? {
                Some(peer) => self.select(query, Some(&peer))?,
                None => Vec::new(),
            },
        };
        let cursor = found.last().copied().or(query.after).map_or_else(|| self.last_seq(), Ok)?;
        let is_backward = query.is_backward();
        let older = found.first().copied().filter(|_| is_backward && found.len() == query.limit);
        let messages =
            found.into_iter().map(|seq| self.message(seq)).collect::<StoreResult<_>>()?;
        Ok(Page { messages, cursor, left_out: 0, older, is_backward })
    }
}
