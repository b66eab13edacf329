//! Edits one server's entry in a JSON or TOML file, and leaves the rest of the text as it is.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use sovr_core::Error;
use sovr_core::text::printable;
use sovr_home::files;
use toml_edit::ser::ValueSerializer;
use toml_edit::{DocumentMut, Item, Table, TableLike};

/// Claude Code keeps its history in the same file.
pub(super) const MAX_FILE_BYTES: u64 = 64 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The error says why a file cannot be edited. It quotes none of the file's values, since one may be a key.
pub(super) type Edited<T = ()> = Result<T, String>;

/// A file, opened at one entry. Paths start at that entry.
pub(super) trait Document {
    fn get(&self, path: &[&str]) -> Option<Value>;
    /// It makes the tables on the way.
    fn set(&mut self, tables: &[&str], key: &str, new: &Value) -> Edited;
    /// Adds to a list, which is made if need be.
    fn push(&mut self, key: &str, text: &str) -> Edited;
    fn remove(&mut self, tables: &[&str], key: &str) -> Edited;
    fn text(&self) -> String;
}

pub(super) struct Json {
    root: CstRootNode,
    entry: CstObject,
}

pub(super) struct Toml {
    root: DocumentMut,
    entry: Vec<String>,
}

/// Replaces the file with what `edit` makes of its text. `hint` is for when that fails.
pub(super) fn edit_file(
    path: &Path,
    hint: &str,
    edit: impl FnOnce(&str) -> Edited<String>,
) -> sovr_core::Result<()> {
    // Writes through a symbolic link, such as one into a repository of dotfiles.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let old = files::read_text_up_to(&path, MAX_FILE_BYTES)?.unwrap_or_default();
    let new = keeping_line_ends(&old, edit).map_err(|why| {
        Error::invalid(
            format!("{} was left as it is: {}.", path.display(), printable(&why, 200)),
            hint,
        )
    })?;
    let mark = if has_byte_order_mark(&path) { BYTE_ORDER_MARK } else { "" };
    path.parent().into_iter().try_for_each(files::create_dir)?;
    files::replace(&path, format!("{mark}{new}").as_bytes())
}

fn has_byte_order_mark(path: &Path) -> bool {
    let mut start = [0; BYTE_ORDER_MARK.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == BYTE_ORDER_MARK.as_bytes()
}

/// Lets `edit` see LF alone. Each line that it keeps gets its own ending back, and a new line
/// gets that of the first.
fn keeping_line_ends(old: &str, edit: impl FnOnce(&str) -> Edited<String>) -> Edited<String> {
    if !old.contains("\r\n") {
        return edit(old);
    }
    let old_lines = Vec::from_iter(old.split_inclusive('\n'));
    let usual =
        if old_lines.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
    let before = old.replace("\r\n", "\n");
    let after = edit(&before)?;
    let [before, after] = [&before, &after].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let diff = TextDiff::from_slices(&before, &after);
    let lines = diff.iter_all_changes().filter_map(|change| match change.tag() {
        ChangeTag::Equal => old_lines.get(change.old_index()?).map(|line| (*line).to_owned()),
        ChangeTag::Insert => Some(change.value().replace('\n', usual)),
        ChangeTag::Delete => None,
    });
    Ok(lines.collect())
}

impl Json {
    pub fn open(text: &str, at: &[&str], comments: bool, trailing_commas: bool) -> Edited<Self> {
        let options = ParseOptions {
            allow_comments: comments,
            allow_trailing_commas: trailing_commas,
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            allow_bare_decimal_point_numbers: false,
            allow_non_finite_numbers: false,
            allow_extended_string_escapes: false,
        };
        let text = if text.trim().is_empty() { "{}\n" } else { text };
        let root = CstRootNode::parse(text, &options).map_err(|cause| cause.to_string())?;
        let top = root.object_value_or_create().ok_or("it is not a JSON object")?;
        Ok(Self { entry: object_at(top, at)?, root })
    }
}

impl Document for Json {
    fn get(&self, path: &[&str]) -> Option<Value> {
        let entry = CstNode::from(self.entry.clone());
        let found = path.iter().try_fold(entry, |node, key| node.as_object()?.get(key)?.value());
        found.map(|node| node.to_serde_value().unwrap_or_default())
    }

    fn set(&mut self, tables: &[&str], key: &str, new: &Value) -> Edited {
        let object = object_at(self.entry.clone(), tables)?;
        ensure_single(&object, key)?;
        match object.get(key) {
            Some(old) => old.set_value(json_input(new)),
            None => drop(object.append(key, json_input(new))),
        }
        Ok(())
    }

    fn push(&mut self, key: &str, text: &str) -> Edited {
        let list = self.entry.array_value_or_create(key);
        list.ok_or_else(|| format!("{key} is not a list"))?.append(json_input(&text.into()));
        Ok(())
    }

    fn remove(&mut self, tables: &[&str], key: &str) -> Edited {
        if let Some(property) = object_at(self.entry.clone(), tables)?.get(key) {
            property.remove();
        }
        Ok(())
    }

    fn text(&self) -> String {
        self.root.to_string()
    }
}

fn object_at(start: CstObject, path: &[&str]) -> Edited<CstObject> {
    path.iter().try_fold(start, |object, key| {
        ensure_single(&object, key)?;
        object.object_value_or_create(key).ok_or_else(|| format!("{key} is not an object"))
    })
}

/// If a key appears twice, the client would read the one that was not edited.
fn ensure_single(object: &CstObject, key: &str) -> Edited {
    let all = object.properties();
    let named = all.iter().filter(|property| property.decoded_name().as_deref() == Some(key));
    if named.count() > 1 { Err(format!("it has {key} twice")) } else { Ok(()) }
}

fn json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_input).collect()),
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Object(fields) => CstInputValue::Object(
            fields.iter().map(|(key, it)| (key.clone(), json_input(it))).collect(),
        ),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Null => CstInputValue::Null,
    }
}

impl Toml {
    pub fn open(text: &str, entry: &[&str]) -> Edited<Self> {
        // The parser's full message quotes the line, which may hold a key.
        let root = text.parse::<DocumentMut>().map_err(|cause| {
            let before = text.bytes().take(cause.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            format!("{} in line {line}", cause.message())
        })?;
        let mut opened = Self { root, entry: entry.iter().map(|key| key.to_string()).collect() };
        opened.table(&[])?;
        Ok(opened)
    }

    fn table(&mut self, path: &[&str]) -> Edited<&mut dyn TableLike> {
        let mut table: &mut dyn TableLike = self.root.as_table_mut();
        for key in self.entry.iter().map(String::as_str).chain(path.iter().copied()) {
            if !table.contains_key(key) {
                let mut new = Table::new();
                new.set_implicit(true);
                table.insert(key, Item::Table(new));
            }
            let found = table.get_mut(key).and_then(Item::as_table_like_mut);
            table = found.ok_or_else(|| format!("{key} is not a table"))?;
        }
        Ok(table)
    }
}

impl Document for Toml {
    fn get(&self, path: &[&str]) -> Option<Value> {
        let mut keys = self.entry.iter().map(String::as_str).chain(path.iter().copied());
        let found = keys.try_fold(self.root.as_item(), |item, key| item.get(key))?;
        let found = found.clone().into_value().ok()?;
        Some(Value::deserialize(found.into_deserializer()).unwrap_or_default())
    }

    fn set(&mut self, tables: &[&str], key: &str, new: &Value) -> Edited {
        let mut new = new.serialize(ValueSerializer::new()).map_err(|cause| cause.to_string())?;
        let table = self.table(tables)?;
        match table.get_mut(key).and_then(Item::as_value_mut) {
            Some(old) => {
                // Keeps the comment at the end of the line.
                *new.decor_mut() = old.decor().clone();
                *old = new;
            }
            None => drop(table.insert(key, Item::Value(new))),
        }
        Ok(())
    }

    fn push(&mut self, key: &str, text: &str) -> Edited {
        let Some(list) = self.table(&[])?.get_mut(key) else {
            return self.set(&[], key, &Value::from([text]));
        };
        list.as_array_mut().ok_or_else(|| format!("{key} is not a list"))?.push(text);
        Ok(())
    }

    fn remove(&mut self, tables: &[&str], key: &str) -> Edited {
        self.table(tables)?.remove(key);
        Ok(())
    }

    fn text(&self) -> String {
        self.root.to_string()
    }
}
