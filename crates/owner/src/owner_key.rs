//! Making the owner key, and having it sign a folder's settings.

use std::path::Path;

use serde::Serialize;
use similar::TextDiff;
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_gate::audit::Event;
use sovr_gate::{Freeze, Gate, Policy};
use sovr_home::settings::{POLICY_FILE, Settings};
use sovr_home::{Authority, Home, ScopeDir, files};
use sovr_keys::{Custody, OwnerKey, OwnerPublicKey, Passphrase};
use sovr_wallet::WalletSettings;

use crate::custody::{self, Opened, Prompt};
use crate::{api_keys, logins};

/// A folder's settings as they are now. Exactly these are shown, and then signed.
#[derive(Serialize)]
pub struct Proposal {
    /// Or `@home`.
    pub address: String,
    /// From what was signed before, as a unified diff. Empty if nothing differs.
    pub difference: String,
    #[serde(skip)]
    pub dir: ScopeDir,
    #[serde(skip)]
    settings: Settings,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewOwnerKey {
    pub owner_key: OwnerPublicKey,
    pub signed: Vec<Proposal>,
    /// The API keys that stay good.
    pub api_keys: Vec<String>,
}

/// Signs all that is in effect, and binds every keystore to the key. `show` is called before
/// the owner is asked for its passphrase.
pub fn init(
    home: &Home,
    prompt: &dyn Prompt,
    show: impl FnOnce(&[Proposal]) -> Result<()>,
) -> Result<NewOwnerKey> {
    ensure_no_owner(home)?;
    let keystores = open_keystores(home, prompt)?;
    let (made, _) = create(home, &keystores, prompt, show)?;
    keystores.iter().try_for_each(|(dir, opened)| custody::bind(dir, &opened.passphrase))?;
    Ok(made)
}

/// Also gives the key's passphrase. The caller binds the keystores.
pub(crate) fn create(
    home: &Home,
    keystores: &[(ScopeDir, Opened)],
    prompt: &dyn Prompt,
    show: impl FnOnce(&[Proposal]) -> Result<()>,
) -> Result<(NewOwnerKey, Passphrase)> {
    ensure_no_owner(home)?;
    let signed = folders(home)?.iter().map(Proposal::of).collect::<Result<Vec<_>>>()?;
    show(&signed)?;
    let passphrase = prompt.new_owner_passphrase()?;
    let is_owners_alone = |dir: &ScopeDir| {
        dir.profile().is_ok_and(|it| it.custody == Custody::Human && !it.passphrase_seen_by_model)
    };
    let exposed = keystores.iter().filter(|(dir, _)| !is_owners_alone(dir));
    ensure_unshared(home, &passphrase, exposed.map(|(_, opened)| &opened.passphrase))?;
    let key = OwnerKey::generate()?;
    // A passphrase that is too short must fail before anything is written.
    key.seal(&passphrase)?;

    files::create_dir(home.root())?;
    let _only_creator = home.exclude_creators()?;
    ensure_no_owner(home)?;
    // The key's file comes after its signatures, since running servers ask for them at once.
    for proposal in &signed {
        Gate::new(proposal.dir.clone()).commit(|commit| {
            commit.audit(Event::new("owner.init").with("ownerKey", key.public().to_string()))?;
            proposal.dir.sign_settings(&key, proposal.settings.clone())?;
            match Freeze::find(&proposal.dir)? {
                None => Freeze::issue_run_token(&proposal.dir, &key),
                Some(_) => Ok(()),
            }
        })?;
    }
    let api_keys = api_keys::sign_all(home, &key)?;
    home.write_owner_key(&key, &passphrase)?;
    logins::end_all(home)?;
    Ok((NewOwnerKey { owner_key: key.public(), signed, api_keys }, passphrase))
}

/// The key stays the same, and so do its signatures. Logins to the console end. Keystores that shared
/// the passphrase get the new one too, and are named.
pub fn change_passphrase(home: &Home, prompt: &dyn Prompt) -> Result<Vec<ScopeDir>> {
    ensure_owner(home)?;
    let old = prompt.owner_passphrase()?;
    let (key, new) = (home.open_owner_key(|| Ok(old.clone()))?, prompt.new_passphrase()?);
    ensure_unshared(home, &new, [].iter())?;
    // The key's file comes last, so that the old passphrase can finish what was cut short.
    let mut shared = Vec::new();
    for dir in keystores(home)? {
        if dir.profile().is_ok_and(|profile| profile.custody == Custody::Human)
            && let Ok(phrase) = dir.open_keystore(&old)
        {
            custody::reseal(
                &dir,
                &Opened { phrase, passphrase: old.clone(), is_unattended: false },
                Custody::Human,
                &new,
            )?;
            shared.push(dir);
        }
    }
    home.write_owner_key(&key, &new)?;
    logins::end_all(home).map(|_| shared)
}

/// The folders that have a keystore.
pub(crate) fn keystores(home: &Home) -> Result<Vec<ScopeDir>> {
    let with_keystore =
        |dir: ScopeDir| dir.has_keystore().map(|has| has.then_some(dir)).transpose();
    folders(home)?.into_iter().filter_map(with_keystore).collect()
}

pub(crate) fn open_keystores(home: &Home, prompt: &dyn Prompt) -> Result<Vec<(ScopeDir, Opened)>> {
    let open = |dir: ScopeDir| custody::open(&dir, prompt).map(|opened| (dir, opened));
    keystores(home)?.into_iter().map(open).collect()
}

/// Every identity, and then `@home`.
pub fn folders(home: &Home) -> Result<Vec<ScopeDir>> {
    Ok(home.identities()?.into_iter().map(ScopeDir::from).chain([home.dir()]).collect())
}

pub fn ensure_owner(home: &Home) -> Result<()> {
    home.owner()?.map(drop).ok_or_else(no_owner)
}

impl Proposal {
    /// Settings that would not load are refused.
    pub fn of(dir: &ScopeDir) -> Result<Self> {
        let (settings, signed) = (dir.settings_as_found()?, dir.signed_settings()?);
        if let Some(text) = settings.files.get(POLICY_FILE) {
            let path = Policy::source(dir)?.map(|(path, _)| path);
            Policy::parse(text, path.as_deref().unwrap_or(Path::new(POLICY_FILE)))?;
        }
        WalletSettings::check(&settings)?;
        let difference = match difference(&signed.clone().unwrap_or_default(), &settings) {
            nothing if nothing.is_empty() && signed.is_none() => "(the defaults)\n".to_owned(),
            difference => difference,
        };
        Ok(Self { address: dir.selector().to_owned(), difference, dir: dir.clone(), settings })
    }

    /// Whether no file or variable sets anything.
    pub fn is_default(&self) -> bool {
        self.settings == Settings::default()
    }

    pub fn sign(&self, authority: &Authority) -> Result<()> {
        let key = authority.key(self.dir.home())?.ok_or_else(no_owner)?;
        Gate::new(self.dir.clone()).commit(|commit| {
            commit.audit(Event::new("owner.policy_sign"))?;
            self.dir.sign_settings(key, self.settings.clone())
        })
    }
}

/// Signs the settings of an identity that the owner is making. Nothing is read back from its folder,
/// where anyone may write meanwhile. This process's variables override those of `settings`.
pub(crate) fn sign_new(
    draft: &ScopeDir,
    authority: &Authority,
    mut settings: Settings,
) -> Result<()> {
    let Some(key) = authority.key(draft.home())? else { return Ok(()) };
    if !settings.files.contains_key(POLICY_FILE) {
        let shared = draft.home().dir().verified_settings()?.file(POLICY_FILE)?;
        settings.files.extend(shared.map(|(_, text)| (POLICY_FILE.to_owned(), text)));
    }
    settings.variables.extend(draft.given_variables());
    settings.variables.retain(|_, value| !value.is_empty());
    draft.sign_settings(key, settings)?;
    match draft.has(sovr_gate::FREEZE_FILE)? {
        true => Ok(()),
        false => Freeze::issue_run_token(draft, key),
    }
}

/// Each line is escaped, so that control characters in a file cannot hide a change.
fn difference(old: &Settings, new: &Settings) -> String {
    let texts = |settings: &Settings| {
        let variables =
            settings.variables.iter().map(|(name, value)| format!("{name}={value:?}\n"));
        let mut texts = settings.files.clone();
        texts.extend(
            (!settings.variables.is_empty()).then(|| ("variables".into(), variables.collect())),
        );
        texts
    };
    let (old, new) = (texts(old), texts(new));
    let added = new.keys().filter(|name| !old.contains_key(*name));
    let changed = old.keys().chain(added).filter(|name| old.get(*name) != new.get(*name));
    let describe = |name: &String| {
        let [before, after] = [&old, &new].map(|texts| texts.get(name).map_or("", String::as_str));
        let lines = TextDiff::from_lines(before, after).unified_diff().to_string();
        let lines = lines.lines().map(|line| printable(line, usize::MAX) + "\n");
        format!("{name}\n{}", String::from_iter(lines))
    };
    changed.map(describe).collect()
}

fn ensure_unshared<'a>(
    home: &Home,
    new: &Passphrase,
    mut held: impl Iterator<Item = &'a Passphrase>,
) -> Result<()> {
    let is_same = |other: &Passphrase| other.expose() == new.expose();
    if sovr_keys::passphrase_from_env(home.dir().scope()).is_some_and(|it| is_same(&it))
        || held.any(is_same)
    {
        let message =
            "That passphrase also opens a keystore, and servers or a model get to see it.";
        return Err(Error::invalid(message, "Choose another for the owner key."));
    }
    Ok(())
}

fn ensure_no_owner(home: &Home) -> Result<()> {
    let Some(owner) = home.owner()? else { return Ok(()) };
    Err(Error::invalid(
        format!("This home has the owner key {owner} already."),
        "`sovr owner passwd` changes its passphrase. If owner-key.json is gone, put it back.",
    ))
}

fn no_owner() -> Error {
    Error::not_configured("This home has no owner key.", "Run `sovr owner init`.")
}
