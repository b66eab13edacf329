//! Files are read twice: to check every entity, and then to write them in batches.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::path::PathBuf;

use serde::Serialize;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use super::source::Source;
use crate::api::{EntityInput, Op, Upsert};
use crate::patch::check_new;
use crate::ttl::block_now;
use crate::{Definition, Memory};

const BATCH_ENTITIES: usize = 1000;
/// Embedding is slow, so progress is reported after about this much text.
const BATCH_TEXT_BYTES: usize = 16 << 10;

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub created: usize,
    pub changed: usize,
    pub unchanged: usize,
    /// Passed over, because their last block has gone by.
    pub expired: usize,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy)]
pub enum Progress {
    Checked(usize),
    Written { done: usize, total: usize },
}

impl Memory {
    /// Nothing is written unless every file is valid. Each batch is then a commit of its own.
    pub async fn import(
        &self,
        name: &str,
        paths: &[PathBuf],
        mut progress: impl FnMut(Progress),
    ) -> Result<Imported> {
        let definition = self.collection(name.to_owned()).await?.definition;
        let sources = Source::find(paths)?;
        let (total, embeds, warnings) = check_all(&sources, &definition, &mut progress)?;
        if embeds {
            self.storage.check_model(name).await?;
        }

        let mut imported = Imported { warnings, ..Imported::default() };
        let (mut batch, mut text_bytes) = (Vec::new(), 0);
        for source in &sources {
            for entry in source.entries(&definition)? {
                let (_, entity) = entry?;
                text_bytes += text_to_embed(&entity).map_or(0, str::len);
                batch.push(entity);
                if batch.len() == BATCH_ENTITIES || text_bytes >= BATCH_TEXT_BYTES {
                    self.write_batch(name, mem::take(&mut batch), &mut imported).await?;
                    text_bytes = 0;
                    progress(Progress::Written { done: imported.done(), total });
                }
            }
        }
        self.write_batch(name, batch, &mut imported).await?;
        Ok(imported)
    }

    async fn write_batch(
        &self,
        name: &str,
        batch: Vec<EntityInput>,
        imported: &mut Imported,
    ) -> Result<()> {
        let (expired, entities): (Vec<_>, Vec<_>) = batch.into_iter().partition(has_expired);
        imported.expired += expired.len();
        if entities.is_empty() {
            return Ok(());
        }
        let request = Upsert { entities, ..Upsert::default() };
        let upserted = self.upsert(name.to_owned(), request).await.map_err(|mut error| {
            if imported.done() > 0 {
                error.hint +=
                    &format!(" {} entities are in; it is safe to import again.", imported.done());
            }
            error
        })?;
        for written in upserted.results {
            match written.op {
                Op::Create => imported.created += 1,
                Op::Patch => imported.changed += 1,
                Op::Noop => imported.unchanged += 1,
            }
        }
        Ok(())
    }
}

impl Imported {
    fn done(&self) -> usize {
        self.created + self.changed + self.unchanged + self.expired
    }
}

/// Returns the number of entities, whether any must be embedded, and warnings.
fn check_all(
    sources: &[Source],
    definition: &Definition,
    progress: &mut impl FnMut(Progress),
) -> Result<(usize, bool, Vec<String>)> {
    let (mut places, mut numeric_text, mut embeds) = (HashMap::new(), BTreeSet::new(), false);
    for source in sources {
        for entry in source.entries(definition)? {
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
    if places.is_empty() {
        let hint = "Give a file that is not empty, or a folder that has .txt or .md files.";
        return Err(Error::invalid("There is no entity to import.", hint));
    }
    let warning = |name: String| {
        format!("{} has no declared type, so its numbers are stored as text.", quoted(&name))
    };
    Ok((places.len(), embeds, numeric_text.into_iter().map(warning).collect()))
}

fn text_to_embed(entity: &EntityInput) -> Option<&str> {
    entity.document.as_deref().filter(|_| entity.vector.is_none() && entity.vector_bytes.is_none())
}

fn has_expired(entity: &EntityInput) -> bool {
    let end = entity.ttl.and_then(|ttl| ttl.expires_at_block);
    end.is_some_and(|end| end <= block_now())
}
