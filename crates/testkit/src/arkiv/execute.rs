//! The rules of `execute`: a batch takes effect whole, or reverts with a Solidity error.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256, U256, keccak256};
use alloy_sol_types::{SolCall, SolType, SolValue};

use super::entity::MAX_BYTES;
use super::operation::abi;
use super::{Attribute, CHAIN_ID, Entity, REGISTRY};

const MAX_ATTRIBUTES: usize = 32;
const MAX_LIFETIME: u64 = 7_884_000;
const READ_ONLY: u8 = 1;
const ANYONE_EXTENDS: u8 = 2;

/// The encoded error.
pub type Revert = Vec<u8>;

#[derive(Clone)]
pub struct Log {
    pub topics: Vec<B256>,
    pub data: Vec<u8>,
}

/// What a batch would do. Nothing changes until the chain applies it.
pub struct Batch<'a> {
    stored: &'a BTreeMap<B256, Entity>,
    sender: Address,
    block: u64,
    pub entity_nonce: u64,
    pub changes: BTreeMap<B256, Option<Entity>>,
    pub logs: Vec<Log>,
    pub gas: u64,
}

impl<'a> Batch<'a> {
    pub fn new(stored: &'a BTreeMap<B256, Entity>, sender: Address, nonce: u64, at: u64) -> Self {
        let (changes, logs) = (BTreeMap::new(), Vec::new());
        Self { stored, sender, block: at, entity_nonce: nonce, changes, logs, gas: 21_000 }
    }

    pub fn run(mut self, calldata: &[u8]) -> Result<Self, Revert> {
        let call = abi::executeCall::abi_decode(calldata).map_err(|_| Revert::new())?;
        require(!call.operations.is_empty(), "EmptyBatch()", &[])?;
        // The real schedule is not published. This one prices a small create as Rabdi was seen to.
        self.gas += 16 * calldata.len() as u64;
        for abi::Tagged { tag, data } in call.operations {
            self.gas += if tag == 1 { 88_000 } else { 20_000 };
            match tag {
                1 => self.create(canonical(tag, &data)?),
                2 => self.patch(canonical(tag, &data)?),
                3 => self.extend(canonical(tag, &data)?),
                4 => self.transfer(canonical(tag, &data)?),
                5 => self.delete(canonical(tag, &data)?),
                _ => Err(revert("InvalidOpType(uint8)", &[word(tag)])),
            }?;
        }
        Ok(self)
    }

    fn create(&mut self, create: abi::Create) -> Result<(), Revert> {
        let flags = create.flags;
        require(flags <= 3, "ReservedCreationFlags(uint8)", &[word(flags)])?;
        let attributes = attributes(&create.cells)?;
        for cell in &create.cells {
            require(cell.kind != 0, "TombstoneInCreate(bytes32)", &[cell.name])?;
        }
        let expires_at = self.expiry(create.until, create.lifetime)?;
        let seed = (U256::from(CHAIN_ID), REGISTRY, self.sender, self.entity_nonce, create.salt);
        let key = keccak256(seed.abi_encode_packed());
        self.entity_nonce += 1;
        let entity = Entity {
            key,
            owner: self.sender,
            creator: self.sender,
            created_at: self.block,
            updated_at: self.block,
            expires_at,
            flags,
            attributes,
        };
        let data = [word(expires_at), word(flags)];
        self.log("EntityCreated(bytes32,address,uint64,uint8)", &entity, &[], &data);
        self.store(entity);
        Ok(())
    }

    fn patch(&mut self, abi::Patch { key, cells }: abi::Patch) -> Result<(), Revert> {
        require(!cells.is_empty(), "EmptyMutations(bytes32)", &[key])?;
        let changes = attributes(&cells)?;
        let mut entity = self.open(key, 0)?;
        require(entity.flags & READ_ONLY == 0, "ReadOnlyEntity(bytes32)", &[key])?;
        entity.attributes.extend(changes);
        entity.attributes.retain(|_, attribute| *attribute != Attribute::TOMBSTONE);
        few_enough(entity.attributes.len())?;
        self.log("EntityPatched(bytes32,address)", &entity, &[], &[]);
        self.store(entity);
        Ok(())
    }

    fn extend(&mut self, (key, until, lifetime): (B256, u64, u64)) -> Result<(), Revert> {
        let expires_at = self.expiry(until, lifetime)?;
        let entity = self.open(key, ANYONE_EXTENDS)?;
        let figures = [key, word(expires_at), word(entity.expires_at)];
        let error = "ExpiryNotExtended(bytes32,uint64,uint64)";
        require(expires_at >= entity.expires_at, error, &figures)?;
        self.log("ExpiryExtended(bytes32,address,uint64)", &entity, &[], &[word(expires_at)]);
        self.store(Entity { expires_at, ..entity });
        Ok(())
    }

    fn transfer(&mut self, (key, owner): (B256, Address)) -> Result<(), Revert> {
        require(!owner.is_zero(), "TransferToZeroAddress(bytes32)", &[key])?;
        let entity = self.open(key, 0)?;
        require(owner != entity.owner, "TransferToSelf(bytes32)", &[key])?;
        let event = "OwnershipTransferred(bytes32,address,address)";
        self.log(event, &entity, &[owner.into_word()], &[]);
        self.store(Entity { owner, ..entity });
        Ok(())
    }

    fn delete(&mut self, key: B256) -> Result<(), Revert> {
        let entity = self.open(key, 0)?;
        self.log("EntityDeleted(bytes32,address)", &entity, &[], &[]);
        self.changes.insert(key, None);
        Ok(())
    }

    /// A live entity that the sender owns, or that has one of the `waiver` flags.
    fn open(&self, key: B256, waiver: u8) -> Result<Entity, Revert> {
        let found = self.changes.get(&key).map_or(self.stored.get(&key), Option::as_ref);
        let entity = found.ok_or_else(|| revert("EntityNotFound(bytes32)", &[key]))?;
        let figures = [key, word(entity.expires_at)];
        require(entity.expires_at > self.block, "EntityExpired(bytes32,uint64)", &figures)?;
        let allowed = entity.owner == self.sender || entity.flags & waiver != 0;
        let parties = [key, self.sender.into_word(), entity.owner.into_word()];
        require(allowed, "NotOwner(bytes32,address,address)", &parties)?;
        Ok(entity.clone())
    }

    fn expiry(&self, until: u64, lifetime: u64) -> Result<u64, Revert> {
        let target = until.max(self.block.saturating_add(lifetime));
        let figures = [target, self.block, MAX_LIFETIME].map(word);
        require(target > self.block, "ExpiryDeadOnArrival(uint64,uint64)", &figures[..2])?;
        let error = "ExpiryBeyondMaxLifetime(uint64,uint64,uint64)";
        require(target - self.block <= MAX_LIFETIME, error, &figures)?;
        Ok(target)
    }

    fn store(&mut self, entity: Entity) {
        self.changes.insert(entity.key, Some(Entity { updated_at: self.block, ..entity }));
    }

    fn log(&mut self, event: &str, entity: &Entity, more_topics: &[B256], data: &[B256]) {
        let topics = [&[keccak256(event), entity.key, entity.owner.into_word()], more_topics];
        let data = data.iter().flat_map(|word| word.0).collect();
        self.logs.push(Log { topics: topics.concat(), data });
    }
}

/// Decodes an operation, which must have been spelled exactly as it would be encoded.
fn canonical<T>(tag: u8, data: &[u8]) -> Result<T, Revert>
where
    T: SolValue + From<<T::SolType as SolType>::RustType>,
{
    let decoded = T::abi_decode(data).ok().filter(|value| value.abi_encode() == data);
    decoded.ok_or_else(|| revert("NonCanonicalOperationData(uint8)", &[word(tag)]))
}

fn attributes(cells: &[abi::Cell]) -> Result<BTreeMap<String, Attribute>, Revert> {
    few_enough(cells.len())?;
    require(cells.is_sorted_by(|a, b| a.name < b.name), "AttributesNotSorted()", &[])?;
    let mut bytes = 0;
    let checked = cells.iter().map(|cell| {
        let name = name_of(cell.name)?;
        let attribute = Attribute { type_id: cell.kind, value: cell.value.to_vec() };
        let stray_value = cell.kind == 0 && !cell.value.is_empty();
        require(!stray_value, "TombstoneValueNotEmpty(bytes32)", &[cell.name])?;
        bytes += if attribute.kind() == "bytes" { cell.value.len() } else { 0 };
        let valid = attribute.is_valid() && bytes <= MAX_BYTES;
        require(valid, "InvalidValueType(bytes32,uint8)", &[cell.name, word(cell.kind)])?;
        Ok((name, attribute))
    });
    checked.collect()
}

fn name_of(padded: B256) -> Result<String, Revert> {
    require(padded[0] != 0, "Ident32Empty()", &[])?;
    require(padded[0] != b'$', "SystemAttributeNotWritable(bytes32)", &[padded])?;
    let name = &padded[..padded.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
    for (at, byte) in name.iter().enumerate() {
        if !(byte.is_ascii_alphabetic() || at > 0 && b"0123456789._-".contains(byte)) {
            let culprit = [word(at as u64), B256::right_padding_from(&[*byte])];
            return Err(revert("Ident32InvalidByte(uint256,bytes1)", &culprit));
        }
    }
    Ok(String::from_utf8_lossy(name).into_owned())
}

fn few_enough(count: usize) -> Result<(), Revert> {
    let figures = [count as u64, MAX_ATTRIBUTES as u64].map(word);
    require(count <= MAX_ATTRIBUTES, "TooManyAttributes(uint256,uint256)", &figures)
}

fn require(holds: bool, error: &str, arguments: &[B256]) -> Result<(), Revert> {
    if holds { Ok(()) } else { Err(revert(error, arguments)) }
}

fn revert(error: &str, arguments: &[B256]) -> Revert {
    keccak256(error).0.into_iter().take(4).chain(arguments.iter().flat_map(|word| word.0)).collect()
}

pub fn word(number: impl Into<u64>) -> B256 {
    B256::left_padding_from(&number.into().to_be_bytes())
}
