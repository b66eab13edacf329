//! Getting, scrolling and counting.

use alloy_primitives::B256;
use sovr_core::{Error, Result};
use sovr_home::store::StoreResult;

use crate::api::{Consistency, Count, Counted, Entity, Found, Scroll, Scrolled};
use crate::filter::Filter;
use crate::include::{Include, MAX_REPLY_BYTES, weigh};
use crate::problem::{no_entity, ranged};
use crate::store::{Desk, Record, Shelf, Stored};
use crate::{AttributeType, Fault, Memory, Scalar};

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
        if let Some(postgres) = &self.0.postgres {
            return postgres.get(&name, &reference, include).await;
        }
        self.run(move |shared| {
            shared.store.read(|desk| {
                let shelf = desk.served(&name)?;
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
        if let Some(postgres) = &self.0.postgres {
            return postgres
                .scroll(&name, (filter.as_deref(), clause.as_deref()), after, limit, include)
                .await;
        }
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
        if let Some(postgres) = &self.0.postgres {
            return postgres.count(&name, (filter.as_deref(), clause.as_deref())).await;
        }
        self.run(move |shared| {
            shared.viewing(&name, |_, shelf, view| {
                let filter = Filter::read(filter.as_deref(), clause.as_deref(), &shelf.definition)?;
                let count = filter.map_or(view.len(), |filter| view.count(&filter));
                Ok(Counted { as_of_block: shelf.block, count: count as u64 })
            })
        })
        .await
    }
}

impl Desk<'_> {
    pub(crate) fn referenced(&self, shelf: &Shelf, reference: &str) -> StoreResult<Stored> {
        let key = match as_key(reference) {
            None if shelf.following.is_some() => self.key_by_id(shelf, reference)?,
            None => Some(self.key_of(shelf, reference)?),
            key => key,
        };
        let stored = key.map(|key| self.entity(shelf, key)).transpose()?.flatten();
        Ok(stored.ok_or_else(|| no_entity(&shelf.definition.name, reference))?)
    }
}

impl Include {
    /// Goes to the store only for what is not held in memory.
    pub(crate) fn fetch(self, desk: &Desk, shelf: &Shelf, record: &Record) -> StoreResult<Entity> {
        let stored = match self.document || self.vector {
            true => desk.entity(shelf, record.key)?,
            false => Some(Stored { record: record.clone(), vectors: Vec::new(), document: None }),
        };
        let entity =
            self.of(stored.ok_or_else(|| Error::internal("a view is ahead of its store"))?);
        weigh(&entity, &desk.reply_bytes)?;
        Ok(entity)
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
