//! `sovr send` and `sovr payment`.

use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;
use sovr_core::text::{one_of, printable};
use sovr_core::{Asset, Result, format_time};
use sovr_gate::ledger::Receipt;
use sovr_gate::{Amendment, Assent, Quote, Quoted};
use sovr_owner::payments::{self, Listed, OwnerWallets};

use super::Who;
use crate::output::{Page, note};
use crate::terminal::confirm_or_stop;
use crate::{Context, block_on};

#[derive(Args)]
pub struct Send {
    #[command(flatten)]
    who: Who,
    #[arg(long, help = one_of(Asset::all()))]
    chain: String,
    /// One of the chain's networks, where it has several [default: its first]
    #[arg(long)]
    network: Option<String>,
    /// An address, or a payment URI
    #[arg(long, value_name = "ADDRESS")]
    to: String,
    /// In whole units, with the fee on top; or `all`, which empties the wallet
    #[arg(long, value_name = "N|all", allow_negative_numbers = true)]
    amount: String,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

#[derive(Subcommand)]
pub enum PaymentCommand {
    /// Show the open payments and the latest others, and why any is stuck
    #[command(mut_arg("identity", |id| id.help("One identity's address or name [default: all]")))]
    List {
        #[command(flatten)]
        who: Who,
        /// How many of the latest to show for each identity
        #[arg(long, default_value_t = 20)]
        limit: u16,
    },
    /// Raise the fee of a waiting payment, even past the fee caps
    Bump(Amend),
    /// Replace a waiting payment by one to the wallet itself
    Cancel(Amend),
    /// Say how a payment ended, when the node has forgotten
    #[command(group = ArgGroup::new("word").required(true))]
    Close {
        #[command(flatten)]
        which: Amend,
        /// A block explorer shows that it was paid
        #[arg(long, group = "word")]
        paid: bool,
        /// It was not paid, so it may be paid again
        #[arg(long, group = "word")]
        unpaid: bool,
    },
}

#[derive(Args)]
pub struct Amend {
    /// The payment's id or txid, as `sovr payment list` shows it
    #[arg(value_name = "PAYMENT")]
    payment: String,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

impl Send {
    pub fn run(self, context: &Context) -> Result<()> {
        let (dir, chain) = (self.who.find(context)?, self.chain.parse::<Asset>()?);
        let is_all = self.amount.trim().eq_ignore_ascii_case("all");
        let amount = (!is_all).then(|| chain.unit.parse_positive(&self.amount)).transpose()?;
        let wallet = OwnerWallets::open(&dir, &context.terminal())?;
        let question = |quote: &Quote| {
            let (what, from) = (quote.transfer.summary(), dir.label());
            format!("Send {what}, from {from}, for a fee of {}?", fee_of(quote))
        };
        let network = self.network.as_deref();
        let send = async |assent| wallet.send(chain, network, &self.to, amount, assent).await;
        let sent = with_agreed_fee(self.yes, question, send)?;
        let title = match sent.duplicate {
            true => "This repeats an earlier payment, so nothing more was sent.",
            false => "Signed.",
        };
        show(context, title, &sent)
    }
}

impl PaymentCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::List { who, limit } => list(context, &who, limit.into()),
            Self::Bump(which) => which.run(context, Amendment::Bump),
            Self::Cancel(which) => which.run(context, Amendment::Cancel),
            Self::Close { which, paid, .. } => {
                let (dir, payment) = payments::find(&context.home, &which.payment)?;
                let word = if paid { "paid" } else { "never paid" };
                if !which.yes {
                    confirm_or_stop(&format!("Record {} as {word}?", payment.transfer.summary()))?;
                }
                let closed = payments::close(&dir, payment.id, paid, &context.terminal())?;
                show(context, "Closed.", &closed)
            }
        }
    }
}

impl Amend {
    fn run(self, context: &Context, amendment: Amendment) -> Result<()> {
        let (dir, payment) = payments::find(&context.home, &self.payment)?;
        let wallet = OwnerWallets::open(&dir, &context.terminal())?;
        let (verb, title) = match amendment {
            Amendment::Bump => ("Speed up", "Signed again, at a higher fee."),
            Amendment::Cancel => ("Cancel", "Signed its cancellation."),
        };
        let question = |quote: &Quote| {
            let what = quote.transfer.summary();
            format!("{verb} the payment of {what}, for a fee of {}?", fee_of(quote))
        };
        let amend = async |assent| wallet.amend(&payment, amendment, assent).await;
        show(context, title, &with_agreed_fee(self.yes, question, amend)?)
    }
}

pub fn describe(Receipt { chain, network, amount, to, txid, .. }: &Receipt) -> String {
    let txid = txid.as_ref().map(|txid| format!(", txid {txid}")).unwrap_or_default();
    printable(&format!("{amount} {} to {to} on {network}{txid}", chain.unit.ticker), usize::MAX)
}

/// Asks about each quote, until the fee is one that the owner has seen.
fn with_agreed_fee(
    yes: bool,
    question: impl Fn(&Quote) -> String,
    act: impl AsyncFn(Assent) -> Result<Quoted>,
) -> Result<Receipt> {
    block_on(async {
        let mut assent = if yes { Assent::AnyFee } else { Assent::NotYet };
        loop {
            let quote = match act(assent).await? {
                Quoted::Done(receipt) => return Ok(receipt),
                Quoted::Quote(quote) => quote,
            };
            if matches!(assent, Assent::FeeUpTo(_)) {
                note("The fee has risen meanwhile.");
            }
            confirm_or_stop(&question(&quote))?;
            assent = Assent::FeeUpTo(quote.ceiling());
        }
    })
}

fn fee_of(quote: &Quote) -> String {
    let unit = quote.transfer.network.asset.fee_unit;
    format!("{} (up to {} if fees rise)", unit.label(quote.fee), unit.label(quote.ceiling()))
}

fn show(context: &Context, title: &str, receipt: &Receipt) -> Result<()> {
    let mut page = Page::of(title);
    details(&mut page, receipt);
    context.out.show(receipt, &page)
}

fn details(page: &mut Page, receipt: &Receipt) {
    page.row("Id", receipt.payment_id).row("State", receipt.state.name());
    page.row("Payment", describe(receipt));
    page.row("Fee", receipt.chain.fee_unit.label(receipt.fee_base));
    page.optional_row("Note", receipt.note.as_ref().map(|note| printable(note, usize::MAX)));
}

fn list(context: &Context, who: &Who, limit: usize) -> Result<()> {
    let (mut page, mut all, mut warnings) = (Page::default(), Vec::new(), Vec::new());
    for dir in who.or_all(context)? {
        let (payments, more) = block_on(payments::list(&dir, limit))?;
        for listed @ Listed { receipt, by, url } in &payments {
            let time = format_time(receipt.ts);
            page.gap().line(format_args!("{time}, by the {by} of {}", dir.label()));
            details(&mut page, receipt);
            page.optional_row("Buys", url.as_ref().map(|url| printable(url, 2000)));
            let mut listed = json!(listed);
            listed["identity"] = json!(dir.address());
            all.push(listed);
        }
        warnings.extend(more);
    }
    if all.is_empty() {
        page.line("Nothing has been paid.");
    }
    context.out.show(&json!({"payments": all, "warnings": warnings}), page.warnings(&warnings))
}
