//! Who is writing, and what a backing needs in order to write for them.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sovr_core::Result;
use sovr_gate::GasCaller;
use sovr_home::ScopeDir;
use sovr_home::store::StoreResult;
use tokio::time::Instant;

use crate::embed::{Embedder, Patience, is_away};
use crate::embedding_jobs::EmbeddingJobs;
use crate::patch::Patch;
use crate::store::{Store, StoreTx};
use crate::write_guard::WriteGuard;
use crate::{Column, Idempotency};

#[derive(Clone)]
pub(crate) struct Call {
    pub caller: GasCaller,
    /// When the caller stops waiting for an embedder or a chain.
    pub deadline: Option<Instant>,
    pub idempotency: Option<Idempotency>,
    pub embedder: Arc<dyn Embedder>,
    pub patience: Patience,
    jobs: Arc<EmbeddingJobs>,
    /// The folder of the home or the identity that the collections belong to.
    dir: Arc<ScopeDir>,
}

impl Call {
    pub fn new(dir: ScopeDir, embedder: Arc<dyn Embedder>) -> Self {
        let (caller, jobs) = (GasCaller::default(), Arc::default());
        let (patience, dir) = (Patience::Brief, Arc::new(dir));
        Self { caller, deadline: None, idempotency: None, embedder, patience, jobs, dir }
    }

    /// For work in the background, which is no caller's.
    pub fn unattended(&self) -> Self {
        Self::new((*self.dir).clone(), self.embedder.clone())
    }

    pub fn guard(&self) -> WriteGuard {
        let callers = self.caller.identity.iter().map(|address| self.dir.home().identity(address));
        WriteGuard(callers.map(ScopeDir::from).chain([(*self.dir).clone()]).collect())
    }

    /// One commit in SQLite, unless this request has been answered before. It blocks.
    pub fn write_once<T: Serialize + DeserializeOwned>(
        &self,
        store: &Store,
        work: impl FnOnce(&StoreTx) -> StoreResult<T>,
    ) -> Result<T> {
        self.guard().write(store, |tx| tx.once(self.idempotency.as_ref(), || work(tx)))
    }

    /// Gives vectors to the patches that need them.
    pub async fn embed(&self, column: Column, patches: &mut [Patch]) -> Result<()> {
        let patches = Vec::from_iter(patches.iter_mut().filter(|patch| patch.needs_embedding));
        if patches.is_empty() {
            return Ok(());
        }
        let documents = patches.iter().filter_map(|patch| patch.document.clone()).collect();
        let caller = self.caller.identity.as_ref().map_or("", |address| address.as_str());
        let job = self.jobs.run(&self.embedder, self.guard(), caller, documents, self.deadline);
        for (patch, embedded) in patches.into_iter().zip(job.await?) {
            (patch.vectors, patch.passages) = embedded.cast(column)?;
        }
        Ok(())
    }

    /// The same, unless the embedder is away. Then it gives a notice for the caller.
    pub async fn embed_or_defer(
        &self,
        column: Column,
        patches: &mut [Patch],
    ) -> Result<Option<String>> {
        if !patches.iter().any(|patch| patch.needs_embedding) {
            return Ok(None);
        }
        let outcome = match self.embedder.ready(self.patience).await {
            Ok(()) => self.embed(column, patches).await,
            away => away,
        };
        match outcome {
            Err(error) if is_away(&error) => Ok(Some(format!(
                "The text is stored, and found by its words. Its meaning will count once it can be embedded. {}",
                error.message
            ))),
            outcome => outcome.map(|()| None),
        }
    }
}
