//! `sovr setup`, `sovr completions` and `sovr manual`.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{Args, CommandFactory, ValueEnum};
use clap_complete::Shell;
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_owner::clients::{Client, Entry};

use super::Who;
use crate::output::{Page, note, print};
use crate::{Context, Sovr};

#[derive(Args)]
pub struct Setup {
    #[arg(ignore_case = true)]
    client: Named,
    #[command(flatten)]
    who: Who,
    /// Merge it into the client's file, and keep the rest
    #[arg(long)]
    write: bool,
    /// The client's file, such as a project's [default: the user's own]
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// What the client calls this server
    #[arg(long, default_value = "sovr")]
    name: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Named {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    Codex,
}

impl Setup {
    pub fn run(self, context: &Context) -> Result<()> {
        let client = match self.client {
            Named::ClaudeCode => Client::ClaudeCode,
            Named::ClaudeDesktop => Client::ClaudeDesktop,
            Named::Cursor => Client::Cursor,
            Named::Vscode => Client::Vscode,
            Named::Codex => Client::Codex,
        };
        let dir = self.who.find(context)?;
        let entry = Entry::new(client, &self.name, &dir, context.database_flag.as_deref())?;
        let file = self.file.map_or_else(|| client.file(), Ok)?;
        let (text, warnings) = (entry.text()?, entry.warnings());
        let result = json!({ "file": file.to_string_lossy(), "config": text, "written": self.write, "warnings": warnings });
        if self.write {
            entry.write(&file)?;
            let mut page = Page::of(format_args!("Added {} to {}.", dir.label(), file.display()));
            return context.out.show(&result, page.line("Restart the client.").warnings(&warnings));
        }
        // Only the configuration is on stdout, so that it can be piped.
        if !context.out.is_json() {
            note(format_args!("This belongs in {}. --write merges it in.", file.display()));
            warnings.iter().for_each(|warning| note(format_args!("Warning: {warning}")));
        }
        context.out.show(&result, &Page::of(text.trim_end()))
    }
}

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Sovr::command(), "sovr", &mut script);
    print(String::from_utf8_lossy(&script))
}

pub fn manual(context: &Context, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Sovr::command(), folder))
        .map_err(|error| {
            let message = format!("Cannot write to {}: {error}.", folder.display());
            Error::invalid(message, "Name a folder that you may write to.")
        })?;
    let page = Page::of(format!("Wrote the man pages to {}.", folder.display()));
    context.out.show(&json!({ "folder": folder }), &page)
}
