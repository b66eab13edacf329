//! `sovr_fetch` against a site that says the secret back.

mod long;

use std::time::Duration;
use std::{fs, thread};

use serde_json::{Value, json};
use sovr_home::FileLock;
use sovr_testkit::echo::{EchoServer, encodings};
use sovr_testkit::{Client, Form, Outcome, Ran, TestHome};

use crate::support::{assert_mentions, empty_home, on_screen, text, with};

const FETCH: &str = "sovr_fetch";
const SECRET: &str = "sk-planted/Zq7~~~x41???Lm+9w_Tf";
const LIMIT: usize = 1 << 20;

struct Fixture {
    home: TestHome,
    address: String,
    site: EchoServer,
    client: Client,
}

impl Fixture {
    /// The secret is granted for `/v1` on the site.
    fn new(grant_flags: &[&str]) -> Self {
        let (home, site) = (empty_home(), EchoServer::start());
        let address = home.init("alice");
        Ran::of(home.command("sovr").args(["secret", "add", "api"]), SECRET);
        home.ok(&[&["secret", "grant", "api", "--url", &site.url("/v1")], grant_flags].concat());
        let client = home.mcp().start();
        Self { home, address, site, client }
    }

    fn call(&mut self, path: &str, arguments: Value) -> Outcome {
        self.client.call(FETCH, with(arguments, "url", self.site.url(path)))
    }

    fn get(&mut self, path: &str) -> Value {
        self.call(path, json!({})).ok()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.home.file(&self.address, "audit.jsonl")).unwrap()
    }
}

#[test]
fn the_site_gets_the_secret_and_no_result_log_or_file_does() {
    let mut fixture = Fixture::new(&[]);
    let mut said = String::new();
    for path in ["/v1/echo", "/v1/gzip", "/v1/deflate", "/v1/bare-deflate"] {
        let answer = fixture.call(path, json!({ "idempotencyKey": path })).ok();
        assert_eq!(
            (&answer["status"], &answer["truncated"], &answer["untrusted"]),
            (&json!(200), &json!(false), &json!(true))
        );
        let lines: Vec<_> = text(&answer["body"]).lines().collect();
        assert_eq!(lines.len(), encodings(SECRET).len());
        assert!(
            lines.iter().all(|line| line.contains("[REDACTED]") && line.len() <= 14),
            "{lines:?}"
        );
        if path == "/v1/echo" {
            assert_eq!(answer["headers"]["x-echo"], lines.join(", "));
        }
        said += &answer.to_string();
    }
    let seen = fixture.site.seen();
    assert_eq!(seen[0].headers["authorization"], format!("Bearer {SECRET}"));
    assert!(seen.iter().all(|request| request.from == seen[0].from), "one connection serves all");
    assert_mentions(&fixture.log(), &format!("GET {}", fixture.site.url("/v1/gzip")));
    assert_mentions(&fixture.log(), "\"status\":200");

    said += &fixture.call("/v1/hang-up", json!({})).refused("UNAVAILABLE").to_string();
    said += &fixture.client.close().stderr;
    said.extend(fixture.home.files().values().map(|bytes| String::from_utf8_lossy(bytes)));
    for form in encodings(SECRET) {
        assert!(!said.contains(&form), "{form}");
    }
}

#[test]
fn a_body_that_is_cut_or_unreadable_shows_no_part_of_the_secret() {
    let mut fixture = Fixture::new(&[]);
    for path in ["after", "gzip-after"] {
        let path = format!("/v1/{path}?{}", LIMIT - 20);
        let answer = fixture.call(&path, json!({ "maxBytes": LIMIT })).ok();
        assert_eq!(answer["truncated"], true);
        assert_eq!(text(&answer["body"]).split_at(LIMIT - 21).1, ".[REDACTED]..........");
    }
    for path in ["/v1/broken", "/v1/br"] {
        let answer = fixture.get(path);
        assert_eq!((&answer["body"], &answer["truncated"]), (&json!(""), &json!(true)));
    }
}

#[test]
fn a_body_cannot_turn_a_granted_post_into_another_method() {
    let mut fixture = Fixture::new(&["--method", "POST"]);
    for body in [
        "a=1&%5Fmethod=DELETE",
        r#"{"a": 1, "_method": "DELETE"}"#,
        "--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\nDELETE\r\n--b--",
    ] {
        fixture
            .call("/v1/echo", json!({ "method": "POST", "body": body }))
            .refused("INVALID_INPUT");
    }
    assert!(fixture.site.seen().is_empty());
    for body in ["payment_method=card", r#"{"text": "a&_method=DELETE"}"#] {
        fixture.call("/v1/echo", json!({ "method": "POST", "body": body })).ok();
    }
}

#[test]
fn nothing_is_sent_outside_the_grant() {
    let mut fixture = Fixture::new(&["--method", "GET", "--header", "X-Api-Key: {}"]);
    for path in [
        "/echo",
        "/v1x/echo",
        "/v1/../echo",
        "/v1/%2e%2e/echo",
        "/v1/..%2fecho",
        "/v1/echo?_method=DELETE",
    ] {
        fixture.call(path, json!({})).refused("POLICY_DENIED");
        // Denials in a row would freeze the identity.
        fixture.get("/v1/allowed");
    }
    fixture.call("/v1/echo", json!({ "method": "POST" })).refused("POLICY_DENIED");
    let other = EchoServer::start();
    fixture.client.call(FETCH, json!({ "url": other.url("/v1/echo") })).refused("POLICY_DENIED");
    let disguised = fixture.site.url(&other.url("/v1/echo").replace("http://", "@"));
    fixture.client.call(FETCH, json!({ "url": disguised })).refused("INVALID_INPUT");
    for name in ["Host", "x_api_key", "Range", "X-HTTP-Method-Override"] {
        let refusal =
            fixture.call("/v1/echo", json!({ "headers": { name: "x" } })).refused("INVALID_INPUT");
        assert_mentions(&refusal, "cannot be set");
    }
    assert!(other.seen().is_empty());
    for request in fixture.site.seen() {
        assert_eq!(request.uri, "/v1/allowed");
        assert!(
            request.headers["x-api-key"] == SECRET
                && !request.headers.contains_key("authorization")
        );
    }
}

#[test]
fn redirects_cookies_and_proxies_are_left_alone() {
    let (mut fixture, proxy) = (Fixture::new(&[]), EchoServer::start());
    fixture.client =
        fixture.home.mcp().env("http_proxy", proxy.url("")).env("no_proxy", "").start();
    let answer = fixture.get("/v1/redirect");
    assert_eq!((&answer["status"], &answer["headers"]["location"]), (&json!(307), &json!("echo")));
    assert_eq!(answer["headers"].get("set-cookie"), None);

    let by_name = fixture.site.url("/v1/echo").replace("127.0.0.1", "localhost");
    fixture.home.ok(&["secret", "grant", "api", "--url", &by_name]);
    fixture.client.call(FETCH, json!({ "url": by_name })).ok();
    fixture.get("/v1/echo");
    let seen = fixture.site.seen();
    assert!(seen.len() == 3 && !seen[2].headers.contains_key("cookie") && proxy.seen().is_empty());
}

#[test]
fn a_key_sends_once_even_if_the_outcome_is_unknown() {
    let mut fixture = Fixture::new(&[]);
    let order = json!({ "method": "post", "body": "one", "idempotencyKey": "a" });
    fixture.call("/denied", order.clone()).refused("POLICY_DENIED");
    let first = fixture.call("/v1/echo", order.clone()).ok();
    let lost = with(order.clone(), "idempotencyKey", "b");
    assert_eq!(
        fixture.call("/v1/hang-up", lost.clone()).refused("UNAVAILABLE")["outcome"],
        "unknown"
    );

    fixture.client = fixture.home.mcp().start();
    assert_eq!(fixture.call("/v1/echo", order.clone()).ok(), with(first, "duplicate", true));
    assert_mentions(&fixture.call("/v1/hang-up", lost).refused("UNAVAILABLE"), "not repeated");
    fixture.call("/v1/echo", with(order.clone(), "body", "two")).refused("IDEMPOTENCY_CONFLICT");
    let seen = fixture.site.seen();
    assert_eq!((seen.len(), seen[0].method.as_str(), seen[0].body.as_str()), (2, "POST", "one"));

    let racing = with(with(order, "idempotencyKey", "c"), "url", fixture.site.url("/v1/echo"));
    let mut second = fixture.home.mcp().start();
    let tickets = (fixture.client.begin(FETCH, racing.clone()), second.begin(FETCH, racing));
    drop((fixture.client.finish(tickets.0), second.finish(tickets.1)));
    assert_eq!(fixture.site.seen().len(), 3);
}

#[test]
fn an_approval_covers_one_request_with_its_body() {
    let mut fixture = Fixture::new(&["--ask"]);
    let order = json!({ "url": fixture.site.url("/v1/echo"), "method": "POST", "body": "one", "idempotencyKey": "a" });
    let id =
        fixture.client.call(FETCH, order.clone()).refused("APPROVAL_REQUIRED")["approvalId"].take();
    fixture.home.ok(&["approve", text(&id)]);
    let approved = with(order.clone(), "approvalId", id);
    fixture.client.call(FETCH, with(approved.clone(), "body", "two")).refused("APPROVAL_INVALID");
    assert!(fixture.site.seen().is_empty());
    fixture.client.call(FETCH, approved).ok();

    let mut client = fixture.home.mcp().forms().start();
    let form = client.ask(FETCH, with(order, "idempotencyKey", "b"));
    client.answer(&form, Form::accept(true)).ok();
    assert_eq!(fixture.site.seen().len(), 2);
}

#[test]
fn a_respelled_url_does_not_slip_past_a_grant_that_asks() {
    let mut fixture = Fixture::new(&[]);
    let admin = fixture.site.url("/v1/admin");
    fixture.home.ok(&["secret", "grant", "api", "--url", &admin, "--method", "GET", "--ask"]);
    let mut id = Value::Null;
    for path in ["%61dmin/x", "/admin/x", "admin/x?_method=1", "admin;a/x", "ADMIN/x"] {
        let mut refusal =
            fixture.call(&format!("/v1/{path}"), json!({})).refused("APPROVAL_REQUIRED");
        id = refusal["approvalId"].take();
    }
    assert!(fixture.site.seen().is_empty());
    fixture.get("/v1/open");
    fixture.home.ok(&["approve", text(&id)]);
    fixture.call("/v1/ADMIN/x", json!({ "approvalId": id })).ok();
}

#[test]
fn a_freeze_after_the_gate_still_stops_the_request() {
    let mut fixture = Fixture::new(&[]);
    fixture.get("/v1/first");
    // This holds the fetch between its identity's gate and the home's log.
    let lock = FileLock::acquire(&fixture.home.path().join("commit.lock")).unwrap();
    let ticket = fixture.client.begin(FETCH, json!({ "url": fixture.site.url("/v1/late") }));
    let passed_the_gate = (0..2000).any(|_| {
        thread::sleep(Duration::from_millis(5));
        fixture.log().contains("/v1/late")
    });
    assert!(passed_the_gate);
    fs::write(fixture.home.path().join("FREEZE.json"), "{}").unwrap();
    drop(lock);
    fixture.client.finish(ticket).refused("FROZEN");
    assert_eq!(fixture.site.seen().len(), 1);
    assert_mentions(&fixture.log(), "\"sent\":\"no\"");
}

#[test]
fn freezing_the_home_voids_an_identitys_approval_for_a_secret() {
    let mut fixture = Fixture::new(&["--ask"]);
    let id = fixture.call("/v1/echo", json!({})).refused("APPROVAL_REQUIRED")["approvalId"].take();
    fixture.home.ok(&["approve", text(&id)]);
    fixture.home.ok(&["freeze", "@home"]);
    fixture.home.ok(&["unfreeze", "@home"]);
    fixture.client = fixture.home.mcp().start();
    fixture.call("/v1/echo", json!({ "approvalId": id })).refused("APPROVAL_INVALID");
    fixture.call("/v1/echo", json!({})).refused("APPROVAL_REQUIRED");
    assert!(fixture.site.seen().is_empty());
}

#[test]
fn freezing_an_identity_stops_the_keypair_agent_that_acts_as_it() {
    let Fixture { home, site, .. } = Fixture::new(&[]);
    let added =
        home.json(&["agent", "add", "far", "--identity", "alice", "--scopes", "identity,secrets"]);
    let (agent, url) = (text(&added["agentId"]), site.url("/v1/echo"));
    home.ok(&["secret", "grant", "api", "--to", agent, "--url", &url, "--ask"]);
    let (served, elsewhere) = (home.serve(&[]), empty_home());
    let mut client = (elsewhere.mcp())
        .env("ABADGE_API_URL", format!("http://{}", served.address))
        .env("ABADGE_AGENT_ID", agent)
        .env("ABADGE_PRIVATE_KEY_PATH", text(&added["privateKeyPath"]))
        .start();
    let request = json!({ "url": url });
    let id = client.call(FETCH, request.clone()).refused("APPROVAL_REQUIRED")["approvalId"].take();
    home.ok(&["approve", text(&id)]);

    home.ok(&["freeze", "alice"]);
    client.call(FETCH, request.clone()).refused("FROZEN");
    home.ok(&["unfreeze", "alice"]);
    client.call(FETCH, with(request, "approvalId", id)).refused("APPROVAL_INVALID");
    assert!(site.seen().is_empty());
}

#[test]
fn a_command_without_a_slot_gives_no_file() {
    let mut fixture = Fixture::new(&[]);
    let mount = json!({ "itemId": "api" });
    fixture.home.ok(&["secret", "grant", "api", "--run", "/bin/cat fixed"]);
    assert_mentions(
        &fixture.client.call("mount_secret", mount.clone()).refused("PERMISSION_DENIED"),
        "no slot",
    );
    fixture.home.ok(&["secret", "grant", "api", "--run", "/bin/cat {file}"]);
    fixture.client.call("mount_secret", mount).ok();
    fixture.client.close();
}

#[test]
fn the_owner_reads_the_headers_and_body_and_the_log_does_not() {
    let fixture = Fixture::new(&["--ask", "--field", "value"]);
    let url = fixture.site.url("/v1/echo");
    let order = json!({
        "url": url,
        "method": "POST",
        "headers": { "X-Team": "heron" },
        "body": format!("\n\nFor: egret\u{1b}{}", "x".repeat(9000)),
    });
    let mut client = fixture.home.mcp().forms().start();
    let form = client.ask(FETCH, order);
    let screen = on_screen(&form);
    for fact in ["Use the secret", "Body: 9013 bytes", &format!("POST {url}"), "Agent \""] {
        assert_mentions(&screen, fact);
    }
    assert_mentions(&form.message, "Field:   value");
    let last: Vec<_> = form.message.lines().rev().take(2).collect();
    assert_eq!(last[1], r#"Header, in the agent's words: "x-team:heron""#);
    assert_mentions(
        &last[0],
        r#"4096 of 9013 bytes), in the agent's words: "\n\nFor: egret\u{1b}x"#,
    );
    assert!(form.message.len() < 5000);
    client.answer(&form, Form::accept(true)).ok();

    let long = format!("{url}?q={}&delete=all", "x".repeat(80));
    let form = client.ask(FETCH, json!({ "url": long }));
    assert_mentions(&on_screen(&form), "May not fit; see `sovr approvals`");
    assert_mentions(&form.message, &long);
    let logs =
        fixture.log() + &fs::read_to_string(fixture.home.path().join("audit.jsonl")).unwrap();
    assert!(!logs.contains("heron") && !logs.contains("egret"));
}
