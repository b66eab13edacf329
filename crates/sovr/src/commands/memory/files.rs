//! `sovr memory import` and `export`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_home::files::failed;
use sovr_memory::files::Progress;
use sovr_owner::memory::Purpose;
use tempfile::NamedTempFile;

use super::{CollectionArgs, ProgressNotes};
use crate::output::{Page, count, print};
use crate::{Context, block_on};

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    collection: CollectionArgs,
    /// .jsonl, .csv, .tsv, .txt or .md files, or folders of .txt and .md files
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    collection: CollectionArgs,
    /// A new file [default: standard output]
    file: Option<PathBuf>,
}

impl Import {
    pub fn run(self, context: &Context) -> Result<()> {
        let memory = self.collection.open(context, Purpose::Import)?;
        let mut notes = ProgressNotes::start();
        let progress = |progress| match progress {
            Progress::Checked(done) => notes.print(format_args!("Checked {done}…")),
            Progress::Written { done, total } => {
                notes.print(format_args!("Imported {done} of {total}…"));
            }
        };
        let imported = block_on(memory.import(&self.collection.name, &self.paths, progress))?;
        let mut page = Page::of(format_args!("Imported into {}.", self.collection.name));
        page.row("New", imported.created).row("Changed", imported.changed);
        page.row("Unchanged", imported.unchanged);
        if imported.expired > 0 {
            page.row("Expired, and left out", imported.expired);
        }
        context.out.show(&imported, page.warnings(&imported.warnings))
    }
}

impl Export {
    pub fn run(self, context: &Context) -> Result<()> {
        let Some(path) = &self.file else {
            if context.out.is_json() {
                let message = "The export and the --json result cannot share standard output.";
                return Err(Error::invalid(message, "Name a file, or leave out --json."));
            }
            return self.write(context, |lines| print(lines)).map(drop);
        };
        if path.exists() {
            let message = format!("{} exists already.", path.display());
            return Err(Error::invalid(message, "Choose another name, or remove it."));
        }
        // Only its owner can read it, and it gets its name once it is whole.
        let failed = failed("write", path);
        let mut draft =
            NamedTempFile::new_in(path.parent().unwrap_or(Path::new("."))).map_err(&failed)?;
        let exported =
            self.write(context, |lines| draft.write_all(lines.as_bytes()).map_err(&failed))?;
        draft.as_file().sync_all().map_err(&failed)?;
        draft.persist_noclobber(path).map_err(|refusal| failed(refusal.error))?;

        let (entities, file) = (count(exported, "entity", "entities"), path.to_string_lossy());
        let page = Page::of(format_args!("Exported {entities} to {file}."));
        context.out.show(&json!({ "exported": exported, "file": file }), &page)
    }

    fn write(&self, context: &Context, mut sink: impl FnMut(&str) -> Result<()>) -> Result<usize> {
        let memory = self.collection.open(context, Purpose::Export)?;
        let mut notes = ProgressNotes::start();
        block_on(memory.export(&self.collection.name, |lines, done| {
            notes.print(format_args!("Exported {done}…"));
            sink(lines)
        }))
    }
}
