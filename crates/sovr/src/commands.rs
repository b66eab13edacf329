//! One module for each group of commands, holding its arguments and its output.

pub mod agent;
pub mod approvals;
pub mod audit;
pub mod backup;
pub mod console;
pub mod contact;
pub mod doctor;
pub mod exec;
pub mod faucet;
pub mod freeze;
pub mod guarding;
pub mod identity;
pub mod key;
pub mod ledger;
pub mod manual;
pub mod mcp;
#[cfg(feature = "memory")]
pub mod memory;
#[cfg(all(feature = "memory", feature = "postgres"))]
pub mod migrate;
pub mod owner;
pub mod payment;
pub mod policy;
#[cfg(feature = "relay-server")]
pub mod relay;
pub mod run;
pub mod secret;
pub mod serve;
pub mod setup;
pub mod statement;
pub mod status;
pub mod unlock;
pub mod wrap;
pub mod xmr;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use sovr_core::text::shell_word;
use sovr_core::{HOME_NAME, Result};
use sovr_home::{Authority, Home, IdentityDir, ScopeDir};
use sovr_keys::PASSPHRASE_VAR;
use sovr_owner::custody::Prompt;
use sovr_owner::secrets::home_is_in_use;

use crate::Context;
use crate::features::VERSION;
use crate::terminal::Terminal;

#[derive(Args)]
pub struct Who {
    /// The identity's address or name; may be left out when the home has only one
    #[arg(value_name = "ID")]
    identity: Option<String>,
}

impl Who {
    pub fn find(&self, context: &Context) -> Result<IdentityDir> {
        context.home.find(self.identity.as_deref())
    }

    /// For commands that also take `@home`, which is meant in a home that has nothing else.
    pub fn find_or_home(&self, context: &Context) -> Result<ScopeDir> {
        let home = &context.home;
        if self.is_home() || (self.covers_home(context) && home.identities()?.is_empty()) {
            return Ok(home.dir());
        }
        self.find(context).map(ScopeDir::from)
    }

    /// Whether `@home` is in use, and no identity was named in its place.
    pub fn covers_home(&self, context: &Context) -> bool {
        (self.identity.is_none() || self.is_home()) && home_is_in_use(&context.home)
    }

    fn is_home(&self) -> bool {
        self.identity.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(HOME_NAME))
    }

    /// The identity that was named, or else every one.
    pub fn or_all(&self, context: &Context) -> Result<Vec<IdentityDir>> {
        match self.identity {
            Some(_) if self.is_home() => Ok(Vec::new()),
            Some(_) => Ok(vec![self.find(context)?]),
            None => context.home.identities(),
        }
    }
}

impl Context {
    pub fn terminal(&self) -> Terminal {
        let owner_passphrase_file = self.owner_passphrase_file.clone();
        Terminal { new_passphrase_var: PASSPHRASE_VAR, owner_passphrase_file }
    }

    pub fn program(&self) -> sovr_holder::Program {
        let (version, database_flag) = (VERSION.clone(), self.database_flag.clone());
        sovr_holder::Program { version, database_flag }
    }

    pub fn authority(&self) -> Result<Authority> {
        self.terminal().authority(&self.home)
    }

    /// A command to suggest, with the flags that it needs to find this home and its database.
    pub fn command(&self, words: impl std::fmt::Display) -> String {
        let mut line = vec!["sovr".to_owned()];
        if !Home::locate(None).is_ok_and(|usual| usual == self.home.root()) {
            line.push(self.home.flag());
        }
        if let Some(url) = &self.database_flag {
            line.push(format!("--database-url {}", shell_word(url)));
        }
        format!("{} {words}", line.join(" "))
    }
}

/// Parses an argument by a table of names, which `--help` lists.
fn one_of<T: Copy + Send + Sync>(
    table: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(table.iter().map(|(name, _)| *name)).try_map(|given| {
        let found = table.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given));
        found.map(|(_, value)| *value).ok_or("it is not one of the possible values")
    })
}
