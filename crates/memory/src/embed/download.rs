//! Fetching a pinned file from a model hub, going on from where an earlier attempt stopped.

use std::fmt::Display;
use std::path::Path;

use reqwest::header::RANGE;
use reqwest::{Response, StatusCode, redirect};
use sovr_core::net::parse_http_url;
use sovr_core::{Error, Result};
use sovr_home::{blocking, files};
use sovr_net::http::{cause, origin};
use sovr_net::{Body, BodyError};
use tokio::io::AsyncWriteExt;
use url::Url;

use super::model_files::{COMMIT, Pinned, REPOSITORY, size};
use super::{http, settings};

const DEFAULT_HUB: &str = "https://huggingface.co";

pub struct Hub(Url);

impl Hub {
    pub fn chosen() -> Result<Self> {
        let text = settings::variable("HF_ENDPOINT");
        parse_http_url(text.as_deref().unwrap_or(DEFAULT_HUB)).map(Self).map_err(|_| {
            let message = "HF_ENDPOINT is not an http or https URL.";
            Error::not_configured(message, "Correct it, or unset it.")
        })
    }

    /// The caller holds the folder's lock.
    pub async fn fetch(&self, file: Pinned, folder: &Path) -> Result<()> {
        let (draft, path) = (file.draft(folder), folder.join(file.name));
        let held = size(&draft).unwrap_or(0);
        if held < file.bytes {
            self.complete(file, &draft, held).await?;
        }
        let wrong = self.failure(format!("sent a {} without the pinned SHA-256", file.name));
        blocking(move || match file.read_verified(&draft)? {
            Some(_) => files::rename(&draft, &path),
            None => files::remove(&draft).and(Err(wrong)),
        })
        .await
    }

    async fn complete(&self, file: Pinned, draft: &Path, mut held: u64) -> Result<()> {
        let mut response = self.ask(COMMIT, file, held).await?;
        if !response.status().is_success() {
            // Some mirrors have only the main branch.
            response = self.ask("main", file, held).await?;
        }
        match response.status() {
            StatusCode::OK => held = 0,
            StatusCode::PARTIAL_CONTENT => {}
            status => return Err(self.failure(format!("answered {}", status.as_u16()))),
        }

        let unwritten = files::failed("write", draft);
        let mut options = tokio::fs::File::options();
        options.create(true).append(true).mode(0o600);
        let mut out = options.open(draft).await.map_err(&unwritten)?;
        out.set_len(held).await.map_err(&unwritten)?;
        let mut body = Body::new(response, (file.bytes - held) as usize);
        // A file that is too long ends here, and then fails the check of its hash.
        while let Some(chunk) = body.chunk().await.or_else(|error| match error {
            BodyError::TooLong => Ok(None),
            BodyError::Broken(cause) => Err(self.broke(cause)),
        })? {
            out.write_all(&chunk).await.map_err(&unwritten)?;
            // No write may still be under way once the lock is given up.
            out.flush().await.map_err(&unwritten)?;
        }
        out.sync_all().await.map_err(unwritten)
    }

    async fn ask(&self, revision: &str, file: Pinned, from: u64) -> Result<Response> {
        let mut url = self.0.clone();
        let base = self.0.path().trim_end_matches('/');
        url.set_path(&format!("{base}/{REPOSITORY}/resolve/{revision}/{}", file.published_at));
        // The hub redirects to its storage. That is safe, because the file's hash is checked.
        let mut request = http::client(&url, redirect::Policy::limited(5)).await?.get(url);
        if from > 0 {
            request = request.header(RANGE, format!("bytes={from}-"));
        }
        request.send().await.map_err(|error| self.broke(cause(error)))
    }

    fn broke(&self, cause: String) -> Error {
        self.failure(format!("failed: {cause}"))
    }

    fn failure(&self, fault: impl Display) -> Error {
        Error::unavailable(
            format!("Cannot download the embedding model: {} {fault}.", origin(&self.0)),
            "Try again. The owner can also name a mirror in HF_ENDPOINT, or install the model \
             from a folder: see `sovr memory setup --help`.",
        )
    }
}
