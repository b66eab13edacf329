//! HTTP requests to which sovr adds a secret or a payment.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};
use sovr_agent::arguments::{APPROVAL_ID, Format, Object};
use sovr_agent::secrets::FetchRequest;
use sovr_agent::{FetchOptions, Fetched, Image, Portion, arguments};
use sovr_core::{Code, Error, Result};

use super::{Call, Effect, Reply, Run, Tool, reply};
use crate::approval::{Asking, Client};
use crate::groups::Group;

/// This client shows its model `structuredContent` instead of `content`, which holds the image.
const CLIENT_THAT_DROPS_IMAGES: &str = "codex";

pub(super) const TOOLS: &[Tool] = &[Tool {
    name: "sovr_fetch",
    description: "Make an HTTP request, to which sovr adds a secret or an x402 payment. Only \
        for URLs in list_items, or sellers in sovr_policy_status; redirects are not followed.",
    effect: Effect::Sends,
    handler: &Run(fetch),
}];

arguments! {
    struct Fetch {
        url: String = "With any query.",
        method: Option<String> = "Default GET.",
        headers: Option<Object> = "Without the credential.",
        body: Option<String> as Format::Body = "Text or JSON.",
        secret: Option<String> = "Id or label, if several fit.",
        max_price("maxPrice"): Option<String> as Format::Amount =
            "The most to pay, in USDC. Without it, a price is only reported.",
        idempotency_key("idempotencyKey"): Option<String> =
            "Repeat it to retry safely; a new one buys again.",
        offset: Option<usize> = "A nextOffset, to read on; sends nothing.",
        max_bytes("maxBytes"): Option<usize> = "Of body; up to 1 MiB.",
        approval_id("approvalId"): Option<String> = APPROVAL_ID,
    }
}

async fn fetch(Call { connection, client, .. }: Call, args: Fetch) -> Reply {
    let secrets = connection.secrets()?;
    let buyer = connection.offers(Group::WALLET).then(|| connection.identity().ok()).flatten();
    let Fetch { url, method, body, secret, idempotency_key, max_price, .. } = args;
    let headers = args.headers.map(|all| all.into_iter().map(header).collect()).transpose()?;
    let request =
        FetchRequest { url, method, headers, body, secret, approval_id: None, idempotency_key };
    let (portion, named) = (Portion::new(args.offset, args.max_bytes)?, args.approval_id);
    let needs_wallet = max_price.is_some();
    let (secrets, options) =
        (&secrets, &FetchOptions { max_price, portion, called_at: client.called_at });
    let reply = |fetched| reply_with_image(fetched, &client);
    let approved = &|named: Option<String>| -> Result<_> {
        Ok(FetchRequest { approval_id: named.map(|id| id.parse()).transpose()?, ..request.clone() })
    };
    let agent = match &buyer {
        // A broker's secrets need no unlocked identity.
        Some(agent) if needs_wallet || agent.session().await.is_ok() => agent,
        None if needs_wallet => {
            let message =
                "Paying needs an identity and the wallet tools, which this connection lacks.";
            let hint = "Leave out maxPrice, or ask the owner for the wallet group or scope.";
            return Err(Error::new(Code::PolicyDenied, message, hint));
        }
        _ => {
            let attempt =
                |named| async move { secrets.fetch_portion(approved(named)?, portion).await };
            return client.ask_if_needed(Asking::Secrets(secrets), named, attempt, reply).await;
        }
    };
    let attempt = |named| async move {
        agent.session().await?.fetch(secrets, approved(named)?, options.clone()).await
    };
    client.ask_if_needed(Asking::Identity(agent), named, attempt, reply).await
}

fn reply_with_image(mut fetched: Fetched, client: &Client) -> Reply {
    if client.is_jailed() {
        fetched = fetched.seen_from_jail();
    }
    let Some(Image { base64, media_type }) = fetched.image.take() else { return reply(fetched) };
    let mut result = CallToolResult::structured(json!(fetched));
    result.content.push(ContentBlock::image(base64, media_type));
    if client.name().is_none_or(|name| name.starts_with(CLIENT_THAT_DROPS_IMAGES)) {
        result.structured_content = None;
    }
    Ok(result.into())
}

fn header((name, value): (String, Value)) -> Result<(String, String)> {
    match value {
        Value::String(text) => Ok((name, text)),
        Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
        _ => Err(Error::invalid("A header's value is not text.", "Give each header one string.")),
    }
}
