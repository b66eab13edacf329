//! Files that plainly hold keys. Whatever is imported can reach the model, so these stay out.

use std::path::Path;

const NAMES: [&str; 18] = [
    ".env",
    ".envrc",
    ".git-credentials",
    ".htpasswd",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    "_netrc",
    "credentials",
    "id_dsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
    "id_rsa",
    "kubeconfig",
    "wallet.dat",
];
const EXTENSIONS: [&str; 12] = [
    "env", "jks", "kdbx", "key", "keystore", "p12", "p8", "pem", "pfx", "ppk", "tfstate", "tfvars",
];
/// These count only for data: `secrets.md` and `credentials.py` are about keys, and hold none.
const DATA_STEMS: [&str; 9] = [
    "credential",
    "credentials",
    "keystore",
    "password",
    "passwords",
    "secret",
    "secrets",
    "token",
    "tokens",
];
const DATA_EXTENSIONS: [&str; 13] = [
    "",
    "cfg",
    "conf",
    "csv",
    "ini",
    "json",
    "local",
    "properties",
    "toml",
    "txt",
    "xml",
    "yaml",
    "yml",
];
/// What a copy adds to a name, as in `terraform.tfstate.backup`.
const COPY_EXTENSIONS: [&str; 4] = ["backup", "bak", "old", "orig"];

const KEY_OPENINGS: [&str; 3] = ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", "AGE-SECRET-KEY-"];
/// Leaves room for the headers of an encrypted key.
const KEY_BEGINS_WITHIN: usize = 200;
const MIN_KEY_CHARS: usize = 48;

pub(super) fn is_named_as_keys(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut parts = Vec::from_iter(name.split('.'));
    while parts.len() > 1 && parts.last().is_some_and(|last| COPY_EXTENSIONS.contains(last)) {
        parts.pop();
    }
    let extension = parts[1..].last().copied().unwrap_or_default();
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let names_keys = |part: &&str| DATA_STEMS.contains(part) || part.starts_with("client_secret");
    let is_data_name = parts.iter().any(names_keys)
        || parts[1..].iter().any(|part| EXTENSIONS.contains(part))
        || ["secrets", "credentials"].iter().any(|it| folder.eq_ignore_ascii_case(it));
    NAMES.contains(&parts.join(".").as_str())
        || name.starts_with(".env.")
        || EXTENSIONS.contains(&extension)
        || (is_data_name && DATA_EXTENSIONS.contains(&extension))
}

/// A page that only shows how a key begins holds none.
pub(super) fn holds_private_key(text: &str) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    KEY_OPENINGS.iter().flat_map(|opening| text.match_indices(opening)).any(|(at, opening)| {
        let rest = &text.as_bytes()[at + opening.len()..];
        let near = &rest[..rest.len().min(KEY_BEGINS_WITHIN)];
        near.split(|byte| !is_base64(byte)).any(|run| run.len() >= MIN_KEY_CHARS)
    })
}
