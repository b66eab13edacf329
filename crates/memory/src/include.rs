//! An entity as a reply shows it.

use alloy_primitives::B256;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sovr_core::{Error, Result};

use crate::api::{Entity, Scrolled};
use crate::collection::one_of;
use crate::filter::FilterInput;
use crate::store::Stored;
use crate::{Fault, vector_bytes};

/// A page of a scroll ends at half of this.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// The optional parts of an entity.
#[derive(Clone, Copy)]
pub(crate) struct Include {
    pub attributes: bool,
    pub document: bool,
    pub vector: bool,
}

/// What a scroll asks for.
pub(crate) struct Page {
    pub filter: FilterInput,
    pub after: Option<B256>,
    pub limit: usize,
    pub include: Include,
}

impl Include {
    pub const WHOLE: Self = Self { attributes: true, document: true, vector: true };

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

    /// As [`Self::of`], for a reply of many entities, whose rough size so far is `reply_bytes`.
    pub fn add(self, stored: Stored, reply_bytes: &mut usize) -> Result<Entity> {
        let entity = self.of(stored);
        let texts = [&entity.document, &entity.vector_bytes].into_iter().flatten().map(String::len);
        let values = entity.attributes.iter().flatten().map(|(_, value)| 128 + value.blob_len());
        *reply_bytes += texts.chain(values).sum::<usize>();
        if *reply_bytes <= MAX_REPLY_BYTES {
            return Ok(entity);
        }
        let hint = "Ask for fewer results, or include less.";
        Err(Fault::PayloadTooLarge.error("The reply would pass the limit of 64 MiB.", hint))
    }
}

impl Page {
    /// It loads only the rows that it shows.
    pub fn fill<R, E: From<Error>>(
        &self,
        as_of_block: u64,
        mut rows: impl Iterator<Item = R>,
        load: impl Fn(R) -> Result<Stored, E>,
    ) -> Result<Scrolled, E> {
        let (mut entities, mut reply_bytes) = (Vec::new(), 0);
        while entities.len() < self.limit
            && reply_bytes < MAX_REPLY_BYTES / 2
            && let Some(row) = rows.next()
        {
            entities.push(self.include.add(load(row)?, &mut reply_bytes)?);
        }
        let next_cursor = rows.next().and(entities.last()).map(|last| last.key.clone());
        Ok(Scrolled { as_of_block, entities, next_cursor })
    }
}
