//! Storing, replacing, deleting and expiring.

use nostr::event::{Event, EventId};
use nostr::types::Timestamp;
use sovr_home::store::StoreResult;
use sovr_home::store::rusqlite::{OptionalExtension, Transaction, params};

use super::{Quotas, seconds};
use crate::event::{APP_DATA, DELETION, RELAY_LIST, tag_values};
use crate::{Refusal, Verdict, Verified};

/// A message's 24 hours, and two more for clocks that disagree. It runs from arrival, because
/// senders backdate wraps.
const WRAP_LIFETIME_S: i64 = 26 * 60 * 60;
/// A server publishes its card at every start, so only abandoned ones lapse and give room back.
const PUBLIC_LIFETIME_S: i64 = 90 * 24 * 60 * 60;
const MOST_AHEAD_S: i64 = 15 * 60;
/// What one key may publish, wraps aside.
const AUTHOR_BYTES: u64 = 1 << 20;
/// Keeps the write lock short when much expires at once.
const EXPIRY_BATCH: i64 = 1000;

/// The stored event that a new one would replace.
struct Replaced {
    seq: i64,
    id: [u8; 32],
    created_at: i64,
    size: i64,
}

pub fn apply(
    tx: &Transaction,
    new: &Verified,
    quotas: Quotas,
    now: Timestamp,
) -> StoreResult<Verdict> {
    let (event, now) = (new.event(), seconds(now));
    let created_at = seconds(event.created_at);
    let expires_at = event.tags.expiration().map(seconds);
    if let Some(refusal) = refuse_by_time(created_at, expires_at, now) {
        return Ok(Verdict::Refused(refusal));
    }
    let slot = match event.kind.as_u16() {
        DELETION => return delete(tx, event).map(|()| Verdict::Accepted),
        RELAY_LIST => Some(""),
        APP_DATA => Some(tag_values(event, "d").next().unwrap_or_default()),
        _ => None,
    };
    let id = event.id.to_bytes();
    if tx.prepare_cached("SELECT 1 FROM events WHERE id = ?")?.exists([id])? {
        return Ok(Verdict::Duplicate);
    }
    let old = slot.map(|slot| replaced_by(tx, event, slot)).transpose()?.flatten();
    // The later event wins, and on equal times the lower id.
    if old.as_ref().is_some_and(|old| (old.created_at, id) > (created_at, old.id)) {
        return Ok(Verdict::Duplicate);
    }
    let size = new.json().len() as i64;
    let growth = size - old.as_ref().map_or(0, |old| old.size);
    if let Some(refusal) = over_quota(tx, new, growth, quotas)? {
        return Ok(Verdict::Refused(refusal));
    }

    if let Some(old) = old {
        tx.prepare_cached("DELETE FROM events WHERE seq = ?")?.execute([old.seq])?;
    }
    let lifetime = if new.is_wrap() { WRAP_LIFETIME_S } else { PUBLIC_LIFETIME_S };
    let expires_at = expires_at.unwrap_or(i64::MAX).min(now.saturating_add(lifetime));
    tx.prepare_cached(
        "INSERT INTO events
             (id, author, owner, wrap, kind, slot, created_at, expires_at, size, json)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?
    .execute(params![
        id,
        event.pubkey.as_bytes(),
        new.owner().as_bytes(),
        new.is_wrap(),
        event.kind.as_u16(),
        slot,
        created_at,
        expires_at,
        size,
        new.json(),
    ])?;
    Ok(Verdict::Accepted)
}

pub fn expire(tx: &Transaction, now: Timestamp) -> StoreResult<usize> {
    let sql = "DELETE FROM events WHERE seq IN
        (SELECT seq FROM events INDEXED BY by_expiry WHERE expires_at <= ? LIMIT ?)";
    Ok(tx.prepare_cached(sql)?.execute([seconds(now), EXPIRY_BATCH])?)
}

fn refuse_by_time(created_at: i64, expires_at: Option<i64>, now: i64) -> Option<Refusal> {
    let ahead = created_at - now;
    if ahead > MOST_AHEAD_S {
        let reason = format!("created_at is {ahead} s ahead, and the limit is {MOST_AHEAD_S}");
        return Some(Refusal::Invalid(reason));
    }
    let expired_at = expires_at.filter(|&time| time <= now)?;
    Some(Refusal::Invalid(format!("the event expired {} s ago", now - expired_at)))
}

fn delete(tx: &Transaction, request: &Event) -> StoreResult<()> {
    let signer = request.pubkey.as_bytes();
    let mut by_id =
        tx.prepare_cached("DELETE FROM events WHERE id = ?1 AND ?2 IN (owner, author)")?;
    for id in tag_values(request, "e").filter_map(|hex| EventId::from_hex(hex).ok()) {
        by_id.execute([id.as_bytes(), signer])?;
    }
    let mut by_slot = tx.prepare_cached(
        "DELETE FROM events INDEXED BY by_slot
         WHERE owner = ? AND kind = ? AND slot = ? AND created_at <= ?",
    )?;
    for address in tag_values(request, "a") {
        if let [kind, author, slot] = address.splitn(3, ':').collect::<Vec<_>>()[..]
            && let Ok(kind) = kind.parse::<u16>()
            && author == request.pubkey.to_hex()
        {
            by_slot.execute(params![signer, kind, slot, seconds(request.created_at)])?;
        }
    }
    Ok(())
}

fn replaced_by(tx: &Transaction, event: &Event, slot: &str) -> StoreResult<Option<Replaced>> {
    let mut select = tx.prepare_cached(
        "SELECT seq, id, created_at, size FROM events INDEXED BY by_slot
         WHERE owner = ? AND kind = ? AND slot = ?",
    )?;
    let key = params![event.pubkey.as_bytes(), event.kind.as_u16(), slot];
    let found = select.query_row(key, |row| {
        let (seq, id, created_at, size) = row.try_into()?;
        Ok(Replaced { seq, id, created_at, size })
    });
    Ok(found.optional()?)
}

fn over_quota(
    tx: &Transaction,
    new: &Verified,
    growth: i64,
    quotas: Quotas,
) -> StoreResult<Option<Refusal>> {
    let (own, public, total): (i64, i64, i64) = tx
        .prepare_cached(
            "SELECT coalesce((SELECT bytes FROM shares WHERE owner = ? AND wrap = ?), 0),
                    (SELECT bytes FROM totals WHERE wrap = 0),
                    (SELECT sum(bytes) FROM totals)",
        )?
        .query_row(params![new.owner().as_bytes(), new.is_wrap()], |row| row.try_into())?;
    let check = |what: &str, used: i64, most: u64| {
        (growth > 0 && (used + growth).unsigned_abs() > most).then(|| {
            Refusal::RateLimited(format!("{what} is full, with {used} of {most} bytes used"))
        })
    };
    let narrow = if new.is_wrap() {
        check("the mailbox", own, quotas.mailbox_bytes)
    } else {
        check("this key's space", own, AUTHOR_BYTES)
            .or_else(|| check("the space for public events", public, quotas.total_bytes / 4))
    };
    Ok(narrow.or_else(|| check("the relay", total, quotas.total_bytes)))
}
