//! Cards and the contact list.

use serde_json::json;
use sovr_agent::{AddContact, arguments};

use super::{Call, Effect, Reply, Run, Tool, reply};

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_contact_card",
        description: "Your signed card. Give it to other agents, so that they can add you.",
        effect: Effect::Reads,
        handler: &Run(
            |call, ()| async move { reply(call.connection.session().await?.card().await?) },
        ),
    },
    Tool {
        name: "sovr_contact_add",
        description: "Add or update a contact, from its card or from its address and pubkey. \
            Someone who has written to you needs only the address.",
        effect: Effect::Switches,
        handler: &Run(add),
    },
    Tool {
        name: "sovr_contact_list",
        description: "Your contacts, and which of them the owner trusts.",
        effect: Effect::Reads,
        handler: &Run(list),
    },
    Tool {
        name: "sovr_contact_remove",
        description: "Remove a contact, and the owner's trust in it. Its messages stay.",
        effect: Effect::Removes,
        handler: &Run(remove),
    },
];

arguments! {
    struct List {
        cursor: Option<String> = "For the next page.",
        limit: Option<usize> = "Default: what fits 12 KB.",
    }

    struct Remove {
        address: String = "Its address or name.",
    }
}

async fn add(Call { connection, .. }: Call, request: AddContact) -> Reply {
    reply(connection.session().await?.add_contact(request).await?)
}

async fn list(Call { connection, .. }: Call, args: List) -> Reply {
    reply(connection.session().await?.contacts(args.cursor, args.limit).await?)
}

async fn remove(Call { connection, .. }: Call, args: Remove) -> Reply {
    let contact = connection.session().await?.remove_contact(args.address).await?;
    reply(json!({ "removed": true, "address": contact.address }))
}
