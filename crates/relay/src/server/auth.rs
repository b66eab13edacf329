//! NIP-42. A login is good for one connection to one relay.

use std::net::SocketAddr;

use nostr::event::{Event, Kind};
use nostr::types::Timestamp;
use sovr_core::{Error, Result};
use url::Url;

use crate::Refusal;
use crate::event::{check_signature, tag_values};

const MOST_SKEW_S: u64 = 10 * 60;

pub fn new_challenge() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Error::internal)?;
    Ok(hex::encode(bytes))
}

/// `urls` come from the operator. The `Host` header would not do: another relay could pass on our
/// challenge to its own client, and then name itself as the host.
pub fn check(login: &Event, challenge: &str, urls: &[Url], now: Timestamp) -> Result<(), Refusal> {
    let invalid = |reason: String| Err(Refusal::Invalid(reason));
    if login.kind != Kind::Authentication {
        return invalid("AUTH takes an event of kind 22242".into());
    }
    if tag_values(login, "challenge").next() != Some(challenge) {
        return invalid("the challenge is not this connection's".into());
    }
    let named = tag_values(login, "relay").next().and_then(|text| Url::parse(text).ok());
    if !named.is_some_and(|named| urls.iter().any(|url| same_relay(url, &named))) {
        let urls: Vec<_> = urls.iter().map(Url::as_str).collect();
        return invalid(format!("the relay tag must be {}", urls.join(" or ")));
    }
    let skew = login.created_at.as_secs().abs_diff(now.as_secs());
    if skew > MOST_SKEW_S {
        return invalid(format!("created_at is {skew} s off, and the limit is {MOST_SKEW_S}"));
    }
    check_signature(login)
}

/// The URLs by which clients reach a relay that has no public one.
pub fn urls_of(address: SocketAddr) -> Vec<Url> {
    let (ip, port) = (address.ip(), address.port());
    let mut hosts = vec![address.to_string()];
    if ip.is_unspecified() {
        hosts.extend([format!("127.0.0.1:{port}"), format!("[::1]:{port}")]);
    }
    if ip.is_unspecified() || ip.is_loopback() {
        hosts.push(format!("localhost:{port}"));
    }
    hosts.iter().filter_map(|host| Url::parse(&format!("ws://{host}")).ok()).collect()
}

fn same_relay(a: &Url, b: &Url) -> bool {
    a.origin() == b.origin() && a.path().trim_end_matches('/') == b.path().trim_end_matches('/')
}
