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
pub(crate) mod passages;
mod remote;
mod settings;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::Column;
use async_trait::async_trait;
use sovr_core::{Error, Result};
use sovr_home::Home;
use sovr_index::Vector;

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

    /// Gets what it needs to embed, or fails sooner than embedding would.
    async fn ready(&self, _: Patience) -> Result<()> {
        Ok(())
    }

    async fn embed_documents(&self, documents: Vec<String>) -> Result<Vec<Embedded>>;

    async fn embed_query(&self, text: String) -> Result<Vec<f32>>;

    /// The bytes of each passage of a document. Ask only once something has been embedded.
    fn passages(&self, document: &str) -> Vec<Range<usize>> {
        passages::word_passages(document)
    }

    /// From 0 to 1, how many of a text's words the model can read. The same holds.
    fn known_share(&self, _: &str) -> f32 {
        1.0
    }
}

/// A document's passages, of which there is at least one: the bytes of each, and its vector.
#[derive(Debug, PartialEq)]
pub struct Embedded(pub Vec<(Range<usize>, Vec<f32>)>);

/// How long to wait for the model's download.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It goes on in the background, and one that failed is soon tried again.
    Brief,
    /// To its end, and once.
    Whole,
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

/// Whether the embedder failed in a way that may pass by itself.
pub(crate) fn is_away(error: &Error) -> bool {
    error.details.get("retryable").is_some_and(|it| *it == true)
}

impl Embedded {
    /// The vectors in a column's type, and their places if there are several.
    pub(crate) fn cast(self, column: Column) -> Result<(Vec<Vector>, Vec<[u32; 2]>)> {
        let place = |(span, _): &(Range<usize>, _)| [span.start as u32, span.end as u32];
        let places = self.0.iter().filter(|_| self.0.len() > 1).map(place).collect();
        let vectors = self.0.into_iter().map(|(_, values)| column.cast(values));
        Ok((vectors.collect::<Result<_>>()?, places))
    }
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

    async fn ready(&self, patience: Patience) -> Result<()> {
        self.chosen()?.ready(patience).await
    }

    async fn embed_documents(&self, documents: Vec<String>) -> Result<Vec<Embedded>> {
        self.chosen()?.embed_documents(documents).await
    }

    async fn embed_query(&self, text: String) -> Result<Vec<f32>> {
        self.chosen()?.embed_query(text).await
    }

    fn passages(&self, document: &str) -> Vec<Range<usize>> {
        self.chosen().map(|chosen| chosen.passages(document)).unwrap_or_default()
    }

    fn known_share(&self, text: &str) -> f32 {
        self.chosen().map_or(0.0, |chosen| chosen.known_share(text))
    }
}
