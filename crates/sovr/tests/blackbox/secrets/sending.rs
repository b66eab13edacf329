//! Each way to send a key, in `sovr_fetch` and through the broker.

mod oauth;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::secrets::{
    assert_nowhere, basic, grant_url, home_with, reason_of, remote_agent, remote_client, store,
};
use crate::support::site::{Site, reply};
use crate::support::{assert_mentions, empty_home, with};

const FETCH: &str = "sovr_fetch";
const KEY: &str = "planted-key-4417";
const VARIABLES: &str = "KEY=planted-key-4417\nACCOUNT=planted-account";
const LOGIN: &str = r#"{"user": "planted-user", "pw": "planted-pw"}"#;
const AWS: &str = "AWS_ACCESS_KEY_ID=AKIAPLANTED\nAWS_SECRET_ACCESS_KEY=planted-aws-secret
AWS_SESSION_TOKEN=planted-session";

/// It says the whole request back.
fn mirror() -> Site {
    Site::answering(|seen| reply("200 OK", format!("{seen:?}")))
}

#[test]
fn headers_and_logins_are_made_of_the_value_its_fields_and_other_secrets() {
    let (home, site) = (home_with(VARIABLES), mirror());
    store(&home, &["add", "login", "--fields"], LOGIN);
    store(&home, &["add", "encoded"], &BASE64_STANDARD.encode("me:planted-pw"));
    let mut client = home.mcp().start();
    let login = |pair: &str| vec![("authorization", basic(pair))];
    let headers = |pairs: [(&'static str, &str); 2]| pairs.map(|(n, v)| (n, v.to_owned())).into();
    let cases: [(_, &[&str], Vec<_>); 8] = [
        (
            "KEY",
            &["--header", "X-Key: k={}", "--header", "X-Version: 2"],
            headers([("x-key", "k=planted-key-4417"), ("x-version", "2")]),
        ),
        (
            "KEY",
            &["--header", "X-Key: {}", "--header", "X-Account: {ACCOUNT}"],
            headers([("x-key", KEY), ("x-account", "planted-account")]),
        ),
        (
            "login",
            &["--header", "X-User: {user}", "--header", "X-Pw: {pw}"],
            headers([("x-user", "planted-user"), ("x-pw", "planted-pw")]),
        ),
        ("KEY", &["--basic", "api"], login("api:planted-key-4417")),
        ("KEY", &["--basic", "{}"], login("planted-key-4417:")),
        ("KEY", &["--basic", "{ACCOUNT}"], login("planted-account:planted-key-4417")),
        ("login", &["--basic", "{user}:{pw}"], login("planted-user:planted-pw")),
        ("encoded", &["--header", "Authorization: Basic {}"], login("me:planted-pw")),
    ];
    for (at, (label, flags, expected)) in cases.into_iter().enumerate() {
        let url = site.url(&format!("/{at}"));
        grant_url(&home, label, &url, flags);
        let said = client.call(FETCH, json!({ "url": url })).ok().to_string();
        for (name, value) in expected {
            assert_eq!(site.last().headers[name], value, "{flags:?}");
            assert!(name == "x-version" || !said.contains(&value), "{said}");
        }
        assert!(!said.contains("planted"), "{said}");
    }
}

#[test]
fn a_key_in_a_url_is_encoded_and_reaches_no_result_or_log() {
    let (home, site) = (home_with("KEY='planted key&=?#'"), mirror());
    grant_url(&home, "KEY", &site.url("/q"), &["--query", "key"]);
    grant_url(&home, "KEY", &site.url("/hooks/{}"), &[]);
    let (mut client, mut said) = (home.mcp().start(), Vec::new());
    for (path, sent) in [
        ("/q", "/q?key=planted%20key%26%3D%3F%23"),
        ("/q?a=b+c", "/q?a=b+c&key=planted%20key%26%3D%3F%23"),
        ("/hooks/{}/run", "/hooks/planted%20key%26%3D%3F%23/run"),
    ] {
        said.push(client.call(FETCH, json!({ "url": site.url(path) })).ok().to_string());
        assert_eq!(site.last().target, sent);
    }
    for path in ["/q?key=mine", "/hooks/mine/run"] {
        assert!(client.call(FETCH, json!({ "url": site.url(path) })).is_error, "{path}");
    }
    assert_eq!(site.seen().len(), 3);
    assert_nowhere(&home, "planted", &said);
}

#[test]
fn an_aws_secret_signs_and_is_never_sent() {
    let (home, site) = (home_with(AWS), mirror());
    let fields = r#"{"access_key_id": "AKIAFIELD", "secret_access_key": "planted-aws-secret-2"}"#;
    store(&home, &["add", "aws", "--fields"], fields);
    grant_url(&home, "AWS_SECRET_ACCESS_KEY", &site.url("/s3"), &["--sigv4", "eu-west-1/s3"]);
    grant_url(&home, "aws", &site.url("/sqs"), &["--sigv4", "us-east-2/sqs"]);
    let mut client = home.mcp().start();
    for (path, id, scope) in
        [("/s3", "AKIAPLANTED", "eu-west-1/s3"), ("/sqs", "AKIAFIELD", "us-east-2/sqs")]
    {
        let call = json!({ "url": site.url(path), "method": "PUT", "body": "stored" });
        let said = client.call(FETCH, call).ok().to_string();
        let headers = site.last().headers;
        let day = &headers["x-amz-date"][..8];
        let start = format!("AWS4-HMAC-SHA256 Credential={id}/{day}/{scope}/aws4_request, ");
        assert_mentions(&headers["authorization"], &start);
        assert_eq!(headers["authorization"].split_once("Signature=").unwrap().1.len(), 64);
        assert!(!said.contains("planted"), "{said}");
    }
    let seen = site.seen();
    assert_eq!(seen[0].headers["x-amz-security-token"], "planted-session");
    assert_eq!(seen[0].headers["x-amz-content-sha256"], hex::encode(Sha256::digest("stored")));
    assert!(!seen[1].headers.contains_key("x-amz-security-token"));
    assert!(!format!("{seen:?}").contains("planted-aws-secret"));
}

#[test]
fn the_broker_takes_each_way_in_a_permission_and_sends_it() {
    let (home, site) = (home_with(&format!("{VARIABLES}\n{AWS}")), mirror());
    let issuer = Site::answering(|_| reply("200 OK", r#"{"access_token": "planted-token"}"#));
    let (agent, key) = (remote_agent(&home, "bot"), home.key("ops", "operator", &[]));
    let (broker, elsewhere) = (home.serve(&[]), empty_home());
    let mut client = remote_client(&elsewhere, &agent, &broker).start();
    let permit = |label: &str, url: &str, how| {
        let new = with(with(how, "agentId", agent["agentId"].clone()), "itemId", label);
        let new = with(with(new, "url", url), "capabilities", json!(["fetch"]));
        broker.with_key(&key).post("/v1/permissions", new)
    };
    let oauth =
        json!({ "oauth": issuer.url("/"), "clientId": "me", "scope": "s", "audience": "a" });
    let headers = json!({ "headers": ["X-Key: {}", "X-Account: {ACCOUNT}"] });
    let aws = json!({ "sigv4": "eu-west-1/s3", "keyId": "AKIAGIVEN", "archives": true });
    for (label, path, how, sent) in [
        ("KEY", "/1", headers, r#""x-account": "planted-account", "x-key": "planted-key-4417""#),
        ("KEY", "/2", json!({ "query": "key" }), "/2?key=planted-key-4417"),
        ("KEY", "/3/{}", json!({}), "/3/planted-key-4417"),
        ("KEY", "/4", json!({ "basic": "api" }), &basic("api:planted-key-4417")),
        ("KEY", "/5", oauth, "Bearer planted-token"),
        ("AWS_SECRET_ACCESS_KEY", "/6", aws, "Credential=AKIAGIVEN/"),
    ] {
        let made = permit(label, &site.url(path), how);
        assert_eq!(made.status, 200, "{made:?}");
        let said = client.call(FETCH, json!({ "url": site.url(path) })).ok().to_string();
        assert_mentions(&format!("{:?}", site.last()), sent);
        assert!(!said.contains("planted"), "{said}");
    }
    assert_eq!(issuer.last().body, "grant_type=client_credentials&scope=s&audience=a");
    for how in [json!({ "headers": ["X-Key: {MISSING}"] }), json!({ "scope": "s" })] {
        assert_eq!(permit("KEY", &site.url("/7"), how).status, 400);
    }
}

#[test]
fn a_grant_that_cannot_work_is_refused_when_it_is_made() {
    let home = home_with(&format!("{VARIABLES}\n{AWS}\nLINES=\"one\\ntwo\""));
    store(&home, &["add", "login", "--fields"], LOGIN);
    store(&home, &["add", "ELSEWHERE", "--profile", "other"], "planted-elsewhere");
    let (url, aws) = ("https://api.invalid/v1", "AWS_SECRET_ACCESS_KEY");
    let cases: [(_, _, &[&str], _); 21] = [
        ("KEY", url, &["--header", "X-Key: pasted-key"], "{} where the secret goes"),
        ("KEY", url, &["--header", "X-Key {}"], "a name and a colon"),
        ("KEY", url, &["--header", "X-Key: {ACCOUNT}"], "{} where the secret goes"),
        ("KEY", url, &["--header", "X-Key: {} {MISSING}"], "field"),
        ("KEY", url, &["--header", "X-Key: {} {ELSEWHERE}"], "field"),
        ("KEY", url, &["--header", "Host: {}"], "belongs to the connection"),
        ("KEY", url, &["--header", "X-Key: {}", "--header", "x-key: a {}"], "cannot have both"),
        ("KEY", url, &["--basic", "me", "--header", "Authorization: {}"], "cannot have both"),
        ("KEY", url, &["--basic", "me:pasted-key"], "without a colon"),
        ("KEY", "https://api.invalid/q?key=pasted-key", &[], "--query"),
        ("KEY", "https://{}.invalid/", &[], "host or login"),
        ("KEY", "https://api.invalid/{}/{}", &[], "once"),
        ("KEY", url, &["--oauth", "https://login.invalid/token"], "--client-id"),
        ("KEY", url, &["--oauth", "/token", "--client-id", "me"], "URL"),
        ("KEY", url, &["--scope", "read"], "--oauth"),
        ("KEY", url, &["--sigv4", "eu-west-1/s3"], "--key-id"),
        (aws, url, &["--sigv4"], "region and service"),
        (aws, url, &["--sigv4", "us-east-1/sts"], "STS"),
        ("AWS_ACCESS_KEY_ID", url, &["--sigv4", "eu-west-1/s3"], aws),
        ("login", url, &[], "field"),
        ("LINES", url, &[], "line break"),
    ];
    for (label, url, flags, why) in cases {
        let said = reason_of(&home, &[&["secret", "grant", label, "--url", url], flags].concat());
        assert!(said.contains(why) && !said.contains("pasted-key"), "{url} {flags:?}: {said}");
    }
    assert_eq!(home.json(&["secret", "grants"])["grants"], json!([]));
}
