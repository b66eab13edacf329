//! Approval through a form that the MCP client shows.

use sha2::{Digest, Sha256};
use sovr_core::{Code, Error, Id, Result};

use super::record::FormState;
use super::{Pending, Status};
use crate::Commit;

pub struct Form {
    /// Must come back with the answer. It goes to the client alone: the model knows the approval's
    /// id, so that must not be enough to answer.
    pub state: String,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Approve,
    Refuse,
    /// Declined, cancelled or empty. Some clients do that without showing the form.
    Dismissed,
}

/// An answer that did not end the matter. A refusal comes as `APPROVAL_DECLINED` instead.
#[derive(Debug)]
pub enum Answered {
    /// Send again with this id. The whole gate runs again, and finds a payment already made.
    Approved(Id),
    /// The owner's command can still approve it.
    Dismissed(Pending),
}

impl Commit<'_> {
    /// `None` if the record has had its form, or the policy allows none.
    pub fn open_form(&mut self, pending: &Pending) -> Result<Option<Form>> {
        let (id, prompt) = (pending.id, self.policy()?.approval_prompt);
        let Some(mut approval) = self.approval(id)?.filter(|approval| {
            prompt && approval.status == Status::Pending && approval.form == FormState::Unsent
        }) else {
            return Ok(None);
        };
        let mut view = self.view_approval(&approval)?;
        view.unseal_for(pending).and_then(|()| view.ensure_whole())?;
        let message = view.form_text();
        let state = format!("{id}.{}", hex::encode(sovr_keys::random::<32>()?));
        approval.form = FormState::Sent(digest(&state));
        self.save_approval(&approval)?;
        Ok(Some(Form { state, message }))
    }

    /// A replayed answer changes nothing, and is told what became of the first.
    pub fn answer_form(&mut self, state: &str, answer: Answer) -> Result<Answered> {
        self.ensure_not_frozen()?;
        let id = state.split_once('.').and_then(|(id, _)| id.parse().ok());
        let approval = id.map(|id| self.approval(id)).transpose()?.flatten();
        let mut approval = approval.ok_or_else(unsolicited)?;
        let (id, presented) = (approval.id, digest(state));
        let is_first = match &approval.form {
            FormState::Sent(issued) if *issued == presented => true,
            FormState::Answered(issued) if *issued == presented => false,
            _ => return Err(unsolicited()),
        };

        if is_first && approval.is_open() {
            approval.form = FormState::Answered(presented);
            match answer {
                Answer::Approve if self.policy()?.approval_prompt => {
                    self.grant_approval(approval, "form")?;
                }
                Answer::Refuse => self.deny_approval(approval, "form")?,
                Answer::Approve | Answer::Dismissed => {
                    self.audit(approval.event("approval.dismissed"))?;
                    self.save_approval(&approval)?;
                }
            }
            approval = self.approval(id)?.ok_or_else(unsolicited)?;
        }
        match approval.status {
            Status::Pending => Ok(Answered::Dismissed(self.pending(&approval))),
            Status::Used => Ok(Answered::Approved(id)),
            _ => approval.ensure_open().map(|()| Answered::Approved(id)),
        }
    }
}

fn digest(state: &str) -> String {
    hex::encode(Sha256::digest(state))
}

fn unsolicited() -> Error {
    Error::new(
        Code::ApprovalInvalid,
        "This answer belongs to no form that this identity has sent.",
        "Repeat the call without requestState.",
    )
}
