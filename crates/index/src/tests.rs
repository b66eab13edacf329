//! The scan against the oracle, on every instruction set that the machine has.

use fastrand::Rng;

use super::*;
use crate::Metric::{Cosine, Hamming, InnerProduct, Jaccard, L1, L2};

const ROWS: u32 = 11;
const DIMENSIONS: [usize; 14] = [1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 63, 65, 129, 385];
const SCALES: [f32; 9] = [0.0, 1e-43, 1e-30, 1e-21, 1e-15, 1.0, 1e15, 1e19, f32::MAX];

#[test]
fn f32_rows_agree_with_the_oracle_at_any_magnitude() {
    agree(&[L2, InnerProduct, Cosine, L1], |rng, len| Vector::F32(numbers(rng, len, &SCALES)));
}

#[test]
fn f16_rows_agree_with_the_oracle() {
    agree(&[L2, InnerProduct, Cosine, L1], |rng, len| {
        let values = numbers(rng, len, &[0.0, 1e-7, 1.0, 65_504.0]);
        Vector::F16(values.into_iter().map(f16::from_f32).collect())
    });
}

#[test]
fn sparse_rows_agree_with_the_oracle() {
    agree(&[L2, InnerProduct, Cosine, L1], |rng, len| {
        let entries = (0..).zip(numbers(rng, len, &SCALES));
        let (indices, values) = entries.filter(|(_, value)| *value != 0.0 && rng.bool()).unzip();
        Vector::Sparse { dimensions: len as u32, indices, values }
    });
}

#[test]
fn bit_rows_agree_with_the_oracle() {
    agree(&[Hamming, Jaccard], |rng, len| {
        let (mut bytes, density) = (vec![0; len.div_ceil(8)], rng.u8(..4));
        for at in (0..len).filter(|_| rng.u8(..3) < density) {
            bytes[at / 8] |= 0x80 >> (at % 8);
        }
        Vector::Bits { count: len as u32, bytes }
    });
}

#[test]
fn a_vector_is_at_cosine_distance_zero_from_itself() {
    let mut rng = Rng::with_seed(1);
    for arch in instruction_sets() {
        for (len, scale) in [3, 385, 16_000].into_iter().flat_map(|len| SCALES.map(|s| (len, s))) {
            let vector = Vector::F32(numbers(&mut rng, len, &[scale]));
            let mut index = Index { arch, ..Index::default() };
            let rows = RoaringBitmap::from([index.push(vector.clone())]);
            let distance = index.nearest(&vector, Cosine, 1, &rows)[0].distance;
            let expected = if scale == 0.0 { 1.0 } else { 0.0 };
            assert!((distance - expected).abs() <= 1e-6, "{arch:?} {len} {scale}: {distance}");
        }
    }
}

#[test]
fn a_tiny_gap_between_ordinary_vectors_is_kept() {
    let mut index = Index::default();
    let rows = RoaringBitmap::from([index.push(Vector::F32(vec![1.0, 1e-30]))]);
    assert_eq!(index.nearest(&Vector::F32(vec![1.0, 0.0]), L2, 1, &rows)[0].distance, 1e-30);
}

#[test]
fn an_empty_index_finds_nothing() {
    let (query, rows) = (Vector::F32(vec![1.0]), RoaringBitmap::from([0]));
    assert_eq!(Index::default().nearest(&query, L2, usize::MAX, &rows), []);
}

fn agree(metrics: &[Metric], make: impl Fn(&mut Rng, usize) -> Vector) {
    for (seed, len) in (0..).zip(DIMENSIONS.repeat(3)) {
        let rng = &mut Rng::with_seed(seed);
        let vectors: Vec<_> = (0..ROWS).map(|_| make(rng, len)).collect();
        let query = if rng.u8(..4) == 0 { vectors[0].clone() } else { make(rng, len) };
        // Two of these rows do not exist.
        let every: RoaringBitmap = (0..ROWS + 2).collect();
        for arch in instruction_sets() {
            let mut index = Index { arch, ..Index::default() };
            assert!(vectors.iter().map(|vector| index.push(vector.clone())).eq(0..ROWS));
            for &metric in metrics {
                let case = format!("seed {seed}, {metric:?}, {arch:?}");
                let all = index.nearest(&query, metric, usize::MAX, &every);
                assert_eq!(all.len(), vectors.len(), "{case}");
                assert!(all.is_sorted_by_key(|hit| (hit.distance, hit.row)), "{case}");
                for hit in &all {
                    assert_close(metric, &query, &vectors[hit.row as usize], hit.distance, &case);
                }

                let some: RoaringBitmap = every.iter().filter(|_| rng.bool()).collect();
                let count = rng.usize(..6);
                let kept = all.into_iter().filter(|hit| some.contains(hit.row)).take(count);
                let found = index.nearest(&query, metric, count, &some);
                assert_eq!(found, kept.collect::<Vec<_>>(), "{case}");
            }
        }
    }
}

fn assert_close(metric: Metric, a: &Vector, b: &Vector, found: f32, case: &str) {
    let expected = f64::from(scalar::distance(metric, a, b));
    let origin = Vector::F32(Vec::new());
    let norm = |vector| f64::from(scalar::distance(L2, vector, &origin));
    let slack = match metric {
        Hamming | Jaccard => 0.0,
        Cosine => 2e-6,
        // A dot product cancels, so its error follows the norms.
        InnerProduct => 2e-6 * norm(a) * norm(b) + 1e-42,
        L1 | L2 => 2e-6 * expected,
    };
    let close = (f64::from(found) - expected).abs() <= slack;
    assert!(found.is_finite() && close, "{case}: {found:e} is not {expected:e}");
}

fn numbers(rng: &mut Rng, len: usize, scales: &[f32]) -> Vec<f32> {
    let scale = scales[rng.usize(..scales.len())];
    (0..len).map(|_| (rng.f32() * 2.0 - 1.0) * scale).collect()
}

fn instruction_sets() -> Vec<Arch> {
    let mut sets = vec![Arch::Scalar];
    #[cfg(target_arch = "x86_64")]
    sets.extend(pulp::x86::V3::try_new().map(Arch::V3));
    if !matches!(kernel(), "scalar" | "avx2") {
        sets.push(Arch::new());
    }
    sets
}
