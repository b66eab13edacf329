//! The requests that wait for the owner, and what became of them. The script asks for them again
//! several times a second.

use maud::{Markup, html};
use sovr_core::text::{printable, quoted_up_to};
use sovr_core::{Error, Id, Result};
use sovr_gate::Commit;
use sovr_gate::approval::{Approval, ApprovalView, PaymentView, Status, Subject, SubjectView};

use super::layout::{self, button, error_note, locked};
use super::logins::Login;
use super::outcome::Outcome;
use super::reader::{HomeReader, name_of};
use super::visit::Visit;
use super::widgets::{network_badge, time};
use crate::approvals;

const CLOSED_SHOWN: usize = 5;

#[derive(Default)]
struct Requests {
    /// Oldest first.
    all: Vec<Request>,
    unreadable: Vec<Error>,
    is_only_one: bool,
}

struct Request {
    name: String,
    approval: Approval,
    /// While it can be decided or withdrawn.
    view: Option<ApprovalView>,
    /// If the view stays sealed: why, or the form that opens it.
    sealed: Option<Markup>,
}

/// A closed request comes without its details: a page that shows it keeps what the owner read.
pub(super) fn part(Visit { reader, login, agent }: Visit) -> Result<Markup> {
    Ok(Requests::read(reader, login, agent, None)?.list(agent))
}

/// Where a link from a refusal or a notice leads. A model could have written that link, so this
/// page never asks for a passphrase.
pub(super) fn page(visit: Visit) -> Result<Markup> {
    let (id, list) = (visit.agent, part_of_one(visit)?);
    let body = html! {
        section {
            div.title {
                h1 { "Waiting for you" span #waiting {} }
                a href="/" { "All agents" }
                a #clear href="/" hidden {}
            }
            div #pending aria-live="polite" data-live={ "/parts/requests/" (id) } { (list) }
        }
    };
    Ok(layout::page("Request", &body))
}

pub(super) fn part_of_one(Visit { reader, login, agent: id }: Visit) -> Result<Markup> {
    Ok(Requests::read(reader, login, "", Some(id.parse()?))?.list(""))
}

pub(super) fn section(reader: &HomeReader, login: &Login, agent: &str) -> Result<Markup> {
    let requests = Requests::read(reader, login, agent, None)?;
    let (open, closed): (Vec<_>, Vec<_>) = requests.all.iter().partition(|it| it.view.is_some());
    Ok(html! {
        section {
            div.title {
                h2 { "Waiting for you" span #waiting {} }
                a #clear href="" hidden { "Clear closed requests" }
            }
            div #pending aria-live="polite" data-live={ "/parts/pending?agent=" (agent) } {
                @for request in &open { (request.card(agent)) }
                (requests.status())
            }
        }
        @if !closed.is_empty() {
            section {
                h2 { "Earlier requests" }
                div.card { ul.rows { @for request in closed.iter().rev().take(CLOSED_SHOWN) { (request.row()) } } }
            }
        }
    })
}

impl Requests {
    fn read(reader: &HomeReader, login: &Login, agent: &str, only: Option<Id>) -> Result<Self> {
        let dirs = match agent {
            "" => approvals::folders(&reader.home)?,
            _ => vec![reader.find(agent)?],
        };
        let mut requests = Self { is_only_one: only.is_some(), ..Self::default() };
        for dir in dirs {
            let read = reader.gate(&dir).commit(|commit| {
                let approvals =
                    commit.approvals()?.into_iter().filter(|it| only.is_none_or(|id| it.id == id));
                approvals.map(|it| Request::read(commit, it)).collect::<Result<Vec<_>>>()
            });
            match read {
                Ok(found) => requests.all.extend(found),
                Err(error) => requests.unreadable.push(error),
            }
        }
        for Request { view, sealed, .. } in &mut requests.all {
            if let Some(view) = view
                && let Err(error) = reader.unseal(view, &login.authority)
            {
                *sealed = Some(match only {
                    Some(id) => {
                        html! { p { "To read it, run " code { "sovr approve " (id) } " in a terminal." } }
                    }
                    None => locked(&view.keystore(&reader.home), agent, &error),
                });
            }
        }
        requests.all.sort_by_key(|request| request.approval.created.wall);
        Ok(requests)
    }

    fn list(&self, back: &str) -> Markup {
        html! { @for request in &self.all { (request.card(back)) } (self.status()) }
    }

    fn status(&self) -> Markup {
        let waits = self.all.iter().any(|request| request.approval.status == Status::Pending);
        html! {
            div.status {
                @for error in &self.unreadable { (error_note(error)) }
                @if !waits && self.unreadable.is_empty() {
                    p.card.empty { @if self.is_only_one { "This request does not wait any more." } @else { "Nothing needs your approval." } }
                }
            }
        }
    }
}

impl Request {
    fn read(commit: &mut Commit, mut approval: Approval) -> Result<Self> {
        approval.status = commit.true_status(&approval);
        let view = approval.is_open().then(|| commit.view_approval(&approval)).transpose()?;
        Ok(Self { name: name_of(commit.dir()), approval, view, sealed: None })
    }

    fn card(&self, back: &str) -> Markup {
        let (id, outcome) = (self.approval.id.to_string(), Outcome::of(&self.approval));
        let shown = self.view.as_ref().map_or("", |view| view.fingerprint.as_str());
        let fields = [("id", id.as_str()), ("shown", shown), ("back", back)];
        let state = match self.approval.status {
            Status::Pending => "pending",
            Status::Approved => "approved",
            _ => "closed",
        };
        html! {
            article.card.request data-approval=(id) data-state=(state) tabindex="-1" {
                @if let Some(view) = &self.view {
                    @match (&view.subject, &self.sealed) {
                        (SubjectView::Payment(payment), None) => (payment_details(payment, &self.name)),
                        (_, sealed) => div.details {
                            p.who { strong { (self.name) } }
                            pre { (view.to_string()) }
                            @if let Some(sealed) = sealed { p { "The rest of this request is sealed." } (sealed) }
                        },
                    }
                }
                div.decision {
                    @match &outcome {
                        None => {
                            (button("deny", &fields, "plain", "Deny"))
                            @match self.sealed {
                                None => (button("approve", &fields, "primary", "Approve")),
                                Some(_) => p.outcome { "Sealed" },
                            }
                            p.note { "Lapses " (time(self.approval.expires_at())) }
                        },
                        Some(outcome) => {
                            // Never where Approve was.
                            @if self.view.is_some() { (button("deny", &fields, "plain", "Withdraw")) }
                            p.outcome.(outcome.style) { (outcome.word) }
                            p.note { (outcome.note) }
                        },
                    }
                }
            }
        }
    }

    fn row(&self) -> Markup {
        let summary = match &self.approval.subject {
            Subject::Payment { transfer, .. } => printable(&transfer.summary(), 400),
            Subject::Secret { secret } => format!("A use of {}", printable(&secret.label, 255)),
        };
        html! {
            li {
                div { strong { (self.name) } p.muted { (summary) " · " (time(self.approval.created.wall)) } }
                @if let Some(outcome) = Outcome::of(&self.approval) {
                    div.end { span.badge.(outcome.style) { (outcome.word) } }
                }
            }
        }
    }
}

/// As in a terminal, the agent's own words come last and are marked.
fn payment_details(payment: &PaymentView, name: &str) -> Markup {
    let (coin, fee_coin) = (payment.chain.unit.ticker, payment.chain.fee_unit.ticker);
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
