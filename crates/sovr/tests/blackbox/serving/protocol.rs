//! What any MCP client may count on.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};
use sovr_testkit::{Client, LEGACY, Launch, MODERN, Outcome};

use crate::support::{STATUS, assert_mentions, empty_home, text};

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
const PONG: &str = "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}\n";

#[test]
fn every_revision_lists_and_calls_the_same_tools() {
    let home = empty_home();
    let tools = home.mcp().start().tools();
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY, MODERN] {
        let mut client = home.mcp().revision(revision).start();
        if revision == MODERN {
            assert_eq!(client.greeting["supportedVersions"].as_array().unwrap().len(), 5);
            assert_mentions(&client.greeting, r#""name":"sovr""#);
        } else {
            assert_eq!(client.greeting["protocolVersion"], revision);
            assert_eq!(client.greeting["serverInfo"]["name"], "sovr");
        }
        assert_mentions(&client.greeting["instructions"], STATUS);
        assert_eq!(client.tools(), tools);
        assert_eq!(client.call(STATUS, json!({})).ok()["unlocked"], false);
        assert_eq!(client.close().code, Some(0));
    }
}

#[test]
fn an_unknown_revision_is_offered_a_known_one() {
    let client = empty_home().mcp().revision("2031-01-01").start();
    assert_eq!(client.greeting["protocolVersion"], "2025-06-18");
}

#[test]
fn schemas_are_flat_annotated_and_small() {
    let tools = empty_home().mcp().start().tools();
    // The whole list may have 40 tools in 24 KB, so each tool gets its share.
    assert!(tools.len() <= 40 && json!(tools).to_string().len() <= tools.len() * 600);
    for tool in tools {
        let schema = tool["inputSchema"].as_object().unwrap();
        assert_eq!(schema["type"], "object");
        assert!(schema.keys().all(|key| ["type", "properties", "required"].contains(&&**key)));
        for property in schema["properties"].as_object().unwrap().values() {
            let mut keys = property.as_object().unwrap().keys();
            assert!(
                keys.all(|key| ["type", "enum", "items", "description"].contains(&&**key)),
                "{tool}"
            );
            assert!(property["type"].is_string() && property["description"].is_string());
        }
        assert!(tool["annotations"]["readOnlyHint"].is_boolean(), "{tool}");
    }
}

#[test]
fn the_manual_names_every_tool_and_argument() {
    let manual = include_str!("../../../../../docs/tools.md");
    for tool in empty_home().mcp().start().tools() {
        let start = format!("| `{}` |", text(&tool["name"]));
        let row = manual.lines().find(|line| line.starts_with(&start)).expect(&start);
        for argument in tool["inputSchema"]["properties"].as_object().unwrap().keys() {
            assert_mentions(&row, &format!("`{argument}`"));
        }
    }
}

#[test]
fn unlocking_does_not_change_the_tool_list() {
    let home = empty_home();
    let mut client = home.mcp().start();
    let locked = client.tools();
    client.call("sovr_wallet_addresses", json!({})).refused("LOCKED");
    client.call("sovr_identity_create", json!({ "custody": "env" })).ok();
    client.call("sovr_wallet_addresses", json!({})).ok();
    assert_eq!(client.tools(), locked);
}

#[test]
fn a_group_that_is_off_is_neither_listed_nor_callable() {
    let home = empty_home();
    let by_flag = home.mcp().args(&["--tools", " Identity,"]);
    let by_variable = Launch::new(home.command("sovr-mcp")).env("SOVR_TOOLS", "identity");
    for mut client in [by_flag.start(), by_variable.start()] {
        let tools = client.tools();
        assert_eq!(tools.len(), 5);
        assert!(tools.iter().all(|tool| text(&tool["name"]).starts_with("sovr_identity_")));
        let refused = client.request("tools/call", json!({ "name": "sovr_policy_status" }));
        assert_eq!(refused["error"]["code"], -32602);
        assert_mentions(&refused["error"]["message"], "wallet");
    }
    let mistyped = home.run(&["mcp", "--tools", "walet"]);
    assert_eq!((mistyped.code, mistyped.stdout.as_str()), (Some(2), ""));
    assert_mentions(&mistyped.stderr, "walet");
}

#[test]
fn a_line_past_a_limit_is_refused_by_name_and_the_server_lives_on() {
    let home = empty_home();
    let mut client = home.mcp().start();
    let mut call = |argument: String| {
        let params = format!(r#"{{"name":"{STATUS}","arguments":{{"x":{argument}}}}}"#);
        let line =
            format!(r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":"a"}}"#);
        client.write(&line);
        client.receive(|message| message["id"] == "a")
    };
    let nested = |levels: usize| "[".repeat(levels - 3) + &"]".repeat(levels - 3);

    assert_mentions(&call(format!("\"{}\"", "a".repeat(32 << 20)))["error"]["message"], "32 MiB");
    assert_mentions(&call(nested(65))["error"]["message"], "64 levels");
    assert_mentions(&call(nested(100_000))["error"]["message"], "64 levels");
    // Within the limits, it is the tool that refuses.
    Outcome::of(&call(nested(64))).refused("INVALID_INPUT");
    Outcome::of(&call(format!("\"{}\"", "a".repeat(17 << 20)))).refused("INVALID_INPUT");
    assert_alive(&mut client);
}

#[test]
fn a_line_that_is_not_a_message_gets_a_reason() {
    let home = empty_home();
    let mut client = home.mcp().start();
    for (line, code, reason) in [
        ("{\"jsonrpc\":", -32700, "not JSON"),
        (&format!("[{PING}]"), -32600, "Batches"),
        ("7", -32600, "JSON-RPC 2.0"),
        (r#"{"id":"a","method":"ping"}"#, -32600, "JSON-RPC 2.0"),
    ] {
        client.write(&line);
        let answer = client.receive(|message| message.get("error").is_some());
        assert_eq!(answer["error"]["code"], code, "{line}");
        assert_mentions(&answer["error"]["message"], reason);
    }
    assert_eq!(client.request("no/such", json!({}))["error"]["code"], -32601);
    assert_alive(&mut client);
}

#[test]
fn files_work_as_streams_however_they_were_saved() {
    let home = empty_home();
    let (input, output) = (home.scratch("in"), home.scratch("out"));
    let stray_response = r#"{"jsonrpc":"2.0","id":0,"result":{}}"#;
    fs::write(&input, format!("\u{feff}{PING}\r\n\r\n{stray_response}\n{PING}")).unwrap();
    let mut server = home.command("sovr-mcp");
    server.stdin(File::open(input).unwrap()).stdout(File::create(&output).unwrap());
    assert!(server.output().unwrap().status.success());
    assert_eq!(fs::read_to_string(output).unwrap(), PONG.repeat(2));
}

#[test]
fn sockets_work_as_streams_as_node_clients_give_them() {
    let home = empty_home();
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    writeln!(ours, "{PING}").unwrap();
    ours.shutdown(Shutdown::Write).unwrap();
    let [stdin, stdout] = [theirs.try_clone().unwrap(), theirs].map(OwnedFd::from);
    let ran = home.command("sovr-mcp").stdin(stdin).stdout(stdout).output().unwrap();
    let mut answer = String::new();
    ours.read_to_string(&mut answer).unwrap();
    assert_eq!((ran.status.code(), answer.as_str()), (Some(0), PONG));
}

#[test]
fn calls_in_flight_are_answered_after_stdin_closes() {
    let home = empty_home();
    home.init("alice");
    let mut client = home.mcp().start();
    let tickets: Vec<_> = (0..200).map(|_| client.begin(STATUS, json!({}))).collect();
    let stdout = client.close().stdout;
    let answers = stdout.lines().skip(1).map(|line| serde_json::from_str::<Value>(line).unwrap());
    let unlocked = answers.filter(|answer| Outcome::of(answer).ok()["unlocked"] == true);
    assert_eq!(unlocked.count(), tickets.len());
}

#[track_caller]
fn assert_alive(client: &mut Client) {
    assert_eq!(client.call(STATUS, json!({})).ok()["unlocked"], false);
}
