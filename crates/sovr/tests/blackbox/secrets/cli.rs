//! The owner's side of the vault: `sovr secret`, and `@home` in the other commands.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::echo::EchoServer;
use sovr_testkit::{Client, Outcome, Ran, TestHome};

use crate::support::{assert_mentions, empty_home, text};

const VALUE: &str = "planted-heron-4417";
const URL: &str = "http://127.0.0.1:9/v1";

#[test]
fn a_windows_env_file_imports_exactly_and_survives_an_export() {
    let home = empty_home();
    let file = format!(
        "\u{feff}# keys\r\nexport TOKEN={VALUE} # note\r\n\r\nEMPTY=\r\nPEM=\"one\r\ntwo é\"\r\nHASH='a#b $c'\r\n"
    );
    let path = home.scratch("windows.env");
    fs::write(&path, file.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let imported = home.json(&["secret", "import", path.to_str().unwrap()]);
    assert_mentions(&imported["warnings"], "Line 4");
    for (label, value) in [("TOKEN", VALUE), ("PEM", "one\ntwo é"), ("HASH", "a#b $c")] {
        assert_eq!(home.ok(&["secret", "show", label]), value);
    }

    let (exported, other) = (home.ok(&["secret", "export"]), empty_home());
    assert_eq!(piped(&other, &["import", "-"], &exported).code, Some(0));
    assert_eq!(other.ok(&["secret", "export"]), exported);

    let log = home.ok(&["audit", "@home"]);
    assert_eq!((log.matches("item.create").count(), log.matches("item.export").count()), (3, 6));
    home.ok(&["audit", "verify"]);
    assert!(!home.ok(&["secret", "list"]).contains(VALUE));
    for (path, bytes) in home.files() {
        assert!(!String::from_utf8_lossy(&bytes).contains(VALUE), "{path:?}");
    }
}

#[test]
fn an_import_stores_all_or_nothing_and_overwrites_only_when_told() {
    let home = with_secret();
    let grant = home.json(&["secret", "grant", "API", "--url", URL]);
    let too_long = format!("NEW=a\nBIG={}", VALUE.repeat(4000));
    fs::write(home.scratch("big.env"), too_long).unwrap();
    assert_mentions(
        &refused(&home, &["import", home.scratch("big.env").to_str().unwrap()]),
        "Line 2",
    );
    for (file, cause) in
        [(format!("NEW=a\n{VALUE}"), "Line 2"), ("NEW=a\nAPI=b".into(), "--overwrite")]
    {
        let ran = piped(&home, &["import", "-"], &file);
        assert!(
            ran.code == Some(1) && ran.stderr.contains(cause) && !ran.stderr.contains(VALUE),
            "{ran:?}"
        );
    }
    assert_mentions(&piped(&home, &["import", "-", "--dry-run"], "NEW=a").stdout, "NEW");
    assert_eq!(home.ok(&["secret", "export"]), format!("API='{VALUE}'\n"));

    assert_mentions(&piped(&home, &["import", "-"], &format!("API={VALUE}")).stdout, "unchanged");
    piped(&home, &["import", "-", "--overwrite"], "API=b");
    assert_eq!(home.ok(&["secret", "show", "API"]), "b");
    assert_eq!(home.json(&["secret", "grants"])["grants"][0]["id"], grant["id"]);
    home.ok(&["secret", "rm", "API"]);
    assert_eq!(home.json(&["secret", "grants"])["grants"], json!([]));
}

#[test]
fn items_have_fields_and_profiles_and_no_value_comes_from_an_argument() {
    let home = with_secret();
    let login = ["add", "API", "--fields", "--kind", "login", "--profile", "prod"];
    assert!(!piped(&home, &login, &json!(VALUE).to_string()).stderr.contains(VALUE));
    piped(&home, &login, r#"{"username": "ann", "password": "hush"}"#);
    assert_mentions(&refused(&home, &["show", "API"]), "PROFILE/LABEL");
    assert_mentions(&refused(&home, &["show", "prod/API"]), "password, username");
    assert_eq!(home.ok(&["secret", "show", "prod/API", "--field", "password"]), "hush");
    assert_mentions(&refused(&home, &["export"]), "--json");
    assert_eq!(home.json(&["secret", "export"])["items"][1]["fields"]["username"], "ann");

    for args in [&["add", "X", VALUE][..], &["add", &format!("X={VALUE}")]] {
        assert!(!refused(&home, args).contains(VALUE));
    }
    assert_mentions(&refused(&home, &["add", "X"]), "empty");
}

#[test]
fn explain_agrees_with_the_server_as_a_grant_expires_and_is_revoked() {
    let (home, site) = (with_secret(), EchoServer::start());
    let (mut client, url) = (home.mcp().start(), site.url("/v1/echo"));
    let mut is_allowed = |method: &str| {
        let explained = home.json(&["secret", "explain", "API", "--url", &url, "--method", method]);
        let call = client.call("sovr_fetch", json!({ "url": url, "method": method }));
        assert_eq!(explained["allowed"], !call.is_error, "{explained} {call:?}");
        !call.is_error
    };
    let grant =
        ["secret", "grant", "API", "--url", &site.url("/v1"), "--method", "get", "--expires", "1h"];
    assert!(!is_allowed("GET"));
    let granted = home.json(&grant);
    assert!(is_allowed("GET") && !is_allowed("DELETE"));
    home.ok(&["secret", "revoke", text(&granted["id"])]);
    assert!(!is_allowed("GET"));
    home.ok(&grant);
    assert!(is_allowed("GET"));
    home.shift_clocks(3_700_000, 3_700_000);
    assert!(!is_allowed("GET"));
    assert_mentions(&home.ok(&["secret", "explain", "API"]), "has expired");
}

#[test]
fn a_grant_says_when_it_is_a_full_reveal_and_never_guesses_who_is_meant() {
    let home = with_secret();
    let grant = |usage: &[&str]| home.json(&[&["secret", "grant", "API"], usage].concat());
    for usage in [&["--any-command"][..], &["--read"], &["--run", "/bin/sh deploy.sh"]] {
        assert_mentions(&grant(usage)["warnings"], "full reveal");
    }
    let narrow = grant(&["--run", "/bin/echo 'a b' {word}"]);
    assert_eq!((&narrow["warnings"], &narrow["variable"]), (&json!([]), &json!("API")));
    assert_eq!(narrow["use"], "run /bin/echo 'a b' '{word}'");

    for (usage, cause) in [
        (&["--run", "{program} x"][..], "no executable"),
        (&["--run", "/bin/echo", "--env", "LD_PRELOAD"], "reserved"),
        (&["--read", "--expires", "2001-01-01"], "has passed"),
        (&["--read", "--to", "nobody"], "alice"),
    ] {
        assert_mentions(&refused(&home, &[&["grant", "API"], usage].concat()), cause);
    }
    for usage in [&[][..], &["--read", "--url", URL], &["--read", "--method", "GET"]] {
        assert_eq!(home.run(&[&["secret", "grant", "API"], usage].concat()).code, Some(2));
    }
    let bob = home.init("bob");
    assert_mentions(&refused(&home, &["grant", "API", "--read"]), "--to");
    assert_eq!(grant(&["--read", "--to", "Bob"])["to"], bob);
}

#[test]
fn in_human_custody_the_vault_waits_for_the_owner_and_a_freeze_takes_its_key() {
    let home = empty_home();
    home.ok(&["init", "--custody", "human"]);
    piped(&home, &["add", "API"], VALUE);
    home.ok(&["secret", "grant", "API", "--url", URL]);
    let mut client = home.mcp().start();
    list(&mut client).refused("LOCKED");
    assert_eq!(home.json(&["unlock"])["vault"], 1);
    assert_eq!(list(&mut client).ok()["items"][0]["label"], "API");

    home.ok(&["freeze", "@home"]);
    list(&mut client).refused("FROZEN");
    assert_eq!(home.run(&["unlock", "@home"]).code, Some(1));
    home.ok(&["unfreeze", "@home"]);
    assert_mentions(&list(&mut client).refused("LOCKED"), "sovr unlock @home");
    home.ok(&["unlock", "@home"]);
    list(&mut client).ok();
}

#[test]
fn freezing_all_includes_the_home_and_leaves_the_owner_at_work() {
    let home = with_secret();
    let granted = home.json(&["secret", "grant", "API", "--url", URL]);
    assert_eq!(home.json(&["doctor", "@home"])["ok"], true);
    assert_eq!(home.json(&["freeze", "--all"])["commons"]["frozen"], true);
    assert_mentions(&home.ok(&["unfreeze"]), "unfreeze @home");
    let status = home.json(&["status", "@home"])["commons"].take();
    assert_eq!((&status["frozen"]["by"], &status["secrets"]), (&json!("owner"), &json!(1)));
    assert_mentions(&home.run(&["doctor", "@home"]).stdout, "unfreeze @home");
    assert_eq!(home.json(&["secret", "explain", "API"])["allowed"], Value::Bool(false));
    assert_eq!(home.run(&["freeze", "@home", "--wipe"]).code, Some(1));
    home.ok(&["secret", "revoke", text(&granted["id"])]);
}

#[test]
fn the_vault_has_a_passphrase_of_its_own_and_a_lost_key_is_never_replaced() {
    let mut home = with_secret();
    home.set_env("SOVR_NEW_PASSPHRASE", "another long passphrase");
    home.ok(&["passwd", "@home"]);
    assert_mentions(&refused(&home, &["list"]), "wrong for @home");
    home.set_env("SOVR_PASSPHRASE", "another long passphrase");
    assert_eq!(home.ok(&["secret", "show", "API"]), VALUE);

    fs::remove_file(home.path().join("vault/keystore.json")).unwrap();
    assert_mentions(&piped(&home, &["add", "NEW"], "x").stderr, "no keystore.json");
    assert_mentions(&home.run(&["doctor", "@home"]).stdout, "no keystore.json");
}

/// Alice, and the secret `API` as `echo` gives it.
fn with_secret() -> TestHome {
    let home = empty_home();
    home.init("alice");
    assert_eq!(piped(&home, &["add", "API"], &format!("{VALUE}\r\n")).code, Some(0));
    home
}

fn piped(home: &TestHome, args: &[&str], input: &str) -> Ran {
    Ran::of(home.command("sovr").arg("secret").args(args), input)
}

/// What a failing `sovr secret` says.
#[track_caller]
fn refused(home: &TestHome, args: &[&str]) -> String {
    let ran = piped(home, args, "");
    assert_eq!((ran.code, ran.stdout.as_str()), (Some(1), ""), "{ran:?}");
    ran.stderr
}

fn list(client: &mut Client) -> Outcome {
    client.call("list_items", json!({}))
}
