//! sovr buys a token with the client's secret, keeps it and renews it.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use sovr_testkit::{Client, TestHome};

use super::{FETCH, mirror};
use crate::support::assert_mentions;
use crate::support::secrets::{assert_nowhere, basic, grant_url, home_with, store};
use crate::support::site::{Seen, Site, reply};

const VARIABLES: &str = "APP_ID=client-5521\nAPP_SECRET=planted-secret";
const MINUTE_MS: i64 = 60_000;

/// It gives numbered tokens that last an hour, for the logins that it `takes`.
fn issuer(takes: fn(&Seen) -> bool) -> Site {
    let issued = AtomicUsize::new(1);
    Site::answering(move |seen| {
        if !takes(seen) {
            return reply("401 Unauthorized", r#"{"error": "invalid_client planted-secret"}"#);
        }
        let token = format!("planted-token-{}", issued.fetch_add(1, Ordering::SeqCst));
        reply("200 OK", json!({ "access_token": token, "expires_in": 3600 }).to_string())
    })
}

fn granted(site: &Site, issuer: &Site, flags: &[&str]) -> (TestHome, Client) {
    let (home, token_url) = (home_with(VARIABLES), issuer.url("/token"));
    grant_url(&home, "APP_SECRET", &site.url("/"), &[&["--oauth", &token_url], flags].concat());
    let client = home.mcp().start();
    (home, client)
}

#[track_caller]
fn get(client: &mut Client, site: &Site, path: &str) -> Value {
    client.call(FETCH, json!({ "url": site.url(path) })).ok()
}

/// The number of each request's token.
fn tokens_at(site: &Site) -> String {
    let number = |it: Seen| it.headers["authorization"].replace("Bearer planted-token-", "");
    site.seen().into_iter().map(number).collect()
}

#[test]
fn a_token_is_kept_until_it_nears_its_end_and_is_never_shown() {
    let (site, issuer) = (mirror(), issuer(|_| true));
    let (home, mut client) = granted(&site, &issuer, &["--scope", "a b", "--audience", "api"]);
    let mut said = Vec::new();
    for minutes in [0, 0, 50, 60, 70] {
        home.shift_clocks(minutes * MINUTE_MS, minutes * MINUTE_MS);
        said.push(get(&mut client, &site, "/").to_string());
    }
    assert_eq!((tokens_at(&site).as_str(), issuer.seen().len()), ("11122", 2));
    assert_eq!(issuer.last().headers["authorization"], basic("client-5521:planted-secret"));
    assert_eq!(issuer.last().body, "grant_type=client_credentials&scope=a+b&audience=api");
    assert_mentions(&said[0], "Bearer [REDACTED]");
    said.push(client.close().stderr);
    assert_nowhere(&home, "planted-", &said);
}

#[test]
fn a_kept_token_that_is_refused_is_replaced_once() {
    let site = Site::answering(|seen| {
        let is_first = seen.headers["authorization"].ends_with('1');
        let is_refused = seen.target == "/never" || (seen.target == "/later" && is_first);
        reply(if is_refused { "401 Unauthorized" } else { "200 OK" }, "")
    });
    let (_home, mut client) = granted(&site, &issuer(|_| true), &[]);
    let statuses =
        ["/", "/later", "/never"].map(|path| get(&mut client, &site, path)["status"].take());
    assert_eq!(statuses, [200, 200, 401]);
    assert_eq!(tokens_at(&site), "11223");
}

#[test]
fn the_login_goes_in_the_body_if_the_header_is_refused() {
    let (site, issuer) = (mirror(), issuer(|seen| !seen.headers.contains_key("authorization")));
    let (_home, mut client) = granted(&site, &issuer, &["--client-id", "given"]);
    get(&mut client, &site, "/");
    assert_mentions(&issuer.last().body, "&client_id=given&client_secret=planted-secret");
    assert_eq!(tokens_at(&site), "1");
}

#[test]
fn an_items_fields_can_be_the_login_and_a_new_secret_buys_a_new_token() {
    let (home, site, issuer) = (home_with(VARIABLES), mirror(), issuer(|_| true));
    let put = |secret: &str| {
        let fields = json!({ "client_id": "of-item", "client_secret": secret }).to_string();
        store(&home, &["add", "app", "--fields", "--overwrite"], &fields);
    };
    put("planted-first");
    grant_url(&home, "app", &site.url("/"), &["--oauth", &issuer.url("/token")]);
    let mut client = home.mcp().start();
    get(&mut client, &site, "/");
    put("planted-second");
    get(&mut client, &site, "/");
    assert_eq!(issuer.last().headers["authorization"], basic("of-item:planted-second"));
    assert_eq!(tokens_at(&site), "12");
}

#[test]
fn without_a_token_nothing_is_sent_and_the_reason_has_no_secret() {
    let site = mirror();
    let (_home, mut client) = granted(&site, &issuer(|_| false), &[]);
    let refusal = client.call(FETCH, json!({ "url": site.url("/") })).refused("UNAVAILABLE");
    assert_mentions(&refusal, "invalid_client [REDACTED]");
    assert!(site.seen().is_empty());
}
