//! The one command that may get a secret. An agent only fills in its slots.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sovr_core::Result;
use sovr_core::text::{quoted, shell_word};

use crate::Refusal;

pub const DEFAULT_VARIABLE: &str = "ABADGE_SECRET";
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
    /// Without one, no mounted file can be passed to it.
    pub fn has_slot(&self) -> bool {
        !self.slots().is_empty()
    }

    /// The names of the parts that an agent chooses, in order.
    pub fn slots(&self) -> Vec<&str> {
        self.args.iter().flat_map(|arg| Word::parse(arg).slots).collect()
    }

    /// Refuses a word with several slots, since nothing says where one would end.
    pub fn check_slots(&self) -> Result<()> {
        let Some(word) = self.args.iter().find(|arg| Word::parse(arg).slots.len() > 1) else {
            return Ok(());
        };
        Err(Refusal::ValidationError.error(
            format!("{} has more than one slot.", quoted(word)),
            "Keep one slot in each word. For the text {name} itself, write {{name}}.",
        ))
    }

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
            let fits = match Word::parse(template).texts.as_slice() {
                [whole] if given != whole => {
                    return Err(format!("needs argument {position} to be {}", quoted(whole)));
                }
                [_] => true,
                [before, after] => given
                    .strip_prefix(before.as_str())
                    .and_then(|rest| rest.strip_suffix(after.as_str()))
                    .is_some_and(is_plain),
                _ => false,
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

/// One granted argument: fixed texts, with a slot between each two.
struct Word<'a> {
    texts: Vec<String>,
    slots: Vec<&'a str>,
}

impl<'a> Word<'a> {
    /// `{name}` is a slot, and `{{name}}` is the text `{name}`. Other braces, as in JSON, `${VAR}`
    /// or `%{http_code}`, stand for themselves.
    fn parse(mut rest: &'a str) -> Self {
        let (mut texts, mut slots, mut text) = (Vec::new(), Vec::new(), String::new());
        while let Some((before, inside)) = rest.split_once('{') {
            text.push_str(before);
            if let Some((name, after)) = inside.strip_prefix('{').and_then(|it| name_to(it, "}}")) {
                text.extend(["{", name, "}"]);
                rest = after;
            } else if let Some((name, after)) = name_to(inside, "}")
                && !before.ends_with(['$', '%'])
            {
                texts.push(std::mem::take(&mut text));
                slots.push(name);
                rest = after;
            } else {
                text.push('{');
                rest = inside;
            }
        }
        texts.push(text + rest);
        Self { texts, slots }
    }
}

/// A name that `close` ends, and what follows that.
fn name_to<'a>(text: &'a str, close: &str) -> Option<(&'a str, &'a str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|end| *end > 0)?;
    Some((&text[..end], text[end..].strip_prefix(close)?))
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
    fn only_a_bare_name_in_single_braces_is_a_slot() {
        for (template, texts) in [
            ("%{http_code}", &["%{http_code}"][..]),
            ("${HOME}{}{é}{a", &["${HOME}{}{é}{a"]),
            (r#"{"a":{"b":1}}"#, &[r#"{"a":{"b":1}}"#]),
            ("{{id}}", &["{id}"]),
            ("{{.id}}{{{end}}}", &["{{.id}}{{end}}"]),
            (r#"{"n":{number}}"#, &[r#"{"n":"#, "}"]),
            ("{{owner}}/{repo}", &["{owner}/", ""]),
            ("{owner}/{repo}", &["", "/", ""]),
        ] {
            assert_eq!(Word::parse(template).texts, texts, "{template}");
        }
    }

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
