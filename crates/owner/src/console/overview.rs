//! The first page: all agents together.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use maud::{Markup, html};
use sovr_agent::{Protection, Whereabouts};
use sovr_core::{Amount, Chain, Network};
use sovr_gate::Freeze;
use sovr_home::COMMONS;

use super::desk::{Agent, name_of};
use super::layout::{self, Shown, button, button_to, later, part, rendered, trouble};
use super::logins::Login;
use super::widgets::{budget_bar, chart, network_badge, state_badge};
use super::{Shared, pending};
use crate::status::Funds;

pub(super) async fn page(
    State(shared): State<Arc<Shared>>,
    Extension(login): Extension<Arc<Login>>,
) -> Shown {
    rendered(move || {
        let (desk, home) = (&shared.desk, &shared.desk.home);
        let agents = Vec::from_iter(home.identities()?.into_iter().map(|dir| desk.agent(dir)));
        let protection = Protection::of(home, Whereabouts::Unknown);
        let body = html! {
            div.title { h1 { "All agents" } (button("freeze-all", &[], "danger", "Freeze all")) }
            @if Freeze::read(&home.commons()).is_some() {
                div.alert.title {
                    "Secrets are frozen for every agent, and so are writes to shared memory."
                    (button_to(&format!("/agents/{COMMONS}/unfreeze"), "Unfreeze secrets"))
                }
            }
            (pending::section(desk, &login, "")?)
            div.columns {
                section { h2 { "Held together" } div.card { (later("/parts/balances")) } }
                section { h2 { "Spent by day" } div.card { (spending(&agents)) } }
            }
            section {
                h2 { "Agents" }
                @if agents.is_empty() { p.card.empty { "There is none yet. Run " code { "sovr init" } "." } }
                div.grid { @for agent in &agents { (card(agent)) } }
            }
            p.footnote { "Protection: " strong { (protection.name()) } ". " (protection.note()) }
        };
        Ok(layout::page("All agents", &body))
    })
    .await
}

pub(super) async fn balances(State(shared): State<Arc<Shared>>) -> Shown {
    part(move || {
        let (mut sums, mut unknown) = (BTreeMap::<(Chain, String), Vec<(String, Amount)>>::new(), Vec::new());
        for dir in shared.desk.home.identities()? {
            for wallet in &shared.desk.wallets(&dir).wallets {
                match &wallet.funds {
                    Funds::Balance(balance) => {
                        let held = balance.confirmed_base.plus(balance.unconfirmed_base);
                        sums.entry((wallet.chain, wallet.network.clone())).or_default().push((name_of(&dir), held));
                    }
                    Funds::Error(_) => unknown.push(format!("{}'s {}", name_of(&dir), wallet.chain)),
                    Funds::Skipped(_) => {}
                }
            }
        }
        Ok(html! {
            @for ((chain, network), holders) in &sums {
                @let (unit, sum) = (chain.unit(), holders.iter().map(|(_, held)| *held).sum());
                p.figure { (unit.format(sum)) " " small { (unit.ticker) " on " (network) } }
                @for (name, held) in holders { p.title.muted { span { (name) } span { (unit.label(*held)) } } }
            }
            @if sums.is_empty() { p.muted { "No balance is known." } }
            @if !unknown.is_empty() { p.muted { "Locked or out of reach: " (unknown.join(", ")) "." } }
        })
    })
    .await
}

fn spending(agents: &[Agent]) -> Markup {
    let (mut sums, mut today): (Vec<(Network, Vec<Amount>)>, _) = (Vec::new(), 0);
    for books in agents.iter().filter_map(|agent| agent.books.as_ref().ok()) {
        today = books.today;
        for (network, days) in &books.days {
            match sums.iter_mut().find(|(known, _)| known == network) {
                Some((_, sum)) => {
                    sum.iter_mut().zip(days).for_each(|(sum, day)| *sum = sum.plus(*day))
                }
                None => sums.push((network.clone(), days.clone())),
            }
        }
    }
    chart(&sums, today)
}

fn card(agent: &Agent) -> Markup {
    html! {
        a.card.agent href={ "/agents/" (agent.dir.address()) } {
            div.title { h3 { (agent.name) } (state_badge(agent.frozen.as_ref())) }
            @match &agent.books {
                Err(error) => (trouble(error)),
                Ok(books) => @for (network, _) in &books.days {
                    @if let Some(budget) = books.status.spending.get(&network.chain) {
                        p.muted { "Last 24 hours " (network_badge(&network.name, network.mainnet)) }
                        (budget_bar(network.chain.unit(), &budget.spent, budget.caps.daily_max.as_deref()))
                    }
                },
            }
        }
    }
}
