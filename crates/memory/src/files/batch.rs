//! Writing an import in commits of a useful size, and counting what they did.

use std::mem;

use serde::Serialize;
use sovr_core::Result;

use super::skipped::Skipped;
use crate::Memory;
use crate::api::{EntityInput, Op, Upsert};
use crate::patch::MAX_ENTITIES;

/// Enough to keep every core busy and make a commit cheap, and little to lose to an interruption.
const BATCH_TEXT_BYTES: usize = 128 << 10;

/// The numbers count entities, of which a long file has several.
#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub created: usize,
    pub changed: usize,
    pub unchanged: usize,
    pub removed: usize,
    /// Passed over, because their last block has gone by.
    pub expired: usize,
    pub skipped: Vec<Skipped>,
    /// Files whose usual id was taken.
    pub renamed: Vec<Renamed>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Renamed {
    pub path: String,
    pub id: String,
}

pub(super) struct Batch<'a> {
    pub memory: &'a Memory,
    pub name: &'a str,
    pub imported: Imported,
    entities: Vec<EntityInput>,
    text_bytes: usize,
    /// Removed once the entities that replace them are in.
    surplus: Vec<String>,
}

impl<'a> Batch<'a> {
    pub fn new(memory: &'a Memory, name: &'a str, imported: Imported) -> Self {
        Self { memory, name, imported, entities: Vec::new(), text_bytes: 0, surplus: Vec::new() }
    }

    pub async fn add(&mut self, entity: EntityInput) -> Result<()> {
        self.text_bytes += text_to_embed(&entity).map_or(0, str::len);
        self.entities.push(entity);
        if self.entities.len() == MAX_ENTITIES || self.text_bytes >= BATCH_TEXT_BYTES {
            self.write().await?;
        }
        Ok(())
    }

    pub fn remove(&mut self, ids: impl IntoIterator<Item = String>) {
        self.surplus.extend(ids);
    }

    pub async fn write(&mut self) -> Result<()> {
        self.text_bytes = 0;
        self.commit().await.map_err(|mut error| {
            let done = self.imported.done();
            if done > 0 {
                error.hint += &format!(" {done} entities are in; it is safe to import again.");
            }
            error
        })
    }

    async fn commit(&mut self) -> Result<()> {
        let entities = mem::take(&mut self.entities);
        if !entities.is_empty() {
            let only_stamps = Vec::from_iter(entities.iter().map(has_no_content));
            let request = Upsert { entities, ..Upsert::default() };
            let upserted = self.memory.upsert(self.name.to_owned(), request).await?;
            let warnings = &mut self.imported.warnings;
            warnings.extend(upserted.notice.filter(|notice| !warnings.contains(notice)));
            for (written, only_stamp) in upserted.results.iter().zip(only_stamps) {
                match written.op {
                    Op::Create => self.imported.created += 1,
                    Op::Patch if !only_stamp => self.imported.changed += 1,
                    Op::Patch | Op::Noop => self.imported.unchanged += 1,
                }
            }
        }
        let surplus = mem::take(&mut self.surplus);
        self.imported.removed += self.memory.remove_all(self.name, &surplus).await?;
        Ok(())
    }
}

impl Imported {
    pub fn done(&self) -> usize {
        self.created + self.changed + self.unchanged + self.expired
    }
}

pub(super) fn text_to_embed(entity: &EntityInput) -> Option<&str> {
    entity.document.as_deref().filter(|_| entity.vector.is_none() && entity.vector_bytes.is_none())
}

fn has_no_content(entity: &EntityInput) -> bool {
    entity.document.is_none() && entity.vector.is_none() && entity.vector_bytes.is_none()
}
