//! Saying who may use a secret, and how.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Serialize;
use sovr_core::text::{printable, quoted};
use sovr_core::{Error, Result, parse_span, parse_time};
use sovr_home::{Home, clock, files};
use sovr_secrets::{
    CommandRule, DEFAULT_VARIABLE, Grant, Target, UrlRule, Use, Vault, Want, check_variable,
    normalise_url,
};

use super::program;

const DEFAULT_TIMEOUT_SECONDS: u64 = 120;

/// A use, as the owner writes it.
pub enum Usage {
    Url { url: String, methods: Vec<String>, header: Option<String> },
    Run { line: String, variable: Option<String>, directory: Option<PathBuf>, timeout: Option<u64> },
    AnyCommand,
    Read,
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
    /// Where a command runs, and the variable in which it gets the secret.
    pub directory: Option<PathBuf>,
    pub variable: Option<String>,
    /// The parts of a command that the agent chooses.
    pub slots: Option<Vec<String>>,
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
pub fn recipient(home: &Home, vault: &Vault, selector: Option<&str>) -> Result<String> {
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

pub fn grant(home: &Home, vault: &Vault, new: NewGrant) -> Result<Described> {
    let (target, label) = if new.whole_profile {
        vault.profile(&new.selector).map(|it| (Target::Profile(it.id), it.name))?
    } else {
        vault.item(&new.selector).map(|it| (Target::Item(it.id), it.label))?
    };
    let grant = Grant::new(&new.who, target, new.usage.into_use(&label)?)?;
    let expires_at = new.expires.map(|text| expiry(&text, grant.created.wall)).transpose()?;
    let grant = Grant { field: new.field, ask: new.ask, expires_at, ..grant };
    let names = names(home, vault)?;
    vault.grant(std::slice::from_ref(&grant))?;
    Ok(Described::of(grant, &names))
}

/// Newest first: all, or those that reach one item, or one recipient's.
pub fn list(
    home: &Home,
    vault: &Vault,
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

pub fn revoke(home: &Home, vault: &Vault, id: &str) -> Result<Described> {
    let revoked = vault.revoke(id)?;
    // Names only adorn the answer, and a damaged file must not look like a failed revocation.
    let names = names(home, vault).unwrap_or_default();
    Ok(Described { live: false, warnings: Vec::new(), ..Described::of(revoked, &names) })
}

/// What each of a recipient's grants says of a use, or of any use.
pub fn explain(
    home: &Home,
    vault: &Vault,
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
    fn into_use(self, label: &str) -> Result<Use> {
        Ok(match self {
            Self::Url { url, methods, header } => {
                Use::Url(UrlRule::new(&url, &methods, header.as_deref())?)
            }
            Self::Run { line, variable, directory, timeout } => {
                let directory = directory.unwrap_or_else(|| ".".into());
                let directory = directory
                    .join(".")
                    .canonicalize()
                    .map_err(files::failed("enter", &directory))?;
                let usual = if check_variable(label).is_ok() { label } else { DEFAULT_VARIABLE };
                let variable = variable.unwrap_or_else(|| usual.to_owned());
                check_variable(&variable)?;
                let (name, args) = program::split(&line)?;
                let program = program::locate(&name, &directory)?;
                let timeout_seconds = timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
                let rule = CommandRule { program, args, variable, directory, timeout_seconds };
                rule.check_slots()?;
                Use::Run(rule)
            }
            Self::AnyCommand => Use::AnyCommand,
            Self::Read => Use::Read,
        })
    }

    fn into_want(self) -> Result<Want> {
        Ok(match self {
            Self::Url { url, methods, .. } => {
                let method = methods.last().map_or("GET", String::as_str).to_ascii_uppercase();
                Want::Fetch { method, url: normalise_url(&url)? }
            }
            Self::Run { line, .. } => {
                program::split(&line).map(|(command, args)| Want::Run { command, args })?
            }
            Self::AnyCommand => Want::Deliver { as_file: false },
            Self::Read => Want::Read,
        })
    }
}

impl Described {
    fn of(grant: Grant, names: &HashMap<String, String>) -> Self {
        let command = if let Use::Run(rule) = &grant.usage { Some(rule) } else { None };
        Self {
            label: names
                .get(grant.target.id())
                .cloned()
                .unwrap_or_else(|| grant.target.id().into()),
            to_name: names.get(&grant.who).cloned(),
            usage: grant.usage.to_string(),
            directory: command.map(|rule| rule.directory.clone()),
            variable: command.map(|rule| rule.variable.clone()),
            slots: command.map(|rule| rule.slots().into_iter().map(str::to_owned).collect()),
            live: grant.is_live(clock::now()),
            warnings: risk(&grant.usage).into_iter().collect(),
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
        Use::Run(rule) if program::runs_code(&rule.program) => Some(format!(
            "{} runs code from its arguments or from files. If the agent can fill a slot with code, \
             or write such a file, this is a full reveal.",
            quoted(&rule.program.to_string_lossy())
        )),
        Use::Run(_) => None,
        Use::Url(rule) => rule
            .is_exposed()
            .then(|| "This is plain HTTP, so the secret crosses the network unencrypted.".to_owned()),
    }
}

/// Each one's id and name.
fn recipients(home: &Home, vault: &Vault) -> Result<Vec<(String, String)>> {
    let identities = home.identities()?.into_iter().map(|dir| {
        (dir.address().to_string(), dir.profile().map(|profile| profile.name).unwrap_or_default())
    });
    let agents = vault.agents()?.into_iter().filter(|agent| agent.revoked_at.is_none());
    Ok(identities.chain(agents.map(|agent| (agent.id, agent.name))).collect())
}

/// Of items, profiles and recipients, by id.
fn names(home: &Home, vault: &Vault) -> Result<HashMap<String, String>> {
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
