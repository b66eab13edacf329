//! Balances, payments and the budget that limits them.

use std::sync::Arc;

use sovr_agent::{PaymentRequest, Session};

use super::shorten::{ALL, report, shorten};
use super::{Call, Effect, Reply, Tool, reply};
use crate::approval::APPROVAL_ID;
use crate::args::{Kind, Param};

pub(super) const CHAIN: Kind = Kind::Choice(&["btc", "scrt", "xmr", "usdc"]);

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_wallet_addresses",
        description: "Your receiving address and network on each chain. Safe to share.",
        effect: Effect::Reads,
        params: &[],
        run: |call| Box::pin(async move { reply(call.agent.session().await?.addresses().await?) }),
    },
    Tool {
        name: "sovr_wallet_balance",
        description: "Confirmed and unconfirmed balance, in whole units and base units.",
        effect: Effect::ReadsNetwork,
        params: &[Param::required("chain", CHAIN, "The chain to look at.")],
        run: |call| Box::pin(balance(call)),
    },
    Tool {
        name: "sovr_payment_send",
        description: "Send a payment, which cannot be undone. The owner's policy lets it \
            through, asks the owner, or denies it. After APPROVAL_REQUIRED, tell the owner, then \
            repeat the call with its approvalId. A result with a txid counts as paid, even in \
            state unknown or stuck: do not pay again unless it is failed, expired or cancelled.",
        effect: Effect::Sends,
        params: &[
            Param::required("chain", CHAIN, "The chain to pay on."),
            Param::required(
                "to",
                Kind::Text,
                "An address or payment URI, or on scrt a .sovr name.",
            ),
            Param::required("amount", Kind::Amount, "Whole units, such as \"0.01\". Fee is extra."),
            Param::optional(
                "memo",
                Kind::Text,
                "What it is for, in at most 256 bytes. On scrt it is public.",
            ),
            Param::optional(
                "idempotencyKey",
                Kind::Text,
                "Your own name for this payment. Repeat it to retry safely; use a new one to \
                 pay the same again on purpose.",
            ),
            APPROVAL_ID,
        ],
        run: |call| Box::pin(send(call)),
    },
    Tool {
        name: "sovr_payment_history",
        description: "Payments in and out, per chain. A chain that cannot be reached has an \
            error in place of its records.",
        effect: Effect::ReadsNetwork,
        params: &[
            Param::optional("chain", CHAIN, "Leave out for every chain in use."),
            Param::optional("limit", Kind::Count, "Records per chain: 1 to 500, default 25."),
            Param::optional("offset", Kind::Count, "How many of the newest to skip."),
        ],
        run: |call| Box::pin(history(call)),
    },
    Tool {
        name: "sovr_policy_status",
        description: "The owner's caps, what is spent and left in the last 24 hours, and the \
            approvals that wait. Only the owner can change them.",
        effect: Effect::Reads,
        params: &[ALL],
        run: |call| Box::pin(policy_status(call)),
    },
];

async fn balance(Call { agent, mut args, .. }: Call) -> Reply {
    let chain: String = args.take("chain")?;
    reply(agent.session().await?.balance(&chain).await?)
}

async fn send(Call { agent, mut args, client }: Call) -> Reply {
    let request = PaymentRequest {
        chain: args.take("chain")?,
        to: args.take("to")?,
        amount: args.take("amount")?,
        memo: args.take("memo")?,
        idempotency_key: args.take("idempotencyKey")?,
        approval_id: None,
    };
    let pay = |session: Arc<Session>, approval_id| {
        let request = PaymentRequest { approval_id, ..request.clone() };
        async move { session.pay(request).await }
    };
    client.with_approval(&agent, args.take("approvalId")?, pay).await
}

async fn history(Call { agent, mut args, .. }: Call) -> Reply {
    let (chain, limit): (Option<String>, _) = (args.take("chain")?, args.take("limit")?);
    let offset = args.take::<Option<usize>>("offset")?.unwrap_or(0);
    let history = agent.session().await?.history(chain.as_deref(), limit, offset).await?;
    let more = "Repeat this call for this chain alone, with offset past what you have.";
    if limit.is_some() { reply(history) } else { reply(shorten(history, more)?) }
}

async fn policy_status(Call { agent, mut args, .. }: Call) -> Reply {
    let all = args.take("all")?;
    report(agent.session().await?.policy_status().await?, all)
}
