//! The frame around every page. Whatever `html!` is given stays text.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use sovr_core::{Code, Error, Result};
use sovr_home::blocking;

pub(super) type Shown = Result<Response, Refused>;

pub(super) struct Refused(Error);

/// Renders off the async threads, since pages read files.
pub(super) async fn rendered(render: impl FnOnce() -> Result<Markup> + Send + 'static) -> Shown {
    Ok(Html(blocking(render).await?.into_string()).into_response())
}

/// As [`rendered`], for a part of a page, where an error takes the part's place.
pub(super) async fn part(render: impl FnOnce() -> Result<Markup> + Send + 'static) -> Shown {
    rendered(|| Ok(render().unwrap_or_else(|error| trouble(&error)))).await
}

pub(super) fn page(title: &str, body: &Markup) -> Markup {
    let corner =
        html! { nav { a href="/logins" { "Logins" } (button("logout", &[], "quiet", "Log out")) } };
    document(title, &corner, body)
}

/// A page for someone who may not be logged in.
pub(super) fn bare(status: StatusCode, title: &str, body: &Markup) -> Response {
    (status, Html(document(title, &html! {}, body).into_string())).into_response()
}

pub(super) fn notice(status: StatusCode, title: &str, advice: &str) -> Response {
    bare(status, title, &html! { section.card.narrow { h1 { (title) } p { (advice) } } })
}

pub(super) fn trouble(error: &Error) -> Markup {
    html! { p.alert { (error.message) " " span.muted { (error.hint) } } }
}

/// The script fills in the token, and enables the button once it has stayed in its place.
/// Until the script has loaded, `type` keeps a tap from sending the form.
pub(super) fn button(action: &str, fields: &[(&str, &str)], style: &str, label: &str) -> Markup {
    html! {
        form method="post" action={ "/do/" (action) } {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button class=(style) type="button" aria-disabled="true" { (label) }
        }
    }
}

/// A button that only leads to another page.
pub(super) fn button_to(path: &str, label: &str) -> Markup {
    html! { form action=(path) { button.plain type="button" aria-disabled="true" { (label) } } }
}

/// A place that the script fills from `source`, so that the page does not wait for it.
pub(super) fn later(source: &str) -> Markup {
    html! { div data-part=(source) { p.muted { "Loading…" } } }
}

fn document(title: &str, corner: &Markup, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · sovr" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                // All are named here, so that they load side by side.
                @for name in ["parts", "buttons", "requests", "console"] {
                    script type="module" src={ "/" (name) ".js" } {}
                }
            }
            body {
                header { a.brand href="/" { img src="/icon.svg" alt=""; "sovr" } (corner) }
                p #offline .alert role="alert" hidden { "The console does not answer. This page may be out of date." }
                noscript { p.alert { "The console needs JavaScript." } }
                main { (body) }
            }
        }
    }
}

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = match self.0.code {
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Unavailable | Code::Corrupt => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        let body = html! {
            section.card.narrow { h1 { "That did not work" } (trouble(&self.0)) p { a href="/" { "Back" } } }
        };
        bare(status, "Error", &body)
    }
}
