//! Questions for the person at the terminal. No secret is echoed, or taken from an argument.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use sovr_core::text::printable;
use sovr_core::{Code, Error, Result, lock};
use sovr_home::{ScopeDir, files};
use sovr_keys::{Custody, PASSPHRASE_VAR, Passphrase, Phrase, Zeroizing};
use sovr_owner::custody::Prompt;

use crate::output::{Page, note};

pub const NEW_PASSPHRASE_VAR: &str = "SOVR_NEW_PASSPHRASE";
const ARCHIVE_VAR: &str = "SOVR_BACKUP_PASSPHRASE";
const OWNER_FLAG: &str = "pass --owner-passphrase-file";
const MAX_WORDS_BYTES: usize = 4096;

static WAS_TYPED: AtomicBool = AtomicBool::new(false);
static NEVER_ASKS: AtomicBool = AtomicBool::new(false);
static LAST_TYPED: Mutex<Option<Passphrase>> = Mutex::new(None);

/// Asks for passphrases, unless the environment supplies them.
pub struct Terminal {
    /// The variable that stands in for typing a new passphrase.
    pub new_passphrase_var: &'static str,
    pub owner_passphrase_file: Option<PathBuf>,
}

impl Prompt for Terminal {
    fn current_passphrase(&self, dir: &ScopeDir) -> Result<Passphrase> {
        // It may be the owner's, which must not go into an environment that a shell inherits.
        let is_guarded = dir.home().owner()?.is_some() && dir.profile()?.custody == Custody::Human;
        let otherwise =
            if is_guarded { OWNER_FLAG.to_owned() } else { format!("set {PASSPHRASE_VAR}") };
        hidden(&format!("Passphrase of {}: ", dir.label()), &otherwise)
    }

    fn new_passphrase(&self) -> Result<Passphrase> {
        if let Some(passphrase) = passphrase_in(self.new_passphrase_var) {
            return Ok(passphrase);
        }
        twice("New passphrase: ", &format!("set {}", self.new_passphrase_var))
    }

    fn owner_passphrase(&self) -> Result<Passphrase> {
        self.owner_file().unwrap_or_else(|| hidden("Owner's passphrase: ", OWNER_FLAG))
    }

    fn known_passphrase(&self) -> Option<Passphrase> {
        lock(&LAST_TYPED).clone().or_else(|| self.owner_file()?.ok())
    }

    fn new_owner_passphrase(&self) -> Result<Passphrase> {
        self.owner_file().unwrap_or_else(|| twice("Choose the owner's passphrase: ", OWNER_FLAG))
    }

    fn archive_passphrase(&self, is_new: bool, owners_alone: bool) -> Result<Passphrase> {
        let shared = || passphrase_in(PASSPHRASE_VAR).filter(|_| !owners_alone).map(Ok);
        let given =
            passphrase_in(ARCHIVE_VAR).map(Ok).or_else(|| self.owner_file()).or_else(shared);
        let ask = if is_new { twice } else { hidden };
        given.unwrap_or_else(|| ask("The archive's passphrase: ", &format!("set {ARCHIVE_VAR}")))
    }

    fn new_vault_passphrase(&self) -> Result<Passphrase> {
        if passphrase_in(self.new_passphrase_var).is_none() {
            note("This makes the home's vault. Its passphrase may be the same as an identity's.");
        }
        self.new_passphrase()
    }
}

impl Terminal {
    fn owner_file(&self) -> Option<Result<Passphrase>> {
        self.owner_passphrase_file.as_deref().map(|path| {
            let text = Zeroizing::new(files::read_text(path)?.unwrap_or_default());
            match Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()))[..] {
                [line] => Ok(line.to_owned().into()),
                _ => Err(Error::invalid(
                    format!("{} is missing, or is not one line.", path.display()),
                    "Give a file that holds only the owner's passphrase.",
                )),
            }
        })
    }
}

fn twice(question: &str, otherwise: &str) -> Result<Passphrase> {
    let (first, second) = (hidden(question, otherwise)?, hidden("Type it again: ", otherwise)?);
    if first.expose() != second.expose() {
        let message = "The two passphrases differ, so nothing was changed.";
        return Err(Error::invalid(message, "Run the command again."));
    }
    Ok(first)
}

fn passphrase_in(variable: &str) -> Option<Passphrase> {
    std::env::var(variable).ok().filter(|value| !value.is_empty()).map(Passphrase::from)
}

/// Recovery words from stdin.
pub fn read_words() -> Result<Phrase> {
    if io::stdin().is_terminal() {
        let typed = rpassword::prompt_password("Recovery words, on one line (not shown): ");
        return Phrase::parse(&Zeroizing::new(typed.map_err(unreadable)?));
    }
    // Allocated once, so that growing leaves no copy of the words behind.
    let mut text = Zeroizing::new(String::with_capacity(2 * MAX_WORDS_BYTES));
    io::stdin().take(MAX_WORDS_BYTES as u64 + 1).read_to_string(&mut text).map_err(unreadable)?;
    if text.len() > MAX_WORDS_BYTES {
        let message = format!("The input is longer than the limit of {MAX_WORDS_BYTES} bytes.");
        return Err(Error::invalid(message, "Give only the recovery words."));
    }
    Phrase::parse(&text)
}

/// A secret's value, typed or pasted.
pub fn read_value() -> Result<Zeroizing<Vec<u8>>> {
    let typed = rpassword::prompt_password("Value, on one line (not shown): ");
    Ok(Zeroizing::new(typed.map_err(unreadable)?.into_bytes()))
}

/// Asks until the answer is yes or no. An empty line and the end of input are no.
pub fn confirm(question: &str) -> Result<bool> {
    yes_or_no(io::stdin().lock(), false, || crate::output::print(format_args!("{question} [y/N] ")))
}

/// Asks before something that cannot be undone, and fails unless the answer is yes.
pub fn confirm_or_stop(question: &str) -> Result<()> {
    let question = printable(question, usize::MAX);
    if !io::stdin().is_terminal() {
        let message = format!("This cannot be undone, and there is no terminal to ask: {question}");
        return Err(Error::invalid(message, "Nothing was changed. To go ahead, add --yes."));
    }
    if !confirm(&question)? {
        return Err(Error::invalid("Nothing was changed.", "To go ahead, answer y."));
    }
    Ok(())
}

/// Shows a page and asks on the controlling terminal, even if the standard streams are redirected.
/// An empty line gives `usual`.
pub fn confirm_at_terminal(page: &Page, question: &str, usual: bool) -> Result<bool> {
    let unusable = |cause: io::Error| {
        Error::invalid(format!("Cannot ask at the terminal: {cause}."), "Run the command in one.")
    };
    let terminal = File::options().read(true).write(true).open("/dev/tty").map_err(unusable)?;
    write!(&terminal, "{page}").map_err(unusable)?;
    let choices = if usual { "[Y/n]" } else { "[y/N]" };
    yes_or_no(BufReader::new(&terminal), usual, || {
        write!(&terminal, "{question} {choices} ").map_err(unusable)
    })
}

/// Whether this command has asked a person for a passphrase.
pub fn was_passphrase_typed() -> bool {
    WAS_TYPED.load(Ordering::Relaxed)
}

/// For a command whose terminal is a client's.
pub fn never_ask() {
    NEVER_ASKS.store(true, Ordering::Relaxed);
}

/// For a command that goes on for long after it has asked.
pub fn forget_typed() {
    *lock(&LAST_TYPED) = None;
}

fn yes_or_no(mut input: impl BufRead, usual: bool, ask: impl Fn() -> Result<()>) -> Result<bool> {
    loop {
        ask()?;
        let mut answer = String::new();
        input.read_line(&mut answer).map_err(unreadable)?;
        match answer.trim().to_lowercase().as_str() {
            "" if answer.ends_with('\n') => return Ok(usual),
            "y" | "yes" => return Ok(true),
            "" | "n" | "no" => return Ok(false),
            _ => note("Answer y or n."),
        }
    }
}

fn hidden(question: &str, otherwise: &str) -> Result<Passphrase> {
    // A job whose streams are all redirected must fail, not wait at its parent's terminal.
    if NEVER_ASKS.load(Ordering::Relaxed)
        || (!io::stdin().is_terminal() && !io::stderr().is_terminal())
    {
        return Err(Error::new(
            Code::Locked,
            "A passphrase is needed, and there is no terminal to ask on.",
            format!("Run the command in a terminal, or {otherwise}."),
        ));
    }
    WAS_TYPED.store(true, Ordering::Relaxed);
    let typed = rpassword::prompt_password(question).map_err(unreadable)?;
    Ok(lock(&LAST_TYPED).insert(typed.into()).clone())
}

fn unreadable(cause: io::Error) -> Error {
    let message = format!("Cannot read the input: {cause}.");
    Error::invalid(message, "Run the command again, and give UTF-8 text.")
}
