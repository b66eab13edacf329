//! Finds what is wrong, and says how to fix it. One check failing never keeps another from running, and
//! nothing here prompts.

mod endpoints;
mod modes;
mod records;
mod relays;

use serde::Serialize;
use sovr_agent::Protection;
use sovr_core::{Address, Error, Result};
use sovr_home::{Home, IdentityDir};
use sovr_wallet::WalletSettings;

/// One thing that was looked at.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// Such as `policy`, `relay` or a chain's name.
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    /// What to do, unless the message says it.
    pub hint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// It works, at a risk; or it could not be checked.
    Warning,
    /// Something that the owner has set up does not work.
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Checkup {
    pub address: Address,
    pub name: Option<String>,
    pub findings: Vec<Finding>,
}

/// What all identities share: the folder, the relays and the vault.
pub async fn examine_home(home: &Home) -> Vec<Finding> {
    let mut findings = vec![modes::examine(home)];
    findings.extend(relays::examine(home).await);
    findings.extend(WalletSettings::shared(home).err().map(|it| Finding::problem("settings", it)));
    let home_dir = home.dir();
    let has_vault = match (home.database(), home_dir.has_keystore()) {
        (_, Err(error)) => {
            findings.push(Finding::problem("database", error));
            return findings;
        }
        (Some(database), Ok(has_vault)) => {
            findings.push(Finding::ok("database", format!("{database} answers.")));
            has_vault
        }
        (None, Ok(_)) => home_dir.file("vault").exists(),
    };
    if crate::secrets::home_is_in_use(home) {
        findings.push(records::freeze(&home_dir));
        // A new database has logged nothing yet.
        if has_vault || home.database().is_none() {
            findings.push(records::audit_log(&home_dir));
        }
    }
    if has_vault {
        let (custody, keys) = records::custody(&home_dir);
        findings.push(custody);
        findings.extend(keys.map(|keys| records::vault(home, keys)));
    }
    findings
}

/// Call it after examining the identities: their keystores name the owner key even if its file is gone.
pub fn examine_protection(home: &Home, protection: Protection) -> Finding {
    const CHECK: &str = "protection";
    let finding = Finding::ok(CHECK, format!("{}. {}", protection.name(), protection.note()));
    match (home.check_owner_file().and_then(|()| home.dir().ensure_signed()), protection) {
        (Err(error), _) => Finding::problem(CHECK, error),
        (_, Protection::Model) => finding.advise(
            "If your agent has a shell, run `sovr setup` in a terminal, or `sovr owner init`.",
        ),
        _ => finding,
    }
}

/// Builds a real jail. Not everyone uses one, so its lack is only a warning.
pub fn examine_jail() -> Finding {
    const CHECK: &str = "jail";
    match sovr_jail::probe() {
        Ok(()) => Finding::ok(CHECK, "`sovr run` can build one."),
        Err(error) => Finding::warning(CHECK, error.message).advise(error.hint),
    }
}

/// Opening the keystore blocks for a fraction of a second.
pub async fn examine_identity(dir: &IdentityDir) -> Checkup {
    let (custody, keys) = records::custody(dir);
    let (profile, settings) = (dir.profile(), WalletSettings::load(dir));
    let networks = settings.as_ref().map(WalletSettings::networks).unwrap_or_default();

    let mut findings = vec![custody];
    findings.extend(profile.iter().flat_map(|profile| records::backup(profile, &networks)));
    findings.push(records::freeze(dir));
    findings.extend(records::policy(dir, &networks));
    findings.extend([records::ledger(dir), records::audit_log(dir)]);
    findings.extend(endpoints::payments(dir, keys.as_ref()).await);
    match &settings {
        Ok(settings) => findings.extend(endpoints::chains(dir, settings, keys).await),
        Err(error) => findings.push(Finding::problem("settings", error.clone())),
    }
    Checkup { address: dir.address().clone(), name: profile.ok().map(|it| it.name), findings }
}

impl Finding {
    fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self { check, level: Level::Ok, message: message.into(), hint: None }
    }

    fn warning(check: &'static str, message: impl Into<String>) -> Self {
        Self { level: Level::Warning, ..Self::ok(check, message) }
    }

    fn problem(check: &'static str, Error { message, hint, .. }: Error) -> Self {
        Self { check, level: Level::Problem, message, hint: Some(hint) }
    }

    fn of(check: &'static str, outcome: Result<String>) -> Self {
        outcome.map_or_else(|error| Self::problem(check, error), |good| Self::ok(check, good))
    }

    fn advise(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}
