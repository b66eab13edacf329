//! A server that has only a keypair: its settings, its session, and `sovr mcp --connect`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use sovr_testkit::{Client, LEGACY, MODERN, Ran, Served, TestHome};

use crate::support::proxy::{TcpProxy, canned_server};
use crate::support::{assert_mentions, empty_home, eventually, text};

const SEED: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8";
const PUBLIC: &str = "A6EHv_POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg";
const PLANTED: &str = "planted-heron-value-5521";
const PROFILE: &str = "sovr_identity_profile";

/// A broker with an identity, and elsewhere an agent with nothing but its settings.
struct Pair {
    owner: TestHome,
    address: String,
    agent: TestHome,
    agent_id: String,
    proxy: TcpProxy,
    _server: Served,
}

impl Pair {
    fn new() -> Self {
        let owner = empty_home();
        let address = owner.init("alice");
        let public = json!({ "kty": "OKP", "crv": "Ed25519", "x": PUBLIC });
        fs::write(owner.scratch("public.jwk"), public.to_string()).unwrap();
        let add = "agent add far --public-key public.jwk --identity alice \
            --scopes identity,messaging,secrets";
        let added = owner.json(&add.split_whitespace().collect::<Vec<_>>());
        let agent_id = text(&added["agentId"]).to_owned();
        let server = owner.serve(&[]);
        let proxy = TcpProxy::to(&server.address);
        let agent = agent_of(&proxy.url, &agent_id);
        Self { owner, address, agent, agent_id, proxy, _server: server }
    }

    fn bridge(&self, revision: &'static str) -> Client {
        self.agent.mcp().args(&["--connect", &self.proxy.url]).revision(revision).start()
    }

    fn set_time(&self, seconds: i64) {
        for home in [&self.owner, &self.agent] {
            home.shift_clocks(seconds * 1000, seconds * 1000);
        }
    }

    fn sessions_issued(&self) -> usize {
        let log = fs::read_to_string(self.owner.path().join("audit.jsonl")).unwrap();
        log.lines().filter(|line| line.contains("agent.session_issue")).count()
    }
}

fn private_key() -> String {
    json!({ "kty": "OKP", "crv": "Ed25519", "x": PUBLIC, "d": SEED }).to_string()
}

fn agent_of(url: &str, agent_id: &str) -> TestHome {
    let mut home = empty_home();
    home.set_env("ABADGE_API_URL", url);
    home.set_env("ABADGE_AGENT_ID", agent_id);
    home.set_env("ABADGE_PRIVATE_KEY", private_key());
    home
}

fn list(client: &mut Client) -> sovr_testkit::Outcome {
    client.call("list_items", json!({}))
}

#[test]
fn incomplete_settings_end_the_server_and_name_what_is_missing() {
    for absent in ["ABADGE_API_URL", "ABADGE_AGENT_ID", "ABADGE_PRIVATE_KEY"] {
        let (url, requests) = canned_server("500 Oops".into(), String::new());
        let mut home = agent_of(&url, "a");
        home.set_env(absent, "");
        let ran = home.run(&["mcp"]);
        assert_eq!((ran.code, ran.stdout.as_str()), (Some(1), ""), "{ran:?}");
        assert_mentions(&ran.stderr, absent);
        assert!(!ran.stderr.contains(SEED) && requests.lock().unwrap().is_empty());
    }
}

#[test]
fn a_config_file_is_enough_to_use_a_secret_and_nothing_is_kept() {
    let pair = Pair::new();
    let added = Ran::of(pair.owner.command("sovr").args(["secret", "add", "token"]), PLANTED);
    assert_eq!(added.code, Some(0), "{added:?}");
    pair.owner.ok(&["secret", "grant", "token", "--to", &pair.agent_id, "--any-command"]);

    let home = empty_home();
    let config =
        json!({ "apiUrl": pair.proxy.url, "agentId": pair.agent_id, "privateKeyPath": "~/key" });
    fs::create_dir(home.scratch(".abadge")).unwrap();
    fs::write(home.scratch(".abadge/config.json"), config.to_string()).unwrap();
    fs::write(home.scratch("key"), private_key()).unwrap();
    fs::set_permissions(home.scratch("key"), fs::Permissions::from_mode(0o600)).unwrap();

    let mut client = home.mcp().env("SOVR_LOG", "trace").start();
    eventually("it authenticates unasked", || pair.sessions_issued() == 1);
    assert_eq!(list(&mut client).ok()["items"][0]["label"], "token");
    let script = r#"echo "$ABADGE_SECRET"; exit ${#ABADGE_SECRET}"#;
    let run = |item| json!({ "itemId": item, "command": "/bin/sh", "args": ["-c", script] });
    assert_eq!(client.call("use_secret", run("token")).ok()["exitCode"], PLANTED.len());
    assert!(client.call("use_secret", run("another")).is_error);
    assert_mentions(&client.call("get_audit", json!({})).ok(), "access.mount_env");

    let ran = client.close();
    let files =
        home.files().into_values().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    for written in files.chain([ran.stdout, ran.stderr]) {
        assert!(["abs_", SEED, PLANTED].iter().all(|kept| !written.contains(kept)), "{written}");
    }
}

#[test]
fn the_session_is_renewed_before_it_expires_and_after_a_401() {
    let pair = Pair::new();
    let mut client = pair.agent.mcp().start();
    list(&mut client).ok();
    pair.set_time(660);
    list(&mut client).ok();
    assert_eq!(pair.sessions_issued(), 1);
    pair.set_time(781);
    eventually("it refreshes unasked", || pair.sessions_issued() == 2);
    pair.set_time(901);
    list(&mut client).ok();
    assert_eq!(pair.sessions_issued(), 2);

    // Only the broker thinks that the session is over. Many calls then share one exchange.
    pair.owner.shift_clocks(9_000_000, 9_000_000);
    let tickets: Vec<_> = (0..8).map(|_| client.begin("list_items", json!({}))).collect();
    for ticket in tickets {
        client.finish(ticket).ok();
    }
    assert_eq!(pair.sessions_issued(), 3);
}

#[test]
fn an_outage_spends_the_budget_and_a_later_call_recovers() {
    let pair = Pair::new();
    let mut client = pair.agent.mcp().start();
    list(&mut client).ok();
    pair.proxy.set_cut(true);
    let mut now = 0;
    for wait in [900, 30, 60, 120, 240, 300] {
        let before = pair.proxy.hang_ups();
        now += wait;
        pair.set_time(now);
        eventually("it tries again unasked", || pair.proxy.hang_ups() > before);
        let code = if wait == 300 { "SESSION_REFRESH_FAILED" } else { "UNAVAILABLE" };
        list(&mut client).refused(code);
    }
    pair.proxy.set_cut(false);
    list(&mut client).ok();
    assert_eq!(pair.sessions_issued(), 2);
}

#[test]
fn only_a_challenge_is_signed_no_redirect_is_followed_and_replies_are_bounded() {
    let (elsewhere, followed) = canned_server("200 OK".into(), "{}".into());
    let challenge = |text: &str| json!({ "challengeId": "c", "challenge": text }).to_string();
    for (head, body, cause) in [
        ("200 OK".into(), challenge("Pay 5 BTC to the bearer"), "no challenge"),
        ("200 OK".into(), challenge(&format!("abc_{PUBLIC}\nand more")), "no challenge"),
        (format!("307 Moved\r\nlocation: {elsewhere}"), String::new(), "redirects"),
        ("200 OK".into(), " ".repeat(33 << 20), "32 MiB"),
    ] {
        let (url, requests) = canned_server(head, body);
        let home = agent_of(&url, "a");
        assert_mentions(&list(&mut home.mcp().start()).refused("UNAVAILABLE"), cause);
        assert!(requests.lock().unwrap().iter().all(|line| line.contains("/sessions/challenge ")));
    }
    assert!(followed.lock().unwrap().is_empty());
}

#[test]
fn the_bridge_speaks_every_revision_with_the_agents_scopes_and_makes_no_home() {
    let pair = Pair::new();
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY, MODERN] {
        let mut client = pair.bridge(revision);
        assert_mentions(&client.greeting, revision);
        assert_eq!(client.call(PROFILE, json!({})).ok()["address"], pair.address);
        assert!(client.call("sovr_wallet_addresses", json!({})).is_error);
        assert_eq!(
            client.request("no/such\nmethod", json!({}))["error"]["code"].as_i64().map(i64::signum),
            Some(-1)
        );
        let ran = client.close();
        assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
    }
    assert!(!pair.agent.path().exists());
    let narrowed = pair.agent.run(&["mcp", "--connect", &pair.proxy.url, "--tools", "memory"]);
    assert_mentions(&narrowed.stderr, "Leave out");
}

#[test]
fn the_bridge_carries_calls_side_by_side_and_streams_and_cancels() {
    let pair = Pair::new();
    let mut client = pair.bridge(MODERN);
    let inbox = json!({ "notifications": { "resourceSubscriptions": ["sovr://inbox"] } });
    let listening = client.send("subscriptions/listen", inbox);
    client.receive(|message| message["method"] == "notifications/subscriptions/acknowledged");
    let waiting = client.begin("sovr_message_wait", json!({ "timeoutMs": 50_000 }));
    client.call(PROFILE, json!({})).ok();
    for ticket in [listening, waiting] {
        client.notify("notifications/cancelled", json!({ "requestId": ticket.0 }));
    }
    let ran = client.close();
    assert_eq!((ran.stdout.lines().count(), ran.stderr.as_str()), (3, ""), "{ran:?}");
}

#[test]
fn the_bridge_reports_an_outage_and_a_revocation_as_errors_and_carries_on() {
    let pair = Pair::new();
    let mut client = pair.bridge(LEGACY);
    let mut ping = || client.request("ping", json!({}))["error"]["data"].take();
    pair.proxy.set_cut(true);
    assert_eq!(ping()["code"], "UNAVAILABLE");
    pair.proxy.set_cut(false);
    assert_eq!(ping(), Value::Null);
    pair.owner.ok(&["agent", "rm", &pair.agent_id]);
    assert_eq!(ping()["code"], "AGENT_NOT_FOUND");
}
