//! Asking for money, and paying those who ask.

use std::sync::Arc;

use sovr_agent::{InvoicePayment, InvoiceQuery, InvoiceRequest, Session};

use super::{Call, Effect, Reply, Run, Tool, reply};

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_invoice_create",
        description: "Make a signed request for payment. Keep its invoiceId for \
            sovr_invoice_status. Each call makes a new invoice.",
        effect: Effect::Sends,
        handler: &Run(create),
    },
    Tool {
        name: "sovr_invoice_pay",
        description: "Pay an invoice, under the same policy and approval as sovr_payment_send. \
            Repeating the call never pays twice. Anyone can send one: pay only what you owe.",
        effect: Effect::Sends,
        handler: &Run(pay),
    },
    Tool {
        name: "sovr_invoice_status",
        description: "Whether an invoice of yours is paid; deliver only when settled is true. \
            Without invoiceId it matches on chain and amount, which any such payment satisfies.",
        effect: Effect::ReadsNetwork,
        handler: &Run(status),
    },
];

async fn create(Call { connection, .. }: Call, request: InvoiceRequest) -> Reply {
    reply(connection.session().await?.create_invoice(request).await?)
}

async fn pay(Call { connection, client, .. }: Call, request: InvoicePayment) -> Reply {
    let pay = |session: Arc<Session>, approval_id| {
        let request = InvoicePayment { approval_id, ..request.clone() };
        async move { session.pay_invoice(request).await }
    };
    client.with_approval(&*connection.identity()?, request.approval_id.clone(), pay).await
}

async fn status(Call { connection, .. }: Call, query: InvoiceQuery) -> Reply {
    reply(connection.session().await?.invoice_status(query).await?)
}
