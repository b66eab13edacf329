//! `sovr setup` and `sovr completions`.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::{Launch, PASSPHRASE};

use crate::world::{STATUS, assert_mentions, empty_home, text};

#[test]
fn each_clients_configuration_starts_the_pinned_identity() {
    let home = empty_home();
    let (_, bob) = (home.init("alice"), home.init("bob"));
    for (client, list) in [
        ("claude-code", "mcpServers"),
        ("claude-desktop", "mcpServers"),
        ("cursor", "mcpServers"),
        ("vscode", "servers"),
    ] {
        let printed = home.ok(&["setup", client, "bob"]);
        assert!(!printed.contains(PASSPHRASE));
        let entry = serde_json::from_str::<Value>(&printed).unwrap()[list]["sovr"].take();
        let mut command = home.command(text(&entry["command"]));
        command
            .env_clear()
            .current_dir("/")
            .args(entry["args"].as_array().unwrap().iter().map(text));
        command.envs(
            entry["env"].as_object().unwrap().iter().map(|(name, value)| (name, text(value))),
        );
        command.env("SOVR_PASSPHRASE", PASSPHRASE);
        let status = Launch::new(command).start().call(STATUS, json!({})).ok();
        assert_eq!(
            (&status["address"], &status["networks"]["btc"]),
            (&json!(bob), &json!("sandbox"))
        );
    }
}

#[test]
fn writing_keeps_the_rest_of_the_clients_file() {
    let home = empty_home();
    let alice = home.init("alice");
    for (client, old) in [
        (
            "claude-code",
            "\u{feff}{\"count\": 1.50,\r\n \"mcpServers\": {\"other\": {\"command\": \"kept\"}}}",
        ),
        (
            "cursor",
            "{\"mcpServers\": {\"sovr\": {\"command\": \"old\", \"env\": {\"MINE\": \"kept\"}}}}",
        ),
        ("vscode", "{\n  // kept\n  \"servers\": {},\n}"),
        ("codex", "model = 'm' # kept\n[mcp_servers.other]\ncommand = 'x'\n"),
    ] {
        let file = text(&home.json(&["setup", client, "--write"])["file"]).to_owned();
        fs::write(&file, old).unwrap();
        home.ok(&["setup", client, "--write"]);
        let once = fs::read_to_string(&file).unwrap();
        home.ok(&["setup", client, "--write"]);
        assert_eq!(fs::read_to_string(&file).unwrap(), once);
        assert!(
            once.contains("kept") && once.contains(&alice) && !once.contains("\"old\""),
            "{once}"
        );
    }
    let codex = fs::read_to_string(home.scratch(".codex/config.toml")).unwrap();
    assert_mentions(&codex, "[mcp_servers.sovr]\ncommand = \"/");
    assert_mentions(&codex, "env_vars = [\"SOVR_PASSPHRASE\"]");
}

#[test]
fn a_file_that_cannot_be_read_is_left_alone() {
    let home = empty_home();
    home.init("alice");
    for (client, broken) in [
        ("cursor", "{\"a\": "),
        ("cursor", "[]"),
        ("vscode", "{\"servers\": 1}"),
        ("codex", "a = hunter2"),
        ("codex", "mcp_servers = 1"),
    ] {
        fs::write(home.scratch("file"), broken).unwrap();
        let ran = home.run(&["setup", client, "--write", "--file", "file"]);
        assert!(ran.stderr.contains("left as it is") && !ran.stderr.contains("hunter2"), "{ran:?}");
        assert_eq!(fs::read_to_string(home.scratch("file")).unwrap(), broken);
    }
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(&empty_home().ok(&["completions", shell]), "set-autonomy");
    }
}
