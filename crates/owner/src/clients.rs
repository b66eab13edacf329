//! The configuration with which each MCP client starts sovr.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::{Value, json};
use sovr_core::text::printable;
use sovr_core::{Code, Error, Result};
use sovr_home::postgres::{DATABASE_URL_VAR, PASSWORD_VAR};
use sovr_home::settings::CREDENTIAL_VARIABLES;
use sovr_home::{IdentityDir, files};
use sovr_keys::{Custody, PASSPHRASE_VAR, passphrase_var};
use toml_edit::{Array, DocumentMut, Item, Table, value};

/// Claude Code keeps its history in the same file.
const MAX_FILE_BYTES: u64 = 64 << 20;
const SESSION_BUS_VAR: &str = "DBUS_SESSION_BUS_ADDRESS";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    Codex,
}

/// One server in one client's file.
pub struct Entry {
    client: Client,
    name: String,
    command: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    /// Variables that the client must pass on, and whose values are not for a file.
    passed_on: Vec<String>,
}

impl Client {
    /// The user's own file, which holds in every project.
    pub fn file(self) -> Result<PathBuf> {
        let folder = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let user = std::env::home_dir().ok_or_else(|| {
            Error::new(Code::NotConfigured, "This user has no home folder.", "Pass --file.")
        })?;
        let apps = match cfg!(target_os = "macos") {
            true => user.join("Library/Application Support"),
            false => folder("XDG_CONFIG_HOME").unwrap_or_else(|| user.join(".config")),
        };
        Ok(match self {
            Self::ClaudeCode => folder("CLAUDE_CONFIG_DIR").unwrap_or(user).join(".claude.json"),
            Self::ClaudeDesktop => apps.join("Claude/claude_desktop_config.json"),
            Self::Cursor => user.join(".cursor/mcp.json"),
            Self::Vscode => apps.join("Code/User/mcp.json"),
            Self::Codex => folder("CODEX_HOME").unwrap_or(user.join(".codex")).join("config.toml"),
        })
    }
}

impl Entry {
    /// Pins the identity, and carries this terminal's settings along.
    pub fn new(
        client: Client,
        name: &str,
        dir: &IdentityDir,
        database: Option<&str>,
    ) -> Result<Self> {
        let (home, program) = (dir.home(), std::env::current_exe().map_err(Error::internal)?);
        let mut args =
            vec!["mcp", "--home", text_of(home.root())?, "--identity", dir.address().as_str()];
        args.extend(database.into_iter().flat_map(|url| ["--database-url", url]));

        // Under an owner key, the signed ones hold by themselves.
        let commons = home.commons();
        let given = dir.given_variables().chain(commons.given_variables());
        let is_unsigned = home.owner()?.is_none();
        let env = given.filter(|(_, value)| is_unsigned && !value.is_empty()).collect();

        let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let own_passphrase = passphrase_var(dir.address());
        let others = [own_passphrase.as_str(), "ARKIV_PRIVATE_KEY", DATABASE_URL_VAR];
        let mut passed_on =
            Vec::from_iter(CREDENTIAL_VARIABLES.into_iter().chain(others).filter(is_set));
        passed_on.extend(home.database().map(|_| PASSWORD_VAR).filter(is_set));
        match dir.profile()?.custody {
            Custody::Env if !is_set(&own_passphrase.as_str()) => passed_on.push(PASSPHRASE_VAR),
            Custody::Keychain if client == Client::Codex => passed_on.push(SESSION_BUS_VAR),
            _ => {}
        }
        Ok(Self {
            client,
            name: name.to_owned(),
            command: text_of(&program)?.to_owned(),
            args: args.into_iter().map(str::to_owned).collect(),
            env,
            passed_on: passed_on.into_iter().map(str::to_owned).collect(),
        })
    }

    pub fn warnings(&self) -> Vec<String> {
        let warn = |name: &String| match self.client {
            Client::ClaudeDesktop => format!(
                "The server needs {name}, and Claude Desktop passes no variable on. Add it under \
                 \"env\" yourself."
            ),
            _ => format!("Start the client with {name} set. Its value is not written down."),
        };
        self.passed_on.iter().filter(|name| *name != SESSION_BUS_VAR).map(warn).collect()
    }

    /// A whole file with this entry alone.
    pub fn text(&self) -> Result<String> {
        self.merged_into("").map_err(Error::internal)
    }

    /// Keeps all else, comments too, and what the owner has added to this entry.
    pub fn write(&self, path: &Path) -> Result<()> {
        // A link into a repository of dotfiles must stay one.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let old = files::read_text_up_to(&path, MAX_FILE_BYTES)?.unwrap_or_default();
        let new = self.merged_into(&old).map_err(|why| {
            Error::invalid(
                format!("{} was left as it is: {}.", path.display(), printable(&why, 200)),
                "Correct the file, or leave out --write and add the entry by hand.",
            )
        })?;
        path.parent().into_iter().try_for_each(files::create_dir)?;
        files::replace(&path, new.as_bytes())
    }

    fn merged_into(&self, text: &str) -> Result<String, String> {
        if self.client == Client::Codex {
            self.merged_into_toml(text)
        } else {
            self.merged_into_json(text)
        }
    }

    fn merged_into_json(&self, text: &str) -> Result<String, String> {
        let text = if text.trim().is_empty() { "{}\n" } else { text };
        // Only VS Code reads comments and trailing commas.
        if self.client != Client::Vscode {
            serde_json::from_str::<serde::de::IgnoredAny>(text)
                .map_err(|cause| cause.to_string())?;
        }
        let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
        let root = CstRootNode::parse(text, &options).map_err(|cause| cause.to_string())?;
        let list = if self.client == Client::Vscode { "servers" } else { "mcpServers" };
        let entry = [list, &self.name]
            .into_iter()
            .fold(root.object_value_or_create(), |object, key| object?.object_value_or_create(key));
        let entry =
            entry.ok_or_else(|| format!("{list}.{} cannot be an object there", self.name))?;

        let mut env = self.env.clone();
        env.extend(self.passed_on.iter().filter_map(|name| match self.client {
            Client::Cursor | Client::Vscode => Some((name.clone(), format!("${{env:{name}}}"))),
            _ => None,
        }));
        let mut fields = vec![("command", json!(self.command)), ("args", json!(self.args))];
        if self.client != Client::ClaudeDesktop {
            fields.insert(0, ("type", json!("stdio")));
        }
        let set =
            |object: &jsonc_parser::cst::CstObject, key: &str, new: &Value| match object.get(key) {
                Some(old) => old.set_value(input(new)),
                None => drop(object.append(key, input(new))),
            };
        fields.iter().for_each(|(key, new)| set(&entry, key, new));
        for (name, new) in env {
            set(
                &entry.object_value_or_create("env").ok_or("env is not an object")?,
                &name,
                &json!(new),
            );
        }
        Ok(root.to_string())
    }

    fn merged_into_toml(&self, text: &str) -> Result<String, String> {
        fn table<'a>(parent: &'a mut Item, key: &str) -> Result<&'a mut Item, String> {
            let mut new = Table::new();
            new.set_implicit(true);
            let parent =
                parent.as_table_like_mut().ok_or("it has a value where a table belongs")?;
            if !parent.contains_key(key) {
                parent.insert(key, Item::Table(new));
            }
            let found = parent.get_mut(key).filter(|item| item.is_table_like());
            found.ok_or_else(|| format!("{key} is not a table"))
        }
        // The parser's whole complaint quotes the line, which may hold a key.
        let mut document = text.parse::<DocumentMut>().map_err(|cause| {
            let before = text.bytes().take(cause.span().map_or(0, |span| span.start));
            format!(
                "{} in line {}",
                cause.message(),
                1 + before.filter(|byte| *byte == b'\n').count()
            )
        })?;
        let entry = table(table(document.as_item_mut(), "mcp_servers")?, &self.name)?;
        entry["command"] = value(&self.command);
        entry["args"] = value(Array::from_iter(&self.args));
        let mut names = entry.get("env_vars").and_then(Item::as_array).cloned().unwrap_or_default();
        let is_new = |name: &&String| names.iter().all(|old| old.as_str() != Some(name));
        let added = Vec::from_iter(self.passed_on.iter().filter(is_new));
        if !added.is_empty() {
            names.extend(added);
            entry["env_vars"] = value(names);
        }
        for (name, new) in &self.env {
            table(entry, "env")?[name] = value(new);
        }
        Ok(document.to_string())
    }
}

/// Of a string, or a list of them.
fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        text => CstInputValue::String(text.as_str().unwrap_or_default().to_owned()),
    }
}

fn text_of(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        Error::invalid(format!("{} is not UTF-8.", path.display()), "Move it to a path that is.")
    })
}
