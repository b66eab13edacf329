//! A request without a secret, under the same guard and limits.

use sovr_core::Result;
use sovr_gate::{Permit, SellerRequest};
use sovr_net::guarded::GuardedClient;

use super::exchange::exchange;
use super::outgoing::Outgoing;
use super::{Download, FetchRequest, FetchResponse};
use crate::Scrubber;

/// Its client is private, so a request to a seller cannot go without its permit.
#[derive(Default)]
pub struct PlainFetcher(GuardedClient);

impl PlainFetcher {
    pub async fn fetch(
        &self,
        request: &FetchRequest,
        permit: Permit<SellerRequest>,
        download: Option<Download>,
    ) -> Result<FetchResponse> {
        let outgoing = Outgoing::new(request)?;
        let (head, body) = (outgoing.head_to_send(), outgoing.body.as_deref());
        let is_permitted = async { permit.ensure_covers(&request.canonical()?) };
        exchange(&self.0, head, body, is_permitted, Scrubber::default(), download).await
    }
}
