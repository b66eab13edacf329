//! The question that comes before unfreezing.

use std::sync::Arc;

use axum::extract::{Path, State};
use maud::html;
use sovr_gate::Freeze;

use super::Shared;
use super::desk::name_of;
use super::layout::{self, Shown, button, button_to, rendered};
use super::widgets::time;

pub(super) async fn page(State(shared): State<Arc<Shared>>, Path(agent): Path<String>) -> Shown {
    rendered(move || {
        let dir = shared.desk.find(&agent)?;
        let (name, effect, back) = if dir.is_commons() {
            let effect = "Agents can then use their secrets and write to shared memory again.";
            ("secrets".to_owned(), effect, "/".to_owned())
        } else {
            let effect = "It can then pay, send and use secrets again, within its policy.";
            (name_of(&dir), effect, format!("/agents/{}", dir.address()))
        };
        let fields = [("agent", dir.selector()), ("back", dir.selector())];
        let body = html! {
            section.card.narrow {
                @match Freeze::read(&dir) {
                    Some(freeze) => {
                        h1 { "Unfreeze " (name) "?" }
                        p { (effect) }
                        p.muted {
                            "Frozen" @if freeze.at > 0 { " " (time(freeze.at)) }
                            @if !freeze.reason.is_empty() { ": " (freeze.reason) }
                        }
                        div.choices { (button_to(&back, "Keep frozen")) (button("unfreeze", &fields, "primary", "Yes, unfreeze")) }
                    },
                    None => { h1 { "Not frozen" } p { a href=(back) { "Back" } } },
                }
            }
        };
        Ok(layout::page("Unfreeze", &body))
    })
    .await
}
