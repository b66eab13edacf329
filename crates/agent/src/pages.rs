//! Messages as a model is shown them, within the size of a result.

use serde::Serialize;
use sovr_core::result_size::{RESULT_BYTES, fitting, fitting_start, json_bytes};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_messaging::{Kind, Message, Page};
use sovr_wallet::invoices::Invoice;

use crate::invoices::Summary;

/// Only a `limit` above this lifts the bound on the size of a result.
pub(crate) const DEFAULT_LIMIT: usize = 50;
/// Leaves room for the fields around the list, and for those of a message in parts.
const ROOM: usize = RESULT_BYTES - 400;
const BEFORE: &str = "before-";

#[derive(Debug, Serialize)]
pub struct Messages {
    messages: Vec<Shown>,
    cursor: String,
    /// How many did not fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    more: Option<usize>,
    /// The cursor of the messages before these.
    #[serde(skip_serializing_if = "Option::is_none")]
    older: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    note: String,
}

#[derive(Debug, Serialize)]
struct Shown {
    #[serde(flatten)]
    message: Message,
    #[serde(skip_serializing_if = "Option::is_none")]
    invoice: Option<Summary>,
    #[serde(flatten)]
    part: Option<Part>,
}

/// Which part of a text is shown, when that is not all of it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    text_bytes: usize,
    offset: usize,
    /// The cursor of the next part.
    #[serde(skip_serializing_if = "Option::is_none")]
    rest: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Cursor {
    After(i64),
    Before(i64),
    /// The text of the message at this position, from this byte on.
    Within(i64, usize),
}

/// How much a result may hold.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Size {
    Default,
    /// The caller has asked for more than the default.
    Whole,
}

impl Size {
    pub fn of(limit: Option<usize>) -> Self {
        if limit.is_some_and(|limit| limit > DEFAULT_LIMIT) { Self::Whole } else { Self::Default }
    }

    /// How many of the first messages are shown.
    pub fn count(self, messages: &[Message]) -> usize {
        match self {
            Self::Default => fitting(messages.iter().cloned().map(Shown::new), ROOM),
            Self::Whole => messages.len(),
        }
    }

    pub fn show(self, page: Page) -> Messages {
        let Page { messages, cursor, left_out, older, .. } = page;
        let messages = messages.into_iter().map(|message| self.part_of(Shown::new(message), 0));
        Messages::new(messages.collect(), cursor, left_out, older)
    }

    pub fn show_rest(self, message: Option<Message>, offset: usize) -> Result<Messages> {
        let message = message.filter(|message| message.text.is_char_boundary(offset));
        let message = message.ok_or_else(|| {
            let hint = "Pass a message's `rest` exactly as it was given.";
            Error::invalid("That cursor names no part of a stored message.", hint)
        })?;
        let seq = message.seq;
        let mut part = Messages::new(vec![self.part_of(Shown::new(message), offset)], seq, 0, None);
        if part.note.is_empty() {
            part.older = Some(format!("{BEFORE}{seq}"));
            part.note = "This text ends here, and other messages may be unread. Pass the cursor \
                for newer ones, or `older` for earlier ones."
                .to_owned();
        }
        Ok(part)
    }

    fn part_of(self, mut shown: Shown, offset: usize) -> Shown {
        let whole = std::mem::take(&mut shown.message.text);
        let text = match self {
            Self::Default => {
                fitting_start(&whole[offset..], ROOM.saturating_sub(json_bytes(&shown)))
            }
            Self::Whole => &whole[offset..],
        };
        let (text_bytes, end) = (whole.len(), offset + text.len());
        let rest = (end < text_bytes).then(|| format!("{}+{end}", shown.message.seq));
        shown.part = (text.len() < text_bytes).then_some(Part { text_bytes, offset, rest });
        shown.message.text = text.to_owned();
        shown
    }
}

impl Messages {
    fn new(messages: Vec<Shown>, cursor: i64, left_out: usize, older: Option<i64>) -> Self {
        let is_cut = |shown: &Shown| shown.part.as_ref().is_some_and(|part| part.rest.is_some());
        let of_text = "This text goes on: pass its `rest` as the cursor.";
        let of_others = match older {
            Some(_) => "Earlier messages did not fit: pass `older` as the cursor for them.",
            None => "Newer messages did not fit: pass the cursor for them.",
        };
        let more = (left_out > 0).then_some(left_out);
        let notes = [messages.iter().any(is_cut).then_some(of_text), more.map(|_| of_others)];
        let note = Vec::from_iter(notes.into_iter().flatten()).join(" ");
        let older = older.map(|seq| format!("{BEFORE}{seq}"));
        Self { messages, cursor: cursor.to_string(), more, older, note }
    }
}

impl Shown {
    fn new(message: Message) -> Self {
        let invoice = (message.kind == Kind::Invoice).then(|| Invoice::check(&message.text).ok());
        Self { invoice: invoice.flatten().as_ref().map(Summary::of), message, part: None }
    }
}

impl Cursor {
    pub fn parse(text: &str) -> Result<Self> {
        let position = |text: &str| text.parse().ok().filter(|seq: &i64| *seq >= 0);
        let cursor = match text.trim().split_once('+').filter(|(seq, _)| !seq.is_empty()) {
            Some((seq, offset)) => {
                position(seq).zip(offset.parse().ok()).map(|(seq, at)| Self::Within(seq, at))
            }
            None => match text.trim().strip_prefix(BEFORE) {
                Some(seq) => position(seq).map(Self::Before),
                None => position(text.trim()).map(Self::After),
            },
        };
        cursor.ok_or_else(|| not_a_cursor(text))
    }
}

pub(crate) fn not_a_cursor(text: &str) -> Error {
    Error::invalid(
        format!("{} is not a cursor.", quoted(text)),
        "Pass the cursor of an earlier result, or \"0\" to start from the beginning.",
    )
}
