//! `sovr status`.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, IsTerminal};

use clap::Args;
use serde_json::json;
use sovr_agent::{ChainBalance, ChainBudget, ClientUser, PolicyStatus, Protection};
use sovr_core::text::printable;
use sovr_core::{Amount, Asset, Code, HOME_NAME, Result};
use sovr_gate::ledger::State;
use sovr_gate::policy::Mode;
use sovr_gate::{Freeze, FrozenBy};
use sovr_holder::Held;
use sovr_home::IdentityDir;
use sovr_keys::Custody;
use sovr_owner::approvals::Request;
use sovr_owner::autonomy::mode_name;
use sovr_owner::custody;
use sovr_owner::status::{Funds, HomeOverview, Overview, read_each};

use super::{Who, payment, unlock};
use crate::output::Page;
use crate::{Context, block_on};

#[derive(Args)]
#[command(mut_arg("identity", |id| id.help("One identity's address or name [default: all]")))]
pub struct Status {
    #[command(flatten)]
    who: Who,
    /// Ask for every balance, even if that takes your passphrase, or the home has over 20 identities
    #[arg(long)]
    balances: bool,
}

impl Status {
    pub fn run(self, context: &Context) -> Result<()> {
        let (dirs, mut overviews, mut holders) =
            (self.who.or_all(context)?, Vec::new(), BTreeMap::new());
        block_on(async {
            for dir in &dirs {
                holders.extend(sovr_holder::held(dir).await.map(|held| (dir.selector(), held)));
            }
            Ok(())
        })?;
        let can_ask =
            io::stderr().is_terminal() && !context.out.is_json() && !custody::passphrase_is_set();
        let mut opened = HashMap::new();
        for dir in dirs.iter().filter(|_| self.balances && can_ask) {
            if dir.profile().is_ok_and(|profile| profile.custody == Custody::Human) {
                opened
                    .insert(dir.address().clone(), custody::open(dir, &context.terminal())?.phrase);
            }
        }
        // Each is printed as it is ready, since a node can take seconds.
        block_on(read_each(&dirs, &opened, self.balances, |dir, overview| {
            let mut page = if overviews.is_empty() { Page::default() } else { Page::of("") };
            describe(&mut page, context, dir, &overview, holders.get(dir.selector()));
            overviews.push(overview);
            context.out.say(&page)
        }))?;
        let (home, mut page) = (context.home.root().to_string_lossy(), Page::default());
        let of_home = self.who.covers_home(context).then(|| HomeOverview::read(&context.home));
        let of_home =
            of_home.transpose().map_err(|error| error.with("identities", json!(overviews)))?;
        if let Some(of_home) = &of_home {
            page = if overviews.is_empty() { Page::default() } else { Page::of("") };
            describe_home(&mut page, context, of_home);
        } else if context.home.identities()?.is_empty() {
            let init = context.command("init");
            page.line(format_args!("{home} has no identity. To make one: {init}"));
        } else if overviews.is_empty() {
            page.line("This home has no vault.");
        }
        let protection = Protection::of(&context.home, ClientUser::Unknown);
        if !overviews.is_empty() {
            page.line("");
            page.line(format_args!("Protection: {}. {}", protection.name(), protection.note()));
        }
        let result = json!({
            "home": home, "protection": protection, "protectionNote": protection.note(),
            "identities": overviews, "commons": of_home, "holders": holders,
        });
        context.out.show(&result, &page)
    }
}

fn describe(
    page: &mut Page,
    context: &Context,
    dir: &IdentityDir,
    overview: &Overview,
    held: Option<&Held>,
) {
    page.line(dir.label());
    if let Some(freeze) = &overview.frozen {
        describe_freeze(page, context, dir.selector(), freeze);
    }
    page.optional_row("Custody", overview.custody);
    page.optional_row("Unlocked", held.map(|held| unlock::describe(held.lifetime)));
    if held.is_none() && overview.custody == Some(Custody::Human) && overview.frozen.is_none() {
        page.row("To unlock it", context.command(format_args!("unlock {}", dir.selector())));
    }
    page.optional_row("Mode", overview.policy.as_ref().map(|it| mode_name(it.autonomy_mode)));
    for wallet in &overview.wallets {
        page.row("Network", format_args!("{} {}", wallet.chain, wallet.network));
        page.optional_row("Receives at", wallet.address.as_ref());
        match &wallet.funds {
            Funds::Balance(balance) => page.row("Balance", describe_balance(balance)),
            Funds::Error(error)
                if error.code == Code::Locked && overview.custody == Some(Custody::Human) =>
            {
                let command = context.command("status --balances");
                page.row("Balance", format_args!("unknown without your passphrase: {command}"))
            }
            Funds::Error(error) => page.row("Balance", format_args!("unknown: {}", error.message)),
            Funds::Skipped(reason) => page.row("Balance", format_args!("not asked for: {reason}")),
        };
        if let Some(policy) = &overview.policy
            && let Some(budget) = policy.budget(wallet.chain, &wallet.network)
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
    page.line(HOME_NAME);
    if let Some(freeze) = &overview.frozen {
        describe_freeze(page, context, HOME_NAME, freeze);
    }
    page.row("Vault", overview.custody.map_or("none".into(), |it| format!("in {it} custody")));
    page.optional_row("Secrets", overview.secrets);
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
    let unit = balance.chain.unit;
    let confirmed = unit.label(balance.confirmed_base);
    let held = match balance.unconfirmed_base {
        Amount::ZERO => confirmed,
        unconfirmed => format!("{confirmed}, and {} unconfirmed", unit.label(unconfirmed)),
    };
    if let Some(funds) = &balance.gas {
        return format!("{held}, and {} {} for gas", funds.gas, balance.chain.fee_unit.ticker);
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

fn describe_budget(page: &mut Page, chain: Asset, budget: &ChainBudget, mode: Mode) {
    if !budget.allowed {
        page.row("Spending", "denied, because the policy lacks a cap for this chain");
        return;
    }
    let ChainBudget { caps, spent, fees_spent, fees_remaining, .. } = budget;
    let (coin, fee_coin) = (chain.unit.ticker, chain.fee_unit.ticker);
    let each =
        caps.per_tx_max.as_ref().map_or("no cap".into(), |cap| format!("up to {cap} {coin}"));
    let asks = match (&caps.require_human_above, mode) {
        (Some(from), Mode::Guardian) => format!("asks you from {from} {coin}"),
        _ => "never asks you".to_owned(),
    };
    let left = budget.remaining.as_ref().map_or("no cap".into(), |it| format!("{it} {coin} left"));
    page.row("A payment", format_args!("{each}; {asks}"));
    page.row("Last 24 h", format_args!("{spent} {coin} spent, {left}"));
    page.row("Fees", format!("{fees_spent} {fee_coin} spent, {fees_remaining} {fee_coin} left"));
}

fn describe_waiting(page: &mut Page, context: &Context, policy: &PolicyStatus) {
    for payment in &policy.unresolved_payments {
        let label = if payment.state == State::Stuck { "STUCK" } else { "Unconfirmed" };
        page.row(label, payment::describe(payment));
        let note = payment.note.as_ref().filter(|_| payment.state != State::Unknown);
        page.optional_row("", note.map(|note| printable(note, usize::MAX)));
    }
    for request in &policy.pending_approvals {
        page.row("Waits for you", format_args!("{}: {}", request.id, request.subject.summary()));
    }
    if !policy.pending_approvals.is_empty() {
        page.row("To decide", context.command("approvals"));
    }
}
