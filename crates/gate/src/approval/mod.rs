//! Requests for the owner's approval. Every route (a client's form, its retry, the owner's
//! command) ends in the same record on disk, which permits one exact payment once.

mod form;
mod record;
mod view;

pub use form::{Answer, Answered, Form};
pub use record::{Approval, Status};
use sovr_core::{Amount, Code, Error, Id, Result};
pub use view::ApprovalView;

use crate::audit::Event;
use crate::denials::Door;
use crate::send::describe;
use crate::{Commit, Transfer};

const MAX_PENDING: usize = 20;

/// A payment that waits for the owner.
#[derive(Debug, Clone)]
pub struct Pending {
    pub id: Id,
    summary: String,
    expires_at: i64,
    home_flag: String,
}

/// What the records say of a payment that needs approval.
pub(crate) enum Consent {
    Given(Box<Approval>),
    Awaited(Pending),
}

impl Pending {
    /// The refusal for a call that ends with the owner still to answer.
    pub fn required(&self) -> Error {
        let Self { id, summary, .. } = self;
        let message = format!("Sending {summary} needs the owner's approval (id: {id}).");
        self.refusal(Code::ApprovalRequired, message)
    }

    /// The refusal for a form that was closed without an answer, perhaps without being shown.
    pub fn dismissed(&self) -> Error {
        let Self { id, summary, .. } = self;
        let message = format!("The form for sending {summary} was dismissed (id: {id}).");
        self.refusal(Code::ApprovalDeclined, message)
    }

    fn refusal(&self, code: Code, message: String) -> Error {
        let Self { id, home_flag, expires_at, .. } = self;
        let hint = format!(
            "Nothing was paid. Ask the owner to run `sovr-mcp-approve {home_flag} --id {id} \
             --approve` before {}. Then repeat this call with approvalId \"{id}\".",
            sovr_core::format_time(*expires_at)
        );
        Error::new(code, message, hint)
            .with("approvalId", id.to_string())
            .with("expiresAt", *expires_at)
    }
}

impl Commit<'_> {
    /// Records the owner's refusal, which is final and counts towards auto-freeze. An approval can
    /// be withdrawn this way until it is used. `route` says how the owner answered.
    pub fn deny_approval(&mut self, mut approval: Approval, route: &str) -> Result<()> {
        if approval.status == Status::Denied {
            return Ok(());
        }
        approval.ensure_open()?;
        approval.status = Status::Denied;
        // Saved first: a log that cannot be written must not keep an approval alive.
        self.save_approval(&approval)?;
        self.audit(approval.event("approval.denied").with("route", route))?;
        self.count_denial(Door::Spending)
    }

    /// Records the owner's consent. Only the owner's commands and an answered form call this.
    pub fn grant_approval(&mut self, mut approval: Approval, route: &str) -> Result<()> {
        self.ensure_not_frozen()?;
        approval.ensure_open()?;
        approval.status = Status::Approved;
        self.audit(approval.event("approval.granted").with("route", route))?;
        self.save_approval(&approval)
    }

    /// Ends every approval that is pending, or granted and unused.
    pub fn void_approvals(&mut self) -> Result<()> {
        for mut approval in self.approvals()?.into_iter().filter(Approval::is_open) {
            approval.status = Status::Void;
            self.save_approval(&approval)?;
        }
        Ok(())
    }

    /// The open record that a call names, if it is for this very transfer.
    pub(crate) fn named_approval(&mut self, id: Id, transfer: &Transfer) -> Result<Approval> {
        let approval = self.approval(id)?.ok_or_else(|| invalid(id, "does not exist"))?;
        if approval.transfer != *transfer {
            return Err(invalid(id, "is for another network, recipient, amount or memo"));
        }
        approval.ensure_open().map(|()| approval)
    }

    /// Finds the owner's consent to this transfer at this fee, or asks for it.
    pub(crate) fn consent(
        &mut self,
        transfer: &Transfer,
        fee: Amount,
        key: Option<&str>,
        named: Option<Approval>,
    ) -> Result<Consent> {
        let approval = match named {
            Some(approval) if fee > approval.fee_ceiling => {
                let fees = |amount| transfer.network.chain.fee_unit().label(amount);
                let (ceiling, fee) = (fees(approval.fee_ceiling), fees(fee));
                return Err(invalid(approval.id, &format!("covers a fee of {ceiling}, not {fee}")));
            }
            Some(approval) => approval,
            None => self.reuse_or_request(transfer, fee, key)?,
        };
        if approval.status == Status::Approved {
            return Ok(Consent::Given(Box::new(approval)));
        }
        Ok(Consent::Awaited(self.pending(&approval)))
    }

    pub(crate) fn pending(&self, approval: &Approval) -> Pending {
        let Transfer { network, to, amount, .. } = &approval.transfer;
        Pending {
            id: approval.id,
            summary: format!("{} to {to} on {network}", network.chain.unit().label(*amount)),
            expires_at: approval.expires_at(),
            home_flag: self.dir().home().flag(),
        }
    }

    fn reuse_or_request(
        &mut self,
        transfer: &Transfer,
        fee: Amount,
        key: Option<&str>,
    ) -> Result<Approval> {
        let mut open = self.approvals()?;
        let retried =
            |a: &&Approval| key.is_some() && a.key.as_deref() == key && a.transfer == *transfer;
        if let Some(refused) = open.iter().filter(retried).find(|a| a.status == Status::Denied) {
            refused.ensure_open()?;
        }
        // The ledger decides whether one was used: a crash may have kept that from its file.
        let ledger = self.ledger()?;
        open.retain(|approval| {
            approval.is_open() && !ledger.payments().any(|paid| paid.approval == Some(approval.id))
        });
        if let Some(same) = open.iter().find(|a| a.transfer == *transfer && fee <= a.fee_ceiling) {
            return Ok(same.clone());
        }
        if open.iter().filter(|approval| approval.status == Status::Pending).count() >= MAX_PENDING
        {
            return Err(Error::new(
                Code::RateLimited,
                format!("{MAX_PENDING} approvals already wait for the owner, which is the limit."),
                "Wait until the owner answers some (`sovr approvals`), or they expire.",
            ));
        }
        // Fees move while the owner thinks, so the approval covers twice the quote.
        let fee_ceiling = fee.plus(fee).min(self.policy()?.caps(transfer.network.chain).fee_max);
        let mut approval = Approval::new(self, transfer.clone(), fee, fee_ceiling)?;
        approval.key = key.map(str::to_owned);
        self.audit(approval.event("approval.requested"))?;
        self.save_approval(&approval)?;
        Ok(approval)
    }
}

impl Approval {
    fn event(&self, action: &'static str) -> Event {
        describe(action, &self.transfer).with("approvalId", self.id.to_string())
    }

    fn ensure_open(&self) -> Result<()> {
        let id = self.id;
        match self.status {
            Status::Pending | Status::Approved => Ok(()),
            Status::Denied => Err(Error::new(
                Code::ApprovalDeclined,
                format!("The owner refused approval {id}."),
                "That is final. Do not ask again for this payment.",
            )
            .with("approvalId", id.to_string())),
            Status::Used => Err(invalid(id, "has been used")),
            Status::Expired => Err(invalid(id, "has expired")),
            Status::Void => Err(invalid(id, "was voided")),
        }
    }
}

pub(crate) fn invalid(id: Id, why: &str) -> Error {
    Error::new(
        Code::ApprovalInvalid,
        format!("Approval {id} {why}."),
        "To ask the owner afresh, the agent repeats its call without approvalId.",
    )
    .with("approvalId", id.to_string())
}
