//! How long an entity lives.

use serde::{Deserialize, Serialize};
use sovr_core::Result;
use sovr_home::clock;
use utoipa::ToSchema;

use crate::Fault;

pub(crate) const BLOCK_MS: i64 = 2000;
const MAX_TTL_BLOCKS: u64 = 7_884_000;
const BLOCKS_PER_DAY: f64 = 43_200.0;

/// Exactly one of its fields. A block is two seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Ttl {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocks: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub days: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at_block: Option<u64>,
}

impl Ttl {
    /// The block at which an entity that is written in `block` ends.
    pub(crate) fn expiry(self, block: u64) -> Result<u64> {
        let blocks = match (self.blocks, self.seconds, self.days, self.expires_at_block) {
            (Some(blocks), None, None, None) => u64::try_from(blocks).ok(),
            (None, Some(seconds), None, None) => {
                u64::try_from(seconds / 2).ok().filter(|_| seconds % 2 == 0)
            }
            (None, None, Some(days), None) => {
                (days > 0.0).then(|| ((days * BLOCKS_PER_DAY).round() as u64).max(1))
            }
            (None, None, None, Some(end)) => end.checked_sub(block),
            _ => None,
        };
        let blocks = blocks.filter(|blocks| (1..=MAX_TTL_BLOCKS).contains(blocks));
        blocks.map(|blocks| block + blocks).ok_or_else(|| {
            Fault::InvalidArgument.error(
                format!("The ttl is not one span of 2 seconds to 182.5 days from block {block}."),
                "Give exactly one of blocks, seconds (even), days and expires_at_block.",
            )
        })
    }
}

/// Away from a chain, blocks are counted off the clock.
pub(crate) fn block_at(wall_ms: i64) -> u64 {
    (wall_ms.max(0) / BLOCK_MS).unsigned_abs()
}

pub(crate) fn block_now() -> u64 {
    block_at(clock::now().wall)
}
