//! What became of a request, in the owner's words.

use sovr_gate::approval::{Approval, Status};

pub(super) struct Outcome {
    pub word: &'static str,
    pub style: &'static str,
    /// Short enough for one line on a phone.
    pub note: &'static str,
}

impl Outcome {
    /// `None` while it waits.
    pub fn of(approval: &Approval) -> Option<Self> {
        let place = |here| match approval.route.as_deref() {
            Some("console") => here,
            Some("cli") => "Decided elsewhere, in a terminal",
            Some("form") => "Decided elsewhere, in a client",
            _ => "Decided elsewhere",
        };
        let (word, style, note) = match approval.status {
            Status::Pending => return None,
            Status::Approved => ("Approved", "good", place("The agent has not used it yet")),
            Status::Used => ("Used", "good", "The agent has gone ahead"),
            Status::Denied if approval.withdrawn => {
                ("Withdrawn", "bad", place("It was never used"))
            }
            Status::Denied => ("Denied", "bad", place("That is final")),
            Status::Expired => ("Expired", "neutral", "It was never used"),
            Status::Void => ("Voided", "neutral", "It was never used"),
        };
        Some(Self { word, style, note })
    }
}
