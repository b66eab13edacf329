//! The Arkiv chain's calls, events and reverts.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, Bytes, I256, U256, address, keccak256};
use alloy_sol_types::{SolCall, SolEvent, SolEventInterface, SolValue};
use sovr_evm::Log;

use self::solidity::Arkiv;
use crate::Scalar;
use crate::attribute::SHORT_STR_BYTES;

/// The node itself answers here; there is no contract.
pub(crate) const ARKIV: Address = address!("0x4400000000000000000000000000000000000044");
/// The first topics of the five events.
pub(crate) const TOPICS: [B256; 5] = [
    Arkiv::EntityCreated::SIGNATURE_HASH,
    Arkiv::EntityPatched::SIGNATURE_HASH,
    Arkiv::ExpiryExtended::SIGNATURE_HASH,
    Arkiv::OwnershipTransferred::SIGNATURE_HASH,
    Arkiv::EntityDeleted::SIGNATURE_HASH,
];
const INDEXED: u8 = 0x80;
pub(super) const REVERTS: [&str; 22] = [
    "EmptyBatch()",
    "InvalidOpType(uint8)",
    "NonCanonicalOperationData(uint8)",
    "AttributesNotSorted()",
    "TooManyAttributes(uint256,uint256)",
    "EmptyMutations(bytes32)",
    "TombstoneInCreate(bytes32)",
    "TombstoneValueNotEmpty(bytes32)",
    "SystemAttributeNotWritable(bytes32)",
    "InvalidValueType(bytes32,uint8)",
    "Ident32Empty()",
    "Ident32InvalidByte(uint256,bytes1)",
    "EntityNotFound(bytes32)",
    "EntityExpired(bytes32,uint64)",
    "NotOwner(bytes32,address,address)",
    "ReadOnlyEntity(bytes32)",
    "ReservedCreationFlags(uint8)",
    "ExpiryDeadOnArrival(uint64,uint64)",
    "ExpiryBeyondMaxLifetime(uint64,uint64,uint64)",
    "ExpiryNotExtended(bytes32,uint64,uint64)",
    "TransferToZeroAddress(bytes32)",
    "TransferToSelf(bytes32)",
];

pub(super) mod solidity {
    alloy_sol_types::sol! {
        struct Operation { uint8 tag; bytes data; }
        #[derive(Debug, PartialEq)]
        struct Attribute { bytes32 name; uint8 typeId; bytes value; }
        struct Create {
            uint128 salt; uint64 expiresAt; uint64 minLifetime; uint8 flags; Attribute[] attributes;
        }

        interface Arkiv {
            function execute(Operation[] operations);
            function entityNonce(address owner) returns (uint64);

            event EntityCreated(bytes32 indexed key, address indexed owner, uint64 expiresAt, uint8 flags);
            event EntityPatched(bytes32 indexed key, address indexed owner);
            event ExpiryExtended(bytes32 indexed key, address indexed owner, uint64 expiresAt);
            event OwnershipTransferred(bytes32 indexed key, address indexed from, address indexed to);
            event EntityDeleted(bytes32 indexed key, address indexed owner);
        }
    }
}
pub(crate) use solidity::Attribute;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Operation {
    Create { salt: u128, life: Life, flags: u8, attributes: Vec<Attribute> },
    Patch { key: B256, attributes: Vec<Attribute> },
    Extend { key: B256, life: Life },
    Delete { key: B256 },
}

/// An entity expires at the later of a block and a number of blocks from now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Life {
    pub until: u64,
    pub blocks: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Event {
    pub key: B256,
    pub is_create: bool,
}

/// One of the chain's own errors.
#[derive(Debug, PartialEq)]
pub(crate) struct Revert {
    pub name: &'static str,
    pub arguments: Vec<String>,
}

impl Attribute {
    /// Every type but `bytes` is indexed. A name has at most 32 bytes. `None` for a value that
    /// the chain cannot hold.
    pub(crate) fn new(name: &str, value: &Scalar) -> Option<Self> {
        let (code, value) = match value {
            Scalar::Bool(flag) => (1, flag.abi_encode()),
            Scalar::I32(number) => (2, number.abi_encode()),
            Scalar::U64(number) => (3, number.abi_encode()),
            Scalar::U256(number) => (4, number.abi_encode()),
            Scalar::Dec(scaled) => (5, I256::abi_encode(scaled)),
            Scalar::Bytes(bytes) => (7, bytes.clone()),
            Scalar::Str(text) if text.len() > SHORT_STR_BYTES => return None,
            Scalar::Str(text) => (8, text.as_bytes().to_vec()),
            Scalar::Addr(address) => (9, address.abi_encode()),
            Scalar::Key(key) => (10, key.abi_encode()),
            Scalar::List(_) => return None,
        };
        let name = B256::right_padding_from(&name.as_bytes()[..name.len().min(32)]);
        let code = if code == 7 { code } else { code | INDEXED };
        Some(Self { name, typeId: code, value: value.into() })
    }
}

impl Operation {
    /// What it adds to the length of a call.
    pub fn size(&self) -> usize {
        // Its offset, its tag, and the offset and length of its data.
        4 * 32 + self.encode().data.len()
    }

    fn encode(&self) -> solidity::Operation {
        let sorted = |attributes: &[Attribute]| -> Vec<Attribute> {
            let by_name: BTreeMap<_, _> = attributes.iter().map(|each| (each.name, each)).collect();
            by_name.into_values().cloned().collect()
        };
        let (tag, data) = match self {
            Self::Create { salt, life, flags, attributes } => {
                let create = solidity::Create {
                    salt: *salt,
                    expiresAt: life.until,
                    minLifetime: life.blocks,
                    flags: *flags,
                    attributes: sorted(attributes),
                };
                (1, create.abi_encode())
            }
            Self::Patch { key, attributes } => (2, (*key, sorted(attributes)).abi_encode()),
            Self::Extend { key, life } => (3, (*key, life.until, life.blocks).abi_encode()),
            Self::Delete { key } => (5, key.abi_encode()),
        };
        solidity::Operation { tag, data: data.into() }
    }
}

impl Event {
    /// `None` for a log that is not Arkiv's. Every event has the entity's key as its second topic.
    pub fn of(log: &Log) -> Option<Self> {
        Arkiv::ArkivEvents::decode_raw_log(&log.topics, &log.data).ok()?;
        let (event, key) = (log.topics.first()?, *log.topics.get(1)?);
        let is_create = *event == Arkiv::EntityCreated::SIGNATURE_HASH;
        (log.address == ARKIV).then_some(Self { key, is_create })
    }
}

impl Revert {
    pub fn decode(data: &[u8]) -> Option<Self> {
        let (selector, words) = data.split_first_chunk::<4>()?;
        let signature = REVERTS.iter().find(|each| keccak256(each).starts_with(selector))?;
        let (name, types) = signature.trim_end_matches(')').split_once('(')?;
        let argument = |(kind, word): (&str, &[u8; 32])| match kind {
            "address" => Address::from_word(word.into()).to_string(),
            "bytes1" => format!("{:#04x}", word[0]),
            "bytes32" => B256::from(word).to_string(),
            _ => U256::from_be_bytes(*word).to_string(),
        };
        let types = types.split_terminator(',');
        Some(Self { name, arguments: types.zip(words.as_chunks().0).map(argument).collect() })
    }
}

pub(crate) fn execute(operations: &[Operation]) -> Bytes {
    let operations = operations.iter().map(Operation::encode).collect();
    Arkiv::executeCall { operations }.abi_encode().into()
}

/// Whether these bytes begin a call of `execute`. The node judges its operations.
pub(crate) fn is_execute(data: &[u8]) -> bool {
    let words = data.strip_prefix(&Arkiv::executeCall::SELECTOR).map(<[u8]>::as_chunks::<32>);
    matches!(words, Some(([offset, _, _, ..], [])) if U256::from_be_bytes(*offset) == U256::from(32))
}

/// The call that tells how many entities an address has created.
pub(crate) fn entity_nonce(owner: Address) -> Bytes {
    Arkiv::entityNonceCall { owner }.abi_encode().into()
}

pub(crate) fn read_entity_nonce(answer: &[u8]) -> Option<u64> {
    Arkiv::entityNonceCall::abi_decode_returns(answer).ok()
}

pub(crate) fn entity_key(chain_id: u64, creator: Address, entity_nonce: u64, salt: u128) -> B256 {
    keccak256((U256::from(chain_id), ARKIV, creator, entity_nonce, salt).abi_encode_packed())
}
