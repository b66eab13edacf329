//! The model's door: MCP.
