//! The model's door: MCP, on stdio and HTTP, and the memory API.
//!
//! Everything a model can ask for is a row in `tools`. This crate reaches the home only through
//! `sovr-agent`, so nothing here can change a cap, the autonomy mode or a freeze.

mod approval;
mod args;
mod bridge;
mod groups;
mod handler;
mod http;
mod inbox;
mod json_size;
mod stdio;
mod tools;
mod wire;

pub use bridge::bridge_stdio;
pub use groups::ToolGroups;
pub use http::{Caller, HttpConfig, HttpServer, Limits, Rate};
pub use stdio::serve_stdio;
