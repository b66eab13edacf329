//! HTTP to the broker. A token goes only to the configured URL: no redirect is followed, and no
//! argument can change which route a request takes.

use std::fmt;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, Response};
use serde::Serialize;
use serde_json::Value;
use sovr_core::net::parse_http_url;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_net::http;
use tokio::sync::OnceCell;
use url::Url;

/// The broker's base URL. It prints as its origin.
#[derive(Clone)]
pub(super) struct BrokerUrl(Url);

/// The connections to one broker. TLS roots are loaded at the first request.
pub(super) struct Link {
    pub url: BrokerUrl,
    client: OnceCell<Client>,
}

/// One request, which can be sent again with a new token.
pub(super) struct Call {
    method: Method,
    path: Vec<String>,
    query: Vec<(&'static str, String)>,
    pub headers: Vec<(&'static str, String)>,
    body: Option<String>,
    limit: Option<Duration>,
}

impl BrokerUrl {
    /// The error says what is wrong without repeating the text.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let url = parse_http_url(text);
        let mut url = url.or(Err("it is not https:// or http:// followed by a host"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("it holds a login, and agents authenticate only with their key");
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err("it has a query or a fragment");
        }
        // People paste the address of an endpoint as often as the base.
        let path = url.path().trim_end_matches('/');
        let base =
            path.strip_suffix("/mcp").or(path.strip_suffix("/v1")).unwrap_or(path).to_owned();
        url.set_path(&base);
        Ok(Self(url))
    }

    /// Whether others can read and alter what is sent there.
    pub(super) fn is_exposed(&self) -> bool {
        http::is_exposed(&self.0)
    }

    /// `fault` continues a sentence that starts with the broker's name.
    pub(super) fn blame(&self, fault: impl fmt::Display) -> Error {
        Error::unavailable(
            format!("The broker at {self} {fault}."),
            "Try again later. If it lasts, the owner should check that `sovr serve` runs there.",
        )
    }

    /// For a request that may have arrived, so that a blind retry could act twice.
    pub(super) fn broke_off(&self, cause: impl fmt::Display) -> Error {
        Error::unavailable(
            format!("The broker at {self} gave no whole answer: {cause}."),
            "It may have acted. Check before you repeat the call, and keep its idempotencyKey.",
        )
    }

    fn of(&self, call: &Call) -> Url {
        let mut url = self.0.clone();
        // Every http URL has segments.
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(&call.path);
        }
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&call.query);
        }
        url
    }
}

impl Link {
    pub(super) fn new(url: BrokerUrl) -> Self {
        Self { url, client: OnceCell::new() }
    }

    pub(super) async fn send(&self, call: &Call, token: Option<&str>) -> Result<Response> {
        let set_up = || {
            let builder = http::builder_for(&self.url.0);
            // A proxy would read the token of a plain request.
            let is_plain = self.url.0.scheme() == "http";
            http::build(if is_plain { builder.no_proxy().tls_certs_only([]) } else { builder })
        };
        let client = self.client.get_or_try_init(set_up).await.map_err(Error::internal)?;
        let mut request = client.request(call.method.clone(), self.url.of(call));
        for (name, value) in &call.headers {
            request = request.header(*name, value);
        }
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        if let Some(body) = &call.body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.clone());
        }
        if let Some(limit) = call.limit {
            request = request.timeout(limit);
        }
        request.send().await.map_err(|error| match error.is_connect() {
            true => self.url.blame(format!("cannot be reached: {}", http::cause(error))),
            false => self.url.broke_off(http::cause(error)),
        })
    }
}

impl Call {
    /// Each part of `path` becomes exactly one segment.
    pub(super) fn new(method: Method, path: &[&str]) -> Result<Self> {
        let vanishes =
            |part: &str| matches!(part, "" | "." | "..") || part.contains(char::is_control);
        if let Some(part) = path.iter().find(|part| vanishes(part)) {
            let message = format!("{} is not an id or a label.", quoted(part));
            return Err(Error::invalid(message, "Call list_items for the ids."));
        }
        let path = path.iter().map(|&part| part.to_owned()).collect();
        Ok(Self { method, path, query: Vec::new(), headers: Vec::new(), body: None, limit: None })
    }

    pub(super) fn post(path: &[&str], body: &impl Serialize) -> Result<Self> {
        let body = serde_json::to_string(body).map_err(Error::internal)?;
        Ok(Self { body: Some(body), ..Self::new(Method::POST, path)? })
    }

    /// Leaves out the nulls.
    pub(super) fn with_query(self, query: &[(&'static str, Value)]) -> Self {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let given = query.iter().filter(|(_, value)| !value.is_null());
        Self { query: given.map(|(name, value)| (*name, text(value))).collect(), ..self }
    }

    /// Bounds the time until the reply's last byte.
    pub(super) fn within(self, limit: Duration) -> Self {
        Self { limit: Some(limit), ..self }
    }
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&http::origin(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_one_segment_under_the_base() {
        let call = Call::new(Method::GET, &["v1", "../a\\b?c#%2e"]).unwrap();
        for end in ["", "/", "/v1", "/mcp/"] {
            let url = BrokerUrl::parse(&format!("https://a.example/base{end}")).unwrap();
            assert_eq!(url.of(&call).as_str(), "https://a.example/base/v1/..%2Fa%5Cb%3Fc%23%252e");
        }
        for label in ["", ".", "..", ".\t."] {
            assert!(Call::new(Method::GET, &["v1", label]).is_err(), "{label:?}");
        }
    }

    #[test]
    fn plain_http_is_exposed_unless_it_stays_on_loopback() {
        for (url, exposed) in [
            ("http://localhost:8787", false),
            ("http://[::1]", false),
            ("https://broker.example", false),
            ("http://localhost.example", true),
            ("http://192.0.2.1", true),
        ] {
            assert_eq!(BrokerUrl::parse(url).unwrap().is_exposed(), exposed, "{url}");
        }
    }
}
