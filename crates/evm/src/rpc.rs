//! JSON-RPC over a list of nodes of one chain.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use alloy_primitives::{Bytes, U64};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sovr_core::{Code, Error};
use sovr_net::{Endpoint, NodeUrl, StatusCode};

/// Uses one node for as long as it answers, and then the next. A node gets no other request until
/// it has reported the right chain id.
pub struct Rpc {
    nodes: Vec<Node>,
    chain_id: u64,
    current: AtomicUsize,
    time_limit: Duration,
    hint: &'static str,
    no_node: Error,
}

struct Node {
    endpoint: Endpoint,
    /// Cleared by a failure, after which the address may serve another chain.
    checked: AtomicBool,
}

#[derive(Debug)]
pub enum Failure {
    /// No usable answer came, so the call may or may not have been carried out.
    Silent(Error),
    Refused(Refusal),
}

/// A node's own error.
#[derive(Debug)]
pub struct Refusal {
    pub code: i64,
    pub reason: Option<Reason>,
    /// What a call reverted with.
    pub data: Option<Bytes>,
    pub error: Error,
}

/// What a node tells only in its message, since the codes for it differ from node to node.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reason {
    /// It has the transaction already.
    AlreadyKnown,
    /// How Arkiv's nodes say that they no longer have a block's logs.
    NotImplemented,
}

const REASONS: [(&str, Reason); 2] =
    [("already known", Reason::AlreadyKnown), ("NotImplemented", Reason::NotImplemented)];

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct Envelope<T> {
    /// A `null` is a result too.
    #[serde(default = "Option::default", deserialize_with = "present")]
    result: Option<T>,
    error: Option<RpcError>,
}

#[derive(Deserialize)]
struct RpcError {
    code: i64,
    #[serde(default)]
    message: String,
    #[serde(default)]
    data: Value,
}

impl Rpc {
    /// `time_limit` is for one call to one node. `hint` goes with every failure.
    pub fn new(
        urls: Vec<NodeUrl>,
        chain_id: u64,
        time_limit: Duration,
        hint: &'static str,
    ) -> Self {
        let node = |url| Node { endpoint: Endpoint::new(url), checked: AtomicBool::new(false) };
        Self {
            nodes: urls.into_iter().map(node).collect(),
            chain_id,
            current: AtomicUsize::new(0),
            time_limit,
            hint,
            no_node: Error::not_configured("No node is named.", hint),
        }
    }

    /// The error of every call if there is no node.
    #[must_use]
    pub fn without_nodes(self, no_node: Error) -> Self {
        Self { no_node, ..self }
    }

    /// Any method but those that submit, which only [`Rpc::send`] calls. `params` is an array.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<T, Failure> {
        if method.to_ascii_lowercase().contains("send") {
            return Err(Failure::Silent(Error::internal(format!("{method} needs a permit"))));
        }
        self.call_any(method, params).await
    }

    pub(crate) async fn call_any<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<T, Failure> {
        let body = request(method, params);
        let (first, count) = (self.current.load(Ordering::Relaxed), self.nodes.len());
        let mut last_error = self.no_node.clone();
        for at in (first..first + count).map(|at| at % count) {
            let node = &self.nodes[at];
            let answer = async {
                self.check_chain(node).await?;
                self.ask(&node.endpoint, method, &body).await
            };
            let answer = answer.await;
            node.checked.store(answer.is_ok(), Ordering::Relaxed);
            match answer {
                Ok(answer) => {
                    self.current.store(at, Ordering::Relaxed);
                    return answer.map_err(Failure::Refused);
                }
                Err(error) => last_error = self.hinted(error),
            }
        }
        Err(Failure::Silent(last_error))
    }

    /// Checks each node's chain id again before its next use.
    pub fn recheck_chain(&self) {
        self.nodes.iter().for_each(|node| node.checked.store(false, Ordering::Relaxed));
    }

    async fn check_chain(&self, node: &Node) -> Result<(), Error> {
        if node.checked.load(Ordering::Relaxed) {
            return Ok(());
        }
        let body = request("eth_chainId", json!([]));
        let answer = self.ask::<U64>(&node.endpoint, "eth_chainId", &body).await?;
        let (served, wanted) =
            (answer.map_err(|refusal| refusal.error)?.to::<u64>(), self.chain_id);
        if served == wanted {
            return Ok(());
        }
        let fault = format!("serves chain {served}, and the settings name chain {wanted}");
        Err(Error { code: Code::NotConfigured, ..node.endpoint.url().blame(fault) })
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        node: &Endpoint,
        method: &str,
        body: &str,
    ) -> Result<Result<T, Refusal>, Error> {
        let url = node.url();
        let late = || url.blame(format!("took more than {:?} to answer", self.time_limit));
        let reply = tokio::time::timeout(self.time_limit, node.post_json(body)).await;
        let mut reply = reply.map_err(|_| late())??;
        // Hosted nodes refuse too wide a range of logs with these, and a JSON-RPC error in the body.
        if method == "eth_getLogs" && matches!(reply.status.as_u16(), 400 | 413) {
            reply.status = StatusCode::OK;
        }
        match reply.json(&format!("an answer to {method}"))? {
            Envelope { error: Some(RpcError { code, message, data }), .. } => {
                let fault = format!("refused {method} with {code}, saying {}", url.quote(&message));
                let data = serde_json::from_value(data).ok();
                let reason =
                    REASONS.iter().find(|(words, _)| message.contains(words)).map(|it| it.1);
                Ok(Err(Refusal { code, reason, data, error: self.hinted(url.blame(fault)) }))
            }
            Envelope { result: Some(result), .. } => Ok(Ok(result)),
            _ => Err(url.blame(format!("answered {method} without a result"))),
        }
    }

    fn hinted(&self, error: Error) -> Error {
        Error { hint: self.hint.to_owned(), ..error }
    }
}

impl Refusal {
    /// Whether it is temporary: about the node's own state, and not about what was asked.
    pub fn may_pass(&self) -> bool {
        // An internal failure, a limit on calls, and a block that is not there yet.
        self.data.is_none() && matches!(self.code, -32603 | -32005 | 429 | -32006)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Silent(error) | Failure::Refused(Refusal { error, .. }) => error,
        }
    }
}

/// `None` where a node refuses for good, as it does for what it has pruned or never supported.
pub fn if_kept<T>(answer: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match answer {
        Err(Failure::Refused(refusal)) if !refusal.may_pass() => Ok(None),
        answer => answer.map(Some),
    }
}

fn request(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()
}

fn present<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_transaction_is_submitted_without_a_permit() {
        let rpc = Rpc::new(Vec::new(), 1, Duration::ZERO, "");
        let refusal = async |method| {
            Error::from(rpc.call::<Value>(method, json!([])).await.unwrap_err()).message
        };
        assert!(refusal("eth_sendRawTransaction").await.contains("needs a permit"));
        assert_eq!(refusal("eth_getLogs").await, "No node is named.");
    }
}
