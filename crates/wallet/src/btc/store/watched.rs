//! The state of each watched address, and the progress of the scan after a restore.

use bdk_wallet::KeychainKind;
use rusqlite::{Connection, OptionalExtension, params};
use sovr_core::Result;
use sovr_home::clock;
use sovr_home::store::{StoreResult, seal, unseal};
use sovr_keys::Keys;

use super::Store;
use crate::btc::account::Slot;
use crate::btc::activity::Activity;
use crate::btc::node::{Status, Tip};

#[derive(Debug, Clone, Copy)]
pub struct Watch {
    pub slot: Slot,
    /// Whether it has ever had a transaction.
    pub is_used: bool,
    /// Whether what is known of it is incomplete, or may have been undone.
    pub is_stale: bool,
    /// Whether it expects a payment, or has one that is unconfirmed.
    pub is_active: bool,
    /// The tip when it was last read.
    pub checked_height: Option<u32>,
}

/// How far the scan of one keychain has come.
#[derive(Debug, Clone, Copy, Default)]
pub struct Scan {
    pub next: u32,
    /// How many addresses in a row before `next` are unused.
    pub gap: u32,
}

impl Store {
    /// Those that have gone longest without being read come first.
    pub async fn watched(&self) -> Result<Vec<Watch>> {
        self.read(|_, db| {
            let mut select = db.prepare_cached(
                "SELECT keychain, position, used, stale, checked_height,
                     waiting OR (NOT paid AND coalesce(awake_until, 0) > checked_at)
                 FROM watched ORDER BY checked_at, position",
            )?;
            let rows = select.query_map([], |row| {
                let keychain =
                    if row.get(0)? { KeychainKind::Internal } else { KeychainKind::External };
                Ok(Watch {
                    slot: Slot { keychain, index: row.get(1)? },
                    is_used: row.get(2)?,
                    is_stale: row.get(3)?,
                    checked_height: row.get(4)?,
                    is_active: row.get(5)?,
                })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
        .await
    }

    /// The last address of a keychain that has had a transaction, or else 0.
    pub async fn last_used(&self, keychain: KeychainKind) -> Result<u32> {
        self.read(move |_, db| {
            let select = "SELECT position FROM watched WHERE keychain = ? AND used
                          ORDER BY position DESC";
            Ok(db.query_row(select, [keychain as u8], |row| row.get(0)).optional()?.unwrap_or(0))
        })
        .await
    }

    /// This is on disk when it returns, since nothing else leads to an invoice's address.
    pub async fn activate(&self, slot: Slot, until: i64) -> Result<()> {
        self.database.run(move |database| database.write(|db| activate(db, slot, until))).await
    }

    /// The address is active until blocks have paid it this many satoshis.
    pub async fn expect(&self, slot: Slot, sats: u64) -> Result<()> {
        let sealed = seal(&self.keys, &place(slot), &sats)?;
        let update =
            "UPDATE watched SET expected = ?, paid = 0 WHERE keychain = ? AND position = ?";
        let row = (sealed, slot.keychain as u8, slot.index);
        self.write(move |_, db| Ok(db.execute(update, row).map(drop)?)).await
    }

    pub async fn mark_stale(&self, slot: Slot) -> Result<()> {
        self.write(move |_, db| mark_stale(db, slot)).await
    }

    /// For addresses that may belong to invoices from before a restore, whose amounts are unknown.
    pub async fn activate_unused(&self, slots: Vec<Slot>, until: i64) -> Result<()> {
        self.write(move |store, db| {
            for slot in slots {
                activate(db, slot, until)?;
                db.execute(
                    "UPDATE watched SET expected = coalesce(expected, ?)
                     WHERE keychain = 0 AND position = ?",
                    params![seal(&store.keys, &place(slot), &u64::MAX)?, slot.index],
                )?;
            }
            Ok(())
        })
        .await
    }

    pub async fn deactivate_below(&self, position: u32) -> Result<()> {
        let update = "UPDATE watched SET awake_until = NULL WHERE keychain = 0 AND position < ?";
        self.write(move |_, db| Ok(db.execute(update, [position]).map(drop)?)).await
    }

    /// A scan from before this restore does not count.
    pub async fn scan(&self, keychain: KeychainKind, restored_at: i64) -> Result<Scan> {
        self.read(move |_, db| {
            let select = "SELECT next, gap FROM scans WHERE keychain = ? AND restored_at = ?";
            let scan = db.query_row(select, params![keychain as u8, restored_at], |row| {
                Ok(Scan { next: row.get(0)?, gap: row.get(1)? })
            });
            Ok(scan.optional()?.unwrap_or_default())
        })
        .await
    }

    /// Another process may be further on, in which case its progress stands.
    pub async fn save_scan(
        &self,
        keychain: KeychainKind,
        restored_at: i64,
        to: Scan,
    ) -> Result<()> {
        self.write(move |_, db| {
            db.execute(
                "INSERT INTO scans VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET next = ?2, gap = ?3, restored_at = ?4
                 WHERE next < ?2 OR restored_at IS NOT ?4",
                params![keychain as u8, to.next, to.gap, restored_at],
            )?;
            Ok(())
        })
        .await
    }
}

pub(super) fn mark_stale(db: &Connection, slot: Slot) -> StoreResult<()> {
    add(db, slot)?;
    let update = "UPDATE watched SET stale = 1 WHERE keychain = ? AND position = ?";
    db.prepare_cached(update)?.execute(params![slot.keychain as u8, slot.index])?;
    Ok(())
}

/// Records that an address's history was read to its end, while the chain stood at `tip`.
pub(super) fn note_read(
    db: &Connection,
    keys: &Keys,
    activity: &Activity,
    slot: Slot,
    tip: Option<Tip>,
) -> StoreResult<()> {
    add(db, slot)?;
    let (keychain, statuses) = (slot.keychain as u8, || activity.statuses(slot));
    let is_used = statuses().next().is_some();
    let select = "SELECT expected FROM watched WHERE keychain = ? AND position = ?";
    let sealed: Option<Vec<u8>> =
        db.prepare_cached(select)?.query_row(params![keychain, slot.index], |row| row.get(0))?;
    let expected = sealed.filter(|_| is_used).map(|it| unseal::<u64>(keys, &place(slot), &it));
    let is_paid = activity.received(slot).to_sat() >= expected.transpose()?.unwrap_or(1);
    // A reorganisation is noticed only up to the stored tip, so a later block leaves it stale.
    let is_past_tip = |(height, hash)| {
        tip.is_none_or(|tip| height > tip.height || (height == tip.height && hash != tip.hash))
    };
    db.prepare_cached(
        "UPDATE watched SET checked_at = ?, checked_height = ?, used = used OR ?, stale = ?,
             waiting = ?, paid = ? WHERE keychain = ? AND position = ?",
    )?
    .execute(params![
        clock::now().wall,
        tip.map(|tip| tip.height),
        is_used,
        statuses().filter_map(Status::block).any(is_past_tip),
        statuses().any(|status| status == Status::InMempool),
        is_paid,
        keychain,
        slot.index,
    ])?;
    Ok(())
}

fn activate(db: &Connection, slot: Slot, until: i64) -> StoreResult<()> {
    add(db, slot)?;
    db.execute(
        "UPDATE watched SET awake_until = max(?, coalesce(awake_until, 0))
         WHERE keychain = ? AND position = ?",
        params![until, slot.keychain as u8, slot.index],
    )?;
    Ok(())
}

fn add(db: &Connection, slot: Slot) -> StoreResult<()> {
    let insert = "INSERT OR IGNORE INTO watched (keychain, position, used) VALUES (?, ?, 0)";
    db.prepare_cached(insert)?.execute(params![slot.keychain as u8, slot.index])?;
    Ok(())
}

fn place(slot: Slot) -> String {
    format!("watched/{slot}")
}
