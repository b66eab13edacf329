//! Embedding by an OpenAI-compatible endpoint. It gets no redirects, and its replies are bounded.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode, redirect};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_net::http::{cause, is_exposed, origin};
use sovr_net::{Body, BodyError};
use tokio::sync::OnceCell;

use super::settings::Endpoint;
use super::{Embedded, Embedder, MAX_QUERY_TOKENS, Model, http, passages};

/// The most that Text Embeddings Inference takes by default. A service that takes fewer refuses.
const BATCH: usize = 32;
const TIME_LIMIT: Duration = Duration::from_secs(40);
/// Room for one number, pretty-printed on a line of its own.
const BYTES_PER_NUMBER: usize = 48;
const ENVELOPE_BYTES: usize = 64 << 10;

pub struct Remote {
    endpoint: Endpoint,
    client: OnceCell<Client>,
    /// How many texts a request may have, as far as is known.
    batch: AtomicUsize,
}

/// The kind of a refusal that a request with fewer texts may not meet.
#[derive(PartialEq)]
struct MayBeTooLarge;

#[derive(Deserialize)]
struct Reply {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    /// Some services leave out a zero.
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

#[async_trait]
impl Embedder for Remote {
    fn model(&self) -> Result<Model> {
        Ok(self.endpoint.model.clone())
    }

    async fn embed_documents(&self, documents: Vec<String>) -> Result<Vec<Embedded>> {
        let split = Vec::from_iter(documents.iter().map(|text| self.passages(text)));
        let texts = documents.iter().zip(&split);
        let texts = texts.flat_map(|(text, spans)| spans.iter().map(|span| &text[span.clone()]));
        let texts = Vec::from_iter(texts);
        let mut vectors = self.embed(&texts).await?.into_iter();
        let embedded = |spans: Vec<_>| Embedded(spans.into_iter().zip(vectors.by_ref()).collect());
        Ok(split.into_iter().map(embedded).collect())
    }

    async fn embed_query(&self, text: String) -> Result<Vec<f32>> {
        let end = passages::words(&text).get(MAX_QUERY_TOKENS).map_or(text.len(), |word| word.0);
        Ok(self.embed(&[&text[..end]]).await?.concat())
    }
}

impl Remote {
    pub fn new(endpoint: Endpoint) -> Self {
        if is_exposed(&endpoint.url) {
            let origin = origin(&endpoint.url);
            tracing::warn!("{origin} is plain HTTP: anyone on the way can read the text and key.");
        }
        Self { endpoint, client: OnceCell::new(), batch: BATCH.into() }
    }

    /// Any number of texts, in batches that are halved until the endpoint takes them.
    async fn embed(&self, mut texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let (mut vectors, mut size) = (Vec::new(), self.batch.load(Ordering::Relaxed));
        while !texts.is_empty() {
            let (batch, rest) = texts.split_at(size.min(texts.len()));
            match self.embed_batch(batch).await {
                Err(error) if batch.len() > 1 && error.is(MayBeTooLarge) => {
                    size = batch.len().div_ceil(2);
                }
                embedded => {
                    vectors.extend(embedded?);
                    texts = rest;
                }
            }
        }
        // Not before now, or one text that is always refused would shrink every later batch.
        self.batch.fetch_min(size, Ordering::Relaxed);
        Ok(vectors)
    }

    async fn embed_batch(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let body = self.post(texts).await?;
        let Reply { mut data } = serde_json::from_slice(&body)
            .map_err(|_| self.failure("sent no list of embeddings"))?;
        data.sort_by_key(|item| item.index);
        if !data.iter().map(|item| item.index).eq(0..texts.len()) {
            return Err(self.failure("did not send one vector for each text"));
        }
        let wanted = self.endpoint.model.dimensions as usize;
        let check = |Item { embedding, .. }| match embedding.len() {
            sent if sent != wanted => {
                Err(self.failure(format!("sent {sent} dimensions, and the setting says {wanted}")))
            }
            _ if embedding.iter().all(|value| value.is_finite()) => Ok(embedding),
            _ => Err(self.failure("sent a number out of range")),
        };
        data.into_iter().map(check).collect()
    }

    async fn post(&self, texts: &[&str]) -> Result<Vec<u8>> {
        let Endpoint { url, model, key } = &self.endpoint;
        let client = self.client.get_or_try_init(|| http::client(url, redirect::Policy::none()));
        // Some services refuse `dimensions` or `encoding_format`, and all give floats without them.
        let body = json!({"model": model.name, "input": texts});
        let mut request = client.await?.post(url.clone()).timeout(TIME_LIMIT);
        if let Some(key) = key {
            request = request.bearer_auth(key.expose_secret());
        }
        let request = request.header(CONTENT_TYPE, "application/json").body(body.to_string());
        let silent = |cause| passing(self.failure(format!("gave no answer: {cause}")));
        let response = request.send().await.map_err(cause).map_err(silent)?;
        if !response.status().is_success() {
            return Err(self.refusal(response.status()));
        }
        let limit = ENVELOPE_BYTES + texts.len() * model.dimensions as usize * BYTES_PER_NUMBER;
        Body::new(response, limit).whole().await.map_err(|error| match error {
            BodyError::Broken(cause) => silent(cause),
            BodyError::TooLong => {
                self.failure(format!("sent over {limit} bytes, too many for the dimensions set"))
            }
        })
    }

    /// The endpoint's own words are left out: they echo the key, whole or in part.
    fn refusal(&self, status: StatusCode) -> Error {
        let code = status.as_u16();
        let failure = |meaning| self.failure(format!("answered {code}: {meaning}"));
        match code {
            300..=399 => failure("a redirect, which is not followed"),
            401 | 403 => failure("the key is missing or wrong"),
            402 => failure("the account has no credit"),
            404 | 405 => failure("the URL or the model is unknown"),
            429 => passing(failure("a rate limit or a quota is used up")),
            408 | 500.. => passing(failure("it did not embed the text")),
            _ => failure("it refuses the text, or the model's name").with_kind(MayBeTooLarge),
        }
    }

    fn failure(&self, fault: impl Display) -> Error {
        Error::unavailable(
            format!("The embedding endpoint at {} {fault}.", origin(&self.endpoint.url)),
            "The owner can check sovr-embedding.json and the SOVR_EMBED_ variables.",
        )
    }
}

/// Marks a failure that may pass by itself.
fn passing(mut failure: Error) -> Error {
    failure.hint = "Try again later. If it lasts, the owner can check sovr-embedding.json and the \
                    SOVR_EMBED_ variables."
        .to_owned();
    failure.with("retryable", true)
}

#[cfg(test)]
mod tests;
