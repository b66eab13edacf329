//! One file that holds a whole identity: a tar archive under an age passphrase.

mod restore;

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use sovr_core::{Error, Result};
use sovr_gate::audit::Event;
use sovr_gate::{FREEZE_FILE, Freeze, Gate};
use sovr_home::settings::Settings;
use sovr_home::{IdentityDir, Profile, ScopeDir, files, hooks, store};
use sovr_keys::{Passphrase, Zeroizing};

pub use self::restore::restore;
use crate::backup;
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
/// Left out of an archive, since it is rebuilt from the ledger.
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

struct Member {
    name: String,
    size: u64,
    contents: Box<dyn Read>,
}

/// Writes a new file, whole or not at all.
pub fn back_up(dir: &IdentityDir, out: &Path, with_vault: bool, prompt: &dyn Prompt) -> Result<()> {
    let home = dir.home();
    if out.symlink_metadata().is_ok() {
        let message = format!("{} exists.", out.display());
        return Err(Error::invalid(message, "Give a new file's name."));
    }
    if with_vault && home.database().is_some() {
        let hint = "Leave out --vault, and back up the database.";
        return Err(Error::invalid("This home's vault is in PostgreSQL.", hint));
    }
    let words_of = |dir: &ScopeDir| custody::open(dir, prompt).map(|it| it.phrase.expose());
    let vault = with_vault.then(|| words_of(&home.dir())).transpose()?;
    let words = Words { identity: words_of(dir)?, vault };
    prompt.authority(home)?;
    let had_owner_key = home.owner()?.is_some();
    let passphrase = prompt.archive_passphrase(true, had_owner_key)?;
    if passphrase.expose().chars().count() < MIN_PASSPHRASE_CHARS {
        let message = format!("The passphrase is shorter than {MIN_PASSPHRASE_CHARS} characters.");
        return Err(Error::invalid(message, "Choose a longer one; several random words are good."));
    }
    let folder = out.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::NamedTempFile::new_in(folder).map_err(files::failed("write", out))?;

    // Restoring signs the settings, so an edit that the owner has not signed must stay out.
    let as_found = || dir.ensure_signed().and_then(|()| dir.settings_as_found());
    let settings = dir.signed_settings()?.map_or_else(as_found, Ok)?;
    let manifest = Manifest { v: VERSION, words, profile: dir.profile()?, settings, had_owner_key };
    let members = gather(dir, folder, with_vault)?;
    pack(draft.as_file(), &passphrase, &manifest, members).map_err(files::failed("write", out))?;
    draft.persist_noclobber(out).map_err(|cause| files::failed("write", out)(cause.error))?;
    backup::note_made(dir)
}

/// A consistent snapshot of each file that goes into the archive.
fn gather(dir: &IdentityDir, out_folder: &Path, with_vault: bool) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    let mut add_database = |name: &str, path: &Path| {
        // The archive's folder is the last resort for the copy, since it may be shared or removable.
        Member::snapshot(name, path, dir.home().root())
            .or_else(|_| Member::snapshot(name, path, &std::env::temp_dir()))
            .or_else(|_| Member::snapshot(name, path, out_folder))
            .map(|member| members.push(member))
    };
    for path in files::list(&dir.file("store"))? {
        let name = format!("store/{}", path.file_name().unwrap_or_default().to_string_lossy());
        if is_store(&name) {
            add_database(&name, &path)?;
        }
    }
    let home_dir = dir.home().dir();
    if with_vault {
        Gate::new(home_dir.clone()).commit(|it| backup::audit(it, Event::new("owner.backup")))?;
        if home_dir.has(VAULT)? {
            add_database(VAULT, &home_dir.file(VAULT))?;
        }
    }
    // Last, so that the ledger has every payment that the stores know of.
    Gate::new(dir.clone()).commit(|commit| {
        let checked = commit.ledger().map(drop);
        backup::despite_a_full_disk(dir, "The ledger was not checked", checked)?;
        let event = Event::new("owner.backup").with("archive", true).with("vault", with_vault);
        backup::audit(commit, event)?;
        for name in
            RECORDS.into_iter().filter(|name| *name != FREEZE_FILE && dir.file(name).is_file())
        {
            let path = dir.file(name);
            // Logs only grow, so their start stays as it is now.
            members.push(match name.ends_with(".jsonl") {
                true => Member::start_of(name, &path)?,
                false => Member::of(name, fs::read(&path).map_err(files::failed("read", &path))?),
            });
        }
        if let Some(freeze) = Freeze::find(dir)? {
            members.push(Member::of(FREEZE_FILE, files::print_json(&freeze)?.into()));
        }
        Ok(())
    })?;
    Ok(members)
}

impl Member {
    fn of(name: &str, bytes: Vec<u8>) -> Self {
        let size = bytes.len() as u64;
        Self { name: name.to_owned(), size, contents: Box::new(io::Cursor::new(bytes)) }
    }

    /// The copy is deleted as soon as it is open, so nothing is left behind.
    fn snapshot(name: &str, database: &Path, folder: &Path) -> Result<Self> {
        let scratch = files::private_temp_dir(folder)?;
        let copy = scratch.path().join("copy");
        store::snapshot(database, &copy)?;
        Self::start_of(name, &copy)
    }

    /// As much of a file as there is now.
    fn start_of(name: &str, path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(files::failed("read", path))?;
        let size = file.metadata().map_err(files::failed("read", path))?.len();
        Ok(Self { name: name.to_owned(), size, contents: Box::new(file) })
    }
}

fn pack(
    file: &File,
    passphrase: &Passphrase,
    manifest: &Manifest,
    members: Vec<Member>,
) -> io::Result<()> {
    let mut recipient = age::scrypt::Recipient::new(passphrase.expose().into());
    recipient.set_work_factor(hooks::setting("SOVR_TEST_FAST_KDF").map_or(WORK_FACTOR, |_| 4));
    let encryptor = age::Encryptor::with_recipients([&recipient as _].into_iter());
    let sealed = encryptor.map_err(io::Error::other)?.wrap_output(BufWriter::new(file))?;
    let mut archive = tar::Builder::new(sealed);

    let mut append = |name: &str, size: u64, contents: &mut dyn Read| {
        let (mut header, mut contents) = (tar::Header::new_gnu(), contents.take(size));
        header.set_size(size);
        header.set_mode(0o600);
        archive.append_data(&mut header, name, &mut contents)?;
        match contents.limit() {
            0 => Ok(()),
            _ => Err(io::Error::other(format!("{name} was cut short meanwhile"))),
        }
    };
    let manifest = Zeroizing::new(serde_json::to_vec(manifest)?);
    append(MANIFEST, manifest.len() as u64, &mut manifest.as_slice())?;
    for Member { name, size, mut contents } in members {
        append(&name, size, &mut contents)?;
    }
    archive.into_inner()?.finish()?.into_inner()?.sync_all()
}

fn is_store(name: &str) -> bool {
    let stem = name.strip_prefix("store/").and_then(|file| file.strip_suffix(".db"));
    let is_plain = |stem: &str| {
        stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    stem.is_some_and(is_plain) && name != DERIVED
}
