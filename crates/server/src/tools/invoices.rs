//! Asking for money, and paying those who ask.

use std::sync::Arc;

use sovr_agent::{InvoicePayment, InvoiceQuery, InvoiceRequest, Session};

use super::wallet::CHAIN;
use super::{Call, Effect, Reply, Tool, reply};
use crate::approval::APPROVAL_ID;
use crate::args::{Kind, Param};

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_invoice_create",
        description: "Make a signed request for payment. Keep its invoiceId for \
            sovr_invoice_status. Each call makes a new invoice.",
        effect: Effect::Sends,
        params: &[
            Param::required("chain", CHAIN, "The chain to be paid on."),
            Param::required("amount", Kind::Amount, "Whole units, such as \"0.01\"."),
            Param::optional("memo", Kind::Text, "What it is for; only the payer sees it."),
            Param::optional("to", Kind::Text, "A contact to send it to."),
            Param::optional("expiresIn", Kind::Count, "Seconds; default 86400."),
            Param::optional(
                "idempotencyKey",
                Kind::Text,
                "Repeat it to retry without sending twice.",
            ),
        ],
        run: |call| Box::pin(create(call)),
    },
    Tool {
        name: "sovr_invoice_pay",
        description: "Pay an invoice, under the same policy and approval as sovr_payment_send. \
            Repeating the call never pays twice. Anyone can send one: pay only what you owe.",
        effect: Effect::Sends,
        params: &[
            Param::optional("invoiceId", Kind::Text, "Of an invoice in your inbox."),
            Param::optional("invoice", Kind::Text, "Or the whole signed string."),
            APPROVAL_ID,
        ],
        run: |call| Box::pin(pay(call)),
    },
    Tool {
        name: "sovr_invoice_status",
        description: "Whether an invoice of yours is paid; deliver only when settled is true. \
            Without invoiceId it matches on chain and amount, which any such payment satisfies.",
        effect: Effect::ReadsNetwork,
        params: &[
            Param::optional("invoiceId", Kind::Text, "From sovr_invoice_create."),
            Param::optional("chain", CHAIN, "Without invoiceId."),
            Param::optional("amount", Kind::Amount, "Without invoiceId: the exact amount."),
            Param::optional("memo", Kind::Text, "Counts only on a chain with memos."),
            Param::optional("from", Kind::Text, "The payer's address on the chain."),
            Param::optional("since", Kind::Count, "Only from this time, in ms."),
            Param::optional("minConfirmations", Kind::Count, "Default 1."),
        ],
        run: |call| Box::pin(status(call)),
    },
];

async fn create(Call { agent, mut args, .. }: Call) -> Reply {
    let request = InvoiceRequest {
        chain: args.take("chain")?,
        amount: args.take("amount")?,
        memo: args.take("memo")?,
        to: args.take("to")?,
        expires_in: args.take("expiresIn")?,
        idempotency_key: args.take("idempotencyKey")?,
    };
    reply(agent.session().await?.create_invoice(request).await?)
}

async fn pay(Call { agent, mut args, client }: Call) -> Reply {
    let request = InvoicePayment {
        invoice: args.take("invoice")?,
        invoice_id: args.take("invoiceId")?,
        approval_id: None,
    };
    let pay = |session: Arc<Session>, approval_id| {
        let request = InvoicePayment { approval_id, ..request.clone() };
        async move { session.pay_invoice(request).await }
    };
    client.with_approval(&agent, args.take("approvalId")?, pay).await
}

async fn status(Call { agent, mut args, .. }: Call) -> Reply {
    let query = InvoiceQuery {
        invoice_id: args.take("invoiceId")?,
        chain: args.take("chain")?,
        amount: args.take("amount")?,
        memo: args.take("memo")?,
        from: args.take("from")?,
        since: args.take("since")?,
        min_confirmations: args.take("minConfirmations")?,
    };
    reply(agent.session().await?.invoice_status(query).await?)
}
