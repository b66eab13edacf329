//! From a tool's arguments to the gate's send path.

use std::sync::Arc;
use std::time::Duration;

use sovr_core::{Chain, Code, Id, Result};
use sovr_gate::approval::{Answer, Answered, Form, Pending, Status};
use sovr_gate::audit::Event;
use sovr_gate::{Gate, Order, Rail, Sent, Transfer};
use sovr_home::hooks;
use sovr_wallet::Name;
use tokio::time::{Instant, sleep};

use crate::Session;

const OWNER_WAIT: Duration = Duration::from_secs(25);
const OWNER_POLL: Duration = Duration::from_millis(100);

/// A payment as the model wrote it.
#[derive(Debug, Clone)]
pub struct PaymentRequest {
    pub chain: String,
    pub to: String,
    pub amount: String,
    pub memo: Option<String>,
    pub idempotency_key: Option<String>,
    pub approval_id: Option<String>,
}

impl Session {
    pub async fn pay(&self, request: PaymentRequest) -> Result<Sent> {
        let sent = async {
            let (rail, order) = self.order(request)?;
            if Name::is_meant(&order.transfer.to) {
                return self.pay_name(rail, order).await;
            }
            self.send(rail, order).await
        };
        self.logging_refusal(sent.await).await
    }

    pub async fn open_form(&self, pending: Pending) -> Result<Option<Form>> {
        self.gate.commit_async(move |commit| commit.open_form(&pending)).await
    }

    pub async fn answer_form(&self, state: &str, answer: Answer) -> Result<Answered> {
        let state = state.to_owned();
        self.gate.commit_async(move |commit| commit.answer_form(&state, answer)).await
    }

    fn order(&self, request: PaymentRequest) -> Result<(Arc<dyn Rail>, Order)> {
        let chain: Chain = request.chain.parse()?;
        let amount = chain.unit().parse_positive(&request.amount)?;
        let rail: Arc<dyn Rail> = self.wallets.get(chain)?;
        let to = request.to.trim();
        let transfer = Transfer {
            network: rail.network().clone(),
            to: match Name::is_meant(to) {
                true => to.to_owned(),
                false => self.wallets.recipient_in(chain, to, Some(amount))?.0,
            },
            amount,
            memo: given(request.memo),
            reference: None,
            purchase: None,
        };
        let approval_id = given(request.approval_id).map(|id| id.parse()).transpose()?;
        Ok((rail, Order::new(transfer, given(request.idempotency_key), approval_id)))
    }

    /// A call that names a pending approval gives the owner a little time to answer it.
    pub(crate) async fn send(&self, rail: Arc<dyn Rail>, order: Order) -> Result<Sent> {
        let sent = self.gate.send(rail.clone(), &self.keys, order.clone()).await?;
        match (&sent, order.approval_id) {
            (Sent::NeedsApproval(_), Some(id)) if owner_answers(&self.gate, id).await? => {
                self.gate.send(rail, &self.keys, order).await
            }
            _ => Ok(sent),
        }
    }

    /// The gate logs its own denials, together with their count.
    pub(crate) async fn logging_refusal(&self, sent: Result<Sent>) -> Result<Sent> {
        if let Some(refusal) = sent.as_ref().err().filter(|error| error.code != Code::PolicyDenied)
            && let Err(error) =
                self.gate.audit(Event::new("payment.refused").because(refusal)).await
        {
            tracing::warn!("{error}");
        }
        sent
    }
}

/// Whether the owner settles an approval within a short wait.
pub(crate) async fn owner_answers(gate: &Gate, id: Id) -> Result<bool> {
    let shortened = hooks::setting("SOVR_TEST_OWNER_WAIT_MS").and_then(|ms| ms.parse().ok());
    let deadline = Instant::now() + shortened.map_or(OWNER_WAIT, Duration::from_millis);
    while Instant::now() < deadline {
        sleep(OWNER_POLL).await;
        let approval = gate.commit_async(move |commit| commit.approval(id)).await?;
        if approval.is_none_or(|approval| approval.status != Status::Pending) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Models fill optional arguments with empty strings.
pub(crate) fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}
