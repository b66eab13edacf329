//! JSON-RPC with monero-wallet-rpc. Errors come under HTTP 200, and empty lists are left out.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_keys::Zeroizing;
use sovr_net::{DigestEndpoint, Login, NodeUrl};

pub const UNKNOWN_TXID: i64 = -8;
pub const NO_WALLET_OPEN: i64 = -13;
pub const UNKNOWN_ADDRESS_INDEX: i64 = -15;
pub const NOT_POSSIBLE: i64 = -16;
pub const NOT_ENOUGH_MONEY: i64 = -17;
pub const TOO_LARGE: i64 = -18;
pub const NOT_ENOUGH_UNLOCKED: i64 = -37;
pub const NO_ATTRIBUTE: i64 = -45;
const RESTRICTED: i64 = -7;
const NO_DAEMON: i64 = -38;

pub struct Rpc(DigestEndpoint);

/// The wallet's own error.
#[derive(Deserialize)]
pub struct Refusal {
    pub code: i64,
    #[serde(default)]
    pub message: String,
}

#[derive(Serialize)]
struct Request<'a, P> {
    jsonrpc: &'a str,
    id: &'a str,
    method: &'a str,
    params: P,
}

#[derive(Deserialize)]
struct Response<T> {
    result: Option<T>,
    error: Option<Refusal>,
}

impl Rpc {
    pub fn new(url: NodeUrl, login: Option<Login>) -> Self {
        Self(DigestEndpoint::new(url, "json_rpc", login))
    }

    pub fn url(&self) -> &NodeUrl {
        self.0.url()
    }

    /// Known once the endpoint has answered.
    pub async fn login_warning(&self) -> Option<String> {
        let url = self.url();
        (!self.0.has_asked_for_login().await).then_some(format!(
            "monero-wallet-rpc at {url} asks for no login, so whoever can reach it can spend \
             everything, past every cap. Start it with --rpc-login."
        ))
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<T> {
        self.attempt(method, params).await?.map_err(|refusal| self.refused(method, &refusal))
    }

    /// For a method that takes and gives nothing.
    pub async fn run(&self, method: &str) -> Result<()> {
        self.call::<IgnoredAny>(method, json!({})).await.map(drop)
    }

    /// Like [`Rpc::call`], for a caller that expects some refusals.
    pub async fn attempt<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<Result<T, Refusal>> {
        let request = Request { jsonrpc: "2.0", id: "0", method, params };
        let body = Zeroizing::new(serde_json::to_string(&request).map_err(Error::internal)?);
        let reply = self.0.post(&body).await?;
        // The reply is never quoted, since it may hold a key.
        match reply.json("JSON") {
            Ok(Response { error: Some(refusal), .. }) => Ok(Err(refusal)),
            Ok(Response { result: Some(result), .. }) => Ok(Ok(result)),
            _ => Err(self.url().blame(format!(
                "answered {method} with status {} and no result that monero-wallet-rpc would give",
                reply.status.as_u16()
            ))),
        }
    }

    pub fn refused(&self, method: &str, Refusal { code, message }: &Refusal) -> Error {
        let url = self.url();
        match *code {
            RESTRICTED => Error::not_configured(
                format!("monero-wallet-rpc at {url} is restricted, and refuses {method}."),
                "The owner starts it with --rpc-login and without --restricted-rpc.",
            ),
            NO_DAEMON => Error::unavailable(
                format!("monero-wallet-rpc at {url} cannot reach its monerod."),
                "Try again later. If it lasts, the owner checks its --daemon-address.",
            ),
            _ => {
                let said = url.quote(&without_keys(message));
                url.blame(format!("refused {method} with code {code}, saying {said}"))
            }
        }
    }
}

/// An error may echo its request, in which keys and transactions are long runs of hex.
fn without_keys(message: &str) -> String {
    let pieces = message.split_inclusive(|c: char| !c.is_ascii_hexdigit());
    pieces.map(|piece| if piece.len() < 32 { piece } else { "…" }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_an_error_echoes_is_left_out() {
        let said = format!("Failed to parse {}", "ab12".repeat(16));
        assert_eq!(without_keys(&said), "Failed to parse …");
    }
}
