//! Who is logged in, to any console of this home.

use maud::{Markup, html};
use sovr_core::Result;

use super::layout::{self, button};
use super::visit::Visit;
use super::widgets::time;
use crate::logins;

pub(super) fn page(Visit { reader, login: own, .. }: Visit) -> Result<Markup> {
    let body = html! {
        div.title { h1 { "Logins" } (button("end-logins", &[], "danger", "End all")) }
        div.card {
            ul.rows {
                @for login in logins::list(&reader.home)? {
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
}
