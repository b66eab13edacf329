//! Many identities and long lists cost bounded memory, time and room in a result.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{
    LARGE, POLICY, STATUS, World, assert_mentions, empty_home, payment, request_approval, text,
    with,
};

const RESULT_BYTES: usize = 12_000;

fn count(list: &Value) -> u64 {
    list.as_array().unwrap().len() as u64
}

#[cfg(target_os = "linux")]
#[test]
fn unlocks_take_turns_for_memory() {
    const ONE_UNLOCK: u64 = 128 << 20;
    let mut home = empty_home();
    home.unset_env("SOVR_TEST_FAST_KDF");
    let keys = ["a", "b", "c", "d"].map(|name| {
        home.init(name);
        home.key(name, "identity", &["--identity", name])
    });
    let server = home.serve(&[]);
    std::thread::scope(|scope| {
        for client in keys.iter().map(|key| server.with_key(key)) {
            scope.spawn(move || assert_eq!(client.call(STATUS, json!({})).ok()["unlocked"], true));
        }
    });
    assert!((ONE_UNLOCK..2 * ONE_UNLOCK).contains(&server.peak_memory()));
}

#[test]
fn the_status_of_many_identities_opens_no_keystore_and_fits_a_result() {
    let home = empty_home();
    for number in 0..70 {
        home.init(&format!("{number:064}"));
    }
    let first = format!("{:064}", 0);
    let btc = |args: &[&str]| {
        let mut all = home.json(args)["identities"].take();
        (count(&all), all[0]["wallets"][0].take())
    };
    let (listed, wallet) = btc(&["status"]);
    assert_eq!((listed, &wallet["address"]), (70, &Value::Null));
    assert_mentions(&wallet["skipped"], "--balances");
    assert_eq!(btc(&["status", &first]).1["balance"]["confirmed"], "0");

    let mut client = home.mcp().args(&["--identity", &first]).start();
    let status = client.call(STATUS, json!({})).ok();
    assert!(status.to_string().len() <= RESULT_BYTES);
    assert_eq!(count(&status["identities"]) + status["identitiesLeftOut"].as_u64().unwrap(), 70);
    assert_mentions(&status["more"], "all: true");
    assert_eq!(count(&client.call(STATUS, json!({ "all": true })).ok()["identities"]), 70);
}

#[test]
fn waiting_approvals_fit_a_result() {
    let world = World::new(POLICY);
    let mut client = world.client();
    for number in 0..20 {
        request_approval(&mut client, with(payment(LARGE), "memo", format!("{number:0256}")));
    }
    let status = client.call("sovr_policy_status", json!({})).ok();
    assert!(status.to_string().len() <= RESULT_BYTES);
    let left_out = status["pendingApprovalsLeftOut"].as_u64().unwrap();
    assert_eq!(count(&status["pendingApprovals"]) + left_out, 20);
    let whole = client.call("sovr_policy_status", json!({ "all": true })).ok();
    assert_eq!(count(&whole["pendingApprovals"]), 20);
}

#[test]
fn history_is_read_on_by_offset() {
    let world = World::new(POLICY);
    let mut client = world.client();
    let address = client.call("sovr_wallet_addresses", json!({})).ok()["btc"]["address"].take();
    for sats in 1000..1059 {
        world.node.fund(text(&address), sats);
    }
    let mut txids = BTreeSet::new();
    for offset in [0, 25, 50] {
        let page = client.call("sovr_payment_history", json!({ "chain": "btc", "offset": offset }));
        let page = page.ok();
        assert!(page.to_string().len() <= RESULT_BYTES);
        let records = page["btc"]["records"].as_array().unwrap();
        assert!(records.iter().all(|record| txids.insert(text(&record["txid"]).to_owned())));
    }
    assert_eq!(txids.len(), 60);
}
