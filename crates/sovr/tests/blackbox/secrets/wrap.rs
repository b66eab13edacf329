//! `sovr setup --wrap`, and the server that it makes a client start.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sovr_testkit::{Ran, TestHome};

use crate::support::holder::unlock;
use crate::support::owner::{owner, under_one_passphrase};
use crate::support::project::{in_project, plant};
use crate::support::proxied::{Proxied, WAITING_CLIENT, is_placeholder};
use crate::support::secrets::{MARK, assert_nowhere, grant_url, home_with, reason_of};
use crate::support::site::Site;
use crate::support::{POLICY, assert_mentions, text};

fn home() -> TestHome {
    home_with("UNRELATED=planted-unrelated")
}

/// The arguments that wrap the server `tracker`.
fn wrap<'a>(client: &'a str, file: &'a Path, more: &[&'a str]) -> Vec<&'a str> {
    [&["setup", client, "--wrap", "tracker", "--file", file.to_str().unwrap()], more].concat()
}

fn plant_tracker(home: &TestHome, entry: Value) -> std::path::PathBuf {
    plant(home, "mcp.json", &json!({ "mcpServers": { "tracker": entry } }).to_string())
}

fn waiting_server(env: Value) -> Value {
    json!({ "command": "/bin/sh", "args": ["-c", WAITING_CLIENT], "env": env })
}

fn entry_in(file: &Path) -> Value {
    serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap()["mcpServers"]["tracker"]
        .take()
}

/// As the client would start it.
fn command_of(home: &TestHome, entry: &Value) -> Command {
    assert!(text(&entry["command"]).ends_with("/sovr"), "{entry}");
    let mut command = in_project(home, "sovr");
    command.env_remove("SOVR_MCP_HOME").args(entry["args"].as_array().unwrap().iter().map(text));
    command.envs(entry["env"].as_object().unwrap().iter().map(|(name, it)| (name, text(it))));
    command
}

fn names(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|it| text(&it[field]).to_owned()).collect()
}

#[test]
fn in_each_format_the_key_leaves_the_file_and_all_else_stays() {
    let json = r#"{
  // my note
  "mcpServers": {
    "tracker": { "command": "npx", "args": ["tracker"], "env": { "GITHUB_TOKEN": "VALUE", "MODE": "fast" } },
    "other":   { "command": "untouched" }
  }
}"#;
    let toml = r#"# my note
[mcp_servers.tracker]
command = "npx"
args = ["tracker"]

[mcp_servers.tracker.env]
GITHUB_TOKEN = "VALUE"
MODE = "fast"

[mcp_servers.other]
command   = "untouched"
"#;
    let opencode = r#"{
  /* my note */
  "mcp": {
    "tracker": { "type": "local", "command": ["npx", "tracker"],
      "environment": { "MODE": "fast", "GITHUB_TOKEN": "VALUE" } },
    "other":   { "type": "local", "command": ["untouched"] }
  }
}"#;
    let home = home();
    for (client, name, template, profile) in [
        ("cursor", "mcp.json", json, "mcp-tracker"),
        ("codex", "config.toml", toml, "mcp-tracker-2"),
        ("opencode", "opencode.json", opencode, "mcp-tracker-3"),
    ] {
        let value = format!("{MARK}-{client}");
        let before = template.replace("VALUE", &value);
        let file = plant(&home, name, &before);
        let plan = home.ok(&wrap(client, &file, &[]));
        assert_mentions(&plan, "https://api.github.com");
        assert_eq!(fs::read_to_string(&file).unwrap(), before);

        let said = home.ok(&wrap(client, &file, &["--write"]));
        let after = fs::read_to_string(&file).unwrap();
        for line in before.lines().filter(|it| it.contains("my note") || it.contains("untouched")) {
            assert_mentions(&after, line);
        }
        let words = after.replace([' ', '\n', '"'], "");
        assert_mentions(&words, &format!("--profile,{profile},--,npx,tracker"));
        assert!(after.contains("fast") && !after.contains("GITHUB_TOKEN"), "{after}");
        assert_nowhere(&home, MARK, &[plan, said, after]);
        let echo = ["exec", "--profile", profile, "--", "/bin/sh", "-c", "echo $GITHUB_TOKEN"];
        assert_eq!(home.ok(&echo).trim(), value);
    }
    // No backup keeps the key either.
    let files = fs::read_dir(home.scratch("")).unwrap().map(|it| it.unwrap().path());
    assert_nowhere(
        &home,
        MARK,
        &Vec::from_iter(files.filter_map(|it| fs::read_to_string(it).ok())),
    );
}

#[test]
fn the_server_gets_a_placeholder_that_works_and_no_other_profiles() {
    let (home, site) = (home(), Site::start());
    grant_url(&home, "UNRELATED", &site.url("/"), &[]);
    let file =
        plant_tracker(&home, waiting_server(json!({ "TRACKER_TOKEN": MARK, "MODE": "fast" })));
    home.ok(&wrap(
        "cursor",
        &file,
        &["--write", "--url", &site.url("/v1"), "--header", "X-Key: {}"],
    ));

    let server = Proxied::of(&mut command_of(&home, &entry_in(&file)));
    assert!(is_placeholder(&server.env["TRACKER_TOKEN"]));
    assert_eq!(server.expand("$MODE $UNRELATED"), "fast $UNRELATED");
    server.get(&site.url("/v2"), &["X-Key: $TRACKER_TOKEN"]).refused("POLICY_DENIED");
    server.get(&site.url("/v1"), &["X-Key: $TRACKER_TOKEN"]).ok();
    assert_eq!(site.last().headers["x-key"], MARK);
}

#[test]
fn a_second_wrap_moves_a_key_that_was_left_and_wraps_only_once() {
    let (home, site) = (home_with("KNOWN_KEY=planted-known"), Site::start());
    grant_url(&home, "KNOWN_KEY", &site.url("/known"), &["--query", "key"]);
    let keys = json!({ "KNOWN_KEY": "planted-servers-own", "ODD_TOKEN": MARK });
    let file = plant_tracker(&home, waiting_server(keys));
    let first = home.json(&wrap("cursor", &file, &["--write"]));
    assert_eq!(names(&first["moved"], "variable"), ["KNOWN_KEY"]);
    assert_eq!(names(&first["left"], "key"), ["ODD_TOKEN"]);
    let once = entry_in(&file);
    assert_eq!(home.json(&wrap("cursor", &file, &["--write"]))["written"], false);
    assert_eq!(entry_in(&file), once);

    home.ok(&wrap("cursor", &file, &["--write", "--key", "ODD_TOKEN", "--url", &site.url("/odd")]));
    let twice = entry_in(&file);
    assert_eq!((&twice["args"], &twice["env"]), (&once["args"], &json!({})));
    let server = Proxied::of(&mut command_of(&home, &twice));
    server.get(&site.url("/known?key=$KNOWN_KEY"), &[]).ok();
    assert_eq!(site.last().target, "/known?key=planted-servers-own");
    server.get(&site.url("/odd"), &["Authorization: Bearer $ODD_TOKEN"]).ok();
    assert_eq!(site.last().headers["authorization"], format!("Bearer {MARK}"));
}

#[test]
fn keys_that_cannot_work_as_placeholders_are_named_and_left() {
    let (home, bearer) = (home(), format!("Bearer {MARK}"));
    let database = format!("postgres://me:{MARK}@db.invalid/app");
    for (entry, named) in [
        (waiting_server(json!({ "ODD_TOKEN": MARK })), "ODD_TOKEN, since sovr does not know"),
        (waiting_server(json!({ "DATABASE_URL": database })), "DATABASE_URL, since it is no key"),
        (json!({ "command": "npx", "args": ["--api-key", MARK] }), "among its arguments"),
        (json!({ "command": "docker", "env": { "GITHUB_TOKEN": MARK } }), "GITHUB_TOKEN, since"),
        (
            json!({ "url": "https://mcp.invalid/", "headers": { "Authorization": bearer } }),
            "the header Authorization",
        ),
        (waiting_server(json!({ "GITHUB_TOKEN": "${GITHUB_TOKEN}" })), "no key that can be moved"),
    ] {
        let file = plant_tracker(&home, entry.clone());
        let said = home.ok(&wrap("cursor", &file, &["--write"]));
        assert!(said.contains(named) && !said.contains(MARK), "{said}");
        assert_eq!(entry_in(&file), entry);
    }
    assert_eq!(home.json(&["secret", "grants"])["grants"], json!([]));
}

#[test]
fn a_mistake_changes_neither_the_file_nor_the_vault() {
    let (home, url) = (home(), "https://api.invalid/");
    let entry = waiting_server(json!({ "ONE_TOKEN": MARK, "OTHER_TOKEN": MARK }));
    let file = plant_tracker(&home, entry.clone());
    for (flags, why) in [
        (&["--url", url][..], "--key"),
        (&["--url", url, "--key", "THIRD_TOKEN"], "THIRD_TOKEN"),
        (&["--url", url, "--key", "ONE_TOKEN", "--header", "X-Key"], "colon"),
    ] {
        let args = wrap("cursor", &file, &[&["--write"], flags].concat());
        assert_mentions(&reason_of(&home, &args), why);
    }
    let misspelt = ["setup", "cursor", "--wrap", "traker", "--file", file.to_str().unwrap()];
    assert_mentions(&reason_of(&home, &misspelt), "tracker");
    assert_eq!(entry_in(&file), entry);
    assert!(!home.ok(&["secret", "list"]).contains("TOKEN"));
}

#[test]
fn a_locked_vault_stops_the_wrapping_and_the_server_until_the_owner_opens_it() {
    let home = &under_one_passphrase(POLICY).home;
    let entry = waiting_server(json!({ "GITHUB_TOKEN": MARK }));
    let file = plant_tracker(home, entry.clone());
    let args = wrap("cursor", &file, &["--write"]);
    assert_mentions(&reason_of(home, &args), "passphrase");
    assert_eq!(entry_in(&file), entry);

    owner(home, &args);
    let locked = Ran::of(&mut command_of(home, &entry_in(&file)), "");
    assert!(locked.code != Some(0) && locked.stdout.is_empty(), "{locked:?}");
    assert_mentions(&locked.stderr, "unlock");
    unlock(home, &[]);
    let server = Proxied::of(&mut command_of(home, &entry_in(&file)));
    assert!(is_placeholder(&server.env["GITHUB_TOKEN"]));
}
