//! The sender's side: a message enters the outbox with its ratchet step, and leaves it with a
//! receipt or after a day.

mod admission;

use serde::Serialize;
use sovr_core::{Address, Id, MINUTE_MS, Result};
use sovr_gate::{Admitted, Permit};
use sovr_home::hooks;
use sovr_home::store::StoreResult;

use self::admission::{PermittedMessage, Post};
use crate::envelope::{Body, Letter, Outgoing, Receipt};
use crate::message::{LIFETIME_MS, WINDOW};
use crate::ratchet::{Header, Ratchets};
use crate::relays::{Rank, Turn, retry_ms};
use crate::store::{NewMessage, Peer, Pending, StoreTx};
use crate::{Card, Direction, Draft, Mailbox, Message, State};

/// How long a letter is left to the process that took it, before another may publish it.
pub(crate) const LEASE_MS: i64 = 30_000;
const FIRST_RETRY_MS: i64 = 10_000;
const LONGEST_RETRY_MS: i64 = 30 * MINUTE_MS;
/// How many letters are resent to a peer that answers. A silent peer gets only the oldest.
pub(crate) const RESEND_BATCH: i64 = 256;
/// After this many new sessions in a row, the next waits for the retry timer.
const PROMPT_RESTARTS: u32 = 3;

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
    pub outgoing: Outgoing,
    pub turn: Turn,
}

impl Mailbox {
    /// Passes the gate and commits the message. A repeat has nothing to dispatch.
    pub(crate) fn post(&self, to: &Card, draft: &Draft) -> Result<(Posted, Option<Dispatch>)> {
        draft.check()?;
        (self.validate)(self.keys.address(), draft.kind, &draft.text)?;
        let digest = self.keys.digest(draft.text.as_bytes())?;
        let posted = |id, state, duplicate| Posted {
            id,
            to: to.address.clone(),
            state,
            duplicate,
            note: None,
            not_dialled: false,
        };
        self.commit(|commit, tx| {
            let key = draft.idempotency_key.as_deref();
            let first = key.map_or(Ok(None), |key| tx.labelled(Direction::Out, key))?;
            let peer = tx.peer_for(to)?;
            let is_behind = tx.lowest_pending(&peer)?.is_some_and(|it| peer.next - it >= WINDOW);
            let post = Post { to, draft, digest, first, peer, is_behind };
            let (peer, pending) = match commit.admit(&self.gate.principal(), post)? {
                Admitted::Repeat(first) => return Ok((posted(first.id, first.state, true), None)),
                admitted => tx.enqueue(admitted.permit()?)?,
            };
            hooks::point("message.encrypted")?;
            Ok((posted(pending.id, State::Queued, false), Some(tx.dispatch(&peer, pending)?)))
        })
    }

    /// Runs the timers, and leases up to `limit` letters that are due. Those that the policy now
    /// forbids stay in the outbox.
    pub(crate) fn take_due(&self, limit: usize) -> Result<Vec<Dispatch>> {
        let horizon = |tx: &StoreTx| tx.now + 2 * LONGEST_RETRY_MS;
        if !self.read(|tx| tx.has_work(horizon(tx)))? {
            return Ok(Vec::new());
        }
        self.gate.ensure_not_frozen()?;
        let policy = self.gate.policy()?;
        self.write_unsynced(|tx| {
            for seq in tx.remove_expired()? {
                tx.advance_state(seq, State::Expired)?;
            }
            for mut peer in tx.peers_to_retry(horizon(tx))? {
                tx.make_due(&peer, if peer.silent_rounds == 0 { RESEND_BATCH } else { 1 })?;
                peer.silent_rounds = peer.silent_rounds.saturating_add(1);
                let pause = back_off(FIRST_RETRY_MS, peer.silent_rounds, LONGEST_RETRY_MS);
                peer.retry_at = tx.lowest_pending(&peer)?.map(|_| tx.now + pause);
                tx.save_peer(&peer)?;
            }
            let mut due = Vec::new();
            for pending in tx.pending_due(horizon(tx), limit)? {
                tx.set_due(pending.seq, pending.number, Some(tx.now + LEASE_MS))?;
                let peer = tx.peer(pending.peer)?;
                if policy.messaging.admits_resend(peer.standing()) {
                    due.push(tx.dispatch(&peer, pending)?);
                }
            }
            Ok(due)
        })
    }

    /// Records whether a relay took the letter with this number, and gives the message's state.
    pub(crate) fn note_published(
        &self,
        seq: i64,
        number: i64,
        outcome: &Result<()>,
    ) -> Result<State> {
        self.write_unsynced(|tx| {
            let due = match outcome.as_ref().map_err(retry_ms) {
                Ok(()) => tx.advance_state(seq, State::Sent).map(|()| None)?,
                Err(Some(until_its_turn)) => Some(tx.now + until_its_turn),
                Err(None) => Some(tx.now + back_off(500, tx.count_failure(seq)?, MINUTE_MS)),
            };
            tx.set_due(seq, number, due)?;
            Ok(tx.message(seq)?.state)
        })
    }
}

impl StoreTx<'_> {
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

    /// A peer that writes is online, so the next resend to it comes soon.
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

    fn enqueue(&self, permit: Permit<PermittedMessage>) -> StoreResult<(Peer, Pending)> {
        let (mut recipient, draft) = permit.into_inner().into_parts();
        let peer = &mut recipient;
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
        self.save_peer(peer)?;
        Ok((recipient, pending))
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
        let number = peer.next;
        peer.next += 1;
        Ok(Pending { seq, peer: peer.row, id, number, expires: ts + LIFETIME_MS, ciphertext })
    }

    fn dispatch(&self, peer: &Peer, pending: Pending) -> StoreResult<Dispatch> {
        let Pending { seq, id, number, expires, ciphertext, .. } = pending;
        let floor = self.lowest_pending(peer)?.unwrap_or(number);
        let body = Body::Letter(Letter { id, number, floor, ciphertext });
        // Under an allowlist, the policy has already stopped letters to all but trusted contacts.
        let outgoing =
            Outgoing { to: peer.card.clone(), may_dial: peer.may_dial(false), expires, body };
        let rank = if self.is_queued(seq)? { Rank::Message } else { Rank::Repeat };
        Ok(Dispatch { seq, number, outgoing, turn: Turn::new(rank, seq).to(peer.row) })
    }
}

pub(crate) fn back_off(first_ms: i64, round: u32, longest_ms: i64) -> i64 {
    (first_ms << round.saturating_sub(1).min(16)).min(longest_ms)
}
