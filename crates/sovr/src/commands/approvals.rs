//! `sovr approvals`, `sovr approve` and `sovr deny`.

use clap::Args;
use serde_json::json;
use sovr_core::{Error, Id, Result};
use sovr_gate::approval::{ApprovalView, Status};
use sovr_owner::approvals::{self, Request, Route};
use sovr_owner::unseal::Unsealer;

use crate::Context;
use crate::output::Page;
use crate::terminal::{confirm_at_terminal, was_passphrase_typed};

#[derive(Args)]
pub struct Decide {
    /// The approval's id, as `sovr approvals` shows it
    #[arg(value_name = "APPROVAL")]
    pub id: Id,
}

/// An identity that cannot be read fails the command, but does not hide the others' requests.
pub fn list(context: &Context) -> Result<()> {
    let (mut requests, mut failure) = (Vec::new(), None);
    let (prompt, mut views) = (context.terminal(), Vec::new());
    for dir in approvals::folders(&context.home)? {
        match approvals::pending(&dir) {
            Ok(pending) => views.extend(pending.into_iter().map(|request| request.view)),
            Err(error) => failure = Some(error),
        }
    }
    let (mut page, mut unsealer) = (Page::default(), Unsealer::new(&context.home, &prompt));
    for mut view in views {
        let (id, opened) = (view.id, unsealer.request(&mut view));
        let mut request = Request::from(view);
        if let Err(Error { message, hint, .. }) = opened {
            request.text += &format!("\n{message}\n{hint}");
        }
        page.gap().line(&request.text).gap();
        page.row("To allow it", context.command(format_args!("approve {id}")));
        page.row("To refuse it", context.command(format_args!("deny {id}")));
        requests.push(request);
    }
    if requests.is_empty() && failure.is_none() {
        let home = context.home.root().display();
        page.line(format_args!("Nothing waits for your approval in {home}."));
    }
    context.out.conclude(json!({"approvals": requests}), &page, failure)
}

pub fn approve(context: &Context, id: Id) -> Result<()> {
    let (home, prompt) = (&context.home, context.terminal());
    let (mut view, mut unsealer) = (approvals::show(home, id)?.view, Unsealer::new(home, &prompt));
    unsealer.request(&mut view)?;
    // A passphrase that was typed before the request was shown does not approve it, so ask.
    if !was_passphrase_typed() {
        context.out.say(Page::of(&view).gap())?;
    } else if !confirm_at_terminal(Page::of(&view).gap(), "Approve it?", false)? {
        let hint = format!("It still waits. `sovr deny {id}` refuses it.");
        return Err(Error::invalid("Nothing was approved.", hint));
    }
    let authority = unsealer.into_authority()?;
    approvals::approve(home, id, &view.fingerprint, &authority, Route::Command)?;
    let request = Request::from(ApprovalView { status: Status::Approved, ..view });
    let page = Page::of(format_args!(
        "Approved. It goes ahead once the agent repeats its call with approvalId {id}, or a program under `sovr run` repeats its request."
    ));
    context.out.show(&request, &page)
}

pub fn deny(context: &Context, id: Id) -> Result<()> {
    let request = approvals::deny(&context.home, id, Route::Command)?;
    let mut page = request.as_ref().map(|request| Page::of(&request.text)).unwrap_or_default();
    page.gap().line(format_args!("Denied. Approval {id} will never be used."));
    match request {
        Some(request) => context.out.show(&request, &page),
        None => context.out.show(&json!({"id": id, "status": "denied"}), &page),
    }
}
