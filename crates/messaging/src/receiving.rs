//! The recipient's side: letters are opened in their sender's order, stored once, and only then
//! acknowledged.

use std::collections::BTreeMap;

use sovr_core::{Address, Error, Result};
use sovr_gate::Standing;
use sovr_home::hooks;
use sovr_home::store::StoreResult;

use crate::card::Prekeys;
use crate::contacts::Update;
use crate::envelope::{Body, Incoming, Letter, Outgoing, Receipt};
use crate::message::{LIFETIME_MS, MAX_TEXT_BYTES, WINDOW};
use crate::ratchet::Header;
use crate::receipts::IDS_PER_RECEIPT;
use crate::store::{NewMessage, Peer, StoreTx};
use crate::{Direction, Mailbox, Validator};

const MAX_EARLY_FROM_STRANGERS: i64 = 500;

/// What follows from a batch of arrivals, once it is committed.
#[derive(Default)]
pub(crate) struct Outcome {
    pub receipts: Vec<Outgoing>,
    /// Why things were dropped, for the log.
    pub dropped: Vec<String>,
}

/// One sender's part of a batch.
struct Batch<'a> {
    tx: &'a StoreTx<'a>,
    validate: Validator,
    peer: Peer,
    allowlist_only: bool,
    receipt: Receipt,
    outcome: &'a mut Outcome,
}

impl Mailbox {
    pub(crate) fn receive(&self, arrivals: Vec<Incoming>) -> Result<Outcome> {
        self.gate.ensure_not_frozen()?;
        let allowlist_only = self.gate.policy()?.messaging.allowlist_only;
        let validate = self.validate;
        let mut by_sender = BTreeMap::<Address, Vec<Incoming>>::new();
        for arrival in arrivals {
            by_sender.entry(arrival.from.address.clone()).or_default().push(arrival);
        }
        self.write(|tx| {
            let mut outcome = Outcome::default();
            let mut from_strangers = false;
            for (sender, mut arrivals) in by_sender {
                let count = arrivals.len();
                arrivals.retain(|arrival| arrival.expires > tx.now);
                if arrivals.len() < count {
                    outcome.dropped.push(format!("{sender}: it has expired"));
                }
                arrivals.sort_by_key(|arrival| match &arrival.body {
                    Body::Letter(letter) => (0, letter.number),
                    // Acknowledgements first, so that a restart repeats as little as possible.
                    Body::Receipt(receipt) => (1, receipt.unreadable.len() as i64),
                });
                let Some(card) = arrivals.first().map(|first| first.from.clone()) else { continue };
                let taken = tx.in_savepoint(|| {
                    let peer = tx.peer_for(&card)?;
                    from_strangers |= peer.entry.is_none();
                    let (receipt, outcome) = (Receipt::default(), &mut outcome);
                    Batch { tx, validate, peer, allowlist_only, receipt, outcome }.run(arrivals)
                });
                if let Err(Error { message, .. }) = taken? {
                    outcome.dropped.push(format!("{sender}: {}", message.trim_end_matches('.')));
                }
            }
            if from_strangers {
                tx.trim_strangers()?;
                tx.trim_strangers_messages()?;
            }
            hooks::point("message.decrypted")?;
            Ok(outcome)
        })
    }
}

impl Batch<'_> {
    fn run(mut self, arrivals: Vec<Incoming>) -> StoreResult<()> {
        for Incoming { from, expires, body } in arrivals {
            if self.peer.take_card(&from) == Update::KeyChanged {
                self.drop_because("its key has changed; the owner can run `sovr contact trust`");
                continue;
            }
            match body {
                Body::Receipt(receipt) => self.tx.take_receipt(&mut self.peer, &receipt)?,
                Body::Letter(letter) => self.take_letter(letter, from.claims.prekeys, expires)?,
            }
        }
        self.tx.save_peer(&self.peer)?;
        self.acknowledge()
    }

    fn take_letter(&mut self, letter: Letter, prekeys: Prekeys, expires: i64) -> StoreResult<()> {
        let tx = self.tx;
        self.peer.expected = self.peer.expected.max(letter.floor);
        let ahead = letter.number - self.peer.expected;
        if ahead == 0 {
            self.open(&letter, prekeys)?;
        } else if ahead < 0 {
            match tx.seq_of(&self.peer, Direction::In, letter.id)? {
                Some(_) => self.receipt.stored.push(letter.id),
                // A new message under a used number: its sender's state has gone back in time.
                None => self.receipt.unreadable.push(letter.number),
            }
        } else if ahead < WINDOW
            && (self.peer.entry.is_some() || tx.early_from_strangers()? < MAX_EARLY_FROM_STRANGERS)
        {
            tx.put_early(&self.peer, &letter, prekeys, expires.min(tx.now + LIFETIME_MS))?;
        } else {
            self.drop_because("too many wait for an earlier one; it will be sent again");
        }
        while let Some((letter, prekeys)) = tx.take_early(&self.peer)? {
            self.open(&letter, prekeys)?;
        }
        Ok(())
    }

    /// Opens the letter whose turn it is. The ratchet is saved only together with its message.
    fn open(&mut self, letter: &Letter, prekeys: Prekeys) -> StoreResult<()> {
        let tx = self.tx;
        if !tx.has_room_for(&self.peer)? {
            self.drop_because("too much from non-contacts is unread; it will be sent again");
            return Ok(());
        }
        let mut ratchets = tx.ratchets(&self.peer)?;
        let Some((header, text)) =
            ratchets.decrypt(&mut tx.account()?.0, prekeys, &letter.ciphertext)
        else {
            self.receipt.unreadable.push(letter.number);
            self.drop_because("no session opens it; its sender is asked to start a new one");
            return Ok(());
        };
        self.peer.expected += 1;
        let label = match self.validate(letter, &header, &text) {
            Ok(label) => label,
            Err(reason) => {
                self.drop_because(&reason);
                return Ok(());
            }
        };
        if tx.seq_of(&self.peer, Direction::In, letter.id)?.is_none() {
            let new = NewMessage {
                id: letter.id,
                direction: Direction::In,
                kind: header.kind,
                text: &text,
                sent_at: header.ts,
                label: label.as_deref(),
                held: self.allowlist_only && self.peer.standing() != Standing::Trusted,
            };
            tx.insert_message(&self.peer, &new)?;
        }
        tx.save_ratchets(&self.peer, &ratchets)?;
        tx.note_heard(&mut self.peer);
        self.peer.has_written = true;
        // The session that just worked is the peer's present one, so there is no need for another.
        self.peer.needs_session &= prekeys != self.peer.card.claims.prekeys;
        self.receipt.stored.push(letter.id);
        Ok(())
    }

    fn validate(
        &self,
        letter: &Letter,
        header: &Header,
        text: &str,
    ) -> Result<Option<String>, String> {
        let Header { from, to, id, kind, .. } = header;
        if (from, to, id) != (&self.peer.card.address, self.tx.keys.address(), &letter.id) {
            return Err("it was written for another envelope".to_owned());
        }
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("it is over the limit of {MAX_TEXT_BYTES} bytes"));
        }
        (self.validate)(from, *kind, text)
            .map_err(|_| format!("it is not a valid {} of that sender", kind.name()))
    }

    fn acknowledge(self) -> StoreResult<()> {
        if self.tx.owed(&self.peer)?.is_some() {
            return self.tx.owe(&self.peer, self.receipt);
        }
        let Receipt { stored, mut unreadable, .. } = self.receipt;
        let mut batches: Vec<_> = stored.chunks(IDS_PER_RECEIPT).map(<[_]>::to_vec).collect();
        if batches.is_empty() && !unreadable.is_empty() {
            batches.push(Vec::new());
        }
        for stored in batches {
            let unreadable = std::mem::take(&mut unreadable);
            let receipt = Receipt { stored, unreadable, expected: self.peer.expected };
            let outgoing = self.tx.receipt_for(&self.peer, receipt, self.allowlist_only);
            self.outcome.receipts.push(outgoing);
        }
        Ok(())
    }

    fn drop_because(&mut self, reason: &str) {
        self.outcome.dropped.push(format!("{}: {reason}", self.peer.card.address));
    }
}
