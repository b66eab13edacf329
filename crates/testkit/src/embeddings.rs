//! A loopback OpenAI-compatible embedding endpoint. Texts that share words get near vectors.

use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::header::{AUTHORIZATION, LOCATION};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use crate::TestHome;

pub const MODEL: &str = "bag-of-words";
pub const DIMENSIONS: usize = 256;
pub const KEY: &str = "sk-planted-embedding-key-5512";
const MAX_INPUTS: usize = 32;

/// Serves from a thread of its own until it is dropped.
pub struct MockEmbeddings {
    url: String,
    state: Shared,
    _stop: oneshot::Sender<()>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Answers with 503.
    Down,
    /// Sends the request back to its own address.
    Redirect,
    /// Leaves one text without a vector.
    MissingVector,
    /// Pads its reply with megabytes.
    Flood,
    /// Takes the request, and answers once it is healed.
    Stalled,
    /// Answers with 400 to a request that holds this word.
    Refusing(&'static str),
    /// Answers with this status to a request of more than this many texts.
    Limited { texts: usize, status: u16 },
}

type Shared = Arc<Mutex<Seen>>;

#[derive(Default)]
struct Seen {
    texts: Vec<String>,
    requests: usize,
    fault: Option<Fault>,
    /// Each stalled request holds a clone, until it is answered or its client hangs up.
    waiting: Arc<()>,
}

impl MockEmbeddings {
    pub fn start() -> Self {
        let state = Shared::default();
        let (url, stop) = crate::loopback::serve(
            Router::new().route("/v1/embeddings", post(answer)).with_state(state.clone()),
        );
        Self { url: format!("{url}/v1"), state, _stop: stop }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Every text that it was asked to embed, oldest first.
    pub fn texts(&self) -> Vec<String> {
        self.state.lock().unwrap().texts.clone()
    }

    /// How many requests it has had, refused ones included.
    pub fn requests(&self) -> usize {
        self.state.lock().unwrap().requests
    }

    /// How many requests are stalled now.
    pub fn waiting(&self) -> usize {
        Arc::strong_count(&self.state.lock().unwrap().waiting) - 1
    }

    pub fn inject(&self, fault: Fault) {
        self.state.lock().unwrap().fault = Some(fault);
    }

    pub fn heal(&self) {
        self.state.lock().unwrap().fault = None;
    }
}

impl TestHome {
    /// Programs started from now on embed with `endpoint`, which the test must keep alive.
    pub fn use_embeddings(&mut self, endpoint: &MockEmbeddings) {
        self.set_env("SOVR_EMBED_URL", endpoint.url());
        self.set_env("SOVR_EMBED_MODEL", MODEL);
        self.set_env("SOVR_EMBED_DIMENSIONS", DIMENSIONS.to_string());
        self.set_env("SOVR_EMBED_KEY", KEY);
    }
}

/// What the endpoint answers for a text: its hashed words, counted, at unit length.
pub fn vector(text: &str) -> Vec<f32> {
    let mut counts = vec![0.0_f32; DIMENSIONS];
    for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        counts[usize::from(Sha256::digest(word.to_lowercase())[0])] += 1.0;
    }
    if counts.iter().all(|count| *count == 0.0) {
        counts[0] = 1.0;
    }
    let length = counts.iter().map(|count| count * count).sum::<f32>().sqrt();
    counts.iter().map(|count| count / length).collect()
}

async fn answer(state: State<Shared>, headers: HeaderMap, Json(body): Json<Value>) -> Response {
    let refuse = |status: StatusCode, message: &str| {
        (status, Json(json!({"error": {"message": message}}))).into_response()
    };
    state.lock().unwrap().requests += 1;
    let offered = headers.get(AUTHORIZATION).map_or("", |value| value.to_str().unwrap());
    if offered.strip_prefix("Bearer ") != Some(KEY) {
        return refuse(StatusCode::UNAUTHORIZED, &format!("Incorrect API key: {offered}"));
    }
    if body["model"] != MODEL {
        return refuse(StatusCode::NOT_FOUND, "The model does not exist.");
    }
    let texts: Vec<String> = serde_json::from_value(body["input"].clone()).unwrap_or_default();
    if !(1..=MAX_INPUTS).contains(&texts.len()) || texts.iter().any(String::is_empty) {
        return refuse(StatusCode::BAD_REQUEST, "The input is invalid.");
    }
    let fault = || state.lock().unwrap().fault;
    if let Some(Fault::Limited { texts: limit, status }) = fault()
        && texts.len() > limit
    {
        return refuse(StatusCode::from_u16(status).unwrap(), "There are too many inputs.");
    }
    if let Some(Fault::Refusing(word)) = fault()
        && texts.iter().any(|text| text.contains(word))
    {
        return refuse(StatusCode::BAD_REQUEST, "The input was flagged.");
    }
    // Backwards, since only `index` ties a vector to its text.
    let mut data: Vec<_> = (texts.iter().enumerate().rev())
        .map(|(at, text)| json!({"object": "embedding", "index": at, "embedding": vector(text)}))
        .collect();
    let _waiting = {
        let mut seen = state.lock().unwrap();
        seen.texts.extend(texts);
        seen.waiting.clone()
    };
    while fault() == Some(Fault::Stalled) {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    match fault() {
        Some(Fault::Down) => return refuse(StatusCode::SERVICE_UNAVAILABLE, "Overloaded."),
        Some(Fault::Redirect) => {
            return (StatusCode::TEMPORARY_REDIRECT, [(LOCATION, "embeddings")]).into_response();
        }
        Some(Fault::MissingVector) => drop(data.pop()),
        Some(Fault::Flood) => data[0]["padding"] = " ".repeat(2 << 20).into(),
        Some(Fault::Stalled | Fault::Limited { .. } | Fault::Refusing(_)) | None => {}
    }
    Json(json!({"object": "list", "model": MODEL, "data": data})).into_response()
}
