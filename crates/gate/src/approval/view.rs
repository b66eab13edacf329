//! The facts that the owner reads before answering.

use serde::Serialize;
use sovr_core::text::printable;
use sovr_core::{Amount, Asset, Id, Result, Scope};

use super::{Approval, Status, Subject};
use crate::{Commit, Sealed, SecretUse, Transfer};

/// The longest request or command that the vault takes, so that none is ever shown in part.
pub(super) const MAX_ACTION_CHARS: usize = 16 << 10;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalView {
    pub id: Id,
    pub status: Status,
    pub expires_at: i64,
    /// Empty while it is sealed.
    #[serde(skip)]
    pub fingerprint: String,
    /// The identity's name, or a keypair agent's id.
    #[serde(skip)]
    pub agent: String,
    /// With this it is only an outline. See [`Self::unseal`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sealed: Option<SealedPart>,
    #[serde(flatten)]
    pub subject: SubjectView,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum SubjectView {
    Payment(Box<PaymentView>),
    Secret { secret: Box<SecretUse> },
}

/// Amounts are in whole units. The budget and the payee are as of now, not as of the request.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PaymentView {
    pub identity: Scope,
    pub chain: Asset,
    pub network: String,
    pub mainnet: bool,
    pub to: String,
    pub new_payee: bool,
    pub amount: String,
    pub fee: String,
    pub fee_ceiling: String,
    pub spent_today: String,
    /// Before this payment; `None` without a daily cap.
    pub left_today: Option<String>,
    pub memo: Option<String>,
    pub invoice: Option<InvoiceView>,
    /// The method and URL that it pays for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purchase: Option<String>,
}

/// What a view lacks. In JSON it is `true`.
#[derive(Debug, Clone)]
pub struct SealedPart {
    pub(super) sealed: Sealed,
    pub(super) for_owner: Option<String>,
    /// Held back until the view is whole, so that nothing is approved unseen.
    pub(super) fingerprint: String,
}

/// The invoice that a payment settles. Its signature was checked before the owner was asked.
#[derive(Debug, Serialize)]
pub struct InvoiceView {
    pub id: String,
    pub issuer: String,
}

impl Commit<'_> {
    pub fn view_approval(&mut self, approval: &Approval) -> Result<ApprovalView> {
        let subject = match &approval.subject {
            Subject::Payment { transfer, fee, fee_ceiling } => {
                SubjectView::Payment(Box::new(self.view_payment(transfer, *fee, *fee_ceiling)?))
            }
            Subject::Secret { secret } => SubjectView::Secret { secret: secret.clone().into() },
        };
        let agent = match &subject {
            SubjectView::Secret { secret } if self.dir().is_home() => secret.who.clone(),
            _ => self.dir().profile().map_or_else(|_| approval.scope.to_string(), |it| it.name),
        };
        let view = ApprovalView {
            agent,
            id: approval.id,
            status: approval.status,
            expires_at: approval.expires_at(),
            fingerprint: approval.fingerprint()?,
            sealed: None,
            subject,
        };
        Ok(view.outlining(approval))
    }

    fn view_payment(
        &mut self,
        transfer: &Transfer,
        fee: Amount,
        fee_ceiling: Amount,
    ) -> Result<PaymentView> {
        let (identity, now) = (self.dir().scope().clone(), self.now);
        let chain = transfer.network.asset;
        let daily_max = self.policy()?.caps(chain).daily_max;
        let ledger = self.ledger()?;
        let spent = ledger.usage(&transfer.network, now).amounts;
        Ok(PaymentView {
            identity,
            chain,
            network: transfer.network.name.clone(),
            mainnet: transfer.network.mainnet,
            to: transfer.to.clone(),
            new_payee: !ledger.has_paid(&transfer.network, &transfer.to)?,
            amount: chain.unit.format(transfer.amount),
            fee: chain.fee_unit.format(fee),
            fee_ceiling: chain.fee_unit.format(fee_ceiling),
            spent_today: chain.unit.format(spent),
            left_today: daily_max.map(|cap| chain.unit.format(cap.minus(spent))),
            memo: transfer.memo.clone(),
            purchase: (transfer.purchase.as_ref())
                .map(|it| printable(&format!("{} {}", it.method, it.url), MAX_ACTION_CHARS)),
            invoice: transfer.invoice().map(|(issuer, id)| InvoiceView {
                id: printable(id, 64),
                issuer: printable(issuer, 64),
            }),
        })
    }

    /// What waits for the owner, oldest first.
    pub fn pending_approvals(&mut self) -> Result<Vec<ApprovalView>> {
        let approvals = self.approvals()?;
        let pending = approvals.iter().filter(|approval| approval.status == Status::Pending);
        pending.map(|approval| self.view_approval(approval)).collect()
    }
}

impl SubjectView {
    /// One line.
    pub fn summary(&self) -> String {
        match self {
            Self::Payment(payment) => {
                let PaymentView { amount, chain, to, .. } = &**payment;
                format!("{amount} {} to {}", chain.unit.ticker, printable(to, 256))
            }
            Self::Secret { secret } => format!("a use of {}", printable(&secret.label, 255)),
        }
    }
}
