//! Mailboxes on a clock and a network that the test controls.

mod guards;
mod simulation;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use sovr_core::{Address, Error, Result};
use sovr_gate::Gate;
use sovr_home::{Home, Profile, ScopeDir, clock};
use sovr_keys::{Custody, Keys, Phrase};
use tempfile::TempDir;

use crate::envelope::{Incoming, Outgoing};
use crate::{Card, Draft, Kind, Mailbox, Message, NewContact, Query};

const POLICY: &str = "messaging: {rate_limit: 1000000/second, auto_reply_requires: anyone}
audit: {enabled: false}";

#[derive(Clone)]
struct Clock(Arc<AtomicI64>);

struct Node {
    mailbox: Mailbox,
    card: Card,
    clock: Clock,
    _home: TempDir,
}

impl Clock {
    fn start() -> Self {
        Self(Arc::new(clock::now().wall.into()))
    }

    fn advance(&self, ms: i64) {
        self.0.fetch_add(ms, Ordering::SeqCst);
    }

    fn mailbox(&self, dir: &ScopeDir, keys: &Keys) -> Mailbox {
        let mut mailbox =
            Mailbox::new(Gate::new(dir.clone()), keys.clone(), refuse_invoices_of_others);
        let now = self.0.clone();
        mailbox.clock = Box::new(move || now.load(Ordering::SeqCst));
        mailbox
    }
}

impl Node {
    fn new(name: &str, clock: &Clock) -> Self {
        let (home, keys) =
            (TempDir::new().unwrap(), Keys::derive(&Phrase::generate().unwrap()).unwrap());
        let profile = Profile {
            name: name.to_owned(),
            custody: Custody::Env,
            auto_unlock: false,
            created_at: 0,
            backed_up: false,
            restored: false,
            passphrase_seen_by_model: false,
        };
        let dir = Home::at(home.path())
            .create_identity(keys.address(), |dir| dir.write_profile(&profile))
            .unwrap();
        fs::write(dir.file("sovr-policy.yaml"), POLICY).unwrap();
        let mailbox = clock.mailbox(&dir, &keys);
        Self { card: mailbox.card(Vec::new()).unwrap(), mailbox, clock: clock.clone(), _home: home }
    }

    fn friends(clock: &Clock) -> [Self; 2] {
        let pair = ["a", "b"].map(|name| Self::new(name, clock));
        pair[0].add(&pair[1].card).unwrap();
        pair[1].add(&pair[0].card).unwrap();
        pair
    }

    fn add(&self, card: &Card) -> Result<crate::Contact> {
        self.mailbox.add_contact(NewContact { card: card.clone(), name: None, notes: None })
    }

    /// Forgets everything that is not on disk, and lets `meanwhile` at the closed database.
    fn restart(&mut self, meanwhile: impl FnOnce(PathBuf)) {
        self.mailbox = self.clock.mailbox(self.mailbox.gate.dir(), &self.mailbox.keys);
        meanwhile(self.mailbox.gate.dir().file("store/messages.db"));
        self.clock.advance(1);
        self.card = self.mailbox.card(Vec::new()).unwrap();
    }

    /// Posts a text, and tells the outbox that a relay took it.
    fn write(&self, to: &Card, text: &str) -> Incoming {
        let dispatch = self.mailbox.post(to, &draft(text)).unwrap().1.unwrap();
        self.mailbox.note_published(dispatch.seq, dispatch.number, &Ok(())).unwrap();
        self.carry(dispatch.outgoing)
    }

    /// Gives the receipts.
    fn receive(&self, arrivals: Vec<Incoming>) -> Vec<Incoming> {
        let receipts = self.mailbox.receive(arrivals).unwrap().receipts;
        receipts.into_iter().map(|outgoing| self.carry(outgoing)).collect()
    }

    fn resend(&self) -> Vec<Incoming> {
        let due = self.mailbox.take_due(usize::from(u16::MAX)).unwrap().into_iter();
        let publish = |dispatch: crate::sending::Dispatch| {
            self.mailbox.note_published(dispatch.seq, dispatch.number, &Ok(())).unwrap();
            self.carry(dispatch.outgoing)
        };
        due.map(publish).collect()
    }

    fn carry(&self, Outgoing { expires, body, .. }: Outgoing) -> Incoming {
        Incoming { from: self.card.clone(), expires, body }
    }

    fn log(&self, both_ways: bool) -> Vec<Message> {
        self.mailbox
            .messages(&Query { both_ways, ..Query::newest(&Kind::ALL, 10_000) })
            .unwrap()
            .messages
    }

    fn inbox(&self) -> Vec<String> {
        self.log(false).into_iter().map(|message| message.text).collect()
    }

    fn has_nothing_left_to_send(&self) -> bool {
        self.log(true).iter().all(|message| message.state == crate::State::Delivered)
    }
}

fn draft(text: &str) -> Draft {
    Draft { kind: Kind::Text, text: text.to_owned(), idempotency_key: None }
}

/// Here an invoice is its issuer's address.
fn refuse_invoices_of_others(sender: &Address, kind: Kind, text: &str) -> Result<Option<String>> {
    match kind {
        Kind::Invoice if text != sender.as_str() => Err(Error::invalid("Forged.", "")),
        _ => Ok(None),
    }
}

/// A perfect network, until both have a receipt for everything.
fn settle([a, b]: &[Node; 2]) {
    for _ in 0..40 {
        if a.has_nothing_left_to_send() && b.has_nothing_left_to_send() {
            return;
        }
        a.clock.advance(31 * 60_000);
        for (from, to) in [(a, b), (b, a)] {
            from.receive(to.receive(from.resend()));
            from.receive(to.receive(from.resend()));
        }
    }
    panic!("delivery is stuck");
}
