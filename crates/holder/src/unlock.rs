//! `sovr unlock` and `sovr lock`.

use serde::Serialize;
use sovr_agent::unlock_socket::{Reply, count_running, tell_running};
use sovr_core::{Code, Error, Result};
use sovr_gate::Freeze;
use sovr_home::{Home, IdentityDir, ScopeDir, block_on, files};
use sovr_owner::custody::{self, Opened, Prompt};

use crate::Program;
use crate::protocol::{Crashed, Held, Lifetime, Request, ask, dial, exchange, held, socket_of};
use crate::start::start;

#[derive(Default, Serialize)]
pub struct Unlocked {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<Held>,
    /// How many holders have the vault.
    #[serde(skip)]
    pub vault_holders: usize,
    /// How many other running servers took the identity, and how many the vault.
    pub unlocked: usize,
    pub vault: usize,
    /// Whether running servers were not sent the passphrase.
    pub withheld: bool,
}

pub struct Unlocker<'a> {
    pub program: &'a Program,
    pub prompt: &'a dyn Prompt,
    /// The owner means running servers, and no holder. Even a typed passphrase then goes to them.
    pub is_for_servers: bool,
}

impl Unlocker<'_> {
    /// Starts a holder for an identity and the vault, and unlocks both in servers that run.
    pub fn identity(&self, dir: &IdentityDir, lifetime: Lifetime) -> Result<Unlocked> {
        let ((identity, vault), mut unlocked) = (open_both(dir, self.prompt)?, Unlocked::default());
        unlocked.unlocked = self.offer(dir, &identity, &mut unlocked.withheld)?;
        if let Some(vault) = &vault {
            unlocked.vault = self.offer(&dir.home().dir(), vault, &mut unlocked.withheld)?;
        }
        if self.is_for_servers {
            return unlocked.if_any_took(
                dir,
                "Start the server first. One that holds another identity keeps it.",
            );
        }
        unlocked.vault_holders = vault.iter().count();
        unlocked.holder = Some(replace(self.program, dir, &identity, vault.as_ref(), lifetime)?);
        Ok(unlocked)
    }

    /// No key goes to a holder that runs, so each is started afresh, for the time that it has left.
    pub fn vault(&self, home: &Home) -> Result<Unlocked> {
        let (vault, mut unlocked) = (open(&home.dir(), self.prompt)?, Unlocked::default());
        unlocked.vault = self.offer(&home.dir(), &vault, &mut unlocked.withheld)?;
        for dir in home.identities()?.into_iter().filter(|_| !self.is_for_servers) {
            if let Some(Held { lifetime, .. }) = block_on(async { Ok(held(&dir).await) })? {
                replace(self.program, &dir, &open(&dir, self.prompt)?, Some(&vault), lifetime)?;
                unlocked.vault_holders += 1;
            }
        }
        unlocked.if_any_took(&home.dir(), "`sovr unlock ID` opens the vault with an identity.")
    }

    /// A shell can pose as a server. It can also damage `owner-key.json`, so a passphrase that does
    /// not open that may be the owner's all the same.
    fn offer(&self, dir: &ScopeDir, opened: &Opened, withheld: &mut bool) -> Result<usize> {
        let (home, passphrase) = (dir.home(), &opened.passphrase);
        if count_running(home, dir.scope())? == 0 {
            return Ok(0);
        }
        let is_guarded = home.owner()?.is_some() && !opened.is_unattended && !self.is_for_servers;
        if is_guarded || home.is_owner_passphrase(passphrase)? {
            *withheld = true;
            return Ok(0);
        }
        let replies = tell_running(home, dir.scope(), Some(passphrase))?;
        for reply in &replies {
            if let Reply::Failed(cause) = reply {
                tracing::warn!("A server stays locked. {cause}");
            }
        }
        Ok(replies.iter().filter(|reply| **reply == Reply::Done).count())
    }
}

impl Unlocked {
    fn if_any_took(self, dir: &ScopeDir, hint: &str) -> Result<Self> {
        if self.unlocked + self.vault + self.vault_holders > 0 {
            return Ok(self);
        }
        let hint = if self.withheld {
            "No socket gets this passphrase. Start `sovr serve` with --unlock."
        } else {
            hint
        };
        let home = dir.home().root().display();
        Err(Error::not_found(format!("Nothing that runs on {home} took {}.", dir.label()), hint))
    }
}

/// Ends the identity's holder, and locks it and the vault in other servers. Says whether any had it.
pub fn lock(dir: &IdentityDir) -> Result<bool> {
    let ended = block_on(ask::<()>(dir, &Request::End));
    let in_servers = lock_servers(dir);
    match ended {
        Ok(ended) => Ok(in_servers? || ended.is_some()),
        Err(error) => {
            // A holder that is only stopped ends when it finds its socket gone.
            files::remove(&socket_of(dir))?;
            let hint =
                "It will end if it ever goes on. To be sure, kill the process `sovr holder`.";
            if error.is(Crashed) { in_servers } else { Err(Error { hint: hint.into(), ..error }) }
        }
    }
}

/// Leaves the identities unlocked.
pub fn lock_vault(home: &Home) -> Result<bool> {
    let mut was_open = tell_running(home, home.dir().scope(), None)?.contains(&Reply::Done);
    for dir in home.identities()? {
        was_open |= match block_on(ask::<()>(&dir, &Request::LockVault)) {
            Err(error) if error.is(Crashed) => false,
            asked => asked?.is_some(),
        };
    }
    Ok(was_open)
}

pub(crate) fn lock_servers(dir: &IdentityDir) -> Result<bool> {
    let home = dir.home();
    let replies = tell_running(home, dir.scope(), None)?;
    let vaults = tell_running(home, home.dir().scope(), None)?;
    for reply in replies.iter().chain(&vaults) {
        if let Reply::Failed(cause) = reply {
            tracing::warn!("A server may still be unlocked. {cause}");
        }
    }
    Ok(replies.contains(&Reply::Done))
}

/// For `sovr run`, which unlocks no other server.
pub(crate) fn start_for_run(
    program: &Program,
    dir: &IdentityDir,
    prompt: &dyn Prompt,
) -> Result<()> {
    let (identity, vault) = open_both(dir, prompt)?;
    replace(program, dir, &identity, vault.as_ref(), Lifetime::WhileRun).map(drop)
}

/// Opens a keystore that is not frozen.
pub fn open(dir: &ScopeDir, prompt: &dyn Prompt) -> Result<Opened> {
    let hint = format!("Run `sovr unfreeze {}` first.", dir.selector());
    Freeze::ensure_none(dir).map_err(|error| {
        if error.code == Code::Frozen { Error { hint, ..error } } else { error }
    })?;
    custody::open(dir, prompt)
}

/// A vault that does not open leaves the identity of use all the same.
fn open_both(dir: &IdentityDir, prompt: &dyn Prompt) -> Result<(Opened, Option<Opened>)> {
    let (identity, home_dir) = (open(dir, prompt)?, dir.home().dir());
    let vault = home_dir
        .has_keystore()
        .and_then(|exists| exists.then(|| open(&home_dir, prompt)).transpose());
    let vault = vault.inspect_err(|error| tracing::warn!("The vault was not unlocked. {error}"));
    Ok((identity, vault.ok().flatten()))
}

/// The earlier holder ends only once the new one serves, so that a failure locks nothing.
fn replace(
    program: &Program,
    dir: &IdentityDir,
    identity: &Opened,
    vault: Option<&Opened>,
    lifetime: Lifetime,
) -> Result<Held> {
    block_on(async {
        let earlier = dial(&socket_of(dir)).ok().flatten();
        let held = start(program, dir, (&identity.phrase, vault.map(|it| &it.phrase)), lifetime)?;
        if let Some(mut earlier) = earlier
            && let Err(error) = exchange::<()>(&mut earlier, &Request::End).await
        {
            tracing::warn!("An earlier holder may still run. {}", error.message);
        }
        Ok(held)
    })
}
