//! `sovr approvals`, `sovr approve` and `sovr deny`.

use clap::Args;
use serde_json::json;
use sovr_core::{Id, Result};
use sovr_owner::approvals::{self, Route};

use crate::Context;
use crate::output::Page;

#[derive(Args)]
pub struct Decide {
    /// The approval's id, as `sovr approvals` shows it
    #[arg(value_name = "APPROVAL")]
    pub id: Id,
}

/// An identity that cannot be read fails the command, but does not hide the others' requests.
pub fn list(context: &Context) -> Result<()> {
    let (mut requests, mut failure) = (Vec::new(), None);
    for dir in approvals::folders(&context.home)? {
        match approvals::pending(&dir) {
            Ok(pending) => requests.extend(pending),
            Err(error) => failure = Some(error),
        }
    }
    let mut page = Page::default();
    for request in &requests {
        let id = request.view.id;
        page.gap().line(&request.text).gap();
        page.row("To allow it", context.command(format_args!("approve {id}")));
        page.row("To refuse it", context.command(format_args!("deny {id}")));
    }
    if let Some(error) = failure {
        context.out.say(&page)?;
        return Err(error.with("approvals", json!(requests)));
    }
    if requests.is_empty() {
        page.line("Nothing waits for your approval.");
    }
    context.out.show(&json!({"approvals": requests}), &page)
}

impl Decide {
    pub fn approve(self, context: &Context) -> Result<()> {
        let shown = approvals::show(&context.home, self.id)?;
        context.out.say(Page::of(&shown.text).gap())?;
        let (authority, shown) = (context.authority()?, &shown.view.fingerprint);
        let request =
            approvals::approve(&context.home, self.id, shown, &authority, Route::Command)?;
        let page = Page::of(format_args!(
            "Approved. It goes ahead once the agent repeats its call with approvalId {}.",
            self.id
        ));
        context.out.show(&request, &page)
    }

    pub fn deny(self, context: &Context) -> Result<()> {
        let request = approvals::deny(&context.home, self.id, Route::Command)?;
        let mut page = request.as_ref().map(|request| Page::of(&request.text)).unwrap_or_default();
        page.gap().line(format_args!("Denied. Approval {} will never be used.", self.id));
        match request {
            Some(request) => context.out.show(&request, &page),
            None => context.out.show(&json!({"id": self.id, "status": "denied"}), &page),
        }
    }
}
