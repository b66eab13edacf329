//! Inputs that owners and agents really gave, and that once went wrong.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::{Ran, TestHome};

use crate::support::project::{PATH, in_project, plant_script};
use crate::support::secrets::{basic, grant_url, home_with, read_all, store};
use crate::support::site::{Site, reply};
use crate::support::{assert_mentions, with};

const FETCH: &str = "sovr_fetch";
const USE: &str = "use_secret";

fn home() -> TestHome {
    home_with("KEY=4417:planted-key")
}

fn at(site: &Site, path: &str) -> Value {
    json!({ "url": site.url(path) })
}

#[test]
fn braces_work_in_a_path_in_a_query_and_after_basic() {
    let (home, site) = (home(), Site::start());
    grant_url(&home, "KEY", &site.url("/bot{}/"), &[]);
    grant_url(&home, "KEY", &site.url("/q?key={}"), &[]);
    grant_url(&home, "KEY", &site.url("/basic"), &["--header", "Authorization: Basic {}"]);
    let mut client = home.mcp().start();
    for path in ["/bot{}/getMe", "/q?key={}&a=1", "/basic"] {
        client.call(FETCH, at(&site, path)).ok();
    }
    let seen = site.seen();
    assert_eq!(seen[0].target, "/bot4417:planted-key/getMe");
    assert_eq!(seen[1].target, "/q?key=4417%3Aplanted-key&a=1");
    assert_eq!(seen[2].headers["authorization"], basic("4417:planted-key"));
    assert!(seen[..2].iter().all(|it| !it.headers.contains_key("authorization")));
}

#[test]
fn two_fields_that_are_granted_in_two_headers_are_both_sent() {
    let (home, site) = (home(), Site::start());
    store(&home, &["add", "pair", "--fields"], r#"{"api": "planted-api", "app": "planted-app"}"#);
    for (field, header) in [("api", "X-Api: {}"), ("app", "X-App: {}")] {
        grant_url(&home, "pair", &site.url("/"), &["--field", field, "--header", header]);
    }
    home.mcp().start().call(FETCH, at(&site, "/")).ok();
    let headers = site.last().headers;
    assert_eq!([&headers["x-api"], &headers["x-app"]], ["planted-api", "planted-app"]);
}

#[test]
fn an_encoded_slash_passes_while_every_decoding_stays_below_the_prefix() {
    let (home, site) = (home(), Site::start());
    grant_url(&home, "KEY", &site.url("/api/v4"), &[]);
    let mut client = home.mcp().start();
    for path in ["/api/v4/..%2Fadmin", "/api/v4/a%2F..%2F..%2Fadmin", "/api/v4/..%252Fadmin"] {
        assert!(client.call(FETCH, at(&site, path)).is_error, "{path}");
    }
    assert!(site.seen().is_empty());
    client.call(FETCH, at(&site, "/api/v4/projects/acme%2Fweb")).ok();
    assert_eq!(site.last().target, "/api/v4/projects/acme%2Fweb");
}

#[test]
fn json_is_sent_as_json_unless_the_caller_names_another_type() {
    let (home, site) = (home(), Site::start());
    grant_url(&home, "KEY", &site.url("/"), &[]);
    let mut client = home.mcp().start();
    for (body, headers, sent, content_type) in [
        (json!(r#"{"a": 1}"#), json!({}), r#"{"a": 1}"#, Some("application/json")),
        (json!({ "a": [2] }), json!({}), r#"{"a":[2]}"#, Some("application/json")),
        (json!("[3]"), json!({ "Content-Type": "text/plain" }), "[3]", Some("text/plain")),
        (json!("{ no JSON"), json!({}), "{ no JSON", None),
    ] {
        let call = json!({ "method": "POST", "body": body, "headers": headers });
        client.call(FETCH, with(call, "url", site.url("/"))).ok();
        let seen = site.last();
        assert_eq!(seen.body, sent);
        assert_eq!(seen.headers.get("content-type").map(String::as_str), content_type);
    }
}

#[test]
fn a_reply_is_read_in_its_charset_and_a_long_one_in_pieces() {
    let long = || "0123456789".repeat(30_000);
    let site = Site::answering(move |seen| match seen.target.as_str() {
        "/latin" => reply("200 OK\ncontent-type: text/plain; charset=ISO-8859-1", b"Z\xfcrich"),
        _ => reply("200 OK", long()),
    });
    let home = home();
    grant_url(&home, "KEY", &site.url("/"), &[]);
    let mut client = home.mcp().start();
    assert_eq!(client.call(FETCH, at(&site, "/latin")).ok()["body"], "Zürich");
    assert!(read_all(|call| client.call(FETCH, call), &at(&site, "/long")) == long().as_bytes());
    assert_eq!(site.seen().len(), 2);
}

#[test]
fn quotes_inside_a_value_are_read_as_the_common_loaders_read_them() {
    let home =
        home_with(concat!(r#"CONFIG="{"region":"eu"}""#, "\n", r"A='it\'s'", "\n", r"B='c:\'"));
    let printed = home.ok(&["exec", "--", "/bin/sh", "-c", r#"printf '%s\n' "$CONFIG" "$A" "$B""#]);
    assert_eq!(Vec::from_iter(printed.lines()), [r#"{"region":"eu"}"#, "it's", r"c:\"]);
}

#[test]
fn a_granted_command_has_the_path_and_home_of_the_owner_who_granted_it() {
    let mut home = home();
    plant_script(&home, "versions/bin/node", r#"echo "the owners node in $HOME""#);
    plant_script(&home, "versions/bin/npm", "node");
    let owners_home = home.scratch("");
    home.set_env("PATH", format!("{}:{PATH}", home.scratch("versions/bin").display()));
    home.ok(&["secret", "grant", "KEY", "--run", "npm test"]);

    let server = home.mcp().env("PATH", PATH).env("HOME", home.scratch("versions"));
    let call = json!({ "itemId": "KEY", "command": "npm", "args": ["test"] });
    let ran = server.start().call(USE, call).ok();
    assert_mentions(&ran["stdout"], &format!("the owners node in {}", owners_home.display()));
    assert!(!ran["stdout"].to_string().contains("versions"), "{ran}");
}

#[test]
fn a_program_that_was_granted_by_a_relative_path_is_called_by_it() {
    let home = home();
    plant_script(&home, "project/v.js", "echo ${#KEY} > length");
    let grant = ["secret", "grant", "KEY", "--run", "./v.js"];
    assert_eq!(Ran::of(in_project(&home, "sovr").args(grant), "").code, Some(0));
    home.mcp().start().call(USE, json!({ "itemId": "KEY", "command": "./v.js" })).ok();
    assert_eq!(fs::read_to_string(home.scratch("project/length")).unwrap(), "16\n");
}

#[test]
fn a_profile_is_used_although_one_of_its_items_has_its_own_grant_of_the_command() {
    let home = home_with("KEY=4417:planted-key\nOTHER=planted-other");
    let script = plant_script(&home, "tools/lengths", "echo ${#KEY} ${#OTHER}");
    let script = script.to_str().unwrap();
    home.ok(&["secret", "grant", "KEY", "--run", script]);
    home.ok(&["secret", "grant", "default", "--whole-profile", "--run", script]);
    let call = json!({ "profileId": "default", "command": script });
    assert_eq!(home.mcp().start().call(USE, call).ok()["stdout"], "16 13\n");
}
