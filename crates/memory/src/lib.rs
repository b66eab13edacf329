//! Collections of text and vectors, with attributes, filters, hybrid search and local embedding.
//!
//! [`Memory`] has the operations, and `backing.rs` the traits behind which SQLite, PostgreSQL and
//! the Arkiv chain carry them out.

pub mod api;
#[cfg_attr(not(feature = "arkiv"), path = "arkiv/absent.rs")]
mod arkiv;
mod attribute;
mod backfill;
mod backing;
mod call;
mod collection;
mod dates;
pub mod embed;
mod embedding_jobs;
mod error;
pub mod files;
mod filter;
#[cfg(fuzzing)]
pub mod fuzzing;
mod include;
mod labels;
mod memory;
pub mod notes;
mod passage;
mod patch;
#[cfg(feature = "postgres")]
mod postgres;
mod query;
mod ranking;
mod selection;
mod sqlite;
mod store;
#[cfg(test)]
mod tests;
mod text_search;
mod ttl;
mod vector;
mod vector_bytes;
mod view;
mod words;
mod write_guard;

pub use arkiv::{Arkiv, ArkivSettings};
pub use attribute::{AttributeType, Scalar};
pub use collection::{Column, Definition, IndexSpec, VectorType};
pub use error::{Fault, pointer_step};
pub use memory::{Memory, resync};
#[cfg(feature = "postgres")]
pub use postgres::{Copied, copy_to_postgres};
pub use sovr_index::kernel;
pub use store::Idempotency;
pub use ttl::Ttl;

/// The name of every identity's own collection, which the home therefore cannot use.
pub const PRIVATE_COLLECTION: &str = "memory";
