//! `sovr memory import` and `export`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_home::files::failed;
use sovr_memory::files::{self, Imported, Progress, Renamed, Skipped};
use sovr_owner::memory::Purpose;
use tempfile::NamedTempFile;

use super::{CollectionArgs, ProgressNotes};
use crate::output::{Page, count, print};
use crate::{Context, block_on};

const MAX_LISTED: usize = 5;
const MAX_PATH_CHARS: usize = 200;

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    collection: CollectionArgs,
    /// Folders; text, code, HTML, PDF or docx files; or entities in .jsonl, .json, .csv or .tsv
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Also remove what came from these folders and is now deleted or ignored
    #[arg(long)]
    sync: bool,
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
            Progress::Files { done, total, entities } => {
                notes.print(format_args!(
                    "Read {done} of {total} files; {entities} entities are in…"
                ));
            }
        };
        let request =
            files::Import { paths: &self.paths, sync: self.sync, home: context.home.root() };
        let name = &self.collection.name;
        let imported = block_on(memory.import(name, request, progress))?;

        let mut page = Page::default();
        let failure = (imported.done() == 0 && !self.sync).then(|| {
            let hint = "Give a file that holds text or entities, or a folder that has such files.";
            let Some(Skipped { path, reason }) = imported.skipped.first() else {
                return Error::invalid("There is no entity to import.", hint);
            };
            let path = printable(path, MAX_PATH_CHARS);
            Error::invalid(format!("There is no entity to import. Skipped {path}: {reason}."), hint)
        });
        if failure.is_none() {
            page.line(format_args!("Imported into {name}."));
            page.row("New", imported.created).row("Changed", imported.changed);
            page.row("Unchanged", imported.unchanged);
            let unless_zero = |count: usize| (count > 0).then_some(count);
            page.optional_row("Removed", unless_zero(imported.removed));
            page.optional_row("Expired, and left out", unless_zero(imported.expired));
            page.optional_row("Skipped", unless_zero(imported.skipped.len()));
        }
        add_details(&mut page, &imported);
        context.out.conclude(json!(imported), &page, failure)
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

fn add_details(page: &mut Page, Imported { skipped, renamed, warnings, .. }: &Imported) {
    let shown = |path: &str| printable(path, MAX_PATH_CHARS);
    for alike in skipped.chunk_by(|a, b| a.reason == b.reason) {
        let title = format!("Skipped {} ({}):", alike.len(), alike[0].reason);
        add_list(page, &title, alike.iter().map(|skipped| shown(&skipped.path)));
    }
    let with_id = |Renamed { path, id }: &Renamed| format!("{} is {}", shown(path), shown(id));
    add_list(page, "Given a longer id, since the usual one is taken:", renamed.iter().map(with_id));
    let (first, others) = warnings.split_at(warnings.len().min(MAX_LISTED));
    page.warnings(first);
    add_remainder(page, others.len());
}

fn add_list(page: &mut Page, title: &str, lines: impl ExactSizeIterator<Item = String>) {
    let total = lines.len();
    if total > 0 {
        lines.take(MAX_LISTED).fold(page.gap().line(title), |page, line| page.indented(&line));
        add_remainder(page, total.saturating_sub(MAX_LISTED));
    }
}

fn add_remainder(page: &mut Page, left_out: usize) {
    if left_out > 0 {
        page.indented(&format!("and {left_out} more, which --json lists"));
    }
}
