//! What the owner takes out of a home: archives, statements and checkpoints.

use std::fs;

use serde_json::json;
use sovr_testkit::{Ran, TestHome};

use crate::support::messaging::{Pair, WRITE, column, next_texts, to};
use crate::support::owner::{guarded, owner};
use crate::support::{
    POLICY, SEND, SMALL, World, assert_mentions, budget, empty_home, payment, text, with,
};

fn archive_of(home: &TestHome, more: &[&str]) -> String {
    let file = home.scratch("alice.age").to_str().unwrap().to_owned();
    home.ok(&[&["backup", "alice", "--out", &file], more].concat());
    file
}

#[test]
fn an_archive_brings_back_the_days_spending_the_policy_and_the_vault() {
    let world = World::new(POLICY);
    let paid = world.client().call(SEND, with(payment(SMALL), "idempotencyKey", "once")).ok();
    Ran::of(world.home.command("sovr").args(["secret", "add", "token"]), "planted-secret");
    let file = archive_of(&world.home, &["--vault"]);
    assert!(fs::read(&file).unwrap().starts_with(b"age-encryption.org/v1"));
    assert_mentions(&world.home.run(&["backup", "--out", &file]).stderr, "exists");
    assert_mentions(&world.home.run(&["restore", "--from", &file]).stderr, "already");

    fs::remove_dir_all(world.home.path()).unwrap();
    assert_eq!(world.home.json(&["restore", "--from", &file])["name"], "alice");
    let mut client = world.client();
    assert_eq!(budget(&mut client)["remaining"], "0.0019");
    let repeated = client.call(SEND, with(payment(SMALL), "idempotencyKey", "once")).ok();
    assert_eq!((&repeated["txid"], world.payments()), (&paid["txid"], 1));
    client.call(SEND, payment("0.0002")).ok();
    assert_eq!(world.home.ok(&["secret", "show", "token"]), "planted-secret");
    world.home.ok(&["audit", "verify", "alice"]);
}

#[test]
fn a_restored_identity_has_its_messages_and_memory_and_talks_on_with_fresh_ratchets() {
    let mut pair = Pair::new();
    let embedder = sovr_testkit::MockEmbeddings::start();
    pair.home.use_embeddings(&embedder);
    let (mut alice, mut bob) = (pair.start("alice"), pair.start("bob"));
    let mut converse = |alice: &mut sovr_testkit::Client, word: &str| {
        alice.call(WRITE, to("bob", word)).ok();
        assert_eq!(next_texts(&mut bob, 1), [word]);
        bob.call(WRITE, to("alice", word)).ok();
        while !next_texts(alice, 1).contains(&word.to_owned()) {}
    };
    converse(&mut alice, "before");
    let note =
        json!({ "collection": "memory", "entities": [{ "id": "a", "document": "a walrus" }] });
    alice.call("arkivector_upsert", note).ok();
    let file = archive_of(&pair.home, &[]);
    converse(&mut alice, "lost");
    alice.close();

    fs::remove_dir_all(pair.home.file(&pair.alice, "")).unwrap();
    pair.home.ok(&["restore", "--from", &file]);
    let mut alice = pair.start("alice");
    let thread = alice.call("sovr_thread_history", json!({ "peer": "bob" })).ok();
    assert_eq!(column(&thread, "text")[..2], ["before", "before"]);
    assert_eq!(alice.call("arkivector_count", json!({ "collection": "memory" })).ok()["count"], 1);
    converse(&mut alice, "after");
}

#[test]
fn a_wrong_passphrase_or_a_damaged_archive_changes_nothing() {
    let world = World::new(POLICY);
    let file = archive_of(&world.home, &[]);
    let (whole, mut elsewhere) = (fs::read(&file).unwrap(), empty_home());
    let flipped = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        bytes
    };
    let last = whole.len() - 1;
    for damaged in [
        vec![],
        whole[..last].to_vec(),
        flipped(40),
        flipped(last / 2),
        flipped(last),
        [&whole[..], b"x"].concat(),
    ] {
        fs::write(&file, damaged).unwrap();
        assert_mentions(&elsewhere.run(&["restore", "--from", &file]).stderr, "damaged");
    }
    fs::write(&file, whole).unwrap();
    elsewhere.set_env("SOVR_BACKUP_PASSPHRASE", "not the right one");
    assert_mentions(&elsewhere.run(&["restore", "--from", &file]).stderr, "passphrase is wrong");
    assert!(!elsewhere.path().exists());
}

#[test]
fn an_archive_keeps_a_freeze_and_leaves_out_an_unsigned_edit() {
    let world = guarded(POLICY);
    world.home.ok(&["freeze"]);
    world.home.write_policy(&world.address, "spending: { per_tx_max: { btc: 1 } }");
    owner(&world.home, &["backup", "--out", "alice.age"]);
    assert_mentions(
        &world.home.run(&["restore", "--from", "alice.age"]).stderr,
        "passphrase is wrong",
    );

    fs::remove_dir_all(world.home.file(&world.address, "")).unwrap();
    owner(&world.home, &["restore", "--from", "alice.age"]);
    world.client().call(SEND, payment(SMALL)).refused("FROZEN");
    owner(&world.home, &["unfreeze"]);
    assert_eq!(budget(&mut world.client())["perTxMax"], "0.001");
}

#[test]
fn a_statement_has_every_payment_and_no_formula() {
    let world = World::new(POLICY);
    let mut client = world.client();
    let first =
        client.call(SEND, with(payment(SMALL), "memo", "=HYPERLINK(\"x\"),\n\u{1b}[2J")).ok();
    client.call(SEND, payment("0.0002")).ok();
    let statement = world.home.ok(&["statement"]);
    let [header, one, two] = Vec::from_iter(statement.lines()).try_into().unwrap();
    assert!(header.starts_with("time,chain,network,state,to,amount,unit,fee"));
    assert!(one.contains(text(&first["txid"])) && two.contains(",0.0002,BTC,"));
    assert!(one.ends_with(r#","'=HYPERLINK(""x""),\n\u{1b}[2J""#), "{one}");
    assert_eq!(world.home.json(&["statement"])["payments"][1]["amount"], "0.0002");
}

#[test]
fn a_cut_tail_is_found_by_the_signed_checkpoint_and_by_a_kept_one() {
    let world = World::new(POLICY);
    let (home, file) = (&world.home, |name| world.home.file(&world.address, name));
    let early = fs::read(file("audit.jsonl")).unwrap();
    let mut client = world.client();
    client.call(SEND, payment(SMALL)).ok();
    client.close();
    let verified = home.json(&["audit", "verify", "--keep", "kept"]);
    assert_eq!(verified["checkpoint"]["seq"], verified["entries"]);
    let signed = text(&verified["checkpoint"]["signed"]);
    home.ok(&["audit", "verify", "--anchor", signed]);

    fs::write(file("audit.jsonl"), early).unwrap();
    fs::remove_file(file("audit.mark")).unwrap();
    assert_mentions(&home.run(&["audit", "verify"]).stderr, "has been cut");
    // However far the log grows again, no server signs for it.
    let mut client = world.client();
    (0..9).for_each(|_| drop(client.call("sovr_wallet_addresses", json!({})).ok()));
    client.close();
    assert_mentions(&home.run(&["audit", "verify"]).stderr, "rewritten");

    fs::write(
        file("audit-checkpoint.json"),
        json!({ "checkpoint": signed.replace('e', "f") }).to_string(),
    )
    .unwrap();
    assert_mentions(&home.run(&["audit", "verify"]).stderr, "not signed");
    fs::remove_file(file("audit-checkpoint.json")).unwrap();
    home.ok(&["audit", "verify"]);
    for kept in [["--keep", "kept"], ["--anchor", signed], ["--anchor", text(&verified["head"])]] {
        assert_mentions(
            &home.run(&[&["audit", "verify"][..], &kept].concat()).stderr,
            "cut or rewritten",
        );
    }
}
