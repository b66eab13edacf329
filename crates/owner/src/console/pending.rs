//! The requests that wait for the owner. The script asks for them again several times a second.

use std::sync::Arc;

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use sovr_core::Result;
use sovr_core::text::{printable, quoted_up_to};
use sovr_gate::approval::{ApprovalView, PaymentView, SubjectView};

use super::Shared;
use super::desk::{Desk, name_of};
use super::layout::{self, Shown, button, trouble};
use super::widgets::{network_badge, time};
use crate::approvals;

#[derive(Deserialize)]
pub(super) struct Whose {
    /// Everyone's, if it is empty.
    #[serde(default)]
    agent: String,
}

pub(super) async fn part(State(shared): State<Arc<Shared>>, Query(whose): Query<Whose>) -> Shown {
    layout::part(move || list(&shared.desk, &whose.agent)).await
}

pub(super) fn section(desk: &Desk, agent: &str) -> Result<Markup> {
    Ok(html! {
        section {
            h2 { "Waiting for you" }
            div #pending aria-live="polite" data-live={ "/parts/pending?agent=" (agent) } { (list(desk, agent)?) }
        }
    })
}

fn list(desk: &Desk, agent: &str) -> Result<Markup> {
    let dirs =
        if agent.is_empty() { approvals::folders(&desk.home)? } else { vec![desk.find(agent)?] };
    let mut cards = Vec::new();
    for dir in dirs {
        match desk.gate(&dir).commit(|commit| commit.pending_approvals()) {
            Ok(views) => cards.extend(views.iter().map(|view| card(view, &name_of(&dir), agent))),
            Err(error) => cards.push(trouble(&error)),
        }
    }
    Ok(html! {
        @if cards.is_empty() { p.card.empty { "Nothing needs your approval." } }
        @for card in cards { (card) }
    })
}

fn card(view: &ApprovalView, name: &str, back: &str) -> Markup {
    let id = view.id.to_string();
    let fields = [("id", &*id), ("shown", &view.fingerprint), ("back", back)];
    html! {
        article.card.request data-approval=(id) {
            @match &view.subject {
                SubjectView::Payment(payment) => (payment_details(payment, name)),
                SubjectView::Secret { .. } => div.details { p.who { strong { (name) } } pre { (view.to_string()) } },
            }
            div.decision {
                (button("deny", &fields, "plain", "Deny"))
                (button("approve", &fields, "primary", "Approve"))
                p.muted { "Lapses " (time(view.expires_at)) }
            }
        }
    }
}

/// As in a terminal, the agent's own words come last and are marked.
fn payment_details(payment: &PaymentView, name: &str) -> Markup {
    let (coin, fee_coin) = (payment.chain.unit().ticker, payment.chain.fee_unit().ticker);
    html! {
        div.details {
            p.who { strong { (name) } " wants to pay " (network_badge(&payment.network, payment.mainnet)) }
            p.figure { (payment.amount) " " small { (coin) } }
            dl {
                dt { "To" }
                dd {
                    code { (printable(&payment.to, 256)) } " "
                    @if payment.new_payee { span.badge.warn { "never paid before" } }
                }
                @if let Some(invoice) = &payment.invoice {
                    dt { "Invoice" } dd { code { (invoice.id) } " signed by " code { (invoice.issuer) } }
                }
                @if let Some(request) = &payment.purchase { dt { "For" } dd { code { (request) } } }
                dt { "Fee" } dd { (payment.fee) " " (fee_coin) ", at most " (payment.fee_ceiling) }
                dt { "Left today" }
                dd {
                    @match &payment.left_today {
                        Some(left) => { (left) " " (coin) " before this payment" },
                        None => "No daily cap",
                    }
                }
                @if let Some(memo) = &payment.memo {
                    dt { "Agent's words" } dd.memo { (quoted_up_to(memo, 256)) }
                }
            }
        }
    }
}
