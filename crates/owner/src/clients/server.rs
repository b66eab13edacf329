//! Another MCP server's entry in a client's file.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use sovr_core::text::{printable, quoted};
use sovr_core::{Error, Result};
use sovr_home::files;

use super::Client;
use super::credentials::{LeftOut, has_key_in_words, may_be_key};
use super::document::{MAX_FILE_BYTES, edit_file};

/// The command of `sovr` that starts a wrapped server.
pub const WRAP_COMMAND: &str = "wrap";
const HEADER_TABLES: [&str; 2] = ["headers", "http_headers"];

pub struct ServerEntry {
    pub(super) client: Client,
    pub(super) file: PathBuf,
    /// The keys that lead to it.
    pub(super) at: Vec<String>,
    fields: Fields,
}

/// What an entry holds, in any client's spelling.
#[derive(Clone)]
pub(super) struct Fields(pub Map<String, Value>);

impl ServerEntry {
    /// Claude Code keeps a server for one project under that project's folder, which is tried first.
    pub fn read(client: Client, file: &Path, name: &str) -> Result<Self> {
        let text = files::read_text_up_to(file, MAX_FILE_BYTES)?.unwrap_or_default();
        let here = std::env::current_dir()
            .ok()
            .filter(|_| client == Client::ClaudeCode)
            .unwrap_or_default();
        let projects = here.ancestors().filter_map(Path::to_str).filter(|it| !it.is_empty());
        let unreadable = |why: String| {
            Error::invalid(
                format!("{} cannot be read: {}.", file.display(), printable(&why, 200)),
                "Correct the file.",
            )
        };
        let all = client.open_at(&text, &[]).map_err(unreadable)?.get(&[]).unwrap_or_default();
        let places = projects.map(|folder| vec!["projects", folder]).chain([Vec::new()]);
        for mut at in places {
            at.extend([client.list(), name]);
            if let Some(fields) =
                at.iter().try_fold(&all, |table, key| table.get(key)).and_then(Value::as_object)
            {
                let at = at.into_iter().map(str::to_owned).collect();
                return Ok(Self {
                    client,
                    file: file.to_owned(),
                    at,
                    fields: Fields(fields.clone()),
                });
            }
        }
        let names = all[client.list()].as_object().into_iter().flat_map(Map::keys);
        let names = Vec::from_iter(names.map(|it| quoted(it)));
        let hint = match names.is_empty() {
            true => "Name the file that has it with --file.".to_owned(),
            false => format!("It has {}. --file names another file.", names.join(", ")),
        };
        Err(Error::not_found(format!("{} has no server {}.", file.display(), quoted(name)), hint))
    }

    pub(super) fn fields(&self) -> &Fields {
        &self.fields
    }

    /// Puts `wrapper` before its own command, and takes these variables out.
    pub(super) fn rewrite(&self, wrapper: Vec<String>, moved: &[&str]) -> Result<()> {
        let words = Vec::from_iter(wrapper.into_iter().chain(self.fields.own_words()));
        edit_file(&self.file, "Correct the file.", |old| {
            let mut entry =
                self.client.open_at(old, &Vec::from_iter(self.at.iter().map(String::as_str)))?;
            if self.client == Client::Opencode {
                entry.set(&[], "command", &json!(words))?;
            } else {
                entry.set(&[], "command", &json!(words[0]))?;
                entry.set(&[], "args", &json!(words[1..]))?;
            }
            moved
                .iter()
                .try_for_each(|name| entry.remove(&[self.fields.variable_table()], name))?;
            Ok(entry.text())
        })
    }
}

impl Fields {
    /// The program and its arguments.
    pub fn words(&self) -> Vec<String> {
        let words =
            ["command", "args"].into_iter().filter_map(|field| self.0.get(field)).flat_map(|it| {
                match it {
                    Value::Array(words) => words.as_slice(),
                    word => std::slice::from_ref(word),
                }
            });
        words.map(text_of).collect()
    }

    pub fn is_sovr(&self) -> bool {
        self.words()
            .first()
            .map(Path::new)
            .is_some_and(|it| it.ends_with("sovr") || it.ends_with("sovr-mcp"))
    }

    /// The profile with its keys, if it is wrapped.
    pub fn profile(&self) -> Option<String> {
        let words = self.words();
        let is_wrapped = self.is_sovr() && words.get(1).is_some_and(|it| it == WRAP_COMMAND);
        words.into_iter().skip_while(|it| it != "--profile").nth(1).filter(|_| is_wrapped)
    }

    /// As [`Self::words`], less any wrapper.
    pub fn own_words(&self) -> Vec<String> {
        let words = self.words();
        let start = words.iter().position(|it| it == "--").filter(|_| self.profile().is_some());
        words[start.map_or(0, |at| at + 1)..].to_vec()
    }

    /// Those whose values are written out, and not taken from the client's environment.
    pub fn literal_variables(&self) -> Vec<(String, String)> {
        self.literals_in(self.variable_table())
    }

    /// The names of the headers that may hold a key.
    pub fn key_headers(&self) -> Vec<String> {
        let all = HEADER_TABLES.iter().flat_map(|table| self.literals_in(table));
        all.filter(|(name, value)| may_be_key(name, value)).map(|(name, _)| name).collect()
    }

    /// A wrapped server for a jail, less whatever may be a key. `None` if its command may have one.
    pub fn for_jail(mut self, name: &str, left_out: &mut LeftOut) -> Option<Self> {
        if has_key_in_words(&self.own_words()) {
            left_out.0.insert(format!("the whole server {}", printable(name, 64)));
            return None;
        }
        let (table, literals) = (self.variable_table(), self.literal_variables());
        let (command, mut variables) =
            (["command", "args"].map(|it| (it, self.0.remove(it))), self.0.remove(table));
        for (variable, _) in literals.iter().filter(|(name, value)| may_be_key(name, value)) {
            variables
                .iter_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|it| drop(it.remove(variable)));
            left_out.0.insert(printable(&format!("{variable} of {name}"), 128));
        }
        left_out.clean(&mut self.0);
        let kept = command.into_iter().chain([(table, variables)]);
        self.0.extend(kept.filter_map(|(field, value)| Some((field.to_owned(), value?))));
        Some(self)
    }

    fn variable_table(&self) -> &'static str {
        if self.0.contains_key("environment") { "environment" } else { "env" }
    }

    fn literals_in(&self, table: &str) -> Vec<(String, String)> {
        let all = self.0.get(table).and_then(Value::as_object).into_iter().flatten();
        let is_reference = |value: &str| {
            let value = value.strip_prefix("Bearer ").unwrap_or(value);
            let braced = ["${", "{env:", "{file:"]
                .iter()
                .find_map(|start| value.strip_prefix(start)?.strip_suffix('}'));
            let bare = value
                .strip_prefix('$')
                .is_some_and(|it| it.chars().all(|c| c.is_ascii_uppercase() || c == '_'));
            bare || braced.is_some_and(|name| !name.contains('}') && !name.contains(":-"))
        };
        all.map(|(name, value)| (name.clone(), text_of(value)))
            .filter(|(_, it)| !it.is_empty() && !is_reference(it))
            .collect()
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
