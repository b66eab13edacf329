//! Refuses requests from foreign web pages, by their `Origin`, and DNS rebinding, by the `Host`.

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use sovr_core::Result;

use super::HttpConfig;
use crate::problem::ProblemCode;

const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

impl HttpConfig {
    pub(super) fn check_host(&self, headers: &HeaderMap) -> Result<()> {
        let host = headers.get(header::HOST).and_then(|value| value.to_str().ok());
        if host.and_then(name_of).is_some_and(|name| self.answers_to(&name)) {
            return Ok(());
        }
        let hint = "Dial localhost, or have the owner start it with --allow-host NAME.";
        Err(ProblemCode::Forbidden.error("This server does not answer to that Host.", hint))
    }

    pub(super) fn check_origin(&self, headers: &HeaderMap, keys_are_on: bool) -> Result<()> {
        let mut origins = headers.get_all(header::ORIGIN).iter();
        if origins.all(|origin| origin.to_str().is_ok_and(|text| self.admits(text, keys_are_on))) {
            return Ok(());
        }
        let hint = "A page from elsewhere needs API keys on, and a place in --allow-origin if set.";
        Err(ProblemCode::Forbidden.error("Requests from that Origin are refused.", hint))
    }

    fn answers_to(&self, name: &str) -> bool {
        // A public address always has keys on, and has names that only the operator knows.
        let any_name = !self.listen.ip().is_loopback() && self.hosts.is_empty();
        any_name
            || LOOPBACK_NAMES.contains(&name)
            || name.trim_matches(['[', ']']).parse() == Ok(self.listen.ip())
            || self.hosts.iter().any(|host| name_of(host).is_some_and(|host| host == name))
    }

    fn admits(&self, origin: &str, keys_are_on: bool) -> bool {
        let name = origin.split_once("://").and_then(|(_, authority)| name_of(authority));
        let is_listed = |listed: &String| listed.trim_end_matches('/').eq_ignore_ascii_case(origin);
        origin.is_empty()
            || name.is_some_and(|name| LOOPBACK_NAMES.contains(&name.as_str()))
            || keys_are_on && (self.origins.is_empty() || self.origins.iter().any(is_listed))
    }
}

/// Without the port, in lower case.
fn name_of(authority: &str) -> Option<String> {
    let parsed: Authority = authority.parse().ok().filter(|_| !authority.contains('@'))?;
    Some(parsed.host().to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(bound: &str, hosts: &[&str], origins: &[&str]) -> HttpConfig {
        let owned = |all: &[&str]| all.iter().map(|&text| text.to_owned()).collect();
        let (listen, limits) = (format!("{bound}:1").parse().unwrap(), Default::default());
        let (hosts, origins) = (owned(hosts), owned(origins));
        HttpConfig { listen, read_only: false, hosts, origins, rate: None, limits }
    }

    #[test]
    fn a_public_address_answers_to_any_name_until_some_are_listed() {
        assert!(site("0.0.0.0", &[], &[]).answers_to("a.example"));
        let listed = site("0.0.0.0", &["A.example:443"], &[]);
        assert!(listed.answers_to("a.example") && !listed.answers_to("b.example"));
        assert!(!site("127.0.0.1", &[], &[]).answers_to("a.example"));
    }

    #[test]
    fn a_listed_origin_still_needs_keys() {
        let site = site("127.0.0.1", &[], &["https://a.example/"]);
        assert!(site.admits("https://a.example", true));
        assert!(!site.admits("https://a.example", false));
        assert!(!site.admits("http://a.example", true));
    }
}
