//! Which of the chain's entities belong to a collection.

use std::collections::BTreeSet;

use alloy_primitives::Address;

use super::layout::{Entity, TAG};
use super::node::{MAX_ALTERNATIVES, any_of, tagged};
use crate::Definition;

/// Anyone can use a tag, so the writer is checked too: in the query, and again in each answer.
pub(crate) struct Membership {
    pub tag: String,
    by_owner: bool,
    /// Empty if the collection is open.
    writers: BTreeSet<Address>,
}

impl Membership {
    pub fn of(definition: &Definition) -> Self {
        Self {
            tag: definition.schema_tag.clone().unwrap_or_default(),
            by_owner: definition.membership.as_deref() == Some("owner"),
            writers: definition.writers.iter().filter_map(|writer| writer.parse().ok()).collect(),
        }
    }

    pub fn takes_from(&self, writer: Address) -> bool {
        self.writers.is_empty() || self.writers.contains(&writer)
    }

    pub fn admits(&self, entity: &Entity) -> bool {
        let writer = if self.by_owner { entity.owner } else { entity.creator };
        self.takes_from(writer) && entity.text(TAG).is_some_and(|tag| tag == self.tag)
    }

    /// Between them, they match each member once.
    pub fn queries(&self) -> Vec<String> {
        if self.writers.is_empty() {
            return vec![tagged(&self.tag)];
        }
        let field = if self.by_owner { "$owner" } else { "$creator" };
        let query = |writers: &[&Address]| {
            let writers =
                any_of(writers.iter().map(|writer| format!("{field} = addr({writer:#x})")));
            format!("{} AND {writers}", tagged(&self.tag))
        };
        Vec::from_iter(&self.writers).chunks(MAX_ALTERNATIVES).map(query).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_stays_text_and_many_writers_take_several_queries() {
        let writers = (0..33).map(|n| Address::repeat_byte(0xa0 + n)).collect();
        let queries = Membership { tag: "a') OR *".into(), by_owner: true, writers }.queries();
        assert_eq!(queries[0].matches("$owner").count(), 32);
        let last =
            format!("arkiv.schema = str('a'') OR *') AND $owner = addr(0x{})", "c0".repeat(20));
        assert_eq!(queries[1..], [last]);
    }
}
