//! Moving another MCP server's keys from a client's file into the vault.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_home::{IdentityDir, clock};
use sovr_keys::Zeroizing;
use sovr_secrets::{
    Content, Grant, ItemKind, OwnerVault, Payload, SERVER_PROFILES, Target, UrlRule, UrlSpec, Use,
    VaultAdmin, variable_of,
};

use super::credentials::{has_key_in_words, may_be_key};
use super::entry::text_of;
use super::server::{ServerEntry, WRAP_COMMAND};
use crate::secrets::services::Service;

/// A container gets neither the proxy nor its authority.
const CONTAINERS: [&str; 3] = ["docker", "podman", "nerdctl"];

type Literals = BTreeMap<String, String>;

/// What wrapping a server would do.
#[derive(Default, Serialize)]
pub struct Wrapping {
    pub moved: Vec<Moved>,
    pub left: Vec<Left>,
}

#[derive(Serialize)]
pub struct Moved {
    pub variable: String,
    /// A line for each URL.
    pub grants: Vec<String>,
    #[serde(skip)]
    value: Zeroizing<String>,
    #[serde(skip)]
    terms: Vec<Terms>,
}

#[derive(Serialize)]
pub struct Left {
    pub key: String,
    pub reason: &'static str,
}

/// The owner's own grant for one key. Without a variable, it is for the only one that needs it.
pub struct Chosen {
    pub variable: Option<String>,
    pub spec: UrlSpec,
    pub ask: bool,
}

#[derive(Clone)]
struct Terms {
    rule: UrlRule,
    ask: bool,
    expires_at: Option<i64>,
}

impl Wrapping {
    pub fn plan(
        entry: &ServerEntry,
        vault: Option<&VaultAdmin>,
        dir: &IdentityDir,
        chosen: Option<Chosen>,
    ) -> Result<Self> {
        let (fields, mut plan) = (entry.fields(), Self::default());
        if fields.is_sovr() && fields.profile().is_none() {
            return Err(Error::invalid("That entry is sovr's own.", "Name another server."));
        }
        let words = fields.own_words();
        let mut programs = words.iter().flat_map(|word| word.split_whitespace()).map(Path::new);
        let in_container = programs.any(|it| CONTAINERS.iter().any(|name| it.ends_with(name)));
        let literals = BTreeMap::from_iter(fields.literal_variables());
        let is_chosen =
            |name: &str| chosen.as_ref().is_some_and(|it| it.variable.as_deref() == Some(name));
        let mut unknown = Vec::new();
        for (variable, value) in fields.literal_variables() {
            let terms = if is_chosen(&variable) {
                None
            } else {
                known_terms(&variable, &literals, vault, dir)?
            };
            let value = Zeroizing::new(value);
            let obstacle = match () {
                () if terms.is_none()
                    && !is_chosen(&variable)
                    && !may_be_key(&variable, &value) =>
                {
                    continue;
                }
                () if words.is_empty() || in_container => {
                    "the server does not run as a plain program, which the proxy needs"
                }
                () if value.contains("://") || value.contains(char::is_control) => {
                    "it is no key that an HTTP request carries"
                }
                () if value.contains("${") => "it refers to another variable",
                () if variable_of(&variable, "", 1).as_ref() != Some(&variable) => {
                    "its name cannot be a secret's"
                }
                () => {
                    let (grants, terms) = terms.unwrap_or_default();
                    let list = if terms.is_empty() { &mut unknown } else { &mut plan.moved };
                    list.push(Moved { variable, grants, value, terms });
                    continue;
                }
            };
            plan.left.push(Left { key: variable, reason: obstacle });
        }
        if let Some(chosen) = chosen {
            plan.grant_chosen(chosen, &literals, &mut unknown)?;
        }
        let reason = "sovr does not know where it is sent; say so with --key and --url";
        plan.left.extend(unknown.into_iter().map(|it| Left { key: it.variable, reason }));
        let reason = "the client sends it itself";
        plan.left.extend(
            fields
                .key_headers()
                .into_iter()
                .map(|name| Left { key: format!("the header {name}"), reason }),
        );
        let reason = "only a variable can hold a placeholder. `sovr run` leaves such a server out";
        plan.left.extend(
            has_key_in_words(&words)
                .then(|| Left { key: "what looks like a key among its arguments".into(), reason }),
        );
        Ok(plan)
    }

    /// The file changes last, so that a failure loses no key. It gives the profile. `flags` are for `sovr`.
    pub fn carry_out(
        &self,
        entry: &ServerEntry,
        vault: &OwnerVault,
        dir: &IdentityDir,
        flags: &[&str],
    ) -> Result<String> {
        let profile = entry.fields().profile().map_or_else(|| new_profile(entry, vault), Ok)?;
        let item = |it: &Moved| {
            (
                it.variable.clone(),
                Content::ServerManaged(Payload::single(ItemKind::ApiKey, "value", &it.value)),
            )
        };
        let stored =
            vault.put_items(Some(&profile), self.moved.iter().map(item).collect(), true)?;
        let mut grants = Vec::new();
        for ((item, _), moved) in stored.iter().zip(&self.moved) {
            for Terms { rule, ask, expires_at } in moved.terms.iter().cloned() {
                let grant = Grant::new(
                    dir.address().as_str(),
                    Target::Item(item.id.clone()),
                    Use::Url(rule),
                )?;
                grants.push(Grant { ask, expires_at, ..grant });
            }
        }
        vault.grant(&grants)?;

        let program = std::env::current_exe().map_err(Error::internal)?;
        let own = [text_of(&program)?, WRAP_COMMAND, "--home", text_of(dir.home().root())?];
        let rest = ["--identity", dir.address().as_str(), "--profile", &profile, "--"];
        let wrapper = [&own, flags, &rest].concat().into_iter().map(str::to_owned).collect();
        entry
            .rewrite(wrapper, &Vec::from_iter(self.moved.iter().map(|it| it.variable.as_str())))?;
        Ok(profile)
    }

    fn grant_chosen(
        &mut self,
        Chosen { variable, spec, ask }: Chosen,
        literals: &Literals,
        unknown: &mut Vec<Moved>,
    ) -> Result<()> {
        let mut key = match (&variable, unknown.len(), self.moved.len()) {
            (Some(name), ..) => {
                unknown.iter().position(|it| it.variable == *name).map(|at| unknown.remove(at))
            }
            (None, 1, _) => unknown.pop(),
            (None, 0, 1) => self.moved.pop(),
            _ => None,
        }
        .ok_or_else(|| match &variable {
            Some(name) => Error::invalid(
                format!("This server has no key in {} that can be moved.", quoted(name)),
                "Run this without --key and --url, to see what it has.",
            ),
            None => Error::invalid(
                "It is unclear which key --url is for.",
                "Name its variable with --key.",
            ),
        })?;
        let rule = rule_for(spec, &key.variable, literals)?;
        (key.grants, key.terms) =
            (vec![line(&rule, ask)], vec![Terms { rule, ask, expires_at: None }]);
        self.moved.push(key);
        Ok(())
    }
}

/// As a secret of that name is granted already, or else as its service needs.
fn known_terms(
    variable: &str,
    literals: &Literals,
    vault: Option<&VaultAdmin>,
    dir: &IdentityDir,
) -> Result<Option<(Vec<String>, Vec<Terms>)>> {
    let granted = vault.map(|vault| vault.granted_to(dir.address().as_str())).transpose()?;
    let mut same =
        granted.into_iter().flatten().filter(|it| it.item.label == variable).map(|granted| {
            let own = granted
                .grants
                .into_iter()
                .filter(|it| it.field.is_none() && it.is_live(clock::now()));
            let terms = |it: Grant| {
                Some(Terms {
                    rule: it.url_rule().filter(|it| it.needs_one_value())?.clone(),
                    ask: it.ask,
                    expires_at: it.expires_at,
                })
            };
            Vec::from_iter(own.filter_map(terms))
        });
    if let Some(terms) = same.find(|terms| !terms.is_empty()) {
        return Ok(Some((terms.iter().map(|it| line(&it.rule, it.ask)).collect(), terms)));
    }
    let Some(service) = Service::all()?.into_iter().find(|it| it.has_variable(variable)) else {
        return Ok(None);
    };
    // As `GITLAB_API_URL` does for `GITLAB_TOKEN`.
    let says_where = |name: &str| {
        name.split('_').next() == variable.split('_').next()
            && ["URL", "HOST", "BASE", "ENDPOINT"].iter().any(|it| name.ends_with(it))
    };
    let service = match literals.iter().find(|(name, url)| says_where(name) && !service.is_at(url))
    {
        Some((_, base)) => service.at(base),
        None => Ok(service),
    };
    let Ok(service) = service else { return Ok(None) };
    let terms = |(spec, ask)| {
        Some(Terms { rule: rule_for(spec, variable, literals).ok()?, ask, expires_at: None })
    };
    let terms = service.grants().into_iter().map(terms);
    Ok(Option::from_iter(terms).map(|terms| (service.summary(), terms)))
}

/// An id that goes with the key is no secret. It stays in the file, and the grant has it too.
fn rule_for(mut spec: UrlSpec, variable: &str, literals: &Literals) -> Result<UrlRule> {
    let beside = |end: &str, other: &str| {
        literals.get(&format!("{}{other}", variable.strip_suffix(end)?)).cloned()
    };
    spec.client_id = spec.client_id.or_else(|| spec.oauth.as_ref().and(beside("SECRET", "ID")));
    spec.key_id = spec
        .key_id
        .or_else(|| spec.sigv4.as_ref().and(beside("SECRET_ACCESS_KEY", "ACCESS_KEY_ID")));
    spec.basic =
        spec.basic.map(|user| literals.get(user.trim_matches(['{', '}'])).cloned().unwrap_or(user));
    spec.to_rule()
}

/// Two clients may have other keys for servers of one name.
fn new_profile(entry: &ServerEntry, vault: &OwnerVault) -> Result<String> {
    let (taken, name) = (
        vault.profiles()?,
        format!("{SERVER_PROFILES}{}", entry.at.last().map_or("", String::as_str)),
    );
    let mut names =
        [name.clone()].into_iter().chain((2..).map(|count: u32| format!("{name}-{count}")));
    Ok(names.find(|name| taken.iter().all(|it| it.name != *name)).unwrap_or_default())
}

fn line(rule: &UrlRule, ask: bool) -> String {
    format!("{rule}, as {}{}", rule.sent_as(), if ask { ", asking you each time" } else { "" })
}
