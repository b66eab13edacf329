//! The receipt that each peer is owed.

use serde::{Deserialize, Serialize};
use sovr_core::{Id, MINUTE_MS};
use sovr_home::store::StoreResult;

use super::{Peer, StoreTx};
use crate::envelope::Receipt;

/// No receipt is put off for longer, so a later time means that the clock went back.
const HORIZON_MS: i64 = 60 * MINUTE_MS;

/// All that one peer is yet to be told.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Owed {
    pub receipt: Receipt,
    /// When it began to wait.
    pub since: i64,
    pub failures: u32,
}

impl StoreTx<'_> {
    pub fn owed(&self, peer: &Peer) -> StoreResult<Option<Owed>> {
        let select = "SELECT sealed FROM receipts WHERE peer = ?";
        let sealed = self.value::<Vec<u8>>(select, [peer.row])?;
        sealed.map(|sealed| self.unseal(&place(peer), &sealed)).transpose()
    }

    /// A new one is due at once, and an earlier one keeps its time.
    pub fn save_owed(&self, peer: &Peer, owed: &Owed) -> StoreResult<()> {
        self.run(
            "INSERT INTO receipts VALUES (?1, ?2, ?3) ON CONFLICT (peer) DO UPDATE SET sealed = ?3",
            (peer.row, self.now, self.seal(&place(peer), owed)?),
        )
    }

    pub fn set_owed_due(&self, peer: &Peer, due: i64) -> StoreResult<()> {
        self.run("UPDATE receipts SET due = ? WHERE peer = ?", [due, peer.row])
    }

    pub fn remove_owed(&self, peer: &Peer) -> StoreResult<()> {
        self.run("DELETE FROM receipts WHERE peer = ?", [peer.row])
    }

    /// The rows of the peers whose receipt is due.
    pub fn owed_due(&self, limit: usize) -> StoreResult<Vec<i64>> {
        let select = "SELECT peer FROM receipts WHERE due <= ?1
            UNION ALL SELECT peer FROM receipts WHERE due > ?2 LIMIT ?3";
        self.rows(select, [self.now, self.now + HORIZON_MS, limit as i64], |row| Ok(row.get(0)?))
    }

    pub fn newest_ids_from(&self, peer: &Peer, limit: i64) -> StoreResult<Vec<Id>> {
        let select =
            "SELECT id FROM messages WHERE peer = ? AND outbound = 0 ORDER BY seq DESC LIMIT ?";
        self.rows(select, [peer.row, limit], |row| Ok(Id(row.get(0)?)))
    }
}

fn place(peer: &Peer) -> String {
    format!("receipts/{}", peer.row)
}
