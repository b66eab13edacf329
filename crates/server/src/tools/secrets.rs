//! Using secrets without reading them, under the names of abadge's tools.

use sovr_agent::arguments;
use sovr_agent::arguments::APPROVAL_ID;
use sovr_agent::secrets::{MountRequest, OutputPortion, RunRequest};

use super::{Call, Effect, Reply, Run, Tool, non_blank, reply};
use crate::abadge;
use crate::approval::Asking;

const ITEM: &str = "Id or label.";
const FIELD: &str = "If the item has several.";
const PURPOSE: &str = "Why, for the owner.";
const CURSOR: &str = "A nextCursor.";

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "list_items",
        description: "The secrets you may use, and for which URLs or commands. Never their values.",
        effect: Effect::Reads,
        handler: &Run(list),
    },
    Tool {
        name: "use_secret",
        description: "Run a granted command, without a shell, with a secret in its environment. \
            Output is scrubbed, or withheld under an any-command grant.",
        effect: Effect::Sends,
        handler: &Run(use_secret),
    },
    Tool {
        name: "mount_secret",
        description: "Put a secret in a file for 5 minutes. In use_secret's args, its mountId \
            becomes the path.",
        effect: Effect::Creates,
        handler: &Run(mount),
    },
    Tool {
        name: "release_mount",
        description: "Remove a mounted file now.",
        effect: Effect::Removes,
        handler: &Run(release),
    },
    Tool {
        name: "get_audit",
        description: "Your uses of secrets and their outcomes, newest first.",
        effect: Effect::Reads,
        handler: &Run(audit),
    },
];

arguments! {
    struct List {
        cursor: Option<String> = CURSOR,
        limit: Option<usize> = "Default: what fits.",
    }

    struct UseSecret {
        item_id("itemId"): Option<String> = ITEM,
        profile_id("profileId"): Option<String> = "Instead: each item of a profile.",
        command: String = "The program.",
        args: Option<Vec<String>> = "All of them, with each {slot} filled in.",
        field: Option<String> = FIELD,
        env_var_name("envVarName"): Option<String> = "Any-command only; default ABADGE_SECRET.",
        cursor: Option<String> = CURSOR,
        max_bytes("maxBytes"): Option<usize> = "Per stream; up to 1 MiB.",
        purpose: Option<String> = PURPOSE,
        approval_id("approvalId"): Option<String> = APPROVAL_ID,
    }

    struct Mount {
        item_id("itemId"): String = ITEM,
        field: Option<String> = FIELD,
        filename: Option<String> = "Such as key.pem.",
        purpose: Option<String> = PURPOSE,
        approval_id("approvalId"): Option<String> = APPROVAL_ID,
    }

    struct Release {
        mount_id("mountId"): String = "From mount_secret.",
    }

    struct Audit {
        item_id("itemId"): Option<String> = ITEM,
        limit: Option<usize> = "1 to 100.",
        cursor: Option<String> = CURSOR,
    }
}

async fn list(Call { connection, .. }: Call, args: List) -> Reply {
    let secrets = connection.secrets()?;
    reply(abadge::tools::items(&secrets, non_blank(args.cursor), args.limit).await?)
}

async fn use_secret(Call { connection, client, .. }: Call, args: UseSecret) -> Reply {
    let secrets = connection.secrets()?;
    let portion = OutputPortion::new(args.max_bytes)?;
    if let Some(cursor) = non_blank(args.cursor) {
        return reply(secrets.read_output(&cursor, portion).await?);
    }
    let request = RunRequest {
        item_id: args.item_id,
        profile_id: args.profile_id,
        command: args.command,
        args: args.args.unwrap_or_default(),
        field: args.field,
        env_var_name: args.env_var_name,
        purpose: args.purpose,
        ..RunRequest::default()
    };
    let attempt =
        |approval_id| secrets.run_paged(RunRequest { approval_id, ..request.clone() }, portion);
    client.ask_if_needed(Asking::Secrets(&secrets), args.approval_id, attempt, reply).await
}

async fn mount(Call { connection, client, .. }: Call, args: Mount) -> Reply {
    let secrets = connection.secrets()?;
    let Mount { item_id, field, filename, purpose, approval_id } = args;
    let request = MountRequest { item_id, field, filename, purpose, ..MountRequest::default() };
    let attempt = |approval_id| secrets.mount(MountRequest { approval_id, ..request.clone() });
    client.ask_if_needed(Asking::Secrets(&secrets), approval_id, attempt, reply).await
}

async fn release(Call { connection, .. }: Call, args: Release) -> Reply {
    reply(connection.secrets()?.release(&args.mount_id).await?)
}

async fn audit(Call { connection, .. }: Call, args: Audit) -> Reply {
    let (secrets, cursor) = (connection.secrets()?, non_blank(args.cursor));
    reply(abadge::tools::audit(&secrets, args.item_id, args.limit, cursor).await?)
}
