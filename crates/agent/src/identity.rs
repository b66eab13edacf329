//! Making an identity on disk, and opening its keys.

use sovr_core::text::{printable, quoted};
use sovr_core::{Error, Result, Scope};
use sovr_gate::SpendingKeys;
use sovr_gate::audit::{AuditSink, Event, JsonlAuditSink};
use sovr_gate::ledger::Ledger;
use sovr_home::{Home, IdentityDir, Profile, clock};
use sovr_keys::{Custody, Keys, Passphrase, Phrase, keychain};

const MAX_NAME_CHARS: usize = 64;

pub struct NewIdentity {
    pub name: Option<String>,
    pub custody: Custody,
    pub auto_unlock: bool,
    /// Needed for human custody, and refused for the others.
    pub passphrase: Option<Passphrase>,
}

pub enum Origin {
    /// `sovr init`.
    Owner,
    /// A tool call, so a model has seen any passphrase.
    Model,
    /// `sovr restore`, with the owner's words.
    Words(Phrase),
}

/// Makes a whole identity or none, and returns once its keys have been read back through its
/// custody. `extra_files` adds to the folder before it appears. This blocks for about a second.
pub fn create(
    home: &Home,
    new: NewIdentity,
    origin: Origin,
    extra_files: impl FnOnce(&IdentityDir) -> Result<()>,
) -> Result<(IdentityDir, SpendingKeys)> {
    let NewIdentity { name, custody, auto_unlock, passphrase } = new;
    if auto_unlock && custody == Custody::Human {
        return Err(Error::invalid(
            "An identity in human custody cannot unlock itself.",
            "Leave out autoUnlock, or use keychain or env custody.",
        ));
    }
    let (restored, by_model) =
        (matches!(origin, Origin::Words(_)), matches!(origin, Origin::Model));
    let phrase = match origin {
        Origin::Words(phrase) => phrase,
        Origin::Owner | Origin::Model => Phrase::generate()?,
    };
    let address = Keys::derive(&phrase)?.address().clone();
    let suggested = || format!("agent-{}", &address.as_str()[address.as_str().len() - 6..]);
    let name = name.map_or_else(|| Ok(suggested()), |name| checked_name(&name))?;

    let mut keys = None;
    let dir = home.create_identity(&address, |draft| {
        if let Some(other) = home.identities()?.iter().find(|other| other.answers_to(&name)) {
            let message = format!("The name {} belongs to {}.", quoted(&name), other.address());
            return Err(Error::invalid(message, "Use that identity, or choose another name."));
        }
        let passphrase =
            sealing_passphrase(custody, &Scope::Identity(address.clone()), passphrase)?;
        let now = clock::now();
        draft.write_keystore(&phrase, &passphrase)?;
        draft.write_profile(&Profile {
            name,
            custody,
            auto_unlock,
            created_at: now.wall,
            backed_up: restored,
            restored,
            passphrase_seen_by_model: by_model && custody == Custody::Human,
        })?;
        Ledger::create(draft, now)?;
        let event = Event::new(if restored { "identity.restored" } else { "identity.created" })
            .with("custody", custody.to_string())
            .with("by", if by_model { "agent" } else { "owner" });
        JsonlAuditSink::new(draft).append(now.wall, &event)?;
        keys = Some(keys_of(draft, &draft.open_keystore(&passphrase)?)?);
        extra_files(draft)
    })?;
    Ok((dir, keys.ok_or_else(|| Error::internal("a new identity has no keys"))?))
}

/// The passphrase under which this custody seals a keystore. Keychain custody makes one.
pub fn sealing_passphrase(
    custody: Custody,
    scope: &Scope,
    given: Option<Passphrase>,
) -> Result<Passphrase> {
    match (custody, given) {
        (Custody::Human, Some(passphrase)) => Ok(passphrase),
        (Custody::Human, None) => Err(Error::invalid(
            "Human custody needs a passphrase, which should not pass through a model.",
            "Ask the owner to run `sovr init` in a terminal, or use keychain or env custody.",
        )),
        (_, Some(_)) => Err(passphrase_not_wanted(custody)),
        (Custody::Env, None) => sovr_keys::passphrase_from(custody, scope),
        (Custody::Keychain, None) => keychain::provision(scope),
    }
}

/// Fails if the words from this folder's keystore are another identity's.
pub(crate) fn keys_of(dir: &IdentityDir, phrase: &Phrase) -> Result<SpendingKeys> {
    let spending = SpendingKeys::derive(phrase)?;
    let keys = spending.keys();
    if keys.address() != dir.address() {
        return Err(Error::corrupt(
            format!("The keystore of {} holds the keys of {}.", dir.address(), keys.address()),
            "The owner can run `sovr restore` with the recovery words.",
        ));
    }
    Ok(spending)
}

pub(crate) fn passphrase_not_wanted(custody: Custody) -> Error {
    Error::invalid(
        format!("A passphrase is refused with {custody} custody, which supplies its own."),
        "Leave the passphrase out.",
    )
}

fn checked_name(name: &str) -> Result<String> {
    let name = name.trim();
    let plain = printable(name, MAX_NAME_CHARS) == name;
    if name.is_empty()
        || !plain
        || name.starts_with(['-', '@'])
        || name.to_lowercase().starts_with("secret1")
    {
        return Err(Error::invalid(
            format!("{} cannot be an identity's name.", quoted(name)),
            format!(
                "Use 1 to {MAX_NAME_CHARS} printable characters that do not begin with \"-\", \
                 \"@\" or \"secret1\"."
            ),
        ));
    }
    Ok(name.to_owned())
}
