//! The part of a request that an agent chooses, checked. It holds no secret.

use std::collections::BTreeMap;

use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use serde::de::IgnoredAny;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use super::{FetchRequest, MAX_BODY_BYTES};
use crate::credential::{Head, as_servers_read};
use crate::url_rule::{Position, WEBSOCKET};
use crate::{invalid, normalise_url};

const MAX_HEADERS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 << 10;
pub(crate) const DIVERTING_HEADERS: [&str; 10] = [
    "host",
    "forwarded",
    "destination",
    "x-host",
    "x-forwarded-",
    "x-original-",
    "x-rewrite-",
    "x-envoy-",
    "x-http-",
    "x-method-override",
];
const RESERVED: [(&str, &[&str]); 4] = [
    ("carries a credential", &["authorization", "cookie", "cookie2", "proxy-"]),
    ("could send the request somewhere that the grant does not cover", &DIVERTING_HEADERS),
    (
        "could split or recode the answer, and so hide a secret in it",
        &["range", "if-range", "request-range", "accept-encoding", "accept-charset", "a-im"],
    ),
    (
        "belongs to the connection",
        &[
            "connection",
            "keep-alive",
            "content-length",
            "transfer-encoding",
            "te",
            "trailer",
            "upgrade",
            "expect",
            "http2-settings",
        ],
    ),
];

pub(crate) struct Outgoing {
    pub head: Head,
    pub body: Option<String>,
}

impl Outgoing {
    pub fn new(request: &FetchRequest) -> Result<Self> {
        let url = normalise_url(&request.url)?;
        let method = request.method.as_deref().unwrap_or("GET");
        let hint = "Use one such as GET or POST.";
        let method = Method::from_bytes(method.trim().to_ascii_uppercase().as_bytes())
            .ok()
            .filter(|method| method != WEBSOCKET)
            .ok_or_else(|| invalid(format!("{} is not an HTTP method.", quoted(method)), hint))?;
        let given = || request.headers.iter().flatten();
        let header_bytes = given().map(|(name, value)| name.len() + value.len()).sum();
        for (what, size, limit) in [
            ("headers", given().count(), MAX_HEADERS),
            ("bytes of headers", header_bytes, MAX_HEADER_BYTES),
            ("bytes of body", request.body.as_ref().map_or(0, String::len), MAX_BODY_BYTES),
        ] {
            if size > limit {
                let message = format!("The request has {size} {what}; the limit is {limit}.");
                return Err(invalid(message, "Send less."));
            }
        }
        if method == Method::POST && request.body.as_deref().is_some_and(overrides_method) {
            return Err(invalid(
                "The body has a field _method, which a server could take for the real method.",
                "Leave it out, and give that method as method.",
            ));
        }
        let headers = given().map(|(name, value)| header(name, value)).collect::<Result<_>>()?;
        Ok(Self { head: Head { method, url, headers }, body: request.body.clone() })
    }

    /// A body of JSON that has no type is given one.
    pub fn head_to_send(&self) -> Head {
        let (mut head, body) = (self.head.clone(), self.body.as_deref().unwrap_or_default());
        let is_json = || {
            body.trim_start().starts_with(['{', '['])
                && serde_json::from_str::<IgnoredAny>(body).is_ok()
        };
        if !head.headers.contains_key(CONTENT_TYPE) && is_json() {
            head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        head
    }

    pub fn particulars(&self) -> Vec<u8> {
        self.head.particulars(|_| true, self.body.as_deref().unwrap_or("").as_bytes())
    }

    /// Fails if the agent has set what is to carry the secret.
    pub fn ensure_lacks(&self, position: &Position) -> Result<()> {
        match position.header() {
            _ if !self.head.has_filled(position) || position.values().is_empty() => Ok(()),
            Some(name) => Err(reserved(name, "carries the secret, which sovr adds")),
            None => Err(invalid(format!("sovr puts the secret in {position}."), "Leave that out.")),
        }
    }
}

fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let (Ok(parsed), Ok(value)) =
        (HeaderName::try_from(name), HeaderValue::from_str(value.trim_matches(' ')))
    else {
        return Err(invalid(
            format!("The header {} has a malformed name or value.", quoted(name)),
            "A name has no space or colon, and a value no line break.",
        ));
    };
    match RESERVED.iter().find(|(_, names)| is_among(names, name)) {
        Some((why, _)) => Err(reserved(name, why)),
        None => Ok((parsed, value)),
    }
}

/// In a form, a multipart form or a JSON object, whatever the body's stated type.
pub(crate) fn overrides_method(body: &str) -> bool {
    let is_it = |name: &str| name.trim().eq_ignore_ascii_case("_method");
    let names_it = |line: &str| {
        let line = line.to_ascii_lowercase().replace('"', "");
        let mut parameters = line.split(';').filter_map(|it| it.trim().strip_prefix("name="));
        line.starts_with("content-disposition:") && parameters.any(is_it)
    };
    match serde_json::from_str::<BTreeMap<String, IgnoredAny>>(body) {
        Ok(object) => object.keys().any(|name| is_it(name)),
        Err(_) => {
            url::form_urlencoded::parse(body.as_bytes()).any(|(name, _)| is_it(&name))
                || body.lines().any(names_it)
        }
    }
}

/// An entry that ends in a dash stands for all that start with it.
pub(crate) fn is_among(names: &[&str], name: &str) -> bool {
    let read = as_servers_read(name);
    names.iter().any(|entry| read == *entry || (entry.ends_with('-') && read.starts_with(entry)))
}

fn reserved(name: &str, why: &str) -> Error {
    invalid(format!("The header {} cannot be set: it {why}.", quoted(name)), "Leave it out.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_that_redirect_split_or_authenticate_are_refused_in_any_spelling() {
        for name in [
            "Host",
            "AUTHORIZATION",
            "Cookie",
            "Range",
            "Accept-Encoding",
            "Transfer-Encoding",
            "X-HTTP-Method-Override",
            "X_HTTP_Method",
            "X-Original-URL",
            "x.forwarded.host",
            "Proxy-Authorization",
            "Host ",
            "a:b",
            "",
        ] {
            assert!(header(name, "x").is_err(), "{name}");
        }
        assert!(header("X-Note", "a\r\nHost: elsewhere").is_err());
        for name in ["Accept", "Content-Type", "If-None-Match", "Idempotency-Key", "X-Team"] {
            assert!(header(name, "x").is_ok(), "{name}");
        }
    }
}
