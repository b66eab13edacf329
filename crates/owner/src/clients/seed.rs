//! The settings that a jail's home starts with: the owner's own, less what may be a credential.
//!
//! They are written only into a new folder. Later the jail may have put links there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use sovr_core::{Error, Result};
use sovr_home::{IdentityDir, files};
use sovr_jail::{Jail, PATH_VAR, SOCKETS_VAR};

use super::credentials::LeftOut;
use super::document::{MAX_FILE_BYTES, edit_file};
use super::server::Fields;
use super::{Client, Entry};

const NAME: &str = "sovr";
/// In a run's folder.
const WRAPPED_FILE: &str = "wrapped-servers.json";
/// Each client that runs in a terminal, and its file in the jail's home.
const CLIENTS: [(Client, &str); 4] = [
    (Client::ClaudeCode, ".claude.json"),
    (Client::Codex, ".codex/config.toml"),
    (Client::Gemini, ".gemini/settings.json"),
    (Client::Opencode, ".config/opencode/opencode.json"),
];
/// Its file also has its account, and the history of every project.
const KEPT_OF_CLAUDE: [&str; 6] = [
    "mcpServers",
    "theme",
    "editorMode",
    "hasCompletedOnboarding",
    "lastOnboardingVersion",
    "customApiKeyResponses",
];
const CLAUDE_SETTINGS: &str = ".claude/settings.json";
/// Codex runs each command in a login shell.
const LOGIN_SCRIPTS: [&str; 2] = [".profile", ".zprofile"];
/// These name mirrors.
const PACKAGE_SETTINGS: [&str; 5] =
    [".cargo/config.toml", ".npmrc", ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml"];

type Settings = Map<String, Value>;

/// A home that is being filled.
struct Draft<'a> {
    folder: &'a Path,
    left_out: LeftOut,
}

/// `None` if the home exists. Otherwise it names what was left out.
pub fn create(home: &Path, dir: &IdentityDir, project: &Path) -> Result<Option<Vec<String>>> {
    let Some(parent) = home.parent().filter(|_| !home.exists()) else { return Ok(None) };
    files::create_dir(parent)?;
    let folder = files::private_temp_dir(parent)?;
    let mut draft = Draft { folder: folder.path(), left_out: LeftOut::default() };
    for (client, name) in CLIENTS {
        let settings = draft.read(&client.file(NAME)?);
        let mut settings =
            if client == Client::ClaudeCode { for_project(settings, project) } else { settings };
        let servers = settings.get_mut(client.list()).and_then(Value::as_object_mut);
        let own = servers.map(|servers| draft.take_servers(servers)).unwrap_or_default();
        own_entry(client, dir, own)?.write(&draft.put_settings(name, settings)?)?;
    }
    let user_home = std::env::home_dir().unwrap_or_default();
    let moved =
        std::env::var_os("CLAUDE_CONFIG_DIR").map(|it| PathBuf::from(it).join("settings.json"));
    let settings = draft.read(&moved.unwrap_or_else(|| user_home.join(CLAUDE_SETTINGS)));
    draft.put_settings(CLAUDE_SETTINGS, settings)?;
    for name in LOGIN_SCRIPTS {
        draft.put(name, &format!("export PATH=\"${{{PATH_VAR}:-$PATH}}\"\n"))?;
    }
    for name in PACKAGE_SETTINGS {
        let Ok(Some(text)) = files::read_text(&user_home.join(name)) else { continue };
        if is_toml(name.as_ref()) {
            let settings = draft.read(&user_home.join(name));
            draft.put_settings(name, settings)?;
        } else {
            let text = draft.left_out.clean_lines(&text);
            draft.put(name, &text)?;
        }
    }
    match files::rename(folder.path(), home) {
        // Another run was quicker.
        Err(_) if home.exists() => Ok(None),
        renamed => renamed.map(|()| Some(Vec::from_iter(draft.left_out.0))),
    }
}

/// Puts the owner's wrapped servers into a run's folder, for [`add_wrapped_servers`]. It names what it
/// has left out of them.
pub fn offer_wrapped_servers(folder: &Path, project: &Path) -> Result<Vec<String>> {
    let (mut by_file, mut left_out) = (BTreeMap::<_, Settings>::new(), LeftOut::default());
    for (client, file) in CLIENTS {
        let settings = read_if_wrapping(&client.file(NAME)?).unwrap_or_default();
        let settings =
            if client == Client::ClaudeCode { for_project(settings, project) } else { settings };
        for (name, server) in
            settings.get(client.list()).and_then(Value::as_object).into_iter().flatten()
        {
            let wrapped =
                server.as_object().cloned().map(Fields).filter(|it| it.profile().is_some());
            if let Some(Fields(fields)) = wrapped.and_then(|it| it.for_jail(name, &mut left_out)) {
                by_file.entry(file).or_default().insert(name.clone(), fields.into());
            }
        }
    }
    if !by_file.is_empty() {
        files::write_json(&folder.join(WRAPPED_FILE), &json!({ "files": by_file }))?;
    }
    Ok(left_out.0.into_iter().collect())
}

/// Makes the wrapped servers in the jail's home those that were offered. This runs inside the jail,
/// where a link in that home leads nowhere else.
pub fn add_wrapped_servers(folder: &Path) -> Result<()> {
    let offered = files::read_json::<Value>(&folder.join(WRAPPED_FILE), "")?.unwrap_or_default();
    let Some(home) = std::env::home_dir() else { return Ok(()) };
    for (client, file) in CLIENTS {
        let (path, wanted) = (home.join(file), &offered["files"][file]);
        let present = if wanted.is_null() {
            read_if_wrapping(&path)
        } else {
            read(&path).filter(|_| path.exists())
        };
        let Some(present) = present.map(|it| it.get(client.list()).cloned().unwrap_or_default())
        else {
            continue;
        };
        let is_ours = |name: &str| {
            present[name].as_object().is_none_or(|it| Fields(it.clone()).profile().is_some())
        };
        let names = [&present, wanted].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        for name in BTreeSet::from_iter(names)
            .into_iter()
            .filter(|it| is_ours(it) && present[it] != wanted[it])
        {
            edit_file(&path, "Change the server by hand.", |old| {
                let mut servers = client.open_at(old, &[client.list()])?;
                servers.remove(&[], name)?;
                let mut fields = wanted[name].as_object().into_iter().flatten();
                fields.try_for_each(|(key, value)| servers.set(&[name], key, value))?;
                Ok(servers.text())
            })?;
        }
    }
    Ok(())
}

/// The variables in which Codex's own settings say that its model's key is.
pub fn key_variables(program: &Path) -> Vec<String> {
    let file = Client::Codex.file(NAME).ok().filter(|_| program.ends_with("codex"));
    let providers = file.and_then(|file| read(&file)?.remove("model_providers"));
    let providers = providers.iter().filter_map(Value::as_object).flat_map(Map::values);
    providers.filter_map(|provider| Some(provider["env_key"].as_str()?.to_owned())).collect()
}

impl Draft<'_> {
    fn read(&mut self, path: &Path) -> Settings {
        read(path).unwrap_or_else(|| {
            self.left_out.0.insert(format!("all of {}, which does not parse", path.display()));
            Settings::new()
        })
    }

    /// Removes the servers that may have a token, and sovr's own, whose names and words it gives.
    fn take_servers(&mut self, servers: &mut Settings) -> Vec<(String, Vec<String>)> {
        let mut own = Vec::new();
        servers.retain(|name, server| {
            let words =
                ["command", "args", "url", "httpUrl"].iter().flat_map(|field| {
                    match &server[field] {
                        Value::Array(words) => words.as_slice(),
                        word => std::slice::from_ref(word),
                    }
                });
            let words = Vec::from_iter(words.filter_map(Value::as_str).map(str::to_owned));
            let fields = Fields(server.as_object().cloned().unwrap_or_default());
            // Every run adds these itself.
            if fields.profile().is_some() {
                return false;
            }
            if name != NAME && !fields.is_sovr() {
                return self.left_out.keeps_server(name, server, &words);
            }
            own.push((name.clone(), words));
            false
        });
        own
    }

    fn put_settings(&mut self, name: &str, mut settings: Settings) -> Result<PathBuf> {
        self.left_out.clean(&mut settings);
        let text = match is_toml(name.as_ref()) {
            true => toml_edit::ser::to_string_pretty(&settings).map_err(Error::internal)?,
            false => format!("{:#}\n", Value::Object(settings)),
        };
        self.put(name, &text)
    }

    fn put(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        path.parent().into_iter().try_for_each(files::create_dir)?;
        files::replace(&path, text.as_bytes()).map(|()| path)
    }
}

/// Of Claude Code's file, what holds for this project. The home serves no other.
fn for_project(mut settings: Settings, project: &Path) -> Settings {
    let project = project.to_string_lossy();
    let own = settings.get("projects").map(|all| all[&*project].clone()).unwrap_or_default();
    settings.retain(|key, _| KEPT_OF_CLAUDE.contains(&key.as_str()));
    let tables = [settings.get("mcpServers"), own.get("mcpServers")];
    let servers = Map::from_iter(
        tables.into_iter().flatten().filter_map(Value::as_object).flat_map(Map::clone),
    );
    let trust = json!({ "hasTrustDialogAccepted": own["hasTrustDialogAccepted"] == true });
    settings.extend([
        ("mcpServers".into(), servers.into()),
        ("projects".into(), json!({ project: trust })),
    ]);
    settings
}

/// Keeps the name and the tools that the owner's own entry for this identity has.
fn own_entry(
    client: Client,
    dir: &IdentityDir,
    earlier: Vec<(String, Vec<String>)>,
) -> Result<Entry> {
    let is_ours = |(_, words): &(_, Vec<String>)| words.iter().any(|word| dir.answers_to(word));
    let (name, words) = earlier.into_iter().find(is_ours).unwrap_or((NAME.into(), Vec::new()));
    let tools = words.into_iter().skip_while(|word| word != "--tools").take(2);
    let args = ["mcp".to_owned()].into_iter().chain(tools).collect();
    Entry::jailed(client, &name, &Jail::program_inside()?, args, SOCKETS_VAR)
}

/// Claude Code's file can be large, and takes longer to parse than a jail to start.
fn read_if_wrapping(path: &Path) -> Option<Settings> {
    let text = files::read_text_up_to(path, MAX_FILE_BYTES).ok().flatten();
    text.filter(|it| it.contains("--profile")).and_then(|_| read(path))
}

/// `None` if it is there and cannot be read.
fn read(path: &Path) -> Option<Settings> {
    match files::read_text_up_to(path, MAX_FILE_BYTES).ok()?.filter(|text| !text.trim().is_empty())
    {
        None => Some(Settings::new()),
        Some(text) if is_toml(path) => toml_edit::de::from_str(&text).ok(),
        Some(text) => jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok(),
    }
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "toml")
}
