//! The HTTP client for every chain's node. A node is a stranger: it gets no redirects, and its
//! replies are bounded in size and time.

mod digest;
pub mod http;
pub mod prefix;

use std::fmt;
use std::time::Duration;

pub use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, redirect};
use serde::de::DeserializeOwned;
use sovr_core::text::{printable, quoted_up_to};
use sovr_core::{Error, Result};
use tokio::sync::OnceCell;
use url::Url;

pub use self::digest::{DigestEndpoint, Login};

const MAX_REPLY_MIB: usize = 16;
const TIME_LIMIT: Duration = Duration::from_secs(30);
const CONNECT_LIMIT: Duration = Duration::from_secs(8);
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);
const MAX_RETRIES: u32 = 5;
const SHOWN_CHARS: usize = 200;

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
        match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => {
                Ok(Self { url, access_key: None })
            }
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
                Err("it does not start with https:// or http://".to_owned())
            }
            Err(cause) => Err(cause.to_string()),
        }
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
        let decoded = url.query_pairs().map(|(_, value)| value.into_owned());
        let words = self.access_key.iter().filter_map(|key| key.to_str().ok()).chain(words);
        let secrets = words.map(str::to_owned).chain(decoded).filter(|word| word.len() > 3);
        let said = secrets.fold(said.to_owned(), |said, secret| said.replace(&secret, "…"));
        format!("(untrusted) {}", quoted_up_to(&said, SHOWN_CHARS))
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

    fn client(&self) -> Result<Client> {
        let builder = http::builder_for(&self.url)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_LIMIT);
        builder.build().map_err(|cause| self.unreachable(cause))
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let cause = http::root_cause(&error);
        self.blame(format!("gave no answer: {}", printable(&cause.to_string(), SHOWN_CHARS)))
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
        self.request(|client| {
            client
                .post(self.url.join(path))
                .header(CONTENT_TYPE, content_type)
                .body(body.to_owned())
        })
        .await
    }

    /// Posts to the URL itself.
    pub async fn post_json(&self, body: &str) -> Result<Reply<'_>> {
        let NodeUrl { url, access_key } = &self.url;
        self.request(|client| {
            let request = client.post(url.clone()).header(CONTENT_TYPE, "application/json");
            let request = request.body(body.to_owned());
            match access_key {
                Some(key) => request.header("x-api-key", key),
                None => request,
            }
        })
        .await
    }

    /// Posts plain text to the URL itself.
    pub async fn post_text(&self, headers: &[(&str, &str)], text: &str) -> Result<Reply<'_>> {
        self.request(|client| {
            let request = client.post(self.url.url.clone()).body(text.to_owned());
            let request = request.header(CONTENT_TYPE, "text/plain; charset=utf-8");
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))
        })
        .await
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
        let set_up = || {
            let url = self.url.clone();
            sovr_home::blocking(move || url.client())
        };
        self.client.get_or_try_init(set_up).await
    }

    async fn send(&self, build: impl Fn(&Client) -> RequestBuilder) -> Result<Response> {
        let client = self.client().await?;
        let mut retries = 0;
        loop {
            let response =
                build(client).send().await.map_err(|cause| self.url.unreachable(cause))?;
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

    async fn read(&self, mut response: Response) -> Result<Reply<'_>> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|e| self.url.unreachable(e))? {
            if body.len() + chunk.len() > self.max_reply_mib << 20 {
                return Err(self
                    .url
                    .blame(format!("sent a reply over the limit of {} MiB", self.max_reply_mib)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { from: &self.url, status: response.status(), body })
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
        f.pad(&self.url.origin().ascii_serialization())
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
