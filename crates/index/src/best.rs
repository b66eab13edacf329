//! The nearest rows seen so far.

use std::collections::BinaryHeap;

use crate::Neighbour;

pub(crate) struct Best {
    count: usize,
    /// Each has a distance in its high half and a row in its low half. The farthest is on top.
    heap: BinaryHeap<u64>,
    /// A row must be no farther than this to get in.
    bound: f32,
}

impl Best {
    pub fn new(count: usize) -> Self {
        Self { count, heap: BinaryHeap::new(), bound: f32::MAX }
    }

    #[inline(always)]
    pub fn offer(&mut self, row: u32, distance: f64) {
        // Adding zero turns -0 into 0, so that the two tie.
        let distance = (distance as f32).clamp(f32::MIN, f32::MAX) + 0.0;
        if distance <= self.bound {
            self.admit(u64::from(ordered(distance)) << 32 | u64::from(row));
        }
    }

    pub fn into_sorted(self) -> Vec<Neighbour> {
        self.heap.into_sorted_vec().into_iter().map(unpack).collect()
    }

    fn admit(&mut self, new: u64) {
        if self.heap.len() < self.count {
            return self.heap.push(new);
        }
        if let Some(mut farthest) = self.heap.peek_mut().filter(|farthest| new < **farthest) {
            *farthest = new;
        }
        self.bound = self.heap.peek().map_or(f32::MIN, |farthest| unpack(*farthest).distance);
    }
}

fn unpack(entry: u64) -> Neighbour {
    Neighbour { row: entry as u32, distance: unordered((entry >> 32) as u32) }
}

/// A whole number that sorts as the score does.
#[inline(always)]
pub(crate) fn ordered(score: f32) -> u32 {
    let bits = score.to_bits();
    bits ^ ((bits.cast_signed() >> 31).cast_unsigned() | 1 << 31)
}

#[inline(always)]
pub(crate) fn unordered(key: u32) -> f32 {
    f32::from_bits(key ^ ((!key.cast_signed() >> 31).cast_unsigned() | 1 << 31))
}
