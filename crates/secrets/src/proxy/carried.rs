//! Where a request has placeholders, and whether a grant has its values just there.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HeaderName};
use percent_encoding::percent_decode_str;
use sovr_core::Result;
use url::Url;

use super::{Exposed, GIT_USER, Placeholders};
use crate::credential::Head;
use crate::url_rule::{PATH_GAP, Position, Template, ValueRef, is_git_route};
use crate::{UrlRule, denied};

pub(super) struct Carried(pub Vec<Spot>);

/// One part of a request that has a placeholder.
pub(super) struct Spot {
    at: At,
    text: String,
}

#[derive(PartialEq)]
enum At {
    Header(HeaderName),
    /// The decoded `USER:PASSWORD`.
    Basic,
    Query(String),
    Path,
    /// In a name, where no grant puts a value.
    Elsewhere,
}

/// How a rule accounts for some of the spots.
pub(super) struct Fit {
    /// By their places in [`Carried`].
    pub spots: Vec<usize>,
    /// What is sent in place of the rule's own positions.
    pub instead: Option<Position>,
}

/// The text that the run has for one of a rule's values.
type Shown<'a> = &'a dyn Fn(&ValueRef) -> Option<&'a str>;

impl Carried {
    /// Takes such headers out, and leaves `{}` for each placeholder in the URL, as `sovr_fetch` has it.
    pub fn take_from(head: &mut Head, known: &Placeholders) -> Result<Self> {
        let mut spots = Vec::new();
        let mut note = |at: At, text: &[u8]| {
            let has_one = Placeholders::all_in(text).next().is_some();
            spots.extend(
                has_one.then(|| Spot { at, text: String::from_utf8_lossy(text).into_owned() }),
            );
            has_one
        };
        let mut carriers = Vec::new();
        for (name, value) in &head.headers {
            let pair = basic_pair(value.as_bytes()).filter(|_| name == AUTHORIZATION);
            if note(At::Elsewhere, name.as_ref())
                || note(At::Header(name.clone()), value.as_bytes())
                || pair.is_some_and(|pair| note(At::Basic, &pair))
            {
                carriers.push(name.clone());
            }
        }
        carriers.into_iter().for_each(|name| drop(head.headers.remove(name)));
        if note(At::Path, head.url.path().as_bytes()) {
            let path = head.url.path();
            let path = Placeholders::all_in(path.as_bytes())
                .fold(path.to_owned(), |path, it| path.replace(it, PATH_GAP));
            head.url.set_path(&path);
        }
        if let Some(query) = head.url.query() {
            let pairs = query.split('&').map(|pair| {
                let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
                let [plain_name, value] =
                    [name, value].map(|it| percent_decode_str(it).decode_utf8_lossy());
                note(At::Elsewhere, plain_name.as_bytes());
                let has_one = note(At::Query(plain_name.into_owned()), value.as_bytes());
                if has_one { format!("{name}={{}}") } else { pair.to_owned() }
            });
            let query = Vec::from_iter(pairs).join("&");
            head.url.set_query(Some(&query));
        }
        if spots.iter().flat_map(Spot::placeholders).any(|it| known.named(it).is_none()) {
            return Err(denied(
                "This placeholder is from another run, or stands for a secret that is not in the vault.",
                "Read it from the environment afresh. If it lasts, tell the owner.",
            ));
        }
        Ok(Self(spots))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_presigned(&self) -> bool {
        self.0.iter().any(|it| matches!(&it.at, At::Query(name) if ["X-Amz-Credential", "AWSAccessKeyId"].contains(&name.as_str())))
    }

    pub fn has(&self, placeholder: &str) -> bool {
        self.0.iter().any(|spot| spot.text.contains(placeholder))
    }

    pub fn fit<'a>(&self, rule: &UrlRule, url: &Url, shown: Shown<'a>) -> Fit {
        let places = |is_wanted: &dyn Fn(&Spot) -> bool| {
            Vec::from_iter((0..self.0.len()).filter(|at| is_wanted(&self.0[*at])))
        };
        let spots = places(&|spot| rule.positions().iter().any(|it| spot.fills(it, rule, shown)));
        let other_form =
            self.0.iter().find_map(|spot| Some((spot, spot.other_form(rule, url, shown)?)));
        match other_form.filter(|_| spots.is_empty()) {
            Some((only, position)) => {
                Fit { spots: places(&|spot| std::ptr::eq(spot, only)), instead: Some(position) }
            }
            None => Fit { spots, instead: None },
        }
    }
}

impl Spot {
    /// The last is the secret, where an id comes before it.
    pub fn exposed<'a>(&self, known: &'a Placeholders) -> Option<&'a Exposed> {
        known.named(self.placeholders().last()?)
    }

    fn placeholders(&self) -> impl Iterator<Item = &str> {
        Placeholders::all_in(self.text.as_bytes())
    }

    fn fills<'a>(&self, position: &Position, rule: &UrlRule, shown: Shown<'a>) -> bool {
        let render = |template: &Template| template.render(|it| shown(it).ok_or(())).ok();
        let is = |before: &str, template: &Template, after: &str| {
            render(template)
                .is_some_and(|it| self.text.eq_ignore_ascii_case(&[before, &it, after].concat()))
        };
        let is_in = |name: &str| matches!(&self.at, At::Header(it) if it.as_str().eq_ignore_ascii_case(name));
        match position {
            Position::Header { name, value } => is_in(name) && is("", value, ""),
            Position::Query { name, value } => {
                self.at == At::Query(name.clone()) && is("", value, "")
            }
            Position::Path => {
                let prefix =
                    shown(&ValueRef::Own).map(|it| rule.prefix().path().replace(PATH_GAP, it));
                let is_below =
                    prefix.is_some_and(|it| self.text.starts_with(it.trim_end_matches('/')));
                self.at == At::Path && is_below && self.placeholders().count() == 1
            }
            Position::Basic(pair) if self.at == At::Basic => is("", pair, "") || is("", pair, ":"),
            Position::Basic(pair) => is_in("authorization") && is("Basic ", pair, ""),
            Position::OAuth(client) => {
                is_in("authorization") && is("Bearer ", &client.secret.clone().into(), "")
            }
            Position::SigV4(signing) if is_in("authorization") => {
                let given = self
                    .text
                    .strip_prefix("AWS4-HMAC-SHA256 Credential=")
                    .and_then(|it| it.split_once('/'));
                let ids = [render(&signing.key_id), render(&signing.secret.clone().into())];
                given.is_some_and(|(given, _)| ids.iter().flatten().any(|id| **id == given))
            }
            Position::SigV4(signing) => {
                is_in("x-amz-security-token")
                    && signing.session_token.as_ref().and_then(shown) == Some(&self.text)
            }
        }
    }

    /// Git has only Basic, and GitHub's clients say `token` for `Bearer`.
    fn other_form<'a>(&self, rule: &UrlRule, url: &Url, shown: Shown<'a>) -> Option<Position> {
        let (value, [position]) = (rule.git_password()?, rule.positions()) else { return None };
        let placeholder = shown(value)?;
        if self.at == At::Header(AUTHORIZATION) {
            let is_token = self.text.eq_ignore_ascii_case(&format!("token {placeholder}"));
            return (is_token && *position == Position::authorization("Bearer"))
                .then(|| Position::authorization("token"));
        }
        let (user, password) =
            self.text.split_once(':').filter(|_| self.at == At::Basic && is_git_route(url))?;
        match position {
            _ if self.placeholders().count() > 1 || ![user, password].contains(&placeholder) => {
                None
            }
            Position::Basic(_) => Some(position.clone()),
            // Servers log users' names, so it goes as the password wherever the client had it.
            _ => {
                let user = if user == placeholder { GIT_USER } else { user };
                Some(Position::Basic(Template::around(&format!("{user}:"), value, "")))
            }
        }
    }
}

fn basic_pair(header: &[u8]) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.split_at_checked("Basic ".len())?;
    BASE64_STANDARD
        .decode(encoded.trim_ascii())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case(b"Basic "))
}
