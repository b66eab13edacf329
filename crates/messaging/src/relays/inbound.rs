//! Takes the gift wraps that all relays send, drops forgeries and repeats, and passes on the rest.

use std::collections::HashSet;
use std::sync::Mutex;

use nostr::prelude::{Event, EventId, Filter, Kind, MatchEventOptions, PublicKey};
use sovr_core::lock;
use tokio::sync::mpsc;

use crate::log::ThrottledLog;

/// At least this many ids are remembered, and at most twice as many. An older repeat gets through,
/// and the mailbox knows it by its message's id.
const REMEMBERED: usize = 7000;

pub(super) struct Inbound {
    pub owner: PublicKey,
    /// Matches the wraps for our key.
    pub mailbox: Filter,
    arrived: mpsc::Sender<Event>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    recent: HashSet<EventId>,
    older: HashSet<EventId>,
    log: ThrottledLog,
}

impl Inbound {
    pub fn new(owner: PublicKey, arrived: mpsc::Sender<Event>) -> Self {
        let mailbox = Filter::new().kind(Kind::GiftWrap).pubkey(owner);
        Self { owner, mailbox, arrived, memory: Mutex::default() }
    }

    /// Waits for room, and says whether the wrap was new. A wrap counts as seen only once it is
    /// passed on, so the future can be dropped at any time.
    pub async fn take(&self, wrap: Event, relay: &(impl std::fmt::Display + Sync)) -> bool {
        let Ok(room) = self.arrived.reserve().await else { return false };
        let mut memory = lock(&self.memory);
        if memory.recent.contains(&wrap.id) || memory.older.contains(&wrap.id) {
            return false;
        }
        // Before its id is remembered, or a forgery with that id would hide the genuine wrap.
        if !is_genuine(&wrap, &self.mailbox) {
            memory.log.add(format_args!(
                "Dropped an event from {relay}: it is forged, oversized or not for this identity."
            ));
            return false;
        }
        if memory.recent.len() == REMEMBERED {
            memory.older = std::mem::take(&mut memory.recent);
        }
        memory.recent.insert(wrap.id);
        room.send(wrap);
        true
    }
}

pub(super) fn is_genuine(event: &Event, asked: &Filter) -> bool {
    asked.match_event(event, MatchEventOptions::new()) && event.verify().is_ok()
}
