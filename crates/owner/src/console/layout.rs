//! The frame around every page. Whatever `html!` is given stays text.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use sovr_core::{Code, Error, Result};
use sovr_home::ScopeDir;

pub(super) type PageResult = Result<Response, ErrorPage>;

#[derive(derive_more::From)]
pub(super) struct ErrorPage(Error);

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

pub(super) fn error_note(error: &Error) -> Markup {
    html! { p.alert { (error.message) " " span.muted { (error.hint) } } }
}

/// The form that opens a locked keystore, or the error if it is another.
pub(super) fn locked(dir: &ScopeDir, back: &str, error: &Error) -> Markup {
    if !matches!(error.code, Code::Locked | Code::NotConfigured) {
        return error_note(error);
    }
    html! {
        form.unlock method="post" action="/do/unlock" {
            input type="hidden" name="agent" value=(dir.selector());
            input type="hidden" name="back" value=(back);
            label {
                "To see this, give the " @if dir.is_home() { "vault's" } @else { "identity's" } " passphrase"
                input type="password" name="passphrase" autocomplete="off" required;
            }
            button.plain { "Show" }
        }
    }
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

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let status = match self.0.code {
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Unavailable | Code::Corrupt => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::CONFLICT,
        };
        let body = html! {
            section.card.narrow { h1 { "That did not work" } (error_note(&self.0)) p { a href="/" { "Back" } } }
        };
        bare(status, "Error", &body)
    }
}
