//! Long unpaid answers, scrubbed, in this process's memory for an hour.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use sha2::{Digest, Sha256};
use sovr_core::{Code, MINUTE_MS, Moment, Result};
use sovr_gate::Freeze;
use sovr_home::{ScopeDir, blocking, clock};
use sovr_keys::Keys;
use sovr_secrets::{AnswerName, FetchRequest, FetchResponse, MAX_KEPT_ANSWERS_EACH, Vault};

use crate::agent::FREEZE_POLL;
use crate::payments::given;

const KEPT_MS: i64 = 60 * MINUTE_MS;
/// Each has up to 1 MiB of body.
const MAX_ANSWERS: usize = 64;

/// One for the process, so that its bound holds however many agents call.
static KEPT: Mutex<Kept> = Mutex::new(Kept { entries: Vec::new(), is_watched: false });

/// The caller that an answer is kept for, and what removes the answer early.
#[derive(Clone, Default)]
pub(crate) struct Reader {
    pub who: String,
    /// The answer is removed when a lock or a freeze wipes any of these.
    pub keys: Vec<Keys>,
    /// It is also removed when any of these is frozen.
    pub folders: Vec<ScopeDir>,
    /// Where the next call may reach another replica, the answer is kept here instead of in memory.
    pub shared: Option<Arc<Vault>>,
}

struct Kept {
    /// Oldest first.
    entries: Vec<Entry>,
    is_watched: bool,
}

struct Entry {
    reader: Reader,
    name: AnswerName,
    answer: FetchResponse,
    at: Moment,
}

impl Reader {
    /// Gives the time until which it is kept.
    pub(crate) async fn keep(self, request: &FetchRequest, answer: FetchResponse) -> Result<i64> {
        let (name, at) = (self.name_of(request)?, clock::now());
        let until = at.wall + KEPT_MS;
        if let Some(vault) = self.shared {
            return blocking(move || vault.share_answer(&name, &answer, until).map(|()| until))
                .await;
        }
        let mut kept = kept();
        kept.entries.retain(|entry| entry.name != name);
        let is_ours = |entry: &Entry| entry.name.who == name.who;
        if kept.entries.iter().filter(|entry| is_ours(entry)).count() >= MAX_KEPT_ANSWERS_EACH
            && let Some(oldest) = kept.entries.iter().position(is_ours)
        {
            kept.entries.remove(oldest);
        } else if kept.entries.len() >= MAX_ANSWERS {
            kept.entries.remove(0);
        }
        kept.entries.push(Entry { reader: self, name, answer, at });
        if !std::mem::replace(&mut kept.is_watched, true) {
            tokio::spawn(watch());
        }
        Ok(until)
    }

    /// The answer to the call with the request's key or, without one, the request's latest.
    pub(crate) async fn find(
        &self,
        request: &FetchRequest,
    ) -> Result<Option<(FetchResponse, i64)>> {
        let (name, shared) = (self.name_of(request)?, self.shared.clone());
        blocking(move || {
            if let Some(vault) = shared {
                return vault.shared_answer(&name);
            }
            remove_ended();
            let kept = kept();
            let found = kept.entries.iter().rfind(|entry| name.finds(&entry.name));
            Ok(found.map(|entry| (entry.answer.clone(), entry.at.wall + KEPT_MS)))
        })
        .await
    }

    /// Drops the answers to one request, or else all of this reader's.
    pub(crate) fn forget(&self, request: Option<&FetchRequest>) {
        let request = request.and_then(|it| self.name_of(it).ok()).map(|name| name.request);
        kept().entries.retain(|Entry { name, .. }| {
            name.who != self.who || request.as_ref().is_some_and(|it| *it != name.request)
        });
    }

    fn name_of(&self, request: &FetchRequest) -> Result<AnswerName> {
        let (method, url, particulars) = request.canonical()?;
        let start = json!([method, url, given(request.secret.clone())]).to_string();
        let digest = Sha256::new_with_prefix(start).chain_update(particulars).finalize();
        let key = given(request.idempotency_key.clone());
        Ok(AnswerName { who: self.who.clone(), request: hex::encode(digest), key })
    }
}

/// An answer must not stay in memory just because no call comes.
async fn watch() {
    loop {
        tokio::time::sleep(FREEZE_POLL).await;
        tokio::task::spawn_blocking(remove_ended).await.ok();
        let mut kept = kept();
        if kept.entries.is_empty() {
            kept.is_watched = false;
            return;
        }
    }
}

/// It blocks.
fn remove_ended() {
    let mut frozen: BTreeMap<_, _> = (kept().entries.iter())
        .flat_map(|entry| &entry.reader.folders)
        .map(|dir| (dir.selector().to_owned(), dir.clone()))
        .collect();
    frozen.retain(|_, dir| Freeze::ensure_none(dir).is_err_and(|error| error.code == Code::Frozen));
    let now = clock::now();
    kept().entries.retain(|Entry { reader, at, .. }| {
        !at.possibly_passed(KEPT_MS, now)
            && reader.keys.iter().all(|keys| !keys.is_wiped())
            && reader.folders.iter().all(|dir| !frozen.contains_key(dir.selector()))
    });
}

fn kept() -> MutexGuard<'static, Kept> {
    sovr_core::lock(&KEPT)
}
