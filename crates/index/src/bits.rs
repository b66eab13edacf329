//! Rows of bits, in 64-bit words, end to end.

use pulp::Arch;
use roaring::RoaringBitmap;

use crate::Metric;
use crate::best::Best;
use crate::simd::vectorised;

#[derive(Default)]
pub(crate) struct Bits {
    words: Vec<u64>,
    /// How many bits each row has set.
    ones: Vec<u32>,
}

impl Bits {
    pub fn push(&mut self, bytes: &[u8]) -> u32 {
        self.words.extend(words(bytes));
        self.ones.push(words(bytes).map(u64::count_ones).sum());
        self.ones.len() as u32 - 1
    }

    pub fn scan(
        &self,
        arch: Arch,
        query: &[u8],
        metric: Metric,
        rows: &RoaringBitmap,
        best: &mut Best,
    ) {
        let query: Vec<u64> = words(query).collect();
        let query_ones: u32 = query.iter().map(|word| word.count_ones()).sum();
        // Inside `vectorised`, counting ones compiles to the processor's own instruction.
        vectorised(
            arch,
            #[inline(always)]
            || {
                for row in rows.range(..self.ones.len() as u32) {
                    let words = &self.words[row as usize * query.len()..][..query.len()];
                    let mut both = 0_u32;
                    for (a, b) in query.iter().zip(words) {
                        // It cannot wrap, and an overflow check would prevent vectorising.
                        both = both.wrapping_add((a & b).count_ones());
                    }
                    let either = query_ones + self.ones[row as usize] - both;
                    let distance = match metric {
                        Metric::Jaccard => 1.0 - f64::from(both) / f64::from(either.max(1)),
                        _ => f64::from(either - both),
                    };
                    best.offer(row, distance);
                }
            },
        );
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(8).map(|chunk| chunk.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)))
}
