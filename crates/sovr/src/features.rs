//! What a build without some of the Cargo features tells its user.

use std::sync::LazyLock;

use clap::error::ContextKind;
use sovr_core::{Error, Result};

const FEATURES: [(&str, bool); 6] = [
    ("memory", cfg!(feature = "memory")),
    ("local-embedding", cfg!(feature = "local-embedding")),
    ("postgres", cfg!(feature = "postgres")),
    ("arkiv", cfg!(feature = "arkiv")),
    ("relay-server", cfg!(feature = "relay-server")),
    ("keychain", cfg!(feature = "keychain")),
];
/// The commands that are compiled only with a feature, and that feature.
const COMMANDS: [(&str, &str); 4] = [
    ("memory", "memory"),
    ("migrate", "postgres"),
    ("migrate", "memory"),
    ("relay", "relay-server"),
];

/// What `--version` prints after the program's name.
pub static VERSION: LazyLock<String> = LazyLock::new(|| {
    let missing = FEATURES.iter().filter(|(_, is_built)| !is_built).map(|(name, _)| *name);
    match Vec::from_iter(missing).join(", ").as_str() {
        "" => env!("CARGO_PKG_VERSION").to_owned(),
        missing => format!("{} (without {missing})", env!("CARGO_PKG_VERSION")),
    }
});

pub fn require(feature: &str, needed_for: &str) -> Result<()> {
    let is_built = FEATURES.contains(&(feature, true));
    if is_built { Ok(()) } else { Err(Error::missing_feature(feature, needed_for)) }
}

/// The error to show in place of the parser's, if it met a command that this build leaves out.
pub fn missing_command(problem: &clap::Error) -> Option<Error> {
    let typed = problem.get(ContextKind::InvalidSubcommand)?.to_string();
    let mut needs = COMMANDS.iter().filter(|(command, _)| *command == typed);
    needs.find_map(|(_, feature)| require(feature, &format!("`sovr {typed}`")).err())
}
