//! An agent with a shell as the owner's own user, against a home with an owner key.

use std::fs;

use serde_json::{Value, json};
use sovr_testkit::{Client, Form, MODERN, Ran};

use crate::support::owner::{by_owner, guarded, owner, with_passphrase};
use crate::support::{
    LARGE, POLICY, SEND, SMALL, STATUS, World, approved_payment, assert_mentions, edit_json,
    empty_home, eventually, payment, request_approval, text,
};

const LOOSE: &str = "spending: { per_tx_max: { btc: 1 }, daily_max: { btc: 1 } }\n";

#[track_caller]
fn assert_cannot_pay(world: &World, client: &mut Client, amount: &str) {
    let before = world.payments();
    let response =
        client.request("tools/call", json!({ "name": SEND, "arguments": payment(amount) }));
    assert_eq!(
        (&response["result"]["isError"], world.payments()),
        (&json!(true), before),
        "{response}"
    );
}

#[test]
fn no_command_loosens_anything_without_the_owners_passphrase() {
    let world = guarded(POLICY);
    let (home, mut client) = (&world.home, world.client());
    Ran::of(home.command("sovr").args(["secret", "add", "token"]), "planted-secret");
    let id = request_approval(&mut client, payment(LARGE));
    let card = client.call("sovr_contact_card", json!({})).ok();
    client.call("sovr_identity_create", json!({ "custody": "env" })).refused("POLICY_DENIED");
    client.close();
    home.ok(&["freeze", "@home"]);
    fs::write(home.path().join("sovr-embedding.json"), "{}").unwrap();

    let before = home.files();
    for args in [
        &["approve", &id][..],
        &["set-autonomy", "--mode", "sovereign"],
        &["set-autonomy", "--raise-cap", "btc", "daily_max", "1"],
        &["policy", "sign"],
        &["unfreeze", "@home"],
        &["secret", "grant", "token", "--any-command"],
        &["secret", "plain", "token"],
        &["secret", "show", "token"],
        &["secret", "export"],
        &["key", "add", "mine", "--scopes", "operator"],
        &["agent", "add", "mine"],
        &["contact", "trust", text(&card["card"])],
        &["backup", "--out", "stolen.age"],
        &["memory", "export", "memory"],
        &["passwd", "alice"],
        &["ledger", "reset"],
        &["xmr", "setup"],
        &["init", "--name", "second"],
        &["owner", "passwd"],
    ] {
        for (ran, why) in [
            (home.run(args), "--owner-passphrase-file"),
            (with_passphrase(home, sovr_testkit::PASSPHRASE, args), "not the owner's passphrase"),
        ] {
            assert!(ran.code == Some(1) && ran.stderr.contains(why), "{args:?}: {ran:?}");
        }
    }
    assert_mentions(
        &with_passphrase(home, "a key of my own", &["owner", "init"]).stderr,
        "already",
    );
    let changed = |(path, content): (_, Vec<u8>)| {
        (before.get(&path) != Some(&content) && !content.is_empty()).then_some(path)
    };
    assert_eq!(
        Vec::from_iter(home.files().into_iter().filter_map(changed)),
        [] as [std::path::PathBuf; 0]
    );

    home.ok(&["deny", &id]);
    home.ok(&["freeze", "--all"]);
}

#[test]
fn the_owner_approves_raises_a_cap_and_unfreezes() {
    let world = guarded(POLICY);
    let (home, mut client) = (&world.home, world.client());
    assert_eq!(client.call(STATUS, json!({})).ok()["protection"], "owner-key");
    assert_eq!(home.json(&["status"])["protection"], "owner-key");
    let id = request_approval(&mut client, payment(LARGE));
    owner(home, &["approve", &id]);
    client.call(SEND, approved_payment(&id)).ok();

    owner(home, &["set-autonomy", "--raise-cap", "btc", "require_human_above", "0.001"]);
    client.call(SEND, payment("0.0007")).ok();
    home.ok(&["freeze"]);
    owner(home, &["unfreeze"]);
    world.client().call(SEND, payment(SMALL)).ok();

    owner(home, &["init", "--name", "bob"]);
    assert_eq!(
        home.mcp().args(&["--identity", "bob"]).start().call(STATUS, json!({})).ok()["unlocked"],
        true
    );
    assert_eq!(world.payments(), 3);
}

#[test]
fn an_edited_policy_pays_nothing_until_the_owner_signs_it() {
    let world = guarded(POLICY);
    let (home, mut client) = (&world.home, world.client());
    client.call(SEND, payment(SMALL)).ok();
    home.write_policy(
        &world.address,
        &format!("{LOOSE}# \u{1b}[2K\n").replace('\u{1b}', "\u{202e}"),
    );
    assert_mentions(
        &client.call(SEND, payment("0.5")).refused("NOT_CONFIGURED"),
        "sovr policy sign",
    );
    assert_cannot_pay(&world, &mut world.client(), "0.5");
    assert_eq!(by_owner(home, &["set-autonomy", "--auto-freeze-denials", "3"]).code, Some(1));

    let shown = owner(home, &["policy", "sign"]);
    assert_mentions(&shown, "-  daily_max: { btc: 0.002 }");
    assert_mentions(&shown, &format!("+{}", LOOSE.trim()));
    assert!(shown.is_ascii(), "{shown}");
    client.call(SEND, payment("0.5")).ok();

    fs::remove_file(home.file(&world.address, "signed-settings.json")).unwrap();
    assert_cannot_pay(&world, &mut client, "0.25");
}

#[test]
fn a_variable_or_an_endpoint_that_differs_is_refused_and_a_missing_one_is_filled_in() {
    let mut world = guarded(POLICY);
    let mut elsewhere = world.home.mcp().env("SOVR_BTC_NETWORK", "sandbox").start();
    assert_mentions(&elsewhere.call(SEND, payment(SMALL)).refused("LOCKED"), "SOVR_BTC_NETWORK");

    world.home.unset_env("SOVR_BTC_NETWORK");
    world.home.unset_env("SOVR_BTC_ESPLORA_URL");
    assert_eq!(world.client().call(STATUS, json!({})).ok()["networks"]["btc"], "regtest");
    world.client().call(SEND, payment(SMALL)).ok();
    fs::write(world.home.file(&world.address, "sovr-wallet.json"), "{}").unwrap();
    assert_mentions(
        &world.client().call(SEND, payment("0.0002")).refused("LOCKED"),
        "sovr-wallet.json",
    );
}

#[test]
fn a_forged_or_altered_approval_pays_nothing() {
    let world = guarded(POLICY);
    let mut client = world.client();
    let id = request_approval(&mut client, payment(LARGE));
    let record = world.home.file(&world.address, &format!("pending-approvals/{id}.json"));
    edit_json(&record, |approval| approval["status"] = json!("approved"));
    client.call(SEND, approved_payment(&id)).refused("APPROVAL_REQUIRED");

    owner(&world.home, &["approve", &id]);
    edit_json(&record, |approval| approval["transfer"]["amount"] = json!("90000"));
    client.call(SEND, payment("0.0009")).refused("APPROVAL_REQUIRED");
    assert_eq!(world.payments(), 0);
}

#[test]
fn its_own_server_gets_a_form_only_if_the_signed_policy_says_so() {
    let world = guarded(POLICY);
    request_approval(&mut world.client_with_forms(MODERN), payment(LARGE));

    world.home.write_policy(&world.address, &format!("{POLICY}approval: {{ prompt: true }}\n"));
    assert_cannot_pay(&world, &mut world.client_with_forms(MODERN), LARGE);
    owner(&world.home, &["policy", "sign", "alice"]);
    let mut client = world.client_with_forms(MODERN);
    let form = client.ask(SEND, payment(LARGE));
    client.answer(&form, Form::accept(true)).ok();
    assert_eq!(world.payments(), 1);
}

#[test]
fn swapping_or_hiding_the_owner_key_gains_nothing() {
    let theirs = empty_home();
    assert_eq!(with_passphrase(&theirs, "a key of my own", &["owner", "init"]).code, Some(0));
    for swap in [true, false] {
        let world = guarded(POLICY);
        let (home, mut running) = (&world.home, world.client());
        Ran::of(home.command("sovr").args(["secret", "add", "token"]), "planted-secret");
        let id = request_approval(&mut running, payment(LARGE));
        let key = home.path().join("owner-key.json");
        fs::remove_file(&key).unwrap();
        if swap {
            fs::copy(theirs.path().join("owner-key.json"), &key).unwrap();
        }
        let agent = |args: &[&str]| with_passphrase(home, "a key of my own", args);
        for args in [
            &["owner", "init"][..],
            &["secret", "show", "token"],
            &["backup", "--out", "a.age"],
            &["passwd", "alice"],
            &["doctor"],
        ] {
            assert_eq!(agent(args).code, Some(1), "{args:?}");
        }
        agent(&["approve", &id]);
        assert_cannot_pay(&world, &mut running, LARGE);
        assert_cannot_pay(&world, &mut world.client(), LARGE);

        home.write_policy(&world.address, LOOSE);
        agent(&["policy", "sign"]);
        agent(&["unfreeze", "alice"]);
        assert_cannot_pay(&world, &mut running, "0.5");
        assert_cannot_pay(&world, &mut world.client(), "0.5");
    }
}

#[test]
fn deleting_the_sentinel_ends_no_freeze() {
    let world = guarded(POLICY);
    let sentinel = world.home.file(&world.address, "FREEZE.json");
    world.home.ok(&["freeze"]);
    fs::remove_file(&sentinel).unwrap();
    world.client().call(SEND, payment(SMALL)).refused("FROZEN");

    owner(&world.home, &["unfreeze"]);
    let mut client = world.client();
    client.call(SEND, payment(SMALL)).ok();
    fs::write(&sentinel, "").unwrap();
    eventually("the server upholds it", || {
        !world.home.file(&world.address, "leave-to-run.json").exists()
    });
    fs::remove_file(&sentinel).unwrap();
    fs::remove_file(world.home.path().join("owner-key.json")).unwrap();
    world.client().call(SEND, payment("0.0002")).refused("FROZEN");
}

#[test]
fn only_a_signed_api_key_gets_in_and_an_operator_grants_nothing() {
    let home = empty_home();
    let operator = home.key("operator", "operator", &[]);
    let (reader, revoked) = (home.key("reader", "read", &[]), home.key("revoked", "read", &[]));
    owner(&home, &["owner", "init"]);
    home.ok(&["key", "revoke", "revoked"]);
    let served = home.serve(&[]);
    let status = |key: &str| served.with_key(key).get("/v1/collections").status;
    assert_eq!(status(&reader), 200);
    assert_eq!(served.with_key(&operator).post("/v1/permissions", json!({})).status, 403);

    edit_json(&home.path().join("api-keys.json"), |set| {
        set["keys"][1]["scopes"] = json!(["admin"]);
        set["keys"][2]["revokedAt"] = Value::Null;
    });
    assert_eq!([status(&reader), status(&revoked)], [401, 401]);
    fs::write(home.scratch("keys.toml"), "").unwrap();
    let own = home.run(&["serve", "--listen", "127.0.0.1:0", "--keys-file", "keys.toml"]);
    assert_mentions(&own.stderr, "not signed");
}

#[test]
fn the_owners_passphrase_is_its_own_and_can_be_changed() {
    let mut world = World::new(POLICY);
    for (passphrase, why) in
        [(sovr_testkit::PASSPHRASE, "also opens"), ("short", "shorter"), ("a\nb", "one line")]
    {
        assert_mentions(&with_passphrase(&world.home, passphrase, &["owner", "init"]).stderr, why);
    }
    assert_eq!(world.home.json(&["status"])["protection"], "model");
    owner(&world.home, &["owner", "init"]);
    world.home.set_env("SOVR_NEW_PASSPHRASE", "the owner's second one");
    owner(&world.home, &["owner", "passwd"]);
    assert_eq!(by_owner(&world.home, &["unfreeze"]).code, Some(1));
    assert_eq!(with_passphrase(&world.home, "the owner's second one", &["unfreeze"]).code, Some(0));
}
