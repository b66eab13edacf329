//! What a run's programs have in place of secrets.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE};
use hyper::{Method, Response};
use memchr::memmem;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::Result;
use sovr_net::upstream::Body;
use url::Url;

use super::carried::Carried;
use crate::credential::Head;
use crate::profiles::SERVER_PROFILES;

const PREFIX: &str = "sovr-placeholder-";
const RANDOM_BYTES: usize = 16;
const TOKEN_SECONDS: u32 = 3600;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Placeholders {
    pub all: Vec<Exposed>,
    /// The one whose plain values a program gets, and whose secret it gets where several have one name.
    #[serde(skip)]
    pub profile: String,
}

/// One value, as a run sees it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exposed {
    pub item_id: String,
    pub field: String,
    pub label: String,
    pub profile: String,
    pub variables: Vec<String>,
    /// A placeholder, or a plain value itself.
    pub text: String,
    pub is_plain: bool,
    /// Those of its grants.
    pub prefixes: BTreeSet<Url>,
    /// Where it is an OAuth client's secret.
    pub token_urls: BTreeSet<Url>,
    /// Where git may give it as a password.
    pub git_prefixes: BTreeSet<Url>,
}

impl Placeholders {
    /// A new one, which stands for nothing yet.
    pub fn random() -> Result<String> {
        Ok(format!("{PREFIX}{}", hex::encode(sovr_keys::random::<RANDOM_BYTES>()?)))
    }

    /// Those that are not `kept` then work nowhere. Plain values stay.
    pub fn withdraw_grants(&mut self, kept: impl Fn(&Exposed) -> bool) {
        for it in self.all.iter_mut().filter(|it| !kept(it)) {
            (it.prefixes, it.token_urls, it.git_prefixes) = Default::default();
        }
    }

    /// Those of one profile alone.
    pub fn of_profile(&self, profile: &str) -> Self {
        let all = self.all.iter().filter(|it| it.profile == profile).cloned().collect();
        Self { all, profile: profile.to_owned() }
    }

    /// Those that a program is given: its profile's, and the granted ones of any other but a wrapped server's.
    pub fn in_reach(&self) -> impl Iterator<Item = &Exposed> + Clone {
        self.all.iter().filter(|it| match it.profile == self.profile {
            true => it.is_plain || !it.prefixes.is_empty(),
            false => !it.prefixes.is_empty() && !it.profile.starts_with(SERVER_PROFILES),
        })
    }

    /// One of each origin that has a grant.
    pub fn origins(&self) -> BTreeSet<Url> {
        let urls = self.all.iter().flat_map(|it| it.prefixes.iter().chain(&it.token_urls));
        urls.filter_map(|url| url.join("/").ok()).collect()
    }

    /// It also gives the names that several values could have, and so none has.
    pub fn variables(&self) -> (BTreeMap<String, String>, BTreeSet<String>) {
        let is_chosen = |it: &Exposed| it.profile == self.profile;
        let mut claims = BTreeMap::<&String, Vec<&Exposed>>::new();
        for it in self.in_reach() {
            it.variables.iter().for_each(|name| claims.entry(name).or_default().push(it));
        }
        let (mut variables, mut ambiguous) = (BTreeMap::new(), BTreeSet::new());
        for (name, mut all) in claims {
            if all.iter().copied().any(is_chosen) {
                all.retain(|it| is_chosen(it));
            }
            match all[..] {
                [only] => _ = variables.insert(name.clone(), only.text.clone()),
                _ => _ = ambiguous.insert(name.clone()),
            }
        }
        (variables, ambiguous)
    }

    /// Whatever has the form of one, from this run or not.
    pub(super) fn all_in(text: &[u8]) -> impl Iterator<Item = &str> {
        memmem::find_iter(text, PREFIX).filter_map(|at| {
            let found = text.get(at..at + PREFIX.len() + 2 * RANDOM_BYTES)?;
            str::from_utf8(found)
                .ok()
                .filter(|_| found[PREFIX.len()..].iter().all(u8::is_ascii_hexdigit))
        })
    }

    pub(super) fn named(&self, placeholder: &str) -> Option<&Exposed> {
        self.all.iter().find(|it| it.text == placeholder && !it.is_plain)
    }

    pub(super) fn text_of(&self, item_id: &str, field: &str) -> Option<&str> {
        self.all
            .iter()
            .find(|it| it.item_id == item_id && it.field == field)
            .map(|it| it.text.as_str())
    }

    pub(super) fn is_token_url(&self, url: &Url) -> bool {
        self.all.iter().any(|it| it.token_urls.contains(url))
    }

    /// For a program that asks for an OAuth token itself. It gets its secret's placeholder, for which
    /// each request is then given the real token.
    pub(super) fn token_for(
        &self,
        head: &Head,
        carried: &Carried,
        body: Option<&Bytes>,
    ) -> Option<Response<Body>> {
        let body = body.filter(|_| head.method == Method::POST)?;
        let is_there = |text: &str| memmem::find(body, text.as_bytes()).is_some();
        let is_shown = |it: &&Exposed| carried.has(&it.text) || is_there(&it.text);
        let secret =
            self.all.iter().filter(|it| it.token_urls.contains(&head.url)).find(is_shown)?;
        let token = json!({ "access_token": secret.text, "token_type": "Bearer", "expires_in": TOKEN_SECONDS });
        let response = Response::builder()
            .header(CONTENT_TYPE, "application/json")
            .header(CACHE_CONTROL, "no-store");
        response.body(token.to_string().into()).ok().filter(|_| is_there("client_credentials"))
    }
}
