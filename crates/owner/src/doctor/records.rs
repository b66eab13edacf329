//! The checks that need only an identity's own files.

use sovr_agent::Status;
use sovr_core::text::printable;
use sovr_core::{Code, Error, Network, Result};
use sovr_gate::ledger::LEDGER_FILE;
use sovr_gate::{Freeze, Gate, Policy, audit};
use sovr_home::journal::{Journal, Position};
use sovr_home::{Home, Profile, ScopeDir};
use sovr_keys::{Custody, Keys, PASSPHRASE_VAR};
use sovr_secrets::VaultAdmin;

use super::Finding;
use crate::custody;

/// Gives the keys too, if they can be had without asking.
pub fn custody(dir: &ScopeDir) -> (Finding, Option<Keys>) {
    const CHECK: &str = "custody";
    let custody = match custody::require_keystore(dir).and_then(|()| dir.profile()) {
        Ok(profile) => profile.custody,
        Err(error) => return (Finding::problem(CHECK, error), None),
    };
    let error = match custody::open_unattended(dir).and_then(|it| Keys::derive(&it.phrase)) {
        Ok(keys) => {
            return (Finding::ok(CHECK, format!("{custody}; the keystore opens.")), Some(keys));
        }
        Err(error) => error,
    };
    let finding = match (custody, error.code) {
        (Custody::Human, code) if code != Code::Corrupt => {
            Finding::ok(CHECK, "human; you hold the passphrase, so the keystore was not opened.")
        }
        // The MCP client's configuration may well set what this terminal lacks.
        (Custody::Env, Code::NotConfigured) => {
            let unset = format!("Custody is env, but {PASSPHRASE_VAR} is not set.");
            let hint =
                format!("Set {PASSPHRASE_VAR} here, as for the server, to check the keystore.");
            Finding::warning(CHECK, if dir.is_home() { unset } else { error.message }).advise(hint)
        }
        _ => Finding::problem(CHECK, error),
    };
    (finding, None)
}

/// Opens every record of the vault but its values.
pub fn vault(home: &Home, keys: Keys) -> Finding {
    let vault = VaultAdmin::new(home, keys);
    let counts = vault.items().and_then(|items| Ok((items.len(), vault.grants()?.len())));
    let sound = |(items, grants)| format!("Secrets: {items}. Grants: {grants}.");
    Finding::of("vault", counts.map(sound))
}

pub fn backup(profile: &Profile, networks: &[Network]) -> Vec<Finding> {
    const CHECK: &str = "backup";
    let backup = if profile.backed_up {
        Finding::ok(CHECK, "You have seen the recovery words.")
    } else {
        let error = Error::invalid(
            "The recovery words were never shown, so a lost disk would lose this identity.",
            "Run `sovr backup`, and write them down.",
        );
        if networks.iter().any(|network| network.mainnet) {
            Finding::problem(CHECK, error)
        } else {
            Finding::warning(CHECK, error.message).advise(error.hint)
        }
    };
    // Given no networks, this omits its warning about the backup, which was checked above.
    let exposures = Status::key_warnings(profile, &[]).into_iter();
    exposures.map(|warning| Finding::warning("custody", warning)).chain([backup]).collect()
}

pub fn freeze(dir: &ScopeDir) -> Finding {
    const CHECK: &str = "freeze";
    let Some(freeze) = Freeze::read(dir) else { return Finding::ok(CHECK, "Not frozen.") };
    let message =
        format!("Frozen, so the agent can do nothing. {}", printable(&freeze.reason, 500));
    let hint = format!("Read `sovr audit {0}`, then run `sovr unfreeze {0}`.", dir.selector());
    Finding::problem(CHECK, Error::new(Code::Frozen, message.trim_end(), hint))
}

pub fn policy(dir: &ScopeDir, networks: &[Network]) -> Vec<Finding> {
    const CHECK: &str = "policy";
    match Policy::load(dir).map(|policy| sovr_wallet::policy_warnings(&policy, networks)) {
        Err(error) => vec![Finding::problem(CHECK, error)],
        Ok(warnings) if warnings.is_empty() => vec![Finding::ok(CHECK, "Valid.")],
        Ok(warnings) => warnings.into_iter().map(|it| Finding::warning(CHECK, it)).collect(),
    }
}

pub fn ledger(dir: &ScopeDir) -> Finding {
    let open = Gate::new(dir.clone()).commit(|commit| {
        let open = commit.ledger()?.unresolved().count();
        follow_whole_ledger(dir).map(|()| open)
    });
    let sound = |open| format!("The hash chain is intact. Unconfirmed payments: {open}.");
    Finding::of("ledger", open.map(sound))
}

pub fn audit_log(dir: &ScopeDir) -> Finding {
    let outcome = audit::verify(dir, None).and_then(|found| match found.problem {
        None => Ok(format!("The hash chain is intact up to entry {}.", found.entries)),
        Some(problem) => Err(Error::corrupt(
            problem,
            "Compare it with a copy. If you suspect tampering, run `sovr freeze`.",
        )),
    });
    Finding::of("audit", outcome)
}

/// The gate reads only the recent lines, and takes the older ones from its index.
fn follow_whole_ledger(dir: &ScopeDir) -> Result<()> {
    let (path, mut head) = (dir.file(LEDGER_FILE), Position::start());
    let Some(ledger) = Journal::open(&path)? else { return Ok(()) };
    for line in ledger.lines(0)? {
        head = head.follow(&line?).map_err(|flaw| {
            let message = format!("{} is broken: line {} {flaw}.", path.display(), head.seq + 1);
            Error::corrupt(message, "Restore it from a copy.")
        })?;
    }
    Ok(())
}
