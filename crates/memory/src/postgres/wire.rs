//! The binary forms in which PostgreSQL and pgvector take and give values.

use bytes::BytesMut;
use half::f16;
use serde_json::Value;
use sovr_home::postgres::tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use sovr_index::Vector;

use crate::vector_bytes::words;
use crate::{Column, VectorType};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A value that is already in the form of the type that its statement expects.
#[derive(Debug, PartialEq)]
pub(super) struct Wire(pub Vec<u8>);

impl Wire {
    pub fn text(text: &str) -> Self {
        Self(text.into())
    }

    pub fn bigint(number: u64) -> Self {
        Self(number.to_be_bytes().into())
    }

    pub fn jsonb(value: &Value) -> Self {
        Self(format!("\x01{value}").into())
    }

    pub fn vector(vector: &Vector) -> Self {
        let dense = [(vector.dimensions() as u16).to_be_bytes(), [0; 2]].into_iter().flatten();
        Self(match vector {
            Vector::F32(values) => {
                dense.chain(values.iter().flat_map(|value| value.to_be_bytes())).collect()
            }
            Vector::F16(values) => {
                dense.chain(values.iter().flat_map(|value| value.to_be_bytes())).collect()
            }
            Vector::Bits { count, bytes } => [&count.to_be_bytes(), &bytes[..]].concat(),
            Vector::Sparse { dimensions, indices, values } => {
                let head = [*dimensions, indices.len() as u32, 0];
                let body = indices.iter().copied().chain(values.iter().map(|it| it.to_bits()));
                head.into_iter().chain(body).flat_map(u32::to_be_bytes).collect()
            }
        })
    }

    pub fn to_vector(&self, column: Column) -> Option<Vector> {
        let (head, body) = self.0.split_first_chunk()?;
        let vector = match column.kind {
            VectorType::Vector => Vector::F32(words(body, f32::from_be_bytes)),
            VectorType::Halfvec => Vector::F16(words(body, f16::from_be_bytes)),
            VectorType::Bit => {
                Vector::Bits { count: u32::from_be_bytes(*head), bytes: body.to_vec() }
            }
            VectorType::Sparsevec => {
                let entries = body.get(8..)?;
                let (indices, values) = entries.split_at(entries.len() / 2);
                Vector::Sparse {
                    dimensions: u32::from_be_bytes(*head),
                    indices: words(indices, u32::from_be_bytes),
                    values: words(values, f32::from_be_bytes),
                }
            }
        };
        column.holds(&vector).then_some(vector)
    }
}

impl ToSql for Wire {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Wire {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Failure> {
        Ok(Self(raw.to_vec()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
