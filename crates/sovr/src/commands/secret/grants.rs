//! `sovr secret grant`, `grants`, `revoke` and `explain`.

use std::path::PathBuf;

use clap::{ArgGroup, Args, value_parser};
use serde_json::json;
use sovr_core::text::printable;
use sovr_core::{Result, format_time};
use sovr_owner::secrets::grants::{self, Command, Described, NewGrant, Usage, Verdict};
use sovr_owner::secrets::{self, Target, UrlSpec};

use super::{SentAs, open, open_as_owner};
use crate::Context;
use crate::output::Page;
use crate::terminal::confirm;

const USES: [&str; 4] = ["url", "run", "any_command", "read"];
const NOT_URL: [&str; 3] = ["run", "any_command", "read"];
const NOT_RUN: [&str; 4] = ["url", "service", "any_command", "read"];

#[derive(Args)]
#[command(group = ArgGroup::new("use").args(USES).arg("service").multiple(true).required(true))]
#[command(group = ArgGroup::new("one").args(USES))]
#[command(mut_group("sent_as", |it| it.conflicts_with_all(NOT_URL)))]
pub struct Grant {
    #[command(flatten)]
    subject: Subject,
    /// As this well-known service needs, at --url if it is hosted elsewhere; see `sovr secret services`
    #[arg(long, value_name = "NAME", conflicts_with_all = NOT_URL, conflicts_with = "sent_as")]
    service: Option<String>,
    /// The variable in which the command gets it [default: the label, else ABADGE_SECRET]
    #[arg(long, value_name = "NAME", conflicts_with_all = NOT_RUN)]
    env: Option<String>,
    /// Where the command runs [default: here]
    #[arg(long, value_name = "DIR", conflicts_with_all = NOT_RUN)]
    dir: Option<PathBuf>,
    /// How long the command may run [default: 120]
    #[arg(long, value_name = "SECONDS", conflicts_with_all = NOT_RUN)]
    #[arg(value_parser = value_parser!(u64).range(1..=3600))]
    timeout: Option<u64>,
    /// A regular expression for all of a slot's value [default: plain words]
    #[arg(long, value_name = "NAME=PATTERN", conflicts_with_all = NOT_RUN)]
    slot: Vec<String>,
    /// Grant a command that amounts to a shell without being asked
    #[arg(long)]
    yes: bool,
    /// When it ends: a span such as 30m, 12h or 7d, a date, or an RFC 3339 time
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
    /// Each use waits for your approval
    #[arg(long)]
    ask: bool,
    /// LABEL names a profile: grant every secret in it, later ones too
    #[arg(long)]
    whole_profile: bool,
    #[command(flatten)]
    sent_as: SentAs,
}

#[derive(Args)]
#[command(group = ArgGroup::new("use").args(USES))]
pub struct Explain {
    #[command(flatten)]
    subject: Subject,
}

/// Who uses which secret, and how.
#[derive(Args)]
struct Subject {
    /// A label, PROFILE/LABEL or id
    label: String,
    /// An identity or keypair agent [default: the only identity]
    #[arg(long, value_name = "WHO")]
    to: Option<String>,
    /// In requests to this URL and the paths below it
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// Only with this HTTP method; a grant may have several
    #[arg(long, value_name = "METHOD", requires = "use", conflicts_with_all = NOT_URL)]
    method: Vec<String>,
    /// In this one command, of which the agent fills each {slot}
    #[arg(long, value_name = "COMMAND")]
    run: Option<String>,
    /// In any command that the agent chooses; a full reveal
    #[arg(long)]
    any_command: bool,
    /// By fetching the value from the broker; a full reveal
    #[arg(long)]
    read: bool,
    /// Only this one of its values
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
}

#[derive(Args)]
pub struct List {
    /// Only those that reach this secret
    label: Option<String>,
    /// Only those of this identity or keypair agent
    #[arg(long, value_name = "WHO")]
    to: Option<String>,
}

impl Grant {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self {
            subject,
            service,
            sent_as,
            env,
            dir,
            timeout,
            slot,
            yes,
            expires,
            ask,
            whole_profile,
        } = self;
        let Subject { label, to, url, method, run, any_command, field, .. } = subject;
        let is_service = service.is_some();
        let usage = match (service, url, run) {
            (Some(name), base, _) => Usage::Service { name, base, methods: method },
            (_, Some(url), _) => Usage::Url(sent_as.into_spec(url, method).into()),
            (_, _, Some(line)) => {
                Usage::Run(Command { line, variable: env, directory: dir, timeout, slots: slot })
            }
            _ if any_command => Usage::AnyCommand,
            _ => Usage::Read,
        };
        let vault = open_as_owner(context)?;
        let who = grants::recipient(&context.home, &vault, to.as_deref())?;
        let new = NewGrant { selector: label, whole_profile, who, usage, field, expires, ask };
        let can_ask = context.out.is_interactive();
        let accepts_shell =
            |risk: &str| Ok(yes || (can_ask && confirm(&format!("{risk}\nGrant it?"))?));
        let granted = grants::grant(&context.home, &vault, new, accepts_shell)?;
        let mut page = Page::default();
        for grant in &granted {
            describe(page.gap(), grant);
            page.row("To end it", context.command(format_args!("secret revoke {}", grant.id)));
            page.warnings(&grant.warnings);
        }
        context.out.show(
            &if is_service { json!({ "grants": granted }) } else { json!(granted.first()) },
            &page,
        )
    }
}

impl Explain {
    pub fn run(self, context: &Context) -> Result<()> {
        let Subject { label, to, url, method, run, any_command, read, field } = self.subject;
        let usage = match (url, run) {
            (Some(url), _) => {
                Some(Usage::Url(UrlSpec { url, methods: method, ..UrlSpec::default() }.into()))
            }
            (_, Some(line)) => Some(Usage::Run(Command { line, ..Command::default() })),
            _ if any_command => Some(Usage::AnyCommand),
            _ => read.then_some(Usage::Read),
        };
        let (home, vault) = (&context.home, open(context)?);
        let who = grants::recipient(home, &vault, to.as_deref())?;
        let verdicts = grants::explain(home, &vault, &who, &label, usage, field.as_deref())?;
        let allowing = verdicts.iter().filter(|verdict| verdict.objection.is_none());
        let ask = allowing.map(|verdict| verdict.grant.ask).max();
        let frozen = secrets::freeze_on(home, &who);
        let mut page = Page::of(match (&frozen, ask) {
            (Some(freeze), _) => format!("Denied: {}", freeze.message),
            (_, None) if verdicts.is_empty() => format!("Denied: {who} has no grant on it."),
            (_, None) => "Denied: no grant allows it.".to_owned(),
            (_, Some(true)) => "Allowed, each time that you approve.".to_owned(),
            (_, Some(false)) => "Allowed.".to_owned(),
        });
        for Verdict { grant, objection } in &verdicts {
            describe(page.gap(), grant);
            let verdict = objection.as_deref().unwrap_or("allows it");
            page.row("Verdict", format_args!("This grant {verdict}."));
        }
        let (frozen, allowed) = (frozen.is_some(), frozen.is_none() && ask.is_some());
        let result = json!({"allowed": allowed, "ask": ask == Some(true), "frozen": frozen, "grants": verdicts});
        context.out.show(&result, &page)
    }
}

impl List {
    pub fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        let all = match secrets::open_existing(home, &context.terminal())? {
            Some(vault) => {
                let who =
                    self.to.map(|to| grants::recipient(home, &vault, Some(&to))).transpose()?;
                grants::list(home, &vault, self.label.as_deref(), who.as_deref())?
            }
            None => Vec::new(),
        };
        let mut page =
            if all.is_empty() { Page::of("There are no grants.") } else { Page::default() };
        for grant in &all {
            describe(page.gap(), grant);
            grant.warnings.iter().fold(&mut page, |page, warning| page.row("Warning", warning));
        }
        context.out.show(&json!({"grants": all}), &page)
    }
}

pub fn revoke(context: &Context, id: &str) -> Result<()> {
    let revoked = grants::revoke(&context.home, &open(context)?, id)?;
    let mut page = Page::of("Revoked, in running servers too.");
    describe(page.gap(), &revoked);
    context.out.show(&revoked, &page)
}

fn describe(page: &mut Page, grant: &Described) {
    let text = |text: &str| printable(text, usize::MAX);
    let what = if matches!(grant.target, Target::Item(_)) { "Secret" } else { "Whole profile" };
    page.line(format_args!("Grant {}", grant.id)).row(what, text(&grant.label));
    page.optional_row("Field", grant.field.as_deref().map(text));
    match &grant.to_name {
        Some(name) => page.row("To", format_args!("{} ({})", text(name), grant.to)),
        None => page.row("To", text(&grant.to)),
    };
    page.row("May", text(&grant.usage)).optional_row("Sent as", grant.sent_as.as_deref().map(text));
    page.optional_row("Archives", grant.archives.then_some("pass the proxy, unscrubbed"));
    if let (Some(variable), Some(directory)) = (&grant.variable, &grant.directory) {
        page.row("Variable", variable).row("In", text(&directory.to_string_lossy()));
    }
    if let Some(slots) = &grant.slots {
        let slots: Vec<_> = slots.iter().map(|name| format!("{{{name}}}")).collect();
        page.row("Agent fills", if slots.is_empty() { "nothing".into() } else { slots.join(" ") });
    }
    if grant.slots.iter().flatten().any(|name| !grant.patterns.contains_key(name)) {
        page.row("Slots take", "plain words, unless --slot gave a pattern");
    }
    page.optional_row("Asks you", grant.ask.then_some("each time"));
    let expiry = if grant.live { "Expires" } else { "ENDED; expiry" };
    page.optional_row(expiry, grant.expires_at.map(format_time));
}
