//! `sovr status`.

use clap::Args;
use serde_json::json;
use sovr_agent::{ChainBalance, ChainBudget, PolicyStatus, Protection, Whereabouts};
use sovr_core::text::printable;
use sovr_core::{Amount, Chain, Result};
use sovr_gate::ledger::State;
use sovr_gate::policy::Mode;
use sovr_gate::{Freeze, FrozenBy};
use sovr_home::{COMMONS, IdentityDir};
use sovr_owner::approvals::Request;
use sovr_owner::autonomy::mode_name;
use sovr_owner::secrets::HomeOverview;
use sovr_owner::status::{Funds, Overview, read_each};

use super::{Who, payment};
use crate::output::Page;
use crate::{Context, block_on};

#[derive(Args)]
#[command(mut_arg("identity", |id| id.help("One identity's address or name [default: all]")))]
pub struct Status {
    #[command(flatten)]
    who: Who,
    /// Ask for every balance, also in a home of over 20 identities
    #[arg(long)]
    balances: bool,
}

impl Status {
    pub fn run(self, context: &Context) -> Result<()> {
        let mut overviews = Vec::new();
        // Each is printed as it is ready, since a node can take seconds.
        block_on(read_each(&self.who.or_all(context)?, self.balances, |dir, overview| {
            let mut page = if overviews.is_empty() { Page::default() } else { Page::of("") };
            describe(&mut page, context, dir, &overview);
            overviews.push(overview);
            context.out.say(&page)
        }))?;
        let (home, mut page) = (context.home.root().to_string_lossy(), Page::default());
        let commons = self.who.covers_home(context).then(|| HomeOverview::read(&context.home));
        let commons =
            commons.transpose().map_err(|error| error.with("identities", json!(overviews)))?;
        if let Some(commons) = &commons {
            page = if overviews.is_empty() { Page::default() } else { Page::of("") };
            describe_home(&mut page, context, commons);
        } else if context.home.identities()?.is_empty() {
            let init = context.command("init");
            page.line(format_args!("{home} has no identity. To make one: {init}"));
        } else if overviews.is_empty() {
            page.line("This home has no vault.");
        }
        let protection = Protection::of(&context.home, Whereabouts::Unknown);
        if !overviews.is_empty() {
            page.line("").line(format_args!(
                "Protection: {}. {}",
                protection.name(),
                protection.note()
            ));
        }
        context.out.show(&json!({"home": home, "protection": protection, "protectionNote": protection.note(), "identities": overviews, "commons": commons}), &page)
    }
}

fn describe(page: &mut Page, context: &Context, dir: &IdentityDir, overview: &Overview) {
    page.line(dir.label());
    if let Some(freeze) = &overview.frozen {
        describe_freeze(page, context, dir.selector(), freeze);
    }
    if let Some(custody) = overview.custody {
        page.row("Custody", custody);
    }
    if let Some(policy) = &overview.policy {
        page.row("Mode", mode_name(policy.autonomy_mode));
    }
    for wallet in &overview.wallets {
        page.row("Network", format_args!("{} {}", wallet.chain, wallet.network));
        if let Some(address) = &wallet.address {
            page.row("Receives at", address);
        }
        match &wallet.funds {
            Funds::Balance(balance) => page.row("Balance", describe_balance(balance)),
            Funds::Error(error) => page.row("Balance", format_args!("unknown: {}", error.message)),
            Funds::Skipped(reason) => page.row("Balance", format_args!("not asked for: {reason}")),
        };
        if let Some(policy) = &overview.policy
            && let Some(budget) = policy.spending.get(&wallet.chain)
            && (budget.allowed || !matches!(wallet.funds, Funds::Skipped(_)))
        {
            describe_budget(page, wallet.chain, budget, policy.autonomy_mode);
        }
    }
    if let Some(policy) = &overview.policy {
        describe_waiting(page, context, policy);
    }
    page.warnings(&overview.warnings);
}

fn describe_home(page: &mut Page, context: &Context, overview: &HomeOverview) {
    page.line(COMMONS);
    if let Some(freeze) = &overview.frozen {
        describe_freeze(page, context, COMMONS, freeze);
    }
    page.row("Vault", overview.custody.map_or("none".into(), |it| format!("in {it} custody")));
    if let Some(secrets) = overview.secrets {
        page.row("Secrets", secrets);
    }
    for Request { view, .. } in &overview.pending_approvals {
        page.row("Waits for you", format_args!("{}: {}", view.id, view.subject.summary()));
    }
    page.warnings(&overview.warnings);
}

fn describe_freeze(page: &mut Page, context: &Context, selector: &str, freeze: &Freeze) {
    let by = if freeze.by == FrozenBy::Auto { "automatically" } else { "by the owner" };
    page.row("FROZEN", format!("{by}: {}", freeze.reason).trim_end_matches([':', ' ']));
    page.row("To end that", context.command(format_args!("unfreeze {selector}")));
}

fn describe_balance(balance: &ChainBalance) -> String {
    let unit = balance.chain.unit();
    let confirmed = unit.label(balance.confirmed_base);
    let held = match balance.unconfirmed_base {
        Amount::ZERO => confirmed,
        unconfirmed => format!("{confirmed}, and {} unconfirmed", unit.label(unconfirmed)),
    };
    if let Some(funds) = &balance.gas {
        return format!("{held}, and {} {} for gas", funds.gas, balance.chain.fee_unit().ticker);
    }
    match balance.locked.as_ref().filter(|funds| funds.locked_base != Amount::ZERO) {
        None => held,
        Some(funds) => format!(
            "{held}; of that, {} is locked (blocks left: {})",
            unit.label(funds.locked_base),
            funds.blocks_to_unlock
        ),
    }
}

fn describe_budget(page: &mut Page, chain: Chain, budget: &ChainBudget, mode: Mode) {
    if !budget.allowed {
        page.row("Spending", "denied, because the policy lacks a cap for this chain");
        return;
    }
    let ChainBudget { caps, spent, fees_spent, fees_remaining, .. } = budget;
    let (coin, fee_coin) = (chain.unit().ticker, chain.fee_unit().ticker);
    let each =
        caps.per_tx_max.as_ref().map_or("no cap".into(), |cap| format!("up to {cap} {coin}"));
    let asks = match (&caps.require_human_above, mode) {
        (Some(from), Mode::Guardian) => format!("asks you from {from} {coin}"),
        _ => "never asks you".to_owned(),
    };
    let left = budget.remaining.as_ref().map_or("no cap".into(), |it| format!("{it} {coin} left"));
    page.row("A payment", format_args!("{each}; {asks}"))
        .row("Last 24 h", format_args!("{spent} {coin} spent, {left}"))
        .row(
            "Fees",
            format_args!("{fees_spent} {fee_coin} spent, {fees_remaining} {fee_coin} left"),
        );
}

fn describe_waiting(page: &mut Page, context: &Context, policy: &PolicyStatus) {
    for payment in &policy.unresolved_payments {
        let label = if payment.state == State::Stuck { "STUCK" } else { "Unconfirmed" };
        page.row(label, payment::describe(payment));
        if let Some(note) = payment.note.as_ref().filter(|_| payment.state != State::Unknown) {
            page.row("", printable(note, usize::MAX));
        }
    }
    for request in &policy.pending_approvals {
        page.row("Waits for you", format_args!("{}: {}", request.id, request.subject.summary()));
    }
    if !policy.pending_approvals.is_empty() {
        page.row("To decide", context.command("approvals"));
    }
}
