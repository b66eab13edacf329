//! Files that list entities. They are read twice: to check every entity, and then to write them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use sovr_core::Result;
use sovr_core::text::quoted;

use super::batch::{Batch, text_to_embed};
use super::import::Progress;
use super::lines::Lines;
use super::{Entries, extension, jsonl, table};
use crate::Definition;
use crate::api::EntityInput;
use crate::patch::check_new;
use crate::ttl::block_now;

const EXTENSIONS: [&str; 5] = ["jsonl", "ndjson", "json", "csv", "tsv"];

pub(super) fn is_list(path: &Path) -> bool {
    path.is_file() && EXTENSIONS.contains(&extension(path).as_str())
}

/// Returns the number of entities, whether any must be embedded, and warnings.
pub(super) fn check_all(
    files: &[&PathBuf],
    definition: &Definition,
    progress: &mut impl FnMut(Progress),
) -> Result<(usize, bool, Vec<String>)> {
    let (mut places, mut numeric_text, mut embeds) = (HashMap::new(), BTreeSet::new(), false);
    for file in files {
        for entry in entries(file, definition)? {
            let (place, entity) = entry?;
            if !has_expired(&entity) {
                check_new(&entity, definition, block_now()).map_err(|error| place.locate(error))?;
            }
            if let Some(earlier) = places.insert(entity.id.clone(), place.clone()) {
                let message = format!("The id {} is also in {earlier}.", quoted(&entity.id));
                return Err(place.refuse(message, "Give each entity its own."));
            }
            embeds |= text_to_embed(&entity).is_some();
            for (name, json) in entity.attributes {
                let text = serde_json::from_str::<&str>(json.get()).unwrap_or_default();
                if text.parse().is_ok_and(f64::is_finite)
                    && !definition.attributes.contains_key(&name)
                {
                    numeric_text.insert(name);
                }
            }
            progress(Progress::Checked(places.len()));
        }
    }
    let warning = |name: String| {
        format!("{} has no declared type, so its numbers are stored as text.", quoted(&name))
    };
    Ok((places.len(), embeds, numeric_text.into_iter().map(warning).collect()))
}

/// Writes what [`check_all`] has passed.
pub(super) async fn write_all(
    files: &[&PathBuf],
    definition: &Definition,
    batch: &mut Batch<'_>,
    mut progress: impl FnMut(usize),
) -> Result<()> {
    for file in files {
        for entry in entries(file, definition)? {
            match entry?.1 {
                entity if has_expired(&entity) => batch.imported.expired += 1,
                entity => batch.add(entity).await?,
            }
            progress(batch.imported.done());
        }
    }
    batch.write().await
}

fn entries(file: &Path, definition: &Definition) -> Result<Entries> {
    let lines = Lines::open(file)?;
    match extension(file).as_str() {
        "csv" | "tsv" => table::entries(lines, definition),
        kind => jsonl::entries(lines, definition.clone(), kind == "json"),
    }
}

fn has_expired(entity: &EntityInput) -> bool {
    let end = entity.ttl.and_then(|ttl| ttl.expires_at_block);
    end.is_some_and(|end| end <= block_now())
}
