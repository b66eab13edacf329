//! `sovr secret services`, and the grants that are proposed for a secret that was just stored.

use serde_json::json;
use sovr_core::Result;
use sovr_core::text::shell_word;
use sovr_owner::secrets::OwnerVault;
use sovr_owner::secrets::grants::{self, NewGrant, Usage};
use sovr_owner::secrets::proposals::Proposal;
use sovr_owner::secrets::services::Service;

use crate::Context;
use crate::output::Page;
use crate::terminal::confirm;

pub fn list(context: &Context) -> Result<()> {
    let (mut page, mut rows) = (Page::default(), Vec::new());
    for service in Service::all()? {
        let (Service { name, variables, source, .. }, grants) = (&service, service.summary());
        page.line(format_args!("{name}: {}", variables.join(", "))).indented(&grants.join("\n"));
        rows.push(
            json!({ "name": name, "variables": variables, "grants": grants, "source": source }),
        );
    }
    context.out.show(&json!({ "services": rows }), &page)
}

/// Asks about each at a terminal. Otherwise, and for a no, it prints the command that grants it later.
pub fn offer(
    context: &Context,
    vault: &OwnerVault,
    proposals: &[Proposal],
    profile: Option<&str>,
) -> Result<()> {
    let asked =
        grants::recipient(&context.home, vault, None).ok().filter(|_| context.out.is_interactive());
    for Proposal { id, label, service, grants: lines } in proposals {
        let mut page = Page::of(format_args!(
            "\n{label} looks like a key for {service}, which would be granted for:"
        ));
        context.out.say(page.indented(&lines.join("\n")))?;
        let outcome = match &asked {
            Some(who) if confirm("Let your agent use it there?")? => {
                let usage =
                    Usage::Service { name: service.clone(), base: None, methods: Vec::new() };
                let new = NewGrant {
                    selector: id.clone(),
                    whole_profile: false,
                    who: who.clone(),
                    usage,
                    field: None,
                    expires: None,
                    ask: false,
                };
                grants::grant(&context.home, vault, new, |_| Ok(false))?;
                "Granted.".to_owned()
            }
            _ => {
                let is_enough = vault.item(label).is_ok_and(|it| it.id == *id);
                let selector = shell_word(&if is_enough {
                    label.clone()
                } else {
                    format!("{}/{label}", profile.unwrap_or("default"))
                });
                format!(
                    "To grant it: {}",
                    context.command(format_args!("secret grant {selector} --service {service}"))
                )
            }
        };
        context.out.say(&Page::of(outcome))?;
    }
    Ok(())
}
