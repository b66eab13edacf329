//! The one command that may get a secret. An agent only fills in its slots.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sovr_core::Result;
use sovr_core::text::{quoted, shell_word};

use crate::Refusal;

const MAX_SLOT_BYTES: usize = 1024;
/// A program or its loader obeys these.
const RESERVED: [&str; 20] = [
    "PATH",
    "HOME",
    "USER",
    "SHELL",
    "ENV",
    "BASH_ENV",
    "IFS",
    "NODE_OPTIONS",
    "NODE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "BUN_INSTALL",
    "BUN_CONFIG_REGISTRY",
    "PYTHONPATH",
    "PYTHONSTARTUP",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];
const RESERVED_PREFIXES: [&str; 2] = ["LD_", "DYLD_"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandRule {
    /// Absolute, so that no `PATH` chooses it.
    pub program: PathBuf,
    /// Each may hold one `{slot}`.
    pub args: Vec<String>,
    /// The variable that holds the secret.
    pub variable: String,
    pub directory: PathBuf,
    pub timeout_seconds: u64,
}

impl CommandRule {
    /// An agent may name the program by its path or its file name. `program` runs either way.
    pub(crate) fn admits(&self, command: &str, args: &[String]) -> Result<(), String> {
        if self.program.as_os_str() != command
            && self.program.file_name().is_none_or(|name| name != command)
        {
            return Err("is for another program".to_owned());
        }
        if args.len() != self.args.len() {
            return Err(format!("takes {} arguments", self.args.len()));
        }
        for ((position, template), given) in (1..).zip(&self.args).zip(args) {
            let fits = match around_slot(template) {
                Some((before, after)) => given
                    .strip_prefix(before)
                    .and_then(|rest| rest.strip_suffix(after))
                    .is_some_and(is_plain),
                None => given == template,
            };
            if !fits {
                return Err(format!(
                    "needs argument {position} to be {}; a slot cannot be empty, start with - + or @, or hold \"..\" or a control character",
                    quoted(template)
                ));
            }
        }
        Ok(())
    }
}

impl fmt::Display for CommandRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_word(&self.program.to_string_lossy()))?;
        self.args.iter().try_for_each(|arg| write!(f, " {}", shell_word(arg)))
    }
}

/// Whether a secret may be put in a variable of this name.
pub fn check_variable(name: &str) -> Result<()> {
    let well_formed = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let why = match well_formed {
        false => "is not made of capitals, digits and underscores",
        true if RESERVED.contains(&name)
            || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) =>
        {
            "is reserved"
        }
        true => return Ok(()),
    };
    Err(Refusal::ValidationError
        .error(format!("The variable name {} {why}.", quoted(name)), "Use one such as API_TOKEN."))
}

/// The text before and after the first `{name}`. Other braces, as in JSON or `${VAR}`, are literal.
fn around_slot(template: &str) -> Option<(&str, &str)> {
    template.match_indices('{').find_map(|(at, _)| {
        let (before, (name, after)) = (&template[..at], template[at + 1..].split_once('}')?);
        let is_name =
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        (is_name && !before.ends_with('$')).then_some((before, after))
    })
}

/// Not an option, a file of further arguments, or a way out of a folder.
fn is_plain(value: &str) -> bool {
    (1..=MAX_SLOT_BYTES).contains(&value.len())
        && !value.starts_with(['-', '+', '@'])
        && !value.contains(char::is_control)
        && !value.split('/').any(|segment| segment == "..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_fills_slots_and_chooses_nothing_else() {
        let args = ["view", "{number}", "--repo=acme/{name}.git"].map(str::to_owned).to_vec();
        let rule = CommandRule {
            program: "/usr/bin/gh".into(),
            args,
            variable: "GH_TOKEN".into(),
            directory: "/".into(),
            timeout_seconds: 1,
        };
        let admits = |command, args: &str| {
            rule.admits(command, &args.split(' ').map(str::to_owned).collect::<Vec<_>>()).is_ok()
        };
        assert!(
            admits("gh", "view 7 --repo=acme/web.git")
                && admits("/usr/bin/gh", "view $(id); --repo=acme/a.git")
        );
        for (command, args) in [
            ("./gh", "view 7 --repo=acme/web.git"),
            ("gh", "edit 7 --repo=acme/web.git"),
            ("gh", "view --web --repo=acme/web.git"),
            ("gh", "view @file --repo=acme/web.git"),
            ("gh", "view 7 --repo=acme/../evil/web.git"),
            ("gh", "view 7 --repo=acme/.git"),
            ("gh", "view 7 --repo=acme/web.git --web"),
        ] {
            assert!(!admits(command, args), "{command} {args}");
        }
    }
}
