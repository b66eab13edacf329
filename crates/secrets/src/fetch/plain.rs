//! A request without a secret, under the same guard and limits.

use std::sync::Arc;

use reqwest::header::HeaderMap;
use sovr_core::Result;
use sovr_gate::SellerPermit;

use super::exchange::{Failure, Web};
use super::outgoing::Outgoing;
use super::{Download, FetchRequest, FetchResponse};

/// Keeps connections for the next request.
#[derive(Default)]
pub struct PlainFetcher(Web);

impl PlainFetcher {
    pub async fn fetch(
        &self,
        request: &FetchRequest,
        permit: SellerPermit,
        download: Option<Download>,
    ) -> Result<FetchResponse> {
        let outgoing = Outgoing::new(request)?;
        let nothing =
            async { permit.ensure_covers(outgoing.url.as_str()).map(|()| HeaderMap::new()) };
        match self.0.send(&outgoing, nothing, Arc::default(), download).await {
            Ok(answer) => Ok(answer),
            Err(Failure::Unsent(error)) => Err(error),
            Err(Failure::Unanswered(error)) => Err(error.with("outcome", "unknown")),
        }
    }
}
