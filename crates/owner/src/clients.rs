//! The MCP clients that `sovr setup` knows, and where each keeps its servers.

mod credentials;
mod document;
mod entry;
pub mod seed;
mod server;
mod variables;
pub mod wrap;

use std::path::{Path, PathBuf};

use sovr_core::{Error, Result};
use sovr_home::files;

use self::document::{Document, Json, Toml};
pub use self::entry::{Entry, Remote};
pub use self::server::{ServerEntry, WRAP_COMMAND};

/// The names of the files that VS Code shares with Copilot's other programs.
const PORTABLE_FILES: [&str; 2] = ["mcp-config.json", ".mcp.json"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    /// VS Code, through a file in the format that it is moving to.
    VscodePortable,
    Codex,
    Gemini,
    Opencode,
}

impl Client {
    /// By the names that `sovr setup` takes.
    pub const NAMED: &[(&str, Self)] = &[
        ("claude-code", Self::ClaudeCode),
        ("claude-desktop", Self::ClaudeDesktop),
        ("cursor", Self::Cursor),
        ("vscode", Self::Vscode),
        ("codex", Self::Codex),
        ("gemini", Self::Gemini),
        ("opencode", Self::Opencode),
    ];

    /// The user-wide file in which the server `name` belongs.
    pub fn file(self, name: &str) -> Result<PathBuf> {
        let user = std::env::home_dir().ok_or_else(|| {
            Error::not_configured("This user has no home folder.", "Pass --file.")
        })?;
        let folder = |variable, usual: &str| {
            let given = std::env::var_os(variable).filter(|it| !it.is_empty());
            given.map_or_else(|| user.join(usual), PathBuf::from)
        };
        let config = folder("XDG_CONFIG_HOME", ".config");
        let apps = match cfg!(target_os = "macos") {
            true => user.join("Library/Application Support"),
            false => config.clone(),
        };
        Ok(match self {
            Self::ClaudeCode => folder("CLAUDE_CONFIG_DIR", "").join(".claude.json"),
            Self::ClaudeDesktop => apps.join("Claude/claude_desktop_config.json"),
            Self::Cursor => user.join(".cursor/mcp.json"),
            // Not every VS Code reads the new file, so only an entry that has moved is followed.
            Self::Vscode | Self::VscodePortable => {
                Some(folder("COPILOT_HOME", ".copilot").join(PORTABLE_FILES[0]))
                    .filter(|moved| Self::VscodePortable.has_entry(moved, name))
                    .unwrap_or_else(|| apps.join("Code/User/mcp.json"))
            }
            Self::Codex => folder("CODEX_HOME", ".codex").join("config.toml"),
            Self::Gemini => folder("GEMINI_CLI_HOME", "").join(".gemini/settings.json"),
            // opencode reads both files, and the `.jsonc` one wins.
            Self::Opencode => Some(config.join("opencode/opencode.jsonc"))
                .filter(|file| file.exists())
                .unwrap_or_else(|| config.join("opencode/opencode.json")),
        })
    }

    /// Whether its model can run commands, which get the client's environment.
    pub fn has_shell(self) -> bool {
        self != Self::ClaudeDesktop
    }

    /// The command that starts it, if it runs in a terminal.
    pub fn program(self) -> Option<&'static str> {
        match self {
            Self::ClaudeCode => Some("claude"),
            Self::Codex => Some("codex"),
            Self::Gemini => Some("gemini"),
            Self::Opencode => Some("opencode"),
            Self::ClaudeDesktop | Self::Cursor | Self::Vscode | Self::VscodePortable => None,
        }
    }

    /// The client whose format this file has.
    pub fn reading(self, file: &Path) -> Self {
        let is_portable = PORTABLE_FILES.iter().any(|name| file.ends_with(name));
        if self == Self::Vscode && is_portable { Self::VscodePortable } else { self }
    }

    fn has_entry(self, file: &Path, name: &str) -> bool {
        let text = files::read_text(file).ok().flatten().unwrap_or_default();
        self.open(&text, name).is_ok_and(|entry| entry.get(&[]) != Some(serde_json::json!({})))
    }

    /// The key under which it keeps its servers.
    fn list(self) -> &'static str {
        match self {
            Self::Codex => "mcp_servers",
            Self::Vscode => "servers",
            Self::Opencode => "mcp",
            _ => "mcpServers",
        }
    }

    fn open(self, text: &str, name: &str) -> Result<Box<dyn Document>, String> {
        self.open_at(text, &[self.list(), name])
    }

    fn open_at(self, text: &str, at: &[&str]) -> Result<Box<dyn Document>, String> {
        let (comments, trailing_commas) = match self {
            Self::Codex => return Ok(Box::new(Toml::open(text, at)?)),
            Self::ClaudeCode | Self::ClaudeDesktop | Self::Cursor => (false, false),
            Self::Vscode | Self::VscodePortable | Self::Opencode => (true, true),
            Self::Gemini => (true, false),
        };
        Ok(Box::new(Json::open(text, at, comments, trailing_commas)?))
    }

    /// How this client's file refers to an environment variable. Codex has separate fields for that.
    fn reference(self, name: &str) -> String {
        match self {
            Self::Cursor | Self::Vscode => format!("${{env:{name}}}"),
            Self::Opencode => format!("{{env:{name}}}"),
            _ => format!("${{{name}}}"),
        }
    }
}
