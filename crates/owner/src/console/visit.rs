//! Makes routes of the functions that render pages.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, Query, State};
use axum::response::{Html, IntoResponse};
use axum::routing::{MethodRouter, get};
use maud::Markup;
use sovr_core::Result;
use sovr_home::blocking;

use super::Shared;
use super::layout::{PageResult, error_note};
use super::logins::Login;
use super::reader::HomeReader;

/// One request of a browser that is logged in.
pub(super) struct Visit<'a> {
    pub reader: &'a HomeReader,
    pub login: &'a Login,
    /// From the path, or else the query. Empty if neither names one. On a request's page, its id.
    pub agent: &'a str,
}

/// Renders off the async threads, since pages read files.
pub(super) fn page(
    render: impl Fn(Visit) -> Result<Markup> + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Shared>> {
    get(
        move |State(shared): State<Arc<Shared>>,
              Extension(login): Extension<Arc<Login>>,
              path: Option<Path<String>>,
              Query(mut query): Query<HashMap<String, String>>| async move {
            let agent = path.map(|path| path.0).or(query.remove("agent")).unwrap_or_default();
            let markup = blocking(move || {
                render(Visit { reader: &shared.reader, login: &login, agent: &agent })
            });
            PageResult::Ok(Html(markup.await?.into_string()).into_response())
        },
    )
}

/// Like [`page`], for a part of a page, where an error takes the part's place.
pub(super) fn part(render: fn(Visit) -> Result<Markup>) -> MethodRouter<Arc<Shared>> {
    page(move |visit| Ok(render(visit).unwrap_or_else(|error| error_note(&error))))
}
