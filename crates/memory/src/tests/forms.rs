use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use serde_json::value::RawValue;
use sovr_core::Result;

use super::refusal;
use crate::vector_bytes::{decode, encode};
use crate::{AttributeType, Column, Fault, Scalar, VectorType};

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
}

#[test]
fn a_bare_value_takes_a_type_that_holds_it_exactly() {
    use AttributeType::{Dec, I32, List, Str, U64};
    let url = format!("https://example.com/{}", "a".repeat(8172));
    let typed = |kind: &str, value: &str| json!({ "type": kind, "value": value });
    for (given, declared, kind, value) in [
        ("0.8", None, "dec", json!("0.8")),
        ("2020.0", None, "dec", json!("2020")),
        ("-1.5E-7", None, "dec", json!("-0.00000015")),
        ("123456789.123456789012345678", None, "dec", json!("123456789.123456789012345678")),
        ("2147483647", None, "i32", json!(i32::MAX)),
        ("1700000000000", None, "u64", json!("1700000000000")),
        ("18446744073709551616", None, "u256", json!("18446744073709551616")),
        ("-2147483649", None, "dec", json!("-2147483649")),
        ("4.5", Some(Dec), "dec", json!("4.5")),
        ("2020.0", Some(I32), "i32", json!(2020)),
        ("\"2020.0\"", Some(I32), "i32", json!(2020)),
        ("1.7e+12", Some(U64), "u64", json!("1700000000000")),
        (r#"{"type": "dec", "value": 1e3}"#, None, "dec", json!("1000")),
        (&format!("\"{url}\""), None, "str", json!(url)),
        ("[]", None, "list", json!([])),
        (r#"[ "a", "7", 7, 0.8, true ]"#, None, "list", json!(["a", "7", 7, 0.8, true])),
        ("[1700000000000, 2.0]", None, "list", json!([1_700_000_000_000_u64, 2.0])),
        ("[0.30000000000000004]", None, "list", json!([typed("dec", "0.30000000000000004")])),
        ("[7]", Some(U64), "list", json!([typed("u64", "7")])),
        (r#"["a"]"#, Some(Str), "list", json!(["a"])),
        (r#""a""#, Some(List), "list", json!(["a"])),
        (r#""[\"a\", 1]""#, Some(List), "list", json!(["a", 1])),
    ] {
        let (read, shown) =
            (scalar(given, declared).unwrap(), json!({"type": kind, "value": value}));
        assert_eq!(json!(read), shown, "{given}");
        assert_eq!(serde_json::from_str::<Scalar>(&shown.to_string()).unwrap(), read, "{given}");
    }
    for (given, declared, named) in [
        ("1e-19", None, "18 decimal places"),
        ("0.1234567890123456789", Some(Dec), "18 places"),
        ("1e78", None, "too large"),
        ("1e999999999999", None, "too large"),
        ("2020.5", Some(I32), "whole number"),
        ("7", Some(Str), "not a str"),
        (r#"{"type": "u64", "value": -1}"#, None, "not a u64"),
        (r#"{"type": "str", "value": ["a"]}"#, None, "not a str"),
        (&format!("\"{url}a\""), None, "8192"),
        (&json!([url, "a"]).to_string(), None, "8192"),
        (&json!(vec![1; 257]).to_string(), None, "256"),
        ("[[1]]", None, "only strings"),
        (&("[".repeat(5000) + &"]".repeat(5000)), None, "only strings"),
        ("[null]", None, "null"),
    ] {
        let why = scalar(given, declared).unwrap_err();
        assert!(why.contains(named), "{why}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_number_keeps_its_value_alone_and_in_a_list(digits: i64, exponent in -18..40_i32) {
        let (text, list) = (format!("{digits}e{exponent}"), format!("[{digits}e{exponent}, {digits}]"));
        let shown = scalar(&text, None).unwrap().bare();
        prop_assert_eq!(shown.as_str().unwrap().parse::<f64>(), text.parse::<f64>());
        let bare = |text: &str| text.replace(['-', '.'], "").trim_matches('0').to_owned();
        prop_assert_eq!(bare(shown.as_str().unwrap()), bare(&digits.to_string()));
        for list in [list, format!("[{}e{}]", digits % 100_000, exponent / 2)] {
            let list = scalar(&list, None).unwrap();
            prop_assert_eq!(serde_json::from_str::<Scalar>(&json!(list).to_string()).unwrap(), list);
        }
    }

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

fn scalar(json: &str, declared: Option<AttributeType>) -> Result<Scalar, String> {
    Scalar::from_json(serde_json::from_str(json).unwrap(), declared)
}

fn bytes_of(kind: VectorType, dimensions: i64, json: &str) -> Result<Vec<u8>> {
    let json = RawValue::from_string(json.to_owned()).unwrap();
    Ok(encode(&Column { kind, dimensions }.given(Some(&json), None)?.unwrap()))
}
