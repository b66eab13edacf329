//! An entity's attributes on the chain. The layout is Arkivector's, so each reads the other's data.

use alloy_primitives::{Address, B256, U64, U256, hex};
use serde::Deserialize;
use serde_json::Value;
use sovr_core::Result;
use sovr_core::text::quoted;
use sovr_index::Vector;

use super::abi::Attribute;
use crate::attribute::{Attributes, Given, Parsed, SHORT_STR_BYTES};
use crate::error::bad_attribute;
use crate::{AttributeType, Column, Scalar, vector_bytes};

pub(crate) const TAG: &str = "arkiv.schema";
pub(crate) const ID: &str = "av.id";
pub(crate) const VECTOR: &str = "av.vec";
pub(crate) const DOCUMENT: &str = "av.doc";

/// As a node gives it. Anyone may have written it, so its values are read only when asked for.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entity {
    pub key: B256,
    pub owner: Address,
    pub creator: Address,
    pub created_at: U64,
    pub updated_at: U64,
    pub expires_at: U64,
    #[serde(default)]
    attributes: Vec<Cell>,
}

#[derive(Debug, Clone, Deserialize)]
struct Cell {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    value: Value,
}

/// What a member of a collection holds.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Contents {
    /// Other writers may leave it out.
    pub id: Option<String>,
    pub vector: Vector,
    pub document: Option<String>,
    pub attributes: Attributes,
}

impl Entity {
    /// `None` if it is absent, or malformed.
    pub fn get(&self, name: &str) -> Option<Scalar> {
        self.attributes.iter().find(|cell| cell.name == name)?.read()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        if let Scalar::Str(text) = self.get(name)? { Some(text) } else { None }
    }

    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        if let Scalar::Bytes(bytes) = self.get(name)? { Some(bytes) } else { None }
    }

    /// The error says why it belongs in quarantine.
    pub fn contents(&self, column: Column) -> Parsed<Contents> {
        let (mut id, mut vector, mut document) = (None, None, None);
        let mut attributes = Attributes::new();
        // Version 1.0 of the SDK has no bytes32, and nor do collections.
        for cell in self.attributes.iter().filter(|cell| cell.kind != "bytes32") {
            let malformed = || format!("its attribute {} is malformed", quoted(&cell.name));
            match (cell.name.as_str(), cell.read().ok_or_else(malformed)?) {
                (ID, Scalar::Str(text)) => id = Some(text),
                (VECTOR, Scalar::Bytes(bytes)) => vector = Some(vector_bytes::decode(&bytes)?),
                (DOCUMENT, Scalar::Bytes(bytes)) => {
                    document = Some(String::from_utf8(bytes).map_err(|_| malformed())?);
                }
                (ID | VECTOR | DOCUMENT, _) => return Err(malformed()),
                (name, _) if name == TAG || name.starts_with("av.") => {}
                (name, value) => drop(attributes.insert(name.to_owned(), value)),
            }
        }
        let vector = vector.filter(|vector| column.holds(vector));
        let vector = vector.ok_or("it has no vector of the column's type and dimensions")?;
        Ok(Contents { id, vector, document, attributes })
    }
}

impl Cell {
    fn read(&self) -> Option<Scalar> {
        let kind = AttributeType::named(&self.kind)?;
        match (kind, self.value.as_str()) {
            (AttributeType::Bytes, text) => hex::decode(text?).ok().map(Scalar::Bytes),
            (AttributeType::U64, Some(text)) => Some(Scalar::U64(text.parse::<U64>().ok()?.to())),
            (AttributeType::U256, Some(text)) => text.parse::<U256>().ok().map(Scalar::U256),
            _ if self.value.is_f64() => None,
            _ => {
                let value = Given::try_from(self.value.clone()).ok()?.scalar(Some(kind)).ok()?;
                (value.kind() == kind && Attribute::new(&self.name, &value).is_some())
                    .then_some(value)
            }
        }
    }
}

impl Contents {
    /// What to create it with.
    pub fn lay_out(&self, tag: &str) -> Result<Vec<Attribute>> {
        let Self { id, vector, document, attributes } = self;
        let own = [
            (TAG, Some(Scalar::Str(tag.to_owned()))),
            (ID, id.clone().map(Scalar::Str)),
            (VECTOR, Some(Scalar::Bytes(vector_bytes::encode(vector)))),
            (DOCUMENT, document.clone().map(|text| Scalar::Bytes(text.into_bytes()))),
        ];
        let own = own.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)));
        let all = own.chain(attributes.iter().map(|(name, value)| (name.as_str(), value)));
        all.map(|(name, value)| Attribute::new(name, value).ok_or_else(|| unfit(name))).collect()
    }
}

fn unfit(name: &str) -> sovr_core::Error {
    let detail = format!(
        "The Arkiv chain cannot hold the attribute {}: it has no lists, and no str of more than {SHORT_STR_BYTES} bytes.",
        quoted(name)
    );
    let hint = "Put the value in the document, or in several attributes. Nothing was sent.";
    bad_attribute(name, detail, hint)
}
