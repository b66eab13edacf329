//! The first page: all agents together.

use std::collections::BTreeMap;

use maud::{Markup, html};
use sovr_agent::{ClientUser, Protection};
use sovr_core::{Amount, Asset, HOME_NAME, Network, Result};
use sovr_gate::Freeze;

use super::layout::{self, button, button_to, error_note, later};
use super::pending;
use super::reader::{Agent, name_of};
use super::visit::Visit;
use super::widgets::{budget_bar, chart, network_badge, state_badge};
use crate::status::Funds;

pub(super) fn page(Visit { reader, login, .. }: Visit) -> Result<Markup> {
    let home = &reader.home;
    let agents = Vec::from_iter(home.identities()?.into_iter().map(|dir| reader.agent(dir)));
    let protection = Protection::of(home, ClientUser::Unknown);
    let body = html! {
        div.title { h1 { "All agents" } (button("freeze-all", &[], "danger", "Freeze all")) }
        @if Freeze::read(&home.dir()).is_some() {
            div.alert.title {
                "Secrets are frozen for every agent, and so are writes to shared memory."
                (button_to(&format!("/agents/{HOME_NAME}/unfreeze"), "Unfreeze secrets"))
            }
        }
        (pending::section(reader, login, "")?)
        div.columns {
            section { h2 { "Held together" } div.card { (later("/parts/balances")) } }
            section { h2 { "Spent by day" } div.card { (spending_section(&agents)) } }
        }
        section {
            h2 { "Agents" }
            @if agents.is_empty() { p.card.empty { "There is none yet. Run " code { "sovr init" } "." } }
            div.grid { @for agent in &agents { (card(agent)) } }
        }
        p.footnote { "Protection: " strong { (protection.name()) } ". " (protection.note()) }
    };
    Ok(layout::page("All agents", &body))
}

pub(super) fn balances(Visit { reader, .. }: Visit) -> Result<Markup> {
    let (mut sums, mut unknown) =
        (BTreeMap::<(Asset, String), Vec<(String, Amount)>>::new(), Vec::new());
    for dir in reader.home.identities()? {
        for wallet in &reader.wallets(&dir).wallets {
            match &wallet.funds {
                Funds::Balance(balance) => {
                    let held = balance.confirmed_base.plus(balance.unconfirmed_base);
                    let holders = sums.entry((wallet.chain, wallet.network.clone())).or_default();
                    holders.push((name_of(&dir), held));
                }
                Funds::Error(_) => unknown.push(format!("{}'s {}", name_of(&dir), wallet.chain)),
                Funds::Skipped(_) => {}
            }
        }
    }
    Ok(html! {
        @for ((chain, network), holders) in &sums {
            @let (unit, sum) = (chain.unit, holders.iter().map(|(_, held)| *held).sum());
            p.figure { (unit.format(sum)) " " small { (unit.ticker) " on " (network) } }
            @for (name, held) in holders { p.title.muted { span { (name) } span { (unit.label(*held)) } } }
        }
        @if sums.is_empty() { p.muted { "No balance is known." } }
        @if !unknown.is_empty() { p.muted { "Locked or out of reach: " (unknown.join(", ")) "." } }
    })
}

fn spending_section(agents: &[Agent]) -> Markup {
    let (mut sums, mut today): (Vec<(Network, Vec<Amount>)>, _) = (Vec::new(), 0);
    for spending in agents.iter().filter_map(|agent| agent.spending.as_ref().ok()) {
        today = spending.today;
        for (network, days) in &spending.days {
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
            @match &agent.spending {
                Err(error) => (error_note(error)),
                Ok(spending) => @for (network, _) in &spending.days {
                    @if let Some(budget) = spending.status.budget(network.asset, &network.name) {
                        p.muted { "Last 24 hours " (network_badge(&network.name, network.mainnet)) }
                        (budget_bar(network.asset.unit, &budget.spent, budget.caps.daily_max.as_deref()))
                    }
                },
            }
        }
    }
}
