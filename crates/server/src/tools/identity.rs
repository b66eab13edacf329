//! Making, opening and describing the agent's identity.

use sovr_agent::arguments::Format;
use sovr_agent::identity::NewIdentity;
use sovr_agent::{Custody, Passphrase, arguments};

use super::shorten::{Extent, report};
use super::{Call, Effect, Reply, Run, Tool, reply};

const CUSTODY: Format = Format::Choice(|| vec!["human", "keychain", "env"]);
const PASSPHRASE: &str = "Leave out, and never ask for it: the owner types it in a terminal.";

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_identity_create",
        description: "Create an identity with its own wallets, and unlock it. Its keys stay in \
            the server. Check sovr_identity_status first: you may already have one.",
        effect: Effect::Creates,
        handler: &Run(create),
    },
    Tool {
        name: "sovr_identity_unlock",
        description: "Unlock a stored identity. A frozen one stays locked.",
        effect: Effect::Switches,
        handler: &Run(unlock),
    },
    Tool {
        name: "sovr_identity_lock",
        description: "Wipe the identity's keys from memory until it is unlocked again.",
        effect: Effect::Switches,
        handler: &Run(|call, ()| async move { reply(call.connection.identity()?.lock().await?) }),
    },
    Tool {
        name: "sovr_identity_status",
        description: "Whether an identity is unlocked or frozen, the stored identities, the \
            policy and networks in force, and warnings to pass on to the owner.",
        effect: Effect::Reads,
        handler: &Run(status),
    },
    Tool {
        name: "sovr_identity_profile",
        description: "Your public address and messaging key. Safe to share.",
        effect: Effect::Reads,
        handler: &Run(|call, ()| async move {
            reply(call.connection.session().await?.profile().await?)
        }),
    },
];

arguments! {
    struct Create {
        name: Option<String> = "A short label.",
        custody: Option<String> as CUSTODY = "Who holds the passphrase: the owner (default), the \
            OS keychain, or the server's environment.",
        auto_unlock("autoUnlock"): Option<bool> =
            "Unlock whenever the server starts. Needs keychain or env custody.",
        passphrase: Option<String> = PASSPHRASE,
    }

    struct Unlock {
        address: Option<String> = "Its address or name, if there are several.",
        passphrase: Option<String> = PASSPHRASE,
    }
}

async fn create(Call { connection, .. }: Call, args: Create) -> Reply {
    let agent = connection.identity()?;
    let request = NewIdentity {
        name: args.name,
        custody: args.custody.map_or(Ok(Custody::Human), |text| text.parse())?,
        auto_unlock: args.auto_unlock.unwrap_or(false),
        passphrase: args.passphrase.map(Passphrase::from),
    };
    reply(agent.create(request).await?)
}

async fn unlock(Call { connection, .. }: Call, args: Unlock) -> Reply {
    reply(connection.identity()?.unlock(args.address, args.passphrase.map(Passphrase::from)).await?)
}

async fn status(Call { connection, client, .. }: Call, extent: Extent) -> Reply {
    report(connection.identity()?.status(client.client_user()).await?, extent)
}
