//! One file that holds a whole identity: a tar archive under an age passphrase.

mod restore;

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sovr_core::{Error, Result};
use sovr_gate::audit::Event;
use sovr_gate::{FREEZE_FILE, Freeze, Gate};
use sovr_home::settings::Settings;
use sovr_home::{IdentityDir, Profile, files, hooks, store};
use sovr_keys::{Passphrase, Zeroizing};

pub use self::restore::restore;
use crate::Authority;
use crate::custody::{self, Prompt};

const VERSION: u64 = 1;
const MANIFEST: &str = "manifest.json";
const VAULT: &str = "vault/vault.db";
const RECORDS: [&str; 8] = [
    "spend-ledger.jsonl",
    "spend-ledger.mark",
    "audit.jsonl",
    "audit.mark",
    sovr_gate::audit::CHECKPOINT_FILE,
    "paid-names.json",
    "denials.json",
    FREEZE_FILE,
];
/// It is rebuilt from the ledger.
const DERIVED: &str = "store/ledger-index.db";
/// 256 MiB, which is age's own default.
const WORK_FACTOR: u8 = 18;
const MIN_PASSPHRASE_CHARS: usize = 8;

/// The archive's first entry.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    v: u64,
    words: Words,
    profile: Profile,
    settings: Settings,
    had_owner_key: bool,
}

/// Wiped on drop.
#[derive(Serialize, Deserialize)]
struct Words {
    identity: Zeroizing<String>,
    vault: Option<Zeroizing<String>>,
}

/// Writes a new file, whole or not at all.
pub fn back_up(dir: &IdentityDir, out: &Path, with_vault: bool, prompt: &dyn Prompt) -> Result<()> {
    let home = dir.home();
    if out.symlink_metadata().is_ok() {
        return Err(Error::invalid(
            format!("{} exists.", out.display()),
            "Give a new file's name.",
        ));
    }
    if with_vault && home.database().is_some() {
        let hint = "Leave out --vault, and back up the database.";
        return Err(Error::invalid("This home's vault is in PostgreSQL.", hint));
    }
    let words_of = |dir: &IdentityDir| custody::open(dir, prompt).map(|it| it.phrase.expose());
    let vault = with_vault.then(|| words_of(&home.commons())).transpose()?;
    let words = Words { identity: words_of(dir)?, vault };
    Authority::require(home, prompt)?;
    let had_owner_key = home.owner()?.is_some();
    let passphrase = prompt.archive_passphrase(true, had_owner_key)?;
    if passphrase.expose().chars().count() < MIN_PASSPHRASE_CHARS {
        let message = format!("The passphrase is shorter than {MIN_PASSPHRASE_CHARS} characters.");
        return Err(Error::invalid(message, "Choose a longer one; several random words are good."));
    }
    let folder = out.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::NamedTempFile::new_in(folder).map_err(files::failed("write", out))?;

    // An edit that the owner has not signed must not come back signed.
    let as_found = || dir.ensure_signed().and_then(|()| dir.settings_as_found());
    let settings = dir.signed_settings()?.map_or_else(as_found, Ok)?;
    let manifest = Manifest { v: VERSION, words, profile: dir.profile()?, settings, had_owner_key };
    let stage =
        tempfile::tempdir_in(home.root()).map_err(files::failed("write in", home.root()))?;
    let members = gather(dir, stage.path(), with_vault)?;
    pack(draft.as_file(), &passphrase, &manifest, &members).map_err(files::failed("write", out))?;
    draft.persist_noclobber(out).map_err(|cause| files::failed("write", out)(cause.error))?;
    Gate::new(dir.clone())
        .commit(|_| dir.write_profile(&Profile { backed_up: true, ..dir.profile()? }))
}

/// Copies each member as it is at one moment, and gives its name and the copy.
fn gather(dir: &IdentityDir, stage: &Path, with_vault: bool) -> Result<Vec<(String, PathBuf)>> {
    let mut members = Vec::new();
    let mut add = |name: &str| {
        let copy = stage.join(members.len().to_string());
        members.push((name.to_owned(), copy.clone()));
        copy
    };
    for path in files::list(&dir.file("store"))? {
        let name = format!("store/{}", path.file_name().unwrap_or_default().to_string_lossy());
        if is_store(&name) {
            store::snapshot(&path, &add(&name))?;
        }
    }
    let commons = dir.home().commons();
    if with_vault {
        Gate::new(commons.clone()).commit(|commit| commit.audit(Event::new("owner.backup")))?;
        if commons.has(VAULT)? {
            store::snapshot(&commons.file(VAULT), &add(VAULT))?;
        }
    }
    // Last, so that the ledger has every payment that the stores know of.
    Gate::new(dir.clone()).commit(|commit| {
        commit.ledger()?;
        commit.audit(Event::new("owner.backup").with("archive", true).with("vault", with_vault))?;
        for name in
            RECORDS.into_iter().filter(|name| *name != FREEZE_FILE && dir.file(name).is_file())
        {
            let path = dir.file(name);
            std::fs::copy(&path, add(name)).map_err(files::failed("copy", &path))?;
        }
        Freeze::find(dir)?.map_or(Ok(()), |freeze| files::write_json(&add(FREEZE_FILE), &freeze))
    })?;
    Ok(members)
}

fn pack(
    file: &File,
    passphrase: &Passphrase,
    manifest: &Manifest,
    members: &[(String, PathBuf)],
) -> io::Result<()> {
    let mut recipient = age::scrypt::Recipient::new(passphrase.expose().into());
    recipient.set_work_factor(hooks::setting("SOVR_TEST_FAST_KDF").map_or(WORK_FACTOR, |_| 4));
    let encryptor = age::Encryptor::with_recipients([&recipient as _].into_iter());
    let sealed = encryptor.map_err(io::Error::other)?.wrap_output(BufWriter::new(file))?;
    let mut archive = tar::Builder::new(sealed);

    let (manifest, mut header) =
        (Zeroizing::new(serde_json::to_vec(manifest)?), tar::Header::new_gnu());
    header.set_size(manifest.len() as u64);
    header.set_mode(0o600);
    archive.append_data(&mut header, MANIFEST, manifest.as_slice())?;
    members.iter().try_for_each(|(name, copy)| archive.append_path_with_name(copy, name))?;
    archive.into_inner()?.finish()?.into_inner()?.sync_all()
}

fn is_store(name: &str) -> bool {
    let stem = name.strip_prefix("store/").and_then(|file| file.strip_suffix(".db"));
    let is_plain = |stem: &str| {
        stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    stem.is_some_and(is_plain) && name != DERIVED
}
