//! What a jail is shown in place of secrets, and how far that takes it.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::TestHome;

use crate::support::assert_mentions;
use crate::support::jail::{home_of_alice, ok, plant, run};
use crate::support::project::in_project;
use crate::support::proxied::{Proxied, is_placeholder};
use crate::support::secrets::{MARK, add_and_grant, grant_url};
use crate::support::site::Site;

/// Its `KEY` is granted for the site. Gives the file's text too.
fn with_imported_file(site: &Site) -> (TestHome, String) {
    let (home, text) =
        (home_of_alice(), format!("# was {MARK}0\nKEY={MARK}1\nPORT=3000\nIDLE={MARK}2\n"));
    home.ok(&["secret", "import", plant(&home, "project/.env", &text).to_str().unwrap()]);
    grant_url(&home, "KEY", &site.url("/v1"), &[]);
    (home, text)
}

#[track_caller]
fn assert_has_placeholders(shown: &str) {
    let value = |name| shown.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    assert!(is_placeholder(value("KEY=")) && is_placeholder(value("IDLE=")), "{shown}");
    assert!(value("PORT=") == "3000" && !shown.contains(MARK), "{shown}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_imported_file_is_shown_with_placeholders_that_work_and_cannot_be_changed() {
    let site = Site::start();
    let (home, text) = with_imported_file(&site);
    let script = format!(
        r#"cat .env; test "$PORT" = 3000; unset KEY; . ./.env
        curl -sf -H "Authorization: Bearer $KEY" {}
        refused tee -a .env < /dev/null; refused rm .env; refused mv .env moved"#,
        site.url("/v1")
    );
    assert_has_placeholders(&ok(&home, &[], &script));
    assert_eq!(site.last().headers["authorization"], format!("Bearer {MARK}1"));
    assert_mentions(&run(&home, &[], ":").stderr, "work nowhere: IDLE");
    assert_eq!(fs::read_to_string(home.scratch("project/.env")).unwrap(), text);
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_imported_file_shows_no_value_under_a_freeze_either() {
    let (home, _) = with_imported_file(&Site::start());
    home.ok(&["freeze"]);
    assert_has_placeholders(&ok(&home, &[], "cat .env"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_granted_loopback_url_is_open_below_its_prefix_only() {
    let (home, site) = (home_of_alice(), Site::start());
    add_and_grant(&home, &["--url", &site.url("/v1"), "--method", "GET"]);
    let script = format!(
        r#"for way in '--noproxy 127.0.0.1' '--noproxy none' '--noproxy none --proxytunnel'; do
            ask() {{ curl -s -o /dev/null -w '%{{http_code}} ' --path-as-is $way "$@"; }}
            ask {url}/v1/a -H "Authorization: Bearer $api"; ask {url}/v1/b
            ask {url}/admin; ask {url}/v1/../admin; ask {url}/v1 -X DELETE
        done"#,
        url = site.url("")
    );
    assert_eq!(ok(&home, &[], &script), "200 200 403 403 403 ".repeat(3));
    let seen =
        site.seen().into_iter().map(|it| (it.headers.get("authorization").cloned(), it.target));
    let allowed =
        [(Some(format!("Bearer {MARK}")), "/v1/a".to_owned()), (None, "/v1/b".to_owned())];
    assert_eq!(Vec::from_iter(seen), Vec::from_iter(allowed.iter().cycle().take(6).cloned()));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_server_that_is_wrapped_later_joins_the_jails_settings_without_the_keys_that_were_left() {
    let (home, site) = (home_of_alice(), Site::start());
    let request =
        format!(r#"curl -sf -H "Authorization: Bearer $TRACKER_TOKEN" {}"#, site.url("/"));
    let env =
        json!({ "TRACKER_TOKEN": MARK, "LEFT_TOKEN": format!("{MARK}-left"), "MODE": "fast" });
    plant(&home, "project/server.sh", &request);
    let tracker = json!({ "command": "sh", "args": ["server.sh"], "env": env });
    plant(&home, ".claude.json", &json!({ "mcpServers": { "tracker": tracker } }).to_string());
    ok(
        &home,
        &[],
        "refused grep tracker ~/.claude.json; sed -i '1s/{/{\"own\": 1,/' ~/.claude.json",
    );
    let how = ["--write", "--key", "TRACKER_TOKEN", "--url", &site.url("/")];
    home.ok(&[&["setup", "claude-code", "--wrap", "tracker"], &how[..]].concat());

    let ran = run(&home, &[], "cat ~/.claude.json");
    assert_mentions(&ran.stderr, "LEFT_TOKEN of tracker");
    let settings: Value = serde_json::from_str(&ran.stdout).unwrap();
    let entry = &settings["mcpServers"]["tracker"];
    assert_eq!((&settings["own"], &entry["env"]), (&json!(1), &json!({ "MODE": "fast" })));

    // Some clients pass a server few of their own variables.
    let words = [&entry["command"]].into_iter().chain(entry["args"].as_array().unwrap());
    let line = String::from_iter(words.map(|it| format!(" '{}'", it.as_str().unwrap())));
    let script = format!(r#"refused grep -r {MARK} ~; env -i PATH="$PATH" HOME="$HOME"{line}"#);
    assert_eq!(ok(&home, &[], &script), "ok");
    assert_eq!(site.last().headers["authorization"], format!("Bearer {MARK}"));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_copy_of_an_imported_file_is_known_by_its_keys() {
    let (home, key) = (home_of_alice(), "k3Jq8Zp1Xw7Lm4Vb9Tn2Ry6C");
    let file = plant(&home, "elsewhere/keys", &format!("KEY={key}\n"));
    home.ok(&["secret", "import", file.to_str().unwrap()]);
    plant(&home, "project/.env.backup", &format!("KEY={key}\nNEW=1\n"));
    plant(&home, "project/apps/web/.env", &format!("KEY={key}\n"));
    for copy in [".env.backup", "apps/web/.env"] {
        let shown = ok(&home, &[], &format!("cat {copy}"));
        assert!(shown.contains("KEY=sovr-placeholder-") && !shown.contains(key), "{shown}");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn replacing_an_imported_file_uncovers_it_and_so_ends_the_run() {
    let (home, text) = with_imported_file(&Site::start());
    let mut command = in_project(&home, "sovr");
    let script = "/usr/bin/env; echo ready; exec sleep 80";
    let run = Proxied::of(command.args(["run", "--", "sh", "-c", script]));
    fs::rename(plant(&home, "project/saved", &text), home.scratch("project/.env")).unwrap();
    assert_mentions(&run.finish(), "replaced");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_file_with_another_value_never_sends_the_imported_one() {
    let (home, site) = (home_of_alice(), Site::start());
    let text = |key| format!("SHARED=k3Jq8Zp1Xw7Lm4Vb9Tn2Ry6C\nKEY=sk_{key}_5521aaaabbbb\n");
    home.ok(&["secret", "import", plant(&home, "project/.env", &text("live")).to_str().unwrap()]);
    grant_url(&home, "KEY", &site.url("/"), &[]);
    let send = format!(r#"curl -sf -H "Authorization: Bearer $KEY" {}"#, site.url("/"));

    plant(&home, "project/.env.test", &text("test"));
    let ran = run(&home, &[], &format!(". ./.env.test; {send}"));
    assert_mentions(&ran.stderr, "known to be in the vault: KEY.");
    assert!(ran.code != Some(0) && site.seen().is_empty(), "{ran:?}");
    ok(&home, &[], &format!(". ./.env; {send}"));

    plant(&home, "project/.env", &text("test"));
    ok(&home, &[], &format!(r#"test -z "$KEY"; . ./.env; refused {send}"#));
    assert_eq!(site.seen().len(), 1);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_short_value_of_an_edited_file_is_not_taken_for_the_imported_one() {
    let (home, site) = (home_of_alice(), Site::start());
    let file = plant(&home, "project/.env", "KEY=live-5521\n");
    home.ok(&["secret", "import", file.to_str().unwrap()]);
    grant_url(&home, "KEY", &site.url("/"), &[]);
    let send = format!(r#"curl -sf -H "Authorization: Bearer $KEY" {}"#, site.url("/"));
    ok(&home, &[], &format!(". ./.env; {send}"));

    plant(&home, "project/.env", "KEY=test-5521\n");
    ok(&home, &[], &format!(r#"test -z "$KEY"; . ./.env; refused {send}"#));
    assert_eq!(site.seen().len(), 1);
}
