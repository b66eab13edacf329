//! The log of messages. Every read walks an index from one end, so none slows as the log grows.

use serde::{Deserialize, Serialize};
use sovr_core::Id;
use sovr_home::store::StoreResult;

use super::{Peer, StoreTx};
use crate::message::LIFETIME_MS;
use crate::{Direction, Kind, Message, Query, State, Validator};

const MAX_FROM_STRANGERS: i64 = 1000;
const MAX_UNREAD_FROM_ONE: i64 = 400;

pub(crate) struct NewMessage<'a> {
    pub id: Id,
    pub direction: Direction,
    pub kind: Kind,
    pub text: &'a str,
    pub sent_at: i64,
    /// What [`StoreTx::labelled`] finds it by.
    pub label: Option<&'a str>,
    /// Whether it counts as a request until the owner trusts its sender.
    pub held: bool,
}

#[derive(Serialize, Deserialize)]
struct Content {
    kind: Kind,
    /// The real type of a message that is held as a request.
    held: Option<Kind>,
    text: String,
    sent_at: i64,
}

impl StoreTx<'_> {
    pub fn insert_message(&self, peer: &Peer, new: &NewMessage) -> StoreResult<i64> {
        let NewMessage { id, direction, kind, text, sent_at, label, held } = *new;
        let (kind, held, label) =
            if held { (Kind::Request, Some(kind), None) } else { (kind, None, label) };
        let outbound = direction == Direction::Out;
        let state = if outbound { State::Queued } else { State::Delivered };
        let label = label.map(|label| self.label_digest(direction, label)).transpose()?;
        let content = Content { kind, held, text: text.to_owned(), sent_at };
        let sealed = self.seal(&place(peer.row, outbound, id), &content)?;
        let stranger = !outbound && peer.entry.is_none();
        self.run(
            "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (peer.row, outbound, id.0, kind as u8, state as u8, self.now, stranger, label, sealed),
        )?;
        let seq = self.sql.last_insert_rowid();
        if !outbound {
            self.run("UPDATE kinds SET received = received + 1 WHERE kind = ?", [kind as u8])?;
        }
        Ok(seq)
    }

    pub fn seq_of(&self, peer: &Peer, direction: Direction, id: Id) -> StoreResult<Option<i64>> {
        let select = "SELECT seq FROM messages WHERE peer = ? AND outbound = ? AND id = ?";
        self.value(select, (peer.row, direction == Direction::Out, id.0))
    }

    /// The first message that was stored under this label.
    pub fn labelled(&self, direction: Direction, label: &str) -> StoreResult<Option<Message>> {
        let select = "SELECT seq FROM messages WHERE label = ? ORDER BY seq LIMIT 1";
        let seq = self.value(select, [self.label_digest(direction, label)?])?;
        seq.map(|seq| self.message(seq)).transpose()
    }

    pub fn message(&self, seq: i64) -> StoreResult<Message> {
        let select = "SELECT peer, outbound, id, state, ts, sealed FROM messages WHERE seq = ?";
        let (row, outbound, id, state, ts, sealed): (i64, bool, _, u8, i64, Vec<u8>) =
            self.sql.prepare_cached(select)?.query_row([seq], |row| row.try_into())?;
        let (id, peer) = (Id(id), self.peer(row)?);
        let Content { kind, text, sent_at, .. } =
            self.unseal(&place(row, outbound, id), &sealed)?;
        Ok(Message {
            id,
            contact: peer.entry.is_some(),
            peer_name: peer.name().map(str::to_owned),
            peer: peer.card.address,
            direction: if outbound { Direction::Out } else { Direction::In },
            kind,
            text,
            ts,
            sent_at,
            state: State::at(state, self.now - ts),
            untrusted: !outbound,
            seq,
        })
    }

    /// The positions that answer a query, in order. `peer` stands for the query's own.
    pub fn select(&self, query: &Query, peer: Option<&Peer>) -> StoreResult<Vec<i64>> {
        let forward = !query.is_backward();
        let (before, limit) = (query.before.unwrap_or(i64::MAX), query.limit as i64);
        let mut after = query.after.unwrap_or(0);
        if let Some(since) = query.since {
            let first = "SELECT seq FROM messages WHERE ts > ? ORDER BY ts, seq LIMIT 1";
            after = after.max(self.value::<i64>(first, [since])?.map_or(i64::MAX, |seq| seq - 1));
        }
        let select = format!(
            "SELECT seq FROM messages WHERE {} AND outbound = ?2 AND kind = ?3 AND seq > ?4
             AND seq < ?6 ORDER BY seq {} LIMIT ?5",
            if peer.is_some() { "peer = ?1" } else { "?1 IS NULL" },
            if forward { "ASC" } else { "DESC" },
        );
        let mut found = Vec::new();
        for outbound in [false, true].into_iter().filter(|outbound| query.both_ways || !outbound) {
            for kind in Kind::ALL.into_iter().filter(|kind| query.kinds.contains(kind)) {
                let params =
                    (peer.map(|peer| peer.row), outbound, kind as u8, after, limit, before);
                found.extend(self.rows(&select, params, |row| Ok(row.get::<_, i64>(0)?))?);
            }
        }
        found.sort_unstable();
        let surplus = found.len().saturating_sub(query.limit);
        found.drain(if forward { found.len() - surplus..found.len() } else { 0..surplus });
        Ok(found)
    }

    pub fn has_message(&self, seq: i64) -> StoreResult<bool> {
        Ok(self.value::<i64>("SELECT seq FROM messages WHERE seq = ?", [seq])?.is_some())
    }

    /// Whether no relay has ever taken it.
    pub fn is_queued(&self, seq: i64) -> StoreResult<bool> {
        let state = self.value("SELECT state FROM messages WHERE seq = ?", [seq])?;
        Ok(state == Some(State::Queued as u8))
    }

    pub fn last_seq(&self) -> StoreResult<i64> {
        Ok(self.value("SELECT max(seq) FROM messages", [])?.unwrap_or(0))
    }

    /// Only a receipt ends `expired`, and nothing ends `delivered`.
    pub fn advance_state(&self, seq: i64, state: State) -> StoreResult<()> {
        let update = "UPDATE messages SET state = ?1 WHERE seq = ?2 AND (state < 2 OR ?1 = 2)";
        self.run(update, (state as u8, seq))
    }

    /// How many of this type have ever arrived.
    pub fn received(&self, kind: Kind) -> StoreResult<i64> {
        Ok(self.value("SELECT received FROM kinds WHERE kind = ?", [kind as u8])?.unwrap_or(0))
    }

    /// The position up to which some server has handed out every arrival of this type.
    pub fn handed_out(&self, kind: Kind) -> StoreResult<i64> {
        Ok(self.value("SELECT handed_out FROM kinds WHERE kind = ?", [kind as u8])?.unwrap_or(0))
    }

    pub fn note_handed_out(&self, kind: Kind, seq: i64) -> StoreResult<()> {
        let update = "UPDATE kinds SET handed_out = ?1 WHERE kind = ?2 AND handed_out < ?1";
        self.run(update, (seq, kind as u8))
    }

    /// A new contact's earlier messages are kept like its later ones.
    pub fn keep_messages_of(&self, peer: &Peer) -> StoreResult<()> {
        self.run("UPDATE messages SET stranger = 0 WHERE stranger AND peer = ?", [peer.row])
    }

    /// Stores again, as new arrivals of their real type, the messages that were held.
    pub fn release_messages_of(&self, peer: &Peer, validate: Validator) -> StoreResult<()> {
        let select = "SELECT seq, id, sealed FROM messages WHERE peer = ? AND outbound = 0 AND kind = ? ORDER BY seq";
        let requests = self.rows(select, (peer.row, Kind::Request as u8), |row| {
            Ok(<(i64, [u8; 8], Vec<u8>)>::try_from(row)?)
        })?;
        for (seq, id, sealed) in requests {
            let id = Id(id);
            let Content { held, text, sent_at, .. } =
                self.unseal(&place(peer.row, false, id), &sealed)?;
            let Some(kind) = held else { continue };
            let label = validate(&peer.card.address, kind, &text)?;
            self.run("DELETE FROM messages WHERE seq = ?", [seq])?;
            let (direction, label) = (Direction::In, label.as_deref());
            let new = NewMessage { id, direction, kind, text: &text, sent_at, label, held: false };
            self.insert_message(peer, &new)?;
        }
        Ok(())
    }

    /// A stranger's message is refused when too many are unread, because one that we acknowledge
    /// must be kept until it is read, or for a day.
    pub fn has_room_for(&self, peer: &Peer) -> StoreResult<bool> {
        if peer.entry.is_some() {
            return Ok(true);
        }
        let select = "SELECT count(*) FILTER (WHERE peer = ?) < ? AND (? OR count(*) < ?)
            FROM strangers_mail WHERE unread AND ts > ?";
        let since = self.now - LIFETIME_MS;
        let params = (peer.row, MAX_UNREAD_FROM_ONE, peer.pinned, MAX_FROM_STRANGERS, since);
        Ok(self.value(select, params)?.unwrap_or(false))
    }

    pub fn trim_strangers_messages(&self) -> StoreResult<()> {
        self.run(
            "DELETE FROM messages WHERE seq IN (
                SELECT seq FROM (SELECT * FROM strangers_mail ORDER BY seq DESC LIMIT -1 OFFSET ?)
                WHERE NOT unread OR ts <= ?)",
            [MAX_FROM_STRANGERS, self.now - LIFETIME_MS],
        )
    }

    fn label_digest(&self, direction: Direction, label: &str) -> StoreResult<String> {
        self.digest(if direction == Direction::Out { "sent" } else { "received" }, label)
    }
}

fn place(peer: i64, outbound: bool, id: Id) -> String {
    format!("messages/{peer}/{}/{id}", u8::from(outbound))
}
