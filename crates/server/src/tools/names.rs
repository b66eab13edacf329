//! `.sovr` names on Secret Network.

use std::sync::Arc;

use sovr_agent::arguments::APPROVAL_ID;
use sovr_agent::{Session, arguments};

use super::{Call, Effect, Reply, Run, Tool, reply};

const NAME: &str = "Such as \"alice.sovr\".";

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_name_resolve",
        description: "The scrt address that a .sovr name stands for.",
        effect: Effect::ReadsNetwork,
        handler: &Run(resolve),
    },
    Tool {
        name: "sovr_name_register",
        description: "Register a .sovr name for your scrt address. It costs a fee and any price, \
            under the owner's policy. Repeating the call is safe and shows its state.",
        effect: Effect::Sends,
        handler: &Run(register),
    },
];

arguments! {
    struct Resolve {
        name: String = NAME,
    }

    struct Register {
        name: String = NAME,
        approval_id("approvalId"): Option<String> = APPROVAL_ID,
    }
}

async fn resolve(Call { connection, .. }: Call, Resolve { name }: Resolve) -> Reply {
    reply(connection.session().await?.resolve_name(&name).await?)
}

async fn register(Call { connection, client, .. }: Call, args: Register) -> Reply {
    let register = |session: Arc<Session>, approval_id| {
        let name = args.name.clone();
        async move { session.register_name(&name, approval_id).await }
    };
    client.with_approval(&*connection.identity()?, args.approval_id.clone(), register).await
}
