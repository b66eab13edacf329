//! Searching a home for planted text, agents of a broker, and reading a long answer.

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use sovr_core::result_size::RESULT_BYTES;
use sovr_testkit::echo::encodings;
use sovr_testkit::{Launch, Outcome, Ran, Served, TestHome};

use super::owner::{owner, owner_flag};
use super::{assert_mentions, empty_home, text, with};

/// Every marker has this in it.
pub const MARK: &str = "marker7731";
pub const PARTS: [&str; 3] = ["?token=marker7731q", "marker7731h", "marker7731b"];

/// Searches the home, its database, and whatever else was written.
#[track_caller]
pub fn assert_nowhere(home: &TestHome, marker: &str, written: &[String]) {
    let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let files = home.files().into_iter();
    let mut places =
        Vec::from_iter(files.map(|(path, it)| (path.display().to_string(), lossy(&it))));
    places.extend(written.iter().map(|text| (text.clone(), text.clone())));
    if let Some(url) = home.environment().get("SOVR_DATABASE_URL") {
        let every_row = "SELECT query_to_xml(format('SELECT t::text FROM sovr.%I t', tablename), \
            false, false, '') FROM pg_tables WHERE schemaname = 'sovr'";
        let dump = Command::new("psql").arg(url).args(["-At", "-c", every_row]).output().unwrap();
        assert_mentions(&lossy(&dump.stdout), "<row>");
        places.push(("the database".to_owned(), lossy(&dump.stdout)));
    }
    for form in encodings(marker) {
        // The end of a marker's base64 depends on what follows it.
        let form = form.trim_end_matches('=');
        let form = &form[..form.floor_char_boundary(form.len() - 1)];
        for (place, content) in &places {
            assert!(!content.contains(form), "{form} is in {place}");
        }
    }
}

/// Stores [`MARK`] as `api`, and grants it with these flags.
#[track_caller]
pub fn add_and_grant(home: &TestHome, flags: &[&str]) {
    let add = ["secret", "add", "api", &owner_flag(home)];
    let added = Ran::of(home.command("sovr").args(add), MARK);
    assert_eq!(added.code, Some(0), "{added:?}");
    owner(home, &[&["secret", "grant", "api"], flags].concat());
}

/// Alice, who unlocks herself, and a vault with the variables of this `.env` text.
#[track_caller]
pub fn home_with(variables: &str) -> TestHome {
    let home = empty_home();
    home.init("alice");
    store(&home, &["import", "-"], variables);
    home
}

/// Runs `sovr secret` with this input, and gives its output.
#[track_caller]
pub fn store(home: &TestHome, args: &[&str], input: &str) -> String {
    let ran = Ran::of(home.command("sovr").arg("secret").args(args), input);
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.stdout
}

/// Gives the grant's id.
#[track_caller]
pub fn grant_url(home: &TestHome, label: &str, url: &str, flags: &[&str]) -> String {
    let granted = home.json(&[&["secret", "grant", label, "--url", url], flags].concat());
    text(&granted["id"]).to_owned()
}

/// Runs `sovr`, which must fail, and gives its reason.
#[track_caller]
pub fn reason_of(home: &TestHome, args: &[&str]) -> String {
    let ran = home.run(args);
    assert!(matches!(ran.code, Some(1..)), "sovr {args:?}: {ran:?}");
    ran.stderr
}

/// The entries with this action, in every log of the home.
pub fn audited(home: &TestHome, action: &str) -> Vec<Value> {
    let logs = home.files().into_iter().filter(|(path, _)| path.ends_with("audit.jsonl"));
    let lines = String::from_iter(logs.map(|(_, log)| String::from_utf8(log).unwrap()));
    let entries = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries.filter(|entry| entry["action"] == action).collect()
}

/// The header for a `USER:PASSWORD`.
pub fn basic(pair: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

pub fn remote_agent(home: &TestHome, name: &str) -> Value {
    home.json(&["agent", "add", name, "--scopes", "secrets"])
}

pub fn remote_client(elsewhere: &TestHome, agent: &Value, broker: &Served) -> Launch {
    (elsewhere.mcp())
        .env("ABADGE_API_URL", format!("http://{}", broker.address))
        .env("ABADGE_AGENT_ID", text(&agent["agentId"]))
        .env("ABADGE_PRIVATE_KEY_PATH", text(&agent["privateKeyPath"]))
}

pub fn piece_of(result: &Value) -> Vec<u8> {
    match result["bodyBase64"].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap(),
        None => text(&result["body"]).into(),
    }
}

/// As a model does that fills in every field, and follows `nextOffset`.
#[track_caller]
pub fn read_all(mut call: impl FnMut(Value) -> Outcome, request: &Value) -> Vec<u8> {
    let (mut whole, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let mut result = call(with(request.clone(), "offset", offset)).ok();
        assert!(result.to_string().len() <= RESULT_BYTES, "{}", result.to_string().len());
        whole.extend(piece_of(&result));
        offset = result["nextOffset"].take();
        assert_eq!(result["truncated"], !offset.is_null());
        assert_eq!(result["size"] == whole.len(), offset.is_null());
    }
    whole
}
