//! Getting, scrolling and counting.

use alloy_primitives::B256;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_home::store::StoreResult;

use crate::api::{Consistency, Count, Counted, Entity, Found, Scroll, Scrolled};
use crate::collection::one_of;
use crate::filter::Filter;
use crate::problem::ranged;
use crate::store::{Desk, Record, Shelf, Stored};
use crate::{AttributeType, Fault, Memory, Scalar, vector_bytes};

/// Nobody signs for a local entity.
const NOBODY: &str = "0x0000000000000000000000000000000000000000";

/// A page of a scroll ends at half of this.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// The optional parts of an entity.
#[derive(Clone, Copy)]
pub(crate) struct Include {
    attributes: bool,
    document: bool,
    vector: bool,
}

impl Memory {
    /// `reference` is an id or a key.
    pub async fn get(
        &self,
        name: String,
        reference: String,
        include: Option<Vec<String>>,
        consistency: Option<Consistency>,
    ) -> Result<Found> {
        let include = Include::read(include)?;
        self.reach(&name, consistency).await?;
        self.run(move |shared| {
            shared.store.read(|desk| {
                let shelf = desk.shelf(&name)?;
                Ok(Found {
                    as_of_block: shelf.block,
                    entity: include.of(desk.referenced(&shelf, &reference)?),
                })
            })
        })
        .await
    }

    pub async fn scroll(&self, name: String, request: Scroll) -> Result<Scrolled> {
        let Scroll { filter, clause, limit, cursor, include, consistency } = request;
        let (limit, include) = (ranged("/limit", limit, 1..=1000, 100)?, Include::read(include)?);
        let after = cursor.map(|cursor| as_key(&cursor).ok_or_else(bad_cursor)).transpose()?;
        self.reach(&name, consistency).await?;
        self.run(move |shared| {
            shared.viewing(&name, |desk, shelf, view| {
                let filter = Filter::read(filter.as_deref(), clause.as_deref(), &shelf.definition)?;
                let mut matching = view
                    .in_key_order(after)
                    .filter(|record| filter.as_ref().is_none_or(|filter| filter.matches(record)));
                let mut entities = Vec::new();
                while entities.len() < limit
                    && desk.reply_bytes.get() < MAX_REPLY_BYTES / 2
                    && let Some(record) = matching.next()
                {
                    entities.push(include.fetch(desk, shelf, record)?);
                }
                let next_cursor = matching.next().and(entities.last()).map(|last| last.key.clone());
                Ok(Scrolled { as_of_block: shelf.block, entities, next_cursor })
            })
        })
        .await
    }

    pub async fn count(
        &self,
        name: String,
        Count { filter, clause, consistency }: Count,
    ) -> Result<Counted> {
        self.reach(&name, consistency).await?;
        self.run(move |shared| {
            shared.viewing(&name, |_, shelf, view| {
                let filter = Filter::read(filter.as_deref(), clause.as_deref(), &shelf.definition)?;
                let count = filter.map_or(view.len(), |filter| view.matching(&filter).count());
                Ok(Counted { as_of_block: shelf.block, count: count as u64 })
            })
        })
        .await
    }
}

impl Desk<'_> {
    pub(crate) fn referenced(&self, shelf: &Shelf, reference: &str) -> StoreResult<Stored> {
        let key = as_key(reference).map_or_else(|| self.key_of(shelf, reference), Ok)?;
        Ok(self.entity(shelf, key)?.ok_or_else(|| {
            let detail = format!("{} has no entity {}.", shelf.definition.name, quoted(reference));
            Fault::EntityNotFound.error(detail, "It may have been deleted, or have expired.")
        })?)
    }
}

impl Include {
    pub(crate) fn read(names: Option<Vec<String>>) -> Result<Self> {
        let names = names.unwrap_or_else(|| vec!["attributes".to_owned()]);
        names
            .iter()
            .try_for_each(|name| one_of("/include", name, &["attributes", "document", "vector"]))?;
        let has = |part: &str| names.iter().any(|name| name == part);
        Ok(Self { attributes: has("attributes"), document: has("document"), vector: has("vector") })
    }

    /// Goes to the store only for what is not held in memory.
    pub(crate) fn fetch(self, desk: &Desk, shelf: &Shelf, record: &Record) -> StoreResult<Entity> {
        let stored = match self.document || self.vector {
            true => desk.entity(shelf, record.key)?,
            false => Some(Stored { record: record.clone(), vectors: Vec::new(), document: None }),
        };
        let entity =
            self.of(stored.ok_or_else(|| Error::internal("a view is ahead of its store"))?);
        let texts = [&entity.document, &entity.vector_bytes].into_iter().flatten().map(String::len);
        let values = entity.attributes.iter().flatten().map(|(_, value)| 128 + value.blob_len());
        desk.reply_bytes.set(desk.reply_bytes.get() + texts.chain(values).sum::<usize>());
        if desk.reply_bytes.get() > MAX_REPLY_BYTES {
            let hint = "Ask for fewer results, or include less.";
            return Err(Fault::PayloadTooLarge
                .error("The reply would pass the limit of 64 MiB.", hint)
                .into());
        }
        Ok(entity)
    }

    fn of(self, Stored { record, vectors, document }: Stored) -> Entity {
        let vector = vectors.first().filter(|_| self.vector);
        Entity {
            key: record.key.to_string(),
            id: record.id,
            owner: NOBODY,
            creator: NOBODY,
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

pub(crate) fn as_key(text: &str) -> Option<B256> {
    match AttributeType::Key.parse(text) {
        Ok(Scalar::Key(key)) => Some(key),
        _ => None,
    }
}

fn bad_cursor() -> Error {
    Fault::InvalidArgument.at(
        "/cursor",
        "That is not a cursor.",
        "Pass the last page's next_cursor.",
    )
}
