//! Settings that are stored beside secrets, and that output may show.

use sovr_home::store::rusqlite::Connection;

use super::*;

const ENV: &str =
    "PORT=3000\nDEBUG=true\nWORKERS=48\nPIN=7391\nDB_PORT=7391\nCI=sk-0123456789abcdef\n";
const SCRIPT: &str = r#"echo "12 passing (${PORT}ms), ok=$DEBUG, $WORKERS $PIN $DB_PORT $CI""#;

/// What [`SCRIPT`] prints with all of [`ENV`].
fn granted_env() -> (TestHome, impl FnMut() -> String) {
    let home = home();
    fs::write(home.scratch(".env"), ENV).unwrap();
    fs::write(home.scratch("test"), SCRIPT).unwrap();
    home.ok(&["secret", "import", ".env", "--profile", "web"]);
    grant(&home, "web", &["--whole-profile", "--run", "/bin/sh test"]);
    let mut client = home.mcp().start();
    let call = json!({ "profileId": "web", "command": "sh", "args": ["test"] });
    let output = move || {
        text(&client.call(USE, call.clone()).ok()["stdout"]).trim().replace("[REDACTED]", "#")
    };
    (home, output)
}

#[test]
fn only_well_known_names_are_plain_and_import_says_which() {
    let (home, mut output) = granted_env();
    assert_eq!(output(), "12 passing (3000ms), ok=true, # # # #");
    for flags in [&["--dry-run"][..], &["--profile", "web"]] {
        let shown = home.ok(&[&["secret", "import", ".env"], flags].concat());
        assert_mentions(&shown, "may show them: PORT, DEBUG.");
    }
    let listed = home.json(&["secret", "list", "--profile", "web"])["items"].take();
    let plain = listed.as_array().unwrap().iter().filter(|item| item["plain"] == true);
    assert_eq!(Vec::from_iter(plain.map(|item| text(&item["label"]))), ["DEBUG", "PORT"]);

    // Also where the secret that it equals is not handed out.
    add(&home, "door code", "3000");
    assert_eq!(output(), "12 passing (#ms), ok=true, # # # #");
}

#[test]
fn the_owners_word_holds_for_one_value_under_one_label() {
    let (home, mut output) = granted_env();
    assert_mentions(&home.ok(&["secret", "plain", "WORKERS", "DB_PORT"]), "still scrubbed");
    home.ok(&["secret", "plain", "--undo", "DEBUG"]);
    home.ok(&["secret", "import", ".env", "--profile", "web", "--overwrite"]);
    assert_eq!(output(), "12 passing (3000ms), ok=#, 48 # # #");
    assert_eq!(log(&home).matches("item.mark").count(), 3);

    fs::write(home.scratch(".env"), "WORKERS=49\nDEBUG=false").unwrap();
    home.ok(&["secret", "import", ".env", "--profile", "web", "--overwrite"]);
    assert_eq!(output(), "12 passing (3000ms), ok=#, # # # #");
}

#[test]
fn an_operator_can_neither_mark_a_value_nor_rename_it_plain() {
    let (home, mut output) = granted_env();
    home.ok(&["secret", "rm", "PORT"]);
    home.ok(&["secret", "plain", "WORKERS"]);
    let key = home.key("ops", "operator", &[]);
    let server = home.serve(&[]);
    for (old, label, value) in [("PIN", "PORT", "5555"), ("WORKERS", "WORKERS", "64")] {
        let payload = json!({ "fields": { "value": value }, "plain": true });
        let data =
            json!({ "label": label, "payload": payload, "plain": true, "markedPlain": true });
        let path = format!("/v1/items/{old}");
        let reply =
            server.with_key(&key).send("PATCH", &path, &json!({ "data": data }).to_string());
        assert_eq!(reply.json()["ok"], true);
    }
    assert_eq!(output(), "12 passing (#ms), ok=true, #  7391 #");
}

#[test]
fn an_unreadable_item_makes_no_value_plain_and_stops_no_other_use() {
    let (home, mut output) = granted_env();
    let vault = Connection::open(home.path().join("vault/vault.db")).unwrap();
    assert_eq!(vault.execute("UPDATE items SET content = sealed WHERE seq = 1", []).unwrap(), 1);
    assert_eq!(output(), "12 passing (#ms), ok=#, # # # #");
}
