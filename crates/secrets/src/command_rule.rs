//! The one command that may get a secret. An agent only fills in its slots.

mod shell;
mod slot;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sovr_core::Result;
use sovr_core::text::{quoted, shell_word};

use self::slot::Pattern;
use crate::invalid;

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
    /// Regular expressions, by the slot's name. A slot without one takes plain words.
    #[serde(default)]
    pub patterns: BTreeMap<String, String>,
    /// Whether the owner has accepted the risk of a [`Self::shell_slot`].
    #[serde(default)]
    pub shell_accepted: bool,
    /// The owner's `PATH` when it was granted.
    #[serde(default)]
    pub search_path: Vec<PathBuf>,
    /// The owner's `HOME` then.
    #[serde(default)]
    pub home: Option<PathBuf>,
}

impl CommandRule {
    /// A mounted file can be passed to a command only through a slot.
    pub fn has_slot(&self) -> bool {
        !self.slots().is_empty()
    }

    /// The names of the parts that an agent chooses, in order.
    pub fn slots(&self) -> Vec<&str> {
        self.args.iter().flat_map(|arg| Word::parse(arg).slots).collect()
    }

    /// Refuses a bad pattern, and a word with several slots, where nothing says where one ends.
    pub fn check_slots(&self) -> Result<()> {
        if let Some(word) = self.args.iter().find(|arg| Word::parse(arg).slots.len() > 1) {
            return Err(invalid(
                format!("{} has more than one slot.", quoted(word)),
                "Keep one slot in each word. For the text {name} itself, write {{name}}.",
            ));
        }
        for (name, pattern) in &self.patterns {
            if !self.slots().contains(&name.as_str()) {
                return Err(invalid(
                    format!("The command has no slot {}.", quoted(name)),
                    "For {id}, write --slot 'id=[0-9]+'.",
                ));
            }
            Pattern::parse(pattern)?;
        }
        Ok(())
    }

    /// The first slot through which an agent could run code of its own.
    pub fn shell_slot(&self) -> Option<&str> {
        self.args.iter().enumerate().find_map(|(place, arg)| {
            let Word { texts, slots } = Word::parse(arg);
            let (name, is_whole_word) = (*slots.first()?, texts.iter().all(String::is_empty));
            if !shell::runs_argument(&self.program, &self.args[..place], texts.first()?) {
                return None;
            }
            let pattern = self.patterns.get(name).and_then(|text| Pattern::parse(text).ok());
            pattern.is_none_or(|pattern| pattern.can_be_code(is_whole_word)).then_some(name)
        })
    }

    /// The shell slot that the owner has not accepted. While there is one, the grant allows nothing.
    pub fn unaccepted_shell_slot(&self) -> Option<&str> {
        if self.shell_accepted { None } else { self.shell_slot() }
    }

    /// Whether it is a known interpreter or build tool, which may also read code from files.
    pub fn runs_code(&self) -> bool {
        shell::runs_code(&self.program)
    }

    /// Whether two rules differ only in what their slots accept, and in the owner's variables.
    pub(crate) fn is_same_command(&self, other: &Self) -> bool {
        let Self { patterns, shell_accepted, search_path, home, .. } = other.clone();
        Self { patterns, shell_accepted, search_path, home, ..self.clone() } == *other
    }

    pub(crate) fn ensure_accepted(&self) -> Result<(), String> {
        let Some(name) = self.unaccepted_shell_slot() else { return Ok(()) };
        Err(format!(
            "amounts to a shell through {{{name}}}, and waits for the owner to grant it again with \
             --slot '{name}=PATTERN' or --yes; `sovr secret grants` shows the command"
        ))
    }

    /// An agent may give the path, from the command's folder too, or only the file name. In each case
    /// the granted path is run.
    fn is_named(&self, command: &str) -> bool {
        self.program == self.directory.join(command)
            || self.program.file_name().is_some_and(|name| name == command)
    }

    /// Whether the program and the fixed words match, whatever fills the slots.
    pub fn loosely_matches(&self, command: &str, args: &[String]) -> bool {
        let fits = |(template, given): (&String, &String)| match &Word::parse(template).texts[..] {
            [whole] => given == whole,
            [before, .., after] => given.starts_with(before) && given.ends_with(after),
            [] => false,
        };
        self.is_named(command)
            && args.len() == self.args.len()
            && self.args.iter().zip(args).all(fits)
    }

    pub fn admits(&self, command: &str, args: &[String]) -> Result<(), String> {
        if !self.is_named(command) {
            return Err("is for another program".to_owned());
        }
        self.ensure_accepted()?;
        if args.len() != self.args.len() {
            return Err(format!("takes {} arguments", self.args.len()));
        }
        for ((position, template), given) in (1..).zip(&self.args).zip(args) {
            let Word { texts, slots } = Word::parse(template);
            let filling = match (texts.as_slice(), slots.as_slice()) {
                ([whole], _) if given == whole => continue,
                ([whole], _) => {
                    return Err(format!("needs argument {position} to be {}", quoted(whole)));
                }
                ([before, after], [name]) => given
                    .strip_prefix(before.as_str())
                    .and_then(|rest| rest.strip_suffix(after.as_str()))
                    .map(|value| slot::admits(name, self.patterns.get(*name), value)),
                _ => None,
            };
            let wanted = || format!("needs argument {position} to be {}", quoted(template));
            filling.ok_or_else(wanted)?.map_err(|why| format!("{}, where {why}", wanted()))?;
        }
        Ok(())
    }
}

impl fmt::Display for CommandRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_word(&self.program.to_string_lossy()))?;
        self.args.iter().try_for_each(|arg| write!(f, " {}", shell_word(arg)))?;
        let mut patterns = self.patterns.iter();
        patterns.try_for_each(|(name, pattern)| write!(f, ", with {{{name}}} matching {pattern}"))
    }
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

/// Splits off a leading name that ends with `close`, and gives it with the rest of the text.
fn name_to<'a>(text: &'a str, close: &str) -> Option<(&'a str, &'a str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|end| *end > 0)?;
    Some((&text[..end], text[end..].strip_prefix(close)?))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 512, rng_seed: RngSeed::Fixed(19), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn what_is_admitted_has_the_owners_words_and_plain_fillings(
            around in vec(("[a-z=/-]{0,3}", "[a-z.]{0,3}", any::<bool>()), 0..4),
            fillings in vec(r"(a|7|\.\.|/|-|@|\+|;|\n| |\$){0,4}", 4),
        ) {
            let words = |filling: &dyn Fn(usize) -> String| {
                let word = |(at, (before, after, has_slot)): (usize, &(String, String, bool))| {
                    format!("{before}{}{after}", if *has_slot { filling(at) } else { String::new() })
                };
                Vec::from_iter(around.iter().enumerate().map(word))
            };
            let granted = words(&|at| format!("{{s{at}}}"));
            let rule = stored("/usr/bin/tool", &Vec::from_iter(granted.iter().map(String::as_str)));
            prop_assert_eq!(rule.admits("tool", &words(&|_| "ok".into())), Ok(()));
            let mut given = words(&|at| fillings[at].clone());
            if rule.admits("tool", &given).is_ok() {
                prop_assert!(rule.loosely_matches("tool", &given));
                for (filling, _) in fillings.iter().zip(&around).filter(|(_, word)| word.2) {
                    prop_assert!(!filling.starts_with(['-', '@', '+', '/']) && !filling.contains([';', '\n', '$']));
                    prop_assert!(filling.split('/').all(|segment| segment != ".."));
                }
            }
            given.push("more".into());
            prop_assert!(rule.admits("tool", &given).is_err());
        }
    }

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

    /// As a release that knew no patterns stored it.
    pub(super) fn stored(program: &str, args: &[&str]) -> CommandRule {
        let rule = serde_json::json!({
            "program": program, "args": args, "variable": "A", "directory": "/", "timeout_seconds": 1,
        });
        serde_json::from_value(rule).unwrap()
    }

    #[test]
    fn a_shell_from_an_earlier_release_allows_nothing_and_names_the_upgrade_step() {
        let mut rule = stored("/nowhere/psql", &["-c", "{sql}"]);
        let args = ["-c", "select 1"].map(str::to_owned);
        assert!(rule.admits("psql", &args).unwrap_err().contains("--slot 'sql=PATTERN' or --yes"));
        rule.shell_accepted = true;
        assert_eq!(rule.admits("psql", &args), Ok(()));
    }

    #[test]
    fn an_agent_fills_slots_and_chooses_nothing_else() {
        let rule = stored("/usr/bin/gh", &["view", "{number}", "--repo=acme/{name}.git"]);
        let admits = |command, args: &str| {
            rule.admits(command, &args.split(' ').map(str::to_owned).collect::<Vec<_>>()).is_ok()
        };
        assert!(
            admits("gh", "view 7 --repo=acme/web.git")
                && admits("/usr/bin/gh", "view 8 --repo=acme/a.git")
        );
        for (command, args) in [
            ("./gh", "view 7 --repo=acme/web.git"),
            ("gh", "edit 7 --repo=acme/web.git"),
            ("gh", "view --web --repo=acme/web.git"),
            ("gh", "view $(id); --repo=acme/web.git"),
            ("gh", "view @file --repo=acme/web.git"),
            ("gh", "view 7 --repo=acme/../evil/web.git"),
            ("gh", "view 7 --repo=acme/.git"),
            ("gh", "view 7 --repo=acme/web.git --web"),
        ] {
            assert!(!admits(command, args), "{command} {args}");
        }
    }
}
