//! Where a tool's typed result becomes JSON.

use rmcp::model::{CallToolResponse, CallToolResult};
use serde::Serialize;
use sovr_core::{Error, Result};

pub(crate) type Reply = Result<CallToolResponse>;

/// One JSON object, both as structured content and as text.
pub(crate) fn reply(result: impl Serialize) -> Reply {
    Ok(CallToolResult::structured(serde_json::to_value(result).map_err(Error::internal)?).into())
}
