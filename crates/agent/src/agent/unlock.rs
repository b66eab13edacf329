//! The ways in which keys come into a server: creating, unlocking and self-unlock.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use sovr_core::{Address, Code, Error, Result};
use sovr_gate::audit::Event;
use sovr_gate::{Freeze, Gate};
use sovr_home::settings::WALLET_FILE;
use sovr_home::{IdentityDir, Profile, ScopeDir, blocking, files};
use sovr_keys::{Custody, Passphrase, passphrase_var};
use sovr_wallet::WalletSettings;

use super::{ASK_THE_OWNER, Agent};
use crate::identity::{self, NewIdentity, Origin};
use crate::{Session, Status};

/// A locked keychain may wait for a dialog that nobody sees.
const CUSTODY_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Opened {
    unlocked: bool,
    address: Address,
    messaging_pubkey: String,
    name: String,
    suggested_name: String,
    custody: Custody,
    auto_unlock: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    env_var: Option<String>,
    warnings: Vec<String>,
}

impl Agent {
    pub async fn create(&self, new: NewIdentity) -> Result<Opened> {
        let _changing = self.changing.lock().await;
        self.ensure_none_held_is_frozen()?;
        if let Some(pin) = &self.pin {
            return Err(pinned_to(pin));
        }
        self.ensure_no_freeze_is_escaped()?;
        if self.home.owner()?.is_some() {
            let message = "This home has an owner key, so only the owner can add an identity.";
            let hint = "Ask the owner to run `sovr init`.";
            return Err(Error::new(Code::PolicyDenied, message, hint));
        }
        let home = self.home.clone();
        let session = blocking(move || {
            let (dir, keys) = identity::create(&home, new, Origin::Model, |draft| {
                if let Some(text) = WalletSettings::shared(&home)? {
                    files::replace(&draft.file(WALLET_FILE), text.as_bytes())?;
                }
                // Checked on the draft, so that bad settings leave no identity behind.
                Session::check_settings(draft)
            })?;
            Session::open(dir, keys)
        });
        Opened::of(&self.install(session.await?))
    }

    /// A model's request. `selector` may be left out when only one identity can be meant.
    pub async fn unlock(
        &self,
        selector: Option<String>,
        passphrase: Option<Passphrase>,
    ) -> Result<Opened> {
        let _changing = self.changing.lock().await;
        let dir = match (selector.filter(|selector| !selector.trim().is_empty()), self.held()) {
            (None, Some(held)) => held,
            (selector, _) => self.home.find(selector.as_deref())?,
        };
        self.ensure_may_open(&dir)?;
        self.ensure_no_freeze_is_escaped()?;
        let custody = dir.profile()?.custody;
        let current = self.current().filter(|session| session.dir().address() == dir.address());
        let passphrase = match (passphrase, current) {
            (Some(_), _) if custody != Custody::Human => {
                return Err(identity::passphrase_not_wanted(custody));
            }
            (Some(passphrase), _) => {
                self.state().guesses.admit()?;
                let session = open(&dir, Ok(passphrase), "agent").await;
                let session = session.map_err(|error| match error.code {
                    Code::Locked => Error { hint: ASK_THE_OWNER.to_owned(), ..error },
                    _ => error,
                })?;
                self.state().guesses = Default::default();
                session.gate.commit_async(|commit| note_exposure(commit.dir())).await?;
                return Opened::of(&self.install(session));
            }
            (None, Some(session)) if custody == Custody::Human => return Opened::of(&session),
            (None, _) => from_custody(&dir, custody).await,
        };
        Opened::of(&self.install(open(&dir, passphrase, "agent").await?))
    }

    /// The owner's `sovr unlock`. A server that holds another identity keeps it.
    pub(crate) async fn unlock_for_owner(
        self: Arc<Self>,
        address: Address,
        passphrase: Passphrase,
    ) -> Result<bool> {
        let _changing = self.changing.lock().await;
        if self.held().is_some_and(|held| *held.address() != address) {
            return Ok(false);
        }
        let dir = self.home.find(Some(address.as_str()))?;
        self.ensure_may_open(&dir)?;
        if self.current().is_none() {
            self.install(open(&dir, Ok(passphrase), "owner").await?);
        }
        Ok(true)
    }

    pub(super) async fn self_unlock(&self) {
        if let Err(error) = self.try_self_unlock().await {
            tracing::warn!("Self-unlock failed. {error}");
            // A freeze is read afresh at each call, and may have been lifted by then.
            self.state().self_unlock_failure = (error.code != Code::Frozen).then_some(error);
        }
    }

    /// Takes the oldest self-unlocking identity whose custody yields a passphrase. A damaged one
    /// ends the search: moving on would hand its agent another wallet.
    async fn try_self_unlock(&self) -> Result<()> {
        self.ensure_no_freeze_is_escaped()?;
        let all = self.pin.clone().map_or_else(|| self.home.identities(), |pin| Ok(vec![pin]))?;
        let mut candidates = Vec::new();
        for dir in all {
            let profile = dir.profile()?;
            candidates.extend(profile.auto_unlock.then_some((profile, dir)));
        }
        candidates.sort_by_key(|(profile, _)| profile.created_at);

        let mut outcome = Ok(());
        for (profile, dir) in candidates {
            Freeze::ensure_none(&dir).inspect_err(|_| self.state().hold(&dir))?;
            match open(&dir, from_custody(&dir, profile.custody).await, "self").await {
                Ok(session) => {
                    self.install(session);
                    return Ok(());
                }
                Err(error) if error.code == Code::Corrupt => {
                    self.state().hold(&dir);
                    return Err(error);
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    fn ensure_may_open(&self, dir: &IdentityDir) -> Result<()> {
        self.ensure_none_held_is_frozen()?;
        match &self.pin {
            Some(pin) if pin.address() != dir.address() => Err(pinned_to(pin)),
            _ => Freeze::ensure_none(dir),
        }
    }

    /// A restart must not end a freeze. A server that has held no identity yet may have held any of
    /// them before, so a freeze of any one stops it.
    pub(super) fn ensure_no_freeze_is_escaped(&self) -> Result<()> {
        if self.held().is_some() {
            return Ok(());
        }
        let all = self.home.identities()?;
        all.iter().try_for_each(|dir| Freeze::ensure_none(dir)).map_err(|mut frozen| {
            frozen.hint += " A server for another identity needs --identity.";
            frozen
        })
    }

    fn ensure_none_held_is_frozen(&self) -> Result<()> {
        self.enforce_freeze()?;
        self.state().held.iter().try_for_each(|dir| Freeze::ensure_none(dir))
    }
}

impl Opened {
    fn of(session: &Session) -> Result<Self> {
        let (address, profile) = (session.keys.address().clone(), session.dir().profile()?);
        let networks = session.settings.networks();
        let mut warnings = Status::key_warnings(&profile, &networks);
        warnings.extend(sovr_wallet::policy_warnings(&*session.gate.policy()?, &networks));
        Ok(Self {
            unlocked: true,
            messaging_pubkey: session.keys.messaging_pubkey().to_owned(),
            suggested_name: profile.name.clone(),
            name: profile.name,
            custody: profile.custody,
            auto_unlock: profile.auto_unlock,
            env_var: (profile.custody == Custody::Env)
                .then(|| passphrase_var(session.dir().scope())),
            address,
            warnings,
        })
    }
}

/// Opens a session, and logs the attempt either way. `by` says who asked.
async fn open(
    dir: &IdentityDir,
    passphrase: Result<Passphrase>,
    by: &'static str,
) -> Result<Session> {
    let dir = dir.clone();
    blocking(move || {
        let session = passphrase
            .and_then(|passphrase| identity::open(&dir, &passphrase))
            .and_then(|keys| Session::open(dir.clone(), keys));
        let event = match &session {
            Ok(_) => Event::new("identity.unlocked"),
            Err(error) => Event::new("identity.unlock_failed").because(error),
        };
        let logged = Gate::new(dir).commit(|commit| commit.audit(event.with("by", by)));
        session.and_then(|session| logged.map(|()| session))
    })
    .await
}

pub(crate) async fn from_custody(dir: &ScopeDir, custody: Custody) -> Result<Passphrase> {
    let scope = dir.scope().clone();
    let lookup = blocking(move || sovr_keys::passphrase_from(custody, &scope));
    tokio::time::timeout(CUSTODY_LIMIT, lookup).await.map_err(|_| {
        Error::unavailable(
            "The OS keychain did not answer within 30 seconds.",
            "The owner can unlock the keychain; then call sovr_identity_unlock.",
        )
    })?
}

fn note_exposure(dir: &ScopeDir) -> Result<()> {
    dir.write_profile(&Profile { passphrase_seen_by_model: true, ..dir.profile()? })
}

fn pinned_to(pin: &IdentityDir) -> Error {
    Error::new(
        Code::PolicyDenied,
        format!("This server is pinned to {}, and opens no other identity.", pin.address()),
        "Use that identity. Only the owner can change the server's --identity.",
    )
}
