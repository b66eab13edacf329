//! The one pipeline. Every action passes [`Commit::admit`], and only that makes a [`Permit`].

use std::convert::Infallible;
use std::ops::Deref;

use sovr_core::{Error, Result};
use sovr_home::Cancellation;

use crate::approval::{Approval, ApprovalRequest, Gated, Pending, Status};
use crate::audit::Event;
use crate::policy::Verdict;
use crate::{Commit, DenialKind, Principal};

impl Commit<'_> {
    /// Decides an action. By the time that it gives a permit, the audit log has the action, its
    /// share of a budget is reserved, and its approval is used up.
    pub fn admit<A: Action>(&mut self, who: &Principal, mut action: A) -> Result<Admitted<A>> {
        let (needs_owner, mut approval) = match self.screen(who, &mut action)? {
            Screened::Repeat(first) => return Ok(Admitted::Repeat(first)),
            Screened::Waiting(pending) => return Ok(Admitted::NeedsApproval(pending)),
            Screened::New { needs_owner, named } => (needs_owner, named.map(|named| *named)),
        };
        if needs_owner {
            let request = action.approval_request();
            let request = request.ok_or_else(|| Error::internal("this cannot be approved"))?;
            match self.consent(request, approval)? {
                Gated::Done(given) => approval = Some(given),
                Gated::NeedsApproval(pending) => return Ok(Admitted::NeedsApproval(pending)),
            }
        }
        approval.iter().try_for_each(|approval| self.use_up(approval))?;
        action.denials().map_or(Ok(()), |kind| self.clear_denials(kind))?;
        for event in action.events()? {
            self.audit(event.with("approvalId", approval.as_ref().map(|it| it.id.to_string())))?;
        }
        Ok(Admitted::Permitted(Permit(action.reserve(self, approval)?)))
    }

    /// The checks of [`Self::admit`]. They also run alone, before a node or a seller is asked.
    pub(crate) fn screen<A: Action>(
        &mut self,
        who: &Principal,
        action: &mut A,
    ) -> Result<Screened<A::First>> {
        who.ensure_not_frozen()?;
        if let Some(first) = action.first(self)? {
            return Ok(Screened::Repeat(first));
        }
        if action.is_cancellable() {
            Cancellation::ensure_wanted()?;
        }
        let verdict = action.judge(self)?;
        let needs_owner = verdict == Verdict::AskOwner;
        let request = action.approval_request();
        let named = request.map_or(Ok(None), |it| self.named_approval(&it, needs_owner))?;
        match (verdict, named) {
            (Verdict::Deny(denial), _) => {
                let counted = action.denials().filter(|_| denial.counts_towards_freeze);
                Err(self.deny(action.denial_event(), counted, denial.error)?)
            }
            (_, Some(named)) if needs_owner && named.status == Status::Pending => {
                Ok(Screened::Waiting(self.pending(&named)))
            }
            (_, named) => Ok(Screened::New { needs_owner, named: named.map(Box::new) }),
        }
    }
}

/// Something that an agent or the owner wants done. It supplies its own rules and records, and
/// [`Commit::admit`] calls these methods in the order in which they stand here.
pub trait Action {
    /// What its permit carries. Only the action's own module may be able to make one.
    type Permitted;
    /// What a repeated call gets in place of a permit.
    type First;

    /// The outcome of the call that this one repeats.
    fn first(&mut self, _commit: &mut Commit) -> Result<Option<Self::First>> {
        Ok(None)
    }

    /// False for the later steps of what is signed already, which go on without their caller.
    fn is_cancellable(&self) -> bool {
        true
    }

    fn judge(&mut self, commit: &mut Commit) -> Result<Verdict>;

    /// What an approval must be for, if the owner can be asked about this.
    fn approval_request(&self) -> Option<ApprovalRequest> {
        None
    }

    /// The count towards auto-freeze that a denial raises and a permit clears.
    fn denials(&self) -> Option<DenialKind> {
        None
    }

    /// What the audit log says of a denial, apart from the reason.
    fn denial_event(&self) -> Option<Event> {
        None
    }

    /// What the audit log says before the permit is given.
    fn events(&self) -> Result<Vec<Event>>;

    /// Writes down what the action takes from a budget or a rate limit.
    fn reserve(self, commit: &mut Commit, approval: Option<Approval>) -> Result<Self::Permitted>;
}

/// Proof that the gate has admitted one exact action. It cannot be made elsewhere, or copied.
#[must_use]
pub struct Permit<T>(T);

#[must_use]
pub enum Admitted<A: Action> {
    Permitted(Permit<A::Permitted>),
    Repeat(A::First),
    NeedsApproval(Pending),
}

/// An action that only a freeze or its call's cancellation stops.
pub struct Unconditional<T> {
    pub permitted: T,
    pub event: Option<Event>,
    pub is_cancellable: bool,
}

pub(crate) enum Screened<First> {
    Repeat(First),
    Waiting(Pending),
    New { needs_owner: bool, named: Option<Box<Approval>> },
}

impl<T> Permit<T> {
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> Permit<Vec<T>> {
    /// One permit for each part of what was admitted as a whole.
    pub fn split(self) -> Vec<Permit<T>> {
        self.0.into_iter().map(Permit).collect()
    }
}

impl<T> Deref for Permit<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<A: Action> Admitted<A> {
    /// For an action that is never a repeat, and never waits for the owner.
    pub fn permit(self) -> Result<Permit<A::Permitted>> {
        match self {
            Self::Permitted(permit) => Ok(permit),
            Self::NeedsApproval(pending) => Err(pending.required()),
            Self::Repeat(_) => Err(Error::internal("an unexpected repeat")),
        }
    }
}

impl<T> Action for Unconditional<T> {
    type Permitted = T;
    type First = Infallible;

    fn is_cancellable(&self) -> bool {
        self.is_cancellable
    }

    fn judge(&mut self, _: &mut Commit) -> Result<Verdict> {
        Ok(Verdict::Allow)
    }

    fn events(&self) -> Result<Vec<Event>> {
        Ok(Vec::from_iter(self.event.clone()))
    }

    fn reserve(self, _: &mut Commit, _: Option<Approval>) -> Result<T> {
        Ok(self.permitted)
    }
}

impl Verdict {
    /// A denial for which the agent is to blame.
    pub fn deny(error: Error) -> Self {
        Self::Deny(crate::policy::Denial { error, counts_towards_freeze: true })
    }
}
