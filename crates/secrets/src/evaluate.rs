//! Decides whether a grant allows a use. Listing, explaining and enforcing all ask
//! [`Grant::judge`], so a use that is listed works, and any other is refused.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use sovr_core::text::{printable, quoted, shell_word};
use sovr_core::{Error, Moment, Result};
use sovr_home::clock;
use sovr_home::store::StoreResult;
use url::Url;

use crate::items::{ambiguous, no_item};
use crate::url_rule::Position;
use crate::vault::StoreTx;
use crate::{Grant, Item, Refusal, Request, Target, UrlRule, Use, Vault, denied, invalid};

/// The most characters that a refusal quotes of each grant.
const MAX_USE_CHARS: usize = 300;

/// What an agent means to do with a secret.
#[derive(Debug, Clone)]
pub enum Want {
    /// The URL comes from [`crate::normalise_url`], and the method is in capitals.
    Fetch {
        method: String,
        url: Url,
    },
    Run {
        command: String,
        args: Vec<String>,
    },
    /// A file for a later command, on the machine that holds the vault.
    Mount,
    /// The value itself, for a command on the agent's own machine, which the vault cannot check.
    Deliver {
        as_file: bool,
    },
    Read,
}

/// An item, with the unexpired grants that let an agent use it.
#[derive(Debug)]
pub struct Granted {
    pub item: Item,
    pub grants: Vec<Grant>,
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub grant: Grant,
    /// `None` if it allows the use.
    pub objection: Option<String>,
}

#[derive(derive_more::Display)]
enum Objection {
    /// Completes the sentence "The grant to X ...".
    Uncovered(String),
    #[display("has expired")]
    Expired,
}

impl Vault {
    pub fn granted_to(&self, who: &str) -> Result<Vec<Granted>> {
        let now = clock::now();
        self.read(|store| {
            let mut all = Vec::new();
            for item in store.items_granted_by(store.grants_to(who, None)?)? {
                let mut grants = store.grants_on(who, &item)?;
                grants.retain(|grant| grant.judge(&item, None, None, now).is_ok());
                all.extend((!grants.is_empty()).then_some(Granted { item, grants }));
            }
            Ok(all)
        })
    }

    /// Whether each of an agent's grants on an item allows `want`, or without one, any use.
    pub fn explain(
        &self,
        who: &str,
        item: &str,
        want: Option<&Want>,
        field: Option<&str>,
    ) -> Result<Vec<Explanation>> {
        let now = clock::now();
        self.read(|store| {
            let item = store.item(item)?;
            let explain = |grant: Grant| Explanation {
                objection: grant.judge(&item, want, field, now).err().map(|why| why.to_string()),
                grant,
            };
            Ok(store.grants_on(who, &item)?.into_iter().map(explain).collect())
        })
    }
}

impl StoreTx<'_> {
    /// The item that `selector` names or, without one, the only item that is granted for the URL.
    pub(crate) fn meant(
        &self,
        who: &str,
        selector: Option<&str>,
        want: &Want,
        now: Moment,
    ) -> StoreResult<Item> {
        let mut candidates = match (selector, want) {
            (Some(selector), _) => self.items_called(selector)?,
            (None, Want::Fetch { url, .. }) => {
                self.items_granted_by(self.grants_to(who, Some(url))?)?
            }
            (None, _) => Vec::new(),
        };
        let mut allowed = Vec::new();
        for item in &candidates {
            let grants = self.grants_on(who, item)?;
            if grants.iter().any(|grant| grant.judge(item, Some(want), None, now).is_ok()) {
                allowed.push(item.clone());
            }
        }
        let mut allowed = self.without_servers_copies(allowed)?;
        match (allowed.pop(), allowed.first(), selector) {
            (Some(only), None, _) => Ok(only),
            (Some(_), Some(_), Some(selector)) => Err(ambiguous(selector).into()),
            (Some(one), Some(other), None) => {
                let (one, other) = (quoted(&one.label), quoted(&other.label));
                let message = format!("Both {other} and {one} are granted for this URL.");
                Err(invalid(message, "Name one as secret.").into())
            }
            // No grant allows any candidate. `decide` will refuse this one, and say why.
            (None, ..) => Ok(candidates
                .pop()
                .ok_or_else(|| selector.map_or_else(|| uncovered_url(who), no_item))?),
        }
    }

    pub(crate) fn items_granted_by(&self, grants: Vec<Grant>) -> StoreResult<Vec<Item>> {
        let mut items = BTreeMap::new();
        for grant in grants {
            let found = match &grant.target {
                Target::Item(id) => self.items_called(id)?,
                Target::Profile(id) => self.items_in(id)?,
            };
            items.extend(
                found.into_iter().map(|item| ((item.label.clone(), item.id.clone()), item)),
            );
        }
        Ok(items.into_values().collect())
    }
}

/// The grant under which a use goes ahead. A grant with `--ask` wins over one without, so that a
/// wide grant cannot skip the approval of a narrow one, even if the URL is spelled differently.
/// After that, a grant for one command wins over a grant for any command, and a longer prefix over a
/// shorter one.
pub(crate) fn decide(
    grants: &[Grant],
    who: &str,
    item: &Item,
    Request { want, field, among, .. }: &Request,
    now: Moment,
) -> Result<Grant> {
    let judge = |grant: &Grant| {
        grant.judge(item, Some(want), field.as_deref(), now)?;
        if among.as_ref().is_none_or(|ids| ids.contains(&grant.id)) {
            return Ok(());
        }
        let sent_as = grant.url_rule().map(UrlRule::sent_as).unwrap_or_default();
        Err(Objection::Uncovered(format!(
            "takes it only as {sent_as}, in the form that the owner gave"
        )))
    };
    let mut verdicts: Vec<_> = grants.iter().map(|grant| (grant, judge(grant))).collect();
    let allowing = verdicts.iter().filter(|(_, verdict)| verdict.is_ok()).map(|(grant, _)| *grant);
    let rank = |grant: &&Grant| {
        let prefix = grant.url_rule().map(|rule| rule.prefix().path().len());
        (!grant.ask, grant.usage == Use::AnyCommand, Reverse(prefix))
    };
    if let Some(grant) = allowing.min_by_key(rank) {
        let ask = grant.ask || grants.iter().any(|other| other.asks_about(want, now));
        return Ok(Grant { ask, ..grant.clone() });
    }
    let label = quoted(&item.label);
    let expired = verdicts.iter().any(|(_, verdict)| matches!(verdict, Err(Objection::Expired)));
    // A grant that only adds `--ask` to a part of another has no cause of its own.
    let is_part = |grant: &Grant| {
        let mut wider =
            grants.iter().filter(|it| !it.ask && it.is_live(now)).filter_map(Grant::url_rule);
        let has_all = |wider: &UrlRule, part: &UrlRule| {
            !wider.limits_methods() && wider.covers(part.prefix()).is_ok()
        };
        grant.ask && grant.url_rule().is_some_and(|part| wider.any(|it| has_all(it, part)))
    };
    verdicts.retain(|(grant, _)| !is_part(grant));
    // Only five are named, so those for the same program or site come first.
    verdicts.sort_by_key(|(grant, _)| match (&grant.usage, want) {
        (Use::Run(rule), Want::Run { command, .. }) => !rule.program.ends_with(command),
        (Use::Url(rule), Want::Fetch { url, .. }) => rule.prefix().origin() != url.origin(),
        _ => true,
    });
    let reasons = verdicts.into_iter().filter_map(|(grant, verdict)| {
        let usage = printable(&grant.usage.to_string(), MAX_USE_CHARS);
        Some(format!(" The grant to {usage} {}.", verdict.err()?))
    });
    let message =
        format!("No grant allows this use of {label}.{}", reasons.take(5).collect::<String>());
    let hint = format!(
        "Only the owner can allow it: `sovr secret grant {} --to {who} {}`.",
        shell_word(&item.label),
        want.flag()
    );
    let refusal = if expired { Refusal::PermissionExpired } else { Refusal::PermissionDenied };
    let capability = if matches!(want, Want::Read) { "read" } else { "use" };
    let meta = json!({ "agentId": who, "itemId": item.id, "capability": capability, "action": capability });
    Err(refusal.error(message, hint).with("meta", meta))
}

/// The item's further grants whose values go into the same request as those of `first`.
pub(crate) fn along_with(
    first: &Grant,
    grants: &[Grant],
    item: &Item,
    want: &Want,
    now: Moment,
) -> Vec<Grant> {
    let mut taken = Vec::from_iter(first.url_rule().into_iter().flat_map(UrlRule::positions));
    let mut along = Vec::new();
    for grant in grants.iter().filter(|grant| grant.judge(item, Some(want), None, now).is_ok()) {
        let Some(positions) = grant.url_rule().map(UrlRule::positions) else { continue };
        // One value that is granted in a header and in the query is meant for either.
        let is_header = |it: &Position| matches!(it, Position::Header { .. });
        let adds = grant.field != first.field
            || positions.iter().chain(taken.iter().copied()).all(is_header);
        if adds && !positions.iter().any(|it| taken.iter().any(|taken| taken.collides_with(it))) {
            taken.extend(positions);
            along.push(grant.clone());
        }
    }
    along
}

impl Grant {
    /// Whether this grant has `--ask`, and a server or program could read `want` as what it covers.
    fn asks_about(&self, want: &Want, now: Moment) -> bool {
        let loosely_matches = || match (&self.usage, want) {
            (Use::Url(rule), Want::Fetch { method, url }) => rule.loosely_matches(method, url),
            (Use::Run(rule), Want::Run { command, args }) => rule.loosely_matches(command, args),
            _ => false,
        };
        self.ask && self.is_live(now) && loosely_matches()
    }

    /// Whether this grant allows `want`, or without one, any use at all.
    fn judge(
        &self,
        item: &Item,
        want: Option<&Want>,
        field: Option<&str>,
        now: Moment,
    ) -> Result<(), Objection> {
        let covered = match (&self.usage, want) {
            (usage, _) if item.zero_knowledge && !matches!(usage, Use::Read | Use::AnyCommand) => {
                Err("cannot open a zero-knowledge item".to_owned())
            }
            _ if field.is_some() && self.field.is_some() && field != self.field.as_deref() => {
                Err("is for another field".to_owned())
            }
            (Use::Url(rule), Some(Want::Fetch { method, url })) => rule.admits(method, url),
            (Use::Run(rule), Some(Want::Run { command, args })) => rule.admits(command, args),
            (Use::Run(rule), Some(Want::Mount)) if !rule.has_slot() => {
                Err("has no slot that could take a file".to_owned())
            }
            (Use::Run(rule), None | Some(Want::Mount)) => rule.ensure_accepted(),
            (_, None)
            | (Use::AnyCommand, Some(Want::Mount))
            | (Use::AnyCommand, Some(Want::Run { .. } | Want::Deliver { .. }))
            | (Use::Read, Some(Want::Read)) => Ok(()),
            _ => Err("is for another kind of use".to_owned()),
        };
        covered.map_err(Objection::Uncovered)?;
        if self.is_live(now) { Ok(()) } else { Err(Objection::Expired) }
    }
}

impl Want {
    /// For the owner and the log.
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Fetch { method, url } => format!("{method} {url}"),
            Self::Run { command, args } => {
                let words = [command].into_iter().chain(args);
                words.map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
            }
            Self::Mount => "a file for a later command".to_owned(),
            Self::Deliver { .. } => "delivery of the value to the agent's machine".to_owned(),
            Self::Read => "reading the value".to_owned(),
        }
    }

    /// With placeholders, since what an agent wrote must not end up in a command that its owner pastes.
    fn flag(&self) -> &'static str {
        match self {
            Self::Fetch { .. } => "--url PREFIX",
            Self::Run { .. } | Self::Mount => "--run 'PROGRAM ARG {slot}'",
            Self::Deliver { .. } => "--any-command",
            Self::Read => "--read",
        }
    }
}

fn uncovered_url(who: &str) -> Error {
    denied(
        "No grant covers this URL, and sovr fetches nothing else.",
        format!(
            "See list_items. Only the owner can allow it: `sovr secret grant LABEL --to {who} --url PREFIX`."
        ),
    )
}
