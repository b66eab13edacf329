//! Starting a holder, and handing it the keys.
//!
//! It gets the keystores' words and never the passphrase, which may open the owner key too. They go
//! over an unnamed pair of sockets: unlike a pipe, no other process can open that through `/proc`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sovr_core::{Address, Error, Result};
use sovr_home::{IdentityDir, files};
use sovr_keys::{OwnerPublicKey, PASSPHRASE_VAR, Phrase, Zeroizing};

use crate::protocol::{Held, Lifetime, Refusal, socket_of};
use crate::{COMMAND, Program};

const MAX_HANDOVER_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
pub(crate) struct Handover {
    pub address: Address,
    pub words: Zeroizing<String>,
    pub vault_words: Option<Zeroizing<String>>,
    /// As the keystores name it, whatever its file says by now.
    pub owner: Option<OwnerPublicKey>,
    pub lifetime: Lifetime,
}

/// The holder's end of the pair.
pub(crate) struct Starter(UnixStream);

/// Returns once the holder serves. It takes the place of any that this identity has.
pub(crate) fn start(
    program: &Program,
    dir: &IdentityDir,
    (words, vault): (&Phrase, Option<&Phrase>),
    lifetime: Lifetime,
) -> Result<Held> {
    let (home, log) = (dir.home(), socket_of(dir).with_extension("log"));
    files::create_dir(&home.run_folder())?;
    files::replace(&log, b"")?;
    let errors = File::options().append(true).open(&log).map_err(files::failed("open", &log))?;
    let (ours, theirs) = UnixStream::pair().map_err(Error::internal)?;
    let mut command = Command::new(std::env::current_exe().map_err(Error::internal)?);
    command.arg(COMMAND).arg("--home").arg(home.root());
    command.args(program.database_flag.iter().flat_map(|url| ["--database-url", url]));
    withhold_passphrases(&mut command);
    // In env custody, it also opens a vault that is made or unfrozen later.
    if dir.profile()?.custody == sovr_keys::Custody::Env {
        command.envs(std::env::var_os(PASSPHRASE_VAR).map(|value| (PASSPHRASE_VAR, value)));
    }
    sovr_jail::withhold_inherited_descriptors();
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(errors);
    let failed = |cause: io::Error| {
        let message = format!("The process that would hold the keys did not start: {cause}.");
        Error::unavailable(message, format!("{} may say why.", log.display()))
    };
    let mut child = command.spawn().map_err(failed)?;
    drop(command);
    let pid = child.id();
    std::thread::Builder::new().spawn(move || child.wait()).map_err(failed)?;

    let mut answers = BufReader::new(&ours).lines();
    let mut next_answer = || -> Result<()> {
        let line =
            answers.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into())).map_err(failed)?;
        let answer: Result<(), Refusal> = serde_json::from_str(&line).map_err(Error::internal)?;
        Ok(answer?)
    };
    // Until it has said so, a debugger could still attach.
    next_answer()?;
    let (address, owner) = (dir.address().clone(), home.owner()?);
    let (words, vault_words) = (words.expose(), vault.map(Phrase::expose));
    let mut text = Zeroizing::new(Vec::with_capacity(MAX_HANDOVER_BYTES));
    let handover = Handover { address, words, vault_words, owner, lifetime };
    serde_json::to_writer(&mut *text, &handover).map_err(Error::internal)?;
    (&ours)
        .write_all(&text)
        .and_then(|()| ours.shutdown(std::net::Shutdown::Write))
        .map_err(failed)?;
    next_answer().map(|()| Held { pid, lifetime })
}

pub fn withhold_passphrases(command: &mut Command) {
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|it| it.starts_with("SOVR_") && it.contains("PASSPHRASE")) {
            command.env_remove(name);
        }
    }
}

impl Starter {
    /// Leaves the terminal's session, and takes the keys from standard input.
    pub fn meet() -> Result<(Self, Handover)> {
        let input = io::stdin().as_fd().try_clone_to_owned().map_err(Error::internal)?;
        let starter = Self(input.into());
        let alone =
            rustix::process::setsid().map_err(Error::internal).and_then(|_| ensure_untraced());
        starter.report(&alone);
        alone?;
        let mut text = Zeroizing::new(Vec::with_capacity(2 * MAX_HANDOVER_BYTES));
        (&starter.0)
            .take(MAX_HANDOVER_BYTES as u64)
            .read_to_end(&mut text)
            .map_err(Error::internal)?;
        let handover = serde_json::from_slice(&text).map_err(|_| {
            Error::invalid("No keys were handed over.", "`sovr unlock` starts this command.")
        })?;
        Ok((starter, handover))
    }

    pub fn report<T>(&self, outcome: &Result<T>) {
        // If the command has gone, so has the need to know.
        let _ = writeln!(&self.0, "{}", json!(outcome.as_ref().map(drop)));
    }
}

/// No debugger can attach once core dumps are off, but one that came sooner would stay.
fn ensure_untraced() -> Result<()> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    match status.lines().find_map(|line| line.strip_prefix("TracerPid:")).map(str::trim) {
        None | Some("0") => Ok(()),
        Some(tracer) => Err(Error::unavailable(
            format!("Process {tracer} traces the holder, so it was given no keys."),
            "End that process, and run this again.",
        )),
    }
}
