//! `sovr doctor`.

use clap::Args;
use serde_json::json;
use sovr_agent::{ClientUser, Protection};
use sovr_core::{Error, Result};
use sovr_owner::doctor::{self, Finding, Level};

use super::Who;
use crate::output::{Page, count};
use crate::{Context, block_on};

#[derive(Args)]
#[command(mut_arg("identity", |id| id.help("One identity's address or name [default: all]")))]
pub struct Doctor {
    #[command(flatten)]
    who: Who,
    /// The user id under which the agent runs, to judge the boundary by
    #[arg(long, value_name = "UID")]
    agent_uid: Option<u32>,
}

impl Doctor {
    pub fn run(self, context: &Context) -> Result<()> {
        let (home, dirs) = (context.home.root().to_string_lossy(), self.who.or_all(context)?);
        // Each part is printed as it is ready, since a silent node takes its full time limit.
        context.out.say(&Page::of(&home))?;
        let mut findings = block_on(async { Ok(doctor::examine_home(&context.home).await) })?;
        context.out.say(&describe(&findings))?;
        let mut identities = Vec::new();
        for dir in &dirs {
            context.out.say(&Page::of(dir.label()))?;
            let checkup = block_on(async { Ok(doctor::examine_identity(dir).await) })?;
            context.out.say(&describe(&checkup.findings))?;
            identities.push(checkup);
        }

        let agent = self.agent_uid.map_or(ClientUser::Unknown, ClientUser::User);
        let protection = Protection::of(&context.home, agent);
        let boundary =
            [doctor::examine_jail(), doctor::examine_protection(&context.home, protection)];
        context.out.say(&describe(&boundary))?;
        findings.extend(boundary);

        let all = findings.iter().chain(identities.iter().flat_map(|it| &it.findings));
        let at = |level| all.clone().filter(|finding| finding.level == level).count();
        let problems = at(Level::Problem);
        let summary = format!(
            "Found {} and {}.",
            count(problems, "problem", "problems"),
            count(at(Level::Warning), "warning", "warnings")
        );
        let report = json!({
            "ok": problems == 0, "home": home, "protection": protection,
            "findings": findings, "identities": identities,
        });
        if problems > 0 {
            let hint = "Follow each problem's advice, and run it again.";
            let failure = Some(Error::unavailable(summary, hint));
            return context.out.conclude(report, &Page::default(), failure);
        }
        let mut page = Page::of(summary);
        if context.home.identities()?.is_empty() {
            let init = context.command("init");
            page.line(format_args!("There is no identity. To make one: {init}"));
        }
        context.out.show(&report, &page)
    }
}

fn describe(findings: &[Finding]) -> Page {
    let mut page = Page::default();
    for Finding { check, level, message, hint } in findings {
        let level = match level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Problem => "PROBLEM",
        };
        page.row(format_args!("{level:7}  {check}"), message);
        page.optional_row("", hint.as_ref());
    }
    page.gap();
    page
}
