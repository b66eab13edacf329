//! From a tool's arguments to the gate's send path.

use std::sync::Arc;

use sovr_core::{Asset, Code, Result};
use sovr_gate::approval::Gated;
use sovr_gate::audit::Event;
use sovr_gate::ledger::Receipt;
use sovr_gate::{Order, Rail, Transfer};
use sovr_wallet::Name;

use crate::approval::retry_once_answered;
use crate::arguments::{APPROVAL_ID, CHAIN, Format, NETWORK};
use crate::{Session, arguments};

arguments! {
    #[derive(Debug, Clone)]
    pub struct PaymentRequest {
        chain: String as CHAIN = "The chain to pay on.",
        to: String = "An address or payment URI, or on scrt a .sovr name.",
        amount: String as Format::Amount = "Whole units, such as \"0.01\". Fee is extra.",
        network: Option<String> = NETWORK,
        memo: Option<String> = "What it is for, in at most 256 bytes. On scrt it is public.",
        idempotency_key("idempotencyKey"): Option<String> = "Your own name for this payment. \
            Repeat it to retry safely; use a new one to pay the same again on purpose.",
        approval_id("approvalId"): Option<String> = APPROVAL_ID,
    }
}

impl Session {
    pub async fn pay(&self, request: PaymentRequest) -> Result<Gated<Receipt>> {
        let sent = async {
            let (rail, order) = self.order(request)?;
            if Name::is_meant(&order.transfer.to) {
                return self.pay_name(rail, order).await;
            }
            self.send(rail, order).await
        };
        self.logging_refusal(sent.await).await
    }

    fn order(&self, request: PaymentRequest) -> Result<(Arc<dyn Rail>, Order)> {
        let chain: Asset = request.chain.parse()?;
        let amount = chain.unit.parse_positive(&request.amount)?;
        let (to, network) = (request.to.trim(), request.network.as_deref());
        let (wallet, to, _) = match Name::is_meant(to) {
            true => (self.wallets.get(chain, network)?, to.to_owned(), None),
            false => self.wallets.recipient(chain, network, to, Some(amount))?,
        };
        let plain = Transfer::plain(wallet.network().clone(), to, amount);
        let transfer = Transfer { memo: given(request.memo), ..plain };
        let approval_id = given(request.approval_id).map(|id| id.parse()).transpose()?;
        Ok((wallet, Order::new(transfer, given(request.idempotency_key), approval_id)))
    }

    pub(crate) async fn send(&self, rail: Arc<dyn Rail>, order: Order) -> Result<Gated<Receipt>> {
        let send = || self.gate.send(rail.clone(), &self.spending, order.clone());
        retry_once_answered(send().await?, &self.gate, order.approval_id, send()).await
    }

    /// The gate logs its own denials, together with their count.
    pub(crate) async fn logging_refusal(
        &self,
        sent: Result<Gated<Receipt>>,
    ) -> Result<Gated<Receipt>> {
        if let Some(refusal) = sent.as_ref().err().filter(|error| error.code != Code::PolicyDenied)
            && let Err(error) =
                self.gate.audit(Event::new("payment.refused").because(refusal)).await
        {
            tracing::warn!("{error}");
        }
        sent
    }
}

/// Models fill optional arguments with empty strings.
pub(crate) fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}
