//! Getting the owner's answer to a request, whether it is a payment, a purchase or a use of a secret.

use std::time::Duration;

use sovr_core::{Id, Result};
use sovr_gate::Gate;
use sovr_gate::approval::{Answer, Answered, Form, Gated, Pending, Status};
use sovr_home::hooks;
use tokio::time::{sleep, timeout};

const OWNER_WAIT: Duration = Duration::from_secs(25);
const OWNER_POLL: Duration = Duration::from_millis(100);

/// Like `?` for a [`Gated`] step: if it needs the owner, the function returns that.
macro_rules! try_gated {
    ($step:expr) => {
        match $step {
            Gated::Done(done) => done,
            Gated::NeedsApproval(pending) => return Ok(Gated::NeedsApproval(pending)),
        }
    };
}
pub(crate) use try_gated;

/// The one way in which a server has a part in approving: it shows a form in its client, and passes
/// the answer on. Both steps do nothing unless the policy allows forms.
pub struct ApprovalForms(pub(crate) Gate);

impl ApprovalForms {
    /// Only the gate makes a [`Pending`], for the call that asked, and a request gets one form.
    pub async fn open(self, pending: Pending) -> Result<Option<Form>> {
        self.0.commit_async(move |commit| commit.open_form(&pending)).await
    }

    /// `state` is the random token of one form, so this answers no other request.
    pub async fn answer(self, state: String, answer: Answer) -> Result<Answered> {
        self.0.commit_async(move |commit| commit.answer_form(&state, answer)).await
    }

    /// Whether a console runs, and the owner is meant to decide there and not in a form.
    pub fn leads_to_console(&self, is_jailed: bool) -> bool {
        let home = self.0.dir().home();
        (is_jailed || matches!(home.owner(), Ok(Some(_)))) && home.console_address().is_some()
    }

    /// Ends once the request no longer waits, whatever became of it.
    pub async fn decided(self, pending: &Pending) -> Result<()> {
        decided(&self.0, pending.id()).await
    }
}

/// How long a call waits for an owner who has been shown nothing in its client.
pub fn owner_wait() -> Duration {
    let shortened = hooks::setting("SOVR_TEST_OWNER_WAIT_MS").and_then(|ms| ms.parse().ok());
    shortened.map_or(OWNER_WAIT, Duration::from_millis)
}

/// If a call names an approval that is still pending, this gives the owner a little time to answer
/// it, and then runs `retry`. Any other outcome is passed on.
pub(crate) async fn retry_once_answered<T>(
    outcome: Gated<T>,
    gate: &Gate,
    named: Option<Id>,
    retry: impl Future<Output = Result<Gated<T>>>,
) -> Result<Gated<T>> {
    let (Gated::NeedsApproval(_), Some(id)) = (&outcome, named) else { return Ok(outcome) };
    hooks::point("approval.waiting")?;
    let Ok(waited) = timeout(owner_wait(), decided(gate, id)).await else { return Ok(outcome) };
    waited?;
    retry.await
}

async fn decided(gate: &Gate, id: Id) -> Result<()> {
    loop {
        sleep(OWNER_POLL).await;
        let approval = gate.commit_async(move |commit| commit.approval(id)).await?;
        if approval.is_none_or(|approval| approval.status != Status::Pending) {
            return Ok(());
        }
    }
}
