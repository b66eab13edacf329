//! The nearest rows seen so far.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::Neighbour;

pub(crate) struct Best {
    count: usize,
    /// The farthest is on top.
    heap: BinaryHeap<Ranked>,
    /// A row must be no farther than this to get in.
    bound: f32,
}

struct Ranked(Neighbour);

impl Best {
    pub fn new(count: usize) -> Self {
        Self { count, heap: BinaryHeap::new(), bound: f32::MAX }
    }

    #[inline(always)]
    pub fn offer(&mut self, row: u32, distance: f64) {
        // Adding zero turns -0 into 0, so that the two tie.
        let distance = (distance as f32).clamp(f32::MIN, f32::MAX) + 0.0;
        if distance <= self.bound {
            self.admit(Ranked(Neighbour { row, distance }));
        }
    }

    pub fn into_sorted(self) -> Vec<Neighbour> {
        self.heap.into_sorted_vec().into_iter().map(|ranked| ranked.0).collect()
    }

    fn admit(&mut self, new: Ranked) {
        if self.heap.len() < self.count {
            return self.heap.push(new);
        }
        if let Some(mut farthest) = self.heap.peek_mut().filter(|farthest| new < **farthest) {
            *farthest = new;
        }
        self.bound = self.heap.peek().map_or(f32::MIN, |farthest| farthest.0.distance);
    }
}

impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.distance.total_cmp(&other.0.distance).then(self.0.row.cmp(&other.0.row))
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ranked {}
