//! Every distance between numeric vectors is a sum of one term per dimension, and a final step.

use crate::Metric;

#[derive(Clone, Copy)]
pub(crate) enum Term {
    Product,
    SquaredGap,
    Gap,
}

impl Term {
    pub fn of(metric: Metric) -> Self {
        match metric {
            Metric::InnerProduct | Metric::Cosine => Self::Product,
            Metric::L2 => Self::SquaredGap,
            Metric::L1 | Metric::Hamming | Metric::Jaccard => Self::Gap,
        }
    }

    /// In `f64`, which no `f32` can overflow or underflow.
    #[inline(always)]
    pub fn wide(self, a: f32, b: f32) -> f64 {
        let (a, b) = (f64::from(a), f64::from(b));
        match self {
            Self::Product => a * b,
            Self::SquaredGap => (a - b) * (a - b),
            Self::Gap => (a - b).abs(),
        }
    }

    pub fn wide_sum(self, a: &[f32], b: &[f32]) -> f64 {
        a.iter().zip(b).map(|(a, b)| self.wide(*a, *b)).sum()
    }
}

/// `squares` is the product of the two squared norms.
#[inline(always)]
pub(crate) fn distance(metric: Metric, sum: f64, squares: f64) -> f64 {
    match metric {
        Metric::L2 => sum.sqrt(),
        Metric::InnerProduct => -sum,
        Metric::Cosine if squares == 0.0 => 1.0,
        Metric::Cosine => 1.0 - (sum / squares.sqrt()).clamp(-1.0, 1.0),
        Metric::L1 | Metric::Hamming | Metric::Jaccard => sum,
    }
}
