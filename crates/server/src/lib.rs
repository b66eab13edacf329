//! The model's door: MCP, on stdio and HTTP, and the memory API.
//!
//! Everything a model can ask for is a row in `tools`. This crate reaches the home only through
//! `sovr-agent`, which gives it no way to reveal a secret without a grant, to grant, to unfreeze or
//! to write a setting. It can approve a request only by passing on the answer to that request's form.

#![cfg_attr(not(feature = "memory"), allow(dead_code, reason = "only memory uses some of this"))]

pub mod abadge;
pub mod api_keys;
mod approval;
mod args;
#[cfg(feature = "memory")]
mod arkivector;
mod bridge;
mod caller;
mod connection;
#[cfg(doctest)]
mod forbidden;
mod groups;
mod handler;
mod http;
mod inbox;
mod json_size;
mod problem;
mod reply;
mod stdio;
mod tools;
mod wire;

pub use bridge::bridge_stdio;
pub use caller::Caller;
pub use groups::ToolGroups;
pub use http::{HttpConfig, HttpServer, Limits, Rate};
pub use stdio::{LocalServer, stop_signal, streams};
pub use wire::MAX_MEBIBYTES;
