//! A granted command is no way out of the jail.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::{Ran, TestHome};

use crate::support::jail::{PATH, home_of_alice, in_project, mcp, ok, plant};
use crate::support::project::plant_script;
use crate::support::proxy::canned_server;
use crate::support::secrets::{MARK, add_and_grant, store};
use crate::support::{assert_mentions, text};

const USE: &str = "use_secret";

/// Grants a script that finds the secret in `TOKEN`, and gives the call that runs it.
fn grant_script(home: &TestHome, name: &str, script: &str) -> Value {
    let path = plant_script(home, name, script);
    fs::create_dir_all(home.scratch("project")).unwrap();
    add_and_grant(home, &["--run", path.to_str().unwrap(), "--env", "TOKEN", "--dir", "project"]);
    json!({ "itemId": "api", "command": path })
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_granted_command_runs_in_a_second_jail() {
    let (home, (url, requests)) = (home_of_alice(), canned_server("200 OK".into(), String::new()));
    let user_home = home.scratch("").display().to_string();
    plant(&home, "private", "of the owner");
    let script = format!(
        r#"echo "${{#TOKEN}}" > length; cd {user_home}
        cat private login; ls home; touch outside; curl -s {url}; cat /proc/*/cmdline"#
    );
    let call = grant_script(&home, "tools/deploy", &script);
    ok(&home, &[], "echo of the agent > ~/login");

    let ran = mcp(&home, &[], "").start().call(USE, call).ok();
    let length = fs::read_to_string(home.scratch("project/length")).unwrap();
    assert_eq!(length.trim(), MARK.len().to_string());
    assert_mentions(&ran["stdout"], "deploy");
    for unseen in ["of the", "identities", "mcp"] {
        assert!(!text(&ran["stdout"]).contains(unseen), "{ran}");
    }
    assert!(!home.scratch("outside").exists() && requests.lock().unwrap().is_empty());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_mounted_secret_reaches_the_granted_command_and_not_the_agent() {
    let home = home_of_alice();
    add_and_grant(&home, &["--run", "/bin/cat {file}"]);
    let mut client = mcp(&home, &[], "").start();
    let id = client.call("mount_secret", json!({ "itemId": "api" })).ok()["mountId"].take();
    let ran = client.call(USE, json!({ "itemId": "api", "command": "cat", "args": [id] })).ok();
    assert_eq!(ran["stdout"], "[REDACTED]");
    ok(&home, &[], &format!("refused grep -r {MARK} ~ /tmp /run/sovr-jail/sockets"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_program_that_the_jail_can_change_gets_no_secret() {
    let home = home_of_alice();
    let call = grant_script(&home, "project/deploy", "touch ran");
    let refusal = mcp(&home, &[], "").start().call(USE, call).refused("POLICY_DENIED");
    assert_mentions(&refusal, "The jail can change");
    assert!(!home.scratch("project/ran").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_grant_for_any_command_does_not_hold() {
    let home = home_of_alice();
    add_and_grant(&home, &["--any-command"]);
    let mark = home.scratch("ran");
    let call = json!({ "itemId": "api", "command": "/usr/bin/touch", "args": [mark] });
    mcp(&home, &[], "").start().call(USE, call.clone()).refused("INVALID_CAPABILITY");
    assert!(!mark.exists());
    home.mcp().start().call(USE, call).ok();
    assert!(mark.exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_granted_command_has_the_owners_tools_and_author_but_nothing_that_the_agent_wrote() {
    let home = home_of_alice();
    plant(&home, ".gitconfig", "[user]\nname = Ada Owner\nemail = ada@example.com\n");
    plant(&home, "private", "of the owner");
    plant_script(&home, "versions/bin/node", "echo the owners node");
    plant_script(&home, "project/bin/node", "echo the agents node");
    let script = "node; git var GIT_AUTHOR_IDENT; echo \"$PATH\"; cat ~/private ~/login
        touch ~/cache && echo writable";
    let program = plant_script(&home, "tools/check", script);
    let folders = ["project/bin", "project/later", "versions/bin"].map(|it| home.scratch(it));
    let path = format!("{}:.:{PATH}", std::env::join_paths(folders).unwrap().display());
    store(&home, &["add", "api"], MARK);
    let grant = ["secret", "grant", "api", "--run", program.to_str().unwrap()];
    let granted = Ran::of(in_project(&home, "sovr").args(grant).env("PATH", path), "");
    assert_eq!(granted.code, Some(0), "{granted:?}");
    ok(&home, &[], "echo of the agent > ~/login; cp -r bin later");

    let call = json!({ "itemId": "api", "command": program });
    let ran = mcp(&home, &[], "").start().call(USE, call).ok();
    let lines = Vec::from_iter(text(&ran["stdout"]).lines());
    let [node, author, path, "writable"] = lines[..] else { panic!("{ran}") };
    assert_eq!(node, "the owners node");
    assert_mentions(&author, "Ada Owner <ada@example.com>");
    assert!(path.split(':').all(|it| it.starts_with('/') && !it.contains("project")), "{path}");
    assert!(!home.scratch("cache").exists());
}
