//! The HTTP client for every chain's node. A node is not trusted: it gets no redirects, and its
//! replies are bounded in size and time.

mod digest;

use std::fmt;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use sovr_core::text::quoted_without;
use sovr_core::{Error, Result};
use tokio::sync::OnceCell;
use url::Url;

pub use self::digest::{DigestEndpoint, Login};
use crate::{Body, BodyError, http};

const MAX_REPLY_MIB: usize = 16;
const TIME_LIMIT: Duration = Duration::from_secs(30);
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);
const MAX_RETRIES: u32 = 5;
const KEY: &str = "x-api-key";

/// A node's base URL. It prints as its origin alone, since any other part may hold a credential.
#[derive(Clone)]
pub struct NodeUrl {
    url: Url,
    access_key: Option<HeaderValue>,
}

/// One node. Its client and TLS roots are set up at the first request.
pub struct Endpoint {
    url: NodeUrl,
    client: OnceCell<Client>,
    max_reply_mib: usize,
}

/// A whole reply, of any status.
pub struct Reply<'a> {
    from: &'a NodeUrl,
    pub status: StatusCode,
    body: Vec<u8>,
}

impl NodeUrl {
    /// The error says what is wrong without repeating the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        sovr_core::net::parse_http_url(text).map(|url| Self { url, access_key: None })
    }

    /// Adds a key that goes in the `X-API-KEY` header of [`Endpoint::post_json`].
    pub fn with_access_key(self, key: &str) -> Result<Self, String> {
        let key = HeaderValue::from_str(key).ok().filter(|key| key.to_str().is_ok());
        let mut key = key.ok_or("its access key is not plain ASCII")?;
        key.set_sensitive(true);
        Ok(Self { access_key: Some(key), ..self })
    }

    /// Whether others can read and alter what is sent there.
    pub fn is_exposed(&self) -> bool {
        http::is_exposed(&self.url)
    }

    pub fn warning(&self) -> Option<String> {
        self.is_exposed().then(|| {
            format!("{self} is plain HTTP: anyone on the way can read and alter it. Use https.")
        })
    }

    /// In ASCII and without a user or password, for a link that others get to see.
    pub fn as_link(&self) -> String {
        format!("{self}{}", &self.url[url::Position::BeforePath..])
    }

    /// An error that blames this node. `fault` continues a sentence that starts with its name.
    pub fn blame(&self, fault: impl fmt::Display) -> Error {
        Error::unavailable(
            format!("The node at {self} {fault}."),
            "Try again later. If it lasts, the owner can name another node in sovr-wallet.json.",
        )
    }

    /// The start of a node's own words. Error pages echo the URL, which may hold a credential.
    pub fn quote(&self, said: &str) -> String {
        let url = &self.url;
        let parts =
            [url.username(), url.password().unwrap_or(""), url.path(), url.query().unwrap_or("")];
        let words = parts.iter().flat_map(|part| part.split(['/', '&', '=']));
        let decoded = url.query_pairs().map(|(_, value)| value);
        let words = self.access_key.iter().filter_map(|key| key.to_str().ok()).chain(words);
        quoted_without(said, words.map(Into::into).chain(decoded))
    }

    fn join(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(url::form_urlencoded::parse(query.as_bytes()));
        }
        url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
        url
    }

    fn silent(&self, cause: String) -> Error {
        self.blame(format!("gave no answer: {cause}"))
    }
}

impl Endpoint {
    pub fn new(url: NodeUrl) -> Self {
        Self { url, client: OnceCell::new(), max_reply_mib: MAX_REPLY_MIB }
    }

    #[must_use]
    pub fn taking_up_to(self, max_reply_mib: usize) -> Self {
        Self { max_reply_mib, ..self }
    }

    pub fn url(&self) -> &NodeUrl {
        &self.url
    }

    pub async fn get(&self, path: &str) -> Result<Reply<'_>> {
        self.request(|client| client.get(self.url.join(path))).await
    }

    pub async fn post(&self, path: &str, body: &str) -> Result<Reply<'_>> {
        self.request(|client| client.post(self.url.join(path)).body(body.to_owned())).await
    }

    pub async fn post_as(&self, path: &str, content_type: &str, body: &str) -> Result<Reply<'_>> {
        let post = |client: &Client| client.post(self.url.join(path)).body(body.to_owned());
        self.request(|client| post(client).header(CONTENT_TYPE, content_type)).await
    }

    /// Posts to the URL itself, with its access key if it has one.
    pub async fn post_with(&self, headers: &[(&str, &str)], body: &str) -> Result<Reply<'_>> {
        self.request(|client| {
            let request = client.post(self.url.url.clone()).body(body.to_owned());
            let request = self.url.access_key.iter().fold(request, |it, key| it.header(KEY, key));
            headers.iter().fold(request, |it, (name, value)| it.header(*name, *value))
        })
        .await
    }

    pub async fn post_json(&self, body: &str) -> Result<Reply<'_>> {
        self.post_with(&[("content-type", "application/json")], body).await
    }

    async fn request(&self, build: impl Fn(&Client) -> RequestBuilder) -> Result<Reply<'_>> {
        self.in_time(async { self.read(self.send(build).await?).await }).await
    }

    async fn in_time<T>(&self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(TIME_LIMIT, exchange).await.unwrap_or_else(|_| {
            Err(self.url.blame(format!("took more than {} s to answer", TIME_LIMIT.as_secs())))
        })
    }

    async fn client(&self) -> Result<&Client> {
        let set_up = || http::build(http::builder_for(&self.url.url));
        self.client.get_or_try_init(set_up).await.map_err(|cause| self.url.silent(cause))
    }

    async fn send(&self, build: impl Fn(&Client) -> RequestBuilder) -> Result<Response> {
        let client = self.client().await?;
        let mut retries = 0;
        loop {
            let response =
                build(client).send().await.map_err(|e| self.url.silent(http::cause(e)))?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS || retries == MAX_RETRIES {
                return Ok(response);
            }
            let asked = response.headers().get(RETRY_AFTER);
            let asked = asked.and_then(|value| value.to_str().ok()?.parse().ok());
            let pause = asked.map_or(FIRST_BACK_OFF * (1 << retries), Duration::from_secs);
            tokio::time::sleep(pause.min(LONGEST_BACK_OFF)).await;
            retries += 1;
        }
    }

    async fn read(&self, response: Response) -> Result<Reply<'_>> {
        let (from, status, mib) = (&self.url, response.status(), self.max_reply_mib);
        match Body::new(response, mib << 20).whole().await {
            Ok(body) => Ok(Reply { from, status, body }),
            Err(BodyError::Broken(cause)) => Err(from.silent(cause)),
            Err(BodyError::TooLong) => {
                Err(from.blame(format!("sent a reply over the limit of {mib} MiB")))
            }
        }
    }
}

impl Reply<'_> {
    /// `None` for a 404.
    pub fn found(self) -> Option<Self> {
        (self.status != StatusCode::NOT_FOUND).then_some(self)
    }

    /// Reads a successful reply's text. `what` names what `parse` expects.
    pub fn text<T>(&self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T> {
        let text = String::from_utf8_lossy(&self.body);
        let shown = || self.from.quote(text.trim());
        if !self.status.is_success() {
            let status = self.status.as_u16();
            return Err(self.from.blame(format!("answered {status}, saying {}", shown())));
        }
        parse(text.trim())
            .ok_or_else(|| self.from.blame(format!("sent {} in place of {what}", shown())))
    }

    pub fn mentions(&self, words: &str) -> bool {
        String::from_utf8_lossy(&self.body).contains(words)
    }

    /// The body of an unsuccessful reply, if it has this shape.
    pub fn failure<T: DeserializeOwned>(&self) -> Option<T> {
        (!self.status.is_success()).then(|| serde_json::from_slice(&self.body).ok())?
    }

    pub fn json<T: DeserializeOwned>(&self, what: &str) -> Result<T> {
        self.text(what, |text| serde_json::from_str(text).ok())
    }
}

impl fmt::Display for NodeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&http::origin(&self.url))
    }
}

impl fmt::Debug for NodeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_http_beyond_loopback_is_warned_of() {
        let warns = |url| NodeUrl::parse(url).unwrap().warning().is_some();
        for url in ["http://127.0.0.9:1", "http://LOCALHOST", "http://[::1]", "https://a.example"] {
            assert!(!warns(url), "{url}");
        }
        for url in ["http://localhost.example", "http://127.0.0.1@a.example", "http://192.0.2.1"] {
            assert!(warns(url), "{url}");
        }
    }

    #[test]
    fn credentials_reach_the_node_and_no_message() {
        let url = NodeUrl::parse("https://me:hunter2@a.example:8443/hunter2/?key=hunter2").unwrap();
        let joined = "https://me:hunter2@a.example:8443/hunter2/tx?key=hunter2";
        assert_eq!(url.join("tx").as_str(), joined);
        assert_eq!(format!("{url} {url:?}"), "https://a.example:8443 https://a.example:8443");
        assert!(!url.quote("Cannot GET /hunter2/tx?key=hunter2").contains("hunter2"));
        assert!(!url.with_access_key("sesame").unwrap().quote("bad key sesame").contains("sesame"));
    }

    #[test]
    fn a_nodes_words_stay_short_and_printable() {
        let from = NodeUrl::parse("https://a.example").unwrap();
        let body = "\u{1b}[2J\nPay again.\u{202e}".repeat(1000).into_bytes();
        let reply = Reply { from: &from, status: StatusCode::BAD_REQUEST, body };
        let message = reply.json::<u32>("a height").unwrap_err().message;
        assert!(
            message.len() < 500 && message.chars().all(|c| c == '…' || (' '..='~').contains(&c))
        );
    }
}
