//! Embedding a write's documents. The work stops with its call, unless that call ran out of time:
//! then it goes on, and the same call picks it up. Only a call that still waits ever writes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use sha2::{Digest, Sha256};
use sovr_core::{Error, Result};
use sovr_home::Cancellation;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::embed::Embedder;
use crate::write_guard::WriteGuard;
use crate::{Fault, Memory};

const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_KEPT: usize = 4;
/// Progress is counted, and a freeze noticed, after about this much text.
const GROUP_BYTES: usize = 32 << 10;

/// For each document, a vector for each of its passages.
type Embeddings = Vec<Vec<Vec<f32>>>;
type JobName = [u8; 32];

/// Those that no call is waiting for, oldest first.
#[derive(Default)]
pub(crate) struct KeptJobs(Mutex<VecDeque<(JobName, Instant, Job)>>);

/// Dropping it stops the work.
struct Job {
    task: JoinHandle<Result<Embeddings>>,
    done: Arc<AtomicUsize>,
    failed: Arc<AtomicBool>,
}

impl Memory {
    pub(crate) async fn embed_documents(&self, documents: Vec<String>) -> Result<Embeddings> {
        let (name, total, jobs) = (self.job_name(&documents), documents.len(), &self.0.jobs);
        let mut job = jobs
            .take(name)
            .unwrap_or_else(|| Job::start(self.0.embedder.clone(), self.guard(), documents));
        let finishing = async { (&mut job.task).await.map_err(Error::internal)? };
        let finishing = Cancellation::unless_cancelled(finishing);
        let patience = self.2.map_or(Duration::MAX, |deadline| deadline - Instant::now());
        if let Ok(outcome) = timeout(patience, finishing).await {
            return outcome;
        }
        let done = job.done.load(Ordering::SeqCst);
        jobs.keep(name, job);
        let detail = format!("Nothing is written yet: {done} of {total} documents are embedded.");
        let hint = "Repeat the same call within 10 minutes. The embedding goes on meanwhile.";
        Err(Fault::NotReady.error(detail, hint).with("embedded", done).with("documents", total))
    }

    /// With the caller's identity, whose freeze ends the job.
    fn job_name(&self, documents: &[String]) -> JobName {
        let caller = self.1.identity.as_ref().map_or("", |address| address.as_str());
        let texts = [caller].into_iter().chain(documents.iter().map(String::as_str));
        let add = |hash: Sha256, text: &str| {
            hash.chain_update(text.len().to_le_bytes()).chain_update(text)
        };
        texts.fold(Sha256::new(), add).finalize().into()
    }
}

impl KeptJobs {
    /// Not one that has failed, since the cause may be gone.
    fn take(&self, name: JobName) -> Option<Job> {
        let mut all = self.all();
        let at = all.iter().position(|(kept, ..)| *kept == name)?;
        all.remove(at).map(|(.., job)| job).filter(|job| !job.failed.load(Ordering::SeqCst))
    }

    fn keep(self: &Arc<Self>, name: JobName, job: Job) {
        let mut all = self.all();
        if all.len() == MAX_KEPT {
            all.pop_front();
        }
        all.push_back((name, Instant::now(), job));
        // Weak, so that locking an identity drops its text at once.
        let jobs: Weak<Self> = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(KEPT_FOR).await;
            if let Some(jobs) = jobs.upgrade() {
                jobs.all().retain(|(_, since, _)| since.elapsed() < KEPT_FOR);
            }
        });
    }

    fn all(&self) -> MutexGuard<'_, VecDeque<(JobName, Instant, Job)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Job {
    fn start(embedder: Arc<dyn Embedder>, guard: WriteGuard, documents: Vec<String>) -> Self {
        let (done, failed) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        let (progress, failure) = (done.clone(), failed.clone());
        let embedding = async move {
            let mut embeddings = Vec::new();
            for group in in_groups(documents) {
                guard.check_async().await?;
                embeddings.extend(embedder.embed_documents(group).await?);
                progress.store(embeddings.len(), Ordering::SeqCst);
            }
            Ok(embeddings)
        };
        let work = async move {
            let outcome: Result<Embeddings> = embedding.await;
            outcome.inspect_err(|_| failure.store(true, Ordering::SeqCst))
        };
        // Aborting the task cancels what it runs on other threads.
        Self { task: tokio::spawn(Cancellation::watch(|| false, work)), done, failed }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn in_groups(documents: Vec<String>) -> Vec<Vec<String>> {
    let (mut groups, mut bytes) = (Vec::<Vec<String>>::new(), 0);
    for document in documents {
        bytes += document.len();
        match groups.last_mut() {
            Some(group) if bytes <= GROUP_BYTES => group.push(document),
            _ => {
                bytes = document.len();
                groups.push(vec![document]);
            }
        }
    }
    groups
}
