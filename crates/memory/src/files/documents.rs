//! Bringing each file's entities up to date with it.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::value::to_raw_value;
use sovr_core::{Error, Result};

use super::batch::{Batch, Renamed};
use super::catalog::{Catalog, Held, head, is_complete};
use super::content::Content;
use super::import::Progress;
use super::parts::{Part, split};
use super::skipped::{Reason, Skipped};
use super::stamp::{FolderTag, Stamp};
use super::walk::{Root, Source};
use super::{adoption, ids, shown};
use crate::api::{Collection, EntityInput, Raw};
use crate::labels::STAMP;
use crate::labels::{AT, FIRST_LINE, HEADING};
use crate::patch::MAX_PAYLOAD_BYTES;
use crate::{Scalar, vector_bytes};

pub(super) struct Documents<'a, 'b> {
    batch: &'a mut Batch<'b>,
    collection: &'a Collection,
    catalog: Catalog,
    /// The most text that one entity holds.
    whole_bytes: usize,
    progress: &'a mut dyn FnMut(Progress),
    /// How many files are done, and how many there are.
    files: (usize, usize),
}

impl<'a, 'b> Documents<'a, 'b> {
    pub async fn open(
        batch: &'a mut Batch<'b>,
        collection: &'a Collection,
        progress: &'a mut dyn FnMut(Progress),
    ) -> Result<Self> {
        let column = collection.definition.column;
        let vector = column.cast(vec![1.0; column.dimensions.unsigned_abs() as usize])?;
        let whole_bytes = MAX_PAYLOAD_BYTES - vector_bytes::encode(&vector).len();
        let catalog = Catalog::read(batch.memory, batch.name).await?;
        Ok(Self { batch, collection, catalog, whole_bytes, progress, files: (0, 0) })
    }

    pub async fn import(mut self, roots: &[Root], sync: bool) -> Result<()> {
        let sources = roots.iter().flat_map(|root| &root.files);
        let mut present = HashSet::<_>::from_iter(sources.map(|source| source.tag.as_str()));
        self.files = (0, present.len());
        let (memory, name) = (self.batch.memory, self.batch.name);
        for root in roots {
            adoption::follow_folder(&mut self.catalog, root, &present);
            adoption::claim_unstamped(memory, name, &mut self.catalog, root).await?;
        }
        let mut visited = HashSet::new();
        for root in roots {
            let around = HashSet::from_iter(root.path.ancestors().skip(1).map(FolderTag::of_path));
            for source in root.files.iter().filter(|source| visited.insert(&source.tag)) {
                let folder = self.folder_for(source, root, &around);
                if let Some(reason) = self.file(source, folder).await? {
                    if reason.is_lasting() {
                        present.remove(source.tag.as_str());
                    }
                    self.batch.imported.skipped.push(Skipped::new(&source.shown, reason));
                }
                self.files.0 += 1;
                self.report();
            }
        }
        for root in roots.iter().filter(|_| sync) {
            for tag in self.catalog.gone_from(root, &present) {
                let parts = self.catalog.files.remove(&tag).unwrap_or_default();
                self.batch.remove(parts.into_iter().map(|held| held.id));
            }
        }
        self.batch.write().await
    }

    /// A file belongs to the outermost folder that it was imported with.
    fn folder_for(&self, source: &Source, root: &Root, around: &HashSet<String>) -> FolderTag {
        let held = self.catalog.files.get(&source.tag).and_then(|parts| parts.first());
        let earlier = held.map(|held| &held.stamp.folder);
        let outer = earlier.filter(|folder| around.contains(&folder.path));
        outer.or(root.folder.as_ref()).cloned().unwrap_or_default()
    }

    /// Returns why it was skipped, if it was.
    async fn file(&mut self, source: &Source, folder: FolderTag) -> Result<Option<Reason>> {
        let content = match Content::read(source) {
            Ok(content) => content,
            Err(reason) => return Ok(Some(reason)),
        };
        let held = self.catalog.files.get(&source.tag).cloned().unwrap_or_default();
        let (path, modified) = (source.tag.clone(), content.modified_ms);
        let stamp = Stamp { folder, path, content: content.fingerprint.clone(), part: 1, parts: 1 };
        if is_complete(&held, &stamp.content) {
            return self.keep(held, &stamp, modified).await.map(|()| None);
        }
        let has_headings = content.has_headings;
        let extracted = match content.text() {
            Ok(extracted) => extracted,
            Err(reason) => return Ok(Some(reason)),
        };
        if extracted.lost_pages > 0 {
            let (file, pages) = (shown(&source.shown), extracted.lost_pages);
            let warning =
                format!("{file} went in without {pages} of its pages, which are damaged.");
            self.batch.imported.warnings.push(warning);
        }
        let parts = split(&extracted.text, self.whole_bytes, has_headings);
        self.replace(source, &held, &parts, &stamp, modified).await.map(|()| None)
    }

    /// The text is the same, so only a stamp that names another path or folder is written.
    async fn keep(&mut self, held: Vec<Held>, stamp: &Stamp, modified: Option<u64>) -> Result<()> {
        for Held { id, stamp: old, .. } in held {
            let stamp = Stamp { part: old.part, parts: old.parts, ..stamp.clone() };
            if stamp == old {
                self.batch.imported.unchanged += 1;
            } else {
                let attributes = self.attributes(&stamp, modified, None)?;
                self.batch.add(EntityInput { id, attributes, ..EntityInput::default() }).await?;
            }
        }
        Ok(())
    }

    async fn replace(
        &mut self,
        source: &Source,
        held: &[Held],
        parts: &[Part<'_>],
        stamp: &Stamp,
        modified: Option<u64>,
    ) -> Result<()> {
        let mut unused: HashMap<_, _> = held.iter().map(|held| (held.id.as_str(), held)).collect();
        let file_id = match head(held) {
            Some(head) => head.id.clone(),
            None => self.id_for_newcomer(source).await?,
        };
        for (part, number) in parts.iter().zip(1..) {
            let id = match number {
                1 => file_id.clone(),
                _ => self.first_free(ids::for_part(&file_id, number, &source.tag), &unused).await?,
            };
            let old = unused.remove(id.as_str());
            // An upsert cannot take an attribute away.
            if number > 1 && part.heading.is_none() && old.is_some_and(|old| old.has_heading) {
                self.batch.memory.remove_all(self.batch.name, std::slice::from_ref(&id)).await?;
            }
            let stamp = Stamp { part: number, parts: parts.len(), ..stamp.clone() };
            let is_part = parts.len() > 1 || old.is_some_and(|old| old.stamp.parts > 1);
            let attributes = self.attributes(&stamp, modified, is_part.then_some(part))?;
            let document = Some(part.text.to_owned());
            self.batch.add(EntityInput { id, document, attributes, ..Default::default() }).await?;
            self.report();
        }
        self.batch.remove(unused.into_keys().map(String::from));
        Ok(())
    }

    async fn id_for_newcomer(&mut self, source: &Source) -> Result<String> {
        let candidates = ids::for_file(source, self.collection.public);
        let id = self.first_free(candidates, &HashMap::new()).await?;
        if id != ids::fitted(&source.name) {
            let path = source.shown.to_string_lossy().into_owned();
            self.batch.imported.renamed.push(Renamed { path, id: id.clone() });
        }
        Ok(id)
    }

    /// Takes the first id that is the file's `own`, or nobody's.
    async fn first_free(
        &mut self,
        candidates: impl Iterator<Item = String>,
        own: &HashMap<&str, &Held>,
    ) -> Result<String> {
        for id in candidates {
            if own.contains_key(id.as_str())
                || (self.catalog.taken.insert(id.clone())
                    && self.batch.memory.find(self.batch.name, &id).await?.is_none())
            {
                return Ok(id);
            }
        }
        Err(Error::internal("the ids for a file ran out"))
    }

    /// Leaves out any that the collection declares with another type, and so uses for something else.
    fn attributes(
        &self,
        stamp: &Stamp,
        modified: Option<u64>,
        part: Option<&Part>,
    ) -> Result<BTreeMap<String, Raw>> {
        let all = [
            (STAMP, Some(Scalar::Str(stamp.to_string()))),
            (AT, modified.map(Scalar::U64)),
            (FIRST_LINE, part.and_then(|part| part.first_line.try_into().ok()).map(Scalar::I32)),
            (HEADING, part.and_then(|part| part.heading).map(|text| Scalar::Str(text.to_owned()))),
        ];
        let declared = &self.collection.definition.attributes;
        let given = all.into_iter().filter_map(|(name, value)| Some((name, value?)));
        given
            .filter(|(name, value)| declared.get(*name).is_none_or(|kind| *kind == value.kind()))
            .map(|(name, value)| Ok((name.into(), to_raw_value(&value).map_err(Error::internal)?)))
            .collect()
    }

    fn report(&mut self) {
        let ((done, total), entities) = (self.files, self.batch.imported.done());
        (self.progress)(Progress::Files { done, total, entities });
    }
}
