//! Which rows are in which list: k-means at first, then splits and merges as rows come and go.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;
use roaring::RoaringBitmap;

use super::Approximate;
use super::codes::{Code, Codes};
use super::list::List;
use crate::kernels::Kernels;
use crate::simd::vectorised;

const SAMPLES_PER_LIST: usize = 40;
const ROUNDS: usize = 8;
/// A list is split above this many times the target size.
const SPLIT_FACTOR: usize = 4;
/// A list is dissolved below the target size divided by this.
const MERGE_FACTOR: usize = 10;

pub(super) struct Clusters {
    pub centres: Codes,
    pub lists: Vec<List>,
    /// The lists that have rows. The others' numbers are `spare`.
    pub in_use: Vec<u32>,
    spare: Vec<u32>,
    /// By row. Only those of rows in a list mean anything.
    pub list_of: Vec<u32>,
}

impl Clusters {
    pub fn around(centres: Codes) -> Self {
        let lists = (0..centres.len()).map(|_| List::default()).collect();
        Self {
            in_use: (0..centres.len()).collect(),
            centres,
            lists,
            spare: Vec::new(),
            list_of: Vec::new(),
        }
    }
}

impl Approximate {
    /// About 100 for 100,000 rows, which balances reading the centres against reading the lists.
    pub(super) fn list_size(&self) -> usize {
        (self.placed.len().isqrt() as usize / 3).max(32)
    }

    pub(super) fn train(&mut self) {
        let mut rows = Vec::from_iter(&self.placed);
        fastrand::Rng::with_seed(1).shuffle(&mut rows);
        let count = rows.len() / self.list_size();
        rows.truncate(SAMPLES_PER_LIST * count);
        self.clusters = Clusters::around(self.k_means(&rows, count));
    }

    /// Puts each row in the list that is `known` for it, or else in the nearest.
    pub(super) fn assign(
        &mut self,
        rows: &[u32],
        known: impl Fn(&Self, u32) -> Option<u32> + Sync,
    ) {
        let Clusters { centres, in_use, .. } = &self.clusters;
        let find = |row| {
            vectorised(
                self.arch,
                #[inline(always)]
                || nearest(self.kernels, centres, in_use, &self.codes.code(row)),
            )
        };
        let targets: Vec<u32> = rows
            .par_iter()
            .with_min_len(64)
            .map(|row| known(self, *row).unwrap_or_else(|| find(*row)))
            .collect();
        let mut arrivals = HashMap::<u32, Vec<u32>>::new();
        self.clusters.list_of.resize(self.codes.len() as usize, 0);
        for (row, list) in rows.iter().zip(targets) {
            self.clusters.list_of[*row as usize] = list;
            arrivals.entry(list).or_default().push(*row);
        }
        let (Clusters { centres, lists, .. }, codes) = (&mut self.clusters, &self.codes);
        let (arch, weight) = (self.arch, self.space.length_weight());
        let growing =
            (0..).zip(lists).filter_map(|(at, list)| Some((at, list, arrivals.remove(&at)?)));
        Vec::from_iter(growing).into_par_iter().with_min_len(8).for_each(|(at, list, rows)| {
            vectorised(
                arch,
                #[inline(always)]
                || {
                    let centre = centres.point(at);
                    for row in &rows {
                        list.push(
                            *row,
                            &codes.point(*row),
                            &centre,
                            weight * codes.sizes[*row as usize].square,
                        );
                    }
                },
            );
        });
    }

    /// Splits long lists and dissolves short ones. Each step touches only one list's rows.
    pub(super) fn rebalance(&mut self) {
        let size = self.list_size();
        let mut moved = RoaringBitmap::new();
        while let Some(at) = self.find_list(|len| len > SPLIT_FACTOR * size) {
            moved.extend(&self.clusters.lists[at as usize].rows);
            self.split(at);
        }
        self.reassign(&Vec::from_iter(moved));
        while let Some(at) = self
            .find_list(|len| len < size / MERGE_FACTOR)
            .filter(|_| self.clusters.in_use.len() > 1)
        {
            let rows = std::mem::take(&mut self.clusters.lists[at as usize]).rows;
            self.clusters.in_use.retain(|list| *list != at);
            self.clusters.spare.push(at);
            self.assign(&rows, |_, _| None);
        }
    }

    /// A split moves the centre, which can leave a row far from it, where no search would look.
    fn reassign(&mut self, rows: &[u32]) {
        let Clusters { centres, in_use, list_of, .. } = &self.clusters;
        let better = |row: &u32| {
            let (code, home) = (self.codes.code(*row), list_of[*row as usize]);
            let best = nearest(self.kernels, centres, in_use, &code);
            // On a tie the row stays, or equal rows would all return to one list.
            (nearest(self.kernels, centres, &[home, best], &code) != home).then_some((*row, best))
        };
        let moves: BTreeMap<u32, u32> =
            rows.par_iter().with_min_len(256).filter_map(better).collect();
        for row in moves.keys() {
            self.clusters.lists[self.clusters.list_of[*row as usize] as usize].remove(*row);
        }
        if !moves.is_empty() {
            self.assign(&Vec::from_iter(moves.keys().copied()), |_, row| moves.get(&row).copied());
        }
    }

    fn find_list(&self, by_length: impl Fn(usize) -> bool) -> Option<u32> {
        let Clusters { in_use, lists, .. } = &self.clusters;
        in_use.iter().copied().find(|at| by_length(lists[*at as usize].rows.len()))
    }

    fn split(&mut self, at: u32) {
        let mut rows = std::mem::take(&mut self.clusters.lists[at as usize]).rows;
        fastrand::Rng::with_seed(1).shuffle(&mut rows);
        let halves = self.k_means(&rows[..rows.len().min(1024)], 2);
        let mut is_second = Vec::from_iter(
            rows.iter()
                .map(|row| nearest(self.kernels, &halves, &[0, 1], &self.codes.code(*row)) == 1),
        );
        // Equal rows cannot be told apart, so they go to the two halves in turn.
        let second = is_second.iter().filter(|it| **it).count();
        if second.min(rows.len() - second) <= rows.len() / 16 {
            is_second.iter_mut().enumerate().for_each(|(place, it)| *it = place % 2 == 1);
        }
        let Clusters { centres, lists, in_use, spare, .. } = &mut self.clusters;
        let other = spare.pop().unwrap_or_else(|| {
            centres.push(&halves.code(1));
            lists.push(List::default());
            centres.len() - 1
        });
        in_use.push(other);
        for (list, side) in [(at, false), (other, true)] {
            let half = Vec::from_iter(
                rows.iter().zip(&is_second).filter(|(_, it)| **it == side).map(|(row, _)| *row),
            );
            let centre = self.mean_of(&half);
            self.clusters.centres.set(list, &centre);
            self.assign(&half, |_, _| Some(list));
        }
    }

    /// `sample` is in random order.
    fn k_means(&self, sample: &[u32], count: usize) -> Codes {
        let (mut centres, all) = (Codes::new(self.space.width()), Vec::from_iter(0..count as u32));
        sample[..count].iter().for_each(|row| centres.push(&self.codes.code(*row)));
        for _ in 0..ROUNDS {
            let find = |row: &u32| {
                vectorised(
                    self.arch,
                    #[inline(always)]
                    || nearest(self.kernels, &centres, &all, &self.codes.code(*row)),
                )
            };
            let targets: Vec<u32> = sample.par_iter().with_min_len(512).map(find).collect();
            let mut members = vec![Vec::new(); count];
            sample.iter().zip(targets).for_each(|(row, home)| members[home as usize].push(*row));
            for (at, rows) in (0..).zip(&members).filter(|(_, rows)| !rows.is_empty()) {
                centres.set(at, &self.mean_of(rows));
            }
        }
        centres
    }

    fn mean_of(&self, rows: &[u32]) -> Code {
        let (mut mean, share) = (vec![0.0; self.space.width()], (rows.len() as f32).recip());
        for row in rows {
            mean.iter_mut()
                .zip(self.codes.point(*row))
                .for_each(|(mean, value)| *mean += share * value);
        }
        Code::of(&mean)
    }
}

#[inline(always)]
fn nearest(kernels: Kernels, centres: &Codes, among: &[u32], code: &Code) -> u32 {
    let mut best = (f32::NEG_INFINITY, among[0]);
    for (score, at) in centres.scores(kernels, code, among, 0.5).into_iter().zip(among) {
        if score > best.0 {
            best = (score, *at);
        }
    }
    best.1
}
