//! Requests for the owner's approval. Every route (a client's form, its retry, the owner's
//! command) ends in the same record on disk, which permits one exact action once.

mod consent;
mod form;
mod record;
mod text;
mod unseal;
mod view;

pub use consent::ApprovalRequest;
pub use form::{Answer, Answered, Form};
pub use record::{Approval, FOLDER as APPROVALS_FOLDER, Status, Subject};
use sovr_core::text::quoted;
use sovr_core::{Code, Error, Id, Result};
pub use unseal::{Key, Unsealed};
pub use view::{ApprovalView, PaymentView, SealedPart, SubjectView};

use crate::audit::Event;
use crate::denials::DenialKind;
use crate::{Commit, Sealed};

/// What comes of an action that may need the owner.
#[must_use]
pub enum Gated<T> {
    Done(T),
    /// No lock is held. Get the owner's answer, then ask again with the approval's id.
    NeedsApproval(Pending),
}

impl<T> Gated<T> {
    pub fn try_map<U>(self, convert: impl FnOnce(T) -> Result<U>) -> Result<Gated<U>> {
        match self {
            Self::Done(done) => convert(done).map(Gated::Done),
            Self::NeedsApproval(pending) => Ok(Gated::NeedsApproval(pending)),
        }
    }
}

/// An action that waits for the owner.
#[derive(Debug, Clone)]
pub struct Pending {
    id: Id,
    summary: String,
    expires_at: i64,
    home_flag: String,
    link: String,
    was_announced: bool,
    /// As the call that asks has it, which lets that call's form show it without keys.
    sealed: Option<Sealed>,
}

impl Pending {
    pub fn id(&self) -> Id {
        self.id
    }

    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// Whether this call has just sent the owner a notice.
    pub fn was_announced(&self) -> bool {
        self.was_announced
    }

    /// To this request in the console. It approves nothing.
    pub fn link(&self) -> &str {
        &self.link
    }

    /// The refusal for a call that ends with the owner still to answer.
    pub fn required(&self) -> Error {
        let Self { id, summary, .. } = self;
        let message = format!("The owner's approval is needed for {summary} (id: {id}).");
        self.refusal(Code::ApprovalRequired, message)
    }

    /// As [`Self::required`], for a program that cannot name the approval.
    pub fn required_of_a_program(&self) -> Error {
        Error { hint: self.hint("send the same request again"), ..self.required() }
    }

    /// The refusal for a form that was closed without an answer, perhaps without being shown.
    pub fn dismissed(&self) -> Error {
        let Self { id, summary, .. } = self;
        let message = format!(
            "The form for {summary} was closed, perhaps unseen. The owner has not refused, and \
             the request is still open (id: {id})."
        );
        self.refusal(Code::ApprovalDeclined, message)
    }

    fn hint(&self, then: &str) -> String {
        let Self { id, home_flag, link, expires_at, .. } = self;
        format!(
            "Nothing was done. Ask the owner to decide at {link} (`sovr console {home_flag}` logs in \
             there), or to run `sovr-mcp-approve {home_flag} --id {id} --approve`, before {}. Then {then}.",
            sovr_core::format_time(*expires_at)
        )
    }

    fn refusal(&self, code: Code, message: String) -> Error {
        let Self { id, link, expires_at, .. } = self;
        Error::new(code, message, self.hint(&format!("repeat this call with approvalId \"{id}\"")))
            .with("approvalId", id.to_string())
            .with("approvalUrl", link.as_str())
            .with("expiresAt", *expires_at)
    }
}

impl Commit<'_> {
    /// Records the owner's refusal, which is final and counts towards auto-freeze. An approval can
    /// be withdrawn this way until it is used. That corrects the owner, not the agent, and so does
    /// not count. `route` says how the owner answered.
    pub fn deny_approval(&mut self, mut approval: Approval, route: &str) -> Result<()> {
        if approval.status == Status::Denied {
            return Ok(());
        }
        approval.status = self.true_status(&approval);
        approval.ensure_open()?;
        approval.withdrawn = approval.status == Status::Approved;
        (approval.status, approval.route) = (Status::Denied, Some(route.to_owned()));
        // Saved first: a log that cannot be written must not keep an approval alive.
        self.save_approval(&approval)?;
        let event = approval.event("approval.denied").with("route", route);
        self.audit(event.with("withdrawn", approval.withdrawn))?;
        match approval.subject {
            _ if approval.withdrawn => Ok(()),
            Subject::Payment { .. } => self.count_denial(DenialKind::Spending),
            Subject::Secret { .. } => self.count_denial(DenialKind::Secrets),
        }
    }

    /// Records the owner's consent. Only the owner's commands and an answered form call this.
    pub fn grant_approval(&mut self, mut approval: Approval, route: &str) -> Result<()> {
        self.ensure_not_frozen()?;
        approval.ensure_open()?;
        (approval.status, approval.route) = (Status::Approved, Some(route.to_owned()));
        self.audit(approval.event("approval.granted").with("route", route))?;
        self.save_approval(&approval)
    }

    /// Ends every approval that is pending, or granted and unused.
    pub fn void_approvals(&mut self) -> Result<()> {
        self.void_approvals_of(|_| true)
    }

    /// [`Self::void_approvals`] for some only.
    pub fn void_approvals_of(&mut self, chosen: impl Fn(&Approval) -> bool) -> Result<()> {
        let open = self.approvals()?.into_iter().filter(Approval::is_open);
        for mut approval in open.filter(chosen) {
            approval.status = Status::Void;
            self.save_approval(&approval)?;
        }
        Ok(())
    }

    pub(crate) fn pending(&self, approval: &Approval) -> Pending {
        let summary = match &approval.subject {
            Subject::Payment { transfer, .. } => format!("sending {}", transfer.summary()),
            Subject::Secret { secret } => format!("using the secret {}", quoted(&secret.label)),
        };
        Pending {
            id: approval.id,
            summary,
            expires_at: approval.expires_at(),
            home_flag: self.dir().home().flag(),
            was_announced: self.has_told_owner.get(),
            link: self.console_link(Some(approval.id)),
            sealed: approval.subject.sealed().cloned(),
        }
    }
}

impl Approval {
    fn event(&self, action: &'static str) -> Event {
        let event = match &self.subject {
            Subject::Payment { transfer, .. } => transfer.event(action),
            Subject::Secret { secret } => Event::new(action)
                .with("itemId", secret.item_id.as_str())
                .with("use", secret.action.as_str()),
        };
        event.with("approvalId", self.id.to_string())
    }

    fn ensure_open(&self) -> Result<()> {
        let id = self.id;
        match self.status {
            Status::Pending | Status::Approved => Ok(()),
            Status::Denied => Err(Error::new(
                Code::ApprovalDeclined,
                format!("The owner refused approval {id}."),
                "That is final. Do not ask again for this.",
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
