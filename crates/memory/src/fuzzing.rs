//! The private readers, for the targets in `fuzz/`.

use serde_json::value::RawValue;

use crate::filter::Filter;
use crate::{AttributeType, Column, Definition, Scalar, VectorType, vector_bytes};

pub fn filter(text: &str) {
    let column = Column { kind: VectorType::Vector, dimensions: 2 };
    let attributes = [("price".to_owned(), AttributeType::Dec)].into();
    let definition = Definition { attributes, ..Definition::new("notes", column, "l2") };
    if let Err(error) = Filter::read(None, Some(text), &definition)
        && let Some(position) = error.details.get("position").and_then(|it| it.as_u64())
    {
        assert!(text.is_char_boundary(position as usize));
    }
    let json = serde_json::from_str::<&RawValue>(text).ok();
    let _ = Filter::read(json, None, &definition);
    // Whatever is accepted as an attribute's value comes back from storage the same.
    if let Some(Ok(value)) = json.map(|json| Scalar::from_json(json, None)) {
        let stored = serde_json::to_string(&value).unwrap_or_default();
        assert_eq!(serde_json::from_str(&stored).ok(), Some(value));
    }
}

/// Whatever is accepted, in any form, fits its column and can be read back from storage.
pub fn vector(bytes: &[u8]) {
    let (text, raw) = (String::from_utf8_lossy(bytes), vector_bytes::decode(bytes));
    for kind in [VectorType::Vector, VectorType::Halfvec, VectorType::Bit, VectorType::Sparsevec] {
        let column = Column { kind, dimensions: 3 };
        let quoted = serde_json::value::to_raw_value(&text).ok();
        let forms = [
            column.given(serde_json::from_str(&text).ok(), None),
            column.given(quoted.as_deref(), None),
            column.given(None, Some(&text)),
        ];
        for vector in forms.into_iter().flatten().flatten() {
            assert!(column.holds(&vector));
            assert_eq!(vector_bytes::decode(&vector_bytes::encode(&vector)), Ok(vector));
        }
    }
    if let Ok(vector) = raw {
        assert_eq!(vector_bytes::decode(&vector_bytes::encode(&vector)), Ok(vector));
    }
}
