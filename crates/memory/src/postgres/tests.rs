//! What needs no server. The interop suite runs the rest against PostgreSQL.

use fastrand::Rng;
use serde_json::json;

use super::condition::{Bindings, facets};
use super::wire::Wire;
use crate::filter::Filter;
use crate::{AttributeType, Column, Definition, Scalar, VectorType};

#[test]
fn vectors_have_pgvectors_binary_form() {
    // From `vector_send` and its kin, for [1,0,1].
    let known = [
        (VectorType::Vector, "000300003f800000000000003f800000"),
        (VectorType::Halfvec, "000300003c0000003c00"),
        (VectorType::Bit, "00000003a0"),
        (VectorType::Sparsevec, "00000003000000020000000000000000000000023f8000003f800000"),
    ];
    for (kind, bytes) in known {
        let vector = Column { kind, dimensions: 3 }.cast(vec![1.0, 0.0, 1.0]).unwrap();
        assert_eq!(hex::encode(Wire::vector(&vector).0), bytes);
    }
}

#[test]
fn vectors_come_back_as_they_went_and_only_to_their_own_column() {
    let mut rng = Rng::with_seed(7);
    for kind in [VectorType::Vector, VectorType::Halfvec, VectorType::Bit, VectorType::Sparsevec] {
        for dimensions in 1..40 {
            let column = Column { kind, dimensions };
            let range = if kind == VectorType::Bit { 0..2 } else { -3..4 };
            let vector = column
                .cast((0..dimensions).map(|_| rng.i8(range.clone()).into()).collect())
                .unwrap();
            let wire = Wire::vector(&vector);
            assert_eq!(wire.to_vector(column), Some(vector));
            assert_eq!(wire.to_vector(Column { kind, dimensions: dimensions + 1 }), None);
        }
    }
}

#[test]
fn no_name_or_value_of_a_filter_reaches_the_sql() {
    let definition =
        Definition::new("notes", Column { kind: VectorType::Vector, dimensions: 2 }, "l2");
    let clause =
        "zebra = 'zebra''; --' OR NOT (zebra STARTSWITH 'zebra' AND zebra > 4711) OR EXISTS(zebra)";
    let filter = Filter::read(None, Some(clause), &definition).unwrap();
    let mut bindings = Bindings::default();
    let sql = bindings.live(1, filter.as_ref());
    for foreign in ["zebra", &hex::encode("zebra"), "4711", ";"] {
        assert!(!sql.contains(foreign), "{sql}");
    }
    assert_eq!(bindings.params().len(), 10);
}

#[test]
fn facets_keep_types_apart_and_carry_any_text() {
    let attributes = [
        ("n".to_owned(), Scalar::I32(-5)),
        ("price".to_owned(), AttributeType::Dec.parse("10.50").unwrap()),
        ("text".to_owned(), Scalar::Str("a\0".to_owned())),
    ];
    let expected = json!({
        "n": { "i32": "-5", "number": "-5" },
        "price": { "dec": "10.5", "number": "10.5" },
        "text": { "str": "6100" },
    });
    assert_eq!(facets(&attributes.into()), expected);
}
