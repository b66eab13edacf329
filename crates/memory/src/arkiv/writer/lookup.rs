//! Finding the entities that a write names. It asks the chain, since the mirror may lag behind.

use std::cmp::Reverse;
use std::collections::HashMap;

use sovr_core::Result;

use super::Chain;
use super::plan::{Found, Member};
use crate::Definition;
use crate::arkiv::layout::ID;
use crate::arkiv::membership::Membership;
use crate::arkiv::node::{MAX_PAGE, any_of, literal, tagged};
use crate::attribute::as_key;

/// With 32 writers and ids of the greatest length, a query of this many still fits the node's limits.
const REFERENCES_PER_QUERY: usize = 20;

impl Chain {
    /// `None` if the node's answer is from before `block`, and so may lack what was mined last.
    pub(super) async fn look_up(
        &self,
        definition: &Definition,
        references: &[String],
        block: u64,
    ) -> Result<Option<Found>> {
        let membership = Membership::of(definition);
        let scope = match &membership.queries()[..] {
            [only] => only.clone(),
            _ => tagged(&membership.tag),
        };
        let predicate = |reference: &String| match as_key(reference) {
            Some(key) => format!("$key = key({key})"),
            None => format!("{ID} = {}", literal(reference)),
        };
        let possible: Vec<_> = references.iter().filter(|text| text.len() <= 128).collect();
        let mut found = Found { block, members: HashMap::new() };
        for some in possible.chunks(REFERENCES_PER_QUERY) {
            let query = format!("{scope} AND {}", any_of(some.iter().copied().map(predicate)));
            let mut after = None;
            loop {
                let page = self.node.page(&query, after, MAX_PAGE).await?;
                if page.block < block {
                    return Ok(None);
                }
                found.block = found.block.max(page.block);
                after = page.entities.get(MAX_PAGE - 1).map(|last| last.key);
                for entity in page.entities.into_iter().filter(|each| membership.admits(each)) {
                    // What is in quarantine is not served, so it is not there to be changed either.
                    if let Ok(contents) = entity.contents(definition.column) {
                        found.add(Member { entity, contents });
                    }
                }
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(Some(found))
    }
}

impl Found {
    /// Of two with one id, the later update wins, and then the smaller key.
    fn add(&mut self, member: Member) {
        let rank = |member: &Member| (member.entity.updated_at, Reverse(member.entity.key));
        if let Some(id) = member.contents.id.as_ref().filter(|id| as_key(id).is_none())
            && self.members.get(id).is_none_or(|rival| rank(rival) < rank(&member))
        {
            self.members.insert(id.clone(), member.clone());
        }
        self.members.insert(member.entity.key.to_string(), member);
    }
}
