//! The tests' oracle: distances by their definitions, in `f64`, which no `f32` can overflow.

use std::collections::BTreeMap;

use crate::{Metric, Vector};

pub(crate) fn distance(metric: Metric, a: &Vector, b: &Vector) -> f32 {
    let mut pairs = BTreeMap::<u32, (f64, f64)>::new();
    entries(a).into_iter().for_each(|(at, value)| pairs.entry(at).or_default().0 = value.into());
    entries(b).into_iter().for_each(|(at, value)| pairs.entry(at).or_default().1 = value.into());
    let sum = |term: fn(f64, f64) -> f64| pairs.values().map(|(a, b)| term(*a, *b)).sum::<f64>();
    let one_minus = |part: f64, whole: f64| {
        if whole == 0.0 { 1.0 } else { 1.0 - (part / whole).clamp(-1.0, 1.0) }
    };
    let distance = match metric {
        Metric::L2 => sum(|a, b| (a - b).powi(2)).sqrt(),
        Metric::InnerProduct => -sum(|a, b| a * b),
        Metric::Cosine => {
            one_minus(sum(|a, b| a * b), (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt())
        }
        Metric::L1 | Metric::Hamming => sum(|a, b| (a - b).abs()),
        Metric::Jaccard => one_minus(sum(f64::min), sum(f64::max)),
    };
    (distance as f32).clamp(f32::MIN, f32::MAX) + 0.0
}

fn entries(vector: &Vector) -> Vec<(u32, f32)> {
    match vector {
        Vector::F32(values) => (0..).zip(values.iter().copied()).collect(),
        Vector::F16(values) => (0..).zip(values.iter().map(|value| value.to_f32())).collect(),
        Vector::Bits { bytes, .. } => {
            let bits = bytes
                .iter()
                .flat_map(|byte| (0..8).rev().map(move |bit| f32::from(byte >> bit & 1)));
            (0..).zip(bits).collect()
        }
        Vector::Sparse { indices, values, .. } => {
            indices.iter().copied().zip(values.iter().copied()).collect()
        }
    }
}
