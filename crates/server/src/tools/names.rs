//! `.sovr` names on Secret Network.

use std::sync::Arc;

use sovr_agent::Session;

use super::{Call, Effect, Reply, Tool, reply};
use crate::approval::APPROVAL_ID;
use crate::args::{Kind, Param};

const NAME: Param = Param::required("name", Kind::Text, "Such as \"alice.sovr\".");

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_name_resolve",
        description: "The scrt address that a .sovr name stands for.",
        effect: Effect::ReadsNetwork,
        params: &[NAME],
        run: |call| Box::pin(resolve(call)),
    },
    Tool {
        name: "sovr_name_register",
        description: "Register a .sovr name for your scrt address. It costs a fee and any price, \
            under the owner's policy. Repeating the call is safe and shows its state.",
        effect: Effect::Sends,
        params: &[NAME, APPROVAL_ID],
        run: |call| Box::pin(register(call)),
    },
];

async fn resolve(Call { agent, mut args, .. }: Call) -> Reply {
    let name: String = args.take("name")?;
    reply(agent.session().await?.resolve_name(&name).await?)
}

async fn register(Call { agent, mut args, client }: Call) -> Reply {
    let name: String = args.take("name")?;
    let register = |session: Arc<Session>, approval_id| {
        let name = name.clone();
        async move { session.register_name(&name, approval_id).await }
    };
    client.with_approval(&agent, args.take("approvalId")?, register).await
}
