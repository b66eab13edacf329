//! Where a caller's commands start.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use sovr_core::{Error, Result};
use sovr_jail::{Jail, Launch, is_own_variable};

use crate::{CommandRule, denied};

/// For a grant that has none of the owner's.
const USUAL_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

#[derive(Clone, Serialize, Deserialize)]
pub enum Place {
    /// A command of the agent's choice gets these, from the process that the client started.
    Unjailed {
        directory: Option<OsString>,
        variables: Vec<(OsString, OsString)>,
    },
    Jail(Box<Jail>),
}

impl Place {
    pub fn of_this_process() -> Self {
        let variables = std::env::vars_os().filter(|(name, _)| !is_own_variable(name)).collect();
        Self::Unjailed { directory: std::env::current_dir().ok().map(Into::into), variables }
    }

    /// `files` are the mounted secrets that it is passed.
    pub(super) fn owners_command(&self, rule: &CommandRule, files: &[&Path]) -> Result<Launch> {
        let usual = USUAL_PATH.map(PathBuf::from);
        let search_path = if rule.search_path.is_empty() { &usual } else { &rule.search_path[..] };
        if let Self::Jail(jail) = self {
            return jail.granted(&rule.program, &rule.directory, search_path, files);
        }
        let mut command = Command::new(&rule.program);
        command
            .current_dir(&rule.directory)
            .env_clear()
            .envs(rule.home.iter().map(|it| ("HOME", it)));
        command.env("PATH", std::env::join_paths(search_path).map_err(Error::internal)?);
        Ok(command.into())
    }

    pub(super) fn any_command(&self, program: &str) -> Result<Launch> {
        let Self::Unjailed { directory, variables } = self else {
            return Err(denied(
                "A grant for any command does not hold under `sovr run`.",
                "Ask the owner for a --run grant.",
            ));
        };
        let mut command = Command::new(program);
        command.env_clear().envs(variables.iter().cloned());
        directory.iter().for_each(|directory| _ = command.current_dir(directory));
        Ok(command.into())
    }
}
