//! An HTTP request to which the vault adds a secret, and an answer from which it takes it out.

mod download;
mod exchange;
mod outgoing;
mod plain;
mod response;
mod shared;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use sovr_core::{Error, Id, OutcomeUnknown, Result};
use sovr_gate::approval::Gated;
use sovr_home::blocking;
use sovr_net::upstream::Network;

pub use self::download::{Download, DownloadEvent, DownloadRequest};
use self::exchange::exchange;
use self::outgoing::Outgoing;
pub(crate) use self::outgoing::{DIVERTING_HEADERS, is_among, overrides_method};
pub use self::plain::PlainFetcher;
pub use self::response::FetchResponse;
pub use self::shared::{AnswerName, MAX_KEPT_ANSWERS_EACH, remove_shared_answers};
use crate::credential::{Credential, check_aws_request};
use crate::sources::Sources;
use crate::{Access, Caller, Claim, Grant, Once, Request, Vault, Want, invalid};
use sovr_scrub::RouteKind;

pub const MAX_BODY_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FetchRequest {
    pub url: String,
    /// `GET` without one.
    pub method: Option<String>,
    pub headers: Option<BTreeMap<String, String>>,
    #[serde(default, deserialize_with = "text_or_json")]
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
        Ok((
            outgoing.head.method.to_string(),
            outgoing.head.url.to_string(),
            outgoing.particulars(),
        ))
    }
}

impl Vault {
    /// Whether a grant names this URL, even one that has expired or is for another method. It blocks.
    pub fn has_secret_for(&self, who: &str, request: &FetchRequest) -> Result<bool> {
        let url = crate::normalise_url(&request.url)?;
        let grants = self.read(|store| store.grants_to(who, Some(&url)))?;
        Ok(grants.iter().filter_map(Grant::url_rule).any(|rule| rule.covers(&url).is_ok()))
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
            want: Want::Fetch {
                method: outgoing.head.method.to_string(),
                url: outgoing.head.url.clone(),
            },
            purpose: None,
            approval_id: request.approval_id,
            particulars: outgoing.particulars(),
            among: None,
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
        let mut sources = Sources::default();
        let answer = self.send(&access, &outgoing, &mut sources, download).await;
        blocking(move || conclude(answer, &sources, &access, claim)).await.map(Gated::Done)
    }

    /// `sources` gets all that must be scrubbed from an error.
    async fn send(
        &self,
        access: &Arc<Access>,
        outgoing: &Outgoing,
        sources: &mut Sources,
        download: Option<Download>,
    ) -> Result<FetchResponse> {
        access.add_to(sources)?;
        let (body, is_purchase) = (outgoing.body.as_deref(), download.is_some());
        let route =
            RouteKind::of(outgoing.head.method.as_str(), &outgoing.head.url, body, is_purchase);
        let route = access.grant.url_rule().map_or(route, |rule| rule.tokens_in_reply(route));
        let mut may_retry = !is_purchase;
        loop {
            let (mut head, credentials) = (outgoing.head_to_send(), credentials(access, outgoing)?);
            let bearer = head
                .attach(credentials, Some(body.unwrap_or_default().as_bytes()), &Network::default())
                .await?;
            bearer.iter().for_each(|bearer| sources.add_value(bearer.text()));
            // A freeze of the home or a revocation does not wait for the caller's gate.
            let (held, scrubber) = (access.clone(), sources.scrubber(route, is_purchase));
            let last_check = blocking(move || held.ensure_still_allowed());
            // The URL has the very host that the owner wrote in the grant.
            let answer =
                exchange(&self.web, head, body, last_check, scrubber, download.clone()).await?;
            if !(bearer.is_some_and(|it| it.is_stale(answer.status))
                && std::mem::take(&mut may_retry))
            {
                return Ok(answer);
            }
        }
    }
}

/// The positions in which the owner said that the secret goes.
fn credentials<'a>(access: &'a Access, outgoing: &Outgoing) -> Result<Vec<Credential<'a>>> {
    let mut all = Vec::new();
    for grant in access.grants() {
        let rule = grant
            .url_rule()
            .ok_or_else(|| Error::internal("a fetch under another kind of grant"))?;
        if rule.aws().is_some() {
            check_aws_request(&outgoing.head, rule.prefix())?;
        }
        for position in rule.positions() {
            outgoing.ensure_lacks(position)?;
            all.push(Credential { access, grant, position });
        }
    }
    Ok(all)
}

/// Logs whatever came of the exchange, and settles the key.
fn conclude(
    answer: Result<FetchResponse>,
    sources: &Sources,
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
    let error = Error { message: sources.scrubber(None, false).scrub(&error.message), ..error };
    access.log_outcome(json!({ "error": error.message, "sent": sent }));
    Err(error)
}

fn text_or_json<'de, D: Deserializer<'de>>(body: D) -> Result<Option<String>, D::Error> {
    Ok(match Value::deserialize(body)? {
        Value::Null => None,
        Value::String(text) => Some(text),
        json => Some(json.to_string()),
    })
}
