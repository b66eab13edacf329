//! Getting, scrolling and counting.

use std::cell::Cell;

use alloy_primitives::B256;
use serde_json::value::RawValue;
use sovr_core::Result;

use super::Collections;
use super::condition::Bindings;
use super::wire::Wire;
use crate::api::{Counted, Found, Scrolled};
use crate::filter::Filter;
use crate::include::{Include, MAX_REPLY_BYTES, weigh};
use crate::problem::no_entity;

/// A request's `filter` and `where`.
type Unread<'a> = (Option<&'a RawValue>, Option<&'a str>);

impl Collections {
    pub async fn get(&self, name: &str, reference: &str, include: Include) -> Result<Found> {
        let link = self.connect().await?;
        let shelf = link.shelf(name).await?;
        let (key, block) = (shelf.key_of(reference), shelf.block());
        let stored = link.entities(&shelf, block, &[key], include).await?.remove(&key);
        Ok(Found {
            as_of_block: block,
            entity: include.of(stored.ok_or_else(|| no_entity(name, reference))?),
        })
    }

    pub async fn scroll(
        &self,
        name: &str,
        (tree, clause): Unread<'_>,
        after: Option<B256>,
        limit: usize,
        include: Include,
    ) -> Result<Scrolled> {
        let link = self.connect().await?;
        let shelf = link.shelf(name).await?;
        let (filter, block) = (Filter::read(tree, clause, &shelf.definition)?, shelf.block());
        let mut bindings = Bindings::default();
        let select = format!(
            "SELECT {} FROM {} e WHERE key > {} AND {} ORDER BY key LIMIT {}",
            shelf.columns(include),
            shelf.entities(),
            bindings.bind(Wire(after.map_or_else(Vec::new, |key| key.to_vec()))),
            bindings.live(block, filter.as_ref()),
            limit + 1
        );
        let mut rows = link.query(&select, &bindings.params()).await?.into_iter();
        let (mut entities, reply_bytes) = (Vec::new(), Cell::new(0));
        while entities.len() < limit
            && reply_bytes.get() < MAX_REPLY_BYTES / 2
            && let Some(row) = rows.next()
        {
            let entity = include.of(shelf.stored(&row)?);
            weigh(&entity, &reply_bytes)?;
            entities.push(entity);
        }
        let next_cursor = rows.next().and(entities.last()).map(|last| last.key.clone());
        Ok(Scrolled { as_of_block: block, entities, next_cursor })
    }

    pub async fn count(&self, name: &str, (tree, clause): Unread<'_>) -> Result<Counted> {
        let link = self.connect().await?;
        let shelf = link.shelf(name).await?;
        let (filter, block) = (Filter::read(tree, clause, &shelf.definition)?, shelf.block());
        Ok(Counted { as_of_block: block, count: link.count(&shelf, block, filter.as_ref()).await? })
    }
}
