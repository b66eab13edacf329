//! Where a secret may be sent, and how it is attached.

mod position;
mod spec;
mod template;
#[cfg(test)]
mod tests;

use std::fmt;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use sovr_core::{Result, url_prefix};
use url::Url;

pub(crate) use self::position::{AUTHORIZATION, AwsSigning, ClientCredentials, Position};
pub(crate) use self::spec::Subject;
pub use self::spec::UrlSpec;
pub(crate) use self::template::{Template, ValueRef};
use crate::invalid;
use sovr_scrub::RouteKind;

/// `{}`, as a URL's path spells it.
pub(crate) const PATH_GAP: &str = "%7B%7D";
const WHOLE_URL: &str = "Give a whole URL, such as https://api.example.com/v1/items.";
/// `TRACE` echoes the request, and `CONNECT` opens a tunnel.
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
/// Stands for the method of a request that opens one.
pub(crate) const WEBSOCKET: &str = "WEBSOCKET";
const GIT_ROUTES: [&str; 3] = ["/info/refs", "/git-upload-pack", "/git-receive-pack"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct UrlRule {
    prefix: Url,
    methods: Vec<String>,
    positions: Vec<Position>,
    /// Whether the proxy passes on replies that cannot be scrubbed.
    archives: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Stored {
    Current { prefix: Url, methods: Vec<String>, positions: Vec<Position>, archives: bool },
    Version1 { prefix: Url, methods: Vec<String>, header_name: String, header_value: String },
}

pub fn normalise_url(text: &str) -> Result<Url> {
    url_prefix::normalise(text).map_err(|why| invalid(format!("The URL {why}."), WHOLE_URL))
}

/// A path's segments as the most forgiving server reads them. `None` if it could lead anywhere.
fn loose_segments(path: &str) -> Option<Vec<String>> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let decoded = decode(&decode(path));
    // Where a `;parameter` ends depends on whether the server decodes first.
    if decode(&decoded) != decoded || (decoded.contains(';') && decoded != path) {
        return None;
    }
    let segments: Vec<_> = (decoded.split(['/', '\\']))
        .filter_map(|segment| segment.split([';', '\0', '?', '#']).next().map(str::trim))
        .filter(|segment| !matches!(*segment, "" | "."))
        .map(str::to_lowercase)
        .collect();
    (!segments.iter().any(|segment| segment.starts_with(".."))).then_some(segments)
}

/// Several web frameworks let `_method` in the query replace the request's method.
fn overrides_method(url: &Url) -> bool {
    url.query_pairs().any(|(name, _)| name.eq_ignore_ascii_case("_method"))
}

/// Whether it is one of those with which git fetches and pushes.
pub(crate) fn is_git_route(url: &Url) -> bool {
    GIT_ROUTES.iter().any(|route| url.path().ends_with(route))
        || url.path().contains(".git/info/lfs/")
}

impl UrlRule {
    pub fn prefix(&self) -> &Url {
        &self.prefix
    }

    /// Whether others can read what is sent.
    pub fn is_exposed(&self) -> bool {
        self.urls().any(sovr_net::http::is_exposed)
    }

    /// Such as "the header X-Api-Key".
    pub fn sent_as(&self) -> String {
        Vec::from_iter(self.positions.iter().map(Position::to_string)).join(" and ")
    }

    /// Only those that both have. `None` if there are none.
    pub fn with_methods_of(mut self, other: &Self) -> Option<Self> {
        self.methods.retain(|method| other.has_method(method));
        (!self.methods.is_empty()).then_some(self)
    }

    /// Whether it sends the granted value and no other.
    pub fn needs_one_value(&self) -> bool {
        self.values().all(|value| *value == ValueRef::Own)
    }

    /// S3 cannot echo a key that was never sent, and its clients download in ranges.
    pub fn passes_archives(&self) -> bool {
        self.archives || self.aws().is_some_and(AwsSigning::is_s3)
    }

    /// How new tokens are looked for in a reply, where `usual` is what the request alone suggests.
    pub(crate) fn tokens_in_reply(&self, usual: Option<RouteKind>) -> Option<RouteKind> {
        match self.aws().map(|signing| signing.service.as_str()) {
            Some("s3") => None,
            Some("iam" | "cognito-identity" | "s3express") => Some(RouteKind::Token),
            _ => usual,
        }
    }

    pub(crate) fn positions(&self) -> &[Position] {
        &self.positions
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &ValueRef> {
        self.positions.iter().flat_map(Position::values)
    }

    /// Whether it only goes before a secret, as a user's name does.
    pub(crate) fn is_id(&self, value: &ValueRef) -> bool {
        let is_id = |position: &Position| match position {
            Position::Basic(pair) => pair.values().last() != Some(value),
            Position::OAuth(client) => client.secret != *value,
            _ => !position.values().contains(&value),
        };
        self.positions.iter().all(is_id)
    }

    pub(crate) fn aws(&self) -> Option<&AwsSigning> {
        self.positions
            .iter()
            .find_map(|it| if let Position::SigV4(it) = it { Some(it) } else { None })
    }

    pub(crate) fn oauth(&self) -> Option<&ClientCredentials> {
        self.positions
            .iter()
            .find_map(|it| if let Position::OAuth(it) = it { Some(it) } else { None })
    }

    /// The prefix, and any token URL.
    pub(crate) fn urls(&self) -> impl Iterator<Item = &Url> {
        [&self.prefix].into_iter().chain(self.oauth().map(|client| &client.token_url))
    }

    /// The value that git may give as its password. It knows no other way to send one.
    pub(crate) fn git_password(&self) -> Option<&ValueRef> {
        match &self.positions[..] {
            [only @ (Position::Header { .. } | Position::Basic(_))] => only.values().pop(),
            _ => None,
        }
    }

    /// The same repository under git's other name for it.
    pub(crate) fn git_prefix(&self) -> Url {
        let (mut prefix, path) = (self.prefix.clone(), self.prefix.path().trim_end_matches('/'));
        if !path.is_empty() && !path.ends_with(".git") {
            prefix.set_path(&format!("{path}.git"));
        }
        prefix
    }

    pub(crate) fn limits_methods(&self) -> bool {
        self.methods.len() < METHODS.len()
    }

    /// Whether the two differ at most in what they pass on.
    pub(crate) fn is_same_use(&self, other: &Self) -> bool {
        Self { archives: other.archives, ..self.clone() } == *other
    }

    /// Whether [`Self::admits`] would, whatever the method.
    pub(crate) fn covers(&self, url: &Url) -> Result<(), &'static str> {
        url_prefix::covers(&self.prefix, url).or_else(|why| match is_git_route(url) {
            true => url_prefix::covers(&self.git_prefix(), url).map_err(|_| why),
            false => Err(why),
        })
    }

    /// The error ends a sentence about the grant.
    pub fn admits(&self, method: &str, url: &Url) -> Result<(), String> {
        self.covers(url)?;
        if method == WEBSOCKET && !self.has_method("POST") {
            return Err(
                "does not cover POST, which a WebSocket needs, since it can write".to_owned()
            );
        }
        if method != WEBSOCKET && !self.has_method(method) {
            return Err("does not cover that method".to_owned());
        }
        if overrides_method(url) && self.limits_methods() {
            return Err("does not cover a method that is set in the query".to_owned());
        }
        Ok(())
    }

    /// Whether some server could read the request as one that this rule covers. It errs towards
    /// yes, so use it only to require an approval, never to allow a request.
    pub fn loosely_matches(&self, method: &str, url: &Url) -> bool {
        let by_method = self.has_method(method)
            || (matches!(method, "HEAD" | WEBSOCKET) && self.has_method("GET"))
            || (method == WEBSOCKET && self.has_method("POST"))
            || overrides_method(url);
        by_method && self.loosely_covers(url)
    }

    /// As [`Self::loosely_matches`], whatever the method.
    pub(crate) fn loosely_covers(&self, url: &Url) -> bool {
        let by_path = match (loose_segments(self.prefix.path()), loose_segments(url.path())) {
            (Some(base), Some(path)) => {
                // `/users.json` is often `/users` in another format.
                let is_same = |(base, segment): (&String, &String)| {
                    let suffix = segment.strip_prefix(base.as_str());
                    suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('.'))
                };
                base.len() <= path.len() && base.iter().zip(&path).all(is_same)
            }
            _ => true,
        };
        url.origin() == self.prefix.origin() && by_path
    }

    fn has_method(&self, method: &str) -> bool {
        self.methods.iter().any(|granted| granted == method)
    }
}

impl fmt::Display for UrlRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = self.prefix.as_str().replace(PATH_GAP, "{}");
        match self.limits_methods() {
            false => write!(f, "{prefix} with any method"),
            true => write!(f, "{prefix} with {}", self.methods.join(", ")),
        }
    }
}

impl From<Stored> for UrlRule {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Current { prefix, methods, positions, archives } => {
                Self { prefix, methods, positions, archives }
            }
            Stored::Version1 { prefix, methods, header_name: name, header_value: value } => {
                let around = |text: &str| {
                    let (before, after) = text.split_once("{}").unwrap_or((text, ""));
                    Template::around(before, &ValueRef::Own, after)
                };
                let position = match spec::basic_pair(&name, &value) {
                    Some(pair) => Position::Basic(around(pair)),
                    None => Position::Header { value: around(&value), name },
                };
                Self { prefix, methods, positions: vec![position], archives: false }
            }
        }
    }
}
