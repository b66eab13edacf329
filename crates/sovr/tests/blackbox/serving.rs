//! MCP over stdio and HTTP: the protocol, arguments, API keys and limits.

mod arguments;
mod cancelling;
mod http;
mod http_keys;
mod limits;
mod protocol;
