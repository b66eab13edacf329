//! Tokens that a site issues in exchange for a secret never reach the agent.

use serde_json::{Value, json};
use sovr_testkit::echo::EchoServer;
use sovr_testkit::{Client, Ran, TestHome};

use crate::support::{empty_home, text, with};

const TOKEN: &str = "ya29.planted-New-Token";

/// A site that replies with the request's body, and is granted a secret.
fn start() -> (TestHome, EchoServer, Client) {
    let (home, site) = (empty_home(), EchoServer::start());
    let policy = json!({ "spending": { "sellers": [site.url("/")] } });
    home.write_policy(&home.init("alice"), &policy.to_string());
    Ran::of(home.command("sovr").args(["secret", "add", "api"]), "app:client-secret-4417");
    home.ok(&["secret", "grant", "api", "--url", &site.url("/")]);
    let client = home.mcp().start();
    (home, site, client)
}

fn post(site: &EchoServer, path: &str, reply: &str) -> Value {
    json!({ "url": site.url(path), "method": "POST", "body": reply })
}

#[test]
fn a_new_token_is_withheld_in_every_form_and_from_a_repeat() {
    let (_home, site, mut client) = start();
    let grant = json!({ "access_token": TOKEN, "expires_in": 3600, "user": { "idToken": TOKEN } });
    let form = format!("access_token={TOKEN}&scope=repo&refresh_token={TOKEN}");
    for (path, reply) in [
        ("/mirror", grant.to_string()),
        ("/gzip-mirror", format!("{grant:#}")),
        ("/oauth/mirror", form),
        ("/token", format!("/cb?state=1#token={TOKEN}")),
    ] {
        let call = with(post(&site, path, &reply), "idempotencyKey", path);
        for _ in 0..2 {
            let answer = client.call("sovr_fetch", call.clone()).ok();
            assert_eq!(answer["body"], reply.replace(TOKEN, "[WITHHELD]"));
            assert_eq!(answer["tokensWithheld"], 2);
            assert!(!answer.to_string().contains(TOKEN), "{answer}");
        }
    }
    assert_eq!(site.seen().len(), 4);
}

#[test]
fn a_token_deep_in_a_long_reply_is_in_none_of_its_pages() {
    let (_home, site, mut client) = start();
    let long = format!("{TOKEN}.").repeat(1000);
    let reply =
        json!({ "pad": ".".repeat(40_000), "access_token": long, "scope": "a" }).to_string();
    let call = post(&site, "/gzip-mirror", &reply);
    let (mut page, mut body) = (client.call("sovr_fetch", call.clone()).ok(), String::new());
    assert_eq!(page["tokensWithheld"], 1);
    loop {
        body += text(&page["body"]);
        let Some(offset) = page.get("nextOffset") else { break };
        page = client.call("sovr_fetch", with(call.clone(), "offset", offset.clone())).ok();
    }
    assert!(body == reply.replace(&long, "[WITHHELD]"));
}

#[test]
fn offering_to_pay_shows_neither_a_token_nor_a_part_of_the_secret() {
    let (_home, site, mut client) = start();
    let reply = json!({ "refresh_token": TOKEN, "echo": "client-secret-4417" }).to_string();
    let answer =
        client.call("sovr_fetch", with(post(&site, "/mirror", &reply), "maxPrice", "1")).ok();
    assert_eq!(answer["body"], r#"{"refresh_token":"[WITHHELD]","echo":"[REDACTED]"}"#);
    assert_eq!(answer["tokensWithheld"], 1);
}

#[test]
fn an_ordinary_reply_stays_whole() {
    let (_home, site, mut client) = start();
    let page = json!({
        "next_page_token": "abc", "nextToken": "d", "token": "USDC", "valid_token": "yes",
        "fields": ["access_token", "id_token"], "access_token": { "type": "string" },
        "issue": r#"I get {"access_token": "x"} from /cb?access_token=x"#,
    });
    for reply in [&page.to_string(), "page_token=abc&n=1", r#"let a = {"access_token": "x"};"#] {
        let answer = client.call("sovr_fetch", post(&site, "/mirror", reply)).ok();
        assert_eq!((text(&answer["body"]), answer.get("tokensWithheld")), (reply, None));
    }
}

#[test]
fn a_path_that_only_looks_like_a_token_route_keeps_its_reply() {
    let (_home, site, mut client) = start();
    let reply = r#"{"token":"BAT","about":"grant_type"}"#;
    let reading = with(post(&site, "/v1/token?address=1", reply), "method", "GET");
    for call in [reading, post(&site, "/acme/oauth-demo/mirror", reply)] {
        assert_eq!(client.call("sovr_fetch", call).ok().get("tokensWithheld"), None);
    }
    let quoted = json!({ "body": json!({ "access_token": TOKEN }).to_string() }).to_string();
    let answer = client.call("sovr_fetch", post(&site, "/oauth/mirror", &quoted)).ok();
    assert_eq!(answer["body"], quoted.replace(TOKEN, "[WITHHELD]"));
}
