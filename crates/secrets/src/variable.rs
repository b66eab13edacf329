//! The names of the environment variables that hold secrets.

use sovr_core::Result;
use sovr_core::text::quoted;

use crate::invalid;

pub const DEFAULT_VARIABLE: &str = "ABADGE_SECRET";
/// Variables that change how a program or its loader behaves, and so may not hold a secret.
const RESERVED: [&str; 20] = [
    "PATH",
    "HOME",
    "USER",
    "SHELL",
    "ENV",
    "BASH_ENV",
    "IFS",
    "NODE_OPTIONS",
    "NODE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "BUN_INSTALL",
    "BUN_CONFIG_REGISTRY",
    "PYTHONPATH",
    "PYTHONSTARTUP",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];
const RESERVED_PREFIXES: [&str; 2] = ["LD_", "DYLD_"];

/// Whether a secret may be put in a variable of this name.
pub fn check_variable(name: &str) -> Result<()> {
    let well_formed = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let why = match well_formed {
        false => "is not made of capitals, digits and underscores",
        true if is_reserved_variable(name) => "is reserved",
        true => return Ok(()),
    };
    Err(invalid(format!("The variable name {} {why}.", quoted(name)), "Use one such as API_TOKEN."))
}

/// The variable for one of an item's `fields` text fields: its label, followed by the field's name
/// if there are several. `None` if that is reserved.
pub fn variable_of(label: &str, field: &str, fields: usize) -> Option<String> {
    let is_name = !label.starts_with(|c: char| c.is_ascii_digit())
        && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let name = match fields == 1 || field == "value" {
        true if is_name => label.to_owned(),
        true => variable_for(label),
        false => variable_for(&format!("{label}_{field}")),
    };
    // Many projects set these two, and no program that is not a login shell obeys them.
    let is_harmless = matches!(name.as_str(), "ENV" | "USER");
    (!name.is_empty() && (is_harmless || !is_reserved_variable(&name.to_ascii_uppercase())))
        .then_some(name)
}

/// `stripe-live key` gives `STRIPE_LIVE_KEY`.
pub(crate) fn variable_for(label: &str) -> String {
    let mut name = String::new();
    for c in label.chars() {
        if c.is_ascii_alphanumeric() {
            name.push(c.to_ascii_uppercase());
        } else if !name.ends_with('_') {
            name.push('_');
        }
    }
    let guard = if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    format!("{guard}{}", name.trim_end_matches('_'))
}

fn is_reserved_variable(name: &str) -> bool {
    RESERVED.contains(&name) || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_become_variable_names() {
        let names = ["stripe-live key", "2fa__code!", "-x", "é"].map(variable_for);
        assert_eq!(names, ["STRIPE_LIVE_KEY", "_2FA_CODE", "_X", ""]);
    }
}
