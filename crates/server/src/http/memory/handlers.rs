//! From each route's request to the engine's method, and back.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sovr_agent::memory::api::{self, Collection, Consistency, Found, LIVE, Selection, SyncStatus};
use sovr_agent::memory::kernel;
use sovr_core::Result;
use utoipa::ToSchema;

use super::Request;
use crate::http::{API_VERSION, ApiScope};

const CAPABILITIES: &[&str] = &[
    "ops.version",
    "ops.sync",
    "ops.metrics",
    "collections.read",
    "entities.read",
    "search.exact",
    "search.hnsw",
    "search.batch",
    "search.explain",
    "search.filter.json",
    "search.filter.where",
    "scroll",
    "count",
    "consistency.min_block",
    "auth.api_keys",
    "mcp",
];
const WRITE_CAPABILITIES: &[&str] = &["collections.write", "entities.write", "idempotency"];
const CHAIN_CAPABILITIES: &[&str] = &["entities.verify"];
const CHAIN_WRITE_CAPABILITIES: &[&str] =
    &["collections.follow", "collections.manifest", "entities.prepare", "entities.submit"];

#[derive(Serialize, ToSchema)]
pub(super) struct Readiness {
    ready: bool,
    /// Empty for a caller who may not read.
    collections: BTreeMap<String, &'static str>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Version {
    daemon_version: &'static str,
    api_version: &'static str,
    /// Of the pgvector whose types and operators these are.
    pgvector_version: &'static str,
    kernel_tier: &'static str,
    /// 0, for no chain.
    chain_id: u64,
    writes_enabled: bool,
    signer: Option<Value>,
    capabilities: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct SyncList {
    collections: Vec<SyncStatus>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CollectionList {
    collections: Vec<Collection>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Gotten)]
pub(super) struct EntityReply {
    #[serde(flatten)]
    found: Found,
    /// With `verify`: whether the Arkiv node has the same entity now.
    #[serde(skip_serializing_if = "Option::is_none")]
    verified: Option<bool>,
}

#[derive(Deserialize)]
struct GetOptions {
    include: Option<String>,
    #[serde(default)]
    verify: bool,
    min_block: Option<u64>,
    timeout_ms: Option<i64>,
}

pub(super) async fn ready(request: Request) -> Result<Response> {
    let states = request.memory.states().await.inspect_err(|error| tracing::warn!("{error}"));
    let ready = states.as_ref().is_ok_and(|all| all.values().all(|state| *state == LIVE));
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let collections =
        states.ok().filter(|_| request.caller.has(ApiScope::Read)).unwrap_or_default();
    Ok((status, Json(Readiness { ready, collections })).into_response())
}

pub(super) async fn version(request: Request) -> Result<Response> {
    let (chain, writes) = (request.memory.chain_info()?, !request.read_only);
    let groups = [
        (CAPABILITIES, true),
        (WRITE_CAPABILITIES, writes),
        (CHAIN_CAPABILITIES, chain.is_some()),
        (CHAIN_WRITE_CAPABILITIES, chain.is_some() && writes),
    ];
    let offered = groups.into_iter().filter(|(_, offered)| *offered).flat_map(|(names, _)| names);
    let signer = chain.as_ref().and_then(|chain| chain.signer);
    let version = Version {
        daemon_version: env!("CARGO_PKG_VERSION"),
        api_version: API_VERSION,
        pgvector_version: "0.8",
        kernel_tier: kernel(),
        chain_id: chain.map_or(0, |chain| chain.chain_id),
        writes_enabled: writes && request.memory.is_writable().await?,
        signer: signer.map(|address| json!({ "kind": "env", "address": address.to_string() })),
        capabilities: offered.map(|&name| name.to_owned()).collect(),
    };
    Ok(Json(version).into_response())
}

pub(super) async fn sync(request: Request) -> Result<Response> {
    let collections = request.memory.collections().await?.into_iter().map(|one| one.sync).collect();
    Ok(Json(SyncList { collections }).into_response())
}

pub(super) async fn list(request: Request) -> Result<Response> {
    Ok(Json(CollectionList { collections: request.memory.collections().await? }).into_response())
}

pub(super) async fn create(request: Request) -> Result<Response> {
    let created = request.memory.create_collection(request.body().await?).await?;
    Ok((StatusCode::CREATED, Json(created)).into_response())
}

pub(super) async fn follow(request: Request) -> Result<Response> {
    let followed = request.memory.arkiv()?.follow(request.body().await?).await?;
    Ok((StatusCode::CREATED, Json(followed)).into_response())
}

pub(super) async fn describe(request: Request) -> Result<Response> {
    let collection = request.memory.collection(request.name).await?;
    Ok(as_of(collection.sync.as_of_block, collection))
}

pub(super) async fn destroy(request: Request) -> Result<Response> {
    request.memory.delete_collection(request.name).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) async fn upsert(request: Request) -> Result<Response> {
    let body: api::Upsert = request.body().await?;
    Ok(written(body.wait.clone(), request.memory.upsert(request.name, body).await?))
}

pub(super) async fn get_one(request: Request) -> Result<Response> {
    let GetOptions { include, verify, min_block, timeout_ms } = request.query()?;
    let Request { memory, name, reference, .. } = request;
    let arkiv = verify.then(|| memory.arkiv()).transpose()?;
    let include = include.map(|list| list.split_terminator(',').map(str::to_owned).collect());
    let consistency = Some(Consistency { min_block, timeout_ms });
    let found = memory.get(name.clone(), reference, include, consistency).await?;
    let verified = match arkiv {
        Some(arkiv) => Some(arkiv.verify(name, found.entity.key.clone()).await?),
        None => None,
    };
    Ok(as_of(found.as_of_block, EntityReply { found, verified }))
}

pub(super) async fn delete_one(request: Request) -> Result<Response> {
    let one = Selection { refs: Some(vec![request.reference]), ..Selection::default() };
    Ok(written(None, request.memory.delete(request.name, one).await?))
}

pub(super) async fn delete_many(request: Request) -> Result<Response> {
    let body: Selection = request.body().await?;
    Ok(written(body.wait.clone(), request.memory.delete(request.name, body).await?))
}

pub(super) async fn extend(request: Request) -> Result<Response> {
    let body: Selection = request.body().await?;
    Ok(written(body.wait.clone(), request.memory.extend(request.name, body).await?))
}

pub(super) async fn prepare(request: Request) -> Result<Response> {
    let (arkiv, body) = (request.memory.arkiv()?, request.body().await?);
    Ok(Json(arkiv.prepare(request.name, body).await?).into_response())
}

pub(super) async fn submit(request: Request) -> Result<Response> {
    let arkiv = request.memory.arkiv()?;
    let body: api::Submit = request.body().await?;
    Ok(written(body.wait.clone(), arkiv.submit(request.name, body).await?))
}

pub(super) async fn search(request: Request) -> Result<Response> {
    let body = request.body().await?;
    let searched = request.memory.search(request.name, body).await?;
    Ok(as_of(searched.as_of_block, searched))
}

pub(super) async fn search_batch(request: Request) -> Result<Response> {
    let body = request.body().await?;
    let searched = request.memory.search_batch(request.name, body).await?;
    Ok(as_of(searched.as_of_block, searched))
}

pub(super) async fn scroll(request: Request) -> Result<Response> {
    let body = request.body().await?;
    let page = request.memory.scroll(request.name, body).await?;
    Ok(as_of(page.as_of_block, page))
}

pub(super) async fn count(request: Request) -> Result<Response> {
    let body = request.body().await?;
    let counted = request.memory.count(request.name, body).await?;
    Ok(as_of(counted.as_of_block, counted))
}

fn as_of(block: u64, body: impl Serialize) -> Response {
    ([("arkivector-as-of-block", block.to_string())], Json(body)).into_response()
}

/// A client that would not wait gets the answer that it expects, though the write is done.
fn written(wait: Option<String>, body: impl Serialize) -> Response {
    if wait.as_deref() != Some("none") {
        return Json(body).into_response();
    }
    let mut body = json!(body);
    body["block_number"] = Value::Null;
    (StatusCode::ACCEPTED, Json(body)).into_response()
}
