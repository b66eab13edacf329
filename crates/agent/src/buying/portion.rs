//! How much of an answer goes into one result, and in which form.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use sovr_core::result_size::{RESULT_BYTES, fitting_start, json_bytes};
use sovr_core::{Error, Result};
use sovr_secrets::{Cut, FetchResponse, MAX_BODY_BYTES};
use sovr_wallet::x402;

use super::media::{self, Image};
use super::report::{Extent, Fetched};
use super::requirements_in;
use crate::purchases::goods::{Body, Place};

const HEADER_BYTES: usize = 2500;
/// Headers are left out until the body has this much room.
const MIN_BODY_BYTES: usize = 1000;
const MAX_CHAR_BYTES: usize = 4;
/// From this offset on, a call reads the headers as text. No body is that long.
const HEADERS_OFFSET: usize = 1_000_000_000;
/// For the notes, names and offsets that are added once a piece has been chosen.
const SPARE_BYTES: usize = 300;
const AS_IMAGE: &str = "The body is the image that comes with this result.";
const AS_BYTES: &str = "The body is not UTF-8 text. bodyBase64 has its exact bytes.";
const READ_ON: &str = "To read on, repeat this call with offset set to nextOffset, which sends \
    and costs nothing.";
const IN_FILE: &str = "The file has all of it, on the machine where sovr runs.";
const READ_HEADERS: &str = "For the omitted headers, set offset to headersOffset.";

/// The part of a body that a call asks for.
#[derive(Debug, Clone, Copy)]
pub struct Portion {
    offset: Option<usize>,
    /// A program's own limit. With one, nothing is rearranged or left out for a model's sake.
    max_bytes: Option<usize>,
}

impl Portion {
    pub fn new(offset: Option<usize>, max_bytes: Option<usize>) -> Result<Self> {
        // Models that must fill in every field put a zero there.
        match max_bytes.filter(|count| *count > 0) {
            Some(count) if !(MAX_CHAR_BYTES..=MAX_BODY_BYTES).contains(&count) => {
                Err(Error::invalid(
                    format!("maxBytes is {count}; it takes {MAX_CHAR_BYTES} to {MAX_BODY_BYTES}."),
                    "Read a longer answer in pieces, by offset.",
                ))
            }
            max_bytes => Ok(Self { offset, max_bytes }),
        }
    }

    /// Whether the call has an offset, and so asks for an answer that is already stored.
    pub(super) fn reads_on(self) -> bool {
        self.offset.is_some()
    }

    /// Whether it needs such an answer. An offset of zero may only be a field that a model filled in.
    pub(super) fn needs_kept(self) -> bool {
        self.offset.is_some_and(|offset| offset > 0)
    }

    pub(super) fn without_offset(self) -> Self {
        Self { offset: None, ..self }
    }

    pub(super) fn is_for_model(self) -> bool {
        self.max_bytes.is_none()
    }
}

impl Fetched {
    /// Adds all of an answer, if that fits, and says whether it did.
    pub(super) fn add_whole(&mut self, answer: &FetchResponse, portion: Portion) -> bool {
        let binary = answer.body_base64.as_ref().and_then(|it| BASE64_STANDARD.decode(it).ok());
        let size = binary.as_ref().map_or(answer.body.len(), Vec::len);
        if portion.max_bytes.is_some_and(|max| size > max) {
            return false;
        }
        let (mut shown, is_for_model) = (answer.clone(), portion.is_for_model());
        let image = binary.as_ref().filter(|_| is_for_model && is_intact(answer));
        if let Some(media_type) = image.and_then(|bytes| media::showable(bytes, size)) {
            self.image = shown.body_base64.take().map(|base64| Image { base64, media_type });
            self.add_note(AS_IMAGE);
        } else if binary.is_some() {
            self.add_note(AS_BYTES);
        }
        self.answer = Some(shown);
        if is_for_model && self.payment.is_some() && requirements_in(answer).is_ok() {
            self.omit_header(x402::REQUIRED_HEADER);
        }
        let fits = !is_for_model || json_bytes(&*self) <= RESULT_BYTES;
        if !fits {
            *self = Self { payment: self.payment.take(), ..Self::default() };
        }
        fits
    }

    /// Adds as much of a kept answer as is asked for and fits. It blocks.
    pub(super) fn with_kept(
        mut self,
        (head, body): (FetchResponse, Body),
        kept_until: Option<i64>,
        portion: Portion,
    ) -> Result<Self> {
        let offset = portion.offset.unwrap_or(0);
        self.extent = Some(Extent {
            size: body.size,
            content_type: body.content_type.clone(),
            sha256: body.sha256.clone(),
            file: body.file().map(|path| path.display().to_string()),
            kept_until,
            offset,
            next_offset: None,
            headers_offset: None,
        });
        if offset >= HEADERS_OFFSET {
            return self.with_headers_text(head, offset - HEADERS_OFFSET, portion);
        }
        if offset > body.size {
            return Err(past_the_end(offset, body.size));
        }
        if let Some(cut) = head.incomplete {
            self.add_note(explain(cut, &body));
        }
        let is_overview = portion.is_for_model() && !portion.reads_on();
        if is_overview && !body.is_text && is_intact(&head) {
            let start = body.read(0, MAX_BODY_BYTES)?;
            self.image = media::showable(&start, body.size)
                .map(|media_type| Image { base64: BASE64_STANDARD.encode(start), media_type });
        }
        let described = head.clone();
        let as_text = |bytes: &[u8]| described.as_text(bytes);
        self.answer = Some(head);
        if portion.is_for_model() {
            self.omit_long_headers();
        }
        if self.image.is_some() {
            self.add_note(AS_IMAGE);
            return Ok(self);
        }

        let room = self.room().max(MIN_BODY_BYTES / 2);
        let (start, count, text, base64) = if body.is_text {
            let start = start_of_character(&body, offset)?;
            let bytes = body.read(start, portion.max_bytes.unwrap_or(room))?;
            let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            let text = if portion.is_for_model() { fitting_start(text, room) } else { text };
            (start, text.len(), text.to_owned(), None)
        } else if is_overview && body.file().is_some() {
            self.add_note(
                "It is not UTF-8 text: body is at most a likeness, and pieces come as bodyBase64.",
            );
            let lossy = as_text(&body.read(0, room)?);
            (0, 0, fitting_start(&lossy, room).to_owned(), None)
        } else {
            self.add_note(AS_BYTES);
            let mut bytes = body.read(offset, portion.max_bytes.unwrap_or(room))?;
            if portion.is_for_model() {
                bytes.truncate(fitting_bytes(&bytes, room, as_text));
            }
            let base64 = BASE64_STANDARD.encode(&bytes);
            (offset, bytes.len(), as_text(&bytes), Some(base64))
        };
        if let Some(head) = &mut self.answer {
            (head.body, head.body_base64) = (text, base64);
        }
        if self.mark_piece(start, count, body.size) && body.file().is_some() {
            self.add_note(IN_FILE);
        }
        Ok(self)
    }

    fn with_headers_text(
        mut self,
        mut head: FetchResponse,
        from: usize,
        portion: Portion,
    ) -> Result<Self> {
        let headers = std::mem::take(&mut head.headers).into_iter();
        let text: String = headers.map(|(name, value)| format!("{name}: {value}\n")).collect();
        if from > text.len() {
            return Err(past_the_end(HEADERS_OFFSET + from, text.len()));
        }
        self.answer = Some(head);
        let start = text.floor_char_boundary(from);
        let rest = &text[start..];
        let piece = match portion.max_bytes {
            Some(max) => &rest[..rest.floor_char_boundary(max)],
            None => fitting_start(rest, self.room().max(MIN_BODY_BYTES)),
        };
        self.mark_piece(HEADERS_OFFSET + start, piece.len(), HEADERS_OFFSET + text.len());
        Ok(Self { headers_text: Some(piece.to_owned()), ..self })
    }

    /// Says whether more follows.
    fn mark_piece(&mut self, start: usize, count: usize, end: usize) -> bool {
        let next = Some(start + count).filter(|next| *next < end);
        if let (Some(head), Some(extent)) = (&mut self.answer, &mut self.extent) {
            (extent.offset, extent.next_offset) = (start, next);
            head.truncated |= next.is_some();
        }
        if next.is_some() {
            self.add_note(READ_ON);
        }
        next.is_some()
    }

    fn room(&self) -> usize {
        RESULT_BYTES.saturating_sub(json_bytes(self) + SPARE_BYTES)
    }

    /// Leaves out the longest first, and `location` last, since a redirect is useless without it.
    fn omit_long_headers(&mut self) {
        self.omit_header(x402::REQUIRED_HEADER);
        let headers = self.answer.iter().flat_map(|answer| &answer.headers);
        let size = |header: (&String, &String)| (json!(header).to_string().len(), header.0.clone());
        let mut sizes = Vec::from_iter(headers.map(size));
        sizes.sort_by_key(|(size, name)| (name != "location", *size));
        let mut total: usize =
            sizes.iter().filter(|(_, name)| name != "location").map(|(size, _)| size).sum();
        while (total > HEADER_BYTES || self.room() < MIN_BODY_BYTES)
            && let Some((size, name)) = sizes.pop()
        {
            total = total.saturating_sub(size);
            self.omit_header(&name);
            let extent = self.extent.as_mut();
            if extent.is_some_and(|it| it.headers_offset.replace(HEADERS_OFFSET).is_none()) {
                self.add_note(READ_HEADERS);
            }
        }
    }
}

/// A damaged image would make a model's API refuse the whole conversation.
fn is_intact(answer: &FetchResponse) -> bool {
    !answer.truncated && answer.redacted.is_none()
}

fn explain(cut: Cut, body: &Body) -> &'static str {
    match cut {
        Cut::TooLong if matches!(body.place, Place::Memory(_)) => {
            "The answer is over the limit of 1 MiB, and the rest of it is lost."
        }
        Cut::TooLong => "The answer is over the limit of 100 MiB, and the rest of it is lost.",
        Cut::BrokeOff => "The answer broke off, and the rest of it is lost.",
        Cut::UnknownCoding => {
            "The body is withheld: sovr cannot decode it, and so cannot take the secret out."
        }
        Cut::NotStored => "The disk did not take the answer, and all but its start is lost.",
    }
}

fn past_the_end(offset: usize, size: usize) -> Error {
    Error::invalid(
        format!("The offset is {offset}, and the answer has {size} bytes."),
        "Use the last result's nextOffset.",
    )
}

fn start_of_character(body: &Body, offset: usize) -> Result<usize> {
    if offset == body.size {
        return Ok(offset);
    }
    let from = offset.saturating_sub(MAX_CHAR_BYTES - 1);
    let before = body.read(from, offset - from + 1)?;
    Ok(from + before.iter().rposition(|byte| byte & 0xc0 != 0x80).unwrap_or(0))
}

/// How many of the first bytes fit in `room`, in base64 and as lossy text.
fn fitting_bytes(bytes: &[u8], room: usize, as_text: impl Fn(&[u8]) -> String) -> usize {
    let mut count = bytes.len();
    loop {
        let used = count.div_ceil(3) * 4 + json_bytes(&as_text(&bytes[..count]));
        if used <= room {
            return count;
        }
        count = count * room / used;
    }
}
