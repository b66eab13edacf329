//! An entity as a reply shows it.

use std::cell::Cell;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sovr_core::Result;

use crate::api::Entity;
use crate::collection::one_of;
use crate::store::Stored;
use crate::{Fault, vector_bytes};

/// A page of a scroll ends at half of this.
pub(crate) const MAX_REPLY_BYTES: usize = 64 << 20;

/// The optional parts of an entity.
#[derive(Clone, Copy)]
pub(crate) struct Include {
    pub attributes: bool,
    pub document: bool,
    pub vector: bool,
}

impl Include {
    pub fn read(names: Option<Vec<String>>) -> Result<Self> {
        let names = names.unwrap_or_else(|| vec!["attributes".to_owned()]);
        names
            .iter()
            .try_for_each(|name| one_of("/include", name, &["attributes", "document", "vector"]))?;
        let has = |part: &str| names.iter().any(|name| name == part);
        Ok(Self { attributes: has("attributes"), document: has("document"), vector: has("vector") })
    }

    pub fn of(self, Stored { record, vectors, document }: Stored) -> Entity {
        let vector = vectors.first().filter(|_| self.vector);
        Entity {
            key: record.key.to_string(),
            owner: record.parties().owner,
            creator: record.parties().creator,
            id: Some(record.id).filter(|id| !id.is_empty()),
            created_at_block: record.created_at,
            updated_at_block: record.updated_at,
            expires_at_block: record.expires_at,
            attributes: self.attributes.then_some(record.attributes),
            document: document.filter(|_| self.document),
            vector_bytes: vector.map(|vector| BASE64_STANDARD.encode(vector_bytes::encode(vector))),
            embedded: record.embedded,
        }
    }
}

/// Adds an entity to the rough size of a reply, which has a limit.
pub(crate) fn weigh(entity: &Entity, reply_bytes: &Cell<usize>) -> Result<()> {
    let texts = [&entity.document, &entity.vector_bytes].into_iter().flatten().map(String::len);
    let values = entity.attributes.iter().flatten().map(|(_, value)| 128 + value.blob_len());
    reply_bytes.set(reply_bytes.get() + texts.chain(values).sum::<usize>());
    if reply_bytes.get() <= MAX_REPLY_BYTES {
        return Ok(());
    }
    let hint = "Ask for fewer results, or include less.";
    Err(Fault::PayloadTooLarge.error("The reply would pass the limit of 64 MiB.", hint))
}
