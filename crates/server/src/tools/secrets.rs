//! Using secrets without reading them. All but `sovr_fetch` have abadge's names and error fields.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};
use sovr_agent::secrets::{FetchRequest, MountRequest, OutputPortion, RunRequest};
use sovr_agent::{FetchOptions, Fetched, Image, Portion};
use sovr_core::{Code, Error, Result};

use super::{Effect, Reply, SecretsCall, Tool, reply};
use crate::approval::{APPROVAL_ID, Asking, Client};
use crate::args::{Args, Kind, Param};

const FETCH: &str = "sovr_fetch";
/// It gives its model `structuredContent` in place of `content`, where an image is.
const CLIENT_THAT_DROPS_IMAGES: &str = "codex";
const ITEM: &str = "Id or label.";
const FIELD: Param = Param::optional("field", Kind::Text, "If the item has several.");
const PURPOSE: Param = Param::optional("purpose", Kind::Text, "Why, for the owner.");
const CURSOR: Param = Param::optional("cursor", Kind::Text, "A nextCursor.");

pub(super) const TOOLS: &[Tool<SecretsCall>] = &[
    Tool {
        name: FETCH,
        description: "Make an HTTP request, to which sovr adds a secret or an x402 payment. Only \
            for URLs in list_items, or sellers in sovr_policy_status; redirects are not followed.",
        effect: Effect::Sends,
        params: &[
            Param::required("url", Kind::Text, "With any query."),
            Param::optional("method", Kind::Text, "Default GET."),
            Param::optional("headers", Kind::Object, "Without the credential."),
            Param::optional("body", Kind::Text, "As text."),
            Param::optional("secret", Kind::Text, "Id or label, if several fit."),
            Param::optional(
                "maxPrice",
                Kind::Amount,
                "The most to pay, in USDC. Without it, a price is only reported.",
            ),
            Param::optional(
                "idempotencyKey",
                Kind::Text,
                "Repeat it to retry safely; a new one buys again.",
            ),
            Param::optional("offset", Kind::Count, "A nextOffset, to read on; sends nothing."),
            Param::optional("maxBytes", Kind::Count, "Of body; up to 1 MiB."),
            APPROVAL_ID,
        ],
        run: |call| Box::pin(fetch(call)),
    },
    Tool {
        name: "list_items",
        description: "The secrets you may use, and for which URLs or commands. Never their values.",
        effect: Effect::Reads,
        params: &[CURSOR, Param::optional("limit", Kind::Count, "Default: what fits.")],
        run: |call| Box::pin(list(call)),
    },
    Tool {
        name: "use_secret",
        description: "Run a granted command, without a shell, with a secret in its environment. \
            Output is scrubbed, or withheld under an any-command grant.",
        effect: Effect::Sends,
        params: &[
            Param::optional("itemId", Kind::Text, ITEM),
            Param::optional("profileId", Kind::Text, "Instead: each item of a profile."),
            Param::required("command", Kind::Text, "The program."),
            Param::optional("args", Kind::List, "All of them, with each {slot} filled in."),
            FIELD,
            Param::optional("envVarName", Kind::Text, "Any-command only; default ABADGE_SECRET."),
            CURSOR,
            Param::optional("maxBytes", Kind::Count, "Per stream; up to 1 MiB."),
            PURPOSE,
            APPROVAL_ID,
        ],
        run: |call| Box::pin(use_secret(call)),
    },
    Tool {
        name: "mount_secret",
        description: "Put a secret in a file for 5 minutes. In use_secret's args, its mountId \
            becomes the path.",
        effect: Effect::Creates,
        params: &[
            Param::required("itemId", Kind::Text, ITEM),
            FIELD,
            Param::optional("filename", Kind::Text, "Such as key.pem."),
            PURPOSE,
            APPROVAL_ID,
        ],
        run: |call| Box::pin(mount(call)),
    },
    Tool {
        name: "release_mount",
        description: "Remove a mounted file now.",
        effect: Effect::Removes,
        params: &[Param::required("mountId", Kind::Text, "From mount_secret.")],
        run: |call| Box::pin(release(call)),
    },
    Tool {
        name: "get_audit",
        description: "Your uses of secrets and their outcomes, newest first.",
        effect: Effect::Reads,
        params: &[
            Param::optional("itemId", Kind::Text, ITEM),
            Param::optional("limit", Kind::Count, "1 to 100."),
            CURSOR,
        ],
        run: |call| Box::pin(audit(call)),
    },
];

/// abadge's tools put the broker's own code in `code`, and the message in `error` too.
pub(crate) fn refusal(tool: &str, mut error: Error) -> Value {
    if tool == FETCH {
        return json!(error);
    }
    let brokers_code = error.details.remove("refusal");
    let mut body = json!(error);
    body["error"] = error.message.into();
    if let Some(code) = brokers_code {
        body["code"] = code;
    }
    body
}

async fn fetch(SecretsCall { secrets, buyer, mut args, client }: SecretsCall) -> Reply {
    let headers: Option<serde_json::Map<String, Value>> = args.take("headers")?;
    let request = FetchRequest {
        url: args.take("url")?,
        method: args.take("method")?,
        headers: headers.map(|all| all.into_iter().map(header).collect()).transpose()?,
        body: args.take("body")?,
        secret: args.take("secret")?,
        approval_id: None,
        idempotency_key: args.take("idempotencyKey")?,
    };
    let (max_price, named): (Option<String>, _) =
        (args.take("maxPrice")?, args.take("approvalId")?);
    let portion = Portion::new(args.take("offset")?, args.take("maxBytes")?)?;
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
        None if needs_wallet => return Err(no_wallet()),
        _ => {
            let attempt =
                |named| async move { secrets.fetch_portion(approved(named)?, portion).await };
            return client.ask_and_reply(Asking::Secrets(secrets), named, attempt, reply).await;
        }
    };
    let attempt = |named| async move {
        agent.session().await?.fetch(secrets, approved(named)?, options.clone()).await
    };
    client.ask_and_reply(Asking::Identity(agent), named, attempt, reply).await
}

fn reply_with_image(mut fetched: Fetched, client: &Client) -> Reply {
    let Some(Image { base64, media_type }) = fetched.image.take() else { return reply(fetched) };
    let mut result = CallToolResult::structured(json!(fetched));
    result.content.push(ContentBlock::image(base64, media_type));
    if client.name().is_none_or(|name| name.starts_with(CLIENT_THAT_DROPS_IMAGES)) {
        result.structured_content = None;
    }
    Ok(result.into())
}

fn no_wallet() -> Error {
    Error::new(
        Code::PolicyDenied,
        "Paying needs an identity and the wallet tools, which this connection lacks.",
        "Leave out maxPrice, or ask the owner for the wallet group or scope.",
    )
}

fn header((name, value): (String, Value)) -> Result<(String, String)> {
    match value {
        Value::String(text) => Ok((name, text)),
        Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
        _ => Err(Error::invalid("A header's value is not text.", "Give each header one string.")),
    }
}

async fn list(SecretsCall { secrets, mut args, .. }: SecretsCall) -> Reply {
    reply(secrets.list(cursor(&mut args)?, args.take("limit")?).await?)
}

/// Models that must fill in every field leave it blank.
fn cursor(args: &mut Args) -> Result<Option<String>> {
    Ok(args.take::<Option<String>>("cursor")?.filter(|text| !text.trim().is_empty()))
}

async fn use_secret(SecretsCall { secrets, mut args, client, .. }: SecretsCall) -> Reply {
    let portion = OutputPortion::new(args.take("maxBytes")?)?;
    if let Some(cursor) = cursor(&mut args)? {
        return reply(secrets.read_output(&cursor, portion).await?);
    }
    let request = RunRequest {
        item_id: args.take("itemId")?,
        profile_id: args.take("profileId")?,
        command: args.take("command")?,
        args: args.take::<Option<_>>("args")?.unwrap_or_default(),
        field: args.take("field")?,
        env_var_name: args.take("envVarName")?,
        purpose: args.take("purpose")?,
        ..RunRequest::default()
    };
    let attempt =
        |approval_id| secrets.run_paged(RunRequest { approval_id, ..request.clone() }, portion);
    client.ask_if_needed(Asking::Secrets(&secrets), args.take("approvalId")?, attempt).await
}

async fn mount(SecretsCall { secrets, mut args, client, .. }: SecretsCall) -> Reply {
    let request = MountRequest {
        item_id: args.take("itemId")?,
        field: args.take("field")?,
        filename: args.take("filename")?,
        purpose: args.take("purpose")?,
        ..MountRequest::default()
    };
    let attempt = |approval_id| secrets.mount(MountRequest { approval_id, ..request.clone() });
    client.ask_if_needed(Asking::Secrets(&secrets), args.take("approvalId")?, attempt).await
}

async fn release(SecretsCall { secrets, mut args, .. }: SecretsCall) -> Reply {
    let mount_id: String = args.take("mountId")?;
    reply(secrets.release(&mount_id).await?)
}

async fn audit(SecretsCall { secrets, mut args, .. }: SecretsCall) -> Reply {
    reply(secrets.audit(args.take("itemId")?, args.take("limit")?, cursor(&mut args)?).await?)
}
