use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use serde_json::value::RawValue;
use sovr_core::Result;

use super::refusal;
use crate::vector_bytes::{decode, encode};
use crate::{Column, Fault, Scalar, VectorType};

const GOLDEN: [(VectorType, i64, &[&str], &str); 4] = [
    (
        VectorType::Vector,
        3,
        &["[1, 2.0, 3e0]", "\" [1,2,3] \""],
        "41561100030000000000803f0000004000004040",
    ),
    (
        VectorType::Halfvec,
        8,
        &["[0.1,-0.333,2.5,100,-0.0001,0.75,65504,-1]"],
        "4156120008000000662e54b5004140568e86003aff7b00bc",
    ),
    (VectorType::Bit, 10, &["\"1011000011\"", "[1,0,1,1,0,0,0,0,1,1]"], "415613000a000000b0c0"),
    (
        VectorType::Sparsevec,
        10,
        &[
            "\"{10:0.5,1:1.5,4:-2}/10\"",
            r#"{"dim":10,"indices":[0,3,9],"values":[1.5,-2,0.5]}"#,
            "[1.5,0,0,-2,0,0,0,0,0,0.5]",
        ],
        "415614000a00000003000000000000000000000003000000090000000000c03f000000c00000003f",
    ),
];

#[test]
fn every_form_gives_the_published_bytes() {
    for (kind, dimensions, forms, hex) in GOLDEN {
        for form in forms {
            let bytes = bytes_of(kind, dimensions, form).unwrap();
            assert_eq!(alloy_primitives::hex::encode(&bytes), hex, "{form}");
            assert_eq!(encode(&decode(&bytes).unwrap()), bytes);
        }
    }
}

#[test]
fn a_bad_vector_is_named() {
    use VectorType::{Bit, Halfvec, Sparsevec, Vector};
    for (kind, form, fault, code) in [
        (Vector, "[1,2,3]", Fault::DimensionMismatch, None),
        (Vector, "[]", Fault::DimensionMismatch, None),
        (Vector, "\"[1,NaN]\"", Fault::InvalidVector, Some("VB_NON_FINITE")),
        (Vector, "[1,1e39]", Fault::InvalidVector, Some("VB_NON_FINITE")),
        (Vector, "[1,true]", Fault::InvalidVector, None),
        (Vector, "7", Fault::BadRequest, None),
        (Halfvec, "[1,70000]", Fault::InvalidVector, Some("VB_NON_FINITE")),
        (Bit, "[1,2]", Fault::InvalidVector, None),
        (Sparsevec, "\"{1:1,1:2}/2\"", Fault::InvalidVector, Some("VB_SPARSE_UNSORTED")),
        (
            Vector,
            r#"{"dim":2,"indices":[2],"values":[1]}"#,
            Fault::InvalidVector,
            Some("VB_SPARSE_INDEX_OUT_OF_RANGE"),
        ),
    ] {
        assert_eq!(refusal(bytes_of(kind, 2, form), "vb_error"), (fault, json!(code)), "{form}");
    }
}

#[test]
fn attributes_come_back_in_one_spelling() {
    let address = "0xd8dA6BF26964aF9D7eEd9e03E53415D37aA96045";
    for (kind, given, shown) in [
        ("dec", "-0.50", "-0.5"),
        ("dec", "100", "100"),
        ("dec", "0", "0"),
        ("dec", ".000000000000000001", "0.000000000000000001"),
        (
            "u256",
            "340282366920938463463374607431768211456",
            "340282366920938463463374607431768211456",
        ),
        ("addr", &address.to_lowercase(), address),
    ] {
        assert_eq!(
            Scalar::try_from(json!({ "type": kind, "value": given })).unwrap().bare(),
            shown
        );
    }
    for bad in [
        json!(4.5),
        json!(1u64 << 31),
        json!({ "type": "dec", "value": "1e3" }),
        json!({ "type": "u64", "value": -1 }),
    ] {
        assert!(Scalar::try_from(bad.clone()).is_err(), "{bad}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn damaged_bytes_are_refused_or_mean_themselves(case in 0..4usize, at in 0..40usize, byte: u8, cut in 0..3usize) {
        let mut bytes = alloy_primitives::hex::decode(GOLDEN[case].3).unwrap();
        let at = at % bytes.len();
        bytes[at] = byte;
        bytes.truncate(bytes.len() - cut * cut);
        match decode(&bytes) {
            Ok(vector) => prop_assert_eq!(&encode(&vector)[4..], &bytes[4..]),
            Err(code) => prop_assert!(code.starts_with("VB_")),
        }
    }
}

fn bytes_of(kind: VectorType, dimensions: i64, json: &str) -> Result<Vec<u8>> {
    let json = RawValue::from_string(json.to_owned()).unwrap();
    Ok(encode(&Column { kind, dimensions }.given(Some(&json), None)?.unwrap()))
}
