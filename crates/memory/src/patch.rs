//! Checking what an upsert asks for, and merging it into an entity. Every backing uses these rules.

use std::collections::HashSet;

use alloy_primitives::B256;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_index::Vector;

use crate::api::{EntityInput, Op, Written};
use crate::attribute::{Attributes, check_name};
use crate::collection::{NEVER, one_of};
use crate::problem::{inside, ranged, step};
use crate::reads::as_key;
use crate::store::{Record, Stored};
use crate::{Column, Definition, Fault, Memory, Scalar, Ttl, vector_bytes};

pub(crate) const MAX_ENTITIES: usize = 1000;
const MAX_ID_BYTES: usize = 128;
const MAX_ATTRIBUTES: usize = 29;
/// What a vector, a document and `bytes` values share.
pub(crate) const MAX_PAYLOAD_BYTES: usize = 131_072;

/// An entity of a request, checked. What it leaves out survives a patch.
pub(crate) struct Patch {
    pub id: String,
    pub vectors: Vec<Vector>,
    /// Whether its vectors come from its document.
    pub embedded: bool,
    pub document: Option<String>,
    pub attributes: Attributes,
    pub ttl: Option<Ttl>,
}

impl Patch {
    pub fn read(input: EntityInput, definition: &Definition, block: u64) -> Result<Self> {
        let EntityInput { id, vector, vector_bytes, document, attributes, ttl } = input;
        if !(1..=MAX_ID_BYTES).contains(&id.len()) || as_key(&id).is_some() {
            let hint =
                format!("An id has 1 to {MAX_ID_BYTES} bytes, and does not look like a key.");
            return Err(invalid("/id", &format!("{} cannot be an id.", quoted(&id)), &hint));
        }
        let vectors =
            Vec::from_iter(definition.column.given(vector.as_deref(), vector_bytes.as_deref())?);
        let embedded = vectors.is_empty() && document.is_some();
        if embedded && document.as_ref().is_some_and(|text| text.trim().is_empty()) {
            return Err(invalid(
                "/document",
                "A blank document cannot be embedded.",
                "Give some text, or a vector.",
            ));
        }
        check_count(attributes.len(), document.is_some())?;
        let attribute = |(name, json): (String, crate::api::Raw)| {
            let refuse = |why| {
                invalid(
                    &format!("/attributes{}", step(&name)),
                    &format!("In an attribute, {why}."),
                    "Correct it.",
                )
            };
            if json.get().len() > 2 * MAX_PAYLOAD_BYTES {
                return Err(too_large(json.get().len()));
            }
            let value = check_name(&name)
                .and_then(|()| serde_json::from_str(json.get()).map_err(|cause| cause.to_string()));
            let scalar = value
                .and_then(|value| Scalar::read(&value, definition.attributes.get(&name).copied()))
                .map_err(refuse)?;
            Ok((name, scalar))
        };
        let attributes = attributes.into_iter().map(attribute).collect::<Result<_>>()?;
        check_payload(vectors.first(), document.as_deref(), &attributes)?;
        ttl.map(|ttl| ttl.expiry(block)).transpose().map_err(inside("/ttl"))?;
        Ok(Self { id, vectors, embedded, document, attributes, ttl })
    }

    /// What the write does to `old`, and the entity to store unless it does nothing.
    pub fn merge(
        self,
        key: B256,
        old: Option<Stored>,
        definition: &Definition,
        block: u64,
    ) -> Result<(Written, Option<Stored>)> {
        let Self { id, vectors, embedded, document, attributes, ttl } = self;
        let ttl = ttl.or(definition.default_ttl.filter(|_| old.is_none()));
        let expiry = ttl.map(|ttl| ttl.expiry(block)).transpose().map_err(inside("/ttl"))?;
        let mut new = old.clone().unwrap_or_else(|| {
            let (id, expires_at, attributes) =
                (id.clone(), expiry.unwrap_or(NEVER), Attributes::new());
            let record = Record {
                key,
                id,
                created_at: block,
                updated_at: block,
                expires_at,
                attributes,
                embedded,
                parties: None,
            };
            Stored { record, vectors: Vec::new(), document: None }
        });
        if !vectors.is_empty() {
            (new.vectors, new.record.embedded) = (vectors, embedded);
        }
        if new.vectors.is_empty() {
            return Err(nothing_to_be_found_by());
        }
        new.document = document.or(new.document);
        new.record.attributes.extend(attributes);
        new.record.expires_at = new.record.expires_at.max(expiry.unwrap_or(0));
        check_count(new.record.attributes.len(), new.document.is_some())?;
        check_payload(new.vectors.first(), new.document.as_deref(), &new.record.attributes)?;

        let op = old.map_or(Op::Create, |old| if old == new { Op::Noop } else { Op::Patch });
        new.record.updated_at = block;
        Ok((Written { id, key: key.to_string(), op }, (op != Op::Noop).then_some(new)))
    }
}

/// Holds an entity to the rules for a new one, without writing or embedding it.
pub(crate) fn check_new(input: &EntityInput, definition: &Definition, block: u64) -> Result<()> {
    let patch = Patch::read(input.clone(), definition, block)?;
    if patch.vectors.is_empty() && !patch.embedded { Err(nothing_to_be_found_by()) } else { Ok(()) }
}

/// Gives vectors to the patches that have only a document, and says whether there were any.
pub(crate) async fn embed_patches(
    memory: &Memory,
    column: Column,
    patches: &mut [Patch],
) -> Result<bool> {
    let documents: Vec<_> = patches
        .iter()
        .filter(|patch| patch.embedded)
        .filter_map(|patch| patch.document.clone())
        .collect();
    if documents.is_empty() {
        return Ok(false);
    }
    let embeddings = memory.embed_documents(documents).await?;
    for (patch, passages) in patches.iter_mut().filter(|patch| patch.embedded).zip(embeddings) {
        patch.vectors =
            passages.into_iter().map(|values| column.cast(values)).collect::<Result<_>>()?;
    }
    Ok(true)
}

pub(crate) fn read_patches(
    entities: Vec<EntityInput>,
    definition: &Definition,
    block: u64,
) -> Result<Vec<Patch>> {
    let mut ids = HashSet::new();
    let mut read = |input: EntityInput| match ids.insert(input.id.clone()) {
        true => Patch::read(input, definition, block),
        false => Err(invalid(
            "/id",
            &format!("The id {} is there twice.", quoted(&input.id)),
            "Merge the two.",
        )),
    };
    entities
        .into_iter()
        .enumerate()
        .map(|(at, input)| read(input).map_err(inside(format!("/entities/{at}"))))
        .collect()
}

pub(crate) fn check_waiting(wait: Option<&str>, timeout_ms: Option<i64>) -> Result<()> {
    ranged("/timeout_ms", timeout_ms, 1000..=300_000, 60_000)?;
    wait.map_or(Ok(()), |wait| one_of("/wait", wait, &["none", "receipt", "indexed"]))
}

/// These two limits are the Arkiv chain's, so that any collection can move there.
pub(crate) fn check_count(attributes: usize, has_document: bool) -> Result<()> {
    if attributes + usize::from(has_document) <= MAX_ATTRIBUTES {
        return Ok(());
    }
    let hint = format!("Keep to {MAX_ATTRIBUTES}, or one fewer beside a document.");
    Err(invalid("/attributes", &format!("The entity would have {attributes} attributes."), &hint))
}

pub(crate) fn check_payload(
    vector: Option<&Vector>,
    document: Option<&str>,
    attributes: &Attributes,
) -> Result<()> {
    let blobs = attributes.values().map(Scalar::blob_len);
    let size = vector.map_or(0, |vector| vector_bytes::encode(vector).len())
        + document.map_or(0, str::len)
        + blobs.sum::<usize>();
    if size <= MAX_PAYLOAD_BYTES { Ok(()) } else { Err(too_large(size)) }
}

pub(crate) fn nothing_to_be_found_by() -> Error {
    invalid("/vector", "A new entity has nothing to be found by.", "Give a vector or a document.")
}

fn too_large(size: usize) -> Error {
    let detail = format!(
        "The entity has {size} bytes; vector, document and bytes values share {MAX_PAYLOAD_BYTES}."
    );
    Fault::PayloadTooLarge.error(detail, "Split the document into several entities.")
}

fn invalid(field: &str, detail: &str, hint: &str) -> Error {
    Fault::InvalidArgument.at(field, detail, hint)
}
