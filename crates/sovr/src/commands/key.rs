//! `sovr key`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use sovr_agent::api_key_store::ApiKeyStore;
use sovr_core::Result;
use sovr_owner::api_keys;
use sovr_server::api_keys::{ApiKey, ApiScope, Rights};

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
    scopes: Vec<ApiScope>,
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
        let (home, store) = (&context.home, ApiKeyStore::new(&context.home));
        let rights =
            Rights::new(&store, &self.name, self.scopes, self.identity.as_deref(), self.forms)?;
        let secret = api_keys::add(home, rights.clone(), &context.authority()?)?;
        let mut page = Page::of(format_args!("Added {}: {}", rights.id, describe(&rights)));
        page.gap().indented(&secret).gap();
        page.line("It is not shown again. Clients send it as `Authorization: Bearer KEY`.");
        let mut result = json!(rights);
        result["key"] = secret.as_str().into();
        context.out.show(&result, &page)
    }
}

fn list(context: &Context) -> Result<()> {
    let (mut page, mut keys) = (Page::default(), Vec::<Value>::new());
    let stored = api_keys::stored(&context.home)?.unwrap_or_default();
    for ApiKey { rights, revoked_at, .. } in stored.keys {
        let state = if revoked_at.is_some() { "revoked".into() } else { describe(&rights) };
        page.row(&rights.id, state);
        let mut key = json!(rights);
        key["revokedAt"] = revoked_at.into();
        keys.push(key);
    }
    if keys.is_empty() {
        let add = context.command("key add NAME --scopes read");
        page.line(format_args!("No keys. Make one: {add}"));
    }
    context.out.show(&json!({ "keys": keys }), &page)
}

fn describe(rights: &Rights) -> String {
    let scopes: Vec<_> = rights.scopes.iter().map(|scope| scope.name()).collect();
    let identity = rights.identity.as_ref().map(|address| format!(" as {address}"));
    let forms = if rights.forms { "; may approve by form" } else { "" };
    format!("{}{}{forms}", scopes.join(", "), identity.unwrap_or_default())
}
