//! `sovr memory search`.

use clap::{ArgGroup, Args};
use serde_json::value::to_raw_value;
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_memory::api::{self, Hit};
use sovr_owner::memory::Purpose;

use super::{CollectionArgs, table};
use crate::output::Page;
use crate::{Context, block_on};

#[derive(Args)]
#[command(group = ArgGroup::new("query").required(true))]
#[command(override_usage = "sovr memory search [OPTIONS] <NAME> <TEXT|--vector <VECTOR>>")]
pub struct Search {
    #[command(flatten)]
    collection: CollectionArgs,
    /// What to look for
    #[arg(group = "query")]
    text: Option<String>,
    /// Look for a vector instead, such as [1,0.5]
    #[arg(long, group = "query")]
    vector: Option<String>,
    /// Only entities that match, such as "year >= 2020"
    #[arg(long = "where", value_name = "CLAUSE")]
    clause: Option<String>,
    /// How many to show
    #[arg(short, value_name = "N", default_value_t = 10)]
    k: i64,
}

impl Search {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { collection, text, vector, clause, k } = self;
        let request = api::Search {
            text,
            vector: vector.as_ref().map(to_raw_value).transpose().map_err(Error::internal)?,
            clause,
            k: Some(k),
            include: Some(["attributes", "document"].map(String::from).into()),
            ..api::Search::default()
        };
        let memory = collection.open(context, Purpose::Search)?;
        let found = block_on(memory.search(collection.name, request))?;
        let (hits, mut page) = (&found.hits.results, Page::default());
        if hits.is_empty() {
            page.line("Nothing matches.");
        } else {
            let headings = ["Score", "Id", "Attributes", "Document"];
            table(&mut page, headings, hits.iter().map(cells).collect());
        }
        context.out.show(&found, &page)
    }
}

fn cells(Hit { entity, score, .. }: &Hit) -> [String; 4] {
    let pairs =
        entity.attributes.iter().flatten().map(|(name, value)| format!("{name}={}", value.bare()));
    let words = entity.document.iter().flat_map(|text| text.split_whitespace());
    [
        format!("{score:.4}"),
        printable(entity.id.as_ref().unwrap_or(&entity.key), 128),
        printable(&pairs.collect::<Vec<_>>().join(" "), 40),
        printable(&words.collect::<Vec<_>>().join(" "), 70),
    ]
}
