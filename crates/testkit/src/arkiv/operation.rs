//! The ABI of `execute`, and the operations that a test writes as another program.

use alloy_primitives::{Address, B256};
use alloy_sol_types::{SolCall, SolValue};

use super::Attribute;

pub(super) mod abi {
    alloy_sol_types::sol! {
        struct Tagged { uint8 tag; bytes data; }
        struct Cell { bytes32 name; uint8 kind; bytes value; }
        struct Create { uint128 salt; uint64 until; uint64 lifetime; uint8 flags; Cell[] cells; }
        struct Patch { bytes32 key; Cell[] cells; }
        function execute(Tagged[] operations);
    }
}

/// Lifetimes are in blocks from the one that mines the operation.
#[derive(Debug, Clone)]
pub enum Operation {
    Create { lifetime: u64, flags: u8, attributes: Vec<(&'static str, Attribute)> },
    Patch(B256, Vec<(&'static str, Attribute)>),
    Extend { key: B256, lifetime: u64 },
    Transfer(B256, Address),
    Delete(B256),
}

impl Operation {
    /// Creates an entity of a collection in arkivector's layout.
    pub fn member(collection: &str, id: &str, vector_bytes: Vec<u8>, lifetime: u64) -> Self {
        let attributes = vec![
            ("arkiv.schema", Attribute::str(&format!("arkivector.v1.{collection}"))),
            ("av.id", Attribute::str(id)),
            ("av.vec", Attribute::bytes(vector_bytes)),
        ];
        Self::Create { lifetime, flags: 0, attributes }
    }

    /// Adds an attribute to a create or a patch.
    pub fn with(mut self, name: &'static str, value: Attribute) -> Self {
        let (Self::Create { attributes, .. } | Self::Patch(_, attributes)) = &mut self else {
            panic!("{self:?} carries no attributes");
        };
        attributes.push((name, value));
        self
    }

    pub fn calldata(operations: &[Self]) -> Vec<u8> {
        abi::executeCall { operations: operations.iter().map(Self::tagged).collect() }.abi_encode()
    }

    fn tagged(&self) -> abi::Tagged {
        let (tag, data) = match *self {
            Self::Create { lifetime, flags, ref attributes } => {
                let cells = cells(attributes);
                (1, abi::Create { salt: 0, until: 0, lifetime, flags, cells }.abi_encode())
            }
            Self::Patch(key, ref changes) => {
                (2, abi::Patch { key, cells: cells(changes) }.abi_encode())
            }
            Self::Extend { key, lifetime } => (3, (key, 0u64, lifetime).abi_encode()),
            Self::Transfer(key, to) => (4, (key, to).abi_encode()),
            Self::Delete(key) => (5, key.abi_encode()),
        };
        abi::Tagged { tag, data: data.into() }
    }
}

fn cells(attributes: &[(&str, Attribute)]) -> Vec<abi::Cell> {
    let cells = attributes.iter().map(|(name, attribute)| abi::Cell {
        name: B256::right_padding_from(name.as_bytes()),
        kind: attribute.type_id,
        value: attribute.value.clone().into(),
    });
    let mut cells: Vec<_> = cells.collect();
    cells.sort_by_key(|cell| cell.name);
    cells
}
