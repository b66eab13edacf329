//! `sovr memory create`, `follow` and `list`.

use clap::Args;
use serde_json::json;
use sovr_core::Result;
use sovr_core::text::printable;
use sovr_memory::api::{self, Collection};
use sovr_memory::{AttributeType, Column, Definition, Ttl, VectorType, embed};
use sovr_owner::memory;

use super::{refresh, table};
use crate::output::Page;
use crate::{Context, block_on};

#[derive(Args)]
pub struct Create {
    /// A small letter, then small letters, digits, dots, dashes or underscores
    name: String,
    /// vector, halfvec, bit or sparsevec
    #[arg(long = "type", value_name = "TYPE", default_value = "vector", value_parser = vector_type)]
    #[arg(requires_ifs = [("bit", "dimensions"), ("sparsevec", "dimensions")])]
    kind: VectorType,
    /// For vectors of your own [default: those of the embedding model]
    #[arg(long, value_name = "N")]
    dimensions: Option<u32>,
    /// [default: cosine, or hamming for bits]
    #[arg(long, value_parser = ["cosine", "l2", "ip", "l1", "hamming", "jaccard"])]
    distance: Option<String>,
    /// Declare an attribute: bool, i32, u64, u256, dec, str, addr, key or bytes; may be repeated
    #[arg(long = "attribute", value_name = "NAME:TYPE", value_parser = attribute)]
    attributes: Vec<(String, AttributeType)>,
    /// How long new entities live, such as 90m, 12h or 30d [default: for ever]
    #[arg(long, value_name = "SPAN", value_parser = ttl)]
    ttl: Option<Ttl>,
    /// Keep it on the Arkiv chain, where anyone can read it
    #[arg(long)]
    arkiv: bool,
    /// Whose entities on the chain belong to it; may be repeated [default: the signer]
    #[arg(long = "writer", value_name = "ADDRESS", requires = "arkiv")]
    writers: Vec<String>,
    /// Anyone's entities on the chain belong to it
    #[arg(long, requires = "arkiv", conflicts_with = "writers")]
    open: bool,
}

#[derive(Args)]
pub struct Follow {
    /// 0x and 64 hex digits
    manifest_key: String,
    /// What to call it here [default: its own name]
    #[arg(long)]
    name: Option<String>,
}

impl Create {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { name, kind, dimensions, distance, attributes, ttl, arkiv, writers, open } = self;
        let (dimensions, model) = match dimensions {
            Some(dimensions) => (dimensions, None),
            None => {
                let model = embed::configured(&context.home).model()?;
                (model.dimensions, Some(model.name))
            }
        };
        let usual = if kind == VectorType::Bit { "hamming" } else { "cosine" };
        let column = Column { kind, dimensions: dimensions.into() };
        let definition = Definition {
            model,
            attributes: attributes.into_iter().collect(),
            default_ttl: ttl,
            writers,
            membership: open.then(|| "open".to_owned()),
            ..Definition::new(&name, column, distance.as_deref().unwrap_or(usual))
        };
        if arkiv {
            let request = api::Follow { definition: Some(definition), ..Default::default() };
            return follow(context, request);
        }
        let created = block_on(memory::of_home(&context.home).create_collection(definition))?;

        let [_, _, vectors, distance, model] = cells(&created);
        let mut page = Page::of(format_args!("Created the collection {name}."));
        page.row("Vectors", vectors).row("Distance", distance).row("Model", model);
        let import = context.command(format_args!("memory import {name} FILE"));
        context.out.show(&created, page.gap().line(format_args!("Fill it with `{import}`.")))
    }
}

impl Follow {
    pub fn run(self, context: &Context) -> Result<()> {
        let Self { manifest_key, name } = self;
        follow(context, api::Follow { definition: None, manifest_key: Some(manifest_key), name })
    }
}

fn follow(context: &Context, request: api::Follow) -> Result<()> {
    let memory = memory::of_home(&context.home);
    let followed = block_on(async {
        let name = memory.arkiv()?.follow(request).await?.definition.name;
        refresh(&memory, &name).await?;
        memory.collection(name).await
    })?;
    let [name, entities, vectors, distance, model] = cells(&followed);
    let mut page = Page::of(format_args!("Following {name}."));
    page.row("Vectors", vectors).row("Distance", distance).row("Model", model);
    page.row("Entities", entities).row("State", &followed.sync.state);
    page.warnings(
        &["Anyone can read what is written to it, even once that is deleted.".to_owned()],
    );
    context.out.show(&followed, &page)
}

pub fn list(context: &Context) -> Result<()> {
    let collections = block_on(memory::of_home(&context.home).collections())?;
    let mut page = Page::default();
    if collections.is_empty() {
        let create = context.command("memory create NAME");
        page.line(format_args!("The home has no collections. Make one with `{create}`."));
    } else {
        let headings = ["Name", "Entities", "Vectors", "Distance", "Model"];
        table(&mut page, headings, collections.iter().map(cells).collect());
    }
    context.out.show(&json!({ "collections": collections }), &page)
}

fn cells(Collection { definition, stats, public, .. }: &Collection) -> [String; 5] {
    let Definition { name, column, index, model, .. } = definition;
    [
        if *public { format!("{name} (public, on Arkiv)") } else { name.clone() },
        stats.live_entities.to_string(),
        column.to_string(),
        index.opclass.split('_').nth(1).unwrap_or_default().to_owned(),
        printable(model.as_deref().unwrap_or("none"), 60),
    ]
}

fn vector_type(text: &str) -> Result<VectorType, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "use vector, halfvec, bit or sparsevec")
}

fn attribute(text: &str) -> Result<(String, AttributeType), &'static str> {
    text.split_once([':', '='])
        .and_then(|(name, kind)| Some((name.to_owned(), AttributeType::named(kind)?)))
        .ok_or("write a name and a type, such as year:i32")
}

fn ttl(text: &str) -> Result<Ttl, &'static str> {
    let span = sovr_core::parse_span(text)
        .ok_or("write a whole number and s, m, h, d or w, such as 30d")?;
    let seconds = span / 1000;
    // A block lasts two seconds.
    Ok(Ttl { seconds: Some(seconds + seconds % 2), ..Ttl::default() })
}
