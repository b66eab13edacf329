//! What a request asks of the chain, given what is there. Nothing here does I/O.

use std::collections::{HashMap, HashSet};

use alloy_primitives::{Address, B256};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_index::Vector;

use crate::api::{Op, Written};
use crate::arkiv::abi::{self, Life, Operation};
use crate::arkiv::layout::{Contents, Entity};
use crate::attribute::as_key;
use crate::error::{inside, invalid, no_entity};
use crate::patch::{Patch, check_count, check_payload, missing_vector};
use crate::{Definition, Fault, Ttl};

pub(super) enum Intent {
    Upsert(Vec<Patch>),
    /// Deletes, unless there is a `ttl` to extend by.
    Change {
        references: Vec<String>,
        by_filter: bool,
        ttl: Option<Ttl>,
    },
}

/// One entity's operations.
pub(super) struct Change {
    pub operations: Vec<Operation>,
    pub subjects: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Member {
    pub entity: Entity,
    pub contents: Contents,
}

/// The members that a request names, by id and by key, at one block.
pub(super) struct Found {
    pub block: u64,
    pub members: HashMap<String, Member>,
}

pub(super) struct Planner<'a> {
    pub definition: &'a Definition,
    pub chain_id: u64,
    pub from: Address,
    pub entity_nonce: u64,
    pub found: Found,
}

impl Intent {
    /// Ids, and keys in lower case.
    pub fn references(&self) -> Vec<String> {
        match self {
            Self::Upsert(patches) => patches.iter().map(|patch| patch.id.clone()).collect(),
            Self::Change { references, .. } => references.iter().map(|r| normal(r)).collect(),
        }
    }
}

impl Planner<'_> {
    pub fn plan(mut self, intent: &Intent) -> Result<(Vec<Written>, Vec<Change>)> {
        let (mut results, mut changes) = (Vec::new(), Vec::new());
        match intent {
            Intent::Upsert(patches) => {
                for (at, patch) in patches.iter().enumerate() {
                    let (op, key, operations) =
                        self.upsert(patch).map_err(inside(format!("/entities/{at}")))?;
                    results.push(Written { id: patch.id.clone(), key: key.to_string(), op });
                    changes.push(self.change(key, Some(&patch.id), operations));
                }
            }
            Intent::Change { references, by_filter, ttl } => {
                let mut seen = HashSet::new();
                for (at, reference) in references.iter().enumerate() {
                    let Member { entity, contents } = match self.own(reference) {
                        Ok(Some(member)) => member,
                        _ if *by_filter => continue,
                        other => {
                            let missing = || no_entity(&self.definition.name, reference);
                            let error = other.err().unwrap_or_else(missing);
                            return Err(inside(format!("/refs/{at}"))(error));
                        }
                    };
                    let operation = match ttl {
                        Some(ttl) => self.extension(entity, *ttl)?,
                        None => Some(Operation::Delete { key: entity.key }),
                    };
                    let once = Vec::from_iter(operation.filter(|_| seen.insert(entity.key)));
                    changes.push(self.change(entity.key, contents.id.as_ref(), once));
                }
            }
        }
        changes.retain(|change| !change.operations.is_empty());
        Ok((results, changes))
    }

    fn upsert(&mut self, patch: &Patch) -> Result<(Op, B256, Vec<Operation>)> {
        let tag = tag_of(self.definition);
        let Some(Member { entity, contents: old }) = self.own(&patch.id)? else {
            let attributes = self.merge(patch, None)?.lay_out(tag)?;
            let ttl = patch.ttl.or(self.definition.default_ttl).ok_or_else(|| {
                let hint = "Give a ttl, or follow the collection with a default_ttl.";
                invalid("/ttl", "Every entity on the chain must expire.", hint)
            })?;
            let (life, salt) = (self.life(ttl)?, u128::from_be_bytes(sovr_keys::random()?));
            let key = abi::entity_key(self.chain_id, self.from, self.entity_nonce, salt);
            self.entity_nonce = self.entity_nonce.saturating_add(1);
            let create = Operation::Create { salt, life, flags: 0, attributes };
            return Ok((Op::Create, key, vec![create]));
        };
        let (mut attributes, before) =
            (self.merge(patch, Some(old))?.lay_out(tag)?, old.lay_out(tag)?);
        attributes.retain(|attribute| !before.contains(attribute));
        let differs = !attributes.is_empty();
        let mut operations =
            Vec::from_iter(differs.then_some(Operation::Patch { key: entity.key, attributes }));
        if let Some(ttl) = patch.ttl {
            operations.extend(self.extension(entity, ttl)?);
        }
        Ok((if operations.is_empty() { Op::Noop } else { Op::Patch }, entity.key, operations))
    }

    fn merge(&self, patch: &Patch, old: Option<&Contents>) -> Result<Contents> {
        let vector = self.pool(&patch.vectors)?.or_else(|| old.map(|old| old.vector.clone()));
        let vector = vector.ok_or_else(missing_vector)?;
        let document = patch.document.clone().or_else(|| old?.document.clone());
        let mut attributes = old.map(|old| old.attributes.clone()).unwrap_or_default();
        attributes.extend(patch.attributes.clone());
        check_count(attributes.len(), document.is_some())?;
        check_payload(Some(&vector), document.as_deref(), &attributes)?;
        Ok(Contents { id: Some(patch.id.clone()), vector, document, attributes })
    }

    /// The layout has room for one vector, so a long document gets its passages' mean direction.
    fn pool(&self, passages: &[Vector]) -> Result<Option<Vector>> {
        if passages.len() < 2 {
            return Ok(passages.first().cloned());
        }
        let mut sum = vec![0.0_f32; passages[0].dimensions() as usize];
        for passage in passages {
            let values = match passage {
                Vector::F32(values) => values.clone(),
                Vector::F16(values) => values.iter().map(|value| value.to_f32()).collect(),
                _ => return Err(Error::internal("an embedding is not dense")),
            };
            sum.iter_mut().zip(values).for_each(|(total, value)| *total += value);
        }
        let length = sum.iter().map(|value| value * value).sum::<f32>().sqrt();
        let unit = sum.iter().map(|value| value / length.max(f32::MIN_POSITIVE));
        self.definition.column.cast(unit.collect()).map(Some)
    }

    /// `None` if it would not lengthen the life, since the chain refuses to shorten one.
    fn extension(&self, entity: &Entity, ttl: Ttl) -> Result<Option<Operation>> {
        let expiry = ttl.expiry(self.found.block).map_err(inside("/ttl"))?;
        let extend = Operation::Extend { key: entity.key, life: self.life(ttl)? };
        Ok((expiry > entity.expires_at.to()).then_some(extend))
    }

    fn life(&self, ttl: Ttl) -> Result<Life> {
        let expiry = ttl.expiry(self.found.block).map_err(inside("/ttl"))?;
        Ok(match ttl.expires_at_block {
            Some(until) => Life { until, blocks: 0 },
            None => Life { until: 0, blocks: expiry - self.found.block },
        })
    }

    fn own(&self, reference: &str) -> Result<Option<&Member>> {
        match self.found.members.get(&normal(reference)) {
            Some(Member { entity, .. }) if entity.owner != self.from => Err(Fault::NotOwner.error(
                format!("{} belongs to {}, not to {}.", quoted(reference), entity.owner, self.from),
                "Only its owner can change it. Nothing was sent.",
            )),
            member => Ok(member),
        }
    }

    fn change(&self, key: B256, id: Option<&String>, operations: Vec<Operation>) -> Change {
        let names = id.cloned().into_iter().chain([key.to_string()]);
        Change { operations, subjects: names.map(|name| subject(self.definition, &name)).collect() }
    }
}

/// Names an entity across collections. Two that share a tag share their entities.
pub(super) fn subject(definition: &Definition, reference: &str) -> String {
    format!("{:?}{reference}", tag_of(definition))
}

pub(super) fn tag_of(definition: &Definition) -> &str {
    definition.schema_tag.as_deref().unwrap_or_default()
}

fn normal(reference: &str) -> String {
    as_key(reference).map_or_else(|| reference.to_owned(), |key| key.to_string())
}
