//! Sending messages, to one peer or to several.

use futures_util::future::join_all;
use sovr_core::{Error, Result};
use sovr_gate::policy::RateLimit;
use sovr_messaging::{Draft, Introduction, Kind, Posted};

use crate::arguments::{Format, SEND_ONCE};
use crate::group_results::{GroupResults, MemberResult};
use crate::{Session, arguments};

const MAX_GROUP: usize = 256;
const TYPE: Format = Format::Choice(|| vec!["text", "invoice", "receipt", "request"]);

arguments! {
    #[derive(Debug, Clone)]
    pub struct MessageRequest {
        to: String = "An address or a contact's name.",
        text: String = "At most 16 KiB.",
        pubkey: Option<String> = "The messaging key of a non-contact.",
        kind("type"): Option<String> as TYPE = "Default text.",
        idempotency_key("idempotencyKey"): Option<String> = SEND_ONCE,
    }
}

impl Session {
    pub async fn send_message(&self, request: MessageRequest) -> Result<Posted> {
        let MessageRequest { to, text, pubkey, kind, idempotency_key } = request;
        let kind = kind.map_or(Ok(Kind::Text), |kind| kind.parse())?;
        let draft = Draft { kind, text, idempotency_key };
        draft.check()?;
        let to = self.messenger.resolve(Introduction::Peer { selector: to, pubkey }).await?;
        Ok(self.messenger.post(to, draft).await?.await)
    }

    /// Each member passes the gate in turn and gets a ciphertext of its own.
    pub async fn send_to_group(
        &self,
        members: Vec<String>,
        text: String,
        idempotency_key: Option<String>,
        limit: Option<usize>,
    ) -> Result<GroupResults> {
        if !(1..=MAX_GROUP).contains(&members.len()) {
            let message = format!("The group has {} members.", members.len());
            return Err(Error::invalid(message, format!("Name 1 to {MAX_GROUP}.")));
        }
        let draft = Draft { kind: Kind::Text, text, idempotency_key };
        draft.check()?;
        // A key even when none is given, so that a member who is named twice is written to once.
        let key = draft.idempotency_key.clone().unwrap_or(sovr_keys::random_id()?.to_string());
        let (mut results, mut too_fast) = (Vec::new(), None::<Error>);
        for member in members {
            let selector = member.clone();
            let post = async {
                let to =
                    self.messenger.resolve(Introduction::Peer { selector, pubkey: None }).await?;
                let key = self.keys.digest(format!("group/{}/{key}", to.address).as_bytes())?;
                self.messenger.post(to, Draft { idempotency_key: Some(key), ..draft.clone() }).await
            };
            // Meeting the rate limit is one denial, however many members are left.
            let publishing = match too_fast.clone() {
                Some(denial) => Err(denial),
                None => post.await,
            };
            let refusal = publishing.as_ref().err();
            too_fast = refusal.filter(|error| error.kind::<RateLimit>().is_some()).cloned();
            results.push(async move {
                let (posted, error) = match publishing {
                    Ok(posted) => (Some(posted.await), None),
                    Err(error) => (None, Some(error)),
                };
                MemberResult { member, ok: error.is_none(), posted, error }
            });
        }
        Ok(GroupResults::new(join_all(results).await, limit))
    }
}
