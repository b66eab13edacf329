//! Collections of vectors, with attributes, filters and local embedding.
//!
//! A [`Memory`] has one method for each route of the REST API, and takes and gives that route's
//! bodies. The tools and the commands call the same methods.

pub mod api;
mod arkiv;
mod attribute;
mod collection;
mod collections;
pub mod embed;
mod embedding_jobs;
pub mod files;
mod filter;
#[cfg(fuzzing)]
pub mod fuzzing;
mod include;
mod memory;
mod patch;
mod postgres;
mod problem;
mod query;
mod reads;
mod search;
mod selection;
mod store;
#[cfg(test)]
mod tests;
mod ttl;
mod vector;
mod vector_bytes;
mod view;
mod write_guard;
mod writes;

pub use arkiv::{ChainInfo, Prepare, Prepared, ServerSettings, Settings, Submit, Submitted};
pub use attribute::{AttributeType, Scalar};
pub use collection::{Column, Definition, IndexSpec, VectorType};
pub use memory::{Memory, PRIVATE_COLLECTION, STORE_FILE};
pub use postgres::Copied;
pub use problem::{Fault, Problem};
pub use sovr_index::kernel;
pub use store::Idempotency;
pub use ttl::Ttl;
