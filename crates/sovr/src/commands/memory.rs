//! `sovr memory`.

mod collections;
mod files;
mod removal;
mod search;

use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use serde_json::json;
use sovr_core::{Code, Result};
use sovr_memory::{Memory, embed};
use sovr_owner::memory::{self, Purpose};

use crate::output::{Page, note};
use crate::{Context, block_on};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub enum MemoryCommand {
    /// Make a collection; with only a name, one for text
    Create(collections::Create),
    /// Follow a collection on the Arkiv chain, by the key of its manifest
    Follow(collections::Follow),
    /// List the home's collections
    List,
    /// Add or update entities from documents, folders, JSON or CSV
    Import(files::Import),
    /// Write a collection as JSON Lines
    Export(files::Export),
    /// Remove entities, by their ids or by a filter
    Rm(removal::Remove),
    /// Delete a collection with all that it holds
    Drop(removal::DropCollection),
    /// Show the entities that best match a text or a vector
    Search(search::Search),
    /// Download and check the built-in embedding model
    Setup {
        /// Copy the model's files from this folder instead
        #[arg(long, value_name = "DIR")]
        from: Option<PathBuf>,
    },
}

#[derive(Args)]
struct CollectionArgs {
    /// The collection; `memory` is an identity's private one
    name: String,
    /// Whose `memory` it is; may be left out when the home has only one identity
    #[arg(long, value_name = "ID")]
    identity: Option<String>,
}

/// Prints at most one line of progress a second, and none for quick work.
struct ProgressNotes(Instant);

impl MemoryCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Create(command) => command.run(context),
            Self::Follow(command) => command.run(context),
            Self::List => collections::list(context),
            Self::Import(command) => command.run(context),
            Self::Export(command) => command.run(context),
            Self::Rm(command) => command.run(context),
            Self::Drop(command) => command.run(context),
            Self::Search(command) => command.run(context),
            Self::Setup { from } => set_up(context, from),
        }
    }
}

fn set_up(context: &Context, from: Option<PathBuf>) -> Result<()> {
    let mut notes = ProgressNotes::start();
    let progress = |embed::Progress { done, total }| {
        notes.print(format_args!("Fetched {} of {} MB…", done / 1_000_000, total / 1_000_000));
    };
    let embed::Installed { model, folder } =
        block_on(embed::setup(&context.home, from.as_deref(), progress))?;
    let folder = folder.to_string_lossy();
    let mut page = Page::of(format_args!("{} is ready.", model.name));
    page.row("Dimensions", model.dimensions).row("Folder", &folder);
    let result = json!({ "model": model.name, "dimensions": model.dimensions, "folder": folder });
    context.out.show(&result, &page)
}

/// Embeds what was stored while the model was away, since no server may be there to do it.
fn fill_vectors(memory: &Memory, name: &str) -> Result<()> {
    let mut notes = ProgressNotes::start();
    match block_on(memory.fill_vectors(name, |done| notes.print(format_args!("Embedded {done}…"))))
    {
        // A frozen home's collections can still be read.
        Err(error) if error.code == Code::Frozen => Ok(()),
        outcome => outcome.map(drop),
    }
}

impl CollectionArgs {
    fn open(&self, context: &Context, purpose: Purpose) -> Result<Memory> {
        let (identity, prompt) = (self.identity.as_deref(), context.terminal());
        let memory =
            memory::open(&context.home, &self.name, identity, purpose, &prompt)?.for_command();
        block_on(refresh(&memory, &self.name))?;
        Ok(memory)
    }
}

/// Brings a collection on Arkiv up to date, since perhaps no server follows it. If no node answers,
/// its mirror is used as it is.
async fn refresh(memory: &Memory, name: &str) -> Result<()> {
    if !memory.is_followed(name).await? {
        return Ok(());
    }
    let mut caught_up = pin!(async { memory.arkiv()?.catch_up(name).await });
    let outcome = loop {
        if let Ok(outcome) = tokio::time::timeout(PROGRESS_INTERVAL, &mut caught_up).await {
            break outcome;
        }
        let entities = memory.collection(name.to_owned()).await?.stats.live_entities;
        note(format_args!("Reading the chain; {entities} so far…"));
    };
    if let Err(error) = outcome {
        note(format_args!("{name} may be behind the chain. {}", error.message));
    }
    Ok(())
}

impl ProgressNotes {
    fn start() -> Self {
        Self(Instant::now())
    }

    fn print(&mut self, line: std::fmt::Arguments) {
        if self.0.elapsed() >= PROGRESS_INTERVAL {
            *self = Self::start();
            note(line);
        }
    }
}

/// Adds rows whose cells line up. The cells are printable already.
fn table<const N: usize>(page: &mut Page, headings: [&str; N], mut rows: Vec<[String; N]>) {
    rows.insert(0, headings.map(String::from));
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    for row in rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        page.line(cells.collect::<Vec<_>>().join("  ").trim_end());
    }
}
