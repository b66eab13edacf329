//! The variables that pass into a jail. Any other may be a credential.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use sovr_home::postgres::PASSWORD_VAR;

/// sovr's settings, among them passphrases and private keys.
const OWN_PREFIXES: [&str; 5] = ["SOVR_", "ABADGE_", "ARKIV_", "ARKIVECTOR_", PASSWORD_VAR];
/// A name that ends in `_` stands for all that begin so.
const PLAIN: &str = "PATH USER LOGNAME SHELL TERM COLORTERM TERM_PROGRAM TERM_PROGRAM_VERSION \
    NO_COLOR FORCE_COLOR LANG LANGUAGE LC_ TZ EDITOR VISUAL PAGER CI RUSTUP_TOOLCHAIN RUSTFLAGS \
    RUST_BACKTRACE CC CXX CFLAGS CXXFLAGS LDFLAGS MAKEFLAGS PKG_CONFIG_PATH PYENV_VERSION \
    GOFLAGS GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL";
/// These pass unless they hold a login.
const MIRRORS: &str = "GOPROXY PIP_INDEX_URL UV_INDEX_URL UV_DEFAULT_INDEX NPM_CONFIG_REGISTRY \
    npm_config_registry COREPACK_NPM_REGISTRY";
/// The jail also shows what these name.
const PATHS: &str = "RUSTUP_HOME JAVA_HOME GOROOT PYENV_ROOT VIRTUAL_ENV CONDA_PREFIX TERMINFO \
    SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO PIP_CERT \
    NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO AWS_CA_BUNDLE NIX_SSL_CERT_FILE";
/// Each client gets its own model's key, and no other.
const OF_CLIENTS: [(&str, &str); 4] = [
    (
        "claude",
        "ANTHROPIC_ CLAUDE_CODE_ MCP_TIMEOUT MCP_TOOL_TIMEOUT BASH_DEFAULT_TIMEOUT_MS BASH_MAX_ MAX_THINKING_TOKENS ENABLE_TOOL_SEARCH DISABLE_",
    ),
    ("codex", "OPENAI_ CODEX_API_KEY CODEX_CA_CERTIFICATE"),
    ("gemini", "GEMINI_API_KEY GEMINI_MODEL GOOGLE_API_KEY GOOGLE_GEMINI_ GOOGLE_CLOUD_PROJECT"),
    (
        "opencode",
        "OPENCODE_DISABLE_ OPENCODE_API_KEY ANTHROPIC_ OPENAI_ GEMINI_API_KEY OPENROUTER_",
    ),
];
const INSTALLED: &str = ".installed";
/// No key to sign with is in the jail, and cleaning up would write to other worktrees' folders.
const GIT: [(&str, &str); 4] = [
    ("commit.gpgSign", "false"),
    ("tag.gpgSign", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
];

/// Whether a variable is sovr's own, and so for no program that it starts.
pub fn is_own_variable(name: &OsStr) -> bool {
    OWN_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// Whether some client's jail gets it unasked.
pub fn is_listed_variable(name: &str) -> bool {
    [PLAIN, PATHS, MIRRORS]
        .into_iter()
        .chain(OF_CLIENTS.map(|it| it.1))
        .any(|list| lists(list, name))
}

/// The owner's own folders for programs are read-only, so installers are given one in the jail's
/// home. It also gives that folder, for `PATH`.
pub(crate) fn for_installers(home: &Path) -> (Vec<(&'static str, PathBuf)>, PathBuf) {
    let (prefix, bin) = (home.join(INSTALLED), home.join(INSTALLED).join("bin"));
    let prefixes = ["CARGO_INSTALL_ROOT", "NPM_CONFIG_PREFIX"].map(|name| (name, prefix.clone()));
    let bins = ["GOBIN", "PIPX_BIN_DIR", "UV_TOOL_BIN_DIR"].map(|name| (name, bin.clone()));
    ([&prefixes[..], &bins].concat(), bin)
}

/// `named` are those that the owner passes on.
pub fn variables_for_client(
    client: &Path,
    named: &BTreeSet<String>,
) -> BTreeMap<OsString, OsString> {
    let of_client = OF_CLIENTS.iter().find(|(name, _)| client.ends_with(name)).map(|it| it.1);
    let passes = |(name, value): &(OsString, OsString)| {
        let text = name.to_str().unwrap_or_default();
        let is_listed = [PLAIN, PATHS].into_iter().chain(of_client).any(|list| lists(list, text));
        let is_open_mirror = lists(MIRRORS, text) && !value.as_encoded_bytes().contains(&b'@');
        (is_listed || is_open_mirror || named.contains(text)) && !is_own_variable(name)
    };
    std::env::vars_os().filter(passes).collect()
}

/// `included` is a file of further settings.
pub(crate) fn for_git(included: Option<&str>) -> Vec<(String, String)> {
    git_variables(
        &Vec::from_iter(GIT.into_iter().chain(included.map(|it| ("include.path", it)))),
        0,
    )
}

/// Gives git these settings, after as many others as `first` says.
pub fn git_variables(settings: &[(&str, &str)], first: usize) -> Vec<(String, String)> {
    let each = (first..).zip(settings).flat_map(|(at, (key, value))| {
        [
            (format!("GIT_CONFIG_KEY_{at}"), key.to_string()),
            (format!("GIT_CONFIG_VALUE_{at}"), value.to_string()),
        ]
    });
    each.chain([("GIT_CONFIG_COUNT".to_owned(), (first + settings.len()).to_string())]).collect()
}

pub(crate) fn named_paths() -> impl Iterator<Item = PathBuf> {
    let values = PATHS.split_whitespace().filter_map(std::env::var_os);
    values.map(PathBuf::from).filter(|path| path.is_absolute())
}

fn lists(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|it| it == name || (it.ends_with('_') && name.starts_with(it)))
}
