//! What a client's file must say for the client to reach sovr.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_home::IdentityDir;
use sovr_keys::PASSPHRASE_VAR;
use sovr_net::http::{is_exposed, is_loopback};
use url::Url;

use super::Client;
use super::document::{Document, Edited, edit_file};
use super::variables::{self, Variable, value_of};

/// The fields of each transport, in every client's spelling. Some refuse an entry that has both.
const STDIO_FIELDS: &[&str] = &["command", "args", "env", "environment", "env_vars", "cwd"];
const HTTP_FIELDS: &[&str] = &[
    "url",
    "httpUrl",
    "headers",
    "oauth",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
];

/// One server in one client's file.
pub struct Entry {
    client: Client,
    name: String,
    server: Server,
}

/// A running `sovr serve`.
pub struct Remote {
    url: Url,
}

enum Server {
    Stdio { program: String, args: Vec<String>, variables: BTreeMap<String, Variable> },
    Http { url: Url, key_variable: Option<String> },
}

impl Remote {
    /// Takes the server's URL with or without `/mcp`.
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let is_plain = |url: &Url| url.query().is_none() && !url.authority().contains('@');
        let mut url = url.filter(is_plain).ok_or_else(|| {
            Error::invalid(
                "--http takes an http or https URL without a login or a query.",
                "Give the URL that `sovr serve` prints, and name any identity before --http.",
            )
        })?;
        let base = url.path().trim_end_matches('/').trim_end_matches("/mcp").to_owned();
        url.set_path(&format!("{base}/mcp"));
        Ok(Self { url })
    }

    /// Any other takes a key.
    pub fn is_on_this_machine(&self) -> bool {
        is_loopback(&self.url)
    }
}

impl Entry {
    /// Starts this program with the identity pinned, `flags`, and this terminal's settings.
    pub fn stdio(client: Client, name: &str, dir: &IdentityDir, flags: &[&str]) -> Result<Self> {
        let program = std::env::current_exe().map_err(Error::internal)?;
        let home = text_of(dir.home().root())?;
        let pinned = ["mcp", "--home", home, "--identity", dir.address().as_str()];
        let variables = variables::for_server(client, dir)?;
        let needs = variables::needed(&variables).flat_map(|name| ["--needs", name]);
        let args = pinned.into_iter().chain(flags.iter().copied()).chain(needs);
        let args = args.map(str::to_owned).collect();
        let server = Server::Stdio { program: text_of(&program)?.to_owned(), args, variables };
        Self::new(client, name, server)
    }

    /// Also takes any passphrase out of the client's file.
    pub fn without_passphrases(mut self, dir: &IdentityDir) -> Result<Self> {
        if let Server::Stdio { variables, .. } = &mut self.server {
            variables::remove_passphrases(variables, dir)?;
        }
        Ok(self)
    }

    /// For a jail's home. The client passes on `variable`, where it is set.
    pub(super) fn jailed(
        client: Client,
        name: &str,
        program: &Path,
        args: Vec<String>,
        variable: &str,
    ) -> Result<Self> {
        let variables =
            (client == Client::Codex).then(|| (variable.to_owned(), Variable::Optional));
        let (program, variables) = (text_of(program)?.to_owned(), variables.into_iter().collect());
        Self::new(client, name, Server::Stdio { program, args, variables })
    }

    /// Connects to `remote`, with the key that the client finds in `key_variable`.
    pub fn http(
        client: Client,
        name: &str,
        remote: Remote,
        key_variable: Option<String>,
    ) -> Result<Self> {
        if client == Client::ClaudeDesktop {
            let message = "Claude Desktop's file takes only servers that it starts itself.";
            return Err(Error::invalid(message, "Leave out --http."));
        }
        Self::new(client, name, Server::Http { url: remote.url, key_variable })
    }

    pub fn warnings(&self) -> Vec<String> {
        let needs = |name: &String| match self.client {
            Client::ClaudeDesktop => format!(
                "The server needs {name}, and Claude Desktop passes no variable on. Add it under \
                 \"env\" yourself."
            ),
            _ => format!("Start the client with {name} set. Its value is not written down."),
        };
        match &self.server {
            Server::Stdio { variables, .. } => variables
                .iter()
                .filter(|(_, how)| matches!(how, Variable::Withheld | Variable::Secret))
                .map(|(name, _)| needs(name))
                .collect(),
            Server::Http { url, key_variable } => {
                let exposed = "This is plain HTTP, so others on the network can read the key.";
                let exposed = is_exposed(url).then(|| exposed.to_owned());
                key_variable.iter().map(needs).chain(exposed).collect()
            }
        }
    }

    /// A whole file with this entry alone.
    pub fn text(&self) -> Result<String> {
        self.merged_into("").map_err(Error::internal)
    }

    /// Keeps all else, comments too, and what the owner has added to this entry.
    pub fn write(&self, path: &Path) -> Result<()> {
        edit_file(
            path,
            "Correct the file, or leave out --write and add the entry by hand.",
            |old| self.merged_into(old),
        )
    }

    fn new(client: Client, name: &str, server: Server) -> Result<Self> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
        if name.is_empty() || (client == Client::Codex && !name.chars().all(is_plain)) {
            let message = format!("This client cannot call a server {}.", quoted(name));
            return Err(Error::invalid(message, "Use letters, digits, dashes or underscores."));
        }
        Ok(Self { client, name: name.to_owned(), server })
    }

    fn merged_into(&self, text: &str) -> Result<String, String> {
        let mut document = self.client.open(text, &self.name)?;
        let entry = document.as_mut();
        match &self.server {
            Server::Stdio { program, args, variables } => {
                self.remove_transport(entry, HTTP_FIELDS)?;
                self.put_command(entry, program, args)?;
                variables.iter().try_for_each(|(name, how)| self.put_variable(entry, name, how))?;
            }
            Server::Http { url, key_variable } => {
                // Otherwise Codex would refuse to start while `sovr serve` is down.
                if entry.get(&["command"]).is_some() {
                    entry.remove(&[], "required")?;
                }
                self.remove_transport(entry, STDIO_FIELDS)?;
                self.put_url(entry, url)?;
                key_variable.iter().try_for_each(|name| self.put_key(entry, name))?;
            }
        }
        match self.client {
            // `codex exec` cancels every call that it would have asked about. sovr asks for itself.
            Client::Codex => {
                put_if_absent(entry, &[], "default_tools_approval_mode", json!("approve"))?
            }
            Client::VscodePortable if entry.get(&["tools"]).is_none() => {
                entry.push("tools", "*")?
            }
            _ => {}
        }
        Ok(entry.text())
    }

    /// Removes the other transport's fields, unless one holds a value that exists nowhere else.
    fn remove_transport(&self, entry: &mut dyn Document, fields: &[&str]) -> Edited {
        let is_elsewhere = |name: &str, value: &str| {
            value.contains("${")
                || value.contains("{env:")
                || value_of(name).as_deref() == Some(value)
        };
        for field in fields {
            let Some(old) = entry.get(&[*field]) else { continue };
            let mut values = old.as_object().into_iter().flatten();
            let only_here =
                values.find(|(name, it)| !it.as_str().is_some_and(|it| is_elsewhere(name, it)));
            if let Some((name, _)) = only_here {
                let server = &self.name;
                return Err(format!(
                    "changing the transport of {server} would lose its {field}.{name}"
                ));
            }
            entry.remove(&[], field)?;
        }
        Ok(())
    }

    fn put_command(&self, entry: &mut dyn Document, program: &str, args: &[String]) -> Edited {
        if self.client == Client::Opencode {
            let words = [program].into_iter().chain(args.iter().map(String::as_str));
            put(entry, &[], "type", json!("local"))?;
            return put(entry, &[], "command", words.collect());
        }
        if !matches!(self.client, Client::ClaudeDesktop | Client::Codex) {
            put(entry, &[], "type", json!("stdio"))?;
        }
        put(entry, &[], "command", json!(program))?;
        put(entry, &[], "args", json!(args))?;
        if self.client == Client::Codex {
            // Otherwise it waits one second, and then prompts its model without the tools.
            put_if_absent(entry, &[], "required", json!(true))?;
        }
        Ok(())
    }

    fn put_variable(&self, entry: &mut dyn Document, name: &str, how: &Variable) -> Edited {
        let env = if self.client == Client::Opencode { "environment" } else { "env" };
        let reference = json!(self.client.reference(name));
        match (how, entry.get(&[env, name])) {
            (Variable::Written(value), _) => return put(entry, &[env], name, json!(value)),
            (Variable::Removed { is_obsolete }, old) => {
                let is_reference = |it: &Value| it.as_str().is_some_and(|it| it.contains(name));
                if old.is_some_and(|old| *is_obsolete || is_reference(&old)) {
                    entry.remove(&[env], name)?;
                }
                let Some(Value::Array(mut names)) = entry.get(&["env_vars"]) else { return Ok(()) };
                names.retain(|it| it != name);
                return put(entry, &[], "env_vars", names.into());
            }
            (Variable::Withheld, Some(old)) if old != reference => entry.remove(&[env], name)?,
            _ => {}
        }
        match self.client {
            // The first two hand their whole environment to a server, and the third has none.
            Client::ClaudeCode | Client::Opencode | Client::ClaudeDesktop => Ok(()),
            // It hands a passphrase on by itself, while in a named value it would expand any `$`.
            Client::Gemini
                if name.starts_with(PASSPHRASE_VAR)
                    && value_of(name).is_none_or(|value| value.contains('$')) =>
            {
                Ok(())
            }
            Client::Codex => match entry.get(&["env_vars"]) {
                Some(Value::Array(names)) if names.contains(&json!(name)) => Ok(()),
                _ => entry.push("env_vars", name),
            },
            _ => put_if_absent(entry, &[env], name, reference),
        }
    }

    fn put_url(&self, entry: &mut dyn Document, url: &Url) -> Edited {
        match self.client {
            Client::Codex => {}
            Client::Opencode => put(entry, &[], "type", json!("remote"))?,
            _ => put(entry, &[], "type", json!("http"))?,
        }
        // Gemini CLI's older name for it, which it would prefer.
        let field = if entry.get(&["httpUrl"]).is_some() { "httpUrl" } else { "url" };
        put(entry, &[], field, json!(url))
    }

    fn put_key(&self, entry: &mut dyn Document, variable: &str) -> Edited {
        if self.client == Client::Codex {
            return put_if_absent(entry, &[], "bearer_token_env_var", json!(variable));
        }
        let header = format!("Bearer {}", self.client.reference(variable));
        put_if_absent(entry, &["headers"], "Authorization", json!(header))
    }
}

/// A value that is already right keeps its layout and comments.
fn put(entry: &mut dyn Document, tables: &[&str], key: &str, new: Value) -> Edited {
    match entry.get(&[tables, &[key]].concat()) {
        Some(old) if old == new => Ok(()),
        _ => entry.set(tables, key, &new),
    }
}

fn put_if_absent(entry: &mut dyn Document, tables: &[&str], key: &str, new: Value) -> Edited {
    match entry.get(&[tables, &[key]].concat()) {
        Some(_) => Ok(()),
        None => entry.set(tables, key, &new),
    }
}

pub(super) fn text_of(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| {
        Error::invalid(format!("{} is not UTF-8.", path.display()), "Move it to a path that is.")
    })
}
