//! The built-in model: installed and loaded at its first use.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use sovr_core::{Error, Result};
use sovr_home::{FileLock, blocking, files};
use tokio::sync::SetOnce;

use super::download::Hub;
use super::minilm::{self, MiniLm};
use super::{Embedder, Model, Progress, model_files};

/// MCP clients commonly give up on a call after a minute.
const PATIENCE: Duration = Duration::from_secs(40);

type Attempt = Arc<SetOnce<Result<Arc<MiniLm>>>>;

pub struct Local {
    folder: PathBuf,
    attempt: Mutex<Option<Attempt>>,
}

/// Replaces whichever files are missing or damaged, one process at a time.
pub async fn install(folder: &Path, source: Option<&Path>) -> Result<()> {
    files::create_dir(folder)?;
    let _lock = FileLock::wait(&folder.join("lock")).await?;
    for file in model_files::ALL {
        let target = folder.to_owned();
        if let Some(source) = source.map(Path::to_owned) {
            blocking(move || file.copy(&source, &target)).await?;
        } else if blocking(move || file.read(&target).map(drop)).await.is_err() {
            Hub::chosen()?.fetch(file, folder).await?;
        }
    }
    Ok(())
}

pub fn model() -> Model {
    Model { name: minilm::NAME.to_owned(), dimensions: minilm::DIMENSIONS as u32 }
}

#[async_trait]
impl Embedder for Local {
    fn model(&self) -> Result<Model> {
        Ok(model())
    }

    async fn embed_documents(&self, documents: Vec<String>) -> Result<Vec<Vec<Vec<f32>>>> {
        let mut embedded = Vec::with_capacity(documents.len());
        for document in documents {
            let model = self.loaded().await?;
            embedded.push(blocking(move || model.embed_document(&document)).await?);
        }
        Ok(embedded)
    }

    async fn embed_query(&self, text: String) -> Result<Vec<f32>> {
        let model = self.loaded().await?;
        blocking(move || model.embed_query(&text)).await
    }
}

impl Local {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, attempt: Mutex::default() }
    }

    async fn loaded(&self) -> Result<Arc<MiniLm>> {
        match tokio::time::timeout(PATIENCE, self.attempt().wait()).await {
            Ok(outcome) => outcome.clone(),
            Err(_) => Err(not_ready(model_files::progress(&self.folder))),
        }
    }

    /// The attempt that is running or has succeeded, or else a new one. It outlives its callers.
    fn attempt(&self) -> Attempt {
        let mut latest = self.attempt.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(attempt) = &*latest
            && !matches!(attempt.get(), Some(Err(_)))
        {
            return Arc::clone(attempt);
        }
        let (attempt, folder) = (Attempt::default(), self.folder.clone());
        let outcome = Arc::clone(latest.insert(Arc::clone(&attempt)));
        tokio::spawn(async move { outcome.set(load(folder).await).ok() });
        attempt
    }
}

async fn load(folder: PathBuf) -> Result<Arc<MiniLm>> {
    if !model_files::ALL.iter().all(|file| folder.join(file.name).exists()) {
        tracing::warn!("Downloading the embedding model, once, into {}.", folder.display());
        install(&folder, None).await?;
    }
    blocking(move || MiniLm::load(&folder).map(Arc::new)).await
}

fn not_ready(Progress { done, total }: Progress) -> Error {
    let (done_mb, total_mb) = (done / 1_000_000, total / 1_000_000);
    Error::unavailable(
        format!("The embedding model is not ready yet: {done_mb} of {total_mb} MB have arrived."),
        "Repeat the call shortly; the download goes on from there. `sovr memory setup` waits \
         for it and shows the progress.",
    )
    .with("retryable", true)
    .with("downloadedBytes", done)
    .with("totalBytes", total)
}
