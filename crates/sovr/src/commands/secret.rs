//! `sovr secret`.

mod grants;
mod items;
mod sent_as;
mod services;

use clap::Subcommand;
use sovr_core::Result;
use sovr_owner::secrets::{self, OwnerVault, VaultAdmin};

pub use self::items::open_to_store;
pub use self::sent_as::SentAs;
use crate::Context;

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Store one secret, typed or from stdin
    Add(items::Add),
    /// Store every variable of a .env file, or none
    Import(items::ImportFile),
    /// List the secrets, without their values
    List(items::InProfile),
    /// Print one value; this is audited
    Show(items::Show),
    /// Print every value, as a .env file or with --json; this is audited
    Export(items::InProfile),
    /// Mark values as settings, which output may show
    Plain(items::Plain),
    /// Delete a secret and its grants
    Rm {
        /// A label, PROFILE/LABEL or id
        label: String,
    },
    /// Let an identity or agent use a secret in one way
    Grant(Box<grants::Grant>),
    /// List the services whose grants sovr knows
    Services,
    /// List the grants
    Grants(grants::List),
    /// End a grant at once
    Revoke {
        /// The grant's id, as `sovr secret grants` shows it
        #[arg(value_name = "GRANT")]
        id: String,
    },
    /// Say whether a use would be allowed, and why
    Explain(grants::Explain),
}

impl SecretCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add(command) => command.run(context),
            Self::Import(command) => command.run(context),
            Self::List(command) => command.list(context),
            Self::Show(command) => command.run(context),
            Self::Export(command) => command.export(context),
            Self::Plain(command) => command.run(context),
            Self::Rm { label } => items::remove(context, &label),
            Self::Grant(command) => command.run(context),
            Self::Services => services::list(context),
            Self::Grants(command) => command.run(context),
            Self::Revoke { id } => grants::revoke(context, &id),
            Self::Explain(command) => command.run(context),
        }
    }
}

fn open(context: &Context) -> Result<VaultAdmin> {
    secrets::open(&context.home, &context.terminal())
}

pub fn open_as_owner(context: &Context) -> Result<OwnerVault> {
    open(context)?.as_owner(&context.authority()?)
}
