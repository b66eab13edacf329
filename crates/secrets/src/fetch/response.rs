//! A site's answer, scrubbed.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{CONTENT_ENCODING, HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

use super::body::{Coding, Pieces, Wire};
use super::{Download, MAX_BODY_BYTES};
use crate::scrub::Copied;
use crate::{Cut, Scrubber};

/// Cookies are credentials too. The rest describe the bytes on the wire, not the body that is shown.
const DROPPED_HEADERS: [&str; 5] =
    ["set-cookie", "set-cookie2", "connection", "keep-alive", "transfer-encoding"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FetchResponse {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// The bytes of a body that is not UTF-8. `body` then has no more than a likeness of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
    pub truncated: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<Cut>,
    /// How many times a secret was taken out of the body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub redacted: Option<usize>,
    /// How many new tokens were kept from the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_withheld: Option<usize>,
    /// Always true: these are a site's words.
    pub untrusted: bool,
    /// Whether this is the stored answer to an earlier call with the same key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
}

impl FetchResponse {
    /// It blocks until the body has ended. That of a download goes to its receiver.
    pub(super) fn read(
        status: u16,
        said: &HeaderMap,
        wire: Wire,
        scrubber: &Scrubber,
        download: Option<Download>,
    ) -> Self {
        let (codings, mut headers) = (Coding::all_in(said), BTreeMap::new());
        let mut in_headers = 0;
        for name in said.keys().filter(|name| !DROPPED_HEADERS.contains(&name.as_str())) {
            let values: Vec<_> = said.get_all(name).iter().map(HeaderValue::as_bytes).collect();
            let (value, tokens) = scrubber.header(name.as_str(), values.join(&b", "[..]));
            in_headers += tokens;
            headers.insert(scrubber.scrub(name), value);
        }
        if codings.is_some() {
            headers.remove(CONTENT_ENCODING.as_str());
        }
        let (codings, mut bytes) = (codings.as_deref(), Vec::new());
        let Copied { redacted, tokens, cut } = match download {
            Some(to) => wire.copy(codings, scrubber, Pieces(to.pieces), Download::MAX_BYTES),
            None => wire.copy(codings, scrubber, &mut bytes, MAX_BODY_BYTES),
        };
        let mut response = Self {
            status,
            headers,
            body: String::new(),
            body_base64: None,
            truncated: cut.is_some(),
            incomplete: cut,
            redacted: (redacted > 0).then_some(redacted),
            tokens_withheld: Some(in_headers + tokens).filter(|count| *count > 0),
            untrusted: true,
            duplicate: false,
        };
        response.set_body(&bytes);
        response
    }

    /// As text if it is that, less a last character that was cut in two.
    fn set_body(&mut self, bytes: &[u8]) {
        let text = match str::from_utf8(bytes) {
            Err(flaw) if self.truncated && flaw.error_len().is_none() => {
                str::from_utf8(&bytes[..flaw.valid_up_to()])
            }
            read => read,
        };
        (self.body, self.body_base64) = match text {
            Ok(text) => (text.to_owned(), None),
            Err(_) => (Self::likeness(bytes), Some(BASE64_STANDARD.encode(bytes))),
        };
    }

    /// Text in another character set, with U+FFFD for what is not UTF-8. Nothing for binary data.
    pub fn likeness(bytes: &[u8]) -> String {
        match bytes.iter().any(|byte| *byte < b'\t') {
            true => String::new(),
            false => String::from_utf8_lossy(bytes).into_owned(),
        }
    }
}
