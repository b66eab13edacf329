//! Saying who may use a secret, and how.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use serde::Serialize;
use sovr_core::text::{printable, quoted, shell_word};
use sovr_core::{Error, Result, format_time, parse_span, parse_time};
use sovr_home::{Home, clock, files};
use sovr_secrets::{
    CommandRule, DEFAULT_VARIABLE, Grant, OwnerVault, Target, UrlRule, UrlSpec, Use, VaultAdmin,
    Want, check_variable, normalise_url,
};

use super::program;
use super::services::Service;

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;

/// A use, as the owner writes it.
pub enum Usage {
    Url(Box<UrlSpec>),
    /// What a well-known service needs: at `base` if it is hosted elsewhere, and only with `methods` if there are any.
    Service {
        name: String,
        base: Option<String>,
        methods: Vec<String>,
    },
    Run(Command),
    AnyCommand,
    Read,
}

#[derive(Default)]
pub struct Command {
    pub line: String,
    pub variable: Option<String>,
    pub directory: Option<PathBuf>,
    pub timeout: Option<u64>,
    /// Each is `NAME=PATTERN`.
    pub slots: Vec<String>,
}

pub struct NewGrant {
    /// An item's, or with `whole_profile` a profile's.
    pub selector: String,
    pub whole_profile: bool,
    /// From [`recipient`].
    pub who: String,
    pub usage: Usage,
    pub field: Option<String>,
    pub expires: Option<String>,
    pub ask: bool,
}

/// A grant, in the names that the owner knows.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Described {
    pub id: String,
    pub target: Target,
    /// The item's label or the profile's name.
    pub label: String,
    pub to: String,
    pub to_name: Option<String>,
    #[serde(rename = "use")]
    pub usage: String,
    /// Where in a request the secret goes.
    pub sent_as: Option<String>,
    /// Whether the proxy passes on replies that cannot be scrubbed.
    pub archives: bool,
    /// Where a command runs, and the variable in which it gets the secret.
    pub directory: Option<PathBuf>,
    pub variable: Option<String>,
    /// The parts of a command that the agent chooses.
    pub slots: Option<Vec<String>>,
    /// By slot. One without a pattern takes plain words.
    pub patterns: BTreeMap<String, String>,
    pub field: Option<String>,
    pub ask: bool,
    pub expires_at: Option<i64>,
    pub live: bool,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Verdict {
    pub grant: Described,
    /// `None` if the grant allows the use.
    pub objection: Option<String>,
}

/// The identity's address or the keypair agent's id that `--to` means.
pub fn recipient(home: &Home, vault: &VaultAdmin, selector: Option<&str>) -> Result<String> {
    let mut all = recipients(home, vault)?;
    let choices: Vec<_> =
        all.iter().map(|(id, name)| format!("{} ({id})", printable(name, 64))).collect();
    if let Some(selector) = selector.map(str::trim) {
        // A name must never capture what the owner meant as another's id.
        let by_id = all.iter().any(|(id, _)| id.eq_ignore_ascii_case(selector));
        all.retain(|(id, name)| {
            if by_id { id } else { name }.to_lowercase() == selector.to_lowercase()
        });
    } else if let Ok(only) = home.find(None) {
        return Ok(only.address().to_string());
    }
    let message = match (all.as_slice(), selector) {
        ([(only, _)], _) => return Ok(only.clone()),
        ([], Some(selector)) => format!("There is no identity or agent {}.", quoted(selector)),
        ([], None) => "This home has no identity or agent.".to_owned(),
        _ => "Several identities or agents could be meant.".to_owned(),
    };
    let hint = if choices.is_empty() {
        "Make one with `sovr init` or `sovr agent add`.".to_owned()
    } else {
        format!("Give --to one of: {}.", choices.join(", "))
    };
    Err(Error::invalid(message, hint))
}

/// `accepts_shell` is told why, if the grant amounts to a shell. Without its yes nothing is granted.
pub fn grant(
    home: &Home,
    vault: &OwnerVault,
    new: NewGrant,
    accepts_shell: impl Fn(&str) -> Result<bool>,
) -> Result<Vec<Described>> {
    let (target, label) = if new.whole_profile {
        vault.profile(&new.selector).map(|it| (Target::Profile(it.id), it.name))?
    } else {
        vault.item(&new.selector).map(|it| (Target::Item(it.id), it.label))?
    };
    let url_rule = |spec: &UrlSpec| vault.url_rule(spec, &target, new.field.is_some());
    let mut ids = Vec::new();
    if let (Usage::Service { name, .. }, Target::Item(id)) = (&new.usage, &target) {
        let profile = vault.item(id)?.profile_id;
        ids.extend(Service::named(name)?.plain.iter().map(|label| format!("{profile}/{label}")));
    }
    let mut grants = Vec::new();
    for (mut usage, ask) in new.usage.into_uses(&label, url_rule)? {
        if let Use::Run(rule) = &mut usage
            && let Some(risk) = shell_risk(rule)
        {
            rule.shell_accepted = accepts_shell(&risk)?;
        }
        let grant = Grant::new(&new.who, target.clone(), usage)?;
        let expires_at =
            new.expires.as_ref().map(|text| expiry(text, grant.created.wall)).transpose()?;
        grants.push(Grant { field: new.field.clone(), ask: ask || new.ask, expires_at, ..grant });
    }
    let names = names(home, vault)?;
    vault.grant(&grants)?;
    ids.retain(|id| vault.item(id).is_ok());
    vault.mark_plain(&ids)?;
    Ok(grants.into_iter().map(|grant| Described::of(grant, &names)).collect())
}

/// Newest first: all, or those that reach one item, or one recipient's.
pub fn list(
    home: &Home,
    vault: &VaultAdmin,
    item: Option<&str>,
    who: Option<&str>,
) -> Result<Vec<Described>> {
    let (item, names) = (item.map(|item| vault.item(item)).transpose()?, names(home, vault)?);
    let is_wanted = |grant: &Grant| {
        let target = grant.target.id();
        who.is_none_or(|who| who == grant.who)
            && item.as_ref().is_none_or(|item| item.id == target || item.profile_id == target)
    };
    Ok(vault.grants()?.into_iter().filter(is_wanted).map(|it| Described::of(it, &names)).collect())
}

pub fn revoke(home: &Home, vault: &VaultAdmin, id: &str) -> Result<Described> {
    let revoked = vault.revoke(id)?;
    // The names are only for display, and a damaged file must not look like a failed revocation.
    let names = names(home, vault).unwrap_or_default();
    Ok(Described { live: false, warnings: Vec::new(), ..Described::of(revoked, &names) })
}

/// What each of a recipient's grants says of a use, or of any use.
pub fn explain(
    home: &Home,
    vault: &VaultAdmin,
    who: &str,
    item: &str,
    usage: Option<Usage>,
    field: Option<&str>,
) -> Result<Vec<Verdict>> {
    let (want, names) = (usage.map(Usage::into_want).transpose()?, names(home, vault)?);
    let explanations = vault.explain(who, item, want.as_ref(), field)?.into_iter();
    Ok(explanations
        .map(|it| Verdict { grant: Described::of(it.grant, &names), objection: it.objection })
        .collect())
}

impl Usage {
    /// Each, and whether it asks even if the owner has not said so.
    fn into_uses(
        self,
        label: &str,
        url_rule: impl Fn(&UrlSpec) -> Result<UrlRule>,
    ) -> Result<Vec<(Use, bool)>> {
        let only = match self {
            Self::Url(spec) => Use::Url(url_rule(&spec)?),
            Self::Service { name, base, methods } => {
                let service =
                    base.iter().try_fold(Service::named(&name)?, |it, base| it.at(base))?;
                let mut uses = Vec::new();
                for (spec, ask) in service.grants() {
                    let narrow = url_rule(&UrlSpec { methods: methods.clone(), ..spec.clone() })?;
                    uses.extend(
                        url_rule(&spec)?.with_methods_of(&narrow).map(|it| (Use::Url(it), ask)),
                    );
                }
                return Ok(uses);
            }
            Self::Run(command) => Use::Run(command.into_rule(label)?),
            Self::AnyCommand => Use::AnyCommand,
            Self::Read => Use::Read,
        };
        Ok(vec![(only, false)])
    }

    fn into_want(self) -> Result<Want> {
        Ok(match self {
            Self::Url(spec) => {
                let method = spec.methods.last().map_or("GET", String::as_str).to_ascii_uppercase();
                Want::Fetch { method, url: normalise_url(&spec.url)? }
            }
            Self::Service { .. } => return Err(Error::internal("a service is no one use")),
            Self::Run(Command { line, .. }) => {
                program::split(&line).map(|(command, args)| Want::Run { command, args })?
            }
            Self::AnyCommand => Want::Deliver { as_file: false },
            Self::Read => Want::Read,
        })
    }
}

impl Command {
    fn into_rule(self, label: &str) -> Result<CommandRule> {
        let given = self.directory.unwrap_or_else(|| ".".into());
        let directory = given.join(".").canonicalize().map_err(files::failed("enter", &given))?;
        let usual = if check_variable(label).is_ok() { label } else { DEFAULT_VARIABLE };
        let variable = self.variable.unwrap_or_else(|| usual.to_owned());
        check_variable(&variable)?;
        let (name, args) = program::split(&self.line)?;
        // A grant is stored as JSON.
        let is_text = |path: &PathBuf| path.to_str().is_some();
        let rule = CommandRule {
            program: program::locate(&name, &directory)?,
            args,
            variable,
            directory,
            timeout_seconds: self.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS),
            patterns: patterns(&self.slots)?,
            shell_accepted: false,
            search_path: sovr_jail::programs::search_path().into_iter().filter(is_text).collect(),
            home: std::env::home_dir().filter(is_text),
        };
        rule.check_slots().map(|()| rule)
    }
}

impl Described {
    fn of(grant: Grant, names: &HashMap<String, String>) -> Self {
        let command = if let Use::Run(rule) = &grant.usage { Some(rule) } else { None };
        let is_live = grant.is_live(clock::now());
        let waiting = command.filter(|_| is_live).and_then(|rule| upgrade_step(&grant, rule));
        Self {
            label: names.get(grant.target.id()).map_or(grant.target.id(), String::as_str).into(),
            to_name: names.get(&grant.who).cloned(),
            usage: grant.usage.to_string(),
            sent_as: grant.url_rule().map(UrlRule::sent_as),
            archives: grant.url_rule().is_some_and(UrlRule::passes_archives),
            directory: command.map(|rule| rule.directory.clone()),
            variable: command.map(|rule| rule.variable.clone()),
            slots: command.map(|rule| rule.slots().into_iter().map(str::to_owned).collect()),
            patterns: command.map(|rule| rule.patterns.clone()).unwrap_or_default(),
            live: is_live,
            warnings: risk(&grant.usage).into_iter().chain(waiting).collect(),
            id: grant.id,
            target: grant.target,
            to: grant.who,
            field: grant.field,
            ask: grant.ask,
            expires_at: grant.expires_at,
        }
    }
}

/// How this use can disclose the value.
fn risk(usage: &Use) -> Option<String> {
    match usage {
        Use::AnyCommand => Some(
            "This is a full reveal, and a shell as the server's user: a command can send the value \
             anywhere, and run your own `sovr` commands. Prefer --url or --run."
                .to_owned(),
        ),
        Use::Read => Some("This is a full reveal: the broker hands the value to whoever has the agent's key.".to_owned()),
        Use::Run(rule) => shell_risk(rule).or_else(|| {
            let program = quoted(&rule.program.to_string_lossy());
            rule.runs_code().then(|| format!(
                "{program} can run code from files. If the agent can write one that it reads, this is a full reveal."
            ))
        }),
        Use::Url(rule) => rule
            .is_exposed()
            .then(|| "This is plain HTTP, so the secret crosses the network unencrypted.".to_owned()),
    }
}

fn shell_risk(rule: &CommandRule) -> Option<String> {
    Some(format!(
        "{} may run what the agent puts in {{{}}}. This is a full reveal, and a shell as the server's user.",
        quoted(&rule.program.to_string_lossy()),
        rule.shell_slot()?
    ))
}

/// For a shell that was granted without the owner's yes, as earlier releases allowed.
fn upgrade_step(grant: &Grant, rule: &CommandRule) -> Option<String> {
    let slot = rule.unaccepted_shell_slot()?;
    let words = [rule.program.to_str()?].into_iter().chain(rule.args.iter().map(String::as_str));
    let options = [
        ("--to", Some(grant.who.clone())),
        ("--run", Some(Vec::from_iter(words.map(shell_word)).join(" "))),
        ("--env", Some(rule.variable.clone())),
        ("--dir", Some(rule.directory.display().to_string())),
        ("--timeout", Some(rule.timeout_seconds.to_string())),
        ("--field", grant.field.clone()),
        ("--expires", grant.expires_at.map(format_time)),
    ];
    let slots = rule.patterns.iter().map(|(name, it)| ("--slot", Some(format!("{name}={it}"))));
    let options = (options.into_iter().chain(slots))
        .filter_map(|(flag, value)| Some(format!(" {flag} {}", shell_word(&value?))));
    let flags =
        [(" --ask", grant.ask), (" --whole-profile", matches!(grant.target, Target::Profile(_)))];
    let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag.to_owned());
    let rest: String = options.chain(flags).collect();
    Some(format!(
        "It allows nothing until you grant it again, with --slot '{slot}=PATTERN' or --yes added to: sovr secret grant {}{}",
        grant.target.id(),
        printable(&rest, usize::MAX)
    ))
}

fn patterns(slots: &[String]) -> Result<BTreeMap<String, String>> {
    let mut patterns = BTreeMap::new();
    for slot in slots {
        let named = slot.split_once('=').map(|(name, it)| (name.trim_matches(['{', '}']), it));
        if named.is_none_or(|(name, it)| patterns.insert(name.into(), it.into()).is_some()) {
            return Err(Error::invalid(
                format!("--slot {} has no \"=\", or repeats a name.", quoted(slot)),
                "Give each slot one pattern, as in --slot 'id=[0-9]+'.",
            ));
        }
    }
    Ok(patterns)
}

/// Each one's id and name.
fn recipients(home: &Home, vault: &VaultAdmin) -> Result<Vec<(String, String)>> {
    let identities = home.identities()?.into_iter().map(|dir| {
        (dir.address().to_string(), dir.profile().map(|profile| profile.name).unwrap_or_default())
    });
    let agents = vault.agents()?.into_iter().filter(|agent| agent.revoked_at.is_none());
    Ok(identities.chain(agents.map(|agent| (agent.id, agent.name))).collect())
}

/// Of items, profiles and recipients, by id.
fn names(home: &Home, vault: &VaultAdmin) -> Result<HashMap<String, String>> {
    let items = vault.items()?.into_iter().map(|it| (it.id, it.label));
    let profiles = vault.profiles()?.into_iter().map(|it| (it.id, it.name));
    Ok(items.chain(profiles).chain(recipients(home, vault)?).collect())
}

/// A span from now, a time, or the start of a day in UTC.
fn expiry(text: &str, now: i64) -> Result<i64> {
    let text = text.trim();
    let time = || parse_time(text).or_else(|| parse_time(&format!("{text}T00:00:00Z")));
    parse_span(text).and_then(|span| now.checked_add(span)).or_else(time).ok_or_else(|| {
        Error::invalid(
            format!("{} is not an expiry.", quoted(text)),
            "Give a span such as 30m, 12h or 7d, a date, or a time such as 2030-01-31T09:30:00Z.",
        )
    })
}

#[cfg(test)]
mod tests {
    use sovr_core::DAY_MS;

    use super::*;

    #[test]
    fn an_expiry_is_a_span_a_date_or_a_time_with_its_zone() {
        let at = |text| expiry(text, 5).ok();
        assert_eq!(at("90s"), Some(90_005));
        assert_eq!(at("1970-01-02"), Some(DAY_MS));
        assert_eq!(at("1970-01-02T01:00:00+01:00"), Some(DAY_MS));
        for unclear in ["7", "1M", "-1h", "01/02/2030", "2030-01-02T01:00:00", ""] {
            assert_eq!(at(unclear), None, "{unclear}");
        }
    }
}
