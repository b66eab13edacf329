//! The headers that MCP over HTTP requires, derived from a message that came over stdio.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

pub(super) type List = Vec<(&'static str, String)>;

const ENCODED: &str = "=?base64?";

/// From 2026-07-28 each request names its revision. Before that, `initialize` settled one.
pub(super) fn of(message: &Value, agreed_revision: Option<&str>) -> List {
    let params = &message["params"];
    let agreed_revision = agreed_revision.filter(|_| message["method"] != "initialize");
    let revision = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str();
    let headers = [
        ("mcp-protocol-version", revision.or(agreed_revision)),
        ("mcp-method", message["method"].as_str()),
        ("mcp-name", params["name"].as_str().or(params["uri"].as_str())),
    ];
    let given = headers.into_iter().filter_map(|(name, text)| Some((name, header_text(text?))));
    given.chain([("accept", "application/json, text/event-stream".to_owned())]).collect()
}

/// MCP encodes in base64 any value that a header could not carry unchanged.
fn header_text(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with(ENCODED) {
        return text.to_owned();
    }
    format!("{ENCODED}{}?=", STANDARD.encode(text))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_cannot_add_a_header_and_a_requests_own_revision_wins() {
        let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28" });
        let call = json!({ "method": "tools/call", "params": { "name": "a\r\nb", "_meta": meta } });
        let texts: Vec<_> = of(&call, Some("2025-06-18")).into_iter().map(|h| h.1).collect();
        assert_eq!(texts[..3], ["2026-07-28", "tools/call", "=?base64?YQ0KYg==?="]);
        assert_eq!(of(&json!({ "method": "ping" }), Some("2025-06-18"))[0].1, "2025-06-18");
    }
}
