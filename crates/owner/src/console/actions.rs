//! What the buttons do.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Form, Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;
use sovr_core::{Code, Error, Result};
use sovr_home::{ScopeDir, blocking};
use sovr_keys::Passphrase;

use super::Shared;
use super::guard::not_logged_in;
use super::layout::{PageResult, notice};
use super::logins::Login;
use crate::approvals::{self, Route};
use crate::{freeze, logins, owner_key};

const REASON: &str = "from the console";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Action {
    Approve,
    /// Also withdraws an approval.
    Deny,
    Freeze,
    FreezeAll,
    Unfreeze,
    Unlock,
    Logout,
    EndLogin,
    EndLogins,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    token: String,
    /// An address, or `@home`.
    agent: String,
    id: String,
    /// The fingerprint of the request that the owner read.
    shown: String,
    passphrase: Option<Passphrase>,
    /// The identity whose page to return to.
    back: String,
}

pub(super) async fn act(
    State(shared): State<Arc<Shared>>,
    Extension(login): Extension<Arc<Login>>,
    Path(action): Path<Action>,
    Form(fields): Form<Fields>,
) -> PageResult {
    // It may have ended while the form was on its way.
    if !login.record.is_valid() {
        return Ok(not_logged_in());
    }
    if !login.has_token(&fields.token) {
        let advice = "Nothing was done. Allow JavaScript, and log in again with a new link.";
        return Ok(notice(StatusCode::FORBIDDEN, "This form is not from your login", advice));
    }
    let back = match shared.reader.find(&fields.back) {
        _ if matches!(action, Action::EndLogin) => "/logins".to_owned(),
        Ok(dir) if !dir.is_home() => format!("/agents/{}", dir.scope()),
        _ => "/".to_owned(),
    };
    blocking(move || carry_out(&shared, &login, &action, fields)).await?;
    Ok(Redirect::to(&back).into_response())
}

fn carry_out(shared: &Shared, login: &Login, action: &Action, fields: Fields) -> Result<()> {
    let (reader, home) = (&shared.reader, &shared.reader.home);
    let dir = || reader.find(&fields.agent);
    let stop = |dir: &ScopeDir| {
        let stopped = freeze::freeze(dir, REASON);
        let state =
            if stopped.frozen { "is frozen, but a later step failed" } else { "is NOT frozen" };
        let Some(error) = stopped.error else { return Ok(()) };
        Err(Error { message: format!("{} {state}: {}", dir.label(), error.message), ..error })
    };
    match action {
        Action::Approve => {
            let id = fields.id.parse()?;
            approvals::approve(home, id, &fields.shown, &login.authority, Route::Console).map(drop)
        }
        Action::Deny => approvals::deny(home, fields.id.parse()?, Route::Console).map(drop),
        Action::Freeze => stop(&dir()?),
        // Collected first, so that a failure does not keep the rest from being frozen.
        Action::FreezeAll => {
            Vec::from_iter(owner_key::folders(home)?.iter().map(stop)).into_iter().collect()
        }
        Action::Unfreeze => freeze::unfreeze(&dir()?, &login.authority).map(drop),
        Action::Unlock => reader.unlock(&dir()?, fields.passphrase.unwrap_or(String::new().into())),
        Action::Logout => logins::end(home, login.record.id),
        Action::EndLogin => match logins::end(home, fields.id.parse()?) {
            Err(error) if error.code == Code::NotFound => Ok(()),
            ended => ended,
        },
        Action::EndLogins => logins::end_all(home).map(drop),
    }
}
