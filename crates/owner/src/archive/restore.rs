//! Bringing an identity back from its archive.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use sovr_agent::identity::Origin;
use sovr_core::{Code, Error, Result};
use sovr_gate::Gate;
use sovr_gate::audit::Event;
use sovr_home::settings::POLICY_FILE;
use sovr_home::{Home, IdentityDir, Profile, files};
use sovr_keys::{Custody, Keys, Passphrase, Phrase, Zeroizing};
use sovr_messaging::Mailbox;

use super::{MANIFEST, Manifest, RECORDS, VAULT, VERSION, is_store};
use crate::custody::Prompt;
use crate::identity::{self, Identity, Setup};

/// 1 GiB, so that damage cannot exhaust memory.
const MAX_WORK_FACTOR: u8 = 20;
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// The whole archive is read and checked before the identity appears. It never replaces one,
/// since an older ledger would give back what has been spent since.
pub fn restore(home: &Home, from: &Path, setup: Setup, prompt: &dyn Prompt) -> Result<Identity> {
    let file = File::open(from).map_err(files::failed("read", from))?;
    let decryptor =
        age::Decryptor::new_buffered(BufReader::new(file)).map_err(|_| damaged(from))?;
    let passphrase = prompt.archive_passphrase(false, false)?;
    let mut identity = age::scrypt::Identity::new(passphrase.expose().into());
    identity.set_max_work_factor(MAX_WORK_FACTOR);
    let plain = decryptor.decrypt([&identity as _].into_iter()).map_err(|_| {
        Error::new(
            Code::Locked,
            format!("The passphrase is wrong for {}, or it is damaged.", from.display()),
            "Nothing was changed. Give the archive's own in SOVR_BACKUP_PASSPHRASE.",
        )
    })?;
    let scratch = files::private_temp_dir(&std::env::temp_dir())?;
    let (manifest, members) = unpack(plain, scratch.path(), from)?;
    let Manifest { words, profile, mut settings, had_owner_key, .. } = manifest;
    // Without a policy, nothing was allowed. The starter policy would allow more.
    settings.files.entry(POLICY_FILE.to_owned()).or_default();

    let phrase = Phrase::parse(&words.identity)?;
    let keys = Keys::derive(&phrase)?;
    if home.identity(keys.address()).path().exists() {
        return Err(Error::invalid(
            format!("This home has {} already, so nothing was changed.", keys.address()),
            "Restore into another --home, or move that identity's folder away first.",
        ));
    }
    let vault = words.vault.as_deref().map(|words| Phrase::parse(words)).transpose()?;
    // An identity in human custody stays so, unless the owner chooses another.
    let custody = setup.custody.or((profile.custody == Custody::Human).then_some(Custody::Human));
    let setup = Setup { name: setup.name.or(Some(profile.name)), custody, sandbox: false, ..setup };
    let variables = Vec::from_iter(settings.variables.keys().cloned());
    let fill = |draft: &IdentityDir| {
        files::remove(&draft.file("audit.mark"))?;
        for name in members.iter().filter(|name| *name != VAULT) {
            files::copy(&scratch.path().join(name), &draft.file(name))?;
        }
        let gate = Gate::new(draft.clone());
        gate.commit(|commit| {
            commit.ledger()?;
            commit.audit(Event::new("identity.restored").with("by", "owner").with("archive", true))
        })?;
        Mailbox::new(gate, keys.clone(), sovr_agent::check_message).renew_ratchets()
    };
    let (mut identity, passphrase) =
        identity::make(home, setup, Origin::Words(phrase), settings, prompt, fill)?;

    if had_owner_key && home.owner()?.is_none() {
        let warning = "It was under an owner key, and this home has none. Run `sovr owner init`.";
        identity.warnings.push(warning.to_owned());
    }
    if home.owner()?.is_none() && !variables.is_empty() {
        let names = variables.join(", ");
        let warning = format!("Its servers had these variables, which you set again: {names}.");
        identity.warnings.push(warning);
    }
    if let Some(vault) = vault {
        let database = members.iter().any(|name| name == VAULT).then(|| scratch.path().join(VAULT));
        let restored = restore_vault(home, &identity, &vault, database.as_deref(), passphrase);
        identity
            .warnings
            .extend(restored.err().map(|error| format!("The vault was not restored. {error}")));
    }
    Ok(identity)
}

/// The vault gets the same custody as the identity.
fn restore_vault(
    home: &Home,
    identity: &Identity,
    words: &Phrase,
    database: Option<&Path>,
    typed: Option<Passphrase>,
) -> Result<()> {
    let home_dir = home.dir();
    let passphrase =
        sovr_agent::identity::sealing_passphrase(identity.custody, home_dir.scope(), typed)?;
    let profile = Profile { name: home_dir.label(), ..home.identity(&identity.address).profile()? };
    Gate::new(home_dir.clone()).commit(|commit| {
        if home.database().is_some() || home_dir.has_keystore()? || home_dir.has(VAULT)? {
            return Err(Error::invalid("This home has its own.", "Restore into another --home."));
        }
        commit.audit(Event::new("vault.restored"))?;
        home_dir.write_profile(&profile)?;
        home_dir.write_keystore(words, &passphrase)?;
        database.map_or(Ok(()), |copy| files::copy(copy, &home_dir.file(VAULT)))
    })
}

/// Only known names are taken, so that no archive writes anywhere else.
fn unpack(plain: impl Read, scratch: &Path, from: &Path) -> Result<(Manifest, Vec<String>)> {
    let (mut archive, broken) = (tar::Archive::new(plain), |_: io::Error| damaged(from));
    let (mut manifest, mut members) = (None, Vec::new());
    for entry in archive.entries().map_err(broken)? {
        let mut entry = entry.map_err(broken)?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if name == MANIFEST {
            let mut text = Zeroizing::new(Vec::with_capacity(64 << 10));
            entry.take(MAX_MANIFEST_BYTES).read_to_end(&mut text).map_err(broken)?;
            manifest = Some(read_manifest(&text, from)?);
        } else if RECORDS.contains(&name.as_str()) || is_store(&name) || name == VAULT {
            let path = scratch.join(&name);
            path.parent().into_iter().try_for_each(files::create_dir)?;
            let mut copy = File::create(&path).map_err(files::failed("write", &path))?;
            io::copy(&mut entry, &mut copy).map_err(|cause| match cause.kind() {
                io::ErrorKind::StorageFull => files::failed("write", &path)(cause),
                _ => damaged(from),
            })?;
            members.push(name);
        } else {
            return Err(damaged(from));
        }
    }
    // age detects a truncated file only when its last chunk is read.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(broken)?;
    let has_ledger = members.iter().any(|name| name == sovr_gate::ledger::LEDGER_FILE);
    Ok((manifest.filter(|_| has_ledger).ok_or_else(|| damaged(from))?, members))
}

fn read_manifest(text: &[u8], from: &Path) -> Result<Manifest> {
    #[derive(serde::Deserialize)]
    struct Version {
        v: u64,
    }
    let Version { v } = serde_json::from_slice(text).map_err(|_| damaged(from))?;
    if v > VERSION {
        return Err(Error::newer_format(from.display(), v, VERSION));
    }
    serde_json::from_slice(text).map_err(|_| damaged(from))
}

fn damaged(from: &Path) -> Error {
    Error::corrupt(
        format!("{} is damaged, or is not from `sovr backup --out`.", from.display()),
        "Nothing was changed. Try another copy, or restore from the recovery words.",
    )
}
