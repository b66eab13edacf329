//! The approximate search against the exact one, as rows come and go.

use std::collections::BTreeMap;

use fastrand::Rng;
use half::f16;

use crate::{Index, Layout, Metric, SearchOptions, Selection, Strategy, Vector};

const METRICS: [Metric; 3] = [Metric::Cosine, Metric::L2, Metric::InnerProduct];

/// Of unit length, around the centre that `topic` names.
fn point(random: &mut Rng, dimensions: usize, topic: u64) -> Vec<f32> {
    let mut centre = Rng::with_seed(topic);
    let values =
        Vec::from_iter((0..dimensions).map(|_| centre.f32() - 0.5 + 0.6 * (random.f32() - 0.5)));
    let length = values.iter().map(|value| value * value).sum::<f32>().sqrt();
    values.iter().map(|value| value / length).collect()
}

/// The share of the exact answers' distances that were matched. Length and membership must hold.
fn recall(index: &Index, metric: Metric, queries: &[Vector], among: Option<&Selection>) -> f64 {
    let (mut hits, mut all) = (0, 0);
    for query in queries {
        let wanted = SearchOptions { metric, count: 10, among, effort: Some(40) };
        let [found, exact] =
            [wanted, SearchOptions { effort: None, ..wanted }].map(|it| index.search(query, it).0);
        assert_eq!(found.len(), exact.len());
        for near in &found {
            assert!(
                index.live().contains(near.row)
                    && among.is_none_or(|among| among.contains(near.row))
            );
            assert_eq!(index.nearest(query, metric, 1, &[near.row].into()), [*near]);
            hits += usize::from(near.distance <= exact[exact.len() - 1].distance);
        }
        all += exact.len();
    }
    hits as f64 / all as f64
}

#[test]
fn under_churn_every_live_row_is_found_by_its_own_vector_and_no_other_row_ever() {
    for (seed, metric) in (0..).zip(METRICS) {
        let (mut random, mut index, mut live) =
            (Rng::with_seed(seed), Index::approximate_by(metric), BTreeMap::new());
        let mut recalls = BTreeMap::from([1, 2, 50, 5000].map(|every| (every, 0.0)));
        for round in 0..12 {
            // The topics drift, so that old lists empty and new ones crowd.
            for _ in 0..3000 {
                let topic = 10 * round + random.u64(..30);
                let values = point(&mut random, 72, topic);
                let vector = match seed {
                    1 => Vector::F16(values.into_iter().map(f16::from_f32).collect()),
                    _ => Vector::F32(values),
                };
                live.insert(index.push(vector.clone()), vector);
            }
            live.retain(|row, _| {
                let stays = u64::from(*row) + 18_000 > 3000 * round && random.u8(..10) > 0;
                if !stays {
                    index.remove(*row);
                }
                stays
            });
            index.update(|| None);
            let queries = Vec::from_iter(live.values().step_by(live.len() / 20).cloned());
            for (every, mean) in &mut recalls {
                let among = Selection::new(live.keys().copied().step_by(*every).collect());
                *mean += recall(&index, metric, &queries, Some(&among)) / 12.0;
            }
        }
        assert!(recalls.values().all(|mean| *mean >= 0.95), "{metric:?} {recalls:?}");
        for (row, vector) in &live {
            let (found, strategy) = index
                .search(vector, SearchOptions { metric, count: 1, among: None, effort: Some(40) });
            assert_eq!((found[0].row, strategy), (*row, Strategy::Lists), "{metric:?}");
        }
    }
}

#[test]
fn awkward_rows_give_the_right_answers() {
    type Spoil = fn(usize, f32) -> f32;
    let cases: [(&str, usize, usize, Spoil); 8] = [
        ("some zero", 9000, 24, |row, value| if row % 7 == 0 { 0.0 } else { value }),
        ("all zero", 9000, 24, |_, _| 0.0),
        ("many equal", 12_000, 24, |row, value| if row % 4 > 0 { 1.0 } else { value }),
        ("huge and tiny", 9000, 24, |row, value| value * [1.0, 1.0, 1.0, 1e38, 1e-38][row % 5]),
        ("one outlier", 9000, 24, |row, value| if row == 5 { value * 1e11 } else { value }),
        ("far from zero", 9000, 24, |_, value| value + 10.0),
        ("one dimension", 9000, 1, |row, value| value * row as f32),
        ("the most dimensions", 200, 16_000, |_, value| value),
    ];
    for (name, rows, dimensions, spoil) in cases {
        for metric in METRICS {
            let (mut random, mut index) = (Rng::with_seed(1), Index::approximate_by(metric));
            let mut make = |row: usize| {
                Vector::F32(
                    point(&mut random, dimensions, row as u64 % 53)
                        .into_iter()
                        .map(|it| spoil(row, it))
                        .collect(),
                )
            };
            (0..rows).for_each(|row| assert_eq!(index.push(make(row)) as usize, row));
            index.update(|| None);
            let recall = recall(&index, metric, &Vec::from_iter((0..20).map(make)), None);
            assert!(recall >= 0.95, "{name}, {metric:?}: {recall}");
        }
    }
}

#[test]
fn a_saved_layout_is_taken_up_and_no_damage_to_it_spoils_an_answer() {
    let mut random = Rng::with_seed(1);
    let rows = Vec::from_iter((0..9000).map(|row| Vector::F32(point(&mut random, 32, row % 40))));
    let build = |saved: Option<&[u8]>| {
        let mut index = Index::approximate_by(Metric::L2);
        rows.iter().for_each(|row| _ = index.push(row.clone()));
        assert!(index.update(|| Layout::read(saved?)).is_some());
        index
    };
    let saved = build(None).layout().unwrap();
    assert_eq!(build(Some(&saved)).layout().unwrap().len(), saved.len());
    for at in [0, 4, 8, 15, 900, saved.len() - 1] {
        let mut damaged = saved.clone();
        damaged[at] ^= 0x40;
        assert!(recall(&build(Some(&damaged)), Metric::L2, &rows[..20], None) >= 0.95, "{at}");
    }
}

#[test]
fn rows_that_bytes_cannot_tell_apart_are_still_found_by_their_own_vectors() {
    let (mut random, mut index) = (Rng::with_seed(1), Index::approximate_by(Metric::L2));
    let rows = Vec::from_iter((0..12_000).map(|row| {
        let offset = [0.0, 1000.0, -1000.0][row as usize % 3];
        Vector::F32(point(&mut random, 32, row % 40).iter().map(|it| it + offset).collect())
    }));
    rows.iter().for_each(|row| _ = index.push(row.clone()));
    index.update(|| None);
    let wanted = SearchOptions { metric: Metric::L2, count: 1, among: None, effort: Some(40) };
    for (row, vector) in (0..).zip(&rows).step_by(101) {
        assert_eq!(index.search(vector, wanted).0[0].row, row);
    }
}
