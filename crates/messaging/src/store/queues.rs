//! Letters under way: ours until their receipt, and others' that came before their turn.

use serde::{Deserialize, Serialize};
use sovr_core::Id;
use sovr_home::store::StoreResult;
use vodozemac::olm::OlmMessage;

use super::{Peer, StoreTx};
use crate::card::Prekeys;
use crate::envelope::Letter;

/// A letter in the outbox. Every resend carries this same ciphertext.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pending {
    pub seq: i64,
    pub peer: i64,
    pub id: Id,
    pub number: i64,
    pub expires: i64,
    pub ciphertext: OlmMessage,
}

impl StoreTx<'_> {
    /// `due` is when to hand it to a relay.
    pub fn put_pending(&self, pending: &Pending, due: Option<i64>) -> StoreResult<()> {
        let Pending { seq, peer, number, expires, .. } = *pending;
        let sealed = self.seal(&format!("outbox/{seq}"), pending)?;
        let insert = "INSERT OR REPLACE INTO outbox VALUES (?, ?, ?, ?, ?, 0, ?)";
        self.run(insert, (seq, peer, number, expires, due, sealed))
    }

    /// Says whether it was there.
    pub fn remove_pending(&self, seq: i64) -> StoreResult<bool> {
        Ok(self.value::<i64>("DELETE FROM outbox WHERE seq = ? RETURNING seq", [seq])?.is_some())
    }

    pub fn pending_for(&self, peer: &Peer) -> StoreResult<Vec<Pending>> {
        self.pending("SELECT seq, sealed FROM outbox WHERE peer = ? ORDER BY number", [peer.row])
    }

    /// Those whose time has come, or lies past `horizon` because the clock went back.
    pub fn pending_due(&self, horizon: i64, limit: usize) -> StoreResult<Vec<Pending>> {
        let select = "SELECT seq, sealed FROM outbox WHERE seq IN (
            SELECT seq FROM outbox WHERE due <= ?1 UNION SELECT seq FROM outbox WHERE due > ?2
            ORDER BY seq LIMIT ?3) ORDER BY seq";
        self.pending(select, [self.now, horizon, limit as i64])
    }

    pub fn is_pending(&self, peer: &Peer, number: i64) -> StoreResult<bool> {
        let select = "SELECT seq FROM outbox WHERE peer = ? AND number = ?";
        Ok(self.value::<i64>(select, [peer.row, number])?.is_some())
    }

    pub fn lowest_pending(&self, peer: &Peer) -> StoreResult<Option<i64>> {
        self.value("SELECT min(number) FROM outbox WHERE peer = ?", [peer.row])
    }

    /// Does nothing if the message has been renumbered since.
    pub fn set_due(&self, seq: i64, number: i64, due: Option<i64>) -> StoreResult<()> {
        self.run("UPDATE outbox SET due = ? WHERE seq = ? AND number = ?", (due, seq, number))
    }

    /// Counts a failure to reach a relay, and gives the count.
    pub fn count_failure(&self, seq: i64) -> StoreResult<u32> {
        let update = "UPDATE outbox SET failures = failures + 1 WHERE seq = ? RETURNING failures";
        Ok(self.value(update, [seq])?.unwrap_or(0))
    }

    /// Makes the oldest `count` due again, of those that a relay has taken.
    pub fn make_due(&self, peer: &Peer, count: i64) -> StoreResult<()> {
        self.run(
            "UPDATE outbox SET due = ?1, failures = 0 WHERE due IS NULL AND seq IN (
                SELECT seq FROM outbox WHERE peer = ?2 ORDER BY number LIMIT ?3)",
            [self.now, peer.row, count],
        )
    }

    /// Removes whatever has outlived its time, and gives the positions of our own messages in it.
    pub fn remove_expired(&self) -> StoreResult<Vec<i64>> {
        self.run("DELETE FROM early WHERE expires <= ?", [self.now])?;
        self.rows("DELETE FROM outbox WHERE expires <= ? RETURNING seq", [self.now], |row| {
            Ok(row.get(0)?)
        })
    }

    /// Whether any timer has run out, which can be asked often and without a write lock.
    pub fn has_work(&self, horizon: i64) -> StoreResult<bool> {
        let select = "SELECT EXISTS (SELECT 1 FROM outbox WHERE due <= ?1)
            OR EXISTS (SELECT 1 FROM outbox WHERE due > ?2)
            OR EXISTS (SELECT 1 FROM outbox WHERE expires <= ?1)
            OR EXISTS (SELECT 1 FROM early WHERE expires <= ?1)
            OR EXISTS (SELECT 1 FROM peers WHERE retry_at <= ?1)
            OR EXISTS (SELECT 1 FROM peers WHERE retry_at > ?2)";
        Ok(self.value(select, [self.now, horizon])?.unwrap_or(false))
    }

    pub fn put_early(
        &self,
        peer: &Peer,
        letter: &Letter,
        prekeys: Prekeys,
        expires: i64,
    ) -> StoreResult<()> {
        let sealed = self.seal(&early_place(peer, letter.number), &(letter, prekeys))?;
        let insert = "INSERT OR REPLACE INTO early VALUES (?, ?, ?, ?, ?)";
        self.run(insert, (peer.row, letter.number, expires, peer.entry.is_none(), sealed))
    }

    /// Takes the letter whose turn it is, and drops those that the sender has given up.
    pub fn take_early(&self, peer: &Peer) -> StoreResult<Option<(Letter, Prekeys)>> {
        let params = [peer.row, peer.expected];
        let select = "SELECT sealed FROM early WHERE peer = ? AND number = ? AND expires > ?";
        let sealed = self.value::<Vec<u8>>(select, [peer.row, peer.expected, self.now])?;
        self.run("DELETE FROM early WHERE peer = ? AND number <= ?", params)?;
        sealed.map(|sealed| self.unseal(&early_place(peer, peer.expected), &sealed)).transpose()
    }

    pub fn early_from_strangers(&self) -> StoreResult<i64> {
        Ok(self.value("SELECT count(*) FROM early WHERE stranger", [])?.unwrap_or(0))
    }

    fn pending(&self, select: &str, params: impl rusqlite::Params) -> StoreResult<Vec<Pending>> {
        self.rows(select, params, |row| {
            let (seq, sealed): (i64, Vec<u8>) = row.try_into()?;
            self.unseal(&format!("outbox/{seq}"), &sealed)
        })
    }
}

fn early_place(peer: &Peer, number: i64) -> String {
    format!("early/{}/{number}", peer.row)
}
