//! The model's door: MCP.
//!
//! Everything a model can ask for is a row in `tools`. This crate reaches the home only through
//! `sovr-agent`, so nothing here can change a cap, the autonomy mode or a freeze.

mod approval;
mod args;
mod groups;
mod handler;
mod inbox;
mod stdio;
mod tools;
mod wire;

pub use groups::ToolGroups;
pub use stdio::serve_stdio;
