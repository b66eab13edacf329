//! The bodies of requests and responses.

use std::collections::BTreeMap;

use alloy_primitives::Address;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use sovr_core::Result;
use sovr_core::text::printable;
use utoipa::ToSchema;

use crate::problem::step;
use crate::{Definition, Fault, Scalar, Ttl};

const MAX_DEPTH: usize = 64;

/// JSON that is read only once its collection is known, and never as a tree.
pub type Raw = Box<RawValue>;

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upsert {
    pub entities: Vec<EntityInput>,
    /// A local write is always searchable when it is acknowledged.
    pub wait: Option<String>,
    pub timeout_ms: Option<i64>,
}

#[derive(Debug, Clone, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct EntityInput {
    pub id: String,
    /// Numbers, pgvector text, or `{dim, indices, values}`.
    #[schema(value_type = Option<Value>)]
    pub vector: Option<Raw>,
    pub vector_bytes: Option<String>,
    /// Embedded, if there is no vector.
    pub document: Option<String>,
    #[serde(default)]
    #[schema(value_type = Object)]
    pub attributes: BTreeMap<String, Raw>,
    pub ttl: Option<Ttl>,
}

/// Exactly one of `refs`, `filter` and `where`. Only extending takes a `ttl`.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    pub refs: Option<Vec<String>>,
    #[schema(value_type = Option<Object>)]
    pub filter: Option<Raw>,
    #[serde(rename = "where")]
    pub clause: Option<String>,
    pub ttl: Option<Ttl>,
    pub wait: Option<String>,
    pub timeout_ms: Option<i64>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    #[schema(value_type = Option<Value>)]
    pub vector: Option<Raw>,
    pub vector_bytes: Option<String>,
    /// Embedded with the collection's model.
    pub text: Option<String>,
    #[schema(value_type = Option<Object>)]
    pub filter: Option<Raw>,
    #[serde(rename = "where")]
    pub clause: Option<String>,
    pub k: Option<i64>,
    pub offset: Option<i64>,
    pub operator: Option<String>,
    pub ef_search: Option<i64>,
    pub max_scan_tuples: Option<i64>,
    pub iterative_scan: Option<String>,
    pub max_distance: Option<f64>,
    pub min_score: Option<f64>,
    pub exact: Option<bool>,
    pub explain: Option<bool>,
    pub include: Option<Vec<String>>,
    pub consistency: Option<Consistency>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchBatch {
    pub searches: Vec<Search>,
    pub consistency: Option<Consistency>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Scroll {
    #[schema(value_type = Option<Object>)]
    pub filter: Option<Raw>,
    #[serde(rename = "where")]
    pub clause: Option<String>,
    pub limit: Option<i64>,
    pub cursor: Option<String>,
    pub include: Option<Vec<String>>,
    pub consistency: Option<Consistency>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Count {
    #[schema(value_type = Option<Object>)]
    pub filter: Option<Raw>,
    #[serde(rename = "where")]
    pub clause: Option<String>,
    pub consistency: Option<Consistency>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Consistency {
    pub min_block: Option<u64>,
    pub timeout_ms: Option<i64>,
}

/// A definition alone, or the key of a manifest on the chain and perhaps a name for it here.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Follow {
    pub definition: Option<Definition>,
    pub manifest_key: Option<String>,
    pub name: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Collection {
    #[serde(flatten)]
    pub definition: Definition,
    pub manifest_key: Option<String>,
    pub open: bool,
    /// Whether it is an identity's own, and sealed.
    pub private: bool,
    /// Whether it is on the Arkiv chain, where anyone can read it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub public: bool,
    pub stats: Stats,
    pub sync: SyncStatus,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Stats {
    pub live_entities: u64,
    pub segments: u64,
    pub quarantined: u64,
    pub tombstones: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SyncStatus {
    pub name: String,
    pub state: String,
    pub as_of_block: u64,
    pub head_block: u64,
    pub lag_blocks: u64,
    pub last_error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Upserted {
    pub results: Vec<Written>,
    pub tx_hashes: Vec<String>,
    pub block_number: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Written {
    pub id: String,
    pub key: String,
    pub op: Op,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Create,
    Patch,
    Noop,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Affected {
    pub affected: u64,
    pub tx_hashes: Vec<String>,
    pub block_number: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Entity {
    pub key: String,
    /// A writer on Arkiv may give none.
    #[schema(required)]
    pub id: Option<String>,
    #[serde(serialize_with = "checksummed")]
    #[schema(value_type = String)]
    pub owner: Address,
    #[serde(serialize_with = "checksummed")]
    #[schema(value_type = String)]
    pub creator: Address,
    pub created_at_block: u64,
    pub updated_at_block: u64,
    pub expires_at_block: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub attributes: Option<BTreeMap<String, Scalar>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub document: Option<String>,
    /// Of the first passage, if the document was embedded in several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vector_bytes: Option<String>,
    /// Whether the vector was made from the document.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub embedded: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Found {
    pub as_of_block: u64,
    pub entity: Entity,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Hit {
    #[serde(flatten)]
    pub entity: Entity,
    pub distance: f32,
    pub score: f32,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Hits {
    pub results: Vec<Hit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Plan {
    pub strategy: &'static str,
    pub exact: bool,
    pub elapsed_ms: f64,
    pub candidates: u64,
    pub selectivity: f64,
    pub kernel: &'static str,
    /// The statement, where PostgreSQL did the search.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Searched {
    pub as_of_block: u64,
    pub sync_state: &'static str,
    pub open_collection: bool,
    #[serde(flatten)]
    pub hits: Hits,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SearchedBatch {
    pub as_of_block: u64,
    pub sync_state: &'static str,
    pub responses: Vec<Hits>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Scrolled {
    pub as_of_block: u64,
    pub entities: Vec<Entity>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Counted {
    pub as_of_block: u64,
    pub count: u64,
}

/// EIP-55. The zero address, which every local entity has, needs no hash.
fn checksummed<S: Serializer>(address: &Address, serializer: S) -> Result<S::Ok, S::Error> {
    if address.is_zero() { address.serialize(serializer) } else { serializer.collect_str(address) }
}

/// Reads a request. Unknown fields and nulls are refused, with where they are.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    check_shape(body)?;
    let malformed = |cause: &serde_json::Error| {
        let detail = format!("The body is malformed: {}.", printable(&cause.to_string(), 300));
        Fault::BadRequest.error(detail, "Correct it, and send it again.")
    };
    let mut reader = serde_json::Deserializer::from_slice(body);
    let request = serde_path_to_error::deserialize(&mut reader).map_err(|cause| {
        let steps = cause.path().iter().map(|segment| match segment {
            serde_path_to_error::Segment::Seq { index } => format!("/{index}"),
            named => step(&named.to_string()),
        });
        malformed(cause.inner()).with("field", steps.collect::<String>())
    })?;
    reader.end().map(|()| request).map_err(|cause| malformed(&cause))
}

/// Raw parts escape serde's own limit on depth, and it takes a null for an absent field.
fn check_shape(body: &[u8]) -> Result<()> {
    let (mut depth, mut in_string, mut escaped) = (0, false, false);
    for (at, byte) in body.iter().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'[' | b'{' if depth == MAX_DEPTH => {
                let detail = format!("The body is more than {MAX_DEPTH} levels deep at byte {at}.");
                return Err(Fault::BadRequest.error(detail, "Flatten it."));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'n' if body[at..].starts_with(b"null") => {
                let hint = "Leave a field out rather than give null. A vector's values are finite numbers.";
                return Err(Fault::BadRequest.error(format!("There is a null at byte {at}."), hint));
            }
            _ => {}
        }
    }
    Ok(())
}
