//! JSON-RPC over a list of nodes of one chain.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use alloy_primitives::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sovr_core::{Code, Error};
use sovr_node::{Endpoint, NodeUrl};

/// It stays with a node for as long as that answers, and then goes on to the next.
pub struct Rpc {
    nodes: Vec<Endpoint>,
    current: AtomicUsize,
    time_limit: Duration,
    hint: &'static str,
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
    pub said: String,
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
    pub fn new(urls: Vec<NodeUrl>, time_limit: Duration, hint: &'static str) -> Self {
        let nodes = urls.into_iter().map(Endpoint::new).collect();
        Self { nodes, current: AtomicUsize::new(0), time_limit, hint }
    }

    /// `params` is an array.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<T, Failure> {
        let body =
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
        let (first, count) = (self.current.load(Ordering::Relaxed), self.nodes.len());
        let mut silence = Error::new(Code::NotConfigured, "No node is named.", self.hint);
        for at in (first..first + count).map(|at| at % count) {
            match self.ask(&self.nodes[at], method, &body).await {
                Ok(answer) => {
                    self.current.store(at, Ordering::Relaxed);
                    return answer.map_err(Failure::Refused);
                }
                Err(error) => silence = self.hinted(error),
            }
        }
        Err(Failure::Silent(silence))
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
        match reply.map_err(|_| late())??.json(&format!("an answer to {method}"))? {
            Envelope { error: Some(Complaint { code, message, data }), .. } => {
                let fault = format!("refused {method} with {code}, saying {}", url.quote(&message));
                let data = serde_json::from_value(data).ok();
                Ok(Err(Refusal { code, said: message, data, error: self.hinted(url.blame(fault)) }))
            }
            Envelope { result: Some(result), .. } => Ok(Ok(result)),
            _ => Err(url.blame(format!("answered {method} without a result"))),
        }
    }

    fn hinted(&self, error: Error) -> Error {
        Error { hint: self.hint.to_owned(), ..error }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Silent(error) | Failure::Refused(Refusal { error, .. }) => error,
        }
    }
}

fn present<'de, T: Deserialize<'de>, D: serde::Deserializer<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}
