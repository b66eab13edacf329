//! How much of an answer goes into one result, and in which form.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use sovr_core::result_size::RESULT_BYTES;
use sovr_core::{Error, Result};
use sovr_secrets::{Cut, FetchResponse, MAX_BODY_BYTES};
use sovr_wallet::x402;

use super::goods::Body;
use super::media::{self, Image};
use super::report::{Extent, Fetched};

const HEADER_BYTES: usize = 2500;
/// However long the URL and the `location` are.
const MIN_BODY_BYTES: usize = 1000;
const MAX_CHAR_BYTES: usize = 4;
const AS_IMAGE: &str = "The body is the image that comes with this result.";
const READ_ON: &str = "To read on, repeat this call with offset set to nextOffset, which costs \
    nothing. Any file has all of it, on the machine where sovr runs.";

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
                    "Read a longer purchase in pieces, by offset.",
                ))
            }
            max_bytes => Ok(Self { offset, max_bytes }),
        }
    }

    /// Whether it is for an answer that is already here.
    pub(super) fn reads_on(self) -> bool {
        self.offset.is_some()
    }

    /// Whether it needs such an answer. An offset of zero may only be a field that a model filled in.
    pub fn needs_purchase(self) -> bool {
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
    /// An answer that cost nothing. It is not kept, so all of it comes at once.
    pub fn free(mut answer: FetchResponse, portion: Portion) -> Self {
        let mut fetched = Self::default();
        let binary = answer.body_base64.as_ref().and_then(|it| BASE64_STANDARD.decode(it).ok());
        let bytes = binary.unwrap_or_else(|| answer.body.clone().into_bytes());
        if let Some(start) = portion.max_bytes.filter(|max| *max < bytes.len()) {
            (answer.truncated, answer.incomplete) = (true, Some(Cut::TooLong));
            answer.set_body(&bytes[..start]);
        }
        if portion.is_for_model()
            && is_intact(&answer)
            && let Some(media_type) = media::showable(&bytes, bytes.len())
            && let Some(base64) = answer.body_base64.take()
        {
            fetched.image = Some(Image { base64, media_type });
            fetched.add_note(AS_IMAGE);
        } else if answer.body_base64.is_some() {
            fetched.add_note("The body is not UTF-8 text. bodyBase64 has its exact bytes.");
        }
        Self { answer: Some(answer), ..fetched }
    }

    /// Adds as much of a kept answer as is asked for and fits. It blocks.
    pub(super) fn with_kept(
        mut self,
        (mut head, body): (FetchResponse, Body),
        kept_until: Option<i64>,
        folder: &Path,
        portion: Portion,
    ) -> Result<Self> {
        let offset = portion.offset.unwrap_or(0);
        if offset > body.size {
            return Err(Error::invalid(
                format!("The offset is {offset}, and the answer has {} bytes.", body.size),
                "Use 0, or the last result's nextOffset.",
            ));
        }
        if let Some(cut) = head.incomplete {
            self.add_note(explain(cut));
        }
        let is_overview = portion.is_for_model() && !portion.reads_on();
        if is_overview && !body.is_text && is_intact(&head) {
            let start = body.read(folder, 0, MAX_BODY_BYTES)?;
            self.image = media::showable(&start, body.size)
                .map(|media_type| Image { base64: BASE64_STANDARD.encode(start), media_type });
        }
        let mut extent = Extent {
            size: body.size,
            content_type: body.content_type.clone(),
            sha256: body.sha256.clone(),
            file: body.file(folder).map(|path| path.display().to_string()),
            kept_until,
            offset,
            next_offset: None,
        };
        self.answer = Some(head.clone());
        if portion.is_for_model() {
            self.omit_header(x402::DEMAND_HEADER);
            self.omit_long_headers();
        }
        if self.image.is_some() {
            self.add_note(AS_IMAGE);
            return Ok(Self { extent: Some(extent), ..self });
        }

        let rest = json!([self, extent, READ_ON, "nextOffset: bodyBase64: note:", body.size]);
        let room = RESULT_BYTES.saturating_sub(rest.to_string().len()).max(MIN_BODY_BYTES);
        head = self.answer.take().unwrap_or(head);
        let count = if body.is_text {
            extent.offset = start_of_character(&body, folder, offset)?;
            let bytes = body.read(folder, extent.offset, portion.max_bytes.unwrap_or(room))?;
            let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            head.body = if portion.is_for_model() { fitting(text, room) } else { text }.to_owned();
            head.body.len()
        } else if is_overview {
            let start = FetchResponse::likeness(&body.read(folder, 0, room)?);
            head.body = fitting(&start, room.saturating_sub(100)).to_owned();
            self.add_note(
                "It is not UTF-8 text: body is at most a likeness, and pieces come as bodyBase64.",
            );
            0
        } else {
            let bytes = body.read(folder, offset, portion.max_bytes.unwrap_or(room / 4 * 3))?;
            head.body_base64 = Some(BASE64_STANDARD.encode(&bytes));
            bytes.len()
        };
        extent.next_offset = Some(extent.offset + count).filter(|next| *next < body.size);
        if extent.next_offset.is_some() {
            head.truncated = true;
            self.add_note(READ_ON);
        }
        Ok(Self { answer: Some(head), extent: Some(extent), ..self })
    }

    /// The longest go first. Where a redirect leads is what was bought, and stays.
    fn omit_long_headers(&mut self) {
        let Some(answer) = &self.answer else { return };
        let others = answer.headers.iter().filter(|(name, _)| *name != "location");
        let mut sizes =
            Vec::from_iter(others.map(|it| (json!(it).to_string().len(), it.0.clone())));
        sizes.sort();
        let mut total = 0;
        for (size, name) in sizes {
            total += size;
            if total > HEADER_BYTES {
                self.omit_header(&name);
            }
        }
    }
}

/// A damaged image would make a model's API refuse the whole conversation.
fn is_intact(answer: &FetchResponse) -> bool {
    !answer.truncated && answer.redacted.is_none()
}

fn explain(cut: Cut) -> &'static str {
    match cut {
        Cut::TooLong => "The answer is over the limit of 100 MiB, and the rest of it is lost.",
        Cut::BrokeOff => "The seller's answer broke off, and the rest of it is lost.",
        Cut::UnknownCoding => {
            "The body is withheld: sovr cannot decode it, and so cannot take the secret out."
        }
        Cut::NotStored => "The disk did not take the answer, and all but its start is lost.",
    }
}

fn start_of_character(body: &Body, folder: &Path, offset: usize) -> Result<usize> {
    if offset == body.size {
        return Ok(offset);
    }
    let from = offset.saturating_sub(MAX_CHAR_BYTES - 1);
    let before = body.read(folder, from, offset - from + 1)?;
    Ok(from + before.iter().rposition(|byte| byte & 0xc0 != 0x80).unwrap_or(0))
}

/// The longest start that takes no more than `room` bytes as JSON.
fn fitting(text: &str, room: usize) -> &str {
    let mut used = 0;
    let past = text.char_indices().find(|(_, character)| {
        used += match character {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            ..' ' => 6,
            other => other.len_utf8(),
        };
        used > room
    });
    &text[..past.map_or(text.len(), |(at, _)| at)]
}
