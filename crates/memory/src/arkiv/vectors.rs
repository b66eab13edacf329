//! Holds the encodings to figures on which viem 2.58 and ethers 6.17 agree. A long call is given
//! by its SHA-256.

use alloy_primitives::{Address, B256, Bytes, address, b256, hex};
use alloy_sol_types::{SolCall, SolValue};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use sovr_evm::{Fees, SignableTransaction, Signed, TxEip1559, address_of};
use sovr_keys::SigningKey;

use super::abi::{self, ARKIV, Attribute, Event, Life, Operation, Revert, solidity};
use super::layout::{Entity, TAG};
use super::membership::Membership;
use crate::{Column, Definition, Scalar, VectorType, vector_bytes};

const CHAIN_ID: u64 = 7_794_095;
const NOTES: Column = Column { kind: VectorType::Halfvec, dimensions: 4 };
/// Its private key is 1.
const SIGNER: Address = address!("0x7E5F4552091A69125d5DfCb7b8C2659029395Bdf");
const OTHER: Address = address!("0xd8dA6BF26964aF9D7eEd9e03E53415D37aA96045");
const SALT: u128 = 0x0001_0203_0405_0607_0809_0a0b_0c0d_0e0f;
const KEY: B256 = b256!("0x6afd99587e4e7e4b5b9bc1bd433ae23c30894c7781443f1e7a00e0f3fd64dcd0");

fn typed(name: &str, kind: &str, value: Value) -> Attribute {
    Attribute::new(name, &Scalar::try_from(json!({ "type": kind, "value": value })).unwrap())
        .unwrap()
}

fn raw(name: &str, bytes: &[u8]) -> Attribute {
    Attribute::new(name, &Scalar::Bytes(bytes.to_vec())).unwrap()
}

fn digest(call: &[u8]) -> String {
    hex::encode(Sha256::digest(call))
}

/// As a node reports it, with one more attribute.
fn reported(extra: Option<Value>) -> Entity {
    let usual = [
        (TAG, "str", json!("arkivector.v1.notes")),
        ("av.doc", "bytes", json!(hex::encode_prefixed("Cats purr."))),
        ("av.id", "str", json!("cat")),
        ("av.vec", "bytes", json!("0x4156120004000000003c000000000000")),
        ("stars", "i32", json!(5)),
        ("topic", "str", json!("pets")),
    ];
    let cells =
        usual.map(|(name, kind, value)| json!({ "name": name, "type": kind, "value": value }));
    let entity = json!({
        "key": KEY, "owner": SIGNER, "creator": SIGNER,
        "createdAt": "0x64", "updatedAt": "0x64", "expiresAt": "0x13c6e4",
        "attributes": Vec::from_iter(cells.into_iter().chain(extra)),
    });
    serde_json::from_value(entity).unwrap()
}

/// The call that would create what was read.
fn create_reported() -> Bytes {
    let entity = reported(None);
    let attributes = entity.contents(NOTES).unwrap().lay_out(&entity.text(TAG).unwrap()).unwrap();
    let life = Life { until: 0, blocks: 1_296_000 };
    abi::execute(&[Operation::Create { salt: SALT, life, flags: 0, attributes }])
}

#[test]
fn reverts() {
    let selectors = "c2e5347d 6bd847c6 89bc9448 3206846a d7ce981c 78a58538 42501bac 019f59df \
        79b2b398 639fb7ab c109aef4 276f7798 66a89f2a 2411cf56 a3221ef2 d858a824 dcc18611 26049d1c \
        dd7e986b 33268a0d 8742c67c e324b169";
    let name = |selector| Revert::decode(&hex::decode(selector).unwrap()).unwrap().name;
    let names = abi::REVERTS.map(|signature| signature.split('(').next().unwrap());
    assert_eq!(Vec::from_iter(selectors.split(' ').map(name)), names);

    let data = [&hex!("a3221ef2")[..], &(KEY, SIGNER, OTHER).abi_encode()].concat();
    let shown = [KEY.to_string(), SIGNER.to_string(), OTHER.to_string()];
    assert_eq!(Revert::decode(&data).unwrap().arguments, shown);
    assert_eq!(Revert::decode(&hex!("08c379a0")), None);
}

#[test]
fn entity_keys() {
    assert_eq!(abi::entity_key(CHAIN_ID, SIGNER, 5, SALT), KEY);
    assert_eq!(
        abi::entity_key(CHAIN_ID, OTHER, 0, 0),
        b256!("0x4b18bfc16927943dd824368476f0acf1f2d1f60cec6534f41a0e98a9d8f754b3")
    );
    assert_eq!(
        abi::entity_key(CHAIN_ID, SIGNER, 6, u128::MAX),
        b256!("0x67ac164731c032c1138fe92bba30130b71d83c20dfa16021510ea30318c68a54")
    );
}

#[test]
fn a_create_with_every_type_of_value() {
    let attributes = vec![
        typed("b", "bool", json!(true)),
        typed("i", "i32", json!(-1)),
        typed("n", "u64", json!("1800")),
        typed("big", "u256", json!("1000000000000000000000")),
        typed("d", "dec", json!("4.5")),
        typed("neg", "dec", json!("-2.1")),
        typed("s", "str", json!("maker's")),
        Attribute { typeId: 8, ..typed("Plain", "str", json!("")) },
        typed("who", "addr", json!(OTHER)),
        typed("parent", "key", json!(KEY)),
        raw("raw", &[0, 255]),
    ];
    let life = Life { until: 600_000, blocks: 0 };
    let call = abi::execute(&[Operation::Create { salt: 0, life, flags: 2, attributes }]);
    assert_eq!(digest(&call), "e7ac1b4a9945d2c27b957c50cf2dca6a77bc3a187034a8e2d29830f28b9bd53c");
    assert!(abi::is_execute(&call) && !abi::is_execute(&call[..call.len() - 1]));
}

#[test]
fn calls_that_change_an_entity() {
    let tombstone = Attribute { typeId: 0, ..raw("topic", b"") };
    let attributes = vec![typed("stars", "i32", json!(4)), tombstone, raw("av.doc", b"Cats nap.")];
    let patch = Operation::Patch { key: KEY, attributes };
    let extend = Operation::Extend { key: KEY, life: Life { until: 0, blocks: 2_592_000 } };
    let both = [patch, extend];
    let delete = [Operation::Delete { key: KEY }];
    for (operations, expected) in [
        (&both[..1], "1e230494193a7841fa5cfed6740e7259692c72daa3bcea02618abae648414f21"),
        (&both[1..], "2fd86ba225bf19ae1cc63dacd423c20190ceffc3cf56239065bd65b06171863d"),
        (&both, "e477af2ddf4e5cf5b6225a765811da7c224e430ff0b6646ab7c83d5cce5790ee"),
        (&delete, "56e65df546d2a7f1186fc79f5a29a321f185e6b2e7999d156e743b046b56d25b"),
    ] {
        assert_eq!(digest(&abi::execute(operations)), expected);
    }
    // Only a client that signs for itself sends a transfer.
    let operations = vec![solidity::Operation { tag: 4, data: (KEY, OTHER).abi_encode().into() }];
    assert_eq!(
        digest(&solidity::Arkiv::executeCall { operations }.abi_encode()),
        "d63ed9f786a59ee3ec406bc0eaa6d12008d3dba290518e03224932510b990e2a"
    );
}

#[test]
fn an_entity_from_a_node_is_laid_out_as_it_was_created() {
    let expected = "24109046cde5bf832ba69d074f1cb3abe3f9bee9532904c86483325f3695ccaa";
    assert_eq!(digest(&create_reported()), expected);
    assert!(reported(None).contents(Column { dimensions: 5, ..NOTES }).is_err());
}

#[test]
fn signed_transactions() {
    let key = SigningKey::from_hex(&format!("{:#066x}", 1)).unwrap();
    assert_eq!(address_of(&key.public_key()), SIGNER);
    let hash = |nonce, gas_limit, input| {
        let fees = Fees { tip: 100_000_000, max: 2_000_000_000 };
        let (chain_id, to) = (CHAIN_ID, ARKIV.into());
        let call =
            fees.on(TxEip1559 { chain_id, nonce, gas_limit, to, input, ..TxEip1559::default() });
        let signed = Signed::new(call.clone(), &key.sign_recoverable(call.signature_hash().0));
        let signed = signed.unwrap();
        assert_eq!((&signed.transaction, signed.from), (&call, SIGNER));
        assert_eq!(Signed::decode(signed.raw.clone()).as_ref(), Ok(&signed));
        signed.hash()
    };
    assert_eq!(
        hash(7, 200_000, create_reported()),
        b256!("0x2fe6d42b1cce1407c8e5390868bff6d4e5324e144796053c9e37ef2bc1930b49")
    );
    assert_eq!(
        hash(8, 100_000, abi::execute(&[Operation::Delete { key: KEY }])),
        b256!("0x2aab360646756a699a2cd8ea59bebccfeae3cff3d6764ad07eb658d83d2d9b7f")
    );
}

#[test]
fn events() {
    assert_eq!(
        abi::TOPICS,
        [
            b256!("0xb282d7c494b8899aa8015cd07be621530beb03409eb8c5e8fdc1411ba64356a5"),
            b256!("0xe986ee220b2d7947a009d9389d8400b2ac82d3b430a9f72700a0975d3d5a34fe"),
            b256!("0x10dc3526654c9ba4e2370b1bfcbc0de087d141a5694b3d3305d37df7e6705d4b"),
            b256!("0x0b659dccc8eb950324170e8d9598af5ee04ee070883eb28651a96788721fbf83"),
            b256!("0x4059b76c47e1ecc40ba88e649b654f716515eb358c3ce83c803820e3b3130cc3"),
        ]
    );
    let cases = [
        (true, None, (1_296_100_u64, 0_u64).abi_encode()),
        (false, None, vec![]),
        (false, None, 2_592_200_u64.abi_encode()),
        (false, Some(OTHER.into_word()), vec![]),
        (false, None, vec![]),
    ];
    for (topic, (is_create, more, data)) in abi::TOPICS.into_iter().zip(cases) {
        let topics = Vec::from_iter([topic, KEY, SIGNER.into_word()].into_iter().chain(more));
        let read = |address: Address| {
            let data = Bytes::from(data.clone());
            let log = json!({ "address": address, "topics": topics, "data": data });
            Event::of(&serde_json::from_value(log).unwrap())
        };
        assert_eq!((read(ARKIV), read(OTHER)), (Some(Event { key: KEY, is_create }), None));
    }
}

#[test]
fn vectors_as_bytes() {
    let halves = json!([0.1, -0.333, 2.5, 100, -0.0001, 0.75, 65504, -1]);
    let sparse = json!({ "dim": 10, "indices": [0, 3, 9], "values": [1.5, -2, 0.5] });
    for (kind, dimensions, given, base64) in [
        (VectorType::Vector, 3, json!([1, 2, 3]), "QVYRAAMAAAAAAIA/AAAAQAAAQEA="),
        (VectorType::Halfvec, 8, halves, "QVYSAAgAAABmLlS1AEFAVo6GADr/ewC8"),
        (VectorType::Halfvec, 4, json!([1, 0, 0, 0]), "QVYSAAQAAAAAPAAAAAAAAA=="),
        (VectorType::Bit, 10, json!("1011000011"), "QVYTAAoAAACwwA=="),
        (
            VectorType::Sparsevec,
            10,
            sparse,
            "QVYUAAoAAAADAAAAAAAAAAAAAAADAAAACQAAAAAAwD8AAADAAAAAPw==",
        ),
    ] {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let (column, given) =
            (Column { kind, dimensions }, serde_json::value::to_raw_value(&given));
        let vector = column.given(Some(&given.unwrap()), None).unwrap().unwrap();
        assert_eq!(BASE64_STANDARD.encode(vector_bytes::encode(&vector)), base64);
        assert_eq!(column.given(None, Some(base64)).unwrap(), Some(vector));
    }
}

#[test]
fn the_entity_nonce_and_the_query_for_members() {
    assert_eq!(
        abi::entity_nonce(SIGNER)[..],
        [&hex!("36917bfd")[..], &SIGNER.abi_encode()].concat()
    );
    assert_eq!(abi::read_entity_nonce(&5_u64.abi_encode()), Some(5));

    let writers = vec![SIGNER.to_string()];
    let definition = Definition { writers, ..Definition::new("notes", NOTES, "cosine") };
    assert_eq!(
        Membership::of(&definition.resolve(0).unwrap()).queries(),
        [format!("arkiv.schema = str('arkivector.v1.notes') AND $creator = addr({SIGNER:#x})")]
    );
}

#[test]
fn a_value_is_read_in_its_type_or_not_at_all() {
    let with = |name: &str, kind: &str, value: Value| {
        let entity = reported(Some(json!({ "name": name, "type": kind, "value": value })));
        entity.contents(NOTES).ok().map(|contents| contents.attributes.get(name).map(Scalar::bare))
    };
    assert_eq!(with("n", "u64", json!("0x708")), Some(Some(json!("1800"))));
    assert_eq!(with("n", "u256", json!("0x10")), Some(Some(json!("16"))));
    assert_eq!(with("n", "dec", json!("-2.100000000000000000")), Some(Some(json!("-2.1"))));
    assert_eq!(with("n", "bytes32", json!(B256::ZERO)), Some(None));
    assert_eq!(with("n", "u64", json!("0x10000000000000000")), None);
    assert_eq!(with("av.doc", "bytes", json!("0xff")), None);
    assert_eq!(with("av.id", "i32", json!(1)), None);
    assert_eq!(with("av.vec", "bytes", json!("0x4156")), None);
}
