//! Which boundary stands between the agent and the owner's powers.

use std::os::unix::fs::MetadataExt;

use serde::Serialize;
use sovr_home::Home;

const ROOT: u32 = 0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protection {
    #[default]
    Model,
    OwnerKey,
    Jail,
    SeparateUser,
}

/// Where the agent runs, as far as that is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientUser {
    Unknown,
    User(u32),
    OtherMachine,
    /// Under `sovr run`.
    Jailed,
}

impl Protection {
    /// Whatever is in doubt counts as the weaker boundary.
    pub fn of(home: &Home, agent: ClientUser) -> Self {
        let folder = home.root().metadata().ok().filter(|folder| folder.mode() & 0o077 == 0);
        let is_shut_out = folder.is_some_and(|folder| match agent {
            ClientUser::Unknown | ClientUser::Jailed => false,
            ClientUser::User(user) => {
                ![ROOT, folder.uid(), rustix::process::geteuid().as_raw()].contains(&user)
            }
            ClientUser::OtherMachine => true,
        });
        match home.owner() {
            _ if agent == ClientUser::Jailed => Self::Jail,
            _ if is_shut_out => Self::SeparateUser,
            Ok(Some(_)) => Self::OwnerKey,
            _ => Self::Model,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::OwnerKey => "owner-key",
            Self::Jail => "jail",
            Self::SeparateUser => "separate-user",
        }
    }

    /// What it stops, and what it does not.
    pub fn note(self) -> &'static str {
        match self {
            Self::Model => {
                "The caps bind what arrives over MCP. An agent with a shell as this user can \
                 approve, raise caps and unfreeze."
            }
            Self::OwnerKey => {
                "Loosening needs the owner's passphrase. Outside `sovr run`, a shell as this user \
                 can still put back older files, replace this program, and get at keys that are not \
                 in human custody."
            }
            Self::Jail => {
                "The agent's shell sees its project, and no key, secret or outside process. It can \
                 still spend within the caps, use its grants, and change code that the owner runs."
            }
            Self::SeparateUser => {
                "The agent runs as another user or on another machine, and cannot reach the home. \
                 That does not stop root, an agent that can become this user, or spending within \
                 the caps. Behind a proxy, it is the proxy that is judged."
            }
        }
    }
}
