//! Making and restoring an identity.

use std::path::PathBuf;

use serde::Serialize;
use sovr_agent::Status;
use sovr_agent::identity::{NewIdentity, Origin, create, sealing_passphrase};
use sovr_core::{Address, Error, Result, Scope};
use sovr_gate::audit::Event;
use sovr_gate::policy::POLICY_FILE;
use sovr_gate::{Freeze, Gate, Policy};
use sovr_home::settings::{Settings, WALLET_FILE};
use sovr_home::{Home, IdentityDir, Profile, files};
use sovr_keys::{Custody, Keys, PASSPHRASE_VAR, Passphrase, Phrase, keychain, passphrase_from_env};
use sovr_wallet::{BTC, WalletSettings, Wallets, policy_warnings};

use crate::custody::{self, Prompt};
use crate::owner_key;

pub const SANDBOX: &str = "sandbox";
const STARTER_POLICY: &str = include_str!("starter-policy.yaml");

/// What the owner may choose for a new identity.
pub struct Setup {
    pub name: Option<String>,
    pub custody: Option<Custody>,
    pub sandbox: bool,
    /// Whether human custody takes the owner key's passphrase, and not one of its own.
    pub shares_passphrase: bool,
}

/// An identity as `init` and `restore` leave it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub address: Address,
    pub name: String,
    pub custody: Custody,
    pub btc_address: String,
    pub btc_network: String,
    /// The policy file that applies.
    pub policy: Option<PathBuf>,
    pub frozen: bool,
    pub warnings: Vec<String>,
}

/// Makes an identity that unlocks itself, unless its custody is human.
pub fn init(home: &Home, setup: Setup, prompt: &dyn Prompt) -> Result<Identity> {
    Ok(make(home, setup, Origin::Owner, Settings::default(), prompt, |_| Ok(()))?.0)
}

/// Brings an identity back from its words. In a folder that still exists, only the keystore and
/// the profile are written, so that restoring neither ends a freeze nor gives back the day's caps.
pub fn restore(home: &Home, phrase: Phrase, setup: Setup, prompt: &dyn Prompt) -> Result<Identity> {
    let keys = Keys::derive(&phrase)?;
    let dir = home.identity(keys.address());
    if !dir.path().exists() {
        let (origin, settings) = (Origin::Words(phrase), Settings::default());
        let (mut identity, _) = make(home, setup, origin, settings, prompt, |_| Ok(()))?;
        identity.warnings.push(format!(
            "The words do not say which networks they were used on. Bitcoin is now on {}; for \
             coins on another, set btc.network in {}.",
            identity.btc_network,
            dir.file(WALLET_FILE).display()
        ));
        return Ok(identity);
    }
    prompt.authority(home)?;
    let custody = setup.custody.or(readable_profile(&dir)?.map(|profile| profile.custody));
    let custody = custody.unwrap_or_else(default_custody);
    let passphrase = sealing_passphrase(custody, dir.scope(), setup.typed(home, custody, prompt)?)
        .map_err(with_alternatives)?;

    Gate::new(dir.clone()).commit(|commit| {
        let before = readable_profile(&dir)?.unwrap_or_else(|| Profile {
            name: dir.address().to_string(),
            custody,
            auto_unlock: custody != Custody::Human,
            created_at: commit.now().wall,
            backed_up: true,
            restored: true,
            passphrase_seen_by_model: false,
        });
        let mut profile = custody::in_custody(before, custody);
        (profile.backed_up, profile.restored) = (true, true);
        if profile.passphrase_seen_by_model {
            profile.passphrase_seen_by_model = dir.open_keystore(&passphrase).is_ok();
        }
        let event = Event::new("identity.restored").with("custody", custody.to_string());
        commit.audit(event.with("by", "owner"))?;
        sovr_wallet::note_restore(&dir, commit.now().wall)?;
        dir.write_keystore(&phrase, &passphrase)?;
        dir.write_profile(&profile)
    })?;
    let mut identity = Identity::read(&dir, &keys)?;
    if setup.sandbox && identity.btc_network != SANDBOX
        || setup.name.is_some_and(|name| name != identity.name)
    {
        identity.warnings.push(format!(
            "{} exists, so --name and --sandbox were not applied. They are set in its \
             identity.json and sovr-wallet.json.",
            dir.path().display()
        ));
    }
    Ok(identity)
}

/// Where an identity receives play coins.
pub fn sandbox_address(dir: &IdentityDir, prompt: &dyn Prompt) -> Result<String> {
    let settings = WalletSettings::load(dir)?;
    if !settings.is_sandbox() {
        return Err(Error::invalid(
            format!("{} is not on the sandbox chain, the only one with a faucet.", dir.label()),
            "Make a play identity with `sovr init --sandbox`, or set SOVR_BTC_NETWORK=sandbox.",
        ));
    }
    let keys = Keys::derive(&custody::open(dir, prompt)?.phrase)?;
    Wallets::open(dir, &keys, &settings)?.get(BTC, None)?.address()
}

impl Setup {
    /// The passphrase that the owner gives, for the one custody that has no other source.
    fn typed(
        &self,
        home: &Home,
        custody: Custody,
        prompt: &dyn Prompt,
    ) -> Result<Option<Passphrase>> {
        match custody {
            Custody::Human if self.shares_passphrase => {
                prompt.checked_owner_passphrase(home).map(Some)
            }
            Custody::Human => prompt.new_passphrase().map(Some),
            Custody::Env => {
                custody::ensure_not_owners(home, passphrase_from_env(&Scope::Home).as_ref())
                    .map(|()| None)
            }
            Custody::Keychain => Ok(None),
        }
    }
}

impl Identity {
    fn read(dir: &IdentityDir, keys: &Keys) -> Result<Self> {
        let (profile, settings) = (dir.profile()?, WalletSettings::load(dir)?);
        let btc = Wallets::open(dir, keys, &settings)?.get(BTC, None)?;
        let networks = settings.networks();
        let policy_warnings = Policy::load(dir).map_or_else(
            |error| vec![error.to_string()],
            |policy| policy_warnings(&policy, &networks),
        );
        let key_warnings = Status::key_warnings(&profile, &networks);
        Ok(Self {
            address: dir.address().clone(),
            name: profile.name,
            custody: profile.custody,
            btc_address: btc.address()?,
            btc_network: btc.network().name.clone(),
            policy: Policy::source(dir).ok().flatten().map(|(path, _)| path),
            frozen: Freeze::read(dir).is_some(),
            warnings: [key_warnings, settings.warnings(), policy_warnings].concat(),
        })
    }
}

/// `fill` adds to the folder first. Also gives the passphrase, if the owner typed one.
pub(crate) fn make(
    home: &Home,
    setup: Setup,
    origin: Origin,
    mut settings: Settings,
    prompt: &dyn Prompt,
    fill: impl FnOnce(&IdentityDir) -> Result<()>,
) -> Result<(Identity, Option<Passphrase>)> {
    let authority = prompt.authority(home)?;
    // An archive brings its own settings, and with them its network.
    let is_blank = settings.files.is_empty();
    let custody = setup.custody.unwrap_or_else(default_custody);
    let (auto_unlock, passphrase) =
        (custody != Custody::Human, setup.typed(home, custody, prompt)?);
    let new =
        NewIdentity { name: setup.name, custody, auto_unlock, passphrase: passphrase.clone() };
    let made = create(home, new, origin, |draft| {
        fill(draft)?;
        if Policy::source(draft)?.is_none() {
            settings.files.entry(POLICY_FILE.into()).or_insert(STARTER_POLICY.into());
        }
        if setup.sandbox {
            settings.files.insert(WALLET_FILE.into(), WalletSettings::SANDBOX.into());
        } else if is_blank && let Some(text) = WalletSettings::starter(draft)? {
            settings.files.insert(WALLET_FILE.into(), text);
        }
        for name in [POLICY_FILE, WALLET_FILE] {
            let text = settings.files.get(name);
            text.map_or(Ok(()), |text| files::replace(&draft.file(name), text.as_bytes()))?;
        }
        owner_key::sign_new(draft, &authority, settings)?;
        // A mistyped variable must fail here, before the identity exists.
        WalletSettings::load(draft).map(drop)
    });
    let (dir, keys) = made.map_err(with_alternatives)?;
    let mut identity = Identity::read(&dir, keys.keys())?;
    if setup.sandbox && identity.btc_network != SANDBOX {
        let network = &identity.btc_network;
        identity.warnings.push(format!("SOVR_BTC_NETWORK overrides --sandbox with {network}."));
    }
    Ok((identity, passphrase))
}

fn default_custody() -> Custody {
    if custody::passphrase_is_set() { Custody::Env } else { Custody::Keychain }
}

/// Suggests other kinds of custody, since servers and containers often have no keychain.
fn with_alternatives(error: Error) -> Error {
    if !error.is(keychain::Failed) {
        return error;
    }
    let hint = format!(
        "Unlock the keychain and try again. Without one, add `--custody human` to type a \
         passphrase, or set {PASSPHRASE_VAR} and use `--custody env`."
    );
    Error { hint, ..error }
}

fn readable_profile(dir: &IdentityDir) -> Result<Option<Profile>> {
    match dir.profile() {
        Err(error) if error.is_damage() => Ok(None),
        profile => profile.map(Some),
    }
}
