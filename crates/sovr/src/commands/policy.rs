//! `sovr set-autonomy` and `sovr policy`.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, Subcommand};
use serde::Serialize;
use serde_json::json;
use sovr_core::text::{printable, quoted};
use sovr_core::{Code, Error, Network, Result};
use sovr_gate::Policy;
use sovr_gate::policy::{Cap, Mode, POLICY_FILE, ReplyRule};
use sovr_home::{IdentityDir, files};
use sovr_owner::autonomy::{self, Edit, Setting, mode_name};
use sovr_wallet::{WalletSettings, policy_warnings, unmatchable_payees};

use super::{Who, one_of};
use crate::Context;
use crate::output::Page;

const MODES: &[(&str, Mode)] = &[("guardian", Mode::Guardian), ("sovereign", Mode::Sovereign)];

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct SetAutonomy {
    #[command(flatten)]
    who: Who,
    /// guardian asks you about larger payments; sovereign pays anything within the caps
    #[arg(long, group = "change", ignore_case = true, value_parser = one_of(MODES))]
    mode: Option<Mode>,
    /// Set a cap, higher or lower. KEY is per_tx_max, daily_max, require_human_above, fee_max or
    /// daily_fee_max
    #[arg(long, group = "change", value_names = ["CHAIN", "KEY", "VALUE"], num_args = 3)]
    #[arg(allow_negative_numbers = true)]
    raise_cap: Vec<String>,
    /// Freeze after this many denials in a row; 0 is off
    #[arg(long, group = "change", value_name = "N")]
    auto_freeze_denials: Option<u32>,
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Show a policy as sovr understands it; exit with 1 if it does not load
    Check {
        /// A file, or the identity whose policy to check
        #[arg(value_name = "FILE|ID")]
        target: Option<String>,
    },
    /// Show how the settings differ from what the owner key signed, and sign them
    #[command(mut_arg("identity", |id| id.help("One identity's address or name, or @home [default: all]")))]
    Sign(Who),
}

#[derive(Serialize)]
struct Edited {
    #[serde(flatten)]
    edit: Edit,
    warnings: Vec<String>,
}

impl SetAutonomy {
    pub fn run(self, context: &Context) -> Result<()> {
        let mut settings = Vec::from_iter(self.mode.map(Setting::Mode));
        for [chain, key, value] in self.raise_cap.as_chunks().0 {
            settings.push(Setting::cap(chain, key, value)?);
        }
        settings.extend(self.auto_freeze_denials.map(Setting::AutoFreezeDenials));
        let dir = self.who.find(context)?;
        let edit = autonomy::set(&dir, &settings, &context.authority()?)?;
        let warnings = policy_warnings(&edit.policy, &networks(&dir));

        let mut page = Page::of(format_args!("Changed {}:", edit.file.display()));
        for change in &edit.changes {
            let [from, to] = [&change.from, &change.to].map(|it| it.as_deref().unwrap_or("unset"));
            page.row(&change.key, format_args!("{from} -> {to}"));
        }
        page.line("It holds from the agent's next action.");
        if let Some(shared) = &edit.copied_from {
            let shared = shared.display();
            page.line(format_args!("The file is a copy of {shared}, and no longer follows it."));
        }
        page.warnings(&warnings);
        context.out.show(&Edited { edit, warnings }, &page)
    }
}

impl PolicyCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        let target = match self {
            Self::Check { target } => target,
            Self::Sign(who) => return super::owner::sign(context, &who),
        };
        let (source, networks, unsigned) = match find_policy(context, target.as_deref())? {
            Target::File(path) => (Some(read(path)?), Vec::new(), None),
            Target::Identity(dir) => {
                (Policy::source(&dir)?, networks(&dir), dir.ensure_signed().err())
            }
        };
        let (policy, mut page) = match &source {
            Some((path, text)) => {
                let policy = Policy::parse(text, path)?;
                let verdict = match unmatchable_payees(&policy, &networks).is_empty() {
                    true => "is valid",
                    false => "names payees that can never be paid",
                };
                (policy, Page::of(format_args!("{} {verdict}.", path.display())))
            }
            None => (Policy::default(), Page::of("There is no policy file, so the defaults hold.")),
        };
        let mut warnings = policy_warnings(&policy, &networks);
        warnings.extend(unsigned.map(|error| error.to_string()));
        describe(&mut page, &policy);
        page.warnings(&warnings);
        let file = source.as_ref().map(|(path, _)| path.to_string_lossy());
        let result = json!({"file": file, "policy": policy.report(), "warnings": warnings});
        context.out.show(&result, &page)
    }
}

enum Target {
    File(PathBuf),
    Identity(IdentityDir),
}

fn find_policy(context: &Context, target: Option<&str>) -> Result<Target> {
    // A file comes first, since an agent may give an identity any name.
    if let Some(file) = target.filter(|text| text.contains('/') || Path::new(text).is_file()) {
        return Ok(Target::File(file.into()));
    }
    let shared = context.home.root().join(POLICY_FILE);
    match (target, context.home.find(target)) {
        (_, Ok(dir)) => Ok(Target::Identity(dir)),
        (Some(file), Err(_)) if file.contains('.') => Ok(Target::File(file.into())),
        (None, Err(error)) if error.code == Code::NotFound && shared.exists() => {
            Ok(Target::File(shared))
        }
        (_, Err(error)) => Err(error),
    }
}

fn read(path: PathBuf) -> Result<(PathBuf, String)> {
    let text = files::read_text(&path)?.ok_or_else(|| {
        let message = format!("There is no file {}.", path.display());
        Error::not_found(message, "Give a policy file's path, or an identity.")
    })?;
    Ok((path, text))
}

/// Wallet settings are needed only for warnings here, so an error in them is just logged.
fn networks(dir: &IdentityDir) -> Vec<Network> {
    let settings = WalletSettings::load(dir).inspect_err(|error| tracing::warn!("{error}"));
    settings.map(|settings| settings.networks()).unwrap_or_default()
}

fn describe(page: &mut Page, policy: &Policy) {
    for (chain, caps) in &policy.spending {
        page.gap().line(format_args!("Spending {chain}"));
        for cap in Cap::ALL {
            let amount = caps.get(cap).map(|amount| cap.unit(*chain).label(amount));
            page.row(cap.key(), amount.as_deref().unwrap_or("unset"));
        }
        match caps.payees.as_deref() {
            None => page.row("payees", "anyone"),
            Some([]) => page.row("payees", "nobody"),
            Some(payees) => page.row("payees", printable(&payees.join(", "), usize::MAX)),
        };
    }
    let sellers = Vec::from(policy.sellers.clone());
    let sellers = if sellers.is_empty() { "nobody".to_owned() } else { sellers.join(", ") };
    let reply_rule = match policy.messaging.auto_reply_requires {
        ReplyRule::Contact => "contact",
        ReplyRule::Anyone => "anyone",
    };
    page.gap()
        .line("Other settings")
        .row("autonomy.mode", mode_name(policy.mode))
        .row("autonomy.auto_freeze_denials", policy.auto_freeze_denials)
        .row("spending.sellers", sellers)
        .row("approval.prompt", policy.approval_prompt)
        .row("messaging.allowlist_only", policy.messaging.allowlist_only)
        .row("messaging.rate_limit", policy.messaging.rate_limit)
        .row("messaging.auto_reply_requires", reply_rule)
        .row("audit.enabled", policy.audit_enabled);
    if let Some(text) = &policy.guardian_responses {
        page.row("recovery.guardian_responses", format_args!("{} (no effect)", quoted(text)));
    }
}
