//! Bounded, guarded HTTP: the clients, and what the two servers share. It knows no home and no key.

mod body;
pub mod guarded;
pub mod http;
pub mod listener;
pub mod metrics;
mod node;
mod rate;
pub mod upstream;

pub use body::{Body, BodyError};
pub use node::{DigestEndpoint, Endpoint, Login, NodeUrl, Reply};
pub use rate::{Rate, RateLimiter};
pub use reqwest::StatusCode;
