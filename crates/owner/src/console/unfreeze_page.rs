//! The question that comes before unfreezing.

use maud::{Markup, html};
use sovr_core::Result;
use sovr_gate::Freeze;

use super::layout::{self, button, button_to};
use super::reader::name_of;
use super::visit::Visit;
use super::widgets::time;

pub(super) fn page(Visit { reader, agent, .. }: Visit) -> Result<Markup> {
    let dir = reader.find(agent)?;
    let (name, effect, back) = if dir.is_home() {
        let effect = "Agents can then use their secrets and write to shared memory again.";
        ("secrets".to_owned(), effect, "/".to_owned())
    } else {
        let effect = "It can then pay, send and use secrets again, within its policy.";
        (name_of(&dir), effect, format!("/agents/{}", dir.scope()))
    };
    let fields = [("agent", dir.selector()), ("back", dir.selector())];
    let body = html! {
        section.card.narrow {
            @match Freeze::read(&dir) {
                Some(freeze) => {
                    h1 { "Unfreeze " (name) "?" }
                    p { (effect) }
                    p { "The freeze wiped the keys from memory, so then run " code { "sovr unlock" } " in a terminal." }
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
}
