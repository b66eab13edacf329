//! Opening the sealed parts of requests and audit entries, for the owner's commands.

use std::collections::HashMap;

use sovr_core::{Error, Result};
use sovr_gate::approval::{ApprovalView, Key, Unsealed};
use sovr_gate::audit::{Entry, SEALED};
use sovr_home::{Authority, Home, ScopeDir};
use sovr_keys::Keys;

use crate::custody::{self, Prompt};

/// Asks for a passphrase only where no custody gives one, and for each at most once. No lock may be
/// held meanwhile.
pub struct Unsealer<'a> {
    home: &'a Home,
    prompt: &'a dyn Prompt,
    /// By folder.
    unattended: HashMap<String, Result<Keys>>,
    asked: HashMap<String, Result<Keys>>,
    authority: Option<Result<Authority>>,
}

impl<'a> Unsealer<'a> {
    pub fn new(home: &'a Home, prompt: &'a dyn Prompt) -> Self {
        Self { home, prompt, unattended: HashMap::new(), asked: HashMap::new(), authority: None }
    }

    pub fn request(&mut self, view: &mut ApprovalView) -> Result<()> {
        let Err(sealed) = view.ensure_whole() else { return Ok(()) };
        self.open(view).map(drop).map_err(|cause| Error {
            message: format!("{} {}", sealed.message, cause.message),
            hint: format!("{} Denying needs no passphrase.", cause.hint),
            ..cause
        })
    }

    /// Entries of this folder's log. Their sealed parts may hold credentials, so the owner key is needed.
    pub fn entries(mut self, dir: &ScopeDir, entries: &mut [Entry]) -> Result<()> {
        for entry in entries.iter_mut().filter(|entry| entry.details.contains_key(SEALED)) {
            let is_vaults = entry.action.starts_with("access.");
            let keys = self.ask(&if is_vaults { self.home.dir() } else { dir.clone() })?;
            if let Err(error) = entry.unseal(&keys) {
                tracing::warn!("Entry {} stays sealed. {}", entry.seq, error.message);
            }
        }
        self.into_authority().map(drop)
    }

    /// Asks for the owner's passphrase only if it has not been asked for yet.
    pub fn into_authority(self) -> Result<Authority> {
        self.authority.unwrap_or_else(|| self.prompt.authority(self.home))
    }

    fn open(&mut self, view: &mut ApprovalView) -> Result<Unsealed> {
        let (home, prompt, dir) = (self.home, self.prompt, view.keystore(self.home));
        let unattended = || Keys::derive(&custody::open_unattended(&dir)?.phrase);
        if let Ok(keys) =
            self.unattended.entry(dir.selector().to_owned()).or_insert_with(unattended)
        {
            return view.unseal(Key::Keystore(keys));
        }
        if view.opens_with_owner_key() {
            let authority = self.authority.get_or_insert_with(|| prompt.authority(home));
            if let Some(key) = authority.as_ref().map_err(Error::clone)?.key(home)? {
                return view.unseal(Key::Owner(key));
            }
        }
        view.unseal(Key::Keystore(&self.ask(&dir)?))
    }

    fn ask(&mut self, dir: &ScopeDir) -> Result<Keys> {
        let open = || Keys::derive(&custody::open(dir, self.prompt)?.phrase);
        self.asked.entry(dir.selector().to_owned()).or_insert_with(open).clone()
    }
}
