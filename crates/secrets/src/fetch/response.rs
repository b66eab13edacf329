//! A site's answer, scrubbed.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde::{Deserialize, Serialize};

use crate::Cut;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FetchResponse {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    /// The bytes of a body that is not UTF-8. `body` then has them as text, as far as it can.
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
    /// Always true: a site wrote this.
    pub untrusted: bool,
    /// Whether this is the stored answer to an earlier call with the same key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
}

impl FetchResponse {
    /// As text if it is that, less a last character that was cut in two.
    pub(super) fn set_body(&mut self, bytes: &[u8]) {
        let text = match str::from_utf8(bytes) {
            Err(flaw) if self.truncated && flaw.error_len().is_none() => {
                str::from_utf8(&bytes[..flaw.valid_up_to()])
            }
            read => read,
        };
        (self.body, self.body_base64) = match text {
            Ok(text) if !self.charset().is_some_and(|it| it == UTF_16LE || it == UTF_16BE) => {
                (text.to_owned(), None)
            }
            _ => (self.as_text(bytes), Some(BASE64_STANDARD.encode(bytes))),
        };
    }

    /// Bytes of this body in the character set that it declares, or else with U+FFFD for what is not
    /// UTF-8. Nothing for binary data.
    pub fn as_text(&self, bytes: &[u8]) -> String {
        match self.charset() {
            Some(charset) if charset != UTF_8 => charset.decode(bytes).0.into_owned(),
            _ if bytes.iter().any(|byte| *byte < b'\t') => String::new(),
            _ => String::from_utf8_lossy(bytes).into_owned(),
        }
    }

    fn charset(&self) -> Option<&'static Encoding> {
        let declared = self.headers.get("content-type")?.to_ascii_lowercase();
        let label = declared.split(';').find_map(|it| it.trim().strip_prefix("charset="))?;
        Encoding::for_label_no_replacement(label.trim_matches(['"', '\'']).as_bytes())
    }
}
