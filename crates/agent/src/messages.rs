//! Sending messages, and the messages whose text has a form of its own.

use futures_util::future::join_all;
use serde_json::Value;
use sovr_core::{Address, Error, Result};
use sovr_messaging::{Draft, Introduction, Kind, Message, Posted};
use sovr_wallet::PayerReceipt;
use sovr_wallet::invoices::Invoice;

use crate::group_results::{GroupResults, MemberResult};
use crate::{Session, invoices};

const MAX_GROUP: usize = 256;

/// A message as the model wrote it.
#[derive(Debug, Clone)]
pub struct MessageRequest {
    pub to: String,
    pub text: String,
    pub pubkey: Option<String>,
    pub kind: Option<String>,
    pub idempotency_key: Option<String>,
}

impl Session {
    pub async fn send_message(&self, request: MessageRequest) -> Result<Posted> {
        let MessageRequest { to, text, pubkey, kind, idempotency_key } = request;
        let draft = Draft {
            kind: kind.map_or(Ok(Kind::Text), |kind| kind.parse())?,
            text,
            idempotency_key,
        };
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
            too_fast = publishing
                .as_ref()
                .err()
                .filter(|error| error.details.contains_key("rateLimit"))
                .cloned();
            results.push(async move {
                match publishing {
                    Ok(posted) => {
                        MemberResult { member, ok: true, posted: Some(posted.await), error: None }
                    }
                    Err(error) => {
                        MemberResult { member, ok: false, posted: None, error: Some(error) }
                    }
                }
            });
        }
        Ok(GroupResults::new(join_all(results).await, limit))
    }
}

/// Checks a text of this type from this sender, and gives the label to find it by.
pub fn vet(sender: &Address, kind: Kind, text: &str) -> Result<Option<String>> {
    match kind {
        Kind::Invoice => Ok(Some(invoices::issued_by(sender, text)?.id.to_string())),
        Kind::Receipt => Ok(PayerReceipt::check(text).map(|receipt| receipt.label)),
        Kind::Text | Kind::Request => Ok(None),
    }
}

/// What an invoice message asks for, in plain fields.
pub(crate) fn invoice_summary(message: &Message) -> Option<Value> {
    if message.kind != Kind::Invoice {
        return None;
    }
    serde_json::to_value(invoices::Summary::of(&Invoice::check(&message.text).ok()?)).ok()
}
