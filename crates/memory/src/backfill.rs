//! Giving vectors to the documents that were stored while the embedder was away.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alloy_primitives::B256;
use sovr_core::{Result, lock};
use sovr_home::Cancellation;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::backing::Storage;
use crate::call::Call;
use crate::embed::{Embedded, is_away};
use crate::store::Stored;
use crate::{Column, Memory};

/// How long a search waits for missing vectors before it does without them.
const SEARCH_WAIT: Duration = Duration::from_secs(2);
const BATCH_DOCUMENTS: usize = 200;
const BATCH_BYTES: usize = 64 << 10;

/// Dropping it ends the tasks, and with them their hold on keys.
#[derive(Default)]
pub(crate) struct Backfills {
    running: Mutex<HashMap<String, (AbortHandle, watch::Receiver<()>)>>,
    refused: Arc<Refused>,
}

/// The entities whose text the embedder will not take. They must not hold up the others.
type Refused = Mutex<HashSet<B256>>;

/// The vectors for an entity, which hold only while it has this document.
pub(crate) struct Filling {
    pub key: B256,
    document: String,
    embedded: Embedded,
}

impl Memory {
    /// Embeds all that waits for it, unless the embedder is still away. `progress` gets the count.
    pub async fn fill_vectors(&self, name: &str, mut progress: impl FnMut(usize)) -> Result<usize> {
        let mut done = 0;
        loop {
            match fill_batch(&*self.storage, &self.call, name, &self.backfills.refused).await {
                Ok(0) => return Ok(done),
                Ok(count) => done += count,
                Err(error) if is_away(&error) => return Ok(done),
                Err(error) => return Err(error),
            }
            progress(done);
        }
    }

    /// Starts to fill in the background, and waits a moment. Says whether vectors are still missing.
    pub(crate) async fn backfill(&self, name: &str) -> Result<bool> {
        let mut running = self.backfills.start(&self.storage, &self.call, name);
        tokio::time::timeout(SEARCH_WAIT, running.changed()).await.ok();
        Ok(!self.storage.unembedded(name, 1).await?.is_empty())
    }
}

impl Backfills {
    /// The receiver wakes when the task has ended.
    fn start(&self, storage: &Arc<dyn Storage>, call: &Call, name: &str) -> watch::Receiver<()> {
        let mut all = lock(&self.running);
        all.retain(|_, (task, _)| !task.is_finished());
        let spawn = || {
            let (storage, call, name) = (storage.clone(), call.unattended(), name.to_owned());
            let refused = self.refused.clone();
            let (alive, ended) = watch::channel(());
            let work = async move {
                let _alive = alive;
                loop {
                    match fill_batch(&*storage, &call, &name, &refused).await {
                        Ok(0) => return,
                        Ok(_) => {}
                        Err(error) => return tracing::warn!("{name} still lacks vectors: {error}"),
                    }
                }
            };
            (tokio::spawn(Cancellation::watch(|| false, work)).abort_handle(), ended)
        };
        all.entry(name.to_owned()).or_insert_with(spawn).1.clone()
    }
}

impl Drop for Backfills {
    fn drop(&mut self) {
        lock(&self.running).values().for_each(|(task, _)| task.abort());
    }
}

impl Filling {
    /// `None` if the entity has changed meanwhile.
    pub fn apply(self, mut stored: Stored, column: Column) -> Result<Option<Stored>> {
        if !stored.vectors.is_empty() || stored.document != Some(self.document) {
            return Ok(None);
        }
        (stored.vectors, stored.record.passages) = self.embedded.cast(column)?;
        Ok(Some(stored))
    }
}

async fn fill_batch(
    storage: &dyn Storage,
    call: &Call,
    name: &str,
    refused: &Refused,
) -> Result<usize> {
    let mut bytes = 0;
    let fits = |(_, document): &(B256, String)| {
        bytes += document.len();
        bytes - document.len() < BATCH_BYTES
    };
    let refused_count = lock(refused).len();
    let mut waiting = storage.unembedded(name, BATCH_DOCUMENTS + refused_count).await?;
    waiting.retain(|(key, _)| !lock(refused).contains(key));
    let (keys, documents): (Vec<_>, Vec<_>) = waiting.into_iter().take_while(fits).unzip();
    if keys.is_empty() {
        return Ok(0);
    }
    storage.check_model(name).await?;
    call.guard().check_async().await?;
    call.embedder.ready(call.patience).await?;
    let (count, embedded) = (keys.len(), embed_each(call, &documents).await?);
    let mut fillings = Vec::new();
    for ((key, document), embedded) in keys.into_iter().zip(documents).zip(embedded) {
        match embedded {
            Some(embedded) => fillings.push(Filling { key, document, embedded }),
            None => drop(lock(refused).insert(key)),
        }
    }
    storage.fill(call, name.to_owned(), fillings).await.map(|()| count)
}

/// `None` for a document that the embedder refuses, though it takes other text.
async fn embed_each(call: &Call, documents: &[String]) -> Result<Vec<Option<Embedded>>> {
    match call.embedder.embed_documents(documents.to_vec()).await {
        Ok(all) => return Ok(all.into_iter().map(Some).collect()),
        Err(error) if is_away(&error) => return Err(error),
        Err(_) => call.embedder.embed_query("test".to_owned()).await?,
    };
    let mut each = Vec::new();
    for document in documents {
        call.guard().check_async().await?;
        each.push(match call.embedder.embed_documents(vec![document.clone()]).await {
            Err(error) if is_away(&error) => return Err(error),
            outcome => outcome
                .inspect_err(|it| tracing::warn!("a document stays without vectors: {it}"))
                .ok()
                .and_then(|mut one| one.pop()),
        });
    }
    Ok(each)
}
