//! Deciding payments and uses of secrets from outside the MCP client.

use serde::Serialize;
use sovr_core::{Code, Error, Id, Result};
use sovr_gate::approval::{Approval, ApprovalView, Status};
use sovr_gate::{Commit, Gate};
use sovr_home::{Authority, Home, ScopeDir};

/// How the owner answers, for the audit log.
#[derive(Clone, Copy)]
pub enum Route {
    Command,
    Console,
}

/// A request, with the text that a client's form would show.
#[derive(Serialize)]
pub struct Request {
    #[serde(flatten)]
    pub view: ApprovalView,
    pub text: String,
}

/// Every folder that can hold a request. A keypair agent's are the home's.
pub fn folders(home: &Home) -> Result<Vec<ScopeDir>> {
    let mut all = Vec::from_iter(home.identities()?.into_iter().map(ScopeDir::from));
    all.extend(crate::secrets::home_is_in_use(home).then(|| home.dir()));
    Ok(all)
}

/// What waits for the owner, oldest first.
pub fn pending(dir: &ScopeDir) -> Result<Vec<Request>> {
    let views = Gate::new(dir.clone()).commit(|commit| commit.pending_approvals())?;
    Ok(views.into_iter().map(Request::from).collect())
}

/// One request, for the owner to read. What cannot be shown cannot be approved.
pub fn show(home: &Home, id: Id) -> Result<Request> {
    decide(home, id, |commit, approval| commit.view_approval(&approval).map(Request::from))
}

/// Allows one payment or use, if it still has the fingerprint that was `shown`.
pub fn approve(
    home: &Home,
    id: Id,
    shown: &str,
    authority: &Authority,
    route: Route,
) -> Result<Request> {
    decide(home, id, |commit, mut approval| {
        let view = commit.view_approval(&approval)?;
        if shown.is_empty() {
            view.ensure_whole()?;
        }
        if approval.fingerprint()? != shown {
            let message = format!("Approval {id} has been changed since it was shown.");
            let hint = "Nothing was approved. Deny it.";
            return Err(Error::new(Code::ApprovalInvalid, message, hint));
        }
        authority.key(home)?.into_iter().try_for_each(|key| approval.sign(key))?;
        commit.grant_approval(approval, route.name())?;
        Ok(ApprovalView { status: Status::Approved, ..view }.into())
    })
}

/// Refuses one request, even if a damaged ledger keeps it from being shown.
pub fn deny(home: &Home, id: Id, route: Route) -> Result<Option<Request>> {
    decide(home, id, |commit, approval| {
        let view = commit.view_approval(&approval).ok();
        commit.deny_approval(approval, route.name())?;
        Ok(view.map(|view| ApprovalView { status: Status::Denied, ..view }.into()))
    })
}

impl Route {
    fn name(self) -> &'static str {
        match self {
            Self::Command => "cli",
            Self::Console => "console",
        }
    }
}

impl From<ApprovalView> for Request {
    fn from(view: ApprovalView) -> Self {
        let lack = if view.is_sealed() { "\n(The rest of this request is sealed.)" } else { "" };
        Self { text: format!("{view}{lack}"), view }
    }
}

/// Runs `act` under the lock of the identity that has this approval.
fn decide<T>(home: &Home, id: Id, act: impl Fn(&mut Commit, Approval) -> Result<T>) -> Result<T> {
    let mut unreadable = None;
    for dir in folders(home)? {
        let found = Gate::new(dir)
            .commit(|commit| Ok(commit.approval(id)?.map(|approval| act(commit, approval))));
        match found {
            Ok(Some(outcome)) => return outcome.map_err(for_the_owner),
            Ok(None) => {}
            Err(error) => unreadable = Some(error),
        }
    }
    Err(unreadable.unwrap_or_else(|| {
        let hint = "`sovr approvals` lists what waits. A request lapses after 15 minutes.";
        Error::not_found(format!("{} has no approval {id}.", home.root().display()), hint)
    }))
}

/// Replaces the gate's hints, which are written for the agent.
fn for_the_owner(error: Error) -> Error {
    let hint = match error.code {
        Code::ApprovalDeclined => "A denial is final. The agent can make a new request.",
        Code::Frozen => "After `sovr unfreeze`, the agent can make a new request.",
        _ => return error,
    };
    Error { hint: hint.to_owned(), ..error }
}
