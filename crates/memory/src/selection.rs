//! Which entities a deletion or an extension means.

use sovr_core::Result;

use crate::Definition;
use crate::api::Selection;
use crate::error::{counted, inside, invalid};
use crate::filter::Filter;
use crate::patch::MAX_ENTITIES;

pub(crate) const MAX_MATCHES: usize = 10_000;

pub(crate) enum Selected<'a> {
    /// Ids or keys, each of which must exist.
    Refs(&'a [String]),
    Matching(Filter),
}

impl Selection {
    pub(crate) fn check(&self, definition: &Definition, block: u64) -> Result<Selected<'_>> {
        self.ttl.map(|ttl| ttl.expiry(block)).transpose().map_err(inside("/ttl"))?;
        let filter = Filter::read(self.filter.as_deref(), self.clause.as_deref(), definition)?;
        match (&self.refs, filter) {
            (Some(refs), None) => {
                counted("/refs", refs.len(), MAX_ENTITIES).map(|()| Selected::Refs(refs))
            }
            (None, Some(filter)) => Ok(Selected::Matching(filter)),
            _ => Err(invalid(
                "/refs",
                "It is unclear which entities are meant.",
                "Give one of refs, filter and where.",
            )),
        }
    }
}

pub(crate) fn check_matches(count: usize) -> Result<()> {
    if count <= MAX_MATCHES {
        return Ok(());
    }
    let detail = format!("More than {MAX_MATCHES} entities match.");
    Err(invalid("/filter", detail, "Narrow the filter."))
}
