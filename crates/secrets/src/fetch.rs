//! An HTTP request to which the vault adds a secret, and an answer from which it takes it out.

mod download;
mod exchange;
mod outgoing;
mod plain;
mod response;
mod shared;

use std::collections::BTreeMap;
use std::sync::Arc;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Error, Id, OutcomeUnknown, Result, url_prefix};
use sovr_gate::approval::Gated;
use sovr_home::blocking;

pub use self::download::{Download, DownloadEvent, DownloadRequest};
use self::exchange::exchange;
use self::outgoing::Outgoing;
pub use self::plain::PlainFetcher;
pub use self::response::FetchResponse;
pub use self::shared::{AnswerName, MAX_KEPT_ANSWERS_EACH, remove_shared_answers};
use crate::{Access, Caller, Claim, Once, Request, Scrubber, Use, Vault, Want, invalid};

pub const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FetchRequest {
    pub url: String,
    /// `GET` without one.
    pub method: Option<String>,
    pub headers: Option<BTreeMap<String, String>>,
    pub body: Option<String>,
    /// An item's id or label. It is needed only if several are granted for the URL.
    pub secret: Option<String>,
    pub approval_id: Option<Id>,
    pub idempotency_key: Option<String>,
}

impl FetchRequest {
    /// Checks it. Gives its method and URL in their one spelling, and bytes that stand for the rest.
    pub fn canonical(&self) -> Result<(String, String, Vec<u8>)> {
        let outgoing = Outgoing::new(self)?;
        Ok((outgoing.method.to_string(), outgoing.url.to_string(), outgoing.particulars()))
    }
}

impl Vault {
    /// Whether a grant names this URL, even one that has expired or is for another method. It blocks.
    pub fn has_secret_for(&self, who: &str, request: &FetchRequest) -> Result<bool> {
        let url = crate::normalise_url(&request.url)?;
        let grants = self.read(|store| store.grants_to(who, Some(&url)))?;
        let names_it = |rule: &crate::UrlRule| url_prefix::covers(rule.prefix(), &url).is_ok();
        Ok(grants.iter().any(|grant| matches!(&grant.usage, Use::Url(rule) if names_it(rule))))
    }

    /// Any status is an answer. Once begun it goes on, even if the caller leaves, so that the log and
    /// the idempotency key get its outcome.
    pub async fn fetch(
        &self,
        caller: &Caller,
        request: FetchRequest,
        download: Option<Download>,
    ) -> Result<Gated<FetchResponse>> {
        if download.is_some() && request.idempotency_key.is_some() {
            let message = "The answer to a download is not kept, so it takes no idempotencyKey.";
            return Err(invalid(message, "Leave it out."));
        }
        sovr_home::Cancellation::spawn(self.clone().carry_out(caller.clone(), request, download))
            .await
            .map_err(Error::internal)?
    }

    async fn carry_out(
        self,
        caller: Caller,
        request: FetchRequest,
        download: Option<Download>,
    ) -> Result<Gated<FetchResponse>> {
        let outgoing = Outgoing::new(&request)?;
        let wanted = Request {
            item: request.secret,
            field: None,
            want: Want::Fetch { method: outgoing.method.to_string(), url: outgoing.url.clone() },
            purpose: None,
            approval_id: request.approval_id,
            particulars: outgoing.particulars(),
        };
        let (vault, key) = (self.clone(), request.idempotency_key);
        let (access, claim) =
            match blocking(move || vault.access_once(&caller, key.as_deref(), wanted)).await? {
                Gated::NeedsApproval(pending) => return Ok(Gated::NeedsApproval(pending)),
                Gated::Done(Once::Repeat(first)) => {
                    return Ok(Gated::Done(FetchResponse { duplicate: true, ..first }));
                }
                Gated::Done(Once::First(access, claim)) => (Arc::<Access>::from(access), claim),
            };
        let asked = (outgoing.method.as_str(), &outgoing.url, outgoing.body.as_deref());
        let scrubber = Arc::new(Scrubber::for_reply(&access, asked, download.is_some()));
        let added = async {
            // A freeze of the home or a revocation does not wait for the caller's gate.
            let held = access.clone();
            blocking(move || held.ensure_still_allowed()).await?;
            credential(&access, &outgoing)
        };
        // The URL has the very host that the owner wrote in the grant.
        let answer = exchange(&self.web, &outgoing, added, scrubber.clone(), download).await;
        blocking(move || conclude(answer, &scrubber, &access, claim)).await.map(Gated::Done)
    }
}

/// The one header in which the owner said the secret goes.
fn credential(access: &Access, outgoing: &Outgoing) -> Result<HeaderMap> {
    let Use::Url(rule) = &access.grant.usage else {
        return Err(Error::internal("a fetch was allowed by a grant of another kind"));
    };
    let (name, value) = rule.header(access.value()?)?;
    outgoing.ensure_lacks(name)?;
    let mut value = HeaderValue::from_bytes(value.as_bytes()).map_err(Error::internal)?;
    value.set_sensitive(true);
    Ok(HeaderMap::from_iter([(HeaderName::try_from(name).map_err(Error::internal)?, value)]))
}

/// Logs whatever came of the exchange, and settles the key.
fn conclude(
    answer: Result<FetchResponse>,
    scrubber: &Scrubber,
    access: &Access,
    claim: Claim,
) -> Result<FetchResponse> {
    let (error, sent) = match answer {
        Ok(response) => {
            claim.finish(&response);
            access
                .log_outcome(json!({ "status": response.status, "truncated": response.truncated }));
            return Ok(response);
        }
        Err(error) if error.is(OutcomeUnknown) => (error, "perhaps"),
        Err(error) => {
            claim.release();
            (error, "no")
        }
    };
    let error = Error { message: scrubber.scrub(&error.message), ..error };
    access.log_outcome(json!({ "error": error.message, "sent": sent }));
    Err(error)
}
