//! What the owner reads before answering, the same in a form and in a terminal.

use std::fmt;

use serde::Serialize;
use sovr_core::text::{printable, quoted_up_to};
use sovr_core::{Address, Amount, Chain, Id, Result};

use super::{Approval, Status, Subject};
use crate::send::MAX_MEMO_BYTES;
use crate::{Commit, Enclosed, SecretUse, Transfer};

/// The longest request or command that the vault takes, so that none is ever shown in part.
const MAX_ACTION_CHARS: usize = 16 << 10;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalView {
    pub id: Id,
    pub status: Status,
    pub expires_at: i64,
    #[serde(skip)]
    pub fingerprint: String,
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
    pub identity: Address,
    pub chain: Chain,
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
        Ok(ApprovalView {
            id: approval.id,
            status: approval.status,
            expires_at: approval.expires_at(),
            fingerprint: approval.fingerprint()?,
            subject,
        })
    }

    fn view_payment(
        &mut self,
        transfer: &Transfer,
        fee: Amount,
        fee_ceiling: Amount,
    ) -> Result<PaymentView> {
        let (identity, now) = (self.dir().address().clone(), self.now);
        let chain = transfer.network.chain;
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
            amount: chain.unit().format(transfer.amount),
            fee: chain.fee_unit().format(fee),
            fee_ceiling: chain.fee_unit().format(fee_ceiling),
            spent_today: chain.unit().format(spent),
            left_today: daily_max.map(|cap| chain.unit().format(cap.minus(spent))),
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
                format!("{amount} {} to {}", chain.unit().ticker, printable(to, 256))
            }
            Self::Secret { secret } => format!("a use of {}", printable(&secret.label, 255)),
        }
    }
}

impl fmt::Display for ApprovalView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SecretUse { who, label, field, action, purpose, enclosed, .. } = match &self.subject {
            SubjectView::Payment(payment) => return payment.fmt(f),
            SubjectView::Secret { secret } => &**secret,
        };
        writeln!(f, "Your agent wants to use a secret once.")?;
        writeln!(f, "Secret:  {}", printable(label, 255))?;
        if let Some(field) = field {
            writeln!(f, "Field:   {}", printable(field, 255))?;
        }
        writeln!(f, "Agent:   {}", printable(who, 64))?;
        write!(f, "For:     {}", printable(action, MAX_ACTION_CHARS))?;
        purpose.iter().try_for_each(|purpose| {
            write!(f, "\nPurpose, in the agent's words: {}", quoted_up_to(purpose, MAX_MEMO_BYTES))
        })?;
        enclosed.iter().try_for_each(|enclosed| enclosed.fmt(f))
    }
}

/// Lines that follow the server's own, each escaped and quoted.
impl fmt::Display for Enclosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { headers, body_start, body_bytes } = self;
        let quote = |text| quoted_up_to(text, MAX_ACTION_CHARS);
        for header in headers {
            write!(f, "\nHeader, in the agent's words: {}", quote(header))?;
        }
        let size = match body_start.len() {
            0 => return Ok(()),
            shown if shown < *body_bytes => format!("ONLY THE FIRST {shown} of {body_bytes}"),
            whole => whole.to_string(),
        };
        write!(f, "\nBody ({size} bytes), in the agent's words: {}", quote(body_start))
    }
}

/// Every line but the last is the server's own. The agent's memo is last, escaped and quoted.
impl fmt::Display for PaymentView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { chain, amount, fee, fee_ceiling, spent_today, .. } = self;
        let (coin, fee_coin) = (chain.unit().ticker, chain.fee_unit().ticker);
        let kind = if self.mainnet { "real money" } else { "test coins" };
        let payee = if self.new_payee { "NEW, never paid before" } else { "paid before" };
        let left = match &self.left_today {
            Some(left) => format!("{left} {coin} before this payment"),
            None => "no daily cap".to_owned(),
        };
        if let Some(InvoiceView { id, issuer }) = &self.invoice {
            writeln!(f, "Your agent wants to pay an invoice for {amount} {coin}.")?;
            writeln!(f, "Invoice:    {id}")?;
            writeln!(f, "Signed by:  {issuer}")?;
        } else if let Some(request) = &self.purchase {
            writeln!(f, "Your agent wants to pay {amount} {coin} for a request.")?;
            writeln!(f, "Request:    {request}")?;
        } else {
            writeln!(f, "Your agent wants to send {amount} {coin}.")?;
        }
        writeln!(f, "Network:    {chain} {} ({kind})", printable(&self.network, 64))?;
        writeln!(f, "Recipient:  {}", printable(&self.to, 256))?;
        writeln!(f, "Payee:      {payee}")?;
        writeln!(f, "Amount:     {amount} {coin}")?;
        writeln!(f, "Fee:        {fee} {fee_coin}, at most {fee_ceiling} {fee_coin}")?;
        writeln!(f, "Left today: {left} ({spent_today} {coin} spent in 24 hours)")?;
        write!(f, "From:       {}", self.identity)?;
        match &self.memo {
            Some(memo) => {
                write!(f, "\nMemo, in the agent's words: {}", quoted_up_to(memo, MAX_MEMO_BYTES))
            }
            None => Ok(()),
        }
    }
}
