//! Removing any number of entities, and a file with all its parts.

use std::collections::BTreeSet;

use sovr_core::Result;

use super::catalog::Catalog;
use super::stamp::Stamp;
use crate::api::{Entity, Scroll, Selection};
use crate::patch::MAX_ENTITIES;
use crate::{Fault, Memory};

impl Memory {
    /// What to give [`Self::remove_all`] for these ids or keys, each of which must exist. A file's
    /// id stands for all its parts.
    pub async fn with_parts(&self, name: &str, references: &[String]) -> Result<Vec<String>> {
        let (mut found, mut files) = (BTreeSet::new(), Vec::new());
        for reference in references {
            let entity = self.get(name.to_owned(), reference.clone(), None, None).await?.entity;
            let stamp = Stamp::of(&entity).filter(|stamp| stamp.part == 1);
            files.extend(stamp.map(|stamp| stamp.path));
            found.insert(entity.id.unwrap_or(entity.key));
        }
        if !files.is_empty() {
            let catalog = Catalog::read(self, name).await?;
            let parts = files.iter().filter_map(|tag| catalog.files.get(tag)).flatten();
            found.extend(parts.map(|held| held.id.clone()));
        }
        Ok(Vec::from_iter(found))
    }

    /// The keys of the entities that match a `where` clause.
    pub async fn matching(&self, name: &str, clause: &str) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        self.for_each_match(name, clause, |entity| keys.push(entity.key)).await?;
        Ok(keys)
    }

    /// Returns how many were still there. Each thousand is a commit of its own.
    pub async fn remove_all(&self, name: &str, references: &[String]) -> Result<usize> {
        let (mut waiting, mut removed) = (Vec::from_iter(references.chunks(MAX_ENTITIES)), 0);
        while let Some(some) = waiting.pop() {
            let selection = Selection { refs: Some(some.to_vec()), ..Selection::default() };
            match self.delete(name.to_owned(), selection).await {
                Ok(deleted) => removed += deleted.affected as usize,
                Err(error) if !error.is(Fault::EntityNotFound) => return Err(error),
                // One that has gone meanwhile fails the whole request.
                Err(_) if some.len() > 1 => waiting.extend(some.chunks(some.len().div_ceil(2))),
                Err(_) => {}
            }
        }
        Ok(removed)
    }

    pub(super) async fn for_each_match(
        &self,
        name: &str,
        clause: &str,
        mut take: impl FnMut(Entity),
    ) -> Result<()> {
        let mut cursor = None;
        loop {
            let (clause, limit) = (Some(clause.to_owned()), Some(MAX_ENTITIES as i64));
            let request = Scroll { cursor, clause, limit, ..Scroll::default() };
            let page = self.scroll(name.to_owned(), request).await?;
            page.entities.into_iter().for_each(&mut take);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    /// With its attributes and its document.
    pub(super) async fn find(&self, name: &str, id: &str) -> Result<Option<Entity>> {
        let include = Some(["attributes", "document"].map(String::from).into());
        match self.get(name.to_owned(), id.to_owned(), include, None).await {
            Err(error) if error.is(Fault::EntityNotFound) => Ok(None),
            found => found.map(|found| Some(found.entity)),
        }
    }
}
