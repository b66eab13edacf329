//! The ways in which keys come into a server: creating, unlocking and self-unlock.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use sovr_core::{Address, Code, Error, Result};
use sovr_gate::audit::Event;
use sovr_gate::{Freeze, Gate};
use sovr_home::settings::WALLET_FILE;
use sovr_home::{IdentityDir, Profile, ScopeDir, blocking, files};
use sovr_keys::{Custody, Passphrase, Phrase, passphrase_var};
use sovr_wallet::WalletSettings;

use super::{ASK_THE_OWNER, Agent, Unlocking};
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
        let is_owners = self.unlocking == Unlocking::OwnerOnly;
        let passphrase = match (passphrase, current) {
            (None, Some(session)) if is_owners => return Opened::of(&session),
            _ if is_owners => {
                let message = "Only the owner unlocks this server, and no tool takes a passphrase.";
                return Err(Error::new(Code::Locked, message, ASK_THE_OWNER));
            }
            (Some(_), _) if custody != Custody::Human => {
                return Err(identity::passphrase_not_wanted(custody));
            }
            (Some(passphrase), _) => {
                self.state().guesses.admit()?;
                let session =
                    open(&dir, move |dir| read_for_tool(dir, &passphrase), "agent").await?;
                self.state().guesses = Default::default();
                session.gate.commit_async(|commit| note_exposure(commit.dir())).await?;
                return Opened::of(&self.install(session));
            }
            (None, Some(session)) if custody == Custody::Human => return Opened::of(&session),
            (None, _) => from_custody(&dir, custody).await,
        };
        Opened::of(
            &self.install(open(&dir, move |dir| dir.open_keystore(&passphrase?), "agent").await?),
        )
    }

    /// Unlocks the pinned identity with what the owner's command read from its keystore.
    pub async fn unlock_with(&self, phrase: Phrase) -> Result<()> {
        let _changing = self.changing.lock().await;
        let dir = self.pin.as_ref().ok_or_else(|| Error::internal("no identity is pinned"))?;
        self.ensure_may_open(dir)?;
        self.install(open(dir, |_| Ok(phrase), "owner").await?);
        Ok(())
    }

    /// The owner's `sovr unlock` or, without a passphrase, `sovr lock`. A server that holds another
    /// identity keeps it.
    pub(crate) async fn obey(
        self: Arc<Self>,
        address: Address,
        passphrase: Option<Passphrase>,
    ) -> Result<bool> {
        let Some(passphrase) = passphrase else {
            let has_keys = self.is_unlocked() && self.address() == Some(address);
            return if has_keys { self.lock().await.map(|_| true) } else { Ok(false) };
        };
        let _changing = self.changing.lock().await;
        if self.held().is_some_and(|held| *held.address() != address) {
            return Ok(false);
        }
        let dir = self.home.find(Some(address.as_str()))?;
        self.ensure_may_open(&dir)?;
        if self.current().is_none() {
            self.install(open(&dir, move |dir| dir.open_keystore(&passphrase), "owner").await?);
        }
        Ok(true)
    }

    pub(super) async fn self_unlock(&self) {
        if let Err(error) = self.try_self_unlock().await {
            let error =
                Error { message: format!("Self-unlock failed. {}", error.message), ..error };
            tracing::warn!("{error}");
            // A freeze is read afresh at each call, and may have been lifted by then.
            self.state().failure = (error.code != Code::Frozen).then_some(error);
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
            let passphrase = from_custody(&dir, profile.custody).await;
            match open(&dir, move |dir| dir.open_keystore(&passphrase?), "self").await {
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
    read: impl FnOnce(&IdentityDir) -> Result<Phrase> + Send + 'static,
    by: &'static str,
) -> Result<Session> {
    let dir = dir.clone();
    blocking(move || {
        let session = read(&dir)
            .and_then(|phrase| identity::keys_of(&dir, &phrase))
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

/// The owner's passphrase gets the answer of a wrong one, in the same time, so that a tool can
/// neither use it nor confirm a guess at it.
fn read_for_tool(dir: &IdentityDir, passphrase: &Passphrase) -> Result<Phrase> {
    let read = dir.open_keystore(passphrase);
    if dir.home().is_owner_passphrase(passphrase)?
        || read.as_ref().is_err_and(|it| it.code == Code::Locked)
    {
        let message = "The passphrase is wrong, or it is the owner's, which no tool takes.";
        return Err(Error::new(Code::Locked, message, ASK_THE_OWNER));
    }
    read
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
