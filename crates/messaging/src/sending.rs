//! The sender's side: a message enters the outbox with its ratchet step, and leaves it with a
//! receipt or after a day.

use serde::Serialize;
use sovr_core::{Address, Code, Error, Id, MINUTE_MS, Result};
use sovr_gate::MessagePermit;
use sovr_home::hooks;
use sovr_home::store::StoreResult;

use crate::contacts::{Update, key_changed};
use crate::envelope::{Body, Letter, Parcel, Receipt};
use crate::message::{LIFETIME_MS, MAX_TEXT_BYTES};
use crate::ratchet::{Header, Ratchets};
use crate::relays::{Rank, Turn};
use crate::store::{Desk, NewMessage, Peer, Pending};
use crate::{Card, Direction, Kind, Mailbox, Message, State};

/// How far a sender may run ahead of its oldest unacknowledged letter to one peer.
pub(crate) const WINDOW: i64 = 2000;
const MAX_KEY_BYTES: usize = 256;
/// How long a letter is left to the process that took it, before another may publish it.
pub(crate) const LEASE_MS: i64 = 30_000;
const FIRST_RETRY_MS: i64 = 10_000;
const LONGEST_RETRY_MS: i64 = 30 * MINUTE_MS;
/// How many letters go again to a peer that is there. A silent one gets only the oldest.
pub(crate) const RESEND_BATCH: i64 = 256;
/// After this many new sessions in a row, the next waits for the retry timer.
const PROMPT_RESTARTS: u32 = 3;

#[derive(Debug, Clone)]
pub struct Draft {
    pub kind: Kind,
    pub text: String,
    pub idempotency_key: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Posted {
    pub id: Id,
    pub to: Address,
    pub state: State,
    pub duplicate: bool,
    /// Why no relay has it yet, or why its recipient may not find it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Whether its recipient's relay was left out, which the note then says first.
    #[serde(skip)]
    pub not_dialled: bool,
}

/// A letter that this process is to hand to a relay.
#[derive(Clone)]
pub(crate) struct Dispatch {
    pub seq: i64,
    pub number: i64,
    pub parcel: Parcel,
    pub turn: Turn,
}

impl Draft {
    pub fn check(&self) -> Result<()> {
        let key = self.idempotency_key.as_deref().unwrap_or_default();
        for (name, len, limit) in [
            ("text", self.text.len(), MAX_TEXT_BYTES),
            ("idempotencyKey", key.len(), MAX_KEY_BYTES),
        ] {
            if len > limit {
                let message = format!("The {name} has {len} bytes; the limit is {limit}.");
                return Err(Error::invalid(message, "Shorten it, or send it in parts."));
            }
        }
        if self.text.is_empty() {
            return Err(Error::invalid("The text is empty.", "Give something to send."));
        }
        Ok(())
    }
}

impl Mailbox {
    /// Passes the gate and commits the message. A repeat has nothing to dispatch.
    pub(crate) fn post(&self, to: &Card, draft: &Draft) -> Result<(Posted, Option<Dispatch>)> {
        draft.check()?;
        (self.vet)(self.keys.address(), draft.kind, &draft.text)?;
        let digest = self.keys.digest(draft.text.as_bytes())?;
        let posted = |id, state, duplicate| Posted {
            id,
            to: to.address.clone(),
            state,
            duplicate,
            note: None,
            not_dialled: false,
        };
        self.commit(|commit, desk| {
            if let Some(first) = desk.first_posted(to, draft)? {
                return Ok((posted(first.id, first.state, true), None));
            }
            let mut peer = desk.peer_for(to)?;
            if peer.take_card(to) == Update::KeyChanged {
                return Err(key_changed(&to.address).into());
            }
            if desk.lowest_pending(&peer)?.is_some_and(|lowest| peer.next - lowest >= WINDOW) {
                return Err(outbox_full(&to.address).into());
            }
            let permit =
                commit.permit_message(&to.address, peer.standing(), draft.kind.name(), &digest)?;
            let pending = desk.enqueue(permit, &mut peer, draft)?;
            hooks::point("message.encrypted")?;
            Ok((posted(pending.id, State::Queued, false), Some(desk.dispatch(&peer, pending)?)))
        })
    }

    /// Runs the timers, and leases up to `limit` letters that are due. Those that the policy now
    /// forbids stay in the outbox.
    pub(crate) fn take_due(&self, limit: usize) -> Result<Vec<Dispatch>> {
        let horizon = |desk: &Desk| desk.now + 2 * LONGEST_RETRY_MS;
        if !self.read(|desk| desk.has_work(horizon(desk)))? {
            return Ok(Vec::new());
        }
        self.gate.ensure_not_frozen()?;
        let policy = self.gate.policy()?;
        self.jot(|desk| {
            for seq in desk.remove_expired()? {
                desk.advance_state(seq, State::Expired)?;
            }
            for mut peer in desk.peers_to_retry(horizon(desk))? {
                desk.make_due(&peer, if peer.silent_rounds == 0 { RESEND_BATCH } else { 1 })?;
                peer.silent_rounds = peer.silent_rounds.saturating_add(1);
                let pause = back_off(FIRST_RETRY_MS, peer.silent_rounds, LONGEST_RETRY_MS);
                peer.retry_at = desk.lowest_pending(&peer)?.map(|_| desk.now + pause);
                desk.save_peer(&peer)?;
            }
            let mut due = Vec::new();
            for pending in desk.pending_due(horizon(desk), limit)? {
                desk.set_due(pending.seq, pending.number, Some(desk.now + LEASE_MS))?;
                let peer = desk.peer(pending.peer)?;
                if policy.messaging.admits_resend(peer.standing()) {
                    due.push(desk.dispatch(&peer, pending)?);
                }
            }
            Ok(due)
        })
    }

    /// Leaves a letter until its turn at a relay is nearer, and gives the message's state.
    pub(crate) fn postpone(&self, seq: i64, number: i64, retry_ms: i64) -> Result<State> {
        self.jot(|desk| {
            desk.set_due(seq, number, Some(desk.now + retry_ms))?;
            Ok(desk.message(seq)?.state)
        })
    }

    /// Records whether a relay took the letter with this number, and gives the message's state.
    pub(crate) fn note_published(&self, seq: i64, number: i64, accepted: bool) -> Result<State> {
        self.jot(|desk| {
            let due = match accepted {
                true => desk.advance_state(seq, State::Sent).map(|()| None)?,
                false => Some(desk.now + back_off(500, desk.count_failure(seq)?, MINUTE_MS)),
            };
            desk.set_due(seq, number, due)?;
            Ok(desk.message(seq)?.state)
        })
    }
}

impl Desk<'_> {
    pub(crate) fn take_receipt(&self, peer: &mut Peer, receipt: &Receipt) -> StoreResult<()> {
        let floor = self.lowest_pending(peer)?;
        for id in &receipt.stored {
            let Some(seq) = self.seq_of(peer, Direction::Out, *id)? else { continue };
            self.advance_state(seq, State::Delivered)?;
            if self.remove_pending(seq)? {
                (peer.restarts, peer.silent_rounds) = (0, 0);
                self.note_heard(peer);
            }
        }
        // Receipts for later letters must not put off the resend of an earlier one.
        let new_floor = self.lowest_pending(peer)?;
        if new_floor != floor {
            peer.retry_at = new_floor.map(|_| self.now + FIRST_RETRY_MS);
        }
        // A restart renumbers everything, so a replay of this receipt names nothing.
        for number in &receipt.unreadable {
            if self.is_pending(peer, *number)? {
                peer.next = peer.next.max(receipt.expected);
                return self.restart(peer);
            }
        }
        Ok(())
    }

    /// A peer that writes is there, so what it lacks should not wait out a long pause.
    pub(crate) fn note_heard(&self, peer: &mut Peer) {
        peer.retry_at = peer.retry_at.map(|at| at.min(self.now + FIRST_RETRY_MS));
    }

    /// The one remedy for lost or diverged state on either side: a new session, under which every
    /// unacknowledged message goes again with a new number. Its id keeps it from being stored twice.
    pub(crate) fn restart(&self, peer: &mut Peer) -> StoreResult<()> {
        peer.needs_session = true;
        let mut ratchets = self.sending_ratchets(peer)?;
        peer.restarts = peer.restarts.saturating_add(1);
        let due = (peer.restarts <= PROMPT_RESTARTS).then_some(self.now);
        for Pending { seq, .. } in self.pending_for(peer)? {
            self.put_pending(&self.encrypt(peer, &mut ratchets, &self.message(seq)?)?, due)?;
        }
        self.save_ratchets(peer, &ratchets)
    }

    fn first_posted(&self, to: &Card, draft: &Draft) -> StoreResult<Option<Message>> {
        let Some(key) = &draft.idempotency_key else { return Ok(None) };
        match self.labelled(Direction::Out, key)? {
            Some(first)
                if (&first.peer, first.kind, &first.text)
                    != (&to.address, draft.kind, &draft.text) =>
            {
                Err(key_conflict(&first).into())
            }
            first => Ok(first),
        }
    }

    fn enqueue(
        &self,
        permit: MessagePermit,
        peer: &mut Peer,
        draft: &Draft,
    ) -> StoreResult<Pending> {
        if *permit.to() != peer.card.address {
            return Err(Error::internal("a permit names another peer").into());
        }
        let new = NewMessage {
            id: sovr_keys::random_id()?,
            direction: Direction::Out,
            kind: draft.kind,
            text: &draft.text,
            sent_at: self.now,
            label: draft.idempotency_key.as_deref(),
            held: false,
        };
        let message = self.message(self.insert_message(peer, &new)?)?;
        let mut ratchets = self.sending_ratchets(peer)?;
        let pending = self.encrypt(peer, &mut ratchets, &message)?;
        self.save_ratchets(peer, &ratchets)?;
        self.put_pending(&pending, Some(self.now + FIRST_RETRY_MS))?;
        if peer.retry_at.is_none() {
            (peer.retry_at, peer.silent_rounds) = (Some(self.now + FIRST_RETRY_MS), 1);
        }
        peer.pinned = true;
        self.save_peer(peer).map(|()| pending)
    }

    fn sending_ratchets(&self, peer: &mut Peer) -> StoreResult<Ratchets> {
        let mut ratchets = self.ratchets(peer)?;
        if std::mem::take(&mut peer.needs_session) || ratchets.is_empty() {
            ratchets.start(&self.account()?.0, peer.card.claims.prekeys)?;
        }
        Ok(ratchets)
    }

    fn encrypt(
        &self,
        peer: &mut Peer,
        ratchets: &mut Ratchets,
        message: &Message,
    ) -> Result<Pending> {
        let Message { seq, id, kind, ts, .. } = *message;
        let header =
            Header { from: self.keys.address().clone(), to: message.peer.clone(), id, kind, ts };
        let ciphertext = ratchets.encrypt(&header, &message.text)?;
        peer.next += 1;
        Ok(Pending {
            seq,
            peer: peer.row,
            id,
            number: peer.next - 1,
            expires: ts + LIFETIME_MS,
            ciphertext,
        })
    }

    fn dispatch(&self, peer: &Peer, pending: Pending) -> StoreResult<Dispatch> {
        let Pending { seq, id, number, expires, ciphertext, .. } = pending;
        let floor = self.lowest_pending(peer)?.unwrap_or(number);
        let body = Body::Letter(Letter { id, number, floor, ciphertext });
        // Under an allowlist, the policy has already stopped letters to all but trusted contacts.
        let parcel =
            Parcel { to: peer.card.clone(), may_dial: peer.may_dial(false), expires, body };
        let rank = if self.is_queued(seq)? { Rank::Message } else { Rank::Repeat };
        Ok(Dispatch { seq, number, parcel, turn: Turn::new(rank, seq).to(peer.row) })
    }
}

pub(crate) fn back_off(first_ms: i64, round: u32, longest_ms: i64) -> i64 {
    (first_ms << round.saturating_sub(1).min(16)).min(longest_ms)
}

fn outbox_full(to: &Address) -> Error {
    Error::new(
        Code::RateLimited,
        format!("{to} is {WINDOW} messages behind, which is the limit."),
        "Wait until it comes online, or until the oldest expire.",
    )
}

fn key_conflict(first: &Message) -> Error {
    Error::new(
        Code::IdempotencyConflict,
        format!(
            "This idempotencyKey has sent message {} to {}, and these arguments differ.",
            first.id, first.peer
        ),
        "Repeat the first call exactly, or use a new key for a new message.",
    )
}
