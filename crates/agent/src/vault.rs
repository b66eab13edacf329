//! Unlocking the home's vault, and locking it again on a freeze. Its key is a random phrase in
//! `vault/keystore.json`, under the same kinds of custody as an identity's.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use sovr_core::{Address, Code, Error, HOME_NAME, Result};
use sovr_gate::audit::Event;
use sovr_gate::{Freeze, Gate};
use sovr_home::{Home, Profile, ScopeDir, blocking, clock, files};
use sovr_keys::{Custody, Keys, PASSPHRASE_VAR, Passphrase, Phrase};
use sovr_secrets::{Tables, Vault, VaultAdmin};
use tokio::task::JoinSet;

use crate::agent::{FREEZE_POLL, Unlocking, from_custody};
use crate::unlock_socket::{VAULT_SUFFIX, listen};

/// Opens the vault when it is first needed. A process makes one, and clones it. It goes to the
/// operator's routes, and only inside a [`crate::broker::Broker`] to the server.
#[derive(Clone)]
pub struct VaultHandle(Arc<Shared>);

struct Shared {
    home_dir: ScopeDir,
    /// Held while unlocking, so that calls which come together share the work.
    opening: tokio::sync::Mutex<()>,
    unlocked: Mutex<Option<Unlocked>>,
    _background: JoinSet<()>,
}

/// Dropping this wipes the keys, also for uses that are under way.
struct Unlocked {
    vault: VaultAdmin,
    keys: Keys,
}

impl VaultHandle {
    /// Opens nothing yet. Inside a runtime it watches for a freeze and listens for `sovr unlock`.
    pub fn new(home: Home) -> Self {
        Self::start(home, Unlocking::AnyWay)
    }

    pub(crate) fn start(home: Home, unlocking: Unlocking) -> Self {
        Self(Arc::new_cyclic(|shared| {
            let mut background = JoinSet::new();
            if tokio::runtime::Handle::try_current().is_ok() {
                background.spawn(watch_freeze(shared.clone()));
                if unlocking != Unlocking::OwnerOnly {
                    background.spawn(listen(&home, VAULT_SUFFIX, shared.clone(), Shared::obey));
                }
            }
            Shared {
                home_dir: home.dir(),
                opening: tokio::sync::Mutex::default(),
                unlocked: Mutex::default(),
                _background: background,
            }
        }))
    }

    pub fn home(&self) -> &Home {
        self.0.home_dir.home()
    }

    /// Whether the owner has made a vault.
    pub async fn exists(&self) -> Result<bool> {
        let is_open = self.home().database().is_some() && self.0.unlocked().is_some();
        Ok(is_open || self.0.ask(ScopeDir::has_keystore).await?)
    }

    /// Runs `work` on the open vault, off the async threads.
    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Vault) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let vault = self.open().await?.vault();
        blocking(move || work(&vault)).await
    }

    /// The open vault, or `FROZEN` or `LOCKED`. `NOT_CONFIGURED` means only that there is none.
    pub async fn open(&self) -> Result<VaultAdmin> {
        if let Some(vault) = self.0.current().await? {
            return Ok(vault);
        }
        let _opening = self.0.opening.lock().await;
        if let Some(vault) = self.0.current().await? {
            return Ok(vault);
        }
        let home = self.home().clone();
        let custody = blocking(move || Self::custody(&home)).await?;
        let passphrase = from_custody(&self.0.home_dir, custody).await;
        let passphrase = passphrase.map_err(|cause| locked(custody, cause))?;
        self.0.unlock(move |dir| dir.open_keystore(&passphrase), "self").await
    }

    /// With what the owner's command read from the keystore.
    pub async fn unlock_with(&self, phrase: Phrase) -> Result<()> {
        let _opening = self.0.opening.lock().await;
        self.0.unlock(|_| Ok(phrase), "owner").await.map(drop)
    }

    pub(crate) fn lock(&self) {
        *self.0.unlocked() = None;
    }

    /// Who holds the vault's passphrase.
    pub fn custody(home: &Home) -> Result<Custody> {
        let home_dir = home.dir();
        if home_dir.has_keystore()? {
            return Ok(home_dir.profile()?.custody);
        }
        ensure_key_is_not_lost(home)?;
        Err(Error::not_configured(
            "This home has no vault yet.",
            "The owner makes one with `sovr secret add` or `sovr secret import`.",
        ))
    }

    /// Makes the vault's key, unless another process just has, and opens it. This blocks.
    pub fn create(home: &Home, custody: Custody, passphrase: &Passphrase) -> Result<VaultAdmin> {
        let home_dir = home.dir();
        files::create_dir(home.root())?;
        Gate::new(home_dir.clone()).commit(|commit| {
            if home_dir.has_keystore()? {
                return Ok(());
            }
            ensure_key_is_not_lost(home)?;
            home_dir.write_profile(&Profile {
                name: HOME_NAME.to_owned(),
                custody,
                auto_unlock: custody != Custody::Human,
                created_at: clock::now().wall,
                backed_up: false,
                restored: false,
                passphrase_seen_by_model: false,
            })?;
            commit.audit(Event::new("vault.create").with("custody", custody.to_string()))?;
            home_dir.write_keystore(&Phrase::generate()?, passphrase)
        })?;
        Ok(VaultAdmin::new(home, Keys::derive(&home_dir.open_keystore(passphrase)?)?))
    }
}

impl Shared {
    /// The owner's `sovr unlock` or, without a passphrase, `sovr lock`.
    async fn obey(self: Arc<Self>, _: Address, passphrase: Option<Passphrase>) -> Result<bool> {
        let _opening = self.opening.lock().await;
        let Some(passphrase) = passphrase else { return Ok(self.unlocked().take().is_some()) };
        if self.current().await?.is_none() {
            self.unlock(move |dir| dir.open_keystore(&passphrase), "owner").await?;
        }
        Ok(true)
    }

    /// Logs the attempt either way. `by` says who asked.
    async fn unlock(
        &self,
        read: impl FnOnce(&ScopeDir) -> Result<Phrase> + Send + 'static,
        by: &'static str,
    ) -> Result<VaultAdmin> {
        let home_dir = self.home_dir.clone();
        let unlocked = blocking(move || {
            let keys = read(&home_dir).and_then(|phrase| Keys::derive(&phrase));
            let event = match &keys {
                Ok(_) => Event::new("vault.unlocked"),
                Err(error) => Event::new("vault.unlock_failed").because(error),
            };
            Gate::new(home_dir.clone()).commit(|commit| commit.audit(event.with("by", by)))?;
            let keys = keys?;
            let vault = VaultAdmin::obeying_freeze(home_dir.home(), keys.clone());
            Ok(Unlocked { vault, keys })
        });
        let unlocked = unlocked.await?;
        Ok(self.unlocked().insert(unlocked).vault.clone())
    }

    /// Wipes the keys if the home is frozen. A database that is down refuses the use, but leaves them.
    async fn current(&self) -> Result<Option<VaultAdmin>> {
        let frozen = self.ask(Freeze::ensure_none).await;
        let mut unlocked = self.unlocked();
        if frozen.as_ref().is_err_and(|error| error.code == Code::Frozen)
            && unlocked.take().is_some()
        {
            tracing::warn!("The home is frozen, and the vault's key has been wiped from memory.");
        }
        frozen.map(|()| unlocked.as_ref().map(|unlocked| unlocked.vault.clone()))
    }

    /// A look at a file is quick, but one at a database must leave the async threads.
    async fn ask<T: Send + 'static>(&self, question: fn(&ScopeDir) -> Result<T>) -> Result<T> {
        let dir = self.home_dir.clone();
        if dir.database().is_some() {
            blocking(move || question(&dir)).await
        } else {
            question(&dir)
        }
    }

    fn unlocked(&self) -> MutexGuard<'_, Option<Unlocked>> {
        sovr_core::lock(&self.unlocked)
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
    let home_dir = home.dir();
    if !Tables::exist(home)? || home_dir.has_keystore()? {
        return Ok(());
    }
    let message = format!("{} has a database but no keystore.json.", home_dir.place("vault"));
    let hint = match home.database() {
        Some(_) => "The owner can restore the database from a copy, or start with an empty one.",
        None => {
            "The owner can put that file back from a copy, or move the folder away to start afresh."
        }
    };
    Err(Error::corrupt(message, hint))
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
            "Ask the owner to run `sovr unlock {HOME_NAME}` in a terminal. Do not ask for the \
             passphrase."
        ),
    )
}
