//! The grants that well-known services need, so that an owner need not look them up.

use std::collections::BTreeMap;

use serde::Deserialize;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_secrets::{UrlSpec, normalise_url};

const TABLE: &str = include_str!("services.toml");
const READS: &str = "GET,HEAD,OPTIONS";
const WRITES: &str = "POST,PUT,PATCH,DELETE";

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    #[serde(skip)]
    pub name: String,
    /// The names under which its key is usually kept.
    pub variables: Vec<String>,
    /// What the entry was checked against.
    pub source: String,
    /// The ids that its clients put into URLs, and that must therefore be plain.
    #[serde(default)]
    pub plain: Vec<String>,
    grants: Vec<Endpoint>,
}

#[derive(Clone, Deserialize)]
struct Endpoint {
    #[serde(flatten)]
    spec: UrlSpec,
    /// The paths below its URL whose writes move money or make keys.
    #[serde(default)]
    ask: Vec<String>,
}

impl Service {
    pub fn all() -> Result<Vec<Self>> {
        let table: BTreeMap<String, Self> =
            toml_edit::de::from_str(TABLE).map_err(Error::internal)?;
        Ok(table.into_iter().map(|(name, service)| Self { name, ..service }).collect())
    }

    pub fn named(name: &str) -> Result<Self> {
        let all = Self::all()?;
        all.iter().find(|it| it.name.eq_ignore_ascii_case(name.trim())).cloned().ok_or_else(|| {
            let names = Vec::from_iter(all.iter().map(|it| it.name.as_str())).join(", ");
            let hint = format!("Use one of {names}. For any other, give --url alone.");
            Error::invalid(format!("sovr does not know the service {}.", quoted(name)), hint)
        })
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.variables.iter().any(|it| it.eq_ignore_ascii_case(name))
    }

    /// For one that is hosted elsewhere. Its other hosts are left out.
    pub fn at(mut self, base: &str) -> Result<Self> {
        let (base, main) =
            (normalise_url(base.trim())?, self.grants.first().map(|it| it.spec.url.clone()));
        let main = main.unwrap_or_default();
        let [old, new] =
            [&normalise_url(&main)?, &base].map(|url| url.origin().ascii_serialization());
        let moved = |url: &str| {
            Some(format!(
                "{new}{}",
                url.strip_prefix(&old).filter(|it| it.is_empty() || it.starts_with('/'))?
            ))
        };
        let is_whole = base.path() != "/" && (base.path().contains("%7B") || !main.contains("{}"));
        self.grants.retain_mut(|Endpoint { spec, ask }| {
            spec.oauth =
                spec.oauth.as_deref().map(|url| moved(url).unwrap_or_else(|| url.to_owned()));
            let Some(url) = moved(&spec.url) else { return false };
            if spec.url != main || !is_whole {
                spec.url = url.replacen(
                    &new,
                    if is_whole { &new } else { base.as_str().trim_end_matches('/') },
                    1,
                );
                return true;
            }
            // A base that lies below a path whose writes ask must not lose that.
            if ask.iter().any(|path| {
                format!("{base}/").starts_with(&format!("{}{path}/", url.trim_end_matches('/')))
            }) {
                *ask = vec!["/".to_owned()];
            }
            spec.url = base.to_string();
            true
        });
        Ok(self)
    }

    /// Whether it has this URL's host.
    pub fn is_at(&self, url: &str) -> bool {
        let origin = |url: &str| normalise_url(url).ok().map(|it| it.origin());
        self.grants.iter().any(|it| origin(&it.spec.url) == origin(url))
    }

    /// Each, and whether it asks.
    pub fn grants(&self) -> Vec<(UrlSpec, bool)> {
        let mut all = Vec::new();
        for Endpoint { spec, ask } in &self.grants {
            let methods =
                Vec::from_iter(ask.iter().any(|path| path == "/").then(|| READS.to_owned()));
            all.push((UrlSpec { methods, ..spec.clone() }, false));
            for path in ask {
                let url =
                    format!("{}{}", spec.url.trim_end_matches('/'), path.trim_end_matches('/'));
                all.push((UrlSpec { url, methods: vec![WRITES.to_owned()], ..spec.clone() }, true));
            }
        }
        all
    }

    /// A line for each of its URLs.
    pub fn summary(&self) -> Vec<String> {
        let line = |Endpoint { spec, ask }: &Endpoint| match &ask[..] {
            [] => spec.url.clone(),
            [all] if all == "/" => format!("{}, where each write asks you", spec.url),
            paths => format!("{}, where writes below {} ask you", spec.url, paths.join(" ")),
        };
        let mut lines = Vec::from_iter(self.grants.iter().map(line));
        lines.dedup();
        lines
            .extend(self.plain.iter().map(|name| format!("{name}, which is an id, becomes plain")));
        lines
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_entry_makes_rules_for_https_and_no_variable_has_two() {
        let (all, mut seen) = (Service::all().unwrap(), BTreeSet::new());
        assert!(all.len() >= 30);
        for service in all {
            assert!(
                service.variables.iter().all(|name| seen.insert(name.clone())),
                "{}",
                service.name
            );
            for (mut spec, _) in service.grants() {
                // These name a second variable, which a vault would look up.
                spec.basic = spec.basic.map(|user| if user == "{}" { user } else { "user".into() });
                spec.client_id = spec.oauth.as_ref().map(|_| "id".into());
                assert_eq!(spec.to_rule().unwrap().prefix().scheme(), "https", "{}", service.name);
            }
        }
    }
}
