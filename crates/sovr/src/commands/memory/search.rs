//! `sovr memory search`.

use clap::{ArgGroup, Args};
use serde_json::value::to_raw_value;
use sovr_core::text::printable;
use sovr_core::{Error, Result};
use sovr_memory::api::{self, Hit, Mode};
use sovr_owner::memory::Purpose;

use super::{CollectionArgs, fill_vectors, table};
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
    /// How the text is matched [default: hybrid]
    #[arg(long, value_name = "hybrid|vector|keyword", value_parser = mode, conflicts_with = "vector")]
    mode: Option<Mode>,
    /// Only entities from this date or time on
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only entities up to the end of this date or time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// How many to show
    #[arg(short, value_name = "N", default_value_t = 10)]
    k: i64,
}

impl Search {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { collection, text, vector, clause, mode, since, until, k } = self;
        let request = api::Search {
            text,
            vector: vector.as_ref().map(to_raw_value).transpose().map_err(Error::internal)?,
            clause,
            mode,
            since: since.map(Into::into),
            until: until.map(Into::into),
            k: Some(k),
            include: Some(["attributes", "document"].map(String::from).into()),
            ..api::Search::default()
        };
        let memory = collection.open(context, Purpose::Search)?;
        if request.text.is_some() && mode != Some(Mode::Keyword) {
            fill_vectors(&memory, &collection.name)?;
        }
        let found = block_on(memory.search(collection.name, request))?;
        let (hits, mut page) = (&found.hits.results, Page::default());
        if hits.is_empty() {
            page.line("Nothing matches.");
        } else {
            let headings = ["Score", "Id", "Attributes", "Line", "Text"];
            table(&mut page, headings, hits.iter().map(cells).collect());
        }
        context.out.show(&found, page.warnings(found.hits.notice.as_slice()))
    }
}

fn mode(text: &str) -> Result<Mode, &'static str> {
    serde_json::from_value(text.to_lowercase().into()).map_err(|_| "use hybrid, vector or keyword")
}

fn cells(Hit { entity, score, passage, .. }: &Hit) -> [String; 5] {
    let pairs =
        entity.attributes.iter().flatten().map(|(name, value)| format!("{name}={}", value.bare()));
    let text = passage.as_ref().map(|passage| &passage.text).or(entity.document.as_ref());
    let words = text.into_iter().flat_map(|text| text.split_whitespace());
    [
        format!("{score:.4}"),
        printable(entity.id.as_ref().unwrap_or(&entity.key), 128),
        printable(&pairs.collect::<Vec<_>>().join(" "), 40),
        passage.as_ref().map(|passage| passage.line.to_string()).unwrap_or_default(),
        printable(&words.collect::<Vec<_>>().join(" "), 200),
    ]
}
