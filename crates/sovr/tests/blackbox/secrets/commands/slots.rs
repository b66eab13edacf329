//! What a slot takes, and grants that amount to a shell.

use std::os::unix::fs::symlink;

use super::*;
use crate::support::terminal::Terminal;

const SHELL: [&str; 5] = ["secret", "grant", "api", "--run", "/bin/sh -c {line}"];

fn grants(home: &TestHome) -> Vec<Value> {
    home.json(&["secret", "grants"])["grants"].as_array().unwrap().clone()
}

#[test]
fn a_slot_takes_plain_words_or_what_its_pattern_allows() {
    let home = home();
    let granting = |flags: &[&str]| {
        home.run(&[&["secret", "grant", "api", "--run", "/bin/echo {text}"], flags].concat())
    };
    granting(&[]);
    let mut client = home.mcp().start();
    let mut echo = |value| client.call(USE, run("echo", &[value]));
    for hostile in [r"\! env", "a; id", "host=evil.example", "/proc/self/environ"] {
        assert_mentions(&echo(hostile).refused("PERMISSION_DENIED"), "--slot 'text=PATTERN'");
        assert_eq!(echo("Zoë, acme/web v1.2").ok()["stdout"], "Zoë, acme/web v1.2\n");
    }

    for (slot, cause) in [("text", "="), ("other=a", "no slot"), ("text=[", "unclosed")] {
        assert_mentions(&granting(&["--slot", slot]).stderr, cause);
    }
    granting(&["--slot", "text=#[0-9]+"]);
    assert_eq!(echo("#12").ok()["stdout"], "#12\n");
    // The wider grant is gone.
    assert_mentions(&echo("words").refused("PERMISSION_DENIED"), "matching #[0-9]+");
    assert_mentions(&client.call("list_items", json!({})).ok(), "{text} matching #[0-9]+");
}

#[test]
fn a_shell_is_granted_only_on_the_owners_yes() {
    let home = home();
    for flags in [&[][..], &["--slot", "line=.+"], &["--ask"]] {
        let ran = home.run(&[&SHELL, flags].concat());
        assert!(ran.code == Some(1) && ran.stderr.contains("--yes"), "{ran:?}");
    }
    for (answer, code, count) in [("", 1, 0), ("y", 0, 1)] {
        let mut terminal = Terminal::run(&home, &SHELL);
        terminal.answer("Grant it?", answer);
        assert_mentions(&terminal.finish(code), "full reveal");
        assert_eq!(grants(&home).len(), count);
    }
    revoke(&home);

    let mut client = home.mcp().start();
    home.ok(&[&SHELL[..], &["--slot", "line=true|echo one"]].concat());
    assert_eq!(client.call(USE, run("sh", &["-c", "echo one"])).ok()["stdout"], "one\n");
    client.call(USE, run("sh", &["-c", "echo two"])).refused("PERMISSION_DENIED");
    home.ok(&[&SHELL[..], &["--yes"]].concat());
    assert_eq!(client.call(USE, run("sh", &["-c", "echo two"])).ok()["stdout"], "two\n");
}

#[test]
fn a_stored_shell_without_a_yes_runs_nowhere_until_it_is_granted_again() {
    let owner = home();
    let (agent, server) = brokered(&owner);
    revoke(&owner);
    // Swapping the link leaves what an earlier release could store.
    let tool = owner.scratch("tool");
    symlink("/bin/echo", &tool).unwrap();
    grant(&owner, "api", &["--to", "far", "--run", "./tool -c {line}", "--timeout", "9"]);
    fs::remove_file(&tool).unwrap();
    symlink("/bin/sh", &tool).unwrap();

    let (mut client, call) = (agent.mcp().start(), run("tool", &["-c", "echo ran"]));
    assert_mentions(&client.call(USE, call.clone()).refused("PERMISSION_DENIED"), "or --yes");
    client.call(MOUNT, json!({ "itemId": "api" })).refused("PERMISSION_DENIED");
    assert_eq!(client.call("list_items", json!({})).ok()["items"], json!([]));
    let operator = server.with_key(&owner.key("ops", "operator", &[]));
    let stored = grants(&owner).remove(0);
    let new = json!({ "agentId": stored["to"], "itemId": "api", "capabilities": ["run"] });
    assert_eq!(operator.post("/v1/permissions", new).json()["code"], "VALIDATION_ERROR");

    let (_, step) = text(&stored["warnings"][1]).split_once("added to: sovr ").unwrap();
    let mut pasted = Command::new("/bin/sh");
    pasted.args(["-c", &format!("\"$0\" {step} --yes")]).arg(owner.command("sovr").get_program());
    let granted = pasted.env_clear().envs(owner.environment()).output().unwrap();
    assert!(granted.status.success(), "{granted:?}");
    assert_eq!(grants(&owner).len(), 1);
    assert_eq!(client.call(USE, call).ok()["stdout"], "ran\n");
}

#[test]
fn a_wide_grant_does_not_silence_a_narrow_one_that_asks() {
    let home = home();
    grant(&home, "api", &["--run", "/bin/echo close {n}", "--slot", "n=[0-9]+", "--ask"]);
    grant(&home, "api", &["--run", "/bin/echo {verb} {n}", "--slot", "n=.+"]);
    let mut client = home.mcp().start();
    for number in ["12", "#12"] {
        client.call(USE, run("echo", &["close", number])).refused("APPROVAL_REQUIRED");
        client.call(USE, run("echo", &["view", number])).ok();
    }
}
