//! Checking what an upsert asks for, and merging it into an entity. Every backing uses these rules.

use std::collections::HashSet;

use alloy_primitives::B256;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_index::Vector;

use crate::api::{EntityInput, Op, Raw, Written};
use crate::attribute::{Attributes, as_key, check_name};
use crate::collection::{NEVER, one_of};
use crate::error::{bad_attribute, inside, invalid, ranged};
use crate::store::{Record, Stored};
use crate::{Definition, Fault, Scalar, Ttl, vector_bytes};

pub(crate) const MAX_ENTITIES: usize = 1000;
const MAX_ID_BYTES: usize = 128;
const MAX_ATTRIBUTES: usize = 29;
/// The limit on an entity's vector, document and `bytes` values together.
pub(crate) const MAX_PAYLOAD_BYTES: usize = 131_072;

/// An entity of a request, checked. Fields that it leaves out keep their stored values.
pub(crate) struct Patch {
    pub id: String,
    pub vectors: Vec<Vector>,
    /// Whether its vectors come from its document.
    pub embedded: bool,
    /// False if the entity is known to have this document embedded already.
    pub needs_embedding: bool,
    pub passages: Vec<[u32; 2]>,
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
            return Err(invalid("/id", format!("{} cannot be an id.", quoted(&id)), hint));
        }
        let vectors =
            Vec::from_iter(definition.column.given(vector.as_deref(), vector_bytes.as_deref())?);
        let embedded = vectors.is_empty() && document.is_some();
        if embedded && document.as_ref().is_some_and(|text| text.trim().is_empty()) {
            let detail = "A blank document cannot be embedded.";
            return Err(invalid("/document", detail, "Give some text, or a vector."));
        }
        check_count(attributes.len(), document.is_some())?;
        let attribute = |(name, json): (String, Raw)| {
            if json.get().len() > 2 * MAX_PAYLOAD_BYTES {
                return Err(too_large(json.get().len()));
            }
            let declared = definition.attributes.get(&name).copied();
            let read = || {
                check_name(&name)?;
                Scalar::from_json(&json, declared)
            };
            let scalar = read().map_err(|why| {
                bad_attribute(&name, format!("In an attribute, {why}."), "Correct it.")
            })?;
            Ok((name, scalar))
        };
        let attributes = attributes.into_iter().map(attribute).collect::<Result<_>>()?;
        check_payload(vectors.first(), document.as_deref(), &attributes)?;
        ttl.map(|ttl| ttl.expiry(block)).transpose().map_err(inside("/ttl"))?;
        let (needs_embedding, passages) = (embedded, Vec::new());
        Ok(Self { id, vectors, embedded, needs_embedding, passages, document, attributes, ttl })
    }

    /// Whether `old` has its vectors from the very document that this would embed.
    pub fn repeats(&self, old: &Stored) -> bool {
        self.embedded && old.record.embedded && self.document == old.document
    }

    /// What the write does to `old`, and the entity to store unless it does nothing.
    pub fn merge(
        self,
        key: B256,
        old: Option<Stored>,
        definition: &Definition,
        block: u64,
    ) -> Result<(Written, Option<Stored>)> {
        let keeps_vectors =
            old.as_ref().is_some_and(|old| self.repeats(old) && !old.vectors.is_empty());
        let Self { id, vectors, embedded, passages, document, attributes, ttl, .. } = self;
        let ttl = ttl.or(definition.default_ttl.filter(|_| old.is_none()));
        let expiry = ttl.map(|ttl| ttl.expiry(block)).transpose().map_err(inside("/ttl"))?;
        let mut new = old.clone().unwrap_or_else(|| {
            let (id, expires_at) = (id.clone(), expiry.unwrap_or(NEVER));
            let record = Record { key, id, created_at: block, expires_at, ..Record::default() };
            Stored { record, ..Stored::default() }
        });
        if (embedded || !vectors.is_empty()) && !keeps_vectors {
            (new.vectors, new.record.embedded, new.record.passages) = (vectors, embedded, passages);
        }
        if new.vectors.is_empty() && !new.record.embedded {
            return Err(missing_vector());
        }
        new.document = document.or(new.document);
        new.record.attributes.extend(attributes);
        new.record.expires_at = new.record.expires_at.max(expiry.unwrap_or(0));
        check_count(new.record.attributes.len(), new.document.is_some())?;
        let column = definition.column;
        let to_come =
            new.vectors.is_empty().then(|| column.cast(vec![0.0; column.dimensions as usize]));
        let to_come = to_come.transpose()?;
        let vector = new.vectors.first().or(to_come.as_ref());
        check_payload(vector, new.document.as_deref(), &new.record.attributes)?;

        let op = old.map_or(Op::Create, |old| if old == new { Op::Noop } else { Op::Patch });
        new.record.updated_at = block;
        Ok((Written { id, key: key.to_string(), op }, (op != Op::Noop).then_some(new)))
    }
}

/// Checks an entity by the rules for a new one, without writing or embedding it.
pub(crate) fn check_new(input: &EntityInput, definition: &Definition, block: u64) -> Result<()> {
    let patch = Patch::read(input.clone(), definition, block)?;
    if patch.vectors.is_empty() && !patch.embedded { Err(missing_vector()) } else { Ok(()) }
}

pub(crate) fn read_patches(
    entities: Vec<EntityInput>,
    definition: &Definition,
    block: u64,
) -> Result<Vec<Patch>> {
    let mut ids = HashSet::new();
    let read = |(at, input): (usize, EntityInput)| {
        let twice = |id| invalid("/id", format!("The id {id} is there twice."), "Merge the two.");
        let patch = match ids.insert(input.id.clone()) {
            true => Patch::read(input, definition, block),
            false => Err(twice(quoted(&input.id))),
        };
        patch.map_err(inside(format!("/entities/{at}")))
    };
    entities.into_iter().enumerate().map(read).collect()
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
    Err(invalid("/attributes", format!("The entity would have {attributes} attributes."), hint))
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

pub(crate) fn missing_vector() -> Error {
    invalid("/vector", "A new entity has nothing to be found by.", "Give a vector or a document.")
}

fn too_large(size: usize) -> Error {
    let detail = format!(
        "The entity has {size} bytes; vector, document and long attributes share {MAX_PAYLOAD_BYTES}."
    );
    Fault::PayloadTooLarge.error(detail, "Split the document into several entities.")
}
