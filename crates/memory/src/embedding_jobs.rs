//! Embedding a write's documents. Cancelling the call stops the job. If the call only times out,
//! the job goes on, and a repeat of the call takes it over. A job itself never writes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use sha2::{Digest, Sha256};
use sovr_core::{Error, Result, lock};
use sovr_home::Cancellation;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::Fault;
use crate::embed::{Embedded, Embedder};
use crate::write_guard::WriteGuard;

const KEPT_FOR: Duration = Duration::from_secs(600);
const MAX_KEPT: usize = 4;
/// Progress is counted, and a freeze noticed, after about this much text.
const GROUP_BYTES: usize = 32 << 10;

type Embeddings = Vec<Embedded>;
type JobName = [u8; 32];

/// The jobs that no call is waiting for, oldest first.
#[derive(Default)]
pub(crate) struct EmbeddingJobs(Mutex<VecDeque<(JobName, Instant, Job)>>);

/// Dropping it stops the work.
struct Job {
    task: JoinHandle<Result<Embeddings>>,
    done: Arc<AtomicUsize>,
}

impl EmbeddingJobs {
    /// `caller` is the identity whose freeze ends the job. Only the same one can pick it up.
    pub async fn run(
        self: &Arc<Self>,
        embedder: &Arc<dyn Embedder>,
        guard: WriteGuard,
        caller: &str,
        documents: Vec<String>,
        deadline: Option<Instant>,
    ) -> Result<Embeddings> {
        let (name, total) = (job_name(caller, &documents), documents.len());
        let mut job = self
            .take(name, total)
            .unwrap_or_else(|| Job::start(embedder.clone(), guard, documents));
        let finishing = async { (&mut job.task).await.map_err(Error::internal)? };
        let finishing = Cancellation::unless_cancelled(finishing);
        let limit = deadline.map_or(Duration::MAX, |deadline| deadline - Instant::now());
        if let Ok(outcome) = timeout(limit, finishing).await {
            return outcome;
        }
        let done = job.done.load(Ordering::SeqCst);
        self.keep(name, job);
        let detail = format!("Nothing is written yet: {done} of {total} documents are embedded.");
        let hint = "Repeat the same call within 10 minutes. The embedding goes on meanwhile.";
        Err(Fault::NotReady.error(detail, hint).with("embedded", done).with("documents", total))
    }

    /// A job that has failed is dropped, so that the repeat tries again.
    fn take(&self, name: JobName, total: usize) -> Option<Job> {
        let mut all = lock(&self.0);
        let at = all.iter().position(|(kept, ..)| *kept == name)?;
        let (.., job) = all.remove(at)?;
        (!job.task.is_finished() || job.done.load(Ordering::SeqCst) == total).then_some(job)
    }

    fn keep(self: &Arc<Self>, name: JobName, job: Job) {
        let mut all = lock(&self.0);
        if all.len() == MAX_KEPT {
            all.pop_front();
        }
        all.push_back((name, Instant::now(), job));
        // Weak, so that locking an identity drops its text at once.
        let jobs: Weak<Self> = Arc::downgrade(self);
        tokio::spawn(async move {
            sleep(KEPT_FOR).await;
            if let Some(jobs) = jobs.upgrade() {
                lock(&jobs.0).retain(|(_, since, _)| since.elapsed() < KEPT_FOR);
            }
        });
    }
}

impl Job {
    fn start(embedder: Arc<dyn Embedder>, guard: WriteGuard, documents: Vec<String>) -> Self {
        let done = Arc::<AtomicUsize>::default();
        let progress = done.clone();
        let embedding = async move {
            let mut embeddings = Vec::new();
            for group in in_groups(documents) {
                guard.check_async().await?;
                embeddings.extend(embedder.embed_documents(group).await?);
                progress.store(embeddings.len(), Ordering::SeqCst);
            }
            Ok(embeddings)
        };
        // Aborting the task cancels what it runs on other threads.
        Self { task: tokio::spawn(Cancellation::watch(|| false, embedding)), done }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn job_name(caller: &str, documents: &[String]) -> JobName {
    let texts = [caller].into_iter().chain(documents.iter().map(String::as_str));
    let add =
        |hash: Sha256, text: &str| hash.chain_update(text.len().to_le_bytes()).chain_update(text);
    texts.fold(Sha256::new(), add).finalize().into()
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
