//! Leading the owner to a request in the console, where a form must not approve it.

use std::pin::pin;
use std::time::Duration;

use rmcp::model::{
    CustomNotification, ElicitRequest, ElicitRequestParams, ServerNotification, ServerRequest,
};
use rmcp::service::PeerRequestOptions;
use serde_json::json;
use sovr_agent::{ApprovalForms, Pending, owner_wait};
use tokio::time::sleep;

use super::{Client, FORM_WAIT, form_wait};

/// Begins the state of a call that returned a link. The rest is the approval's id, which is no secret.
pub(super) const STATE_PREFIX: &str = "console.";

impl Client {
    pub(super) fn opens_links(&self) -> bool {
        let elicitation = self.context.client_capabilities().and_then(|all| all.elicitation);
        elicitation.is_some_and(|modes| modes.url.is_some())
    }

    /// Says whether the owner decided in time. What the client answers decides nothing.
    pub(super) async fn await_decision(&self, forms: ApprovalForms, pending: &Pending) -> bool {
        let within =
            |wait: Duration| sleep(wait.min(FORM_WAIT.saturating_sub(self.called_at.elapsed())));
        let mut decided = pin!(async {
            tokio::select! {
                biased;
                () = self.cancelled() => false,
                decided = forms.decided(pending) => decided.is_ok(),
                () = within(form_wait()) => false,
            }
        });
        let (unprompted, peer) = (within(owner_wait()), &self.context.peer);
        let request = ServerRequest::ElicitRequest(link_request(pending));
        if self.opens_links()
            && !self.answers_by_retry()
            && let Ok(mut shown) =
                peer.send_cancellable_request(request, PeerRequestOptions::default()).await
        {
            let response = tokio::select! {
                response = &mut shown.rx => response.ok().and_then(Result::ok),
                is_decided = &mut decided => {
                    let _ = shown.cancel(Some("The call has ended.".to_owned())).await;
                    return is_decided;
                }
            };
            if json!(response)["action"] == "accept" {
                let is_decided = decided.await;
                let about = json!({ "elicitationId": pending.id() });
                let done =
                    CustomNotification::new("notifications/elicitation/complete", Some(about));
                let _ = peer.send_notification(ServerNotification::CustomNotification(done)).await;
                return is_decided;
            }
        }
        // A client may decline unseen, and the owner may still come by a notice.
        tokio::select! {
            is_decided = decided => is_decided,
            () = unprompted => false,
        }
    }
}

pub(super) fn link_request(pending: &Pending) -> ElicitRequest {
    ElicitRequest::new(ElicitRequestParams::UrlElicitationParams {
        meta: None,
        message: format!(
            "sovr needs your approval for {}. Decide in the console; that page never asks for a \
             passphrase.",
            pending.summary()
        ),
        url: pending.link().to_owned(),
        elicitation_id: pending.id().to_string(),
    })
}
