//! Holds an entity to an upsert's rules, without writing or embedding it.

use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use crate::api::EntityInput;
use crate::attribute::check_name;
use crate::reads::as_key;
use crate::{Definition, Scalar, vector_bytes};

pub(super) const MAX_PAYLOAD_BYTES: usize = 131_072;
const MAX_ID_BYTES: usize = 128;
const MAX_ATTRIBUTES: usize = 29;

pub(super) fn check(entity: &EntityInput, definition: &Definition, block: u64) -> Result<()> {
    let EntityInput { id, vector, vector_bytes, document, attributes, ttl } = entity;
    if !(1..=MAX_ID_BYTES).contains(&id.len()) || as_key(id).is_some() {
        let hint =
            format!("Give an id of 1 to {MAX_ID_BYTES} bytes that does not look like a key.");
        return Err(Error::invalid(format!("{} cannot be an id.", quoted(id)), hint));
    }
    let vector = definition.column.given(vector.as_deref(), vector_bytes.as_deref())?;
    if vector.is_none() && document.as_ref().is_none_or(|text| text.trim().is_empty()) {
        let message = format!("{} has nothing to be found by.", quoted(id));
        return Err(Error::invalid(message, "Give it a document or a vector."));
    }
    if attributes.len() + usize::from(document.is_some()) > MAX_ATTRIBUTES {
        let hint = format!("Keep to {MAX_ATTRIBUTES}, or one fewer beside a document.");
        return Err(Error::invalid(format!("There are {} attributes.", attributes.len()), hint));
    }

    let numbers = 4 * definition.column.dimensions as usize;
    let mut size = vector.map_or(numbers, |vector| vector_bytes::encode(&vector).len())
        + document.as_ref().map_or(0, String::len);
    for (name, json) in attributes {
        let scalar = check_name(name)
            .and_then(|()| serde_json::from_str(json.get()).map_err(|cause| cause.to_string()))
            .and_then(|value| Scalar::read(&value, definition.attributes.get(name).copied()))
            .map_err(|why| Error::invalid(format!("In {}, {why}.", quoted(name)), "Correct it."))?;
        if let Scalar::Bytes(bytes) = scalar {
            size += bytes.len();
        }
    }
    if size > MAX_PAYLOAD_BYTES {
        let message = format!("The entity has {size} bytes, and may have {MAX_PAYLOAD_BYTES}.");
        return Err(Error::invalid(message, "Split the document into several entities."));
    }
    ttl.map_or(Ok(()), |ttl| ttl.expiry(block).map(drop))
}
