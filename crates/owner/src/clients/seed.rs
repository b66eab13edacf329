//! The settings that a jail's home starts with: the owner's own, less every credential.
//!
//! They are written only into a new folder. Later the jail may have put links there.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use sovr_core::{Error, Result};
use sovr_home::{IdentityDir, files};
use sovr_jail::{Jail, SOCKETS_VAR, is_own_variable};

use super::{Client, Entry};

const NAME: &str = "sovr";
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Each client that runs in a terminal, its file in the jail's home, and its list of servers.
const CLIENTS: [(Client, &str, &str); 4] = [
    (Client::ClaudeCode, ".claude.json", "mcpServers"),
    (Client::Codex, ".codex/config.toml", "mcp_servers"),
    (Client::Gemini, ".gemini/settings.json", "mcpServers"),
    (Client::Opencode, ".config/opencode/opencode.json", "mcp"),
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
/// Where another server's entry may have a token.
const PRIVATE_FIELDS: [&str; 6] =
    ["env", "environment", "headers", "http_headers", "oauth", "bearer_token"];
/// These name mirrors, and often hold tokens too.
const PACKAGE_SETTINGS: [&str; 5] =
    [".cargo/config.toml", ".npmrc", ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml"];

/// `None` if the home exists. Otherwise it names the MCP servers that were left out.
pub fn create(home: &Path, dir: &IdentityDir, project: &Path) -> Result<Option<Vec<String>>> {
    let Some(parent) = home.parent().filter(|_| !home.exists()) else { return Ok(None) };
    files::create_dir(parent)?;
    let (draft, mut left_out) = (files::private_temp_dir(parent)?, Vec::new());
    let put = |name: &str, text: &str| {
        let path = draft.path().join(name);
        path.parent().into_iter().try_for_each(files::create_dir)?;
        files::replace(&path, text.as_bytes()).map(|()| path)
    };
    for (client, name, list) in CLIENTS {
        let mut settings = read(&client.file(NAME)?);
        if client == Client::ClaudeCode {
            let project = project.to_string_lossy();
            let trust =
                settings.get("projects").map(|it| it[&*project]["hasTrustDialogAccepted"] == true);
            settings.retain(|key, _| KEPT_OF_CLAUDE.contains(&key.as_str()));
            settings.insert(
                "projects".into(),
                json!({ project: { "hasTrustDialogAccepted": trust == Some(true) } }),
            );
        }
        let servers = settings.get_mut(list).and_then(Value::as_object_mut);
        let entry = own_entry(client, dir, servers.map(|it| take_private(it, &mut left_out)))?;
        let text = match client {
            Client::Codex => {
                toml_edit::ser::to_string_pretty(&settings).map_err(Error::internal)?
            }
            _ => format!("{:#}", Value::Object(settings)),
        };
        entry.write(&put(name, &text)?)?;
    }
    let user_home = std::env::home_dir().unwrap_or_default();
    let claude =
        std::env::var_os("CLAUDE_CONFIG_DIR").map(|it| PathBuf::from(it).join("settings.json"));
    let settings = read(&claude.unwrap_or_else(|| user_home.join(CLAUDE_SETTINGS)));
    put(CLAUDE_SETTINGS, &format!("{:#}\n", Value::Object(settings)))?;
    for name in PACKAGE_SETTINGS {
        if let Ok(Some(text)) = files::read_text(&user_home.join(name)) {
            put(
                name,
                &String::from_iter(text.split_inclusive('\n').filter(|it| !may_hold_login(it))),
            )?;
        }
    }
    // Another run may have been quicker.
    files::rename(draft.path(), home)
        .or_else(|error| if home.exists() { Ok(()) } else { Err(error) })?;
    left_out.sort();
    left_out.dedup();
    Ok(Some(left_out))
}

/// The variables in which Codex's own settings say that its model's key is.
pub fn key_variables(program: &Path) -> Vec<String> {
    let file = Client::Codex.file(NAME).ok().filter(|_| program.ends_with("codex"));
    let providers = file.and_then(|file| read(&file).remove("model_providers"));
    let providers = providers.iter().filter_map(Value::as_object).flat_map(Map::values);
    providers.filter_map(|provider| Some(provider["env_key"].as_str()?.to_owned())).collect()
}

/// Keeps the name and the tools that the owner's own entry for this identity has.
fn own_entry(
    client: Client,
    dir: &IdentityDir,
    earlier: Option<Vec<(String, Vec<String>)>>,
) -> Result<Entry> {
    let is_ours = |(_, words): &(_, Vec<String>)| words.iter().any(|word| dir.answers_to(word));
    let (name, words) =
        earlier.into_iter().flatten().find(is_ours).unwrap_or((NAME.into(), Vec::new()));
    let tools = words.into_iter().skip_while(|word| word != "--tools").take(2);
    let args = ["mcp".to_owned()].into_iter().chain(tools).collect();
    Entry::jailed(client, &name, &Jail::program_inside()?, args, SOCKETS_VAR)
}

/// Removes the servers that may have a token, and sovr's own, whose names and words it gives.
fn take_private(
    servers: &mut Map<String, Value>,
    left_out: &mut Vec<String>,
) -> Vec<(String, Vec<String>)> {
    let mut own = Vec::new();
    servers.retain(|name, server| {
        let words =
            ["command", "args", "url", "httpUrl"].iter().flat_map(|field| match &server[field] {
                Value::Array(words) => words.as_slice(),
                word => std::slice::from_ref(word),
            });
        let words = Vec::from_iter(words.filter_map(Value::as_str).map(str::to_owned));
        let program = words.first().map(Path::new);
        let is_filled = |field: &&str| server.get(field).is_some_and(|it| *it != json!({}));
        if name == NAME
            || program.is_some_and(|it| it.ends_with("sovr") || it.ends_with("sovr-mcp"))
        {
            own.push((name.clone(), words));
        } else if PRIVATE_FIELDS.iter().any(is_filled)
            || words.iter().any(|word| may_hold_login(word))
        {
            left_out.push(sovr_core::text::printable(name, 64));
        } else {
            return true;
        }
        false
    });
    own
}

/// Without sovr's own variables. A file that its client could not read either counts as empty.
fn read(path: &Path) -> Map<String, Value> {
    let text = files::read_text_up_to(path, MAX_FILE_BYTES).ok().flatten().unwrap_or_default();
    let parsed: Option<Value> = match path.extension().is_some_and(|it| it == "toml") {
        true => toml_edit::de::from_str(&text).ok(),
        false => jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok(),
    };
    let Some(Value::Object(mut settings)) = parsed else { return Map::new() };
    drop_own_variables(&mut settings);
    settings
}

fn drop_own_variables(settings: &mut Map<String, Value>) {
    settings.retain(|key, _| !is_own_variable(key.as_ref()));
    settings.values_mut().filter_map(Value::as_object_mut).for_each(drop_own_variables);
}

fn may_hold_login(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let after_scheme = text.split_once("://").map(|(_, rest)| rest);
    ["token", "password", "secret", "auth", "key"].iter().any(|word| text.contains(word))
        || after_scheme.is_some_and(|rest| rest.contains(['@', '?']))
}
