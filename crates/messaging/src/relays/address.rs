//! A Nostr relay's URL.

use std::fmt;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use sovr_core::text::quoted_without;
use sovr_core::{Error, net};
use sovr_home::hooks;
use url::{Host, Url};

const MAX_URL_BYTES: usize = 512;

/// It prints and compares without its userinfo and query, which may hold a credential.
#[derive(Clone)]
pub(super) struct RelayUrl {
    full: Url,
    shown: String,
}

impl RelayUrl {
    /// The error says what is wrong without repeating the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let full = Url::parse(text).map_err(|cause| format!("is not a URL ({cause})"))?;
        if !matches!(full.scheme(), "ws" | "wss") {
            return Err("does not start with wss://, ws:// or file:///".to_owned());
        }
        let path = if full.path() == "/" { "" } else { full.path() };
        let shown = format!("{}{path}", full.origin().ascii_serialization());
        if shown.len() > MAX_URL_BYTES {
            return Err(format!("is longer than {MAX_URL_BYTES} bytes"));
        }
        Ok(Self { full, shown })
    }

    /// A relay that a card names, with nothing in it that a stranger could use as a credential.
    pub fn from_card(text: &str) -> Option<Self> {
        Self::parse(&Self::parse(text).ok()?.shown).ok()
    }

    /// Whether a card may make us dial this, as far as the URL tells. Dialling checks the rest.
    pub fn looks_public(&self) -> bool {
        self.stands_in_for_public()
            || self.is_tls() && !self.is_loopback() && self.ip().is_none_or(net::is_public)
    }

    /// Lets a test treat a loopback relay as a public one. Never true in a release build.
    pub fn stands_in_for_public(&self) -> bool {
        self.is_loopback() && hooks::setting("SOVR_TEST_LOOPBACK_IS_PUBLIC").is_some()
    }

    pub fn warning(&self) -> Option<String> {
        (!self.is_tls() && !self.is_loopback()).then(|| {
            format!(
                "The relay {self} has no TLS: anyone on the way can see whose mailbox is used, \
                 and drop messages. Use wss."
            )
        })
    }

    pub fn is_tls(&self) -> bool {
        self.full.scheme() == "wss"
    }

    pub fn host_and_port(&self) -> (&str, u16) {
        let host = self.full.host_str().unwrap_or_default().trim_matches(['[', ']']);
        (host, self.full.port_or_known_default().unwrap_or_default())
    }

    /// What the handshake asks for, and its `Authorization` header.
    pub fn request(&self) -> (String, Option<String>) {
        let url = &self.full;
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let decoded: Vec<u8> = percent_decode_str(&login).collect();
        (
            format!("{}{}{query}", url.origin().ascii_serialization(), url.path()),
            (login != ":").then(|| format!("Basic {}", BASE64_STANDARD.encode(decoded))),
        )
    }

    /// An error that blames this relay. `fault` continues a sentence that starts with its name.
    pub fn blame(&self, fault: impl fmt::Display) -> Error {
        Error::unavailable(
            format!("The relay {self} {fault}."),
            "Try again later. If it lasts, the owner can name another relay in SOVR_RELAY_URL.",
        )
    }

    /// The start of a relay's own words, which may echo a credential.
    pub fn quote(&self, said: &str) -> String {
        let url = &self.full;
        let parts = [url.username(), url.password().unwrap_or(""), url.query().unwrap_or("")];
        let words = parts.into_iter().flat_map(|part| part.split(['&', '=']));
        let decoded = words.clone().map(|word| percent_decode_str(word).decode_utf8_lossy());
        quoted_without(said, words.map(Into::into).chain(decoded))
    }

    fn is_loopback(&self) -> bool {
        let name = self.full.domain().unwrap_or_default().trim_end_matches('.');
        name.rsplit('.').next() == Some("localhost")
            || self.ip().is_some_and(|ip| ip.to_canonical().is_loopback())
    }

    fn ip(&self) -> Option<IpAddr> {
        match self.full.host()? {
            Host::Domain(_) => None,
            Host::Ipv4(ip) => Some(ip.into()),
            Host::Ipv6(ip) => Some(ip.into()),
        }
    }
}

impl PartialEq for RelayUrl {
    fn eq(&self, other: &Self) -> bool {
        self.shown == other.shown
    }
}

impl fmt::Display for RelayUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.shown)
    }
}

impl fmt::Debug for RelayUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_reach_the_relay_and_no_message() {
        let url = RelayUrl::parse("wss://me:hunter%32@A.example:443/in?key=hunter2").unwrap();
        let (target, login) = url.request();
        assert_eq!(target, "wss://a.example/in?key=hunter2");
        assert_eq!(login.unwrap(), "Basic bWU6aHVudGVyMg==");
        assert_eq!(format!("{url} {url:?}"), "wss://a.example/in wss://a.example/in");
        assert!(!url.quote("blocked: me:hunter%32 /in?key=hunter2").contains("hunter"));
    }

    #[test]
    fn a_card_can_name_only_tls_on_a_public_host() {
        let allowed = |url| RelayUrl::from_card(url).is_some_and(|url| url.looks_public());
        assert!(allowed("wss://a.example:4848/in") && allowed("wss://[2606:4700::1]"));
        let refused = "ws://a.example https://a.example file:///tmp local wss://localhost. \
            wss://a.localhost wss://2130706433 wss://0x7f.1 wss://[::ffff:10.0.0.1] \
            wss://a.example@192.168.0.1";
        for url in refused.split_whitespace() {
            assert!(!allowed(url), "{url}");
        }
    }
}
