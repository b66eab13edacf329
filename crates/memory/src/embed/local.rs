//! The built-in model: installed and loaded at its first use.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use sovr_core::{Error, Result, lock};
use sovr_home::{FileLock, Home, blocking, files};
use tokio::sync::SetOnce;
use tokio::time::{Instant, timeout_at};

use super::download::Hub;
use super::minilm::MiniLm;
use super::{Embedded, Embedder, Installed, Model, Patience, Progress, model_files};

/// MCP clients commonly give up on a call after a minute.
const LOAD_WAIT: Duration = Duration::from_secs(40);
/// How long a download may hold up a call that can do without the model.
const BRIEF_WAIT: Duration = Duration::from_secs(3);
/// Such a call does not start another download sooner than this after one has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
const LOG_INTERVAL: Duration = Duration::from_secs(5);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// One try at downloading and loading the model. It outlives its callers.
struct Attempt {
    begun: Instant,
    /// With the time at which it ended.
    outcome: SetOnce<(Result<Arc<MiniLm>>, Instant)>,
}

pub struct Local {
    folder: PathBuf,
    attempt: Mutex<Option<Arc<Attempt>>>,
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

    async fn ready(&self, patience: Patience) -> Result<()> {
        let attempt =
            self.attempt(if patience == Patience::Brief { RETRY_PAUSE } else { Duration::MAX });
        if patience == Patience::Brief {
            let early = self.wait(&attempt, attempt.begun + BRIEF_WAIT).await;
            let is_loading = !attempt.outcome.initialized() && is_installed(&self.folder);
            return if is_loading { self.loaded().await } else { early }.map(drop);
        }
        loop {
            match self.wait(&attempt, Instant::now() + LOG_INTERVAL).await {
                Err(error) if !attempt.outcome.initialized() => tracing::warn!("{}", error.message),
                outcome => return outcome.map(drop),
            }
        }
    }

    async fn embed_documents(&self, documents: Vec<String>) -> Result<Vec<Embedded>> {
        let model = self.loaded().await?;
        blocking(move || model.embed_documents(&documents)).await
    }

    async fn embed_query(&self, text: String) -> Result<Vec<f32>> {
        let model = self.loaded().await?;
        blocking(move || model.embed_query(&text)).await
    }

    fn passages(&self, document: &str) -> Vec<Range<usize>> {
        self.if_loaded().and_then(|model| model.passages(document).ok()).unwrap_or_default()
    }

    fn known_share(&self, text: &str) -> f32 {
        self.if_loaded().and_then(|model| model.known_share(text).ok()).unwrap_or(0.0)
    }
}

impl Local {
    pub fn new(home: &Home) -> Self {
        Self { folder: model_files::folder(home), attempt: Mutex::default() }
    }

    async fn loaded(&self) -> Result<Arc<MiniLm>> {
        self.wait(&self.attempt(Duration::ZERO), Instant::now() + LOAD_WAIT).await
    }

    fn if_loaded(&self) -> Option<Arc<MiniLm>> {
        lock(&self.attempt).as_ref()?.outcome.get()?.0.as_ref().ok().cloned()
    }

    async fn wait(&self, attempt: &Attempt, deadline: Instant) -> Result<Arc<MiniLm>> {
        match timeout_at(deadline, attempt.outcome.wait()).await {
            Ok((outcome, _)) => outcome.clone(),
            Err(_) => Err(not_ready(model_files::progress(&self.folder))),
        }
    }

    /// The latest attempt, or a new one if that failed more than `pause` ago, or the model has
    /// been installed since.
    fn attempt(&self, pause: Duration) -> Arc<Attempt> {
        let mut latest = lock(&self.attempt);
        let is_spent = |attempt: &Attempt| matches!(attempt.outcome.get(), Some((Err(_), ended)) if ended.elapsed() >= pause || is_installed(&self.folder));
        if let Some(attempt) = latest.as_ref().filter(|attempt| !is_spent(attempt)) {
            return Arc::clone(attempt);
        }
        let attempt = Arc::new(Attempt { begun: Instant::now(), outcome: SetOnce::new() });
        let (running, folder) =
            (Arc::clone(latest.insert(Arc::clone(&attempt))), self.folder.clone());
        tokio::spawn(async move { running.outcome.set((load(folder).await, Instant::now())).ok() });
        attempt
    }
}

async fn load(folder: PathBuf) -> Result<Arc<MiniLm>> {
    if !is_installed(&folder) {
        tracing::warn!("Downloading the embedding model, once, into {}.", folder.display());
        install(&folder, None).await.map_err(|error| error.with("retryable", true))?;
    }
    blocking(move || MiniLm::load(&folder).map(Arc::new)).await
}

fn is_installed(folder: &Path) -> bool {
    model_files::ALL.iter().all(|file| folder.join(file.name).exists())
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
