//! Upserting, deleting and extending. A request is one commit: all of it holds, or none.

use std::collections::{BTreeSet, HashSet};

use alloy_primitives::B256;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_home::hooks;
use sovr_home::store::{StoreError, StoreResult};
use sovr_index::Vector;

use crate::api::{Affected, EntityInput, Op, Selection, Upsert, Upserted, Written};
use crate::attribute::{Attributes, check_name};
use crate::collection::{NEVER, one_of};
use crate::filter::Filter;
use crate::memory::{Shared, exclusive};
use crate::problem::{counted, inside, ranged, step};
use crate::reads::as_key;
use crate::store::{Desk, Record, Shelf, Stored};
use crate::{Definition, Fault, Idempotency, Memory, Scalar, Ttl, vector_bytes};

const MAX_ENTITIES: usize = 1000;
const MAX_MATCHES: usize = 10_000;
const MAX_ID_BYTES: usize = 128;
const MAX_ATTRIBUTES: usize = 29;
/// What a vector, a document and `bytes` values share.
pub(crate) const MAX_PAYLOAD_BYTES: usize = 131_072;

/// An entity of a request, checked. What it leaves out survives a patch.
struct Patch {
    id: String,
    vectors: Vec<Vector>,
    /// Whether its vectors come from its document.
    embedded: bool,
    document: Option<String>,
    attributes: Attributes,
    ttl: Option<Ttl>,
}

impl Memory {
    pub async fn upsert(
        &self,
        name: String,
        request: Upsert,
        idempotency: Option<Idempotency>,
    ) -> Result<Upserted> {
        check_waiting(request.wait.as_deref(), request.timeout_ms)?;
        counted("/entities", request.entities.len(), MAX_ENTITIES)?;
        let (collection, key) = (name.clone(), idempotency.clone());
        let prepared = self.run(move |shared| {
            shared.store.read(|desk| {
                if let Some(reply) = key.map(|key| desk.earlier_reply(&key)).transpose()?.flatten()
                {
                    return Ok(Err(reply));
                }
                let shelf = desk.shelf(&collection)?;
                let patches = read_patches(request.entities, &shelf)?;
                if patches.iter().any(|patch| patch.embedded) {
                    shared.model_for(desk, &shelf)?;
                }
                Ok(Ok((shelf.definition.column, patches)))
            })
        });
        let (column, mut patches) = match prepared.await? {
            Ok(prepared) => prepared,
            Err(earlier) => return Ok(earlier),
        };

        // No lock is held while a model thinks.
        let documents: Vec<_> = patches
            .iter()
            .filter(|patch| patch.embedded)
            .filter_map(|patch| patch.document.clone())
            .collect();
        let embeds = !documents.is_empty();
        if embeds {
            let embeddings = self.0.embedder.embed_documents(documents).await?;
            for (patch, passages) in
                patches.iter_mut().filter(|patch| patch.embedded).zip(embeddings)
            {
                patch.vectors = passages
                    .into_iter()
                    .map(|values| column.cast(values))
                    .collect::<Result<_>>()?;
            }
        }

        self.run(move |shared| {
            let write = |desk: &Desk| {
                let mut shelf = desk.shelf(&name)?;
                if shelf.definition.column != column {
                    return Err(Fault::NotReady
                        .error(format!("{name} was replaced meanwhile."), "Try again.")
                        .into());
                }
                if embeds {
                    shelf.definition.model = Some(shared.model_for(desk, &shelf)?.name);
                }
                let apply = |(at, patch): (usize, Patch)| {
                    patch.apply(desk, &mut shelf).map_err(within(format!("/entities/{at}")))
                };
                let results =
                    patches.into_iter().enumerate().map(apply).collect::<StoreResult<_>>()?;
                desk.finish(&mut shelf)?;
                hooks::point("memory.written")?;
                Ok(Upserted { results, tx_hashes: Vec::new(), block_number: shelf.block })
            };
            shared.store.write(|desk| desk.once(idempotency.as_ref(), || write(desk)))
        })
        .await
    }

    pub async fn delete(
        &self,
        name: String,
        selection: Selection,
        idempotency: Option<Idempotency>,
    ) -> Result<Affected> {
        if selection.ttl.is_some() {
            return Err(Fault::BadRequest.at("/ttl", "A deletion has no ttl.", "Leave it out."));
        }
        let remove = |desk: &Desk, shelf: &mut Shelf, key| desk.remove(shelf, key).map(|()| true);
        self.run(move |shared| shared.change(&name, &selection, idempotency, remove)).await
    }

    /// Never shortens a life, and counts only the entities that it changed.
    pub async fn extend(
        &self,
        name: String,
        selection: Selection,
        idempotency: Option<Idempotency>,
    ) -> Result<Affected> {
        let ttl = selection.ttl.ok_or_else(|| {
            Fault::InvalidArgument.at("/ttl", "There is no ttl.", "Say how long they are to live.")
        })?;
        let extend = move |desk: &Desk, shelf: &mut Shelf, key| {
            let expires_at = ttl.expiry(shelf.block).map_err(inside("/ttl"))?;
            let Some(mut stored) =
                desk.entity(shelf, key)?.filter(|stored| stored.record.expires_at < expires_at)
            else {
                return Ok(false);
            };
            stored.record.expires_at = expires_at;
            desk.put(shelf, stored).map(|()| true)
        };
        self.run(move |shared| shared.change(&name, &selection, idempotency, extend)).await
    }
}

impl Shared {
    fn change(
        &self,
        name: &str,
        selection: &Selection,
        idempotency: Option<Idempotency>,
        act: impl Fn(&Desk, &mut Shelf, B256) -> StoreResult<bool>,
    ) -> Result<Affected> {
        let Selection { refs, filter, clause, ttl, wait, timeout_ms } = selection;
        check_waiting(wait.as_deref(), *timeout_ms)?;
        // The view is locked before the store, as readers do it.
        let lock = refs.is_none().then(|| self.view_of(name)).transpose()?;
        let mut view = lock.as_deref().map(exclusive);
        let mut write = |desk: &Desk| {
            let mut shelf = desk.shelf(name)?;
            ttl.map(|ttl| ttl.expiry(shelf.block)).transpose().map_err(inside("/ttl"))?;
            let filter = Filter::read(filter.as_deref(), clause.as_deref(), &shelf.definition)?;
            let keys: BTreeSet<B256> = match (refs, filter, &mut view) {
                (Some(refs), None, _) => {
                    counted("/refs", refs.len(), MAX_ENTITIES)?;
                    let key = |(at, text): (usize, &String)| {
                        Ok(desk
                            .referenced(&shelf, text)
                            .map_err(within(format!("/refs/{at}")))?
                            .record
                            .key)
                    };
                    refs.iter().enumerate().map(key).collect::<StoreResult<_>>()?
                }
                (None, Some(filter), Some(view)) => {
                    view.catch_up(desk, &shelf)?;
                    view.matching(&filter).map(|record| record.key).take(MAX_MATCHES + 1).collect()
                }
                _ => {
                    return Err(invalid(
                        "/refs",
                        "It is unclear which entities are meant.",
                        "Give one of refs, filter and where.",
                    )
                    .into());
                }
            };
            if keys.len() > MAX_MATCHES {
                return Err(invalid(
                    "/filter",
                    &format!("More than {MAX_MATCHES} entities match."),
                    "Narrow the filter.",
                )
                .into());
            }
            let mut affected = 0;
            for key in keys {
                affected += u64::from(act(desk, &mut shelf, key)?);
            }
            desk.finish(&mut shelf)?;
            Ok(Affected { affected, tx_hashes: Vec::new(), block_number: shelf.block })
        };
        self.store.write(|desk| desk.once(idempotency.as_ref(), || write(desk)))
    }
}

impl Patch {
    fn read(input: EntityInput, definition: &Definition, block: u64) -> Result<Self> {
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

    fn apply(self, desk: &Desk, shelf: &mut Shelf) -> StoreResult<Written> {
        let Self { id, vectors, embedded, document, attributes, ttl } = self;
        let (key, block) = (desk.key_of(shelf, &id)?, shelf.block);
        let old = desk.entity(shelf, key)?;
        let ttl = ttl.or(shelf.definition.default_ttl.filter(|_| old.is_none()));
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
            };
            Stored { record, vectors: Vec::new(), document: None }
        });
        if !vectors.is_empty() {
            (new.vectors, new.record.embedded) = (vectors, embedded);
        }
        if new.vectors.is_empty() {
            return Err(nothing_to_be_found_by().into());
        }
        new.document = document.or(new.document);
        new.record.attributes.extend(attributes);
        new.record.expires_at = new.record.expires_at.max(expiry.unwrap_or(0));
        check_count(new.record.attributes.len(), new.document.is_some())?;
        check_payload(new.vectors.first(), new.document.as_deref(), &new.record.attributes)?;

        let op = old.map_or(Op::Create, |old| if old == new { Op::Noop } else { Op::Patch });
        if op != Op::Noop {
            new.record.updated_at = block;
            desk.put(shelf, new)?;
        }
        Ok(Written { id, key: key.to_string(), op })
    }
}

/// Holds an entity to the rules for a new one, without writing or embedding it.
pub(crate) fn check_new(input: &EntityInput, definition: &Definition, block: u64) -> Result<()> {
    let patch = Patch::read(input.clone(), definition, block)?;
    if patch.vectors.is_empty() && !patch.embedded { Err(nothing_to_be_found_by()) } else { Ok(()) }
}

fn read_patches(entities: Vec<EntityInput>, shelf: &Shelf) -> Result<Vec<Patch>> {
    let mut ids = HashSet::new();
    let mut read = |input: EntityInput| match ids.insert(input.id.clone()) {
        true => Patch::read(input, &shelf.definition, shelf.block),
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

fn check_waiting(wait: Option<&str>, timeout_ms: Option<i64>) -> Result<()> {
    ranged("/timeout_ms", timeout_ms, 1000..=300_000, 60_000)?;
    wait.map_or(Ok(()), |wait| one_of("/wait", wait, &["none", "receipt", "indexed"]))
}

/// These two limits are the Arkiv chain's, so that any collection can move there.
fn check_count(attributes: usize, has_document: bool) -> Result<()> {
    if attributes + usize::from(has_document) <= MAX_ATTRIBUTES {
        return Ok(());
    }
    let hint = format!("Keep to {MAX_ATTRIBUTES}, or one fewer beside a document.");
    Err(invalid("/attributes", &format!("The entity would have {attributes} attributes."), &hint))
}

fn check_payload(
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

fn nothing_to_be_found_by() -> Error {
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

fn within(part: String) -> impl FnOnce(StoreError) -> StoreError {
    |error| match error {
        StoreError::Other(error) => inside(part)(error).into(),
        sqlite => sqlite,
    }
}
