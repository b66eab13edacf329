//! What public Nostr relays add to an honest one, as a proxy in front of it: the rate limit and ban
//! of Damus's noteguard, and strfry's ways of guarding gift wraps.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::Router;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_tungstenite::tungstenite;

const EVENTS_A_MINUTE: u64 = 8;
const REFUSALS_BEFORE_BAN: u32 = 10;
const BAN_SECONDS: f64 = 3600.0;
const BANNED: &str = "banned: too many rate-limit violations, try again later";

/// A URL's query stands for the address that a client comes from.
pub struct RelayFront {
    pub url: String,
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
pub struct Front {
    pub upstream: String,
    pub limits_rate: bool,
    pub reading: Reading,
    /// Answers every handshake with HTTP 429.
    pub too_many_requests: bool,
    /// How far the relay's clock is ahead of the real one.
    pub seconds_ahead: f64,
    pub connections: usize,
    pub accepted: Vec<Value>,
    pub refused: usize,
    pub bans: usize,
    sources: HashMap<String, Source>,
}

/// Who is shown gift wraps.
#[derive(Default, Clone, Copy, PartialEq)]
pub enum Reading {
    /// Their recipient. As strfry does, it puts `ERROR: ` before the demand for a login.
    #[default]
    Recipient,
    /// strfry's default: it wants a login, and can accept none.
    LoginFails,
    /// Nobody, and nothing says so.
    Silent,
}

#[derive(Default)]
struct Source {
    tokens: u64,
    accepted_at: Option<f64>,
    refusals: u32,
    banned_until: f64,
}

struct Shared {
    started: Instant,
    front: Mutex<Front>,
}

impl RelayFront {
    pub fn start() -> Self {
        let shared = Arc::new(Shared { started: Instant::now(), front: Mutex::default() });
        let app = Router::new().fallback(connect).with_state(shared.clone());
        let (url, _stop) = crate::loopback::serve(app);
        Self { url: url.replacen("http", "ws", 1), shared, _stop }
    }

    pub fn state(&self) -> MutexGuard<'_, Front> {
        self.shared.front.lock().unwrap()
    }

    /// Bans an address from now on, as if another program there had earned it.
    pub fn ban(&self, source: &str) {
        let mut front = self.state();
        let until = self.shared.now(&front) + BAN_SECONDS;
        front.sources.entry(source.to_owned()).or_default().banned_until = until;
    }
}

impl Shared {
    fn now(&self, front: &Front) -> f64 {
        self.started.elapsed().as_secs_f64() + front.seconds_ahead
    }

    async fn forward(&self, mut client: WebSocket, source: String) -> Option<()> {
        let upstream = self.front.lock().unwrap().upstream.clone();
        let mut relay =
            tokio_tungstenite::connect_async_with_config(upstream, None, true).await.ok()?.0;
        loop {
            tokio::select! {
                frame = client.recv() => {
                    let Message::Text(text) = frame?.ok()? else { continue };
                    match self.intercept(&serde_json::from_str(&text).ok()?, &source) {
                        Some(reply) => client.send(Message::text(reply.to_string())).await.ok()?,
                        None => relay.send(tungstenite::Message::text(&*text)).await.ok()?,
                    }
                }
                frame = relay.next() => {
                    let tungstenite::Message::Text(text) = frame?.ok()? else { continue };
                    let text = text.replace("\"auth-required:", "\"ERROR: auth-required:");
                    client.send(Message::text(text)).await.ok()?;
                }
            }
        }
    }

    fn intercept(&self, request: &Value, source: &str) -> Option<Value> {
        let mut front = self.front.lock().unwrap();
        let (now, subject) = (self.now(&front), &request[1]);
        let refusal = match (request[0].as_str()?, front.reading) {
            ("EVENT", _) => front.judge(subject, source, now)?,
            ("AUTH", Reading::LoginFails) => {
                "error: relay needs serviceUrl to be configured before AUTH can work"
            }
            ("REQ", Reading::Silent) if request[2]["kinds"][0] == 1059 => {
                return Some(json!(["EOSE", subject]));
            }
            _ => return None,
        };
        Some(json!(["OK", subject["id"], false, refusal]))
    }
}

impl Front {
    fn judge(&mut self, event: &Value, source: &str, now: f64) -> Option<&'static str> {
        let source = self.sources.entry(source.to_owned()).or_default();
        let refusal = if now < source.banned_until {
            BANNED
        } else if !self.limits_rate || source.pays(now) {
            self.accepted.push(event.clone());
            return None;
        } else if source.refusals < REFUSALS_BEFORE_BAN {
            "rate-limited: you are noting too much"
        } else {
            (source.refusals, source.banned_until) = (0, now + BAN_SECONDS);
            self.bans += 1;
            BANNED
        };
        self.refused += 1;
        Some(refusal)
    }
}

impl Source {
    /// Only whole tokens are earned, from the last accepted event on, and the last one cannot be
    /// spent. So the steady gap is 8 s, and 15 s after a refusal.
    fn pays(&mut self, now: f64) -> bool {
        self.tokens = self.accepted_at.map_or(EVENTS_A_MINUTE, |then| {
            let earned = (now - then) as u64 * EVENTS_A_MINUTE / 60;
            (self.tokens + earned).min(EVENTS_A_MINUTE).saturating_sub(1)
        });
        if self.tokens == 0 {
            self.refusals += 1;
            return false;
        }
        (self.accepted_at, self.refusals) = (Some(now), 0);
        true
    }
}

async fn connect(
    State(shared): State<Arc<Shared>>,
    RawQuery(source): RawQuery,
    upgrade: WebSocketUpgrade,
) -> Response {
    let mut front = shared.front.lock().unwrap();
    front.connections += 1;
    if front.too_many_requests {
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "600")]).into_response();
    }
    drop(front);
    upgrade.on_upgrade(|client| async move {
        shared.forward(client, source.unwrap_or_default()).await;
    })
}
