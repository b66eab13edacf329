//! A new message as an action of the gate.

use sovr_core::{Code, Error, Result};
use sovr_gate::approval::Approval;
use sovr_gate::audit::Event;
use sovr_gate::policy::Verdict;
use sovr_gate::{Action, Commit, DenialKind, idempotency};

use crate::contacts::{Update, key_changed};
use crate::message::WINDOW;
use crate::store::Peer;
use crate::{Card, Draft, Message};

pub(crate) struct Post<'a> {
    pub to: &'a Card,
    pub draft: &'a Draft,
    /// Stands for the text in the audit log.
    pub digest: String,
    /// The message that was sent with the same idempotency key.
    pub first: Option<Message>,
    pub peer: Peer,
    /// Whether the peer has left a whole [`WINDOW`] unacknowledged.
    pub is_behind: bool,
}

/// The recipient and the text that the gate has judged.
pub(crate) struct PermittedMessage<'a>(Peer, &'a Draft);

impl<'a> Action for Post<'a> {
    type Permitted = PermittedMessage<'a>;
    type First = Message;

    fn first(&mut self, _: &mut Commit) -> Result<Option<Message>> {
        let Some(first) = self.first.take() else { return Ok(None) };
        let asked = (&self.to.address, self.draft.kind, &self.draft.text);
        let did = format!("has sent message {} to {}", first.id, first.peer);
        idempotency::repeat((&first.peer, first.kind, &first.text) == asked, Some(first), &did)
            .map(Some)
    }

    fn judge(&mut self, commit: &mut Commit) -> Result<Verdict> {
        let to = &self.to.address;
        if self.peer.take_card(self.to) == Update::KeyChanged {
            return Err(key_changed(to));
        }
        if self.is_behind {
            return Err(Error::new(
                Code::RateLimited,
                format!("{to} is {WINDOW} messages behind, which is the limit."),
                "Wait until it comes online, or until the oldest expire.",
            ));
        }
        commit.judge_message(to, self.peer.standing())
    }

    fn denials(&self) -> Option<DenialKind> {
        Some(DenialKind::Messaging)
    }

    fn denial_event(&self) -> Option<Event> {
        Some(self.describe(Event::new("message.denied")))
    }

    fn events(&self) -> Result<Vec<Event>> {
        Ok(vec![self.describe(Event::routine("message.sent")).with("textDigest", &*self.digest)])
    }

    fn reserve(self, commit: &mut Commit, _: Option<Approval>) -> Result<PermittedMessage<'a>> {
        commit.count_message().map(|()| PermittedMessage(self.peer, self.draft))
    }
}

impl Post<'_> {
    fn describe(&self, event: Event) -> Event {
        event.with("to", self.to.address.as_str()).with("type", self.draft.kind.name())
    }
}

impl<'a> PermittedMessage<'a> {
    pub fn into_parts(self) -> (Peer, &'a Draft) {
        (self.0, self.1)
    }
}
