//! What the broker answers, read within limits.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use sovr_net::{Body, BodyError};

use super::link::BrokerUrl;
use crate::{Download, DownloadEvent, FetchResponse, Refusal};

const MAX_MEBIBYTES: usize = 32;
const SHOWN_CHARS: usize = 2000;

/// A reply whose body is still to be read.
pub struct RemoteReply {
    from: BrokerUrl,
    pub(super) status: StatusCode,
    /// Each of its server-sent events, or else the whole body as one.
    texts: BoxStream<'static, Result<Vec<u8>, BodyError>>,
}

impl RemoteReply {
    pub(super) fn new(from: BrokerUrl, response: Response) -> Self {
        let (status, label) = (response.status(), response.headers().get(CONTENT_TYPE));
        let streams = label.is_some_and(|label| label.as_bytes().starts_with(b"text/event-stream"));
        let body = Body::new(response, MAX_MEBIBYTES << 20);
        let texts = if streams { body.events() } else { stream::once(body.whole()).boxed() };
        Self { from, status, texts }
    }

    /// The next JSON-RPC message from `POST /mcp`, which sends one, none or a stream of them.
    pub async fn next_message(&mut self) -> Result<Option<Value>> {
        let text = self.next_text().await?.filter(|_| self.status != StatusCode::ACCEPTED);
        let Some(text) = text else { return Ok(None) };
        let message: Value = serde_json::from_slice(&text).unwrap_or_default();
        match message["jsonrpc"].as_str() {
            Some("2.0") => Ok(Some(message)),
            _ if self.status.is_success() => Err(self.from.broke_off("it is not JSON-RPC")),
            _ => Err(self.refusal(&message)),
        }
    }

    /// For a reply that has ended without the answer to its request.
    pub fn unanswered(&self) -> Error {
        self.from.broke_off("the reply ended early")
    }

    pub(super) async fn json<T: DeserializeOwned>(mut self) -> Result<T> {
        let body = self.next_text().await?.unwrap_or_default();
        self.parse(&body)
    }

    /// `None` if the broker has no such route. A missing item or mount has a code of its own.
    pub(super) async fn json_if_routed<T: DeserializeOwned>(mut self) -> Result<Option<T>> {
        let body = self.next_text().await?.unwrap_or_default();
        if matches!(self.status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
            let said: Value = serde_json::from_slice(&body).unwrap_or_default();
            if said["code"].as_str().is_none_or(|code| code == "NOT_FOUND") {
                return Ok(None);
            }
        }
        self.parse(&body).map(Some)
    }

    /// Passes on the pieces of a download, and gives the answer that follows them.
    pub(super) async fn download(mut self, to: Download) -> Result<FetchResponse> {
        if !self.status.is_success() {
            let message = format!("The broker at {} cannot carry a purchase.", self.from);
            self.json_if_routed::<Value>().await?;
            return Err(Error::unavailable(message, "Its owner should upgrade `sovr serve`."));
        }
        let in_doubt = Error::with_unknown_outcome;
        let from = self.from.clone();
        let malformed = || in_doubt(from.broke_off("it has an unexpected form"));
        while let Some(text) = self.next_text().await.map_err(in_doubt)? {
            match serde_json::from_slice(&text).map_err(|_| malformed())? {
                DownloadEvent::Piece(piece) => {
                    let piece = BASE64_STANDARD.decode(piece).map_err(|_| malformed())?;
                    // A receiver that has had enough knows why, and still needs the answer.
                    to.pieces.send(piece).await.ok();
                }
                DownloadEvent::Answer(answer) => return Ok(answer),
                DownloadEvent::Refusal { status, error } => {
                    let refusal = relayed(status, &error).ok_or_else(malformed)?;
                    let was_sent = error["meta"]["outcome"].is_string();
                    return Err(if was_sent { in_doubt(refusal) } else { refusal });
                }
            }
        }
        Err(in_doubt(self.unanswered()))
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        if !self.status.is_success() {
            return Err(self.refusal(&serde_json::from_slice(body).unwrap_or_default()));
        }
        // serde's complaint would quote the body, which may hold a secret.
        serde_json::from_slice(body).map_err(|_| self.from.broke_off("it has an unexpected form"))
    }

    async fn next_text(&mut self) -> Result<Option<Vec<u8>>> {
        self.texts.try_next().await.map_err(|error| {
            self.from.broke_off(match error {
                BodyError::TooLong => format!("it is over the limit of {MAX_MEBIBYTES} MiB"),
                BodyError::Broken(cause) => cause,
            })
        })
    }

    fn refusal(&self, said: &Value) -> Error {
        let status = self.status.as_u16();
        if self.status.is_redirection() {
            return Error::unavailable(
                format!("The broker at {} redirects ({status}), and is not followed.", self.from),
                "The owner should set the URL to the broker's own address.",
            );
        }
        relayed(status, said)
            .unwrap_or_else(|| self.from.broke_off(format!("its HTTP status is {status}")))
    }
}

/// A broker's error, or one of the problem documents of `sovr serve`, as our own.
fn relayed(status: u16, said: &Value) -> Option<Error> {
    let is_code_char = |c: char| c.is_ascii_alphabetic() || c == '_';
    let name = said["code"].as_str().filter(|n| n.len() <= 64 && n.chars().all(is_code_char))?;
    let text = |field: &str| said[field].as_str().map(|text| printable(text, SHOWN_CHARS));
    let message = text("message").or_else(|| text("detail"))?;
    let hint = text("hint").unwrap_or_else(|| "Tell the broker's owner.".to_owned());
    let mut error = match Code::deserialize(&said["code"]) {
        Ok(code) => Error::new(code, message, hint),
        Err(_) => {
            let code = match status {
                401 | 403 => Code::PolicyDenied,
                404 => Code::NotFound,
                400..500 => Code::InvalidInput,
                _ => Code::Unavailable,
            };
            let name = Value::from(name.to_ascii_uppercase());
            let known = Refusal::deserialize(&name).ok();
            let error = Error::new(code, message, hint).with(crate::refusal::DETAIL, name);
            known.into_iter().fold(error, Error::with_kind)
        }
    };
    if said["meta"].is_object() {
        error = error.with("meta", said["meta"].clone());
    }
    if let Some(id) = said["approvalId"].as_str().or(said["meta"]["approvalId"].as_str()) {
        error = error.with("approvalId", id);
    }
    Some(error)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_keeps_its_code_and_stays_text() {
        let meta = json!({ "itemId": "i" });
        let said = json!({ "code": "PERMISSION_EXPIRED", "message": "a\nb", "meta": meta });
        let error = relayed(403, &said).unwrap();
        assert!(error.is(Refusal::PermissionExpired));
        assert_eq!((error.message.as_str(), &error.details["meta"]), ("a\\nb", &meta));

        let said = json!({ "code": "APPROVAL_REQUIRED", "message": "m", "approvalId": "a1" });
        let error = relayed(403, &said).unwrap();
        assert_eq!(
            (error.code, &error.details["approvalId"]),
            (Code::ApprovalRequired, &json!("a1"))
        );
        assert_eq!(relayed(502, &json!({ "code": "<html>", "message": "m" })), None);
    }
}
