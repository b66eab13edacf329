//! The rows that a filter lets through.

use roaring::RoaringBitmap;

/// As a list, for scanning them, and as bits, for testing the rows of a list.
pub struct Selection {
    pub(crate) rows: Vec<u32>,
    bits: Vec<u64>,
}

impl Selection {
    /// `rows` are live, and in rising order.
    pub fn new(rows: Vec<u32>) -> Self {
        let mut bits = vec![0; rows.last().map_or(0, |last| *last as usize / 64 + 1)];
        rows.iter().for_each(|row| bits[*row as usize / 64] |= 1 << (row % 64));
        Self { rows, bits }
    }

    #[inline(always)]
    pub(crate) fn contains(&self, row: u32) -> bool {
        self.bits.get(row as usize / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    pub(crate) fn bitmap(&self) -> RoaringBitmap {
        self.rows.iter().collect()
    }
}
