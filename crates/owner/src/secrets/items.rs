//! Putting values into the vault, and the owner's ways of getting them out.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use serde::Serialize;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_keys::Zeroizing;
use sovr_secrets::{Content, Item, ItemKind, OwnerVault, Payload, VaultAdmin};

use super::dotenv;

const MAX_INPUT_BYTES: usize = 1 << 20;
/// The field of an item that has only one.
const VALUE: &str = "value";

/// A `.env` file that has been read in full.
pub struct Import {
    pub items: Vec<(String, Content)>,
    pub warnings: Vec<String>,
}

/// An item without its values.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub id: String,
    pub label: String,
    pub profile: String,
    pub zero_knowledge: bool,
    /// Whether scrubbing leaves it alone.
    pub plain: bool,
    pub updated_at: i64,
}

#[derive(Serialize)]
pub struct Revealed {
    pub id: String,
    pub label: String,
    #[serde(flatten)]
    pub content: Clear,
}

/// What an item holds, without the tag by which it is stored.
#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Clear {
    Fields {
        kind: ItemKind,
        fields: BTreeMap<String, serde_json::Value>,
        tags: Vec<String>,
        notes: Option<String>,
    },
    ZeroKnowledge {
        encrypted_item_key: String,
        ciphertext: String,
    },
}

/// All of a file or a pipe, up to the limit.
pub fn read(source: impl Read) -> Result<Zeroizing<Vec<u8>>> {
    // Allocated once, so that growing leaves no copy behind.
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_INPUT_BYTES + 2));
    source.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|cause| {
        Error::invalid(format!("Cannot read the input: {cause}."), "Give a file or a pipe.")
    })?;
    if bytes.len() > MAX_INPUT_BYTES {
        let message = "The input is larger than the limit of 1 MiB.";
        return Err(Error::invalid(message, "Check that it is the right one, or split it."));
    }
    Ok(bytes)
}

/// One value. A single line loses the line end that `echo` or an editor gave it; several lines,
/// such as a key file's, are kept whole.
pub fn single(input: &[u8], kind: ItemKind) -> Result<Content> {
    let text = dotenv::decode(input)?;
    let line = text.trim_end_matches(['\r', '\n']);
    if line.trim().is_empty() {
        return Err(Error::invalid("The value is empty.", "Type it, or pipe it to stdin."));
    }
    let value = if line.contains('\n') { &text } else { line };
    Ok(Content::ServerManaged(Payload::single(kind, VALUE, value)))
}

/// Named values, from a JSON object.
pub fn several(input: &[u8], kind: ItemKind) -> Result<Content> {
    let hint = r#"Give one like {"username": "…", "password": "…"}."#;
    let fields = serde_json::from_str(&dotenv::decode(input)?).map_err(|cause| {
        // The parser's own words can quote the input.
        let (line, column) = (cause.line(), cause.column());
        let message = format!("The input is not a JSON object (line {line}, column {column}).");
        Error::invalid(message, hint)
    })?;
    let payload = Payload { kind, fields, ..Payload::default() };
    if payload.texts().next().is_none() {
        return Err(Error::invalid("The object has no field with text.", hint));
    }
    Ok(Content::ServerManaged(payload))
}

impl Import {
    pub fn parse(input: &[u8], kind: ItemKind) -> Result<Self> {
        let (mut items, mut warnings) = (Vec::new(), Vec::new());
        for dotenv::Variable { line, name, value, has_reference } in dotenv::parse(input)? {
            if value.is_empty() {
                warnings.push(format!("Line {line} has an empty value, and is left out."));
                continue;
            }
            if has_reference {
                warnings.push(format!("Line {line} has a ${{…}}, which is kept as text."));
            }
            let content = Content::ServerManaged(Payload::single(kind, VALUE, &value));
            content.check().map_err(|error| Error {
                message: format!("Line {line}: {}", error.message),
                ..error
            })?;
            items.push((name, content));
        }
        if items.is_empty() {
            let message = "The file sets no variable.";
            return Err(Error::invalid(message, "Write lines like NAME=value."));
        }
        Ok(Self { items, warnings })
    }

    /// The labels that are plain, as far as the file alone can tell.
    pub fn plain(&self) -> Vec<&str> {
        let (named, secrets): (Vec<_>, Vec<_>) =
            self.items.iter().partition(|(label, content)| Item::is_plain_by_name(label, content));
        let is_unique = |content| secrets.iter().all(|(_, secret)| secret != content);
        named.into_iter().filter(|it| is_unique(&it.1)).map(|(label, _)| label.as_str()).collect()
    }
}

/// By profile, then label.
pub fn list(vault: &VaultAdmin, profile: Option<&str>) -> Result<Vec<Listed>> {
    let names: HashMap<_, _> = vault.profiles()?.into_iter().map(|it| (it.id, it.name)).collect();
    let only = profile.map(|selector| vault.profile(selector)).transpose()?;
    let (mut items, plain) = (vault.items()?, vault.plain_items()?);
    items.retain(|item| only.as_ref().is_none_or(|only| only.id == item.profile_id));
    let listed = |Item { id, label, profile_id, zero_knowledge, updated_at, .. }| Listed {
        plain: plain.contains(&id),
        id,
        label,
        profile: names.get(&profile_id).cloned().unwrap_or(profile_id),
        zero_knowledge,
        updated_at,
    };
    let mut all: Vec<_> = items.into_iter().map(listed).collect();
    all.sort_by(|a, b| (&a.profile, &a.label).cmp(&(&b.profile, &b.label)));
    Ok(all)
}

/// One value, once the log has it.
pub fn show(
    vault: &OwnerVault,
    selector: &str,
    field: Option<&str>,
) -> Result<(Item, Zeroizing<String>)> {
    let (item, content) =
        vault.reveal(&[selector])?.pop().ok_or_else(|| Error::internal("nothing was revealed"))?;
    Ok((item, Zeroizing::new(content.payload()?.value(field)?.to_owned())))
}

/// Every value, once the log has it.
pub fn export(vault: &OwnerVault, profile: Option<&str>) -> Result<Vec<Revealed>> {
    let listed = list(vault, profile)?;
    let ids: Vec<_> = listed.iter().map(|item| item.id.as_str()).collect();
    let revealed = |(Item { id, label, .. }, content)| {
        let content = match content {
            Content::ServerManaged(Payload { kind, fields, tags, notes, .. }) => {
                Clear::Fields { kind, fields, tags, notes }
            }
            Content::ZeroKnowledge { encrypted_item_key, ciphertext } => {
                Clear::ZeroKnowledge { encrypted_item_key, ciphertext }
            }
        };
        Revealed { id, label, content }
    };
    Ok(vault.reveal(&ids)?.into_iter().map(revealed).collect())
}

/// The lines of a `.env` file. Someone may take it for a backup, so it leaves out no item.
pub fn as_dotenv(items: &[Revealed]) -> Result<Vec<Zeroizing<String>>> {
    let mut lines = BTreeMap::new();
    for Revealed { label, content, .. } in items {
        let line = match content {
            Clear::Fields { fields, .. } if fields.len() == 1 => {
                fields.values().find_map(|value| dotenv::write(label, value.as_str()?))
            }
            _ => None,
        };
        let line = line.filter(|_| !lines.contains_key(label)).ok_or_else(|| {
            Error::invalid(
                format!("A .env file cannot hold {}: it takes one text value under a unique variable name.", quoted(label)),
                "Add --json, which holds every item, or choose a --profile.",
            )
        })?;
        lines.insert(label, line);
    }
    Ok(lines.into_values().collect())
}
