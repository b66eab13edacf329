use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sovr_core::{Moment, Network, Result};
use sovr_home::{ScopeDir, blocking, clock};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use crate::audit::{AuditSink, Event, JsonlAuditSink, PostgresAuditSink};
use crate::freeze::COMMIT_LOCK;
use crate::ledger::Ledger;
use crate::policy::{Policy, PolicyCache};
use crate::send_times::SendTimes;
use crate::{Freeze, Principal};

/// One scope's gate. It needs no keys to read or to stop things, so the owner's commands use
/// it too. Clones share their caches.
#[derive(Clone)]
pub struct Gate(Arc<Shared>);

/// The scope's state under its cross-process lock. Whatever is read here stays true until the
/// commit ends, and whatever is written is durable when the call returns.
pub struct Commit<'a> {
    pub(crate) now: Moment,
    /// Whether a notice from this commit is on its way to where the owner looks.
    pub(crate) has_told_owner: Cell<bool>,
    gate: &'a Gate,
    ledger: &'a mut Ledger,
}

struct Shared {
    dir: ScopeDir,
    audit: Box<dyn AuditSink>,
    ledger: Mutex<Ledger>,
    policy: PolicyCache,
    send_times: SendTimes,
    /// Every send holds a read guard.
    sending: Arc<RwLock<()>>,
    /// The latest block of each network when its payments were last followed.
    tips: Mutex<HashMap<Network, Option<String>>>,
}

impl Gate {
    /// Reads nothing yet.
    pub fn new(dir: impl Into<ScopeDir>) -> Self {
        let dir = dir.into();
        let audit: Box<dyn AuditSink> = match dir.database() {
            Some(database) => Box::new(PostgresAuditSink(database.clone())),
            None => Box::new(JsonlAuditSink::new(&dir)),
        };
        let ledger = Mutex::new(Ledger::new(&dir));
        Self(Arc::new(Shared {
            send_times: SendTimes::new(&dir),
            dir,
            audit,
            ledger,
            policy: PolicyCache::default(),
            sending: Arc::default(),
            tips: Mutex::default(),
        }))
    }

    pub fn dir(&self) -> &ScopeDir {
        &self.0.dir
    }

    /// The policy as it is on disk now.
    pub fn policy(&self) -> Result<Arc<Policy>> {
        self.0.policy.load(self.dir())
    }

    pub fn principal(&self) -> Principal {
        Principal::of(self.dir())
    }

    pub fn ensure_not_frozen(&self) -> Result<()> {
        Freeze::ensure_none(self.dir())
    }

    /// Runs `work` under the lock. It blocks, and `work` must not wait for a network or a person.
    pub fn commit<T>(&self, work: impl FnOnce(&mut Commit) -> Result<T>) -> Result<T> {
        self.dir().locked(COMMIT_LOCK, || {
            let mut ledger = self.0.ledger.lock().unwrap_or_else(|poisoned| {
                let mut ledger = PoisonError::into_inner(poisoned);
                *ledger = Ledger::new(self.dir());
                self.0.ledger.clear_poison();
                ledger
            });
            work(&mut Commit {
                now: clock::now(),
                has_told_owner: Cell::default(),
                gate: self,
                ledger: &mut ledger,
            })
        })
    }

    /// [`Gate::commit`] from async code.
    pub async fn commit_async<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Commit) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let gate = self.clone();
        blocking(move || gate.commit(work)).await
    }

    /// Logs an event in a commit of its own.
    pub async fn audit(&self, event: Event) -> Result<()> {
        self.commit_async(move |commit| commit.audit(event)).await
    }

    /// Waits for the sends that are under way in this process.
    pub async fn drain(&self) {
        drop(self.0.sending.write().await);
    }

    pub(crate) fn tips(&self) -> MutexGuard<'_, HashMap<Network, Option<String>>> {
        self.0.tips.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn begin_send(&self) -> OwnedRwLockReadGuard<()> {
        self.0.sending.clone().read_owned().await
    }
}

impl Commit<'_> {
    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn dir(&self) -> &ScopeDir {
        self.gate.dir()
    }

    pub fn policy(&self) -> Result<Arc<Policy>> {
        self.gate.policy()
    }

    pub fn ensure_not_frozen(&self) -> Result<()> {
        self.gate.ensure_not_frozen()
    }

    /// The ledger, caught up with other processes and recovered from any crash.
    pub fn ledger(&mut self) -> Result<&mut Ledger> {
        self.ledger.refresh(self.now)?;
        Ok(self.ledger)
    }

    /// Without the recovery, which would free a reservation that this commit has just made.
    pub(crate) fn ledger_as_read(&mut self) -> &mut Ledger {
        self.ledger
    }

    pub(crate) fn send_times(&self) -> &SendTimes {
        &self.gate.0.send_times
    }

    /// Logs an event. Call it before the effect, so that a log which cannot be written stops it.
    pub fn audit(&self, event: Event) -> Result<()> {
        if event.is_routine() && self.policy().is_ok_and(|policy| !policy.audit_enabled) {
            return Ok(());
        }
        self.gate.0.audit.append(self.now.wall, &event)
    }
}
