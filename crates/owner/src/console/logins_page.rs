//! Who is logged in, to any console of this home.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use maud::html;

use super::Shared;
use super::layout::{self, Shown, button, rendered};
use super::logins::Login;
use super::widgets::time;
use crate::logins;

pub(super) async fn page(
    State(shared): State<Arc<Shared>>,
    Extension(own): Extension<Arc<Login>>,
) -> Shown {
    rendered(move || {
        let body = html! {
            div.title { h1 { "Logins" } (button("end-logins", &[], "danger", "End all")) }
            div.card {
                ul.rows {
                    @for login in logins::list(&shared.desk.home)? {
                        @let id = login.id.to_string();
                        li data-login=(id) {
                            div {
                                strong { (login.browser) }
                                @if login.id == own.record.id { " " span.badge.good { "This browser" } }
                                p.muted { code { (id) } @if let Some(since) = login.since { " · since " (time(since)) } }
                            }
                            div.end { (button("end-login", &[("id", id.as_str())], "plain", "End")) }
                        }
                    }
                }
            }
            p.footnote { "End all also ends this login, and any link that has not been used." }
        };
        Ok(layout::page("Logins", &body))
    })
    .await
}
