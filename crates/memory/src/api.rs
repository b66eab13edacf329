//! The bodies of requests and responses.

use std::collections::BTreeMap;

use alloy_primitives::Address;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::{Definition, Scalar, Ttl};

/// The state of a collection that is up to date, as a local one always is.
pub const LIVE: &str = "live";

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
    pub text: Option<String>,
    /// How `text` is matched. The default is `hybrid`, or `vector` with `operator` or `max_distance`.
    pub mode: Option<Mode>,
    /// A date or a time, as text or as milliseconds since 1970.
    #[schema(value_type = Option<String>)]
    pub since: Option<Value>,
    /// The same. A day or a month counts to its end.
    #[schema(value_type = Option<String>)]
    pub until: Option<Value>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Hybrid,
    Vector,
    Keyword,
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

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Upserted {
    pub results: Vec<Written>,
    pub tx_hashes: Vec<String>,
    pub block_number: u64,
    /// Says so, if documents were stored whose vectors will come later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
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
    /// In a search by text, the part of the document that matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passage: Option<Passage>,
    /// With a passage, the size of the whole document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub document_bytes: Option<usize>,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Passage {
    pub text: String,
    /// The byte of the document at which it starts.
    pub offset: usize,
    /// From 1. For a part of a large file, the line of the file.
    pub line: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heading: Option<String>,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Hits {
    pub results: Vec<Hit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Plan>,
    /// Says so, if the search had to do without some or all vectors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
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
    #[serde(skip)]
    pub(crate) open_collection: bool,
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

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Prepare {
    pub entities: Vec<EntityInput>,
    /// The address that will sign.
    pub from: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Prepared {
    pub chain_id: u64,
    pub from: String,
    pub fees: PreparedFees,
    pub transactions: Vec<PreparedTransaction>,
    /// A new entity's key holds if no other create from that address comes first.
    pub results: Vec<Written>,
}

/// Wei per unit of gas, in hex.
#[derive(Debug, Serialize, ToSchema)]
pub struct PreparedFees {
    pub max_fee_per_gas: String,
    pub max_priority_fee_per_gas: String,
    /// `fee_history`, `gas_price` or `static`.
    pub source: &'static str,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PreparedTransaction {
    #[serde(rename = "type")]
    pub kind: u8,
    pub chain_id: u64,
    pub from: String,
    pub to: String,
    pub data: String,
    pub value: &'static str,
    pub nonce: u64,
    pub gas: u64,
    pub gas_estimate: u64,
    pub max_fee_per_gas: String,
    pub max_priority_fee_per_gas: String,
}

/// Exactly one of `signed_transactions` and `tx_hashes`.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submit {
    pub signed_transactions: Option<Vec<String>>,
    /// Of transactions that the client has sent itself.
    pub tx_hashes: Option<Vec<String>>,
    pub wait: Option<String>,
    pub timeout_ms: Option<i64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Submitted {
    pub tx_hashes: Vec<String>,
    pub block_number: Option<u64>,
    pub created_keys: Vec<String>,
}

/// The chain that a server is set up for.
pub struct ChainInfo {
    pub chain_id: u64,
    pub signer: Option<Address>,
}

impl Collection {
    /// One that follows no chain.
    pub(crate) fn live(definition: Definition, block: u64, stats: Stats) -> Self {
        Self {
            manifest_key: None,
            open: definition.is_open(),
            private: false,
            public: false,
            stats,
            sync: SyncStatus {
                name: definition.name.clone(),
                state: LIVE.to_owned(),
                as_of_block: block,
                head_block: block,
                lag_blocks: 0,
                last_error: None,
            },
            definition,
        }
    }
}

/// EIP-55. The zero address, which every local entity has, needs no hash.
fn checksummed<S: Serializer>(address: &Address, serializer: S) -> Result<S::Ok, S::Error> {
    if address.is_zero() { address.serialize(serializer) } else { serializer.collect_str(address) }
}
