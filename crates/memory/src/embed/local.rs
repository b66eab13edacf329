//! The built-in model: installed and loaded at its first use.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use sovr_core::{Error, Result, lock};
use sovr_home::{FileLock, Home, blocking, files};
use tokio::sync::SetOnce;

use super::download::Hub;
use super::minilm::MiniLm;
use super::{Embedder, Installed, Model, Progress, model_files};

/// MCP clients commonly give up on a call after a minute.
const LOAD_WAIT: Duration = Duration::from_secs(40);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

type Attempt = Arc<SetOnce<Result<Arc<MiniLm>>>>;

pub struct Local {
    folder: PathBuf,
    attempt: Mutex<Option<Attempt>>,
}

/// Installs or repairs the built-in model, from the folder `source` or else by download.
pub async fn setup(
    home: &Home,
    source: Option<&Path>,
    mut progress: impl FnMut(Progress),
) -> Result<Installed> {
    let folder = model_files::folder(home);
    let mut install = pin!(install(&folder, source));
    loop {
        let outcome = tokio::time::timeout(PROGRESS_INTERVAL, &mut install).await.ok();
        let finished = outcome.transpose()?.is_some();
        progress(model_files::progress(&folder));
        if finished {
            return Ok(Installed { model: Model::built_in(), folder: folder.clone() });
        }
    }
}

/// Replaces whichever files are missing or damaged, one process at a time.
async fn install(folder: &Path, source: Option<&Path>) -> Result<()> {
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

#[async_trait]
impl Embedder for Local {
    fn model(&self) -> Result<Model> {
        Ok(Model::built_in())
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
    pub fn new(home: &Home) -> Self {
        Self { folder: model_files::folder(home), attempt: Mutex::default() }
    }

    async fn loaded(&self) -> Result<Arc<MiniLm>> {
        match tokio::time::timeout(LOAD_WAIT, self.attempt().wait()).await {
            Ok(outcome) => outcome.clone(),
            Err(_) => Err(not_ready(model_files::progress(&self.folder))),
        }
    }

    /// The attempt that is running or has succeeded, or else a new one. It outlives its callers.
    fn attempt(&self) -> Attempt {
        let mut latest = lock(&self.attempt);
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
