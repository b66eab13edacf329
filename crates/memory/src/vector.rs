//! The forms in which a request may give a vector.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use half::f16;
use serde::Deserialize;
use serde_json::value::RawValue;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_index::Vector;

use crate::error::{inside, invalid};
use crate::vector_bytes::{self, check_values, type_of};
use crate::{Column, Fault, VectorType};

const FORMS: &str = "Give finite numbers in a list, pgvector text, or {dim, indices, values}.";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sparse {
    dim: u32,
    indices: Vec<u32>,
    values: Vec<f32>,
}

impl Column {
    /// The request's `vector` or `vector_bytes`, if it has either.
    pub(crate) fn given(
        self,
        vector: Option<&RawValue>,
        bytes: Option<&str>,
    ) -> Result<Option<Vector>> {
        match (vector, bytes) {
            (None, None) => Ok(None),
            (Some(json), None) => self.read_json(json.get()).map(Some).map_err(inside("/vector")),
            (None, Some(text)) => self.read_base64(text).map(Some).map_err(inside("/vector_bytes")),
            (Some(_), Some(_)) => {
                Err(invalid("/vector", "There are both vector and vector_bytes.", "Give one."))
            }
        }
    }

    /// Casts plain numbers to this column's type.
    pub(crate) fn cast(self, values: Vec<f32>) -> Result<Vector> {
        self.ensure_dimensions(values.len())?;
        let dimensions = values.len() as u32;
        self.accept(match self.kind {
            VectorType::Vector => Vector::F32(values),
            VectorType::Halfvec => Vector::F16(values.into_iter().map(f16::from_f32).collect()),
            VectorType::Bit if values.iter().any(|value| *value != 0.0 && *value != 1.0) => {
                return Err(bad("A bit is neither 0 nor 1.", "Give only those."));
            }
            VectorType::Bit => {
                let pack = |bits: &[f32]| {
                    bits.iter().zip((0..8).rev()).map(|(bit, at)| (*bit as u8) << at).sum()
                };
                Vector::Bits { count: dimensions, bytes: values.chunks(8).map(pack).collect() }
            }
            VectorType::Sparsevec => {
                let (indices, values) =
                    (0..).zip(values).filter(|(_, value)| *value != 0.0).unzip();
                Vector::Sparse { dimensions, indices, values }
            }
        })
    }

    pub(crate) fn holds(self, vector: &Vector) -> bool {
        type_of(vector) == self.kind && i64::from(vector.dimensions()) == self.dimensions
    }

    fn read_json(self, json: &str) -> Result<Vector> {
        match json.trim_start().as_bytes().first() {
            Some(b'[') => self.read_text(json),
            Some(b'"') => self.read_text(&serde_json::from_str::<String>(json).map_err(malformed)?),
            Some(b'{') => self.expand(serde_json::from_str(json).map_err(malformed)?),
            _ => Err(Fault::BadRequest.error("The vector is of the wrong JSON type.", FORMS)),
        }
    }

    /// A JSON list is also pgvector's text for a dense vector.
    fn read_text(self, text: &str) -> Result<Vector> {
        let text = text.trim();
        if let Some(list) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            self.ensure_dimensions(items(list).count())?;
            return self.cast(items(list).map(number).collect::<Result<_>>()?);
        }
        if let Some((list, dim)) = text.strip_prefix('{').and_then(|rest| rest.split_once("}/")) {
            let entry = |item: &str| {
                let (index, value) = item.split_once(':').ok_or_else(|| unreadable(item))?;
                let index = number::<u32>(index)?.checked_sub(1).ok_or_else(|| unreadable(item))?;
                Ok((index, number::<f32>(value)?))
            };
            let mut entries = items(list).map(entry).collect::<Result<Vec<_>>>()?;
            entries.sort_by_key(|(index, _)| *index);
            let (indices, values) = entries.into_iter().filter(|(_, value)| *value != 0.0).unzip();
            return self.expand(Sparse { dim: number(dim)?, indices, values });
        }
        if self.kind != VectorType::Bit || !text.bytes().all(|byte| b"01".contains(&byte)) {
            return Err(unreadable(text));
        }
        self.ensure_dimensions(text.len())?;
        self.cast(text.bytes().map(|digit| f32::from(digit - b'0')).collect())
    }

    fn expand(self, Sparse { dim, indices, values }: Sparse) -> Result<Vector> {
        self.ensure_dimensions(dim as usize)?;
        let sparse = Vector::Sparse { dimensions: dim, indices, values };
        check_values(&sparse).map_err(refused)?;
        match sparse {
            Vector::Sparse { indices, values, .. } if self.kind != VectorType::Sparsevec => {
                let mut dense = vec![0.0; dim as usize];
                for (index, value) in indices.into_iter().zip(values) {
                    dense[index as usize] = value;
                }
                self.cast(dense)
            }
            sparse => Ok(sparse),
        }
    }

    fn read_base64(self, text: &str) -> Result<Vector> {
        let bytes = BASE64_STANDARD.decode(text).map_err(|_| {
            bad("vector_bytes is not base64.", "Use the standard alphabet, with padding.")
        })?;
        self.accept(vector_bytes::decode(&bytes).map_err(refused)?)
    }

    fn accept(self, vector: Vector) -> Result<Vector> {
        let (given, wanted) = (type_of(&vector).name(), self.kind.name());
        if given != wanted {
            let detail = format!("The bytes hold a {given}, and the column is {wanted}.");
            return Err(bad(detail, "Give numbers, which are cast."));
        }
        self.ensure_dimensions(vector.dimensions() as usize)?;
        check_values(&vector).map(|()| vector).map_err(refused)
    }

    fn ensure_dimensions(self, given: usize) -> Result<()> {
        let wanted = self.dimensions;
        if given as i64 == wanted {
            return Ok(());
        }
        Err(Fault::DimensionMismatch.error(
            format!("The vector has {given} dimensions, and the collection has {wanted}."),
            "Use the model that the collection's other vectors came from.",
        ))
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter(move |_| !list.trim().is_empty())
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| unreadable(text))
}

fn bad(detail: impl Into<String>, hint: &str) -> Error {
    Fault::InvalidVector.error(detail, hint)
}

fn unreadable(text: &str) -> Error {
    bad(format!("{} cannot be read in a vector.", quoted(text.trim())), FORMS)
}

fn malformed(cause: serde_json::Error) -> Error {
    bad(format!("The vector is malformed: {}.", quoted(&cause.to_string())), FORMS)
}

fn refused(code: &'static str) -> Error {
    let (why, hint) = match code {
        "VB_NON_FINITE" => {
            ("a value is NaN, infinite or too large".to_owned(), "A halfvec holds up to 65504.")
        }
        _ => (code.trim_start_matches("VB_").replace('_', " ").to_lowercase(), FORMS),
    };
    bad(format!("The vector is invalid: {why}."), hint).with("vb_error", code)
}
