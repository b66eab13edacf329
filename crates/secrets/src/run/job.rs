//! What runs, with which variables, and what the agent hears of it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use serde_json::{Value, json};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use super::lease::SecretLease;
use super::mounts::MountedFile;
use super::place::Place;
use super::process::{Captured, End, Finished, supervise};
use super::wire::{Output, PerStream, Ran, RunRequest};
use crate::variable::variable_for;
use crate::{CommandRule, DEFAULT_VARIABLE, Scrubber, Use, check_variable, denied, invalid};

const ANY_COMMAND_SECONDS: u64 = 120;
const ANY_COMMAND_VALUE_BYTES: usize = 4096;
const COUNTED_BYTES: usize = 8192;
const SHOWN_BYTES: usize = 64 << 10;

pub(super) struct Job {
    pub request: RunRequest,
    pub secrets: Vec<Arc<SecretLease>>,
    pub files: Vec<MountedFile>,
}

impl Job {
    /// A cancelled call kills the command, and its outcome is logged all the same.
    pub async fn run(self, place: Arc<Place>) -> Result<Ran> {
        let work = async move {
            let ran = self.attempt(&place).await;
            SecretLease::finish_all(self.secrets, outcome(&ran)).await;
            ran
        };
        sovr_home::Cancellation::spawn(work).await.map_err(Error::internal)?
    }

    async fn attempt(&self, place: &Place) -> Result<Ran> {
        let rule = self.rule()?;
        let paths = Vec::from_iter(self.files.iter().map(|file| file.path.as_path()));
        let mut launch = match rule {
            Some(rule) => place.owners_command(rule, &paths)?,
            None => place.any_command(&self.request.command)?,
        };
        launch.command.envs(self.variables(rule)?);
        launch.command.args(self.request.args.iter().map(|arg| self.with_path(arg)));

        let mounted = self.files.iter().map(|file| &file.lease);
        let lease: Vec<_> = self.secrets.iter().chain(mounted).cloned().collect();
        let shown = self.request.max_bytes.filter(|bytes| *bytes > 0).unwrap_or(SHOWN_BYTES);
        let scrubber = rule.map(|_| self.scrubber(&lease)).transpose()?;
        let seconds = rule.map_or(ANY_COMMAND_SECONDS, |rule| rule.timeout_seconds);
        let kept = scrubber.as_ref().map_or(COUNTED_BYTES, |scrubber| shown + scrubber.margin());
        if !self.files.is_empty() {
            let files = self.files.iter().map(|file| file.lease.clone()).collect();
            let outcome = json!({ "passedTo": self.request.want().outline(None) });
            SecretLease::finish_all(files, outcome).await;
        }
        let Finished { end, duration, stdout, stderr } =
            supervise(launch, seconds, kept, &lease).await?;

        let (timed_out, exited) = (matches!(end, End::TimedOut), matches!(end, End::Exited(_)));
        let (exit_code, hint) = match (end, rule) {
            (End::Stopped(error), _) => return Err(stopped(error)),
            (End::NotStarted(cause), Some(rule)) => return Err(cannot_start(rule, &cause)),
            (End::NotStarted(cause), None) => (1, Some(format!("It did not start: {cause}."))),
            (End::TimedOut, _) => (1, Some(format!("It was killed at its limit of {seconds} s."))),
            (End::Signalled, _) => (1, Some("A signal ended it.".to_owned())),
            (End::Exited(code @ 1..), None) if stdout.lines() + stderr.lines() > 0 => {
                (code, Some("Output is withheld under a grant for any command.".to_owned()))
            }
            (End::Exited(code), _) => (code, None),
        };
        let mut ran = Ran {
            exit_code,
            duration_ms: duration.as_millis().try_into().unwrap_or(u64::MAX),
            output_line_count: PerStream { stdout: stdout.lines(), stderr: stderr.lines() },
            truncated: stdout.overflowed || stderr.overflowed,
            output: None,
            timed_out,
            injected_count: self.request.profile_id.is_some().then_some(self.secrets.len()),
            hint,
        };
        if let Some(scrubber) = scrubber {
            let scrub = move || Ok([stdout, stderr].map(|it| show(&it, &scrubber, exited, shown)));
            let [(stdout, out_cut), (stderr, err_cut)] = sovr_home::blocking(scrub).await?;
            ran.truncated |= out_cut || err_cut;
            ran.output = Some(Output { stdout, stderr, untrusted: true });
        }
        Ok(ran)
    }

    fn scrubber(&self, all: &[Arc<SecretLease>]) -> Result<Scrubber> {
        let secrets = || all.iter().filter(|lease| !lease.is_plain());
        let mut values = secrets().map(|lease| lease.value()).collect::<Result<Vec<_>>>()?;
        values.extend(self.files.iter().filter_map(MountedFile::folder_name));
        Ok(Scrubber::of(
            values,
            secrets().flat_map(|lease| lease.content().payload()).flat_map(|it| &it.fields),
            false,
        ))
    }

    /// The owner's command, or `None` under a grant for any.
    fn rule(&self) -> Result<Option<&CommandRule>> {
        let mut rules = self.secrets.iter().map(|secret| match &secret.access()?.grant.usage {
            Use::Run(rule) => Some(rule),
            _ => None,
        });
        let first = rules.next().flatten();
        // Each has admitted these very arguments, and a profile's variables go by their labels.
        let runs =
            |rule: Option<&CommandRule>| rule.map(|it| (it.program.clone(), it.directory.clone()));
        if rules.clone().all(|rule| runs(rule) == runs(first)) {
            let first = rules.flatten().chain(first).min_by_key(|rule| rule.timeout_seconds);
            return Ok(first);
        }
        Err(denied(
            "The profile's items are granted on different terms.",
            "Use one item, or ask the owner for one grant on the whole profile.",
        ))
    }

    fn variables(&self, rule: Option<&CommandRule>) -> Result<BTreeMap<String, &str>> {
        let mut variables = BTreeMap::new();
        for secret in &self.secrets {
            let (label, value) = (quoted(secret.label()), secret.value()?);
            let name = match (rule, self.request.env_var_name.as_deref()) {
                _ if self.request.profile_id.is_some() => variable_for(secret.label()),
                (Some(rule), Some(asked)) if asked != rule.variable => {
                    let message = format!("The grant puts {label} in {}.", rule.variable);
                    return Err(denied(message, "Leave envVarName out."));
                }
                (Some(rule), _) => rule.variable.clone(),
                (None, asked) => asked.unwrap_or(DEFAULT_VARIABLE).to_owned(),
            };
            check_variable(&name)?;
            let (why, hint) = if value.contains('\0') {
                ("holds a zero byte".to_owned(), "Use mount_secret.")
            } else if rule.is_none() && value.len() > ANY_COMMAND_VALUE_BYTES {
                let why = format!("is over {ANY_COMMAND_VALUE_BYTES} bytes");
                (why, "Ask the owner for a --run grant.")
            } else if variables.insert(name.clone(), value).is_some() {
                (format!("would share the name {name}"), "Ask the owner to rename one item.")
            } else {
                continue;
            };
            let message = format!("{label} cannot be put in a variable: it {why}.");
            return Err(invalid(message, hint));
        }
        Ok(variables)
    }

    fn with_path(&self, arg: &str) -> OsString {
        let replaced = self.files.iter().find_map(|file| {
            let (before, after) = arg.split_once(&file.id)?;
            Some([before.as_ref(), file.path.as_os_str(), after.as_ref()].into_iter().collect())
        });
        replaced.unwrap_or_else(|| arg.into())
    }
}

/// A stream as text, and whether it was cut. Scrubbing comes first, so no cut halves a secret.
fn show(stream: &Captured, scrubber: &Scrubber, exited: bool, limit: usize) -> (String, bool) {
    let safe = if exited { usize::MAX } else { scrubber.safe_length(&stream.bytes) };
    scrubber.scrub_up_to(&stream.bytes, safe.min(limit))
}

fn outcome(ran: &Result<Ran>) -> Value {
    match ran {
        Ok(Ran { exit_code, duration_ms, timed_out, .. }) => {
            json!({ "exitCode": exit_code, "durationMs": duration_ms, "timedOut": timed_out })
        }
        Err(error) => json!({ "error": error.code, "reason": error.message }),
    }
}

fn stopped(error: Error) -> Error {
    Error { message: format!("The command was killed. {}", error.message), ..error }
}

fn cannot_start(rule: &CommandRule, cause: &std::io::Error) -> Error {
    let (program, directory) = (rule.program.display(), rule.directory.display());
    Error::unavailable(
        format!("Cannot start {program} in {directory}: {cause}."),
        "Ask the owner to check that both are still there.",
    )
}
