//! The routes to the owner's approval, for every tool that can need one.
//!
//! | The client | Route |
//! |---|---|
//! | shows forms, before 2026-07-28 | a form inside the call |
//! | shows forms, from 2026-07-28 | the call returns the form, and is repeated with the answer |
//! | shows none | the record waits for the owner's command |
//! | is jailed, or under an owner key | a link to the console, where the call waits for a tap |
//!
//! Whoever holds an API key can play the client, so over HTTP a form needs a key that allows it.

mod link;

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::request::Parts;
use rmcp::RoleServer;
use rmcp::model::{
    ElicitRequest, ElicitRequestParams, ElicitationSchema, InputRequest, InputRequiredResult,
    InputResponses, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use serde_json::{Value, json};
use sovr_agent::secrets::Secrets;
use sovr_agent::{
    Agent, Answer, Answered, ApprovalForms, ClientUser, Form, Gated, Pending, Receipt, Session,
};
use sovr_core::{Error, Result};

use crate::http::Ends;
use crate::reply::{Reply, reply};

/// Under the minute after which desktop clients give up on a call.
const FORM_WAIT: Duration = Duration::from_secs(45);
/// The form's name among a retry's inputs.
const FORM_KEY: &str = "approval";
const CHECKBOX: &str = "approve";

/// The MCP client of one call, which may be able to show the owner a form.
pub(crate) struct Client {
    context: RequestContext<RoleServer>,
    request_state: Option<String>,
    responses: InputResponses,
    forms: Forms,
    pub(crate) called_at: Instant,
}

/// The forms that a connection can carry, and is trusted with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Forms {
    Any,
    /// Without a session, the answer to a request of ours would have no way back.
    ByRetry,
    Never,
    /// Any process in a jail can play the client.
    Jailed,
}

/// Whose approvals a request is recorded with. The session is fetched at each step: no keys are held while
/// a form is open, and a lock meanwhile must count.
#[derive(Clone, Copy)]
pub(crate) enum Asking<'a> {
    Identity(&'a Agent),
    Secrets(&'a Secrets),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    InCall,
    Retry,
    Record,
}

enum Asked {
    /// With the approval's id.
    Answered(String),
    /// The call returns this, and is repeated with the state.
    ByRetry(Box<ElicitRequest>, String),
}

impl Client {
    pub(crate) fn is_jailed(&self) -> bool {
        self.forms == Forms::Jailed
    }

    pub(crate) fn client_user(&self) -> ClientUser {
        if self.is_jailed() {
            return ClientUser::Jailed;
        }
        let ends = self.context.extensions.get::<Parts>().and_then(|head| head.extensions.get());
        ends.copied().map_or(ClientUser::Unknown, Ends::client_user)
    }

    /// What it calls itself, if this connection tells.
    pub(crate) fn name(&self) -> Option<String> {
        // Without a session, rmcp makes up a name for a request that has none.
        let info = match self.context.extensions.get::<Parts>() {
            Some(_) => self.context.meta.client_info(),
            None => self.context.client_info(),
        };
        info.map(|info| info.name)
    }

    pub(crate) fn new(
        context: RequestContext<RoleServer>,
        request_state: Option<String>,
        responses: Option<InputResponses>,
        forms: Forms,
    ) -> Self {
        let (responses, called_at) = (responses.unwrap_or_default(), Instant::now());
        Self { context, request_state, responses, forms, called_at }
    }

    /// [`Self::ask_if_needed`] for a payment.
    pub(crate) async fn with_approval<F: Future<Output = Result<Gated<Receipt>>>>(
        &self,
        agent: &Agent,
        named: Option<String>,
        attempt: impl Fn(Arc<Session>, Option<String>) -> F,
    ) -> Reply {
        let attempt = &attempt;
        let pay = |named| async move { attempt(agent.session().await?, named).await };
        self.ask_if_needed(Asking::Identity(agent), named, pay, reply).await
    }

    /// Runs `attempt`, which takes an approval's id. If that needs the owner, it asks by the best
    /// route that this client has and, on a yes, attempts again.
    pub(crate) async fn ask_if_needed<T, F: Future<Output = Result<Gated<T>>>>(
        &self,
        asking: Asking<'_>,
        named: Option<String>,
        attempt: impl Fn(Option<String>) -> F,
        reply: impl FnOnce(T) -> Reply,
    ) -> Reply {
        let (route, state) = (self.route(), self.request_state.as_deref());
        let linked = state.and_then(|state| state.strip_prefix(link::STATE_PREFIX));
        let approval = match (state, linked) {
            (_, Some(id)) => id.to_owned(),
            (Some(state), None) if route == Route::Retry => {
                let answer = read_answer(self.responses.get(FORM_KEY).unwrap_or(&Value::Null));
                asking.answer(state.to_owned(), answer).await?
            }
            // A call that names an approval waits for it, and then has no time for a form.
            _ if let Some(named) = named => named,
            _ => match attempt(None).await? {
                Gated::Done(result) => return reply(result),
                Gated::NeedsApproval(pending) => match self.ask(asking, route, &pending).await? {
                    Asked::Answered(approval) => approval,
                    Asked::ByRetry(request, state) => {
                        let inputs = [(FORM_KEY.to_owned(), InputRequest::Elicitation(*request))];
                        return Ok(
                            InputRequiredResult::new(Some(inputs.into()), Some(state)).into()
                        );
                    }
                },
            },
        };
        match attempt(Some(approval)).await? {
            Gated::Done(result) => reply(result),
            Gated::NeedsApproval(pending) => Err(pending.required()),
        }
    }

    async fn ask(&self, asking: Asking<'_>, route: Route, pending: &Pending) -> Result<Asked> {
        if route != Route::Record
            && let Some(Form { state, message }) =
                asking.forms().await?.open(pending.clone()).await?
        {
            let request = form_request(message)?;
            if route == Route::Retry {
                return Ok(Asked::ByRetry(request.into(), state));
            }
            let answer = self.show(request).await.ok_or_else(|| pending.required())?;
            return asking.answer(state, answer).await.map(Asked::Answered);
        }
        let is_local = matches!(self.forms, Forms::Any | Forms::Jailed);
        let forms = asking.forms().await.ok();
        let forms = forms.filter(|forms| is_local && forms.leads_to_console(self.is_jailed()));
        let (forms, id) = (forms.ok_or_else(|| pending.required())?, pending.id());
        let returns_link = self.opens_links() && self.answers_by_retry();
        // A link that is returned holds the call until the owner also answers the client, so a notice
        // gets its chance first.
        if (!returns_link || pending.was_announced()) && self.await_decision(forms, pending).await {
            return Ok(Asked::Answered(id.to_string()));
        }
        let request =
            returns_link.then(|| link::link_request(pending)).ok_or_else(|| pending.required())?;
        Ok(Asked::ByRetry(request.into(), format!("{}{id}", link::STATE_PREFIX)))
    }

    /// Ends when the client gives the call up, or goes away.
    pub(crate) async fn cancelled(&self) {
        self.context.ct.cancelled().await;
    }

    fn route(&self) -> Route {
        let elicitation = self.context.client_capabilities().and_then(|all| all.elicitation);
        // Before there were modes, the bare capability meant forms.
        if !elicitation.is_some_and(|modes| modes.form.is_some() || modes.url.is_none()) {
            return Route::Record;
        }
        match self.forms {
            Forms::Never | Forms::Jailed => Route::Record,
            _ if self.answers_by_retry() => Route::Retry,
            Forms::ByRetry => Route::Record,
            Forms::Any => Route::InCall,
        }
    }

    fn answers_by_retry(&self) -> bool {
        self.context.protocol_version().is_some_and(|revision| !revision.has_initialize())
    }

    /// `None` when the client fails, takes too long or cancels the call. The form is then
    /// withdrawn, and a late answer counts for nothing.
    async fn show(&self, form: ElicitRequest) -> Option<Answer> {
        let (request, options) =
            (ServerRequest::ElicitRequest(form), PeerRequestOptions::default());
        let mut shown = self.context.peer.send_cancellable_request(request, options).await.ok()?;
        let time_left = FORM_WAIT.saturating_sub(self.called_at.elapsed());
        tokio::select! {
            biased;
            () = self.context.ct.cancelled() => {}
            response = &mut shown.rx => return Some(read_answer(&json!(response.ok()?.ok()?))),
            () = tokio::time::sleep(form_wait().min(time_left)) => {}
        }
        if let Err(cause) = shown.cancel(Some("The call has ended.".to_owned())).await {
            tracing::debug!(%cause, "cannot withdraw a form");
        }
        None
    }
}

impl Asking<'_> {
    /// Gives the approval's id, unless the form was refused or dismissed.
    async fn answer(self, state: String, answer: Answer) -> Result<String> {
        match self.forms().await?.answer(state, answer).await? {
            Answered::Dismissed(pending) => Err(pending.dismissed()),
            Answered::Approved(id) => Ok(id.to_string()),
        }
    }

    async fn forms(self) -> Result<ApprovalForms> {
        match self {
            Self::Identity(agent) => Ok(agent.session().await?.forms()),
            Self::Secrets(secrets) => secrets.forms().await,
        }
    }
}

/// Without a default of false, Codex preselects true, and a stray Enter would pay.
fn form_request(message: String) -> Result<ElicitRequest> {
    let requested_schema = ElicitationSchema::builder()
        .required_bool_with(CHECKBOX, |checkbox| {
            checkbox.title("Approve").description("Full view: sovr approvals").with_default(false)
        })
        .build()
        .map_err(Error::internal)?;
    let form = ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema };
    Ok(ElicitRequest::new(form))
}

/// Some clients decline without showing the form, or accept it empty. Neither is the owner's answer.
fn read_answer(response: &Value) -> Answer {
    match (response["action"].as_str(), response["content"][CHECKBOX].as_bool()) {
        (Some("accept"), Some(true)) => Answer::Approve,
        (Some("accept"), Some(false)) => Answer::Refuse,
        _ => Answer::Dismissed,
    }
}

fn form_wait() -> Duration {
    let setting = cfg!(debug_assertions).then(|| std::env::var("SOVR_TEST_FORM_MS").ok());
    setting.flatten().and_then(|ms| ms.parse().ok()).map_or(FORM_WAIT, Duration::from_millis)
}
