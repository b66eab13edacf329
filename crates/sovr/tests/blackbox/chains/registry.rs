//! A chain gets its protections by being registered, and one that is not registered gets nothing.

use std::path::Path;

use serde_json::json;
use sovr_core::Asset;
use sovr_testkit::MockToy;

use crate::support::chains::{Payer, StandIn};
use crate::support::owner::owner;
use crate::support::{SEND, assert_mentions, payment};

#[test]
fn a_new_chains_variable_needs_the_owners_signature_and_its_credential_does_not() {
    let (mut alice, elsewhere) = (Payer::<MockToy>::new(), MockToy::start());
    alice.home.set_env("SOVR_TOY_PASSWORD", "planted 4417");
    owner(&alice.home, &["owner", "init"]);
    let signed = std::fs::read_to_string(alice.home.file(&alice.address, "signed-settings.json"));
    assert!(signed.is_ok_and(|it| it.contains(alice.node.url()) && !it.contains("planted 4417")));

    let mut redirected = alice.home.mcp().env("SOVR_TOY_URL", elsewhere.url()).start();
    assert_mentions(&redirected.call(SEND, alice.keyed("rent")).refused("LOCKED"), "SOVR_TOY_URL");
    assert_eq!(elsewhere.requests(), 0);

    alice.home.set_env("SOVR_TOY_PASSWORD", "another");
    alice.client().call(SEND, alice.keyed("rent")).ok();
}

#[test]
fn a_program_that_lacks_a_chain_neither_offers_it_nor_passes_over_its_records() {
    let mut alice = Payer::<MockToy>::new();
    let offers_it =
        |alice: &Payer<MockToy>| json!(alice.client().tools()).to_string().contains("\"toy\"");
    assert!(offers_it(&alice));
    alice.client().call(SEND, alice.keyed("rent")).ok();

    alice.home.use_program(env!("CARGO_BIN_EXE_sovr"));
    assert!(!offers_it(&alice));
    assert_mentions(&alice.home.run(&["policy", "check"]).stderr, "\"toy\" is not a chain");
    alice.home.write_policy(&alice.address, "spending: { daily_max: { btc: 1 } }");
    let refusal = alice.client().call(SEND, payment("0.0001"));
    assert_mentions(&refusal.body["message"], "what has been spent is unknown");
}

#[test]
fn the_gates_production_code_names_no_chain() {
    sovr_wallet::register(&[]);
    let declared = Asset::all().iter().flat_map(|it| [it.name, it.unit.ticker, it.fee_unit.ticker]);
    let others =
        ["bitcoin", "monero", "ethereum", "evm", "arkiv", "glm", "gwei", "wei", "satoshis"];
    let names = Vec::from_iter(declared.chain(others));

    let (mut unread, mut files) = (vec![Path::new("../gate/src").to_owned()], 0);
    while let Some(path) = unread.pop() {
        if path.file_stem().is_some_and(|name| name == "tests" || name == "fixtures") {
            continue;
        }
        if let Ok(entries) = path.read_dir() {
            unread.extend(entries.map(|entry| entry.unwrap().path()));
            continue;
        }
        let text = std::fs::read_to_string(&path).unwrap();
        let production = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for word in production.split(|c: char| !c.is_ascii_alphanumeric()) {
            let is_name = names.iter().any(|name| name.eq_ignore_ascii_case(word));
            assert!(!is_name, "{} names {word}", path.display());
        }
        files += 1;
    }
    assert!(files > 20, "only {files} files were read");
}
