//! Questions for the person at the terminal. No secret is echoed, or taken from an argument.

use std::io::{self, IsTerminal, Read};

use sovr_core::{Code, Error, Result};
use sovr_home::IdentityDir;
use sovr_keys::{PASSPHRASE_VAR, Passphrase, Phrase, Zeroizing};
use sovr_owner::custody::Prompt;

use crate::output::note;

const MAX_WORDS_BYTES: usize = 4096;

/// Asks for passphrases, unless the environment supplies them.
pub struct Terminal {
    /// The variable that stands in for typing a new passphrase.
    pub new_passphrase_var: &'static str,
}

impl Default for Terminal {
    fn default() -> Self {
        Self { new_passphrase_var: PASSPHRASE_VAR }
    }
}

impl Prompt for Terminal {
    fn current_passphrase(&self, dir: &IdentityDir) -> Result<Passphrase> {
        hidden(&format!("Passphrase of {}: ", dir.label()), PASSPHRASE_VAR)
    }

    fn new_passphrase(&self) -> Result<Passphrase> {
        if let Some(passphrase) = passphrase_in(self.new_passphrase_var) {
            return Ok(passphrase);
        }
        let first = hidden("New passphrase: ", self.new_passphrase_var)?;
        let second = hidden("Type it again: ", self.new_passphrase_var)?;
        if first.expose() != second.expose() {
            return Err(Error::invalid(
                "The two passphrases differ, so nothing was changed.",
                "Run the command again.",
            ));
        }
        Ok(first)
    }

    fn new_vault_passphrase(&self) -> Result<Passphrase> {
        if passphrase_in(self.new_passphrase_var).is_none() {
            note("This makes the home's vault. Its passphrase may be the same as an identity's.");
        }
        self.new_passphrase()
    }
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
        return Err(Error::invalid(
            format!("The input is longer than the limit of {MAX_WORDS_BYTES} bytes."),
            "Give only the recovery words.",
        ));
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
    loop {
        crate::output::print(format_args!("{question} [y/N] "))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).map_err(unreadable)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => return Ok(true),
            "" | "n" | "no" => return Ok(false),
            _ => note("Answer y or n."),
        }
    }
}

fn hidden(question: &str, variable: &str) -> Result<Passphrase> {
    // A job whose streams are all redirected must fail, not wait at its parent's terminal.
    if !io::stdin().is_terminal() && !io::stderr().is_terminal() {
        return Err(Error::new(
            Code::Locked,
            "A passphrase is needed, and there is no terminal to ask on.",
            format!("Run the command in a terminal, or set {variable}."),
        ));
    }
    rpassword::prompt_password(question).map(Passphrase::from).map_err(unreadable)
}

fn unreadable(cause: io::Error) -> Error {
    Error::invalid(
        format!("Cannot read the input: {cause}."),
        "Run the command again, and give UTF-8 text.",
    )
}
