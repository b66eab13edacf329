//! `sovr key`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use sovr_agent::access::{ApiKey, Grant, Scope};
use sovr_core::Result;
use sovr_owner::api_keys;

use crate::Context;
use crate::output::Page;

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Make a key and show it, once; from then on every caller needs one
    Add(Add),
    /// List the keys, without their secrets
    List,
    /// End a key at once, in every running server
    Revoke {
        /// The key's name
        name: String,
    },
}

#[derive(Args)]
pub struct Add {
    /// What to call it
    name: String,
    /// Memory: read, write, admin. Tools: identity, contacts, messaging, wallet, secrets. Also operator
    #[arg(long, value_name = "SCOPE,..", value_delimiter = ',', required = true)]
    scopes: Vec<Scope>,
    /// The identity that it acts as, by address or name
    #[arg(long, value_name = "ID")]
    identity: Option<String>,
    /// Let its client show approval forms; whoever holds the key can then approve payments
    #[arg(long)]
    forms: bool,
}

impl KeyCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add(command) => command.run(context),
            Self::List => list(context),
            Self::Revoke { name } => {
                api_keys::revoke(&context.home, &name)?;
                let page = Page::of(format_args!("Revoked {name}."));
                context.out.show(&json!({ "id": name, "revoked": true }), &page)
            }
        }
    }
}

impl Add {
    fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        let grant =
            Grant::new(home, &self.name, self.scopes, self.identity.as_deref(), self.forms)?;
        let secret = api_keys::add(home, grant.clone(), &context.authority()?)?;
        let mut page = Page::of(format_args!("Added {}: {}", grant.id, describe(&grant)));
        page.gap().indented(&secret).gap();
        page.line("It is not shown again. Clients send it as `Authorization: Bearer KEY`.");
        let mut result = json!(grant);
        result["key"] = secret.as_str().into();
        context.out.show(&result, &page)
    }
}

fn list(context: &Context) -> Result<()> {
    let (mut page, mut keys) = (Page::default(), Vec::<Value>::new());
    for ApiKey { grant, revoked_at, .. } in api_keys::list(&context.home)? {
        page.row(&grant.id, if revoked_at.is_some() { "revoked".into() } else { describe(&grant) });
        let mut key = json!(grant);
        key["revokedAt"] = revoked_at.into();
        keys.push(key);
    }
    if keys.is_empty() {
        page.line(format_args!(
            "No keys. Make one: {}",
            context.command("key add NAME --scopes read")
        ));
    }
    context.out.show(&json!({ "keys": keys }), &page)
}

fn describe(grant: &Grant) -> String {
    let scopes: Vec<_> = grant.scopes.iter().map(|scope| scope.name()).collect();
    let identity = grant.identity.as_ref().map(|address| format!(" as {address}"));
    let forms = if grant.forms { "; may approve by form" } else { "" };
    format!("{}{}{forms}", scopes.join(", "), identity.unwrap_or_default())
}
