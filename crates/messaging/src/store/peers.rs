//! Everyone whom this identity has added, written to or heard from.

use rusqlite::Params;
use serde::{Deserialize, Serialize};
use sovr_core::{Address, Error};
use sovr_gate::Standing;
use sovr_home::store::StoreResult;

use super::StoreTx;
use crate::Card;
use crate::message::LIFETIME_MS;
use crate::ratchet::Ratchets;

const MAX_STRANGERS: i64 = 200;

#[derive(Serialize, Deserialize)]
pub(crate) struct Peer {
    #[serde(skip)]
    pub row: i64,
    pub card: Card,
    /// A card with another messaging key, which only the owner can adopt.
    pub offered: Option<Card>,
    pub entry: Option<ContactEntry>,
    /// Whether we ever added or wrote to it. Its key then stays pinned for good.
    pub pinned: bool,
    pub has_written: bool,
    /// The number of its next letter to us.
    pub expected: i64,
    /// The number of our next letter to it.
    pub next: i64,
    /// Whether its prekeys changed after our last session began.
    pub needs_session: bool,
    /// When to send again what it has not acknowledged.
    pub retry_at: Option<i64>,
    /// Resends since it was last heard from.
    pub silent_rounds: u32,
    /// New sessions since it last acknowledged anything.
    pub restarts: u32,
}

/// A peer's place in the contact list.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ContactEntry {
    pub name: Option<String>,
    pub notes: Option<String>,
    pub trusted: bool,
    pub added_at: i64,
}

impl Peer {
    pub fn standing(&self) -> Standing {
        match &self.entry {
            Some(ContactEntry { trusted: true, .. }) => Standing::Trusted,
            Some(_) => Standing::Contact,
            None => Standing::Stranger { has_written: self.has_written },
        }
    }

    /// Whether we may connect to the relays that it names, which then see our IP address.
    pub fn may_dial(&self, allowlist_only: bool) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.trusted || !allowlist_only)
    }

    pub fn name(&self) -> Option<&str> {
        self.entry.as_ref()?.name.as_deref()
    }
}

impl StoreTx<'_> {
    /// The peer with this card's address, made from the card if it is new.
    pub fn peer_for(&self, card: &Card) -> StoreResult<Peer> {
        if let Some(known) = self.peer_at(&card.address)? {
            return Ok(known);
        }
        let insert = "INSERT INTO peers (address, pinned, touched, sealed) VALUES (?, 0, ?, x'')";
        self.run(insert, (self.digest("address", card.address.as_str())?, self.now))?;
        let peer = Peer {
            row: self.sql.last_insert_rowid(),
            card: card.clone(),
            offered: None,
            entry: None,
            pinned: false,
            has_written: false,
            expected: 0,
            // From the clock, so that a restored identity uses no number a second time.
            next: self.now.saturating_mul(1000).max(1),
            needs_session: false,
            retry_at: None,
            silent_rounds: 0,
            restarts: 0,
        };
        self.save_peer(&peer).map(|()| peer)
    }

    pub fn peer(&self, row: i64) -> StoreResult<Peer> {
        let found = self.peers("SELECT id, sealed FROM peers WHERE id = ?", [row])?.pop();
        Ok(found.ok_or_else(|| Error::internal("a message has no peer"))?)
    }

    pub fn peer_at(&self, address: &Address) -> StoreResult<Option<Peer>> {
        let digest = self.digest("address", address.as_str())?;
        Ok(self.peers("SELECT id, sealed FROM peers WHERE address = ?", [digest])?.pop())
    }

    pub fn peer_named(&self, name: &str) -> StoreResult<Option<Peer>> {
        let digest = self.name_digest(name)?;
        Ok(self.peers("SELECT id, sealed FROM peers WHERE name = ?", [digest])?.pop())
    }

    pub fn all_peers(&self) -> StoreResult<Vec<Peer>> {
        self.peers("SELECT id, sealed FROM peers", [])
    }

    pub fn pinned_peers(&self) -> StoreResult<Vec<Peer>> {
        self.peers("SELECT id, sealed FROM peers WHERE pinned ORDER BY id", [])
    }

    /// Those whose `retry_at` is outside `now..=horizon`: it has come, or the clock went back.
    pub fn peers_to_retry(&self, horizon: i64) -> StoreResult<Vec<Peer>> {
        let select = "SELECT id, sealed FROM peers WHERE retry_at <= ?1
            UNION ALL SELECT id, sealed FROM peers WHERE retry_at > ?2";
        self.peers(select, [self.now, horizon])
    }

    pub fn save_peer(&self, peer: &Peer) -> StoreResult<()> {
        let name = peer.name().map(|name| self.name_digest(name)).transpose()?;
        let sealed = self.seal(&format!("peers/{}", peer.row), peer)?;
        self.run(
            "UPDATE peers SET name = ?, pinned = ?, touched = ?, retry_at = ?, sealed = ? WHERE id = ?",
            (name, peer.pinned, self.now, peer.retry_at, sealed, peer.row),
        )
    }

    pub fn ratchets(&self, peer: &Peer) -> StoreResult<Ratchets> {
        let sealed =
            self.value::<Vec<u8>>("SELECT ratchets FROM peers WHERE id = ?", [peer.row])?;
        let pickles = sealed.map(|sealed| self.unseal(&format!("ratchets/{}", peer.row), &sealed));
        Ok(Ratchets::load(pickles.transpose()?.unwrap_or_default()))
    }

    pub fn save_ratchets(&self, peer: &Peer, ratchets: &Ratchets) -> StoreResult<()> {
        let sealed = self.seal(&format!("ratchets/{}", peer.row), &ratchets.pickles())?;
        self.run("UPDATE peers SET ratchets = ? WHERE id = ?", (sealed, peer.row))
    }

    /// Forgets the strangers that have been silent longest, unless their mail is new and unread.
    pub fn trim_strangers(&self) -> StoreResult<()> {
        self.run(
            "DELETE FROM peers WHERE id IN (
                SELECT id FROM peers WHERE NOT pinned ORDER BY touched DESC, id DESC LIMIT -1 OFFSET ?
            ) AND id NOT IN (SELECT peer FROM strangers_mail WHERE unread AND ts > ?)",
            [MAX_STRANGERS, self.now - LIFETIME_MS],
        )
    }

    fn name_digest(&self, name: &str) -> StoreResult<String> {
        self.digest("name", &name.trim().to_lowercase())
    }

    fn peers(&self, select: &str, params: impl Params) -> StoreResult<Vec<Peer>> {
        self.rows(select, params, |found| {
            let (row, sealed): (i64, Vec<u8>) = found.try_into()?;
            Ok(Peer { row, ..self.unseal(&format!("peers/{row}"), &sealed)? })
        })
    }
}
