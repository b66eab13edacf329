//! OAuth's client credentials: the secret buys a token, which is kept in memory until it nears its end.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use hyper::{Request, StatusCode};
use serde_json::{Value, json};
use sovr_core::text::quoted;
use sovr_core::{Error, Moment, Result, lock};
use sovr_home::clock;
use sovr_keys::Zeroizing;
use sovr_net::http::origin;
use sovr_net::upstream::{Body, Network, Route, Upstream, to_bytes};
use url::form_urlencoded;

use crate::sources::Sources;
use crate::url_rule::{ClientCredentials, ValueRef};
use crate::{Access, Grant, Scrubber};

const TIME_LIMIT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 64 << 10;
/// For a server that does not say.
const USUAL_SECONDS: f64 = 300.0;
/// A token is renewed this long before its end, or else at four fifths of its life.
const MARGIN_SECONDS: f64 = 60.0;

/// After this many within one token's life, a 401 buys no new one.
const MAX_REFUSED: usize = 8;

/// They go when the vault is locked.
#[derive(Clone, Default)]
pub(crate) struct Tokens(Arc<Mutex<HashMap<GrantAndItem, Arc<Slot>>>>);

type GrantAndItem = (String, String);

#[derive(Default)]
struct Slot {
    /// Held while a token is fetched, so that requests which come together share it.
    fetching: tokio::sync::Mutex<()>,
    token: Mutex<Option<Arc<Token>>>,
    /// It and the earlier ones that may still work, and so must be scrubbed.
    unexpired: Mutex<Vec<Arc<Token>>>,
}

struct Token {
    text: Zeroizing<String>,
    /// A digest of the id and secret that bought it.
    bought_with: String,
    got: Moment,
    good_ms: i64,
    life_ms: i64,
}

/// A token that a request carries.
pub(crate) struct Bearer {
    token: Arc<Token>,
    slot: Arc<Slot>,
    was_kept: bool,
}

impl Tokens {
    pub(super) async fn get(
        access: &Access,
        grant: &Grant,
        client: &ClientCredentials,
        network: &Network,
    ) -> Result<Bearer> {
        let text_of = |value: &ValueRef| access.text_of(grant, value);
        let (id, secret) = (client.client_id.render(text_of)?, text_of(&client.secret)?);
        let vault = access.vault();
        let bought_with =
            vault.keys.digest(Zeroizing::new(json!([*id, secret]).to_string()).as_bytes())?;
        let key = (grant.id.clone(), access.item.id.clone());
        let slot = lock(&vault.tokens.0).entry(key).or_default().clone();
        let _fetching = slot.fetching.lock().await;
        let is_good = |token: &Arc<Token>| {
            token.bought_with == bought_with
                && !token.got.possibly_passed(token.good_ms, clock::now())
        };
        if let Some(token) = lock(&slot.token).clone().filter(is_good) {
            return Ok(Bearer { token, slot: slot.clone(), was_kept: true });
        }
        let (got, route) = (clock::now(), network.route_under_grant(&client.token_url));
        let asked = tokio::time::timeout(TIME_LIMIT, exchange(client, (&id, secret), route)).await;
        let (text, seconds) =
            asked.unwrap_or_else(|_| Err(no_token(client, "it took too long")))?;
        let good_ms = (1000.0 * (seconds - MARGIN_SECONDS).max(0.8 * seconds)) as i64;
        let life_ms = (1000.0 * (seconds + MARGIN_SECONDS)) as i64;
        let token = Arc::new(Token { text, bought_with, got, good_ms, life_ms });
        *lock(&slot.token) = Some(token.clone());
        slot.unexpired().push(token.clone());
        Ok(Bearer { token, slot: slot.clone(), was_kept: false })
    }

    pub fn add_to(&self, sources: &mut Sources, grant: &str, item: &str) {
        let slot = lock(&self.0).get(&(grant.to_owned(), item.to_owned())).cloned();
        slot.iter()
            .for_each(|slot| slot.unexpired().iter().for_each(|it| sources.add_value(&it.text)));
    }
}

impl Slot {
    fn unexpired(&self) -> MutexGuard<'_, Vec<Arc<Token>>> {
        let mut all = lock(&self.unexpired);
        let beyond = all.len().saturating_sub(2 * MAX_REFUSED);
        all.drain(..beyond);
        all.retain(|token| !token.got.surely_passed(token.life_ms, clock::now()));
        all
    }
}

impl Bearer {
    pub fn text(&self) -> &str {
        &self.token.text
    }

    /// Drops the token if the site has refused it. Says whether a new one is worth a second try.
    pub fn is_stale(&self, status: u16) -> bool {
        // A program could otherwise have tokens bought until an early one is no longer scrubbed.
        if status != StatusCode::UNAUTHORIZED || self.slot.unexpired().len() > MAX_REFUSED {
            return false;
        }
        lock(&self.slot.token).take_if(|kept| Arc::ptr_eq(kept, &self.token));
        self.was_kept
    }
}

/// The token and its lifetime. Servers take the client's login in a header, in the body, or in either.
async fn exchange(
    client: &ClientCredentials,
    login: (&str, &str),
    route: Route,
) -> Result<(Zeroizing<String>, f64)> {
    let (mut status, mut reply) = ask(client, login, route, true).await?;
    if matches!(status.as_u16(), 400 | 401 | 403) {
        (status, reply) = ask(client, login, route, false).await?;
    }
    let token = reply["access_token"].as_str().filter(|it| status.is_success() && !it.is_empty());
    let Some(token) = token else {
        let code =
            reply["error"].as_str().map(|code| Scrubber::new([login.0, login.1]).scrub(code));
        let code = code.map(|code| format!(", and said (untrusted) {}", quoted(&code)));
        return Err(no_token(client, &format!("it answered {status}{}", code.unwrap_or_default())));
    };
    let lifetime = &reply["expires_in"];
    let seconds = lifetime.as_f64().or_else(|| lifetime.as_str()?.parse().ok());
    Ok((Zeroizing::new(token.to_owned()), seconds.unwrap_or(USUAL_SECONDS)))
}

async fn ask(
    client: &ClientCredentials,
    (id, secret): (&str, &str),
    route: Route,
    is_in_header: bool,
) -> Result<(StatusCode, Value)> {
    let mut request = Request::post("/")
        .header(ACCEPT, "application/json")
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .header(USER_AGENT, "sovr");
    let mut form = vec![("grant_type", "client_credentials")];
    form.extend(client.scope.as_deref().map(|scope| ("scope", scope)));
    form.extend(client.audience.as_deref().map(|audience| ("audience", audience)));
    if is_in_header {
        let pair = [id, secret]
            .map(|it| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())));
        request = request
            .header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(pair.join(":"))));
    } else {
        form.extend([("client_id", id), ("client_secret", secret)]);
    }
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
    let request = request.body(Body::from(form)).map_err(Error::internal)?;
    let mut upstream = Upstream::default();
    let response = upstream.send(&client.token_url, route, request).await;
    // The request that wanted the token has not left, whatever became of this one.
    let response =
        response.map_err(|error| no_token(client, error.message.trim_end_matches('.')))?;
    let status = response.status();
    let reply =
        to_bytes(Body::new(response.into_body()), MAX_REPLY_BYTES).await.unwrap_or_default();
    Ok((status, serde_json::from_slice(&reply).unwrap_or_default()))
}

fn no_token(client: &ClientCredentials, why: &str) -> Error {
    Error::unavailable(
        format!("{} gave no token: {why}.", origin(&client.token_url)),
        "The request was not sent. If this lasts, the owner can check the client's id, secret and scope.",
    )
}
