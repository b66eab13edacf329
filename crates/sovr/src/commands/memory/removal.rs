//! `sovr memory rm` and `drop`.

use clap::{ArgGroup, Args};
use serde_json::json;
use sovr_core::Result;
use sovr_memory::api::Collection;
use sovr_owner::memory::{Purpose, Removal, record_removal};

use super::CollectionArgs;
use crate::output::{Page, count};
use crate::terminal::confirm_or_stop;
use crate::{Context, block_on};

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
#[command(override_usage = "sovr memory rm [OPTIONS] <NAME> <ID...|--where <CLAUSE>>")]
pub struct Remove {
    #[command(flatten)]
    collection: CollectionArgs,
    /// Ids or keys; a file's id stands for all its parts
    #[arg(value_name = "ID", group = "which")]
    ids: Vec<String>,
    /// Every entity that matches, such as "year < 2020"
    #[arg(long = "where", value_name = "CLAUSE", group = "which")]
    clause: Option<String>,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
}

#[derive(Args)]
pub struct DropCollection {
    #[command(flatten)]
    collection: CollectionArgs,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
}

impl Remove {
    pub fn run(self, context: &Context) -> Result<()> {
        let memory = self.collection.open(context, Purpose::Remove)?;
        let CollectionArgs { name, identity } = &self.collection;
        let chosen = match &self.clause {
            Some(clause) => block_on(memory.matching(name, clause))?,
            None => block_on(memory.with_parts(name, &self.ids))?,
        };
        if !chosen.is_empty() {
            if !self.yes {
                confirm_or_stop(&format!("Remove {} from {name}?", entities(chosen.len())))?;
            }
            let removal = Removal::Entities(chosen.len());
            record_removal(&context.home, name, identity.as_deref(), removal)?;
        }
        let removed = block_on(memory.remove_all(name, &chosen))?;
        let page = Page::of(format_args!("Removed {} from {name}.", entities(removed)));
        context.out.show(&json!({ "removed": removed }), &page)
    }
}

impl DropCollection {
    pub fn run(self, context: &Context) -> Result<()> {
        let memory = self.collection.open(context, Purpose::Remove)?;
        let CollectionArgs { name, identity } = &self.collection;
        let Collection { stats, private, public, .. } = block_on(memory.collection(name.clone()))?;
        let held = entities(stats.live_entities as usize);
        let (asked, done, what) = match (private, public) {
            (true, _) => ("Empty", "Emptied", format!("the private {name} of its {held}")),
            (_, true) => {
                let what = format!("{name} here, leaving its {held} on the chain");
                ("Stop following", "Stopped following", what)
            }
            _ => ("Delete", "Deleted", format!("the collection {name} and its {held}")),
        };
        if !self.yes {
            confirm_or_stop(&format!("{asked} {what}?"))?;
        }
        record_removal(&context.home, name, identity.as_deref(), Removal::Everything)?;
        // A private one is made again, empty, when it is next used.
        block_on(memory.delete_collection(name.clone()))?;
        let result = json!({ "dropped": name, "entities": stats.live_entities });
        context.out.show(&result, &Page::of(format_args!("{done} {what}.")))
    }
}

fn entities(n: usize) -> String {
    count(n, "entity", "entities")
}
