//! The space in which the approximate search works. Vectors are centred, and rotated so that every
//! dimension matters about equally. There, nearer always means a higher score.

use crate::Metric;
use crate::kernels::LINE;

/// Beyond these squared lengths, a score might overflow or lose its digits.
const SAFE_SQUARES: std::ops::Range<f64> = 1e-24..1e24;
const ROUNDS: usize = 3;

pub(super) struct Space {
    pub metric: Metric,
    pub origin: Vec<f32>,
    /// Random signs for each round of the rotation.
    flips: Vec<f32>,
}

impl Space {
    pub fn new(metric: Metric, origin: Vec<f32>) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let flips = (0..ROUNDS * origin.len().next_multiple_of(LINE))
            .map(|_| if random.bool() { 1.0 } else { -1.0 });
        Self { metric, flips: flips.collect(), origin }
    }

    pub fn width(&self) -> usize {
        self.flips.len() / ROUNDS
    }

    /// What a vector is multiplied by before it is centred. `None` if it must be compared exactly.
    pub fn factor(metric: Metric, square: f64) -> Option<f32> {
        SAFE_SQUARES
            .contains(&square)
            .then(|| if metric == Metric::Cosine { square.sqrt().recip() as f32 } else { 1.0 })
    }

    #[inline(always)]
    pub fn place(&self, values: &[f32], factor: f32, is_query: bool) -> Vec<f32> {
        // Moving the rows shifts every inner product alike, but moving the query would not.
        let shift = if is_query && self.metric == Metric::InnerProduct { 0.0 } else { 1.0 };
        let mut point = vec![0.0; self.width()];
        for ((place, value), origin) in point.iter_mut().zip(values).zip(&self.origin) {
            *place = value * factor - shift * origin;
        }
        // A Hadamard transform takes a power of two, so it covers the head and the tail in turn.
        let span = 1 << point.len().ilog2();
        for (round, flips) in self.flips.chunks_exact(point.len()).enumerate() {
            point.iter_mut().zip(flips).for_each(|(value, flip)| *value *= flip);
            let first = round % 2 * (point.len() - span);
            hadamard(&mut point[first..][..span]);
        }
        point
    }

    /// A score is the dot product, less this much of the row's squared length.
    pub fn length_weight(&self) -> f32 {
        if self.metric == Metric::InnerProduct { 0.0 } else { 0.5 }
    }
}

#[inline(always)]
fn hadamard(values: &mut [f32]) {
    let scale = (values.len() as f32).sqrt().recip();
    let (runs, _) = values.as_chunks_mut::<16>();
    for run in &mut *runs {
        for gap in [1, 2, 4, 8] {
            let before = *run;
            for at in 0..16 {
                run[at] = before[at ^ gap] + if at & gap == 0 { before[at] } else { -before[at] };
            }
        }
        run.iter_mut().for_each(|value| *value *= scale);
    }
    for gap in (0..runs.len().ilog2()).map(|level| 1 << level) {
        for pair in runs.chunks_exact_mut(2 * gap) {
            let (left, right) = pair.split_at_mut(gap);
            for (a, b) in left.as_flattened_mut().iter_mut().zip(right.as_flattened_mut()) {
                (*a, *b) = (*a + *b, *a - *b);
            }
        }
    }
}

/// The dot product of slices whose length is a multiple of 16.
#[inline(always)]
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 16];
    for (a, b) in a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0) {
        for at in 0..16 {
            sums[at] += a[at] * b[at];
        }
    }
    sums.iter().sum()
}
