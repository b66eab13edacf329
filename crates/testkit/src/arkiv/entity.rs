//! Entities and their typed attributes, as they are stored and as JSON-RPC shows them.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, I256, U256, hex};
use serde_json::{Value, json};

pub(super) const INDEXED: u8 = 0x80;
pub(super) const MAX_BYTES: usize = 131_072;
/// By type code.
pub(super) const TYPES: [&str; 11] =
    ["tombstone", "bool", "i32", "u64", "u256", "dec", "bytes32", "bytes", "str", "addr", "key"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entity {
    pub key: B256,
    pub owner: Address,
    pub creator: Address,
    pub created_at: u64,
    pub updated_at: u64,
    pub expires_at: u64,
    pub flags: u8,
    pub attributes: BTreeMap<String, Attribute>,
}

/// A value as calldata carries it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attribute {
    pub type_id: u8,
    pub value: Vec<u8>,
}

/// VectorBytes for a column of type `vector`.
pub fn vector_bytes(values: &[f32]) -> Vec<u8> {
    let dimensions = u32::try_from(values.len()).expect("a short vector").to_le_bytes();
    let values = values.iter().flat_map(|value| value.to_le_bytes());
    [*b"AV\x11\0", dimensions].concat().into_iter().chain(values).collect()
}

impl Entity {
    /// A `str` or `bytes` attribute as text.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(&self.attributes.get(name)?.value).ok()
    }

    /// One field that `select` can name, or `None` if there is no such field.
    pub(super) fn field(&self, name: &str, selection: &Value) -> Option<Value> {
        let attributes = self.attributes.iter();
        let chosen = attributes.filter(|(name, _)| selection == true || selection[name] == true);
        Some(match name {
            "key" => self.key.to_string().into(),
            "owner" => hex::encode_prefixed(self.owner).into(),
            "creator" => hex::encode_prefixed(self.creator).into(),
            "createdAt" => format!("{:#x}", self.created_at).into(),
            "updatedAt" => format!("{:#x}", self.updated_at).into(),
            "expiresAt" => format!("{:#x}", self.expires_at).into(),
            "creationFlags" => json!({
                "readonly": self.flags & 1 != 0,
                "permissionlessExtension": self.flags & 2 != 0,
                "raw": self.flags,
            }),
            "attributeSchema" => {
                chosen.map(|(name, held)| json!({ "name": name, "type": held.kind() })).collect()
            }
            "attributes" => chosen
                .map(|(name, it)| json!({ "name": name, "type": it.kind(), "value": it.json() }))
                .collect(),
            _ => return None,
        })
    }
}

impl Attribute {
    pub const TOMBSTONE: Self = Self { type_id: 0, value: Vec::new() };

    pub fn str(text: &str) -> Self {
        Self { type_id: 8 | INDEXED, value: text.into() }
    }

    pub fn i32(number: i32) -> Self {
        let word = I256::try_from(number).expect("a small number").to_be_bytes::<32>();
        Self { type_id: 2 | INDEXED, value: word.into() }
    }

    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self { type_id: 7, value: bytes.into() }
    }

    pub fn unindexed(self) -> Self {
        Self { type_id: self.type_id & !INDEXED, ..self }
    }

    /// The name of its type, which is empty for an unknown code.
    pub fn kind(&self) -> &'static str {
        TYPES.get(usize::from(self.type_id & !INDEXED)).unwrap_or(&"")
    }

    pub(super) fn is_valid(&self) -> bool {
        let word = || U256::from_be_slice(&self.value);
        match self.kind() {
            "tombstone" => self.type_id == 0,
            "bytes" => self.type_id & INDEXED == 0 && self.value.len() <= MAX_BYTES,
            "str" => self.value.len() <= 128 && str::from_utf8(&self.value).is_ok(),
            _ if self.value.len() != 32 => false,
            "bool" => word().bit_len() <= 1,
            "i32" => i32::try_from(I256::from_raw(word())).is_ok(),
            "u64" => word().bit_len() <= 64,
            "addr" => word().bit_len() <= 160,
            kind => !kind.is_empty(),
        }
    }

    pub fn json(&self) -> Value {
        let word = || U256::from_be_slice(&self.value);
        match self.kind() {
            "bool" => (!word().is_zero()).into(),
            "i32" => i32::try_from(I256::from_raw(word())).ok().into(),
            "u64" | "u256" => format!("{:#x}", word()).into(),
            // Padded to 18 places, which is the form that a reader is likelier to mishandle.
            "dec" => {
                let scaled = I256::from_raw(word());
                let digits = format!("{:0>19}", scaled.unsigned_abs().to_string());
                let (whole, places) = digits.split_at(digits.len() - 18);
                format!("{}{whole}.{places}", if scaled.is_negative() { "-" } else { "" }).into()
            }
            "str" => String::from_utf8_lossy(&self.value).into(),
            "addr" => hex::encode_prefixed(&self.value[12..]).into(),
            _ => hex::encode_prefixed(&self.value).into(),
        }
    }
}
