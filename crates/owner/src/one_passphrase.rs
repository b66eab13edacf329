//! A home whose owner key and keystores all open with one passphrase, which only the owner has.

use sovr_agent::VaultHandle;
use sovr_core::Result;
use sovr_home::{Home, ScopeDir, files};
use sovr_keys::Custody;

use crate::custody::{self, Prompt};
use crate::owner_key::{self, Proposal};

/// An empty file, made by `--no-owner-key`.
const DECLINED: &str = "no-owner-key";

/// Remembers that the owner wants no owner key, so that later commands do not ask again.
pub fn decline(home: &Home) -> Result<()> {
    files::create_dir(home.root())?;
    files::touch(&home.root().join(DECLINED))
}

pub fn is_declined(home: &Home) -> Result<bool> {
    Ok(home.root().join(DECLINED).exists() && home.owner()?.is_none())
}

/// Those that a shell could open, since they unlock themselves.
pub fn exposed(home: &Home) -> Result<Vec<ScopeDir>> {
    let mut all = owner_key::keystores(home)?;
    all.retain(|dir| dir.profile().is_ok_and(|profile| profile.custody != Custody::Human));
    Ok(all)
}

/// Makes the owner key if there is none, and seals every keystore under its passphrase. `show` is
/// called with what will be signed. If this is cut short, running it again finishes it.
pub fn adopt(
    home: &Home,
    prompt: &dyn Prompt,
    show: impl FnOnce(&[Proposal]) -> Result<()>,
) -> Result<()> {
    // Asked first, since it opens those that an earlier try has sealed.
    let existing = home.owner()?.map(|_| prompt.checked_owner_passphrase(home)).transpose()?;
    // All are opened before any is sealed, so that one which does not open leaves the home as it was.
    let keystores = owner_key::open_keystores(home, prompt)?;
    let passphrase = match existing {
        None => owner_key::create(home, &keystores, prompt, show)?.1,
        Some(passphrase) => passphrase,
    };
    let reseal =
        |(dir, opened)| custody::reseal(dir, opened, Custody::Human, &passphrase).map(drop);
    keystores.iter().map(|(dir, opened)| (dir, opened)).try_for_each(reseal)
}

/// Makes the vault under the owner's passphrase, unless there is one. A holder that starts after
/// this has the key to every secret that is added later.
pub fn ensure_vault(home: &Home, prompt: &dyn Prompt) -> Result<()> {
    if home.dir().has_keystore()? {
        return Ok(());
    }
    VaultHandle::create(home, Custody::Human, &prompt.checked_owner_passphrase(home)?).map(drop)
}
