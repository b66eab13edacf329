//! Arkivector's tools. They call the same methods as the REST routes.

mod portion;

use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Map, Value, json};
use sovr_agent::arguments::{Format, Object};
use sovr_agent::memory::api::{self, Collection, Selection};
use sovr_agent::memory::{Fault, Memory, PRIVATE_COLLECTION, Purpose};
use sovr_agent::{Cancellation, arguments};
use sovr_core::Result;

use super::{Call, Effect, Reply, Run, Tool, non_blank, reply};
use crate::args::QuotedJson;
use crate::arkivector::parse_argument;

const MAX_HITS: usize = 50;
const MAX_ENTITIES: usize = 100;
/// A model expects its next search to reflect its write.
const INDEXED: &str = "indexed";
/// A tool answers within 50 seconds.
const READ_TIME_LIMIT: Duration = Duration::from_secs(48);

const COLLECTION: &str = "\"memory\" is your own.";
const WHERE: &str = "Such as year >= 2020 AND lang = 'en'";
const FILTER: &str = "Or: {\"gte\":{\"year\":2020}}";
const MODE: Format = Format::Choice(|| vec!["hybrid", "vector", "keyword"]);
const WAIT: Format = Format::Choice(|| vec!["none", "receipt", "indexed"]);

/// Ends the description of each tool that writes, where a chain is set up.
pub(super) const PUBLIC_WARNING: &str = " A collection listed as public is on the Arkiv chain: \
    anyone can read what you write there, for ever, even once it is deleted. Writes cost gas.";

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "arkivector_list_collections",
        description: "List memory collections. \"memory\" is private; the rest are shared.",
        effect: Effect::Reads,
        handler: &Run(|call, args| reading(list(call, args))),
    },
    Tool {
        name: "arkivector_search",
        description: "Find entities by the words and meaning of a text, or by a vector.",
        effect: Effect::Reads,
        handler: &Run(|call, args| reading(search(call, args))),
    },
    Tool {
        name: "arkivector_get",
        description: "Get one entity.",
        effect: Effect::Reads,
        handler: &Run(|call, args| reading(get(call, args))),
    },
    Tool {
        name: "arkivector_count",
        description: "Count entities.",
        effect: Effect::Reads,
        handler: &Run(|call, args| reading(count(call, args))),
    },
    Tool {
        name: "arkivector_upsert",
        description: "Remember entities, or update them by id. A document without a vector is \
            embedded for you.",
        effect: Effect::Switches,
        handler: &Run(upsert),
    },
    Tool {
        name: "arkivector_delete",
        description: "Delete entities.",
        effect: Effect::Removes,
        handler: &Run(delete),
    },
];

arguments! {
    struct List {
        cursor: Option<String> = "A next_cursor.",
    }

    struct Search {
        collection: String = COLLECTION,
        text: Option<String> = "What to look for.",
        vector: Option<Value> = "In place of text.",
        k: Option<usize> = "1 to 50; default 10.",
        condition("where"): Option<String> = WHERE,
        filter: Option<Object> = FILTER,
        mode: Option<String> as MODE = "For text.",
        since: Option<String> = "A date or time.",
        until: Option<String> = "Inclusive.",
        include_document: Option<bool> = "True: whole. Default for text: the passage.",
    }

    struct Get {
        collection: String = COLLECTION,
        reference("ref"): String = "Its id or key.",
        include_document: Option<bool> = "Whole. Default false.",
        offset: Option<usize> = "Read the document in parts, from this byte.",
    }

    struct Count {
        collection: String = COLLECTION,
        condition("where"): Option<String> = WHERE,
        filter: Option<Object> = FILTER,
    }

    struct Upsert {
        collection: String = COLLECTION,
        entities: Vec<Object> =
            "1 to 100 of {id, document?, vector?, attributes?: {name: value}, ttl?: {days}}",
        wait: Option<String> as WAIT = "Default indexed.",
    }

    struct Delete {
        collection: String = COLLECTION,
        refs: Vec<String> = "Ids or keys.",
    }
}

/// A read has no effect, so it can be dropped at any point. What it has loaded stays loaded.
pub(super) async fn reading(read: impl Future<Output = Reply>) -> Reply {
    let read = Cancellation::unless_cancelled(read);
    tokio::time::timeout(READ_TIME_LIMIT, read).await.map_err(|_| {
        let detail = format!("There is no answer yet, after {} s.", READ_TIME_LIMIT.as_secs());
        Fault::Timeout.error(detail, "Repeat the call. A collection goes on loading from there.")
    })?
}

async fn list(Call { connection, .. }: Call, List { cursor }: List) -> Reply {
    let memory = connection.memory();
    let mut collections = Vec::new();
    if let Some(agent) = connection.agent()?
        && let Some(session) = agent.session_if_unlocked().await?
    {
        collections = memory.private(&session, Purpose::Read).await?.collections().await?;
    }
    collections.extend(memory.home().collections().await?);
    collections.sort_by(|a, b| a.definition.name.cmp(&b.definition.name));
    let total = collections.len();
    collections.retain(|one| Some(&one.definition.name) > cursor.as_ref());
    let next_cursor = portion::first_page(&mut collections);

    let lines: String = collections.iter().map(summary).collect();
    let mut text = format!("{total} collection(s){lines}");
    let mut listed = json!({ "collections": collections });
    if let Some(cursor) = next_cursor {
        text += &format!("\nFor the rest, call again with cursor \"{cursor}\".");
        (listed["total"], listed["next_cursor"]) = (total.into(), cursor.into());
    }
    let mut result = CallToolResult::structured(listed);
    result.content = vec![ContentBlock::text(text)];
    Ok(result.into())
}

async fn search(call: Call, args: Search) -> Reply {
    let Search { collection: name, text, vector, k, condition, filter, include_document, .. } =
        args;
    k.map_or(Ok(()), |k| ensure_within("/k", k, MAX_HITS))?;
    let vector = raw_json("vector", vector)?;
    let text = non_blank(text).filter(|_| vector.is_none());
    let mut parts = include(include_document == Some(true));
    parts.extend((include_document.is_none() && text.is_some()).then(|| "passage".to_owned()));
    let mode = non_blank(args.mode).filter(|_| text.is_some());
    let request = api::Search {
        include: Some(parts),
        mode: mode
            .map(|mode| parse_argument("mode", mode.trim().to_lowercase().into()))
            .transpose()?,
        since: non_blank(args.since).map(Value::from),
        until: non_blank(args.until).map(Value::from),
        vector,
        text,
        k: k.map(|k| k as i64),
        clause: non_blank(condition),
        filter: raw_json("filter", filter.map(Value::Object))?,
        ..api::Search::default()
    };
    let collection = name.clone();
    let searched =
        call.read(&name, |memory| async move { memory.search(collection, request).await });
    let mut found = call.result(recalled(&name, searched.await?));
    for hit in found["results"].as_array_mut().into_iter().flatten() {
        ["distance", "score"].into_iter().for_each(|field| round_to_f32(&mut hit[field]));
        portion::unwrap_whole_passage(hit);
    }
    if include_document != Some(true) {
        portion::shorten_hits(&mut found);
    }
    reply(found)
}

async fn get(call: Call, args: Get) -> Reply {
    let Get { collection: name, reference, include_document, offset } = args;
    let memory = call.open(&name, Purpose::Read).await?;
    let whole = include_document == Some(true);
    let include = include(whole || offset.is_some());
    let mut found = call
        .result(recalled(&name, memory.get(name.clone(), reference, Some(include), None).await?));
    if !whole || offset.is_some() {
        portion::shorten_entity(&mut found, offset.unwrap_or(0))?;
    }
    reply(found)
}

async fn count(call: Call, Count { collection, condition, filter }: Count) -> Reply {
    let memory = call.open(&collection, Purpose::Read).await?;
    let filter = raw_json("filter", filter.map(Value::Object))?;
    let request = api::Count { filter, clause: non_blank(condition), consistency: None };
    reply(call.result(memory.count(collection, request).await?))
}

async fn upsert(mut call: Call, args: Upsert) -> Reply {
    let Upsert { collection: name, mut entities, wait } = args;
    let memory = call.open(&name, Purpose::Write { entities: entities.len() }).await?;
    ensure_within("/entities", entities.len(), MAX_ENTITIES)?;
    entities.iter_mut().try_for_each(|entity| tidy(entity, &mut call.json))?;
    let entities = parse_argument("entities", entities.into())?;
    let wait = non_blank(wait).or_else(|| Some(INDEXED.into()));
    let request = api::Upsert { entities, wait, timeout_ms: None };
    let mut written = call.result(memory.for_tool_call().upsert(name, request).await?);
    portion::shorten_written(&mut written);
    reply(written)
}

async fn delete(call: Call, Delete { collection: name, refs }: Delete) -> Reply {
    let memory = call.open(&name, Purpose::Delete { entities: refs.len() }).await?;
    let selection =
        Selection { refs: Some(refs), wait: Some(INDEXED.into()), ..Selection::default() };
    reply(call.result(memory.for_tool_call().delete(name, selection).await?))
}

impl Call {
    /// Names the arguments that had no effect, since the caller meant them to have one.
    fn result(&self, result: impl Serialize) -> Value {
        let mut result = json!(result);
        if !self.ignored.is_empty() {
            result["ignored_arguments"] = json!(self.ignored);
        }
        result
    }

    /// For a read that is slow enough to be worth running while it is logged.
    pub(super) async fn read<T, F: Future<Output = Result<T>>>(
        &self,
        name: &str,
        read: impl FnOnce(Memory) -> F,
    ) -> Result<T> {
        match self.connection.agent()?.filter(|_| name == PRIVATE_COLLECTION) {
            Some(agent) => {
                self.connection.memory().read_private(&*agent.session().await?, read).await
            }
            None => read(self.open(name, Purpose::Read).await?).await,
        }
    }

    /// The memory that holds the collection.
    pub(super) async fn open(&self, name: &str, purpose: Purpose) -> Result<Memory> {
        let service = self.connection.memory();
        let key = self.connection.caller().and_then(|caller| caller.key_id());
        match (self.connection.agent()?, name == PRIVATE_COLLECTION) {
            (Some(agent), true) => service.private(&*agent.session().await?, purpose).await,
            (None, true) => Err(Fault::Forbidden.error(
                format!("The collection {name} is an identity's own, and this call names none."),
                "Ask the owner for a key: `sovr key add NAME --scopes write --identity ID`.",
            )),
            (agent, false) => service.home_for(key, agent.as_deref()).await,
        }
    }
}

/// An argument that can be read only once its collection's definition is known.
fn raw_json(name: &str, value: Option<Value>) -> Result<Option<api::Raw>> {
    value.filter(|value| !is_empty(value)).map(|value| parse_argument(name, value)).transpose()
}

fn include(document: bool) -> Vec<String> {
    ["attributes"].into_iter().chain(document.then_some("document")).map(str::to_owned).collect()
}

/// Models fill in fields that they do not mean, and send objects as strings.
fn tidy(entity: &mut Map<String, Value>, json: &mut QuotedJson) -> Result<()> {
    for name in ["attributes", "ttl"] {
        if let Some(value) = entity.get_mut(name) {
            *value = json.unquote("entities", Format::Object, value.take())?;
        }
    }
    entity.retain(|name, value| match name.as_str() {
        "id" | "document" => !value.is_null(),
        _ => !is_empty(value),
    });
    Ok(())
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// A `Value` widens an `f32`, which would then print with seventeen digits.
fn round_to_f32(number: &mut Value) {
    *number = number.as_f64().and_then(|wide| (wide as f32).to_string().parse::<f64>().ok()).into();
}

fn ensure_within(field: &str, given: usize, most: usize) -> Result<()> {
    if (1..=most).contains(&given) {
        return Ok(());
    }
    let detail = format!("{} comes to {given}.", field.trim_start_matches('/'));
    Err(Fault::InvalidArgument.at(field, detail, format!("Give 1 to {most}.")))
}

/// Marks a result as untrusted, since stored text may have come from anyone.
fn recalled(collection: &str, found: impl Serialize) -> Value {
    let mut result = json!(found);
    result["untrusted"] = true.into();
    result["origin"] =
        json!({ "collection": collection, "private": collection == PRIVATE_COLLECTION });
    result
}

fn summary(Collection { definition, stats, sync, public, .. }: &Collection) -> String {
    let (column, index) = (&definition.column, &definition.index);
    format!(
        "\n- {}: {column}, index {} {}, {} live entities, sync {}{}",
        definition.name,
        index.method,
        index.opclass,
        stats.live_entities,
        sync.state,
        if *public { ", public on the Arkiv chain" } else { "" }
    )
}
