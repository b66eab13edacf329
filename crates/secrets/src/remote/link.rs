//! HTTP to the broker. A token goes only to the configured URL: no redirect is followed, and no
//! argument can change which route a request takes.

use std::fmt;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, redirect};
use serde::Serialize;
use serde_json::Value;
use sovr_core::text::{printable, quoted};
use sovr_core::{Error, Result};
use sovr_node::http;
use tokio::sync::OnceCell;
use url::Url;

use super::RemoteReply;

const CONNECT_LIMIT: Duration = Duration::from_secs(8);

/// The broker's base URL. It prints as its origin.
#[derive(Clone)]
pub(super) struct BrokerUrl(Url);

/// The connections to one broker. TLS roots are loaded at the first request.
pub(super) struct Link {
    url: BrokerUrl,
    client: OnceCell<Client>,
}

/// One request, which can be sent again with a new token.
pub(super) struct Call {
    method: Method,
    path: Vec<String>,
    query: Vec<(String, String)>,
    headers: Vec<(&'static str, String)>,
    body: Option<String>,
    limit: Option<Duration>,
}

impl BrokerUrl {
    /// The error says what is wrong without repeating the text.
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or("it is not https:// or http:// followed by a host")?;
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

    pub(super) fn failed(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let cause = printable(&http::root_cause(&error).to_string(), 200);
        if error.is_connect() {
            self.blame(format!("cannot be reached: {cause}"))
        } else {
            self.broke_off(cause)
        }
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

    fn client(&self) -> Result<Client> {
        let mut builder = http::builder_for(&self.0).connect_timeout(CONNECT_LIMIT);
        // A proxy would read the token of a plain request.
        if self.0.scheme() == "http" {
            builder = builder.no_proxy().tls_certs_only([]);
        }
        builder.redirect(redirect::Policy::none()).build().map_err(Error::internal)
    }
}

impl Link {
    pub(super) fn new(url: BrokerUrl) -> Self {
        Self { url, client: OnceCell::new() }
    }

    pub(super) fn url(&self) -> &BrokerUrl {
        &self.url
    }

    pub(super) async fn send(&self, call: &Call, token: Option<&str>) -> Result<RemoteReply> {
        let set_up = || {
            let url = self.url.clone();
            sovr_home::blocking(move || url.client())
        };
        let client = self.client.get_or_try_init(set_up).await?;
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
        let response = request.send().await.map_err(|cause| self.url.failed(cause))?;
        Ok(RemoteReply::new(self.url.clone(), response))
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
    pub(super) fn with_query(self, query: &[(&str, Value)]) -> Self {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let given = query.iter().filter(|(_, value)| !value.is_null());
        Self {
            query: given.map(|(name, value)| ((*name).to_owned(), text(value))).collect(),
            ..self
        }
    }

    pub(super) fn with_headers(self, headers: Vec<(&'static str, String)>) -> Self {
        Self { headers, ..self }
    }

    /// Bounds the time until the reply's last byte.
    pub(super) fn within(self, limit: Duration) -> Self {
        Self { limit: Some(limit), ..self }
    }
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.origin().ascii_serialization())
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
