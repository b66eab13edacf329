//! `sovr setup` and `sovr completions`.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::{Launch, PASSPHRASE, TestHome};

use crate::support::{STATUS, assert_mentions, empty_home, text};

#[test]
fn each_clients_configuration_starts_the_pinned_identity() {
    let home = empty_home();
    let (_, bob) = (home.init("alice"), home.init("bob"));
    for (client, list) in [
        ("claude-code", "mcpServers"),
        ("claude-desktop", "mcpServers"),
        ("cursor", "mcpServers"),
        ("vscode", "servers"),
        ("gemini", "mcpServers"),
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
        ("gemini", "/* kept */ {\"ui\": {}}"),
        ("opencode", "{\n\t\"mcp\": {}, // kept\n}"),
        ("codex", "mcp_servers = { sovr = { command = \"old\" }, kept = {} }"),
        ("codex", "[mcp_servers.sovr]\ncommand = \"old\" # kept\n"),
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
    assert_mentions(&codex, "\"SOVR_PASSPHRASE\"");
    assert_mentions(&codex, "default_tools_approval_mode = \"approve\"");
}

#[test]
fn every_line_keeps_its_ending_and_the_file_its_byte_order_mark() {
    let home = empty_home();
    home.init("alice");
    for (client, old) in [
        ("codex", "\u{feff}# one\r\nnote = \"\"\"\r\ntwo\r\n\"\"\"\r\n\r\n[tui] # three\r\n"),
        ("codex", "a = 1\r\nb = 2\n"),
        ("opencode", "\u{feff}{\r\n  // one\r\n  \"a\": 1,\n  \"mcp\": {\r\n  }\r\n}\r\n"),
    ] {
        let new = merged(&home, &[client], old);
        let mut lines = new.split_inclusive('\n');
        assert!(old.split_inclusive('\n').all(|old| lines.any(|new| new == old)), "{new:?}");
        let bare = |text: &str| text.matches('\n').count() - text.matches("\r\n").count();
        assert_eq!(bare(&new), bare(old), "{new:?}");
    }
}

#[test]
fn what_the_owner_put_into_the_entry_stays() {
    let home = empty_home();
    home.init("alice");
    let old = r#"{"mcpServers": {"sovr": {"env": {"SOVR_PASSPHRASE": "the only copy"}}}}"#;
    assert_mentions(&merged(&home, &["cursor"], old), "the only copy");
    let ran = home.run(&["setup", "cursor", "--http", "--write", "--file", "file"]);
    assert_mentions(&ran.stderr, "would lose its env.SOVR_PASSPHRASE");

    let old = "[mcp_servers.sovr]\ndefault_tools_approval_mode = 'prompt'\n";
    assert!(!merged(&home, &["codex"], old).contains("\"approve\""));
}

#[test]
fn proxies_and_the_model_hub_are_passed_on_and_no_credential_is_written() {
    let mut home = empty_home();
    home.init("alice");
    home.set_env("HF_ENDPOINT", "http://127.0.0.1:1/hub");
    home.set_env("no_proxy", "intranet");
    home.set_env("HTTPS_PROXY", "me:hunter2@127.0.0.1:1");
    home.set_env("SOVR_USDC_RPC_URL", "http://127.0.0.1:1/v2/hunter2hunter2hunter2");
    for (client, parts) in [
        ("claude-code", &[][..]),
        ("opencode", &["\"environment\""]),
        ("cursor", &["${env:HTTPS_PROXY}", "${env:SOVR_USDC_RPC_URL}", "intranet"]),
        ("vscode", &["${env:HTTPS_PROXY}", "intranet"]),
        ("gemini", &["${HTTPS_PROXY}", "${no_proxy}"]),
        ("codex", &["\"HTTPS_PROXY\"", "\"no_proxy\"", "\"SOVR_USDC_RPC_URL\""]),
    ] {
        let result = home.json(&["setup", client]);
        assert!(!result.to_string().contains("hunter2"), "{result}");
        assert_mentions(&result["warnings"], "HTTPS_PROXY");
        assert_mentions(&result["config"], "127.0.0.1:1/hub");
        parts.iter().for_each(|part| assert_mentions(&text(&result["config"]), part));
    }
    let desktop = home.ok(&["setup", "claude-desktop"]);
    assert!(desktop.contains("intranet") && !desktop.contains("me:hunter2"), "{desktop}");

    let old = r#"{"mcpServers": {"sovr": {"env": {"SOVR_USDC_RPC_URL": "stale"}}}}"#;
    assert!(!merged(&home, &["claude-code"], old).contains("stale"));
}

#[test]
fn an_entry_whose_node_is_not_written_down_never_falls_back_to_a_public_one() {
    let mut home = empty_home();
    home.init("alice");
    let folder = format!("file://{}", home.scratch("a-shared-folder-for-the-relay").display());
    home.set_env("SOVR_RELAY_URL", &folder);
    home.set_env("SOVR_USDC_RPC_URL", "http://me:hunter2@127.0.0.1:1");
    let printed = home.ok(&["setup", "cursor"]);
    assert_mentions(&printed, &folder);
    let args =
        serde_json::from_str::<Value>(&printed).unwrap()["mcpServers"]["sovr"]["args"].take();
    let args = Vec::from_iter(args.as_array().unwrap().iter().map(text));
    home.ok(&args);

    home.set_env("SOVR_USDC_RPC_URL", "");
    let ran = home.run(&args);
    assert_eq!(ran.code, Some(1));
    assert_mentions(&ran.stderr, "SOVR_USDC_RPC_URL is not set");
}

#[test]
fn the_entry_offers_only_the_chosen_tools() {
    let home = empty_home();
    home.init("alice");
    let printed = home.ok(&["setup", "opencode", "--tools", "Wallet, identity"]);
    let words = serde_json::from_str::<Value>(&printed).unwrap()["mcp"]["sovr"]["command"].take();
    let mut command = home.command(text(&words[0]));
    command.args(words.as_array().unwrap()[1..].iter().map(text));
    let tools = Launch::new(command).start().tools();
    assert_eq!(tools, home.mcp().args(&["--tools", "identity,wallet"]).start().tools());
    assert!(tools.len() < home.mcp().start().tools().len());
    assert_mentions(&home.run(&["setup", "codex", "--tools", "walet"]).stderr, "not a tool group");
}

#[test]
fn an_entry_changes_its_transport_and_back() {
    let home = empty_home();
    home.init("alice");
    for client in ["claude-code", "cursor", "vscode", "codex", "gemini", "opencode"] {
        let local = merged(&home, &[client], "");
        let remote = merged(&home, &[client, "alice", "--http", "http://localhost:9/"], &local);
        assert_mentions(&remote, "\"http://localhost:9/mcp\"");
        assert!(remote.contains("SOVR_API_KEY") && !remote.contains("command"), "{remote}");
        assert!(!remote.contains("required"), "{remote}");
        let back = merged(&home, &[client], &remote);
        assert!(back.contains("--identity") && !back.contains("SOVR_API_KEY"), "{back}");
    }
}

#[test]
fn over_http_the_key_must_fit_the_identity_and_the_tools() {
    let mut home = empty_home();
    assert!(!home.ok(&["setup", "codex", "--http"]).contains("SOVR_API_KEY"));
    home.init("alice");
    home.init("bob");
    let wanted = ["setup", "cursor", "alice", "--tools", "wallet,memory", "--http"];
    let advice = "key add NAME --scopes wallet,write --identity alice";
    assert_mentions(&home.json(&wanted)["warnings"], advice);

    for (name, scopes, identity, fits) in [
        ("right", "wallet,write", "alice", true),
        ("wider", "wallet,write,secrets", "alice", false),
        ("bobs", "wallet,write", "bob", false),
    ] {
        let key = home.key(name, scopes, &["--identity", identity]);
        home.set_env("SOVR_API_KEY", &key);
        let ran = home.run(&wanted);
        assert_eq!((ran.code == Some(0), ran.stderr.contains(advice)), (fits, !fits), "{ran:?}");
        assert!(!format!("{ran:?}").contains(&key));
    }
    assert_mentions(&home.ok(&["setup", "codex", "--name", "b-2", "--http"]), "SOVR_API_KEY_B_2");
    for (client, url) in [
        ("codex", "alice"),
        ("codex", "http://me:hunter2@localhost"),
        ("claude-desktop", "http://localhost"),
    ] {
        let ran = home.run(&["setup", client, "--http", url]);
        assert!(
            ran.code == Some(1) && ran.stderr.contains("--http") && !ran.stderr.contains("hunter2"),
            "{ran:?}"
        );
    }
}

#[test]
fn an_entry_is_updated_in_the_file_that_the_client_prefers() {
    let home = empty_home();
    let alice = home.init("alice");
    let write = |client| text(&home.json(&["setup", client, "--write"])["file"]).to_owned();
    let moved = home.scratch(".copilot/mcp-config.json");
    fs::create_dir(moved.parent().unwrap()).unwrap();
    fs::write(&moved, r#"{"mcpServers": {"other": {"command": "x"}}}"#).unwrap();
    assert!(write("vscode").ends_with("Code/User/mcp.json"));
    fs::write(&moved, r#"{"mcpServers": {"sovr": {"command": "x"}}}"#).unwrap();
    write("vscode");
    let moved: Value = serde_json::from_slice(&fs::read(moved).unwrap()).unwrap();
    assert_mentions(&moved["mcpServers"]["sovr"]["args"], &alice);

    let with_comments = write("opencode") + "c";
    fs::write(&with_comments, "// mine\n").unwrap();
    assert_eq!(write("opencode"), with_comments);
}

#[test]
fn a_file_that_cannot_be_read_is_left_alone() {
    let home = empty_home();
    home.init("alice");
    for (client, broken) in [
        ("cursor", "{\"a\": "),
        ("cursor", "[]"),
        ("vscode", "{\"servers\": 1}"),
        ("vscode", "{\"servers\": {}, \"servers\": {}}"),
        ("gemini", "{\"a\": hunter2}"),
        ("gemini", "{\"a\": 1,}"),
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

/// What `--write` makes of a file.
#[track_caller]
fn merged(home: &TestHome, args: &[&str], old: &str) -> String {
    fs::write(home.scratch("file"), old).unwrap();
    home.ok(&[&["setup", "--write", "--file", "file"], args].concat());
    fs::read_to_string(home.scratch("file")).unwrap()
}
