//! From bytes to one JSON-RPC message, within limits. A refusal gives its reason, and carries the
//! request's id if that can still be read.

use std::collections::HashMap;

use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ErrorData, RequestId, ServerJsonRpcMessage};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use sovr_core::Error;

use crate::args::{EXACT_DIGITS, significant_digits};
use crate::json_size::{JsonSize, MAX_DEPTH, MAX_VALUES};

pub const MAX_MEBIBYTES: usize = 32;
const MAX_OUTLINE_BYTES: usize = 4096;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// One message, fed in as it arrives. Past the size limit it stops growing.
#[derive(Default)]
pub(crate) struct Frame {
    bytes: Vec<u8>,
    too_long: bool,
    outline: Outline,
}

pub(crate) enum Decoded {
    Message(ClientJsonRpcMessage),
    /// The answer to send back.
    Refused(ServerJsonRpcMessage),
    Blank,
}

/// A message with its nested values emptied, such as `{"method":"m","params":{},"id":7}`. Some
/// clients write the id last, after everything that makes a message too long to keep.
#[derive(Default)]
struct Outline {
    text: Vec<u8>,
    size: JsonSize,
}

impl Frame {
    pub(crate) fn feed(&mut self, chunk: &[u8]) {
        chunk.iter().for_each(|&byte| self.outline.feed(byte));
        self.too_long |= self.bytes.len() + chunk.len() > MAX_MEBIBYTES << 20;
        if self.too_long {
            self.bytes = Vec::new();
        } else {
            self.bytes.extend_from_slice(chunk);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty() && !self.too_long
    }

    pub(crate) fn decode(self) -> Decoded {
        let refuse = |code, message: String, hint: &str| {
            let error = Error::invalid(message, hint);
            let data = ErrorData::new(code, error.to_string(), serde_json::to_value(&error).ok());
            Decoded::Refused(ServerJsonRpcMessage::error(data, self.outline.request_id()))
        };
        let invalid = |message, hint| refuse(ErrorCode::INVALID_REQUEST, message, hint);
        if self.too_long {
            let message = format!("The message is longer than the limit of {MAX_MEBIBYTES} MiB.");
            return invalid(message, "Send less at a time.");
        }
        if self.outline.size.deepest > MAX_DEPTH {
            let message = format!("The message nests deeper than the limit of {MAX_DEPTH} levels.");
            return invalid(message, "Flatten it.");
        }
        if self.outline.size.values > MAX_VALUES {
            let message = format!("The message has more than the limit of {MAX_VALUES} values.");
            return invalid(message, "Send less at a time, or vectors as vector_bytes.");
        }
        let text = without_bom(&self.bytes).trim_ascii();
        if text.is_empty() {
            return Decoded::Blank;
        }
        let mut message = match serde_json::from_slice(text) {
            Ok(Value::Array(_)) => {
                return invalid("Batches are not supported.".into(), "Send each message alone.");
            }
            Ok(message) => message,
            Err(cause) => {
                let message = format!("The message is not JSON: {cause}.");
                return refuse(ErrorCode::PARSE_ERROR, message, "Send one JSON object at a time.");
            }
        };
        // The complaints of rmcp and serde quote their input, which may hold a passphrase.
        if message["method"] == "tools/call" {
            if !message["params"]["name"].is_string() {
                let message = "The call names no tool.".into();
                return refuse(ErrorCode::INVALID_PARAMS, message, "Give a name from tools/list.");
            }
            if !matches!(message["params"]["arguments"], Value::Null | Value::Object(_)) {
                let message = "The arguments are not a JSON object.".into();
                return refuse(ErrorCode::INVALID_PARAMS, message, "Send them as one, by name.");
            }
            tidy_tool_call(&mut message, text);
        }
        serde_json::from_value(message).map(Decoded::Message).unwrap_or_else(|_| {
            let hint = "Give it \"jsonrpc\": \"2.0\", a method, and params as an object.";
            invalid("The message is not JSON-RPC 2.0.".into(), hint)
        })
    }
}

/// Drops null fields, and gives fractional arguments back the digits that were written: as `f64`,
/// an amount with too many decimals would round to a valid one.
fn tidy_tool_call(message: &mut Value, source: &[u8]) {
    #[derive(Deserialize)]
    struct Call<'a> {
        #[serde(borrow)]
        params: Params<'a>,
    }
    #[derive(Deserialize)]
    struct Params<'a> {
        #[serde(borrow)]
        arguments: HashMap<String, &'a RawValue>,
    }

    let Some(Value::Object(params)) = message.get_mut("params") else { return };
    params.retain(|_, value| !value.is_null());
    let Some(Value::Object(arguments)) = params.get_mut("arguments") else { return };
    if !arguments.values().any(Value::is_f64) {
        return;
    }
    let Ok(written) = serde_json::from_slice::<Call>(source) else { return };
    for (name, text) in written.params.arguments {
        let text = text.get();
        let exact_exponent =
            || text.contains(['e', 'E']) && significant_digits(text) <= EXACT_DIGITS;
        if let Some(value) = arguments.get_mut(&name).filter(|v| v.is_f64() && !exact_exponent()) {
            *value = text.into();
        }
    }
}

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)
}

impl Outline {
    fn feed(&mut self, byte: u8) {
        let before = self.size.depth;
        self.size.feed(byte);
        if before.min(self.size.depth) <= 1 && self.text.len() < MAX_OUTLINE_BYTES {
            self.text.push(byte);
        }
    }

    /// A response's id is one of ours, so answering with it would hit an unrelated request.
    fn request_id(&self) -> Option<RequestId> {
        let outline: Value = serde_json::from_slice(without_bom(&self.text)).ok()?;
        outline.get("method").and_then(|_| RequestId::deserialize(&outline["id"]).ok())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn decode(text: &str, chunk_size: usize) -> Value {
        let mut frame = Frame::default();
        text.as_bytes().chunks(chunk_size).for_each(|chunk| frame.feed(chunk));
        match frame.decode() {
            Decoded::Message(message) => json!(message),
            Decoded::Refused(answer) => json!(answer),
            Decoded::Blank => Value::Null,
        }
    }

    fn call(argument: &str) -> String {
        let params = format!(r#"{{"name":"t","arguments":{{"x":{argument}}}}}"#);
        format!(r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":7}}"#)
    }

    #[test]
    fn numbers_keep_the_digits_that_were_written() {
        let argument = |text| decode(&call(text), 99)["params"]["arguments"]["x"].clone();
        for text in ["1.50", "0.00010000000000000000001", "1.00000000000000000001e-4"] {
            assert_eq!(argument(text), text);
        }
        assert_eq!(argument("5e-05"), 0.00005);
    }

    #[test]
    fn a_refused_response_is_not_answered_under_its_id() {
        let deep = format!(r#"{{"id":7,"result":{}{}}}"#, "[".repeat(70), "]".repeat(70));
        let answer = decode(&deep, 99);
        assert_eq!((&answer["id"], &answer["error"]["code"]), (&Value::Null, &json!(-32600)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn only_real_nesting_counts_as_depth(
            text in r#"[\[\]{}"\\a]{0,90}"#,
            depth in 62..=67usize,
            chunk_size in 1..40usize,
        ) {
            let nested = (3..depth).fold(json!(text), |inner, _| json!([inner]));
            let decoded = decode(&call(&nested.to_string()), chunk_size);
            prop_assert_eq!(&decoded["id"], 7);
            prop_assert_eq!(decoded.get("error").is_some(), depth > MAX_DEPTH);
        }
    }
}
