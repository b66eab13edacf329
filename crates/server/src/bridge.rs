//! `sovr mcp --connect`: carries MCP between standard streams and another server's `POST /mcp`.
//!
//! Nothing is decided here. The other server has the tools, the gate and all keys but the agent's.

mod headers;

use std::collections::HashMap;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use rmcp::model::ErrorCode;
use rmcp::transport::Transport;
use serde_json::{Value, json};
use sovr_agent::secrets::RemoteMcp;
use sovr_core::{Code, Error, Result};
use tokio::sync::mpsc::UnboundedSender;

use crate::abadge;
use crate::stdio::{LAST_WRITES, Lines, streams};

const MAX_IN_FLIGHT: usize = 64;

struct Bridge {
    remote: RemoteMcp,
    outbox: UnboundedSender<Vec<u8>>,
}

/// Serves one client until it closes standard input.
pub async fn bridge_stdio(remote: RemoteMcp) -> Result<()> {
    let (input, output, _modes_restored_on_return) = streams::open()?;
    let (lines, writer) = Lines::new(input, output);
    Bridge { remote, outbox: lines.outbox() }.run(lines).await;
    writer.finish().await;
    Ok(())
}

impl Bridge {
    async fn run(self, mut lines: Lines) {
        let mut in_flight = FuturesUnordered::new();
        // By the request's id, as JSON text.
        let mut cancellers = HashMap::<String, AbortHandle>::new();
        let mut agreed_revision = None;
        loop {
            let message = tokio::select! {
                received = lines.receive() => match received {
                    Some(message) => json!(message),
                    None => break,
                },
                Some(ended) = in_flight.next() => {
                    if let Ok((id, revision)) = ended {
                        cancellers.remove(&id);
                        agreed_revision = Option::or(revision, agreed_revision);
                    }
                    continue;
                }
            };
            if message["method"] == "notifications/cancelled" {
                // The server has no session in which to find the id, so close the connection instead.
                let id = message["params"]["requestId"].to_string();
                cancellers.remove(&id).inspect(|canceller| canceller.abort());
            } else if in_flight.len() >= MAX_IN_FLIGHT {
                let cause = format!("The limit of {MAX_IN_FLIGHT} calls at a time is reached.");
                self.fail(&message, &Error::new(Code::RateLimited, cause, "Wait for an answer."));
            } else {
                let id = message.get("id").map(Value::to_string);
                let headers = headers::of(&message, agreed_revision.as_deref());
                let (call, canceller) = abortable(self.carry(headers, message));
                cancellers.extend(id.map(|id| (id, canceller)));
                in_flight.push(call);
            }
        }
        if tokio::time::timeout(LAST_WRITES, in_flight.count()).await.is_err() {
            tracing::warn!("the client left before every call was answered");
        }
    }

    /// Gives the message's id, and the protocol revision if this call settled one.
    async fn carry(&self, headers: headers::List, message: Value) -> (String, Option<String>) {
        let outcome = self.relay(headers, &message).await;
        let answer = outcome.inspect_err(|error| self.fail(&message, error)).unwrap_or_default();
        let revision = answer["result"]["protocolVersion"].as_str().map(str::to_owned);
        (message["id"].to_string(), revision.filter(|_| message["method"] == "initialize"))
    }

    /// Passes on all that the server sends, up to its answer. A notification has none.
    async fn relay(&self, headers: headers::List, message: &Value) -> Result<Value> {
        let mut reply = self.remote.post(headers, message).await?;
        let Some(id) = message.get("id") else {
            return reply.next_message().await.map(|_| Value::Null);
        };
        while let Some(mut received) = reply.next_message().await? {
            if received.get("method").is_some() {
                self.write(&received);
                continue;
            }
            // A refusal by the HTTP transport may lack the id, and the client would wait for ever.
            received["id"] = id.clone();
            self.write(&received);
            return Ok(received);
        }
        Err(reply.unanswered())
    }

    fn fail(&self, message: &Value, error: &Error) {
        let Some(id) = message.get("id") else {
            return tracing::warn!("a notification was not delivered: {}", error.message);
        };
        let (code, data) = (ErrorCode::INTERNAL_ERROR.0, abadge::with_brokers_code(error));
        let error = json!({ "code": code, "message": error.to_string(), "data": data });
        self.write(&json!({ "jsonrpc": "2.0", "id": id, "error": error }));
    }

    fn write(&self, message: &Value) {
        // If the client has stopped reading, that is reported once, at the end.
        self.outbox.send(format!("{message}\n").into_bytes()).ok();
    }
}
