//! A request that its route's scope has let in.

use axum::RequestPartsExt;
use axum::body::{Bytes, to_bytes};
use axum::extract::{Path, Query};
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sovr_agent::memory::{Idempotency, Memory};
use sovr_core::text::printable;
use sovr_core::{Error, Result};

use super::Route;
use crate::arkivector::parse_body;
use crate::http::{Caller, Shared};
use crate::problem::ProblemCode;

pub(super) struct Request {
    pub(super) memory: Memory,
    pub(super) caller: Caller,
    pub(super) read_only: bool,
    /// The collection's. Like `reference`, it is empty on a route without one.
    pub(super) name: String,
    pub(super) reference: String,
    parts: Parts,
    body: Bytes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    name: String,
    #[serde(rename = "ref")]
    reference: String,
}

impl Request {
    pub(super) async fn admit(
        route: &Route,
        shared: &Shared,
        request: axum::extract::Request,
    ) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let caller: Caller =
            parts.extensions.remove().ok_or_else(|| Error::internal("a request has no caller"))?;
        route.scope.map_or(Ok(()), |scope| caller.require(scope))?;
        if route.writes() && shared.services.read_only {
            let hint = "The owner can start `sovr serve` without --read-only.";
            return Err(ProblemCode::WriteDisabled.error("This server does not write.", hint));
        }
        // A key that names a frozen identity is stopped here as it is at the tools.
        let agent = shared.services.agent(&caller)?;
        let memory = shared.services.memory.home_for(caller.key_id(), agent.as_deref()).await?;
        let Path(Names { name, reference }) = parts.extract().await.map_err(bad_url)?;
        // The guard has read the body already, and held it to its limits.
        let body = to_bytes(body, usize::MAX).await.map_err(Error::internal)?;
        let key = parts.headers.get("idempotency-key").filter(|_| route.writes());
        let idempotency = key.map(|key| {
            let target = format!("{} {}", parts.method, parts.uri.path());
            let key = String::from_utf8_lossy(key.as_bytes());
            Idempotency::new(caller.key_id().unwrap_or_default(), &key, &target, &body)
        });
        let (memory, read_only) =
            (memory.idempotent(idempotency.transpose()?), shared.services.read_only);
        Ok(Self { memory, caller, read_only, name, reference, parts, body })
    }

    /// A large one is read off the threads that serve connections.
    pub(super) async fn body<T: DeserializeOwned + Send + 'static>(&self) -> Result<T> {
        const SMALL_BYTES: usize = 64 * 1024;
        if self.body.len() <= SMALL_BYTES {
            return parse_body(&self.body);
        }
        let body = self.body.clone();
        tokio::task::spawn_blocking(move || parse_body(&body)).await.map_err(Error::internal)?
    }

    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T> {
        Query::try_from_uri(&self.parts.uri).map(|Query(query)| query).map_err(bad_url)
    }
}

fn bad_url(cause: impl ToString) -> Error {
    let detail = format!("{}.", printable(&cause.to_string(), 200));
    ProblemCode::BadRequest
        .error(detail, "Correct the URL, and percent-encode its values as UTF-8.")
}
