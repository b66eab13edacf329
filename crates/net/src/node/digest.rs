//! HTTP Digest as monero-wallet-rpc speaks it: a nonce belongs to one connection, and its count
//! must rise by one with each request. So calls take turns, and each leaves the connection open.

use std::fmt;

use http_auth::{DigestClient, PasswordParams};
use percent_encoding::percent_decode_str;
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, HeaderMap, WWW_AUTHENTICATE};
use sovr_core::{Error, Result};
use tokio::sync::Mutex;
use url::Position;
use zeroize::Zeroizing;

use super::{Endpoint, NodeUrl, Reply};
use crate::http;

/// A right password is challenged again whenever the connection has been replaced.
const MAX_CHALLENGES: u32 = 6;

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: Zeroizing<String>,
}

/// A node that is posted to at one URL, and may ask for a login.
pub struct DigestEndpoint {
    endpoint: Endpoint,
    login: Option<Login>,
    challenge: Mutex<Option<DigestClient>>,
}

impl NodeUrl {
    /// The user and password in the URL, if it has any.
    pub fn login(&self) -> Option<Login> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (self.url.username(), self.url.password().unwrap_or(""));
        (!user.is_empty() || !password.is_empty())
            .then(|| Login { user: decode(user), password: decode(password).into() })
    }
}

impl DigestEndpoint {
    /// `default_path` serves for a URL that has none.
    pub fn new(mut url: NodeUrl, default_path: &str, login: Option<Login>) -> Self {
        // Left in the URL, they would be sent in the clear as Basic credentials.
        url.url.set_username("").and(url.url.set_password(None)).ok();
        if url.url.path() == "/" {
            url.url.set_path(default_path);
        }
        Self { endpoint: Endpoint::new(url), login, challenge: Mutex::default() }
    }

    pub fn url(&self) -> &NodeUrl {
        self.endpoint.url()
    }

    pub async fn has_asked_for_login(&self) -> bool {
        self.challenge.lock().await.is_some()
    }

    /// Repeats a request only after a 401, which shows that it was not carried out.
    pub async fn post(&self, body: &str) -> Result<Reply<'_>> {
        let exchange = async {
            let client = self.endpoint.client().await?;
            let mut challenge = self.challenge.lock().await;
            for _ in 0..=MAX_CHALLENGES {
                let mut request = client.post(self.url().url.clone()).body(body.to_owned());
                if let (Some(challenge), Some(login)) = (challenge.as_mut(), &self.login) {
                    request = request.header(AUTHORIZATION, self.answer(challenge, login)?);
                }
                let response =
                    request.send().await.map_err(|e| self.url().silent(http::cause(e)))?;
                let offered = digest_challenge(response.headers());
                let reply = self.endpoint.read(response).await?;
                if reply.status != StatusCode::UNAUTHORIZED {
                    return Ok(reply);
                }
                *challenge = offered;
                if challenge.is_none() || self.login.is_none() {
                    break;
                }
            }
            Err(self.refused())
        };
        self.endpoint.in_time(exchange).await
    }

    fn answer(&self, challenge: &mut DigestClient, login: &Login) -> Result<String> {
        let params = PasswordParams {
            username: &login.user,
            password: &login.password,
            uri: &self.url().url[Position::BeforePath..Position::AfterQuery],
            method: "POST",
            body: None,
        };
        challenge.respond(&params).map_err(|_| self.refused())
    }

    fn refused(&self) -> Error {
        let fault = if self.login.is_some() { "refused the login" } else { "needs a login" };
        Error::not_configured(
            format!("The node at {} {fault}.", self.url()),
            "The owner gives its user and password in the URL: http://USER:PASSWORD@HOST:PORT.",
        )
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

fn digest_challenge(headers: &HeaderMap) -> Option<DigestClient> {
    let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    let mut offers = values.filter_map(|value| http_auth::parse_challenges(value).ok()).flatten();
    offers.find_map(|offer| DigestClient::try_from(&offer).ok())
}
