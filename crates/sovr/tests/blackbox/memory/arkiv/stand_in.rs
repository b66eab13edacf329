//! The stand-in itself, against transactions that other libraries signed and the documented limits.

use serde_json::{Value, json};
use sovr_testkit::MockArkiv;
use sovr_testkit::arkiv::{Attribute, B256, CHAIN_ID, LOG_HISTORY, Operation, Signer};

use super::{LIFETIME, PARTNER, US, member};
use crate::support::text;

const ARKIV: &str = "0x4400000000000000000000000000000000000044";

fn calldata(batch: &[Operation]) -> String {
    Operation::calldata(batch).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// viem and ethers give this transaction the same hash, so these are the bytes that they sign.
#[test]
fn it_mines_what_other_libraries_sign() {
    let node = MockArkiv::start();
    let keys = Vec::from_iter((0..8).map(|id| node.write(US, &[member(&id.to_string())])[0]));
    let key = keys[7];
    let delete = |key: B256, chain_id: u64| {
        let data = calldata(&[Operation::Delete(key)]);
        let raw = US.sign(&json!({
            "chain_id": chain_id, "nonce": 8, "gas": 100_000, "value": 0, "data": data,
            "max_priority_fee_per_gas": 100_000_000, "max_fee_per_gas": 2_000_000_000,
            "to": ARKIV,
        }));
        node.call("eth_sendRawTransaction", &json!([raw]))
    };
    assert_eq!(delete(key, CHAIN_ID + 1).unwrap_err()["message"], "invalid chain ID");

    let absent = "0x6afd99587e4e7e4b5b9bc1bd433ae23c30894c7781443f1e7a00e0f3fd64dcd0";
    let hash = delete(absent.parse().unwrap(), CHAIN_ID).unwrap();
    assert_eq!(hash, "0x2aab360646756a699a2cd8ea59bebccfeae3cff3d6764ad07eb658d83d2d9b7f");
    let receipt = node.call("eth_getTransactionReceipt", &json!([hash])).unwrap();
    assert_eq!(receipt["from"], "0x7e5f4552091a69125d5dfcb7b8c2659029395bdf");
    assert_eq!(receipt["status"], "0x0");
    assert_eq!(delete(key, CHAIN_ID).unwrap_err()["message"], "nonce too low");
}

#[test]
fn it_reverts_with_the_nodes_errors() {
    let node = MockArkiv::start();
    let create = |lifetime, flags| Operation::Create { lifetime, flags, attributes: Vec::new() };
    let keys = node.write(US, &[create(LIFETIME, 0), create(LIFETIME, 1), create(1, 0)]);
    let [plain, read_only, expired] = keys.try_into().unwrap();
    let with = |name, value| create(1, 0).with(name, value);
    let one = || Attribute::i32(1);
    let crowded = (0..33).fold(create(1, 0), |it, _| it.with("a", one()));
    let reverts = |sender: Signer, batch: &[Operation], (error, selector): (&str, &str)| {
        let data = format!("0x{}", calldata(batch));
        let call = json!([{ "from": sender.address().to_string(), "to": ARKIV, "data": data }]);
        let refusal = node.call("eth_estimateGas", &call).unwrap_err();
        assert!(text(&refusal["data"]).starts_with(selector), "{error}: {refusal}");
    };
    reverts(US, &[], ("EmptyBatch", "0xc2e5347d"));
    reverts(PARTNER, &[Operation::Delete(plain)], ("NotOwner", "0xa3221ef2"));
    for (operation, error) in [
        (create(0, 0), ("ExpiryDeadOnArrival", "0x26049d1c")),
        (create(7_884_001, 0), ("ExpiryBeyondMaxLifetime", "0xdd7e986b")),
        (create(1, 4), ("ReservedCreationFlags", "0xdcc18611")),
        (crowded, ("TooManyAttributes", "0xd7ce981c")),
        (with("a", one()).with("a", one()), ("AttributesNotSorted", "0x3206846a")),
        (with("", one()), ("Ident32Empty", "0xc109aef4")),
        (with("a b", one()), ("Ident32InvalidByte", "0x276f7798")),
        (with("$key", one()), ("SystemAttributeNotWritable", "0x79b2b398")),
        (with("a", Attribute::str(&"x".repeat(129))), ("InvalidValueType", "0x639fb7ab")),
        (with("a", Attribute::TOMBSTONE), ("TombstoneInCreate", "0x42501bac")),
        (Operation::Patch(plain, Vec::new()), ("EmptyMutations", "0x78a58538")),
        (Operation::Patch(read_only, vec![("a", one())]), ("ReadOnlyEntity", "0xd858a824")),
        (Operation::Extend { key: plain, lifetime: 1 }, ("ExpiryNotExtended", "0x33268a0d")),
        (Operation::Transfer(plain, US.address()), ("TransferToSelf", "0xe324b169")),
        (Operation::Delete(expired), ("EntityExpired", "0x2411cf56")),
        (Operation::Delete(B256::ZERO), ("EntityNotFound", "0x66a89f2a")),
    ] {
        reverts(US, &[operation], error);
    }
}

#[test]
fn it_keeps_to_the_limits_on_queries_and_logs() {
    let node = MockArkiv::start();
    let code = |method, params| node.call(method, &params).err().map(|it| it["code"].clone());
    let predicates = |count| vec!["a = u64(1)"; count].join(" OR ");
    for (query, options, expected) in [
        (predicates(64), json!({ "limit": "0x64" }), None),
        (predicates(65), json!({}), Some(-32004)),
        (format!("*{}", " ".repeat(8_192)), json!({}), Some(-32004)),
        ("a = = u64(1)".into(), json!({}), Some(-32001)),
        ("a != u64(1)".into(), json!({}), Some(-32002)),
        ("$key = key(0x1)".into(), json!({}), Some(-32003)),
        ("*".into(), json!({ "limit": "0x65" }), Some(-32602)),
        ("*".into(), json!({ "unknown": 1 }), Some(-32602)),
    ] {
        assert_eq!(code("arkiv_query", json!([query, options])), expected.map(Value::from));
    }
    assert_eq!(code("eth_newFilter", json!([{}])), Some((-32601).into()));

    node.write(US, &[member("cat")]);
    let block = format!("{:#x}", node.head());
    let filter = json!([{ "fromBlock": block, "toBlock": block }]);
    node.mine(LOG_HISTORY);
    assert_eq!(code("eth_getLogs", filter.clone()), None);
    node.mine(1);
    assert_eq!(code("eth_getLogs", filter), Some((-32603).into()));
}
