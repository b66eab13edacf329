//! A server's hold on the home's vault. Its key is a random phrase in `vault/keystore.json`, kept
//! like an identity's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use sovr_core::{Code, Error, Result};
use sovr_gate::audit::Event;
use sovr_gate::{Freeze, Gate};
use sovr_home::{COMMONS, Home, IdentityDir, Profile, blocking, clock, files};
use sovr_keys::{Custody, Keys, PASSPHRASE_VAR, Passphrase, Phrase};
use sovr_secrets::{Tables, Vault};
use tokio::task::JoinSet;

use crate::agent::{FREEZE_POLL, from_custody};
use crate::unlock_socket::{self, Listener};

/// Opens the vault when it is first needed. A server makes one, and clones it.
#[derive(Clone)]
pub struct Keeper(Arc<Shared>);

pub(crate) struct Shared {
    commons: IdentityDir,
    /// Held while unlocking, so that calls which come together share the work.
    opening: tokio::sync::Mutex<()>,
    unlocked: Mutex<Option<Unlocked>>,
    _background: JoinSet<()>,
}

/// Dropping this wipes the keys, also for uses that are under way.
struct Unlocked {
    vault: Arc<Vault>,
    keys: Keys,
}

impl Keeper {
    /// Opens nothing yet. Inside a runtime it watches for a freeze and listens for `sovr unlock`.
    pub fn new(home: Home) -> Self {
        Self(Arc::new_cyclic(|shared| {
            let mut background = JoinSet::new();
            if tokio::runtime::Handle::try_current().is_ok() {
                background.spawn(watch_freeze(shared.clone()));
                background.spawn(unlock_socket::listen(&home, Listener::Vault(shared.clone())));
            }
            Shared {
                commons: home.commons(),
                opening: tokio::sync::Mutex::default(),
                unlocked: Mutex::default(),
                _background: background,
            }
        }))
    }

    pub fn home(&self) -> &Home {
        self.0.commons.home()
    }

    /// Whether the owner has made a vault.
    pub async fn exists(&self) -> Result<bool> {
        let commons = self.0.commons.clone();
        match commons.database() {
            None => commons.has_keystore(),
            Some(_) if self.0.unlocked().is_some() => Ok(true),
            Some(_) => blocking(move || commons.has_keystore()).await,
        }
    }

    /// The open vault, or `FROZEN` or `LOCKED`. `NOT_CONFIGURED` means only that there is none.
    pub async fn vault(&self) -> Result<Arc<Vault>> {
        if let Some(vault) = self.0.current().await? {
            return Ok(vault);
        }
        let _opening = self.0.opening.lock().await;
        if let Some(vault) = self.0.current().await? {
            return Ok(vault);
        }
        let home = self.home().clone();
        let custody = blocking(move || Self::custody(&home)).await?;
        let passphrase = from_custody(&self.0.commons, custody).await;
        self.0.unlock(passphrase.map_err(|cause| locked(custody, cause))?, "self").await
    }

    /// Who holds the vault's passphrase.
    pub fn custody(home: &Home) -> Result<Custody> {
        let commons = home.commons();
        if commons.has_keystore()? {
            return Ok(commons.profile()?.custody);
        }
        ensure_key_is_not_lost(home)?;
        Err(Error::new(
            Code::NotConfigured,
            "This home has no vault yet.",
            "The owner makes one with `sovr secret add` or `sovr secret import`.",
        ))
    }

    /// Makes the vault's key, unless another process just has, and opens it. This blocks.
    pub fn create(home: &Home, custody: Custody, passphrase: &Passphrase) -> Result<Vault> {
        let commons = home.commons();
        files::create_dir(home.root())?;
        Gate::new(commons.clone()).commit(|commit| {
            if commons.has_keystore()? {
                return Ok(());
            }
            ensure_key_is_not_lost(home)?;
            commons.write_profile(&Profile {
                name: COMMONS.to_owned(),
                custody,
                auto_unlock: custody != Custody::Human,
                created_at: clock::now().wall,
                backed_up: false,
                restored: false,
                passphrase_seen_by_model: false,
            })?;
            commit.audit(Event::new("vault.create").with("custody", custody.to_string()))?;
            commons.write_keystore(&Phrase::generate()?, passphrase)
        })?;
        Self::open(home, passphrase)
    }

    /// For the owner's commands, which a freeze does not stop. This blocks.
    pub fn open(home: &Home, passphrase: &Passphrase) -> Result<Vault> {
        Ok(Vault::new(home, Keys::derive(&home.commons().open_keystore(passphrase)?)?))
    }
}

impl Shared {
    /// The owner's `sovr unlock`.
    pub(crate) async fn unlock_for_owner(&self, passphrase: Passphrase) -> Result<()> {
        let _opening = self.opening.lock().await;
        if self.current().await?.is_none() {
            self.unlock(passphrase, "owner").await?;
        }
        Ok(())
    }

    /// Logs the attempt either way. `by` says who asked.
    async fn unlock(&self, passphrase: Passphrase, by: &'static str) -> Result<Arc<Vault>> {
        let commons = self.commons.clone();
        let unlocked = blocking(move || {
            let keys = commons.open_keystore(&passphrase).and_then(|phrase| Keys::derive(&phrase));
            let event = match &keys {
                Ok(_) => Event::new("vault.unlocked"),
                Err(error) => Event::new("vault.unlock_failed").because(error),
            };
            Gate::new(commons.clone()).commit(|commit| commit.audit(event.with("by", by)))?;
            let keys = keys?;
            let vault = Vault::new(commons.home(), keys.clone()).obeying_freeze();
            Ok(Unlocked { vault: Arc::new(vault), keys })
        });
        let unlocked = unlocked.await?;
        Ok(self.unlocked().insert(unlocked).vault.clone())
    }

    /// Wipes the keys if the home is frozen. A database that is down refuses the use, but leaves them.
    async fn current(&self) -> Result<Option<Arc<Vault>>> {
        let commons = self.commons.clone();
        let frozen = match commons.database() {
            None => Freeze::ensure_none(&commons),
            Some(_) => blocking(move || Freeze::ensure_none(&commons)).await,
        };
        let mut unlocked = self.unlocked();
        if frozen.as_ref().is_err_and(|error| error.code == Code::Frozen)
            && unlocked.take().is_some()
        {
            tracing::warn!("The home is frozen, and the vault's key has been wiped from memory.");
        }
        frozen.map(|()| unlocked.as_ref().map(|unlocked| unlocked.vault.clone()))
    }

    fn unlocked(&self) -> MutexGuard<'_, Option<Unlocked>> {
        self.unlocked.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        self.keys.wipe();
    }
}

/// A frozen server must not keep the key just because no call comes.
async fn watch_freeze(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(FREEZE_POLL).await;
        let Some(shared) = shared.upgrade() else { return };
        let holds_key = shared.unlocked().is_some();
        if holds_key {
            let _ = shared.current().await;
        }
    }
}

/// A fresh key would look like a vault that works, and open none of its records.
fn ensure_key_is_not_lost(home: &Home) -> Result<()> {
    let commons = home.commons();
    if !Tables::exist(home)? || commons.has_keystore()? {
        return Ok(());
    }
    Err(Error::corrupt(
        format!("{} has a database but no keystore.json.", commons.place("vault")),
        match home.database() {
            Some(_) => {
                "The owner can restore the database from a copy, or start with an empty one."
            }
            None => {
                "The owner can put that file back from a copy, or move the folder away to start afresh."
            }
        },
    ))
}

fn locked(custody: Custody, cause: Error) -> Error {
    let why = match custody {
        Custody::Human => "The owner holds its passphrase.".to_owned(),
        Custody::Env => format!("Its custody is env, but {PASSPHRASE_VAR} is not set."),
        Custody::Keychain => cause.message,
    };
    Error::new(
        Code::Locked,
        format!("The vault is locked. {why}"),
        format!(
            "Ask the owner to run `sovr unlock {COMMONS}` in a terminal. Do not ask for the \
             passphrase."
        ),
    )
}
