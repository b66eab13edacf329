//! Cards and the contact list.

use serde_json::json;
use sovr_agent::AddContact;

use super::{Call, Effect, Reply, Tool, reply};
use crate::args::{Kind, Param};

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_contact_card",
        description: "Your signed card. Give it to other agents, so that they can add you.",
        effect: Effect::Reads,
        params: &[],
        run: |call| Box::pin(async move { reply(call.agent.session().await?.card().await?) }),
    },
    Tool {
        name: "sovr_contact_add",
        description: "Add or update a contact, from its card or from its address and pubkey. \
            Someone who has written to you needs only the address.",
        effect: Effect::Switches,
        params: &[
            Param::optional("card", Kind::Text, "The peer's whole card string."),
            Param::optional("address", Kind::Text, "Its secret1 address."),
            Param::optional("pubkey", Kind::Text, "Its messaging key."),
            Param::optional("name", Kind::Text, "Your own unique name for it."),
            Param::optional("notes", Kind::Text, "Private notes."),
        ],
        run: |call| Box::pin(add(call)),
    },
    Tool {
        name: "sovr_contact_list",
        description: "Your contacts, and which of them the owner trusts.",
        effect: Effect::Reads,
        params: &[
            Param::optional("cursor", Kind::Text, "For the next page."),
            Param::optional("limit", Kind::Count, "Default: what fits 12 KB."),
        ],
        run: |call| Box::pin(list(call)),
    },
    Tool {
        name: "sovr_contact_remove",
        description: "Remove a contact, and the owner's trust in it. Its messages stay.",
        effect: Effect::Removes,
        params: &[Param::required("address", Kind::Text, "Its address or name.")],
        run: |call| Box::pin(remove(call)),
    },
];

async fn add(Call { agent, mut args, .. }: Call) -> Reply {
    let request = AddContact {
        card: args.take("card")?,
        address: args.take("address")?,
        pubkey: args.take("pubkey")?,
        name: args.take("name")?,
        notes: args.take("notes")?,
    };
    reply(agent.session().await?.add_contact(request).await?)
}

async fn list(Call { agent, mut args, .. }: Call) -> Reply {
    let (cursor, limit) = (args.take("cursor")?, args.take("limit")?);
    reply(agent.session().await?.contacts(cursor, limit).await?)
}

async fn remove(Call { agent, mut args, .. }: Call) -> Reply {
    let contact = agent.session().await?.remove_contact(args.take("address")?).await?;
    reply(json!({ "removed": true, "address": contact.address }))
}
