//! From text to vectors.

mod download;
mod http;
mod local;
mod minilm;
mod model_files;
mod passages;
mod remote;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use sovr_core::Result;
use sovr_home::Home;

use self::local::Local;
use self::remote::Remote;

/// With its two markers, the 256 tokens that the built-in model is published for.
const MAX_QUERY_TOKENS: usize = 254;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[async_trait]
pub trait Embedder: Send + Sync {
    /// Known without loading anything. A collection records it, and refuses any other.
    fn model(&self) -> Result<Model>;

    /// For each document, a vector for each of its passages, and at least one.
    async fn embed_documents(&self, documents: Vec<String>) -> Result<Vec<Vec<Vec<f32>>>>;

    async fn embed_query(&self, text: String) -> Result<Vec<f32>>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Model {
    pub name: String,
    pub dimensions: u32,
}

/// How much of the built-in model is in the home, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

/// The built-in model, once its files have been checked.
#[derive(Debug)]
pub struct Installed {
    pub model: Model,
    pub folder: PathBuf,
}

/// The owner's endpoint, or else the built-in model. It reads nothing until it is used.
/// Each one loads a model of its own, so a process should share one.
pub fn configured(home: &Home) -> Arc<dyn Embedder> {
    Arc::new(Configured { home: home.clone(), chosen: OnceLock::new() })
}

/// Installs or repairs the built-in model, from the folder `source` or else by download.
pub async fn setup(
    home: &Home,
    source: Option<&Path>,
    mut progress: impl FnMut(Progress),
) -> Result<Installed> {
    let folder = model_files::folder(home);
    let mut install = pin!(local::install(&folder, source));
    loop {
        let outcome = tokio::time::timeout(PROGRESS_INTERVAL, &mut install).await.ok();
        let finished = outcome.transpose()?.is_some();
        progress(model_files::progress(&folder));
        if finished {
            return Ok(Installed { model: local::model(), folder: folder.clone() });
        }
    }
}

struct Configured {
    home: Home,
    /// Stays empty while the settings are wrong, so that a correction needs no restart.
    chosen: OnceLock<Box<dyn Embedder>>,
}

impl Configured {
    fn chosen(&self) -> Result<&dyn Embedder> {
        if let Some(chosen) = self.chosen.get() {
            return Ok(chosen.as_ref());
        }
        let commons = self.home.commons();
        let honoured = commons.honoured()?;
        let endpoint = settings::endpoint(&self.home, |name| honoured.variable(name))?;
        let chosen = self.chosen.get_or_init(|| match endpoint {
            Some(endpoint) => Box::new(Remote::new(endpoint)),
            None => Box::new(Local::new(model_files::folder(&self.home))),
        });
        Ok(chosen.as_ref())
    }
}

#[async_trait]
impl Embedder for Configured {
    fn model(&self) -> Result<Model> {
        self.chosen()?.model()
    }

    async fn embed_documents(&self, documents: Vec<String>) -> Result<Vec<Vec<Vec<f32>>>> {
        self.chosen()?.embed_documents(documents).await
    }

    async fn embed_query(&self, text: String) -> Result<Vec<f32>> {
        self.chosen()?.embed_query(text).await
    }
}
