//! Reading. An index names candidates, and the filter itself then judges each one.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use nostr::event::Event;
use nostr::filter::{Filter, MatchEventOptions};
use nostr::key::PublicKey;
use nostr::types::Timestamp;
use sovr_core::Error;
use sovr_home::store::StoreResult;
use sovr_home::store::rusqlite::{OptionalExtension, ToSql, Transaction, params};

use super::{MAX_LIMIT, seconds};
use crate::event::{APP_DATA, RELAY_LIST, WRAP};

/// With [`PAGE_BYTES`], bounds the work of a filter that no index serves exactly.
const MOST_EXAMINED: usize = 4 * MAX_LIMIT;
const PAGE_BYTES: usize = 4 << 20;

/// Time, id and row, which sort in NIP-01's order.
type Candidate = (Reverse<i64>, [u8; 32], i64);

pub fn query(
    tx: &Transaction,
    filter: &Filter,
    reader: Option<&PublicKey>,
    now: Timestamp,
) -> StoreResult<Vec<Event>> {
    let limit = filter.limit.unwrap_or(MAX_LIMIT).min(MAX_LIMIT);
    // Every candidate comes through here, so no filter can reach another key's wraps.
    let mut load = tx.prepare_cached(
        "SELECT json FROM events
         WHERE seq = ? AND (wrap = 0 OR owner = ?) AND (expires_at IS NULL OR expires_at > ?)",
    )?;
    let (mut page, mut bytes) = (Vec::new(), 0);
    for (_, _, seq) in candidates(tx, filter, reader)?.into_iter().take(MOST_EXAMINED) {
        if page.len() >= limit || bytes >= PAGE_BYTES {
            break;
        }
        let visible = params![seq, reader.map(PublicKey::as_bytes), seconds(now)];
        let Some(json) = load.query_row(visible, |row| row.get::<_, String>(0)).optional()? else {
            continue;
        };
        bytes += json.len();
        let event = parse(&json)?;
        if filter.match_event(&event, MatchEventOptions::new()) {
            page.push(event);
        }
    }
    Ok(page)
}

pub fn wraps_after(
    tx: &Transaction,
    recipient: &PublicKey,
    after: i64,
    now: Timestamp,
) -> StoreResult<Vec<(i64, Event)>> {
    let mut select = tx.prepare_cached(
        "SELECT seq, json FROM events INDEXED BY by_arrival
         WHERE wrap = 1 AND owner = ? AND seq > ? AND expires_at > ? ORDER BY seq",
    )?;
    let mut rows = select.query(params![recipient.as_bytes(), after, seconds(now)])?;
    let (mut page, mut bytes) = (Vec::new(), 0);
    while page.len() < MAX_LIMIT
        && bytes < PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        let (seq, json): (i64, String) = row.try_into()?;
        bytes += json.len();
        page.push((seq, parse(&json)?));
    }
    Ok(page)
}

fn candidates(
    tx: &Transaction,
    filter: &Filter,
    reader: Option<&PublicKey>,
) -> StoreResult<BTreeSet<Candidate>> {
    const BY_ID: &str = "SELECT created_at, id, seq FROM events WHERE id = ?";
    const BY_OWNER: &str = "SELECT created_at, id, seq FROM events INDEXED BY by_owner
        WHERE owner = ? AND wrap = ? AND created_at BETWEEN ? AND ? ORDER BY created_at DESC, id";
    const BY_TIME: &str = "SELECT created_at, id, seq FROM events INDEXED BY by_time
        WHERE wrap = 0 AND created_at BETWEEN ? AND ? ORDER BY created_at DESC, id";

    let mut found = BTreeSet::new();
    let mut gather = |sql: &str, values: &[&dyn ToSql]| -> StoreResult<()> {
        let mut select = tx.prepare_cached(sql)?;
        for row in select.query_map(values, |row| row.try_into())?.take(MOST_EXAMINED) {
            let (created_at, id, seq) = row?;
            found.insert((Reverse(created_at), id, seq));
        }
        Ok(())
    };
    if let Some(ids) = listed(&filter.ids) {
        ids.iter().try_for_each(|id| gather(BY_ID, params![id.as_bytes()]))?;
        return Ok(found);
    }
    let (since, until) = (filter.since.map_or(0, seconds), filter.until.map_or(i64::MAX, seconds));
    let wants = |kind: u16| listed(&filter.kinds).is_none_or(|kinds| kinds.contains(&kind.into()));
    if let Some(reader) = reader.filter(|_| wants(WRAP)) {
        gather(BY_OWNER, params![reader.as_bytes(), true, since, until])?;
    }
    if wants(APP_DATA) || wants(RELAY_LIST) {
        match listed(&filter.authors) {
            Some(authors) => authors.iter().try_for_each(|author| {
                gather(BY_OWNER, params![author.as_bytes(), false, since, until])
            })?,
            None => gather(BY_TIME, params![since, until])?,
        }
    }
    Ok(found)
}

/// To [`Filter::match_event`], an empty list is no condition.
fn listed<T>(values: &Option<BTreeSet<T>>) -> Option<&BTreeSet<T>> {
    values.as_ref().filter(|values| !values.is_empty())
}

fn parse(json: &str) -> Result<Event, Error> {
    serde_json::from_str(json).map_err(|cause| {
        Error::corrupt(
            format!("An event in the relay's store is damaged: {cause}."),
            "Delete the store. Senders repeat what was not delivered.",
        )
    })
}
