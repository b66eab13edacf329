//! A collection's definition, as its maker published it on the chain.

use alloy_primitives::Address;
use sovr_core::Result;

use super::layout::{DOCUMENT, Entity, TAG};
use crate::error::invalid;
use crate::{Column, Definition, VectorType};

const MANIFEST_TAG: &str = "arkivector.v1.manifest";

pub(super) fn definition(manifest: &Entity) -> Result<Definition> {
    let tagged = Some(manifest).filter(|entity| entity.text(TAG).as_deref() == Some(MANIFEST_TAG));
    let found = tagged.and_then(|entity| from_document(entity).or_else(|| from_attributes(entity)));
    let definition = found.ok_or_else(|| {
        let detail = format!("The entity {} is not a collection's manifest.", manifest.key);
        invalid("/manifest_key", detail, "Check the key, or give a definition.")
    })?;
    Ok(Definition { publish_manifest: false, mode: None, ..definition })
}

fn from_document(manifest: &Entity) -> Option<Definition> {
    serde_json::from_slice(&manifest.bytes(DOCUMENT)?).ok()
}

fn from_attributes(manifest: &Entity) -> Option<Definition> {
    let column = manifest.text("av.coltype")?;
    let (kind, dimensions) = column.strip_suffix(')')?.split_once('(')?;
    let kind = serde_json::from_value(kind.into()).ok()?;
    let column = Column { kind, dimensions: dimensions.parse().ok()? };

    let index = manifest.text("av.index");
    let mut words = index.iter().flat_map(|index| index.split([' ', '(', ')']));
    let named = words.find_map(|word| word.strip_suffix("_ops")?.rsplit('_').next());
    // arkivector's defaults.
    let distance = named.unwrap_or(match (kind, &index) {
        (VectorType::Bit, _) => "hamming",
        (_, Some(_)) => "l2",
        (_, None) => "cosine",
    });

    let packed = manifest.bytes("av.writers").unwrap_or_else(|| manifest.creator.to_vec());
    let (writers, []) = packed.as_chunks::<20>() else { return None };
    Some(Definition {
        schema_tag: manifest.text("av.tag"),
        model: manifest.text("av.model").filter(|model| !model.is_empty()),
        writers: writers.iter().map(|writer| Address::from(writer).to_string()).collect(),
        ..Definition::new(&manifest.text("av.name")?, column, distance)
    })
}
