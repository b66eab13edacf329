//! From text to vectors.

#[cfg(feature = "local-embedding")]
mod download;
mod http;
#[cfg_attr(not(feature = "local-embedding"), path = "embed/local/absent.rs")]
mod local;
#[cfg(feature = "local-embedding")]
mod minilm;
#[cfg(feature = "local-embedding")]
mod model_files;
mod passages;
mod remote;
mod settings;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use sovr_core::Result;
use sovr_home::Home;

use self::local::Local;
pub use self::local::setup;
use self::remote::Remote;

/// With its two markers, the 256 tokens that the built-in model is published for.
const MAX_QUERY_TOKENS: usize = 254;
const BUILT_IN_NAME: &str = "all-MiniLM-L6-v2";
const BUILT_IN_DIMENSIONS: usize = 384;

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

impl Model {
    fn built_in() -> Self {
        Self { name: BUILT_IN_NAME.to_owned(), dimensions: BUILT_IN_DIMENSIONS as u32 }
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
        let home_dir = self.home.dir();
        let verified = home_dir.verified_settings()?;
        let endpoint = settings::endpoint(&self.home, |name| verified.variable(name))?;
        let chosen = self.chosen.get_or_init(|| match endpoint {
            Some(endpoint) => Box::new(Remote::new(endpoint)),
            None => Box::new(Local::new(&self.home)),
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
