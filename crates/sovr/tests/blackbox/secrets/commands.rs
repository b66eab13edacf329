//! `use_secret` and `mount_secret`, with commands that try to say the secret back.

mod parts;
mod plain;
mod sizes;
mod slots;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sovr_testkit::echo::encodings;
use sovr_testkit::{Client, Form, LEGACY, MODERN, Ran, Served, TestHome};

use crate::support::project::PATH;
use crate::support::{assert_mentions, empty_home, eventually, has_ended, text, with};

const USE: &str = "use_secret";
const MOUNT: &str = "mount_secret";
const SECRET: &str = "sk-planted/Zq7~~~x41???Lm+9w_Tf";
const PRIVATE_KEY: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8";
const PUBLIC_KEY: &str = "A6EHv_POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg";
const MINUTE_MS: i64 = 60_000;
/// It starts a process of its own, notes that one's id, and waits.
const LINGER: &str = r#"sleep 600 & echo $! > "$0.draft"; mv "$0.draft" "$0.pid"; wait"#;

/// Alice, and a vault that holds [`SECRET`] as `api`.
fn home() -> TestHome {
    let home = empty_home();
    home.init("alice");
    add(&home, "api", SECRET);
    home
}

fn add(home: &TestHome, label: &str, value: &str) {
    let added = Ran::of(home.command("sovr").args(["secret", "add", label]), value);
    assert_eq!(added.code, Some(0), "{}", added.stderr);
}

fn grant(home: &TestHome, label: &str, flags: &[&str]) {
    home.ok(&[&["secret", "grant", label], flags].concat());
}

/// Grants a script that finds the secret in `TOKEN`, and gives the call that runs it.
fn grant_script(home: &TestHome, script: &str, flags: &[&str]) -> Value {
    let path = home.scratch("script");
    fs::write(&path, script).unwrap();
    let rule = format!("/bin/sh {} {{word}}", path.display());
    grant(home, "api", &[&["--run", &rule, "--env", "TOKEN"], flags].concat());
    run("sh", &[path.to_str().unwrap(), "unused"])
}

fn run(command: &str, args: &[&str]) -> Value {
    json!({ "itemId": "api", "command": command, "args": args })
}

fn revoke(home: &TestHome) {
    let listed = home.json(&["secret", "grants"]);
    let grants = listed.get("grants").unwrap_or(&listed);
    home.ok(&["secret", "revoke", text(&grants[0]["id"])]);
}

/// The id, and the file that appeared.
fn mount(home: &TestHome, client: &mut Client) -> (String, PathBuf) {
    let folders = || -> Vec<_> {
        let entries = fs::read_dir(home.path().join("mounts")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    };
    let before = folders();
    let id = text(&client.call(MOUNT, json!({ "itemId": "api" })).ok()["mountId"]).to_owned();
    (id, folders().into_iter().find(|folder| !before.contains(folder)).unwrap().join("secret"))
}

/// An agent with only a keypair, which may run any command with `api` from the owner's broker.
fn brokered(owner: &TestHome) -> (TestHome, Served) {
    let mut key = json!({ "kty": "OKP", "crv": "Ed25519", "x": PUBLIC_KEY });
    fs::write(owner.scratch("public.jwk"), key.to_string()).unwrap();
    let added = owner.json(&["agent", "add", "far", "--public-key", "public.jwk"]);
    grant(owner, "api", &["--to", "far", "--any-command"]);
    key["d"] = PRIVATE_KEY.into();
    let (server, mut agent) = (owner.serve(&[]), empty_home());
    agent.set_env("ABADGE_API_URL", format!("http://{}", server.address));
    agent.set_env("ABADGE_AGENT_ID", text(&added["agentId"]));
    agent.set_env("ABADGE_PRIVATE_KEY", key.to_string());
    (agent, server)
}

fn log(home: &TestHome) -> String {
    fs::read_to_string(home.path().join("audit.jsonl")).unwrap()
}

/// The process that [`LINGER`] starts, once it has.
fn lingering(home: &TestHome) -> String {
    let note = home.scratch("script.pid");
    eventually("the command runs", || note.exists());
    fs::read_to_string(note).unwrap().trim().to_owned()
}

#[track_caller]
fn assert_no_copy(home: &TestHome, said: &str) {
    let files =
        home.files().into_values().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    for place in files.chain([said.to_owned()]) {
        assert!(encodings(SECRET).iter().all(|form| !place.contains(form.as_str())), "{place}");
    }
}

#[test]
fn a_command_that_echoes_the_secret_shows_no_form_of_it() {
    let (home, forms) = (home(), encodings(SECRET));
    fs::write(home.scratch("script.forms"), forms.join("\n")).unwrap();
    let script = r#"cat "$0.forms"; echo; printf %s "$TOKEN" | base64; printf %s "$TOKEN" | od -An -tx1
        printf %s "$TOKEN" | fold -w1 | while read -r c || [ -n "$c" ]; do printf %s "$c" >&2; done; exit 3"#;
    let call = with(grant_script(&home, script, &[]), "purpose", "a check");
    let mut client = home.mcp().start();

    let ran = client.call(USE, call).ok();
    assert_eq!(
        (&ran["exitCode"], &ran["stderr"], &ran["untrusted"]),
        (&json!(3), &json!("[REDACTED]"), &json!(true))
    );
    assert_eq!(text(&ran["stdout"]).matches("[REDACTED]").count(), forms.len() + 2, "{ran}");

    let audit = client.call("get_audit", json!({ "itemId": "api" })).ok();
    for part in ["access.mount_env", "a check", "script", r#""exitCode":3"#] {
        assert_mentions(&audit, part);
    }
    assert_mentions(&client.call("list_items", json!({})).ok(), "run /bin/sh");
    let ended = client.close();
    assert_no_copy(&home, &(ended.stdout + &ended.stderr));
}

#[test]
fn a_secret_across_the_output_limit_is_not_halved() {
    let home = home();
    let script =
        r#"head -c 1048560 /dev/zero | tr '\0' .; echo "$TOKEN"; head -c 3000000 /dev/zero"#;
    let call = with(grant_script(&home, script, &[]), "maxBytes", 1 << 20);
    let ran = home.mcp().start().call(USE, call).ok();
    assert_eq!((&ran["exitCode"], &ran["truncated"]), (&json!(0), &json!(true)));
    assert_eq!(text(&ran["stdout"]).trim_start_matches('.'), "[REDACTED]");
}

#[test]
fn only_the_owners_command_starts_and_it_inherits_nothing_from_the_server() {
    let home = home();
    for rule in ["/usr/bin/env", "/bin/cat"] {
        grant(&home, "api", &["--run", rule, "--env", "TOKEN"]);
    }
    grant(&home, "api", &["--run", "/bin/echo hello {name}", "--slot", "name=.+"]);
    let mut client = home.mcp().start();
    let stdout =
        |client: &mut Client, call| text(&client.call(USE, call).ok()["stdout"]).to_owned();
    assert_eq!(
        stdout(&mut client, run("env", &[])),
        format!("HOME={}\nPATH={PATH}\nTOKEN=[REDACTED]\n", home.scratch("").display())
    );
    // With the server's input, this would never end.
    assert_eq!(stdout(&mut client, run("cat", &[])), "");
    assert_eq!(stdout(&mut client, run("echo", &["hello", "$(id); *"])), "hello $(id); *\n");

    let witness = home.scratch("started");
    for call in [
        run("sh", &["-c", &format!("touch {}", witness.display())]),
        run("sovr-mcp-approve", &["--list"]),
        run("echo", &["hello", "--version"]),
        with(run("env", &[]), "envVarName", "OTHER"),
    ] {
        let refusal = client.call(USE, call).refused("PERMISSION_DENIED");
        assert_eq!(refusal["error"], refusal["message"]);
    }
    client.call(USE, with(run("env", &[]), "envVarName", "LD_PRELOAD")).refused("VALIDATION_ERROR");
    client.call(USE, with(run("env", &[]), "profileId", "default")).refused("VALIDATION_ERROR");
    assert!(!witness.exists());
}

#[test]
fn any_command_gets_the_secret_but_its_output_is_withheld() {
    let home = home();
    grant(&home, "api", &["--any-command"]);
    let script = r#"echo "$ABADGE_SECRET"; echo; [ "$ABADGE_SECRET" = "$(cat expected)" ] && [ -n "$HOME" ] && [ -z "$SOVR_PASSPHRASE" ]"#;
    fs::write(home.scratch("expected"), SECRET).unwrap();
    let mut client = home.mcp().start();
    let mut ran = client.call(USE, run("sh", &["-c", script])).ok();
    ran["durationMs"] = 0.into();
    let counts = json!({ "stdout": 2, "stderr": 0 });
    assert_eq!(
        ran,
        json!({ "exitCode": 0, "durationMs": 0, "outputLineCount": counts, "truncated": false })
    );
    assert_eq!(client.call(USE, run("no-such-program", &[])).ok()["exitCode"], 1);

    let key = home.key("remote", "secrets", &[]);
    let server = home.serve(&[]);
    server.with_key(&key).call(USE, run("sh", &["-c", script])).refused("INVALID_CAPABILITY");
    server.with_key(&key).call(MOUNT, json!({ "itemId": "api" })).refused("INVALID_CAPABILITY");
    grant(&home, "api", &["--run", "/bin/echo hello"]);
    assert_eq!(server.with_key(&key).call(USE, run("echo", &["hello"])).ok()["stdout"], "hello\n");
}

#[test]
fn a_profile_is_used_whole_or_not_at_all() {
    let home = home();
    add(&home, "stripe-live key", "second-value");
    grant(&home, "api", &["--any-command"]);
    let script = r#"[ -n "$API" ] && [ ${#STRIPE_LIVE_KEY} = 12 ]"#;
    let call = json!({ "profileId": "default", "command": "sh", "args": ["-c", script] });
    let mut client = home.mcp().start();
    client.call(USE, call.clone()).refused("PERMISSION_DENIED");
    grant(&home, "stripe-live key", &["--any-command"]);
    let ran = client.call(USE, call).ok();
    assert_eq!((&ran["exitCode"], &ran["injectedCount"]), (&json!(0), &json!(2)));
}

#[test]
fn a_grant_that_asks_takes_each_route_to_the_owner() {
    let home = home();
    grant(&home, "api", &["--run", "/bin/echo {word}", "--ask"]);
    for revision in [LEGACY, MODERN] {
        let mut client = home.mcp().revision(revision).forms().start();
        let form = client.ask(USE, run("echo", &[revision]));
        assert_mentions(&form.message, &format!("echo {revision}"));
        assert_mentions(&client.answer(&form, Form::accept(true)).ok()["stdout"], revision);
        let form = client.ask(MOUNT, json!({ "itemId": "api", "filename": revision }));
        client.answer(&form, Form::accept(false)).refused("APPROVAL_DECLINED");
    }

    let mut client = home.mcp().start();
    let id =
        client.call(USE, run("echo", &["one"])).refused("APPROVAL_REQUIRED")["approvalId"].take();
    let named = |word| with(run("echo", &[word]), "approvalId", id.clone());
    client.call(USE, named("other")).refused("APPROVAL_INVALID");
    let waiting = client.begin(USE, named("one"));
    home.ok(&["approve", text(&id)]);
    assert_eq!(client.finish(waiting).ok()["stdout"], "one\n");
    client.call(USE, named("one")).refused("APPROVAL_INVALID");
}

#[test]
fn a_command_and_its_children_end_with_the_leave_to_run() {
    type Act = fn(&TestHome);
    let endings: [(Act, &str); 4] = [
        (revoke, "PERMISSION_DENIED"),
        (|home| home.shift_clocks(61 * MINUTE_MS, 61 * MINUTE_MS), "PERMISSION_DENIED"),
        (|home| drop(home.ok(&["freeze", "alice"])), "FROZEN"),
        (|home| drop(home.ok(&["freeze", "--all"])), "FROZEN"),
    ];
    for (end, code) in endings {
        let home = home();
        let call = grant_script(&home, LINGER, &["--expires", "1h"]);
        let mut client = home.mcp().start();
        let (_, file) = mount(&home, &mut client);
        let (running, child) = (client.begin(USE, call.clone()), lingering(&home));
        end(&home);
        assert_mentions(&client.finish(running).refused(code), "killed");
        eventually("all is gone", || has_ended(&child) && !file.exists());
        assert!(client.call(USE, call).is_error);
    }
}

#[test]
fn a_command_is_killed_at_its_time_limit() {
    let home = home();
    let call = grant_script(&home, &format!("echo begun; printf %.20s \"$TOKEN\"; {LINGER}"), &[]);
    let mut client = home.mcp().start();
    let (running, child) = (client.begin(USE, call), lingering(&home));
    home.shift_clocks(121_000, 121_000);
    let ran = client.finish(running).ok();
    assert_eq!(
        (&ran["timedOut"], &ran["exitCode"], &ran["stdout"]),
        (&json!(true), &json!(1), &json!("begun\n"))
    );
    eventually("its child ends", || has_ended(&child));
}

#[test]
fn a_mount_is_private_passed_by_id_and_gone_after_release_expiry_or_exit() {
    let home = home();
    grant(&home, "api", &["--run", "/bin/cat {file}"]);
    let mut client = home.mcp().start();
    let (id, file) = mount(&home, &mut client);
    assert!(!file.to_str().unwrap().contains(id.trim_start_matches("mount_")));
    grant(&home, "api", &["--run", "/bin/echo {file}"]);
    assert_mentions(&client.call(USE, run("echo", &[&id])).ok()["stdout"], "/[REDACTED]/secret");
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&file), mode(file.parent().unwrap())), (0o600, 0o700));
    assert_eq!(fs::read_to_string(&file).unwrap(), SECRET);
    assert_eq!(client.call(USE, run("cat", &[&id])).ok()["stdout"], "[REDACTED]");
    for _ in 0..2 {
        assert_eq!(client.call("release_mount", json!({ "mountId": id })).ok()["released"], true);
        assert!(!file.exists());
    }
    client.call(USE, run("cat", &[&id])).refused("MOUNT_NOT_FOUND");

    let (_, file) = mount(&home, &mut client);
    home.shift_clocks(5 * MINUTE_MS, 5 * MINUTE_MS);
    eventually("it expires", || !file.exists());

    mount(&home, &mut client);
    let ended = client.close();
    assert_no_copy(&home, &(ended.stdout + &ended.stderr));
}

#[test]
fn a_mount_serves_only_its_caller_and_its_own_grants_commands() {
    let home = home();
    add(&home, "other", "another-value");
    grant(&home, "api", &["--run", "/bin/cat {file}"]);
    grant(&home, "other", &["--run", "/usr/bin/wc {file}"]);
    home.init("bob");
    grant(&home, "api", &["--to", "bob", "--run", "/bin/cat {file}"]);
    let keys = ["alice", "bob"].map(|name| home.key(name, "secrets", &["--identity", name]));
    let server = home.serve(&[]);
    let [alice, bob] = keys.map(|key| server.with_key(&key));
    let id = alice.call(MOUNT, json!({ "itemId": "api" })).ok()["mountId"].take();

    bob.call(USE, run("cat", &[text(&id)])).refused("MOUNT_NOT_FOUND");
    bob.call("release_mount", json!({ "mountId": id })).ok();
    alice.call(USE, with(run("wc", &[text(&id)]), "itemId", "other")).refused("PERMISSION_DENIED");
    assert_eq!(alice.call(USE, run("cat", &[text(&id)])).ok()["stdout"], "[REDACTED]");
}

#[test]
fn a_killed_server_leaves_no_command_or_file_and_a_sweep_spares_the_living() {
    let home = home();
    let call = grant_script(&home, LINGER, &[]);
    let (mut doomed, mut living) = (home.mcp().start(), home.mcp().start());
    let [lost, kept] = [&mut doomed, &mut living].map(|client| mount(&home, client).1);
    let _unanswered = doomed.begin(USE, call);
    let child = lingering(&home);
    drop(doomed);
    eventually("all is gone", || has_ended(&child) && !lost.exists());

    // As after a power cut.
    let stale = home.path().join("mounts/0000000000000000/secret");
    fs::create_dir(stale.parent().unwrap()).unwrap();
    fs::write(&stale, SECRET).unwrap();
    home.mcp().start().close();
    assert!(!stale.exists() && kept.exists());
    living.close();
    assert_no_copy(&home, "");
}

#[test]
fn without_a_vault_there_are_no_items_and_nothing_runs() {
    let home = empty_home();
    home.init("alice");
    let mut client = home.mcp().start();
    assert_eq!(client.call("list_items", json!({})).ok()["items"], json!([]));
    client.call(USE, run("echo", &[])).refused("NOT_CONFIGURED");
}

#[test]
fn the_owner_sees_which_braces_are_slots() {
    let home = home();
    let granting = |rule| home.run(&["secret", "grant", "api", "--run", rule]);
    assert_mentions(&granting("/bin/echo repos/{owner}/{repo}").stderr, "more than one slot");
    let shown = granting("/bin/echo %{code} {{id}} {word}").stdout;
    let row = shown.lines().find(|line| line.contains("Agent fills")).unwrap();
    assert!(row.ends_with(" {word}") && row.matches('{').count() == 1, "{row}");

    let mut client = home.mcp().start();
    let ran = client.call(USE, run("echo", &["%{code}", "{id}", "x"])).ok();
    assert_eq!(ran["stdout"], "%{code} {id} x\n");
    for args in [["%other", "{id}", "x"], ["%{code}", "{env}", "x"]] {
        client.call(USE, run("echo", &args)).refused("PERMISSION_DENIED");
    }
}

#[test]
fn a_file_gets_past_neither_an_approval_nor_the_log() {
    let home = home();
    add(&home, "other", "another-value");
    grant(&home, "api", &["--run", "/bin/cat {file}"]);
    let mut client = home.mcp().start();
    let (id, _) = mount(&home, &mut client);
    grant(&home, "api", &["--run", "/usr/bin/wc {file}", "--ask"]);
    for rule in ["/bin/cat {file}", "/usr/bin/wc {file}"] {
        grant(&home, "other", &["--run", rule]);
    }
    let as_other = |command| with(run(command, &[&id]), "itemId", "other");
    assert_mentions(&client.call(USE, as_other("wc")).refused("PERMISSION_DENIED"), "approve");
    client.call(USE, run("wc", &[&id])).refused("APPROVAL_REQUIRED");

    assert_eq!(client.call(USE, as_other("cat")).ok()["stdout"], "[REDACTED]");
    let audit = client.call("get_audit", json!({ "itemId": "api" })).ok();
    assert_mentions(&audit, r#""passedTo":"cat …""#);
}

#[test]
fn a_delivered_value_is_used_under_this_homes_log_and_freeze() {
    let owner = home();
    let (agent, _server) = brokered(&owner);
    let mut client = agent.mcp().start();
    let (id, file) = mount(&agent, &mut client);
    let compare = run("sh", &["-c", r#"[ "$(cat "$0")" = "$ABADGE_SECRET" ] && exit 7"#, &id]);
    assert_eq!(client.call(USE, compare.clone()).ok()["exitCode"], 7);
    for part in ["access.mount_file", "access.mount_env", "sh …", r#""exitCode":7"#] {
        assert_mentions(&log(&agent), part);
    }
    client.call(USE, run("cat", &["mount_0000000000000000"])).refused("MOUNT_NOT_FOUND");

    agent.ok(&["freeze", "--all"]);
    client.call(USE, compare).refused("FROZEN");
    client.call("list_items", json!({})).refused("FROZEN");
    eventually("the file goes", || !file.exists());
    assert_no_copy(&agent, "");
}

#[test]
fn a_profile_that_delivers_nothing_runs_nothing() {
    let owner = home();
    let (agent, _server) = brokered(&owner);
    owner.ok(&["secret", "rm", "api"]);
    let call = json!({ "profileId": "default", "command": "touch", "args": ["started"] });
    agent.mcp().start().call(USE, call).refused("PERMISSION_DENIED");
    assert!(!agent.scratch("started").exists());
}

#[test]
fn a_freeze_after_the_grant_was_checked_still_stops_a_command_or_a_file() {
    let owner = home();
    let (agent, _server) = brokered(&owner);
    let mut client = agent.mcp().start();
    client.call(USE, run("true", &[])).ok();
    let freeze = agent.path().join("FREEZE.json");
    for (tool, call) in [(USE, run("touch", &["started"])), (MOUNT, json!({ "itemId": "api" }))] {
        // The call waits for the log's lock, between the delivery and its effect.
        let lock = fs::File::open(agent.path().join("commit.lock")).unwrap();
        lock.lock().unwrap();
        let deliveries = || log(&owner).matches("access.mount_").count();
        let (before, waiting) = (deliveries(), client.begin(tool, call));
        eventually("the broker allows it", || deliveries() > before);
        fs::write(&freeze, "").unwrap();
        drop(lock);
        client.finish(waiting).refused("FROZEN");
        fs::remove_file(&freeze).unwrap();
    }
    assert!(!agent.scratch("started").exists() && !agent.path().join("mounts").exists());
}

#[test]
fn a_cancelled_call_kills_its_command_and_the_log_says_so() {
    for is_brokered in [false, true] {
        let home = home();
        let far = is_brokered.then(|| brokered(&home));
        let call =
            grant_script(&home, LINGER, &["--to", if is_brokered { "far" } else { "alice" }]);
        let mut client = far.as_ref().map_or(&home, |(agent, _)| agent).mcp().start();
        let call = client.begin(USE, call);
        let pid = lingering(&home);
        client.cancel(call);
        eventually("it is killed", || has_ended(&pid));
        eventually("that is logged", || log(&home).contains("killed. Its call was cancelled."));
    }
}
