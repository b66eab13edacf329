//! Making, opening and describing the agent's identity.

use sovr_agent::{CreateIdentity, Custody, Passphrase};

use super::shorten::{ALL, report};
use super::{Call, Effect, Reply, Tool, reply};
use crate::args::{Kind, Param};

const PASSPHRASE: Param = Param::optional(
    "passphrase",
    Kind::Text,
    "Leave out, and never ask for it: the owner types it in a terminal.",
);

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_identity_create",
        description: "Create an identity with its own wallets, and unlock it. Its keys stay in \
            the server. Check sovr_identity_status first: you may already have one.",
        effect: Effect::Creates,
        params: &[
            Param::optional("name", Kind::Text, "A short label."),
            Param::optional(
                "custody",
                Kind::Choice(&["human", "keychain", "env"]),
                "Who holds the passphrase: the owner (default), the OS keychain, or the \
                 server's environment.",
            ),
            Param::optional(
                "autoUnlock",
                Kind::Flag,
                "Unlock whenever the server starts. Needs keychain or env custody.",
            ),
            PASSPHRASE,
        ],
        run: |call| Box::pin(create(call)),
    },
    Tool {
        name: "sovr_identity_unlock",
        description: "Unlock a stored identity. A frozen one stays locked.",
        effect: Effect::Switches,
        params: &[
            Param::optional("address", Kind::Text, "Its address or name, if there are several."),
            PASSPHRASE,
        ],
        run: |call| Box::pin(unlock(call)),
    },
    Tool {
        name: "sovr_identity_lock",
        description: "Wipe the identity's keys from memory until it is unlocked again.",
        effect: Effect::Switches,
        params: &[],
        run: |call| Box::pin(async move { reply(call.agent.lock().await?) }),
    },
    Tool {
        name: "sovr_identity_status",
        description: "Whether an identity is unlocked or frozen, the stored identities, the \
            policy and networks in force, and warnings to pass on to the owner.",
        effect: Effect::Reads,
        params: &[ALL],
        run: |call| Box::pin(status(call)),
    },
    Tool {
        name: "sovr_identity_profile",
        description: "Your public address and messaging key. Safe to share.",
        effect: Effect::Reads,
        params: &[],
        run: |call| Box::pin(async move { reply(call.agent.session().await?.profile().await?) }),
    },
];

async fn create(Call { agent, mut args, .. }: Call) -> Reply {
    let custody: Option<String> = args.take("custody")?;
    let request = CreateIdentity {
        name: args.take("name")?,
        custody: custody.map_or(Ok(Custody::Human), |text| text.parse())?,
        auto_unlock: args.take::<Option<bool>>("autoUnlock")?.unwrap_or(false),
        passphrase: args.take::<Option<String>>("passphrase")?.map(Passphrase::from),
    };
    reply(agent.create(request).await?)
}

async fn status(Call { agent, mut args, client }: Call) -> Reply {
    let all = args.take("all")?;
    report(agent.status(client.whereabouts()).await?, all)
}

async fn unlock(Call { agent, mut args, .. }: Call) -> Reply {
    let passphrase = args.take::<Option<String>>("passphrase")?.map(Passphrase::from);
    reply(agent.unlock(args.take("address")?, passphrase).await?)
}
