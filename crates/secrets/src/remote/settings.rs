//! Where the broker is and which agent we are: from the environment, else `~/.abadge/config.json`.

use std::env::{self, VarError};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use sovr_core::text::shell_word;
use sovr_core::{Error, Result};
use sovr_home::files;

use super::link::BrokerUrl;
use crate::AgentKey;

const URL: &str = "ABADGE_API_URL";
const AGENT: &str = "ABADGE_AGENT_ID";
const MCP_AGENT: &str = "ABADGE_MCP_AGENT_ID";
const KEY: &str = "ABADGE_PRIVATE_KEY";
const MCP_KEY: &str = "ABADGE_MCP_PRIVATE_KEY";
const KEY_PATH: &str = "ABADGE_PRIVATE_KEY_PATH";
/// It cannot authenticate, but whoever sets it wants a broker, and must not get the local vault.
const API_KEY: &str = "ABADGE_AUTH_TOKEN";
const CONFIG: &str = ".abadge/config.json";
const HOW_TO_GET: &str = "`sovr agent add NAME`, run beside the broker, prints every setting.";

/// All that an agent needs to authenticate.
pub struct RemoteSettings {
    pub(super) url: BrokerUrl,
    pub(super) agent_id: String,
    pub(super) key: AgentKey,
}

struct Sources {
    /// Without the empty ones, which is how clients' forms pass a field that was left blank.
    variables: Vec<(&'static str, String)>,
    user_home: Option<PathBuf>,
}

/// A setting's text, and where it came from.
struct Setting {
    text: String,
    origin: String,
}

impl RemoteSettings {
    /// `None` when nothing names a broker. Half a configuration is an error.
    pub fn load() -> Result<Option<Self>> {
        let sources = Sources::of_process()?;
        let has_config = sources.config_path().is_some_and(|path| path.symlink_metadata().is_ok());
        (has_config || !sources.variables.is_empty()).then(|| sources.resolve(None)).transpose()
    }

    /// The same agent and key, for the broker that `--connect` names.
    pub fn load_for(url: &str) -> Result<Self> {
        let url = Setting { text: url.trim().to_owned(), origin: "--connect".to_owned() };
        Sources::of_process()?.resolve(Some(url))
    }
}

impl Sources {
    fn of_process() -> Result<Self> {
        let mut variables = Vec::new();
        for name in [URL, AGENT, MCP_AGENT, KEY, MCP_KEY, KEY_PATH, API_KEY] {
            match env::var(name) {
                Ok(text) if !text.trim().is_empty() => variables.push((name, text)),
                Ok(_) | Err(VarError::NotPresent) => {}
                Err(VarError::NotUnicode(_)) => {
                    return Err(unusable(format!("{name} is not UTF-8 text."), "Set it again."));
                }
            }
        }
        Ok(Self { variables, user_home: env::home_dir() })
    }

    fn resolve(&self, url: Option<Setting>) -> Result<RemoteSettings> {
        let url = self.or_config(url.or_else(|| self.variable(URL)), "apiUrl")?;
        let agent = self.variable(MCP_AGENT).or_else(|| self.variable(AGENT));
        let agent = self.or_config(agent, "agentId")?;
        let key = self.key()?;

        let found = [
            (url.is_some(), format!("{URL} (apiUrl)")),
            (agent.is_some(), format!("{AGENT} (agentId)")),
            (key.is_some(), format!("{KEY_PATH} (privateKeyPath) or {KEY}")),
        ];
        let (Some(url), Some(agent), Some(key)) = (url, agent, key) else {
            let missing: Vec<_> = found.into_iter().filter(|s| !s.0).map(|s| s.1).collect();
            return Err(unusable(
                format!("The broker's settings are incomplete. Missing: {}.", missing.join("; ")),
                format!(
                    "Set each variable, or the field in brackets at the top level of ~/{CONFIG}. \
                     {HOW_TO_GET}"
                ),
            ));
        };
        let is_id_char = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if agent.text.len() > 128 || !agent.text.chars().all(is_id_char) {
            return Err(unusable(format!("{} is not an agent's id.", agent.origin), HOW_TO_GET));
        }
        let url = BrokerUrl::parse(&url.text).map_err(|cause| {
            let message = format!("{} is not a broker's URL: {cause}.", url.origin);
            unusable(message, "Give it as https://HOST or http://127.0.0.1:PORT.")
        })?;
        Ok(RemoteSettings { url, agent_id: agent.text, key })
    }

    fn key(&self) -> Result<Option<AgentKey>> {
        let jwk = match (self.variable(MCP_KEY), self.variable(KEY), self.variable(KEY_PATH)) {
            (Some(inline), ..) | (None, Some(inline), None) => Some(inline),
            (None, Some(_), Some(_)) => {
                let message = format!("Both {KEY} and {KEY_PATH} are set.");
                return Err(unusable(message, "Set exactly one of them."));
            }
            (None, None, path) => {
                let path = self.or_config(path, "privateKeyPath")?;
                path.map(|path| self.read_key_file(&path)).transpose()?
            }
        };
        let parse = |jwk: Setting| {
            AgentKey::parse(&jwk.text).map_err(|error| {
                let message = format!("{} holds no usable key. {}", jwk.origin, error.message);
                unusable(message, error.hint)
            })
        };
        jwk.map(parse).transpose()
    }

    fn read_key_file(&self, setting: &Setting) -> Result<Setting> {
        let path = match (Path::new(&setting.text).strip_prefix("~"), &self.user_home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => PathBuf::from(&setting.text),
        };
        // The setting is shown only once it is known to be a path: it may be a pasted key.
        let no_file = |cause: String| {
            unusable(
                format!("{} names no key file: {cause}.", setting.origin),
                format!("Give the file's absolute path. The key's own text belongs in {KEY}."),
            )
        };
        let metadata = fs::metadata(&path).map_err(|cause| no_file(cause.to_string()))?;
        let origin = shell_word(&path.to_string_lossy());
        if metadata.is_dir() {
            return Err(no_file(format!("{origin} is a folder")));
        }
        let mode = metadata.permissions().mode() & 0o777;
        if mode & 0o077 != 0 {
            return Err(unusable(
                format!("The key file {origin} is open to other users (mode {mode:04o})."),
                format!("Run `chmod 600 {origin}`."),
            ));
        }
        Ok(Setting { text: files::read_text(&path)?.unwrap_or_default(), origin })
    }

    fn variable(&self, name: &str) -> Option<Setting> {
        let (_, text) = self.variables.iter().find(|(set, _)| *set == name)?;
        Some(Setting { text: text.trim().to_owned(), origin: name.to_owned() })
    }

    /// The file is read only for what the environment leaves open.
    fn or_config(&self, given: Option<Setting>, field: &str) -> Result<Option<Setting>> {
        let Some(path) = self.config_path().filter(|_| given.is_none()) else { return Ok(given) };
        let Some(text) = files::read_text(&path)? else { return Ok(None) };
        let mut config: Map<String, Value> = serde_json::from_str(&text).map_err(|cause| {
            let place = format!("line {}, column {}", cause.line(), cause.column());
            let message = format!("{} is not a JSON object ({place}).", path.display());
            unusable(message, "Mend it, or remove it to use the vault in this home.")
        })?;
        let origin = format!("{field} in {}", path.display());
        match config.remove(field) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => {
                let text = text.trim().to_owned();
                Ok((!text.is_empty()).then_some(Setting { text, origin }))
            }
            Some(_) => Err(unusable(format!("{origin} is not a string."), "Put it in quotes.")),
        }
    }

    fn config_path(&self) -> Option<PathBuf> {
        Some(self.user_home.as_ref()?.join(CONFIG))
    }
}

fn unusable(message: String, hint: impl Into<String>) -> Error {
    Error::not_configured(message, hint)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tempfile::TempDir;

    use super::*;

    const SEED: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8";

    fn jwk() -> String {
        let x = "A6EHv_POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg";
        json!({ "kty": "OKP", "crv": "Ed25519", "d": SEED, "x": x }).to_string()
    }

    /// A user's home with a complete config file and its key, both as Windows saves them.
    fn configured() -> TempDir {
        let home = TempDir::new().unwrap();
        files::create_dir(&home.path().join(".abadge")).unwrap();
        let config = json!({
            "apiUrl": "http://127.0.0.1:1/",
            "agentId": "from-file",
            "privateKeyPath": "~/key.jwk",
            "localAgents": { "mcp": { "agentId": "nested" } },
        });
        for (name, text) in [(CONFIG, config.to_string()), ("key.jwk", jwk())] {
            let text = format!("\u{feff}{text}\r\n");
            files::replace(&home.path().join(name), text.as_bytes()).unwrap();
        }
        home
    }

    fn resolve(home: &TempDir, variables: &[(&'static str, &str)]) -> Result<RemoteSettings> {
        let variables = variables.iter().map(|&(name, text)| (name, text.to_owned())).collect();
        Sources { variables, user_home: Some(home.path().to_owned()) }.resolve(None)
    }

    #[track_caller]
    fn assert_refused(home: &TempDir, variables: &[(&'static str, &str)], cause: &str) {
        let error = resolve(home, variables).err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains(SEED), "{error}");
    }

    #[test]
    fn an_override_beats_a_variable_which_beats_the_file() {
        let home = configured();
        let agent = |variables| resolve(&home, variables).unwrap().agent_id;
        assert_eq!(agent(&[]), "from-file");
        assert_eq!(agent(&[(AGENT, "generic")]), "generic");
        assert_eq!(agent(&[(AGENT, "generic"), (MCP_AGENT, "mcp")]), "mcp");
        let url = resolve(&home, &[(URL, "http://127.0.0.1:2")]).unwrap().url;
        assert_eq!(url.to_string(), "http://127.0.0.1:2");

        assert!(resolve(&home, &[(MCP_KEY, &jwk()), (KEY, "x"), (KEY_PATH, "x")]).is_ok());
        assert_refused(&home, &[(KEY, "x")], "ABADGE_PRIVATE_KEY holds no usable key");
        assert_refused(&home, &[(KEY, &jwk()), (KEY_PATH, "~/key.jwk")], "exactly one");
    }

    #[test]
    fn a_damaged_file_matters_only_when_it_is_needed() {
        let home = configured();
        fs::write(home.path().join(CONFIG), format!("\"{SEED}\"")).unwrap();
        assert_refused(&home, &[], "config.json is not a JSON object (line 1");
        assert!(resolve(&home, &[(URL, "http://[::1]:1"), (AGENT, "a"), (KEY, &jwk())]).is_ok());
    }

    #[test]
    fn a_key_in_the_wrong_place_is_refused_and_not_shown() {
        let home = configured();
        for name in [URL, AGENT, KEY_PATH] {
            assert_refused(&home, &[(name, &jwk())], name);
        }
        let readable = fs::Permissions::from_mode(0o640);
        fs::set_permissions(home.path().join("key.jwk"), readable).unwrap();
        assert_refused(&home, &[], "chmod 600");
    }
}
