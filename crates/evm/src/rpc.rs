//! JSON-RPC over a list of nodes of one chain.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use alloy_primitives::{Bytes, U64};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sovr_core::{Code, Error};
use sovr_node::{Endpoint, NodeUrl, StatusCode};

/// It stays with a node for as long as that answers, and then goes on to the next. A node
/// hears nothing else until it has named the right chain.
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
    /// For matching alone: it is untrusted, and may hold a credential. Show `error`.
    pub said: Box<str>,
    /// What a call reverted with.
    pub data: Option<Bytes>,
    pub error: Error,
}

#[derive(Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
struct Envelope<T> {
    /// A `null` is a result too.
    #[serde(default = "Option::default", deserialize_with = "present")]
    result: Option<T>,
    error: Option<Complaint>,
}

#[derive(Deserialize)]
struct Complaint {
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
            no_node: Error::new(Code::NotConfigured, "No node is named.", hint),
        }
    }

    /// The error of every call if there is no node.
    #[must_use]
    pub fn without_nodes(self, no_node: Error) -> Self {
        Self { no_node, ..self }
    }

    /// `params` is an array.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<T, Failure> {
        let body = request(method, params);
        let (first, count) = (self.current.load(Ordering::Relaxed), self.nodes.len());
        let mut silence = self.no_node.clone();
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
                Err(error) => silence = self.hinted(error),
            }
        }
        Err(Failure::Silent(silence))
    }

    /// Has each node name its chain again before its next answer counts.
    pub fn doubt(&self) {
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
            Envelope { error: Some(Complaint { code, message, data }), .. } => {
                let fault = format!("refused {method} with {code}, saying {}", url.quote(&message));
                let data = serde_json::from_value(data).ok();
                Ok(Err(Refusal {
                    code,
                    said: message.into(),
                    data,
                    error: self.hinted(url.blame(fault)),
                }))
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
    /// Whether it is about the node's own state, and not about what was asked.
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
