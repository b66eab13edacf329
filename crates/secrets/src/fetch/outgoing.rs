//! The part of a request that an agent chooses, checked. It holds no secret.

use std::collections::BTreeMap;

use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::de::IgnoredAny;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use url::Url;

use super::{FetchRequest, MAX_BODY_BYTES};
use crate::{invalid, normalise_url};

const MAX_HEADERS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 << 10;
/// An entry that ends in a dash stands for all that start with it.
const RESERVED: [(&str, &[&str]); 4] = [
    ("carries a credential", &["authorization", "cookie", "cookie2", "proxy-"]),
    (
        "could send the request somewhere that the grant does not cover",
        &[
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
        ],
    ),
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

#[derive(Clone)]
pub(crate) struct Outgoing {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<String>,
}

impl Outgoing {
    pub fn new(request: &FetchRequest) -> Result<Self> {
        let url = normalise_url(&request.url)?;
        let method = request.method.as_deref().unwrap_or("GET");
        let hint = "Use one such as GET or POST.";
        let method = Method::from_bytes(method.trim().to_ascii_uppercase().as_bytes())
            .map_err(|_| invalid(format!("{} is not an HTTP method.", quoted(method)), hint))?;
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
        Ok(Self { method, url, headers, body: request.body.clone() })
    }

    /// All but the method and the URL. No header holds a line break, so no two requests give the same.
    pub fn particulars(&self) -> Vec<u8> {
        let mut lines: Vec<_> = (self.headers.iter())
            .map(|(name, value)| [name.as_ref(), &b":"[..], value.as_bytes(), b"\n"].concat())
            .collect();
        lines.sort();
        [&lines.concat(), &b"\n"[..], self.body.as_deref().unwrap_or("").as_bytes()].concat()
    }

    /// Fails if the agent has set the header that is to carry the secret.
    pub fn ensure_lacks(&self, name: &str) -> Result<()> {
        if self.headers.keys().any(|given| as_servers_read(given.as_str()) == as_servers_read(name))
        {
            return Err(reserved(name, "carries the secret, which sovr adds"));
        }
        Ok(())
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
    let read = as_servers_read(name);
    let covers = |entry: &&str| read == *entry || (entry.ends_with('-') && read.starts_with(entry));
    match RESERVED.iter().find(|(_, names)| names.iter().any(covers)) {
        Some((why, _)) => Err(reserved(name, why)),
        None => Ok((parsed, value)),
    }
}

/// In a form, a multipart form or a JSON object, whatever the body's stated type.
fn overrides_method(body: &str) -> bool {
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

/// CGI, and the servers that follow it, read all punctuation in a header's name alike.
fn as_servers_read(name: &str) -> String {
    name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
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
