//! Which identity a server acts as, and whether its keys are in memory.

mod guesses;
mod unlock;

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use serde::Serialize;
use sovr_core::{Address, Code, Error, Result};
use sovr_gate::audit::Event;
use sovr_gate::{Freeze, Gate};
use sovr_home::{Home, IdentityDir};
use sovr_keys::Custody;
use tokio::task::JoinSet;
pub(crate) use unlock::from_custody;

use crate::delivery_guard::DeliveryGuard;
use crate::unlock_socket::{AGENT_SUFFIX, listen};
use crate::{ClientUser, Session, Status};

pub(crate) const FREEZE_POLL: Duration = Duration::from_millis(250);
/// How long shutdown waits for a send. The next start recovers one that takes longer.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);
const ASK_THE_OWNER: &str =
    "Ask the owner to run `sovr unlock` in a terminal. Do not ask for the passphrase, or guess it.";

pub struct Agent {
    home: Home,
    /// Set by `--identity`: the only identity that this server will open.
    pin: Option<IdentityDir>,
    pub(crate) unlocking: Unlocking,
    /// Held while creating, unlocking or locking. Calls wait on it.
    changing: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<State>,
}

/// The ways in which keys may come into a server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unlocking {
    AnyWay,
    /// By a tool or `sovr unlock`, and not at the start.
    WhenAsked,
    /// Only by [`Agent::unlock_with`].
    OwnerOnly,
}

#[derive(Default)]
struct State {
    unlocked: Option<Unlocked>,
    /// Every identity that this server has held, the present one last. Locking forgets none, so
    /// that a model cannot escape a freeze by switching to another identity.
    held: Vec<IdentityDir>,
    /// Why it is locked, if it tried not to be.
    failure: Option<Error>,
    guesses: guesses::Guesses,
    background: JoinSet<()>,
}

/// Dropping this wipes the keys and stops the session's background work.
struct Unlocked {
    session: Arc<Session>,
    _background: JoinSet<()>,
}

#[derive(Debug, Serialize)]
pub struct Locked {
    unlocked: bool,
    address: Option<Address>,
}

impl Agent {
    /// Returns at once. Self-unlock goes on in the background, and calls wait for it.
    pub fn start(home: Home, pin: Option<&str>, unlocking: Unlocking) -> Result<Arc<Self>> {
        let pin = pin.map(|selector| home.find(Some(selector))).transpose()?;
        let state = State { held: pin.iter().cloned().collect(), ..State::default() };
        let agent =
            Arc::new(Self { home, pin, unlocking, changing: Arc::default(), state: state.into() });

        let changing = agent.changing.clone().try_lock_owned().map_err(Error::internal)?;
        let starting = agent.clone();
        let mut state = agent.state();
        state.background.spawn(async move {
            if unlocking == Unlocking::AnyWay {
                starting.self_unlock().await;
            }
            drop(changing);
        });
        state.background.spawn(watch_freeze(Arc::downgrade(&agent)));
        if unlocking != Unlocking::OwnerOnly {
            let target = Arc::downgrade(&agent);
            state.background.spawn(listen(&agent.home, AGENT_SUFFIX, target, Self::obey));
        }
        drop(state);
        Ok(agent)
    }

    /// Lets purchases arrive and sends finish, then wipes the keys.
    pub async fn shutdown(&self) {
        DeliveryGuard::finish_all().await;
        let mut background = std::mem::take(&mut self.state().background);
        background.shutdown().await;
        self.drain().await;
        self.state().unlocked = None;
    }

    /// As [`Self::lock`], once sends have finished. Purchases go on arriving.
    pub async fn close(&self) -> Result<()> {
        self.drain().await;
        self.lock().await.map(drop)
    }

    async fn drain(&self) {
        if let Some(session) = self.current() {
            let _ = tokio::time::timeout(DRAIN_LIMIT, session.gate.drain()).await;
            let _ = tokio::time::timeout(DRAIN_LIMIT, session.sign_checkpoint()).await;
        }
    }

    pub fn is_unlocked(&self) -> bool {
        self.current().is_some()
    }

    /// The identity that it is pinned to, or last had unlocked.
    pub fn address(&self) -> Option<Address> {
        self.held().map(|dir| dir.address().clone())
    }

    /// What calls are told while it is locked.
    pub fn explain_lock(&self, why: Error) {
        self.state().failure = Some(why);
    }

    /// The unlocked identity, or `FROZEN` or `LOCKED`.
    pub async fn session(&self) -> Result<Arc<Session>> {
        drop(self.changing.lock().await);
        self.enforce_freeze()?;
        self.ensure_no_freeze_is_escaped()?;
        self.current().ok_or_else(|| self.why_locked())
    }

    /// Ends once this session is no longer the server's.
    pub async fn ends(&self, session: &Arc<Session>) {
        while self.current().is_some_and(|current| Arc::ptr_eq(&current, session)) {
            tokio::time::sleep(FREEZE_POLL).await;
        }
    }

    pub async fn lock(&self) -> Result<Locked> {
        let _changing = self.changing.lock().await;
        if let Some(session) = self.current() {
            self.state().unlocked = None;
            if let Err(error) = session.gate.audit(Event::routine("identity.locked")).await {
                tracing::warn!("{error}");
            }
        }
        Ok(Locked { unlocked: false, address: self.address() })
    }

    pub async fn status(&self, caller: ClientUser) -> Result<Status> {
        drop(self.changing.lock().await);
        // A freeze is something to report here, not a reason to refuse.
        let _ = self.enforce_freeze();
        let failure = self.state().failure.clone();
        let (held, session) = (self.held(), self.current());
        Status::read(&self.home, held.as_ref(), session.as_deref(), failure.as_ref(), caller)
    }

    /// Wipes the keys if the present identity is frozen.
    fn enforce_freeze(&self) -> Result<()> {
        let mut state = self.state();
        let frozen = state.held.last().map_or(Ok(()), |dir| Freeze::ensure_none(dir));
        if frozen.is_err() && state.unlocked.take().is_some() {
            tracing::warn!("The identity is frozen, and its keys have been wiped from memory.");
        }
        frozen
    }

    fn why_locked(&self) -> Error {
        if let Some(Error { message, hint, .. }) = self.state().failure.clone() {
            return Error::new(Code::Locked, message, hint);
        }
        let all = self.held().map_or_else(|| self.home.identities(), |held| Ok(vec![held]));
        let needs_owner =
            |dir: &IdentityDir| dir.profile().is_ok_and(|it| it.custody == Custody::Human);
        let hint = match all {
            _ if self.unlocking == Unlocking::OwnerOnly => ASK_THE_OWNER,
            Ok(all) if all.is_empty() => {
                "There is none yet. Ask the owner to run `sovr init`, or call sovr_identity_create."
            }
            Ok(all) if all.iter().all(needs_owner) => ASK_THE_OWNER,
            _ => "Call sovr_identity_unlock, or ask the owner to run `sovr unlock`.",
        };
        Error::new(Code::Locked, "No identity is unlocked.", hint)
    }

    fn install(&self, session: Session) -> Arc<Session> {
        let session = Arc::new(session);
        let mut background = JoinSet::new();
        background.spawn(session.clone().run_background_work());
        background.spawn(session.clone().remove_old_purchases());
        background.spawn(session.messenger.clone().run());
        let mut state = self.state();
        state.hold(session.dir());
        state.failure = None;
        state.unlocked = Some(Unlocked { session: session.clone(), _background: background });
        session
    }

    fn current(&self) -> Option<Arc<Session>> {
        self.state().unlocked.as_ref().map(|unlocked| unlocked.session.clone())
    }

    pub(crate) fn held(&self) -> Option<IdentityDir> {
        self.state().held.last().cloned()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        sovr_core::lock(&self.state)
    }
}

impl State {
    fn hold(&mut self, dir: &IdentityDir) {
        self.held.retain(|held| held.address() != dir.address());
        self.held.push(dir.clone());
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        self.session.keys.wipe();
    }
}

/// A frozen server must not keep its keys just because no call comes.
async fn watch_freeze(agent: Weak<Agent>) {
    let mut was_frozen = false;
    loop {
        tokio::time::sleep(FREEZE_POLL).await;
        let Some(agent) = agent.upgrade() else { return };
        let is_frozen = agent.enforce_freeze().is_err();
        let newly_frozen = agent.held().filter(|_| is_frozen && !was_frozen);
        was_frozen = is_frozen;
        if let Some(dir) = newly_frozen
            && let Err(error) =
                Gate::new(dir).commit_async(|commit| commit.confirm_manual_freeze()).await
        {
            tracing::warn!("{error}");
        }
    }
}
