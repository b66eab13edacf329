//! A one-time link, and the owner's passphrase if there is one, make a login.
//!
//! A browser shows a cookie to every port of a host, so to an agent's own web server too. The
//! cookie therefore only lets one look. Acting also takes a token that is handed over once, at the
//! login, and stays in the origin's own storage.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Form, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use maud::html;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use sovr_core::{DAY_MS, MINUTE_MS, Result, lock};
use sovr_home::{Authority, Home, blocking};
use sovr_keys::Passphrase;

use super::Shared;
use super::layout::{PageResult, bare, notice};
use crate::logins::Record;

const LINK_MS: i64 = 15 * MINUTE_MS;
const LOGIN_MS: i64 = 7 * DAY_MS;
const GUESSES: u32 = 5;

/// Secrets are held and compared as digests.
type Fingerprint = [u8; 32];

pub(super) struct Logins {
    home: Home,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    link: Option<Link>,
    by_cookie: HashMap<Fingerprint, Arc<Login>>,
}

struct Link {
    secret: Fingerprint,
    record: Record,
    guesses_left: u32,
}

pub(super) struct Login {
    pub authority: Authority,
    pub record: Record,
    token: Fingerprint,
}

#[derive(Deserialize)]
pub(super) struct Attempt {
    #[serde(default)]
    link: String,
    passphrase: Option<Passphrase>,
}

impl Logins {
    pub fn new(home: Home) -> Self {
        Self { home, held: Mutex::default() }
    }

    pub fn new_link(&self) -> Result<String> {
        let ((text, secret), record) = (new_secret()?, Record::of_link(&self.home, LINK_MS)?);
        self.held().link = Some(Link { secret, record, guesses_left: GUESSES });
        Ok(text)
    }

    pub fn find(&self, headers: &HeaderMap, name: &str) -> Option<Arc<Login>> {
        let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
        let pairs =
            lines.flat_map(|line| line.split(';')).filter_map(|it| it.trim().split_once('='));
        let mut ours = pairs.filter(|(given, _)| *given == name);
        let held = self.held();
        ours.find_map(|(_, value)| held.by_cookie.get(&fingerprint(value)).cloned())
    }

    /// Says whether there were any.
    pub fn drop_ended(&self) -> bool {
        let mut held = self.held();
        let before = held.by_cookie.len();
        held.by_cookie.retain(|_, login| login.record.is_valid());
        held.by_cookie.len() < before
    }

    pub fn any(&self) -> bool {
        !self.held().by_cookie.is_empty()
    }

    pub fn drop_all(&self) {
        *self.held() = Held::default();
    }

    fn is_good_link(&self, text: &str) -> bool {
        self.held().link.as_ref().is_some_and(|link| link.opens_with(text))
    }

    /// A guess is counted before it is tried, so that parallel ones gain nothing.
    fn spend_guess(&self, text: &str) -> bool {
        let mut held = self.held();
        let link = held.link.as_mut().filter(|link| link.opens_with(text));
        link.map(|link| link.guesses_left -= 1).is_some()
    }

    /// Gives the cookie and the token, unless another request has just used the link, or it has
    /// been ended meanwhile.
    fn begin(
        &self,
        text: &str,
        authority: Authority,
        user_agent: &str,
    ) -> Result<Option<(String, String)>> {
        let ((cookie, key), (token_text, token)) = (new_secret()?, new_secret()?);
        // Made before the link is checked, so that whatever ends both cannot come between them.
        let record = Record::of_login(&self.home, LOGIN_MS, user_agent)?;
        let mut held = self.held();
        if held.link.take_if(|link| link.secret == fingerprint(text)).is_none() {
            return Ok(None);
        }
        held.by_cookie.insert(key, Arc::new(Login { authority, record, token }));
        Ok(Some((cookie, token_text)))
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        let mut held = lock(&self.held);
        held.link.take_if(|link| !link.record.is_valid());
        held
    }
}

impl Link {
    fn opens_with(&self, text: &str) -> bool {
        self.secret == fingerprint(text) && self.guesses_left > 0
    }
}

impl Login {
    pub fn has_token(&self, text: &str) -> bool {
        self.token == fingerprint(text)
    }
}

/// Uses nothing up, since chat programs and browsers fetch links unasked. A link that a model made
/// up must not lead to a passphrase prompt.
pub(super) async fn form(
    State(shared): State<Arc<Shared>>,
    Query(attempt): Query<Attempt>,
) -> PageResult {
    let is_good = shared.logins.is_good_link(&attempt.link);
    if is_good { login_page(&shared, &attempt.link, None) } else { Ok(spent()) }
}

pub(super) async fn submit(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    Form(attempt): Form<Attempt>,
) -> PageResult {
    let Attempt { link, passphrase } = attempt;
    if !shared.logins.spend_guess(&link) {
        return Ok(spent());
    }
    let (home, passphrase) =
        (shared.reader.home.clone(), passphrase.unwrap_or(String::new().into()));
    let typed = passphrase.clone();
    let authority = match blocking(move || Authority::new(&home, || Ok(typed))).await {
        Ok(authority) => authority,
        Err(error) => return login_page(&shared, &link, Some(&error.message)),
    };
    let user_agent = headers.get(header::USER_AGENT).and_then(|it| it.to_str().ok());
    let begun = shared.logins.begin(&link, authority, user_agent.unwrap_or_default())?;
    let Some((cookie, token)) = begun else { return Ok(spent()) };
    shared.reader.note_login(passphrase);
    let is_tls = headers.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    // Lax, so that the link in a notice arrives logged in.
    let cookie = format!(
        "{}={cookie}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{}",
        shared.cookie_name(),
        LOGIN_MS / 1000,
        if is_tls { "; Secure" } else { "" }
    );
    let page = html! { section.card.narrow data-token=(token) { p { a href="/" { "Continue" } } } };
    Ok(([(header::SET_COOKIE, cookie)], bare(StatusCode::OK, "Logged in", &page)).into_response())
}

fn login_page(shared: &Shared, link: &str, refusal: Option<&str>) -> PageResult {
    let page = html! {
        form.card.narrow method="post" action="/login" {
            h1 { "Log in" }
            p.muted { "This link works once." }
            @if let Some(refusal) = refusal { p.alert role="alert" { (refusal) } }
            input type="hidden" name="link" value=(link);
            @if shared.reader.home.owner()?.is_some() {
                label { "Owner's passphrase"
                    input type="password" name="passphrase" autocomplete="current-password" required autofocus;
                }
            }
            button.primary { "Log in" }
        }
    };
    let status = if refusal.is_some() { StatusCode::FORBIDDEN } else { StatusCode::OK };
    Ok(bare(status, "Log in", &page))
}

fn spent() -> Response {
    let advice = "For a new one, run `sovr console` again, or press Enter where it runs.";
    notice(StatusCode::FORBIDDEN, "This link is used up or has expired", advice)
}

fn new_secret() -> Result<(String, Fingerprint)> {
    let text = hex::encode(sovr_keys::random::<24>()?);
    Ok((text.clone(), fingerprint(&text)))
}

fn fingerprint(text: &str) -> Fingerprint {
    Sha256::digest(text).into()
}
