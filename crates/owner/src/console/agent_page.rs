//! One agent's page, and its parts that need keys, a node or the whole log.

use maud::{Markup, html};
use sovr_core::Result;
use sovr_core::text::{printable, quoted_up_to};
use sovr_gate::audit::{self, Entry};
use sovr_gate::ledger::Payment;
use sovr_secrets::VaultAdmin;

use super::layout::{self, button, button_to, error_note, later, locked};
use super::pending;
use super::reader::Spending;
use super::visit::Visit;
use super::widgets::{budget_bar, chart, network_badge, qr_code, state_badge, time};
use crate::secrets::grants;
use crate::status::Funds;

const ENTRIES_SHOWN: usize = 15;

pub(super) fn page(Visit { reader, login, agent }: Visit) -> Result<Markup> {
    let agent = reader.agent(reader.home.find(Some(agent))?);
    let address = agent.dir.address().as_str();
    let (fields, own) = ([("agent", address), ("back", address)], format!("/agents/{address}"));
    let body = html! {
        div.title {
            div { h1 { (agent.name) " " (state_badge(agent.frozen.as_ref())) } p.muted { code { (address) } } }
            @match agent.frozen {
                Some(_) => (button_to(&format!("{own}/unfreeze"), "Unfreeze")),
                None => (button("freeze", &fields, "danger", "Freeze")),
            }
        }
        @if let Some(freeze) = &agent.frozen { p.alert { "It signs and sends nothing. " span.muted { (freeze.reason) } } }
        (pending::section(reader, login, address)?)
        section { h2 { "Wallets" } (later(&format!("{own}/wallets"))) }
        @match &agent.spending {
            Ok(spending) => (spending_section(spending)),
            Err(error) => (error_note(error)),
        }
        section { h2 { "Grants" } div.card { (later(&format!("{own}/grants"))) } }
        section {
            h2 { "Audit log" }
            div.card {
                (later(&format!("{own}/verification")))
                ul.rows { @for entry in audit::recent(&agent.dir, ENTRIES_SHOWN)?.iter().rev() { (log_row(entry)) } }
            }
        }
    };
    Ok(layout::page(&agent.name, &body))
}

pub(super) fn wallets(Visit { reader, agent, .. }: Visit) -> Result<Markup> {
    let dir = reader.home.find(Some(agent))?;
    let overview = reader.wallets(&dir);
    let in_use = overview.wallets.iter().filter(|it| !matches!(it.funds, Funds::Skipped(_)));
    let mut cards = Vec::new();
    for wallet in in_use {
        if let (None, Funds::Error(error)) = (&wallet.address, &wallet.funds) {
            return Ok(html! { div.card { (locked(&dir, agent, error)) } });
        }
        cards.push(html! {
            div.card.wallet {
                div {
                    p.muted { (wallet.chain.unit.ticker) " on " (wallet.network) }
                    @match &wallet.funds {
                        Funds::Balance(balance) => {
                            p.figure { (balance.confirmed) " " small { (wallet.chain.unit.ticker) } }
                            @if balance.unconfirmed_base.0 > 0 { p.muted { "and " (balance.unconfirmed) " unconfirmed" } }
                        },
                        Funds::Error(error) => (error_note(error)),
                        Funds::Skipped(_) => {},
                    }
                    @if let Some(address) = &wallet.address { p.muted { "Receives at" } p { code.whole { (address) } } }
                }
                @if let Some(address) = &wallet.address { (qr_code(address)?) }
            }
        });
    }
    Ok(html! {
        @if cards.is_empty() { p.card.empty { "Neither its policy nor its settings name a chain." } }
        div.grid { @for card in cards { (card) } }
        @for warning in &overview.warnings { p.footnote { (warning) } }
    })
}

pub(super) fn grants(Visit { reader, agent, .. }: Visit) -> Result<Markup> {
    let (home, mut all) = (&reader.home, Vec::new());
    let (dir, home_dir) = (home.find(Some(agent))?, home.dir());
    if home_dir.has_keystore()? {
        let vault = match reader.keys(&home_dir) {
            Ok(keys) => VaultAdmin::new(home, keys.keys().clone()),
            Err(error) => return Ok(locked(&home_dir, agent, &error)),
        };
        all = grants::list(home, &vault, None, Some(dir.selector()))?;
    }
    Ok(html! {
        @if all.is_empty() { p.muted { "It may use no secret." } }
        ul.rows {
            @for grant in &all {
                li {
                    div { strong { (printable(&grant.label, 255)) } p.muted { (printable(&grant.usage, 500)) } }
                    div.end {
                        @if grant.ask { span.badge { "asks you" } }
                        @if !grant.live { span.badge.warn { "expired" } }
                        @if let Some(end) = grant.expires_at { p.muted { "until " (time(end)) } }
                    }
                }
            }
        }
    })
}

pub(super) fn verification(Visit { reader, agent, .. }: Visit) -> Result<Markup> {
    let found = audit::verify(&*reader.home.find(Some(agent))?, None)?;
    Ok(html! {
        @match (&found.problem, &found.checkpoint) {
            (Some(problem), _) => p.alert { (problem) },
            (None, checkpoint) => p {
                span.badge.good { "Intact" } " " (found.entries) " entries, "
                @match checkpoint {
                    Some(checkpoint) => { "signed up to entry " (checkpoint.position.seq) "." },
                    None => "none signed yet.",
                }
            },
        }
    })
}

fn spending_section(spending: &Spending) -> Markup {
    html! {
        div.columns {
            section {
                h2 { "Budget, last 24 hours" }
                div.card {
                    @if spending.days.is_empty() { p.muted { "It may spend nothing." } }
                    @for (network, _) in &spending.days {
                        @if let Some(budget) = spending.status.budget(network.asset, &network.name) {
                            p.muted { "Payments " (network_badge(&network.name, network.mainnet)) }
                            @if budget.allowed {
                                (budget_bar(network.asset.unit, &budget.spent, budget.caps.daily_max.as_deref()))
                                p.muted { "Fees" }
                                (budget_bar(network.asset.fee_unit, &budget.fees_spent, Some(&budget.caps.daily_fee_max)))
                            } @else { p { "Denied, since the policy lacks a cap." } }
                        }
                    }
                }
            }
            section { h2 { "Spent by day" } div.card { (chart(&spending.days, spending.today)) } }
        }
        section {
            h2 { "Latest payments" }
            div.card {
                @if spending.payments.is_empty() { p.muted { "It has paid nothing yet." } }
                ul.rows { @for payment in &spending.payments { (payment_row(payment)) } }
            }
        }
    }
}

fn payment_row(payment: &Payment) -> Markup {
    let transfer = &payment.transfer;
    html! {
        li {
            div {
                code { (printable(transfer.purchase.as_ref().map_or(&transfer.to, |it| &it.url), 256)) }
                p.muted {
                    (time(payment.at.wall))
                    @if let Some(memo) = &transfer.memo { " · " span.memo { (quoted_up_to(memo, 256)) } }
                }
                @if let Some((obstacle, remedy)) = payment.obstacle().zip(payment.remedy()) {
                    p.muted { (printable(&obstacle.why, 1000)) " " (remedy) }
                }
            }
            div.end {
                strong { (transfer.network.asset.unit.label(transfer.amount)) }
                p { span.badge.(if payment.awaits_delivery() { "warn" } else { payment.state.name() }) { (payment.standing()) } }
            }
        }
    }
}

fn log_row(entry: &Entry) -> Markup {
    let details = entry.clear_details().map(|(key, value)| format!("{key}={value}"));
    html! {
        li {
            details {
                summary { (printable(&entry.action, 64)) }
                code { (printable(&Vec::from_iter(details).join(" "), 1000)) }
            }
            div.end.muted { (time(entry.ts)) }
        }
    }
}
