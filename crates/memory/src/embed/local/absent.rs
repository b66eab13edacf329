//! Stands in for `local.rs` in a build without the feature `local-embedding`. The built-in model
//! keeps its name, so that its collections can still be listed, and searched by vector.

use std::path::Path;

use async_trait::async_trait;
use sovr_core::{Error, Result};
use sovr_home::Home;

use super::{Embedded, Embedder, Installed, Model, Patience, Progress};

pub struct Local;

pub async fn setup(_: &Home, _: Option<&Path>, _: impl FnMut(Progress)) -> Result<Installed> {
    Err(not_built())
}

impl Local {
    pub fn new(_: &Home) -> Self {
        Self
    }
}

#[async_trait]
impl Embedder for Local {
    fn model(&self) -> Result<Model> {
        Ok(Model::built_in())
    }

    /// Text is stored all the same, for a build or an endpoint that can embed it.
    async fn ready(&self, _: Patience) -> Result<()> {
        Err(not_built().with("retryable", true))
    }

    async fn embed_documents(&self, _: Vec<String>) -> Result<Vec<Embedded>> {
        Err(not_built())
    }

    async fn embed_query(&self, _: String) -> Result<Vec<f32>> {
        Err(not_built())
    }
}

fn not_built() -> Error {
    Error::missing_feature("local-embedding", "embedding text without SOVR_EMBED_URL")
}
