//! `sovr completions` and `sovr manual`.

use std::fs;
use std::path::Path;

use clap::Command;
use clap_complete::Shell;
use serde_json::json;
use sovr_core::{Error, Result};

use crate::Context;
use crate::output::{Page, print};

pub fn completions(mut line: Command, shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut line, "sovr", &mut script);
    print(String::from_utf8_lossy(&script))
}

pub fn manual(context: &Context, line: Command, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(line, folder)).map_err(
        |error| {
            let message = format!("Cannot write to {}: {error}.", folder.display());
            Error::invalid(message, "Name a folder that you may write to.")
        },
    )?;
    let page = Page::of(format!("Wrote the man pages to {}.", folder.display()));
    context.out.show(&json!({ "folder": folder }), &page)
}
