//! A jail's own home, and its variables.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::{PASSPHRASE, Ran};

use crate::support::assert_mentions;
use crate::support::jail::{home_of_alice, jailed, ok, plant, run};
use crate::support::secrets::MARK;

#[test]
#[ignore = "needs bubblewrap"]
fn the_home_lasts_from_run_to_run_and_belongs_to_one_project() {
    let home = home_of_alice();
    ok(&home, &[], "echo kept > ~/login");
    assert_eq!(ok(&home, &[], "cat ~/login"), "kept\n");

    fs::create_dir(home.scratch("other")).unwrap();
    let script = "! cat ~/login && ! ls ~/.local/share/sovr";
    let ran = Ran::of(jailed(&home, &[], script).current_dir(home.scratch("other")), "");
    assert_eq!(ran.code, Some(0), "{ran:?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_home_starts_with_the_clients_settings_and_no_credential() {
    let home = home_of_alice();
    let servers = json!({
        "sovr": { "command": "sovr", "env": { "SOVR_PASSPHRASE": MARK } },
        "tracker": { "command": "tracker", "env": { "TOKEN": MARK } },
        "plain": { "command": "plain" },
    });
    let claude = json!({ "theme": "dark", "primaryApiKey": MARK, "mcpServers": servers });
    plant(&home, ".claude.json", &claude.to_string());
    plant(&home, ".claude/.credentials.json", MARK);
    plant(&home, ".codex/auth.json", MARK);
    plant(&home, ".codex/config.toml", "model = 'chosen'\n");
    plant(&home, ".npmrc", &format!("fund=false\n//registry.example/:_authToken={MARK}\n"));

    let first = run(&home, &[], "cat ~/.claude.json");
    assert_mentions(&first.stderr, "tracker");
    let seeded: Value = serde_json::from_str(&first.stdout).unwrap();
    assert_eq!(
        (&seeded["theme"], &seeded["mcpServers"]["plain"]),
        (&claude["theme"], &servers["plain"])
    );
    assert_eq!(seeded["mcpServers"]["sovr"]["command"], "/run/sovr-jail/bin/sovr");
    let script =
        format!("grep chosen ~/.codex/config.toml; grep fund ~/.npmrc; refused grep -r {MARK} ~");
    ok(&home, &[], &script);
}

#[test]
#[ignore = "needs bubblewrap"]
fn only_listed_variables_pass_and_those_that_the_owner_names() {
    let mut home = home_of_alice();
    for name in ["GITHUB_TOKEN", "SSH_AUTH_SOCK", "ANTHROPIC_API_KEY"] {
        home.set_env(name, MARK);
    }
    home.set_env("LANG", "C.UTF-8");
    home.set_env("WANTED", "passed");
    let seen = ok(&home, &["--env", "WANTED"], "env; cat /proc/*/environ /proc/*/cmdline || :");
    for passed in ["LANG=C.UTF-8\n", "WANTED=passed\n", "PATH=/run/sovr-jail/bin:"] {
        assert_mentions(&seen, passed);
    }
    for withheld in [MARK, PASSPHRASE, "SOVR_MCP_HOME", "SOVR_BTC_", "DBUS_"] {
        assert!(!seen.contains(withheld), "{withheld} is in {seen}");
    }
}
