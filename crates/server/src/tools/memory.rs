//! Vector memory. Each tool builds the body of its REST route, and calls what the route calls.

mod portion;

use std::time::Duration;

use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use sovr_agent::Cancellation;
use sovr_agent::memory::api::{self, Collection, Selection};
use sovr_agent::memory::{Fault, Memory, PRIVATE_COLLECTION, Purpose};
use sovr_core::{Error, Result};

use super::{Effect, MemoryCall, Reply, Tool, reply};
use crate::args::{Args, Kind, Param};

const MAX_HITS: usize = 50;
const MAX_ENTITIES: usize = 100;
/// A model expects its next search to reflect its write.
const INDEXED: &str = "indexed";
/// A tool answers within 50 seconds.
const PATIENCE: Duration = Duration::from_secs(48);

const COLLECTION: Param = Param::required("collection", Kind::Text, "\"memory\" is your own.");
const WHERE: Param = Param::optional("where", Kind::Text, "Such as year >= 2020 AND lang = 'en'");
const FILTER: Param = Param::optional("filter", Kind::Object, "Or: {\"gte\":{\"year\":2020}}");

/// Ends the description of each tool that writes, where a chain is set up.
pub(super) const PUBLIC_WARNING: &str = " A collection listed as public is on the Arkiv chain: \
    anyone can read what you write there, for ever, even once it is deleted. Writes cost gas.";

pub(super) const TOOLS: &[Tool<MemoryCall>] = &[
    Tool {
        name: "arkivector_list_collections",
        description: "List memory collections. \"memory\" is private; the rest are shared.",
        effect: Effect::Reads,
        params: &[Param::optional("cursor", Kind::Text, "A next_cursor."), Param::IGNORE_OTHERS],
        run: |call| Box::pin(reading(list(call))),
    },
    Tool {
        name: "arkivector_search",
        description: "Recall the entities nearest in meaning to a text, or to a vector.",
        effect: Effect::Reads,
        params: &[
            COLLECTION,
            Param::optional("text", Kind::Text, "What to look for."),
            Param::optional("vector", Kind::Vector, "In place of text."),
            Param::optional("k", Kind::Count, "1 to 50; default 10."),
            WHERE,
            FILTER,
            Param::optional(
                "include_document",
                Kind::Flag,
                "True: whole. Default for text: the start.",
            ),
            Param::IGNORE_OTHERS,
        ],
        run: |call| Box::pin(reading(search(call))),
    },
    Tool {
        name: "arkivector_get",
        description: "Get one entity.",
        effect: Effect::Reads,
        params: &[
            COLLECTION,
            Param::required("ref", Kind::Text, "Its id or key."),
            Param::optional("include_document", Kind::Flag, "Whole. Default false."),
            Param::optional("offset", Kind::Count, "Read the document in parts, from this byte."),
            Param::IGNORE_OTHERS,
        ],
        run: |call| Box::pin(reading(get(call))),
    },
    Tool {
        name: "arkivector_count",
        description: "Count entities.",
        effect: Effect::Reads,
        params: &[COLLECTION, WHERE, FILTER, Param::IGNORE_OTHERS],
        run: |call| Box::pin(reading(count(call))),
    },
    Tool {
        name: "arkivector_upsert",
        description: "Remember entities, or update them by id. A document without a vector is \
            embedded for you.",
        effect: Effect::Switches,
        params: &[
            COLLECTION,
            Param::required(
                "entities",
                Kind::Objects,
                "1 to 100 of {id, document?, vector?, attributes?: {name: value}, ttl?: {days}}",
            ),
            Param::optional(
                "wait",
                Kind::Choice(&["none", "receipt", "indexed"]),
                "Default indexed.",
            ),
            Param::IGNORE_OTHERS,
        ],
        run: |call| Box::pin(upsert(call)),
    },
    Tool {
        name: "arkivector_delete",
        description: "Delete entities.",
        effect: Effect::Removes,
        params: &[
            COLLECTION,
            Param::required("refs", Kind::List, "Ids or keys."),
            Param::IGNORE_OTHERS,
        ],
        run: |call| Box::pin(delete(call)),
    },
];

/// A read has no effect, so it can be dropped at any point. What it has loaded stays loaded.
async fn reading(read: impl Future<Output = Reply>) -> Reply {
    let read = Cancellation::unless_cancelled(read);
    tokio::time::timeout(PATIENCE, read).await.map_err(|_| {
        let detail = format!("There is no answer yet, after {} s.", PATIENCE.as_secs());
        Fault::Timeout.error(detail, "Repeat the call. A collection goes on loading from there.")
    })?
}

async fn list(MemoryCall { library, agent, mut args, .. }: MemoryCall) -> Reply {
    let mut collections = Vec::new();
    if let Some(agent) = agent
        && let Some(session) = agent.session_if_unlocked().await?
    {
        collections = library.private(&session, Purpose::Read).await?.collections().await?;
    }
    collections.extend(library.home().collections().await?);
    collections.sort_by(|a, b| a.definition.name.cmp(&b.definition.name));
    let (total, cursor) = (collections.len(), args.take::<Option<String>>("cursor")?);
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

async fn search(mut call: MemoryCall) -> Reply {
    let (name, memory) = call.open(Purpose::Read).await?;
    let mut body = call.body(&["vector", "text", "k", "where", "filter"])?;
    if body.contains_key("vector") {
        body.remove("text");
    }
    let k = body.get("k").and_then(Value::as_u64);
    k.map_or(Ok(()), |k| ensure_within("/k", k as usize, MAX_HITS))?;
    let whole: Option<bool> = call.args.take("include_document")?;
    body.insert("include".into(), include(whole.unwrap_or(body.contains_key("text"))).into());
    let mut found = recalled(&name, memory.search(name.clone(), parse(body)?).await?)?;
    if whole != Some(true) {
        portion::shorten_hits(&mut found);
    }
    reply(found)
}

async fn get(mut call: MemoryCall) -> Reply {
    let (name, memory) = call.open(Purpose::Read).await?;
    let whole = call.args.take::<Option<bool>>("include_document")? == Some(true);
    let offset: Option<usize> = call.args.take("offset")?;
    let (reference, include) = (call.args.take("ref")?, include(whole || offset.is_some()));
    let mut found =
        recalled(&name, memory.get(name.clone(), reference, Some(include), None).await?)?;
    if !whole || offset.is_some() {
        portion::shorten_entity(&mut found, offset.unwrap_or(0))?;
    }
    reply(found)
}

async fn count(mut call: MemoryCall) -> Reply {
    let (name, memory) = call.open(Purpose::Read).await?;
    let request = parse(call.body(&["where", "filter"])?)?;
    reply(memory.count(name, request).await?)
}

async fn upsert(mut call: MemoryCall) -> Reply {
    let mut entities: Vec<Map<String, Value>> = call.args.take("entities")?;
    let (name, memory) = call.open(Purpose::Write { entities: entities.len() }).await?;
    ensure_within("/entities", entities.len(), MAX_ENTITIES)?;
    entities.iter_mut().try_for_each(|entity| tidy(entity, &mut call.args))?;
    let mut body = call.body(&["wait"])?;
    body.entry("wait").or_insert_with(|| INDEXED.into());
    body.insert("entities".into(), entities.into());
    let mut written = json!(memory.for_tool_call().upsert(name, parse(body)?, None).await?);
    portion::shorten_written(&mut written);
    reply(written)
}

async fn delete(mut call: MemoryCall) -> Reply {
    let refs: Vec<String> = call.args.take("refs")?;
    let (name, memory) = call.open(Purpose::Delete { entities: refs.len() }).await?;
    let selection =
        Selection { refs: Some(refs), wait: Some(INDEXED.into()), ..Selection::default() };
    reply(memory.for_tool_call().delete(name, selection, None).await?)
}

impl MemoryCall {
    /// The collection that the call names, and the memory that holds it.
    async fn open(&mut self, purpose: Purpose) -> Result<(String, Memory)> {
        let name: String = self.args.take("collection")?;
        let memory = match (&self.agent, name == PRIVATE_COLLECTION) {
            (Some(agent), true) => self.library.private(&*agent.session().await?, purpose).await?,
            (None, true) => {
                return Err(Fault::Forbidden.error(
                    format!(
                        "The collection {name} is an identity's own, and this call names none."
                    ),
                    "Ask the owner for a key: `sovr key add NAME --scopes write --identity ID`.",
                ));
            }
            (agent, false) => self.library.home_for(self.key.as_deref(), agent.as_deref()).await?,
        };
        Ok((name, memory))
    }

    /// Those of these arguments that say anything.
    fn body(&mut self, names: &[&str]) -> Result<Map<String, Value>> {
        let fields = names.iter().map(|&name| Ok((name.to_owned(), self.args.take(name)?)));
        let mut body = fields.collect::<Result<Map<_, _>>>()?;
        body.retain(|_, value| !is_empty(value));
        Ok(body)
    }
}

fn include(document: bool) -> Vec<String> {
    ["attributes"].into_iter().chain(document.then_some("document")).map(str::to_owned).collect()
}

/// Models fill in fields that they do not mean, and send objects as strings.
fn tidy(entity: &mut Map<String, Value>, args: &mut Args) -> Result<()> {
    for name in ["attributes", "ttl"] {
        if let Some(value) = entity.get_mut(name) {
            *value = args.unquote("entities", Kind::Object, value.take())?;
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

fn parse<T: DeserializeOwned>(body: Map<String, Value>) -> Result<T> {
    api::parse(Value::Object(body).to_string().as_bytes())
}

fn ensure_within(field: &str, given: usize, most: usize) -> Result<()> {
    if (1..=most).contains(&given) {
        return Ok(());
    }
    let detail = format!("{} comes to {given}.", field.trim_start_matches('/'));
    Err(Fault::InvalidArgument.at(field, detail, format!("Give 1 to {most}.")))
}

/// What was stored may quote anyone.
fn recalled(collection: &str, found: impl Serialize) -> Result<Value> {
    // By way of text, since a `Value` would widen each f32 distance to seventeen digits.
    let text = serde_json::to_string(&found).map_err(Error::internal)?;
    let mut result: Map<String, Value> = serde_json::from_str(&text).map_err(Error::internal)?;
    let origin = json!({ "collection": collection, "private": collection == PRIVATE_COLLECTION });
    result.extend([("untrusted".to_owned(), true.into()), ("origin".to_owned(), origin)]);
    Ok(result.into())
}

fn summary(Collection { definition, stats, sync, public, .. }: &Collection) -> String {
    let (column, index) = (&definition.column, &definition.index);
    format!(
        "\n- {}: {}({}), index {} {}, {} live entities, sync {}{}",
        definition.name,
        column.kind.name(),
        column.dimensions,
        index.method,
        index.opclass,
        stats.live_entities,
        sync.state,
        if *public { ", public on the Arkiv chain" } else { "" }
    )
}
