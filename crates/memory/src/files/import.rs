//! An import from start to end: the lists of entities that were named, then every other file.

use std::path::{Path, PathBuf};

use sovr_core::Result;

use super::batch::{Batch, Imported};
use super::documents::Documents;
use super::entities;
use super::walk::Root;
use crate::Memory;

pub struct Import<'a> {
    pub paths: &'a [PathBuf],
    /// Whether to remove what came from these folders and is there no more.
    pub sync: bool,
    /// sovr's own, which is never read.
    pub home: &'a Path,
}

#[derive(Debug, Clone, Copy)]
pub enum Progress {
    Checked(usize),
    Written { done: usize, total: usize },
    Files { done: usize, total: usize, entities: usize },
}

impl Memory {
    /// Nothing is written unless every path exists and every list is valid. Each batch is then a
    /// commit of its own, and a file that cannot be read is skipped.
    pub async fn import(
        &self,
        name: &str,
        Import { paths, sync, home }: Import<'_>,
        mut progress: impl FnMut(Progress),
    ) -> Result<Imported> {
        let collection = self.collection(name.to_owned()).await?;
        let definition = &collection.definition;
        let (lists, others): (Vec<_>, Vec<_>) = paths.iter().partition(|it| entities::is_list(it));
        let mut skipped = Vec::new();
        let roots = others.into_iter().map(|path| Root::find(path, home, &mut skipped));
        let mut roots = roots.collect::<Result<Vec<_>>>()?;
        // A file that is also named by itself still belongs to its folder.
        roots.sort_by_key(|root| root.folder.is_none());
        let has_documents = roots.iter().any(|root| sync || !root.files.is_empty());
        let (total, embeds, warnings) = entities::check_all(&lists, definition, &mut progress)?;
        if embeds || has_documents {
            self.storage.check_model(name).await?;
        }

        let mut batch =
            Batch::new(self, name, Imported { skipped, warnings, ..Default::default() });
        let written = |done| progress(Progress::Written { done, total });
        entities::write_all(&lists, definition, &mut batch, written).await?;
        if has_documents {
            let documents = Documents::open(&mut batch, &collection, &mut progress).await?;
            documents.import(&roots, sync).await?;
        }
        batch.imported.skipped.sort_by(|a, b| (&a.reason, &a.path).cmp(&(&b.reason, &b.path)));
        Ok(batch.imported)
    }
}
