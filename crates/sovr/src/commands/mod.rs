//! One module for each group of commands, holding its arguments and its output.

pub mod approvals;
pub mod audit;
pub mod backup;
pub mod contact;
pub mod doctor;
pub mod faucet;
pub mod freeze;
pub mod identity;
pub mod key;
pub mod ledger;
pub mod mcp;
pub mod memory;
pub mod policy;
pub mod relay;
pub mod serve;
pub mod status;
pub mod xmr;

use clap::Args;
use sovr_core::Result;
use sovr_home::{Home, IdentityDir};

use crate::Context;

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

    /// The identity that was named, or else every one.
    pub fn or_all(&self, context: &Context) -> Result<Vec<IdentityDir>> {
        match self.identity {
            Some(_) => Ok(vec![self.find(context)?]),
            None => context.home.identities(),
        }
    }
}

impl Context {
    /// A command to suggest, with `--home` if it would not find this home without.
    pub fn command(&self, words: impl std::fmt::Display) -> String {
        if Home::locate(None).is_ok_and(|usual| usual.root() == self.home.root()) {
            format!("sovr {words}")
        } else {
            format!("sovr {} {words}", self.home.flag())
        }
    }
}
