//! Balances, payments and the budget that limits them.

use std::sync::Arc;

use sovr_agent::arguments::{CHAIN, NETWORK};
use sovr_agent::{PaymentRequest, Session, arguments};

use super::shorten::{Extent, report, shorten};
use super::{Call, Effect, Reply, Run, Tool, reply};

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_wallet_addresses",
        description: "Your receiving address and network on each chain. Safe to share.",
        effect: Effect::Reads,
        handler: &Run(|call, ()| async move {
            reply(call.connection.session().await?.addresses().await?)
        }),
    },
    Tool {
        name: "sovr_wallet_balance",
        description: "Confirmed and unconfirmed balance, in whole units and base units.",
        effect: Effect::ReadsNetwork,
        handler: &Run(balance),
    },
    Tool {
        name: "sovr_payment_send",
        description: "Send a payment, which cannot be undone. The owner's policy lets it \
            through, asks the owner, or denies it. After APPROVAL_REQUIRED, tell the owner, then \
            repeat the call with its approvalId. A result with a txid counts as paid, even in \
            state unknown or stuck: do not pay again unless it is failed, expired or cancelled.",
        effect: Effect::Sends,
        handler: &Run(send),
    },
    Tool {
        name: "sovr_payment_history",
        description: "Payments in and out, per chain. A chain that cannot be reached has an \
            error in place of its records.",
        effect: Effect::ReadsNetwork,
        handler: &Run(history),
    },
    Tool {
        name: "sovr_policy_status",
        description: "The owner's caps, what is spent and left in the last 24 hours, and the \
            approvals that wait. Only the owner can change them.",
        effect: Effect::Reads,
        handler: &Run(policy_status),
    },
];

arguments! {
    struct Balance {
        chain: String as CHAIN = "The chain to look at.",
        network: Option<String> = NETWORK,
    }

    struct History {
        chain: Option<String> as CHAIN = "Leave out for every chain in use.",
        network: Option<String> = NETWORK,
        limit: Option<usize> = "Records per chain: 1 to 500, default 25.",
        offset: Option<usize> = "How many of the newest to skip.",
    }
}

async fn balance(Call { connection, .. }: Call, args: Balance) -> Reply {
    reply(connection.session().await?.balance(&args.chain, args.network.as_deref()).await?)
}

async fn send(Call { connection, client, .. }: Call, request: PaymentRequest) -> Reply {
    let pay = |session: Arc<Session>, approval_id| {
        let request = PaymentRequest { approval_id, ..request.clone() };
        async move { session.pay(request).await }
    };
    client.with_approval(&*connection.identity()?, request.approval_id.clone(), pay).await
}

async fn history(Call { connection, .. }: Call, args: History) -> Reply {
    let (chain, network, limit) = (args.chain.as_deref(), args.network.as_deref(), args.limit);
    let offset = args.offset.unwrap_or(0);
    let history = connection.session().await?.history(chain, network, limit, offset).await?;
    let more = "Repeat this call for this chain alone, with offset past what you have.";
    if limit.is_some() { reply(history) } else { reply(shorten(history, more)?) }
}

async fn policy_status(Call { connection, .. }: Call, extent: Extent) -> Reply {
    report(connection.session().await?.policy_status().await?, extent)
}
