//! Preparing a search by text: its mode, its terms and, if the embedder is there, its vector.

use std::time::Duration;

use sovr_core::{Error, Result};

use crate::Memory;
use crate::api::{Mode, Search};
use crate::backing::Coverage;
use crate::embed::{Patience, is_away};
use crate::query::SearchRequest;
use crate::ranking::{QueryEmbedding, TextQuery};

/// After this, a search goes on by its words alone.
const EMBEDDING_WAIT: Duration = Duration::from_secs(20);
const STILL_FILLING: &str = "Some documents have no vector, and are found only by their words. They \
    get one in the background, unless the embedder refuses their text.";

/// A text's vector, and what to tell the caller if a search with it is less than whole.
#[derive(Default)]
pub(crate) struct Embedding {
    pub found: Option<QueryEmbedding>,
    pub notice: Option<String>,
}

impl Memory {
    pub(crate) async fn prepare_search(
        &self,
        name: &str,
        request: Search,
        batch_index: Option<usize>,
    ) -> Result<SearchRequest> {
        let mode = request.checked_mode()?;
        let Some(text) = request.checked_text()? else {
            return Ok(SearchRequest { request, mode, text: None, notice: None, batch_index });
        };
        let Embedding { found, notice } = match mode {
            Mode::Keyword => Embedding::default(),
            Mode::Hybrid => {
                self.embed_if_possible(name, text, self.storage.check_model(name).await?).await?
            }
            Mode::Vector => {
                let coverage = self.storage.check_model(name).await?;
                let vector = self.call.embedder.embed_query(text.to_owned()).await?;
                let embedder = self.call.embedder.clone();
                self.with_backfill(name, coverage, QueryEmbedding { vector, trust: 1.0, embedder })
                    .await?
            }
        };
        let text = Some(TextQuery::new(text, &[], found));
        Ok(SearchRequest { request, mode, text, notice, batch_index })
    }

    pub(crate) async fn embed_if_possible(
        &self,
        name: &str,
        text: &str,
        coverage: Coverage,
    ) -> Result<Embedding> {
        let (embedder, patience) = (&self.call.embedder, self.call.patience);
        let embedding = async {
            embedder.ready(patience).await?;
            embedder.embed_query(text.to_owned()).await
        };
        let limit = if patience == Patience::Brief { EMBEDDING_WAIT } else { Duration::MAX };
        match tokio::time::timeout(limit, embedding).await {
            Ok(Ok(vector)) => {
                self.with_backfill(name, coverage, QueryEmbedding::new(text, vector, embedder))
                    .await
            }
            Ok(Err(error)) if is_away(&error) => Ok(Embedding::missing(&error)),
            Ok(Err(error)) => Err(error),
            Err(_) => {
                Ok(Embedding::missing(&Error::unavailable("The embedder is slow to answer.", "")))
            }
        }
    }

    async fn with_backfill(
        &self,
        name: &str,
        coverage: Coverage,
        found: QueryEmbedding,
    ) -> Result<Embedding> {
        let is_filling = coverage == Coverage::Partial && self.backfill(name).await?;
        let notice = is_filling.then(|| STILL_FILLING.to_owned());
        Ok(Embedding { found: Some(found), notice })
    }
}

impl Embedding {
    pub fn missing(cause: &Error) -> Self {
        let notice = format!("Only words were matched, not meaning. {}", cause.message);
        Self { found: None, notice: Some(notice) }
    }
}
