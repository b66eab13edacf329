//! Puts a secret into a request, in the positions that its grant names. `sovr_fetch`, the broker and
//! the proxy all come here.

mod oauth;
mod sigv4;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Method;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sovr_core::{Error, Result};
use sovr_keys::Zeroizing;
use sovr_net::upstream::Network;
use url::{Url, form_urlencoded};

pub(crate) use self::oauth::{Bearer, Tokens};
pub(crate) use self::sigv4::{PAYLOAD_HASH, check_aws_request};
use crate::url_rule::{AUTHORIZATION, PATH_GAP, Position, ValueRef};
use crate::{Access, Grant, invalid};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Keys that go into paths have colons and slashes of their own.
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b':').remove(b'/');

/// All of a request but its body.
#[derive(Clone)]
pub(crate) struct Head {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
}

/// One position of one grant, with the access that holds its values.
pub(crate) struct Credential<'a> {
    pub access: &'a Access,
    pub grant: &'a Grant,
    pub position: &'a Position,
}

impl Head {
    /// `body` is `None` if it streams. It gives the OAuth token that it has added, if any.
    pub async fn attach(
        &mut self,
        mut credentials: Vec<Credential<'_>>,
        body: Option<&[u8]>,
        network: &Network,
    ) -> Result<Option<Bearer>> {
        // A signature covers what the others add.
        credentials.sort_by_key(|it| matches!(it.position, Position::SigV4(_)));
        let mut bearer = None;
        for Credential { access, grant, position } in credentials {
            let text_of = |value: &ValueRef| access.text_of(grant, value);
            match position {
                Position::Header { name, value } => self.set(name, &value.render(text_of)?)?,
                Position::Query { name, value } => {
                    self.set_parameter(name, &value.render(text_of)?)
                }
                Position::Path => {
                    let encoded =
                        utf8_percent_encode(text_of(&ValueRef::Own)?, IN_PATH).to_string();
                    self.url.set_path(&self.url.path().replacen(PATH_GAP, &encoded, 1));
                }
                Position::Basic(pair) => self.set(AUTHORIZATION, &basic(&pair.render(text_of)?))?,
                Position::OAuth(client) => {
                    let token = Tokens::get(access, grant, client, network).await?;
                    self.set(AUTHORIZATION, &Zeroizing::new(format!("Bearer {}", token.text())))?;
                    bearer = Some(token);
                }
                Position::SigV4(signing) => sigv4::sign(self, body, signing, text_of)?,
            }
        }
        Ok(bearer)
    }

    /// The chosen headers and the body, to which an approval is bound. No header holds a line break,
    /// so no two requests give the same.
    pub fn particulars(&self, is_chosen: impl Fn(&str) -> bool, body: &[u8]) -> Vec<u8> {
        let chosen = self.headers.iter().filter(|(name, _)| is_chosen(name.as_str()));
        let line = |(name, value): (&HeaderName, &HeaderValue)| {
            [name.as_ref(), &b":"[..], value.as_bytes(), b"\n"].concat()
        };
        let mut lines = Vec::from_iter(chosen.map(line));
        lines.sort();
        [&lines.concat(), &b"\n"[..], body].concat()
    }

    /// Whether the caller has put something of its own there.
    pub fn has_filled(&self, position: &Position) -> bool {
        if let Position::Query { name, .. } = position {
            return self
                .url
                .query_pairs()
                .any(|(it, value)| it == *name && !matches!(&*value, "" | "{}"));
        }
        let is_given = |name| self.headers.keys().any(|it| as_servers_read(it.as_str()) == name);
        position.header().map(as_servers_read).is_some_and(is_given)
    }

    fn set(&mut self, name: &str, text: &str) -> Result<()> {
        let mut value = HeaderValue::from_str(text).map_err(|_| uncarriable())?;
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name).map_err(Error::internal)?, value);
        Ok(())
    }

    /// The rest of the query keeps its spelling.
    fn set_parameter(&mut self, name: &str, value: &str) {
        let ours = Zeroizing::new(format!("{name}={}", utf8_percent_encode(value, IN_QUERY)));
        let is_it = |pair: &str| form_urlencoded::parse(pair.as_bytes()).any(|(it, _)| it == name);
        let query = self.url.query().filter(|query| !query.is_empty());
        let mut pairs = Vec::from_iter(query.into_iter().flat_map(|query| query.split('&')));
        let at = pairs.iter().position(|pair| is_it(pair)).unwrap_or(pairs.len());
        pairs.retain(|pair| !is_it(pair));
        pairs.insert(at, &ours);
        let query = Zeroizing::new(pairs.join("&"));
        self.url.set_query(Some(&query));
    }
}

/// CGI, and the servers that follow it, read all punctuation in a header's name alike.
pub(crate) fn as_servers_read(name: &str) -> String {
    name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

pub(crate) fn uncarriable() -> Error {
    invalid(
        "The secret has a line break or a control character, which no request can carry.",
        "The owner can store it again without.",
    )
}

/// Without a colon it is no pair, but a value that was stored as it is to be sent.
fn basic(pair: &str) -> Zeroizing<String> {
    let mut header = Zeroizing::new("Basic ".to_owned());
    match pair.contains(':') {
        true => BASE64_STANDARD.encode_string(pair, &mut header),
        false => header.push_str(pair),
    }
    header
}
