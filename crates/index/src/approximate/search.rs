//! Narrowing the rows down: by lists, by sign bits, and by bytes. What is left is compared exactly.

use super::Approximate;
use super::codes::{Code, Size};
use super::list::Levels;
use crate::best::{ordered, unordered};
use crate::kernels::{LANES, prefetch};
use crate::{Metric, Selection, Strategy};

/// By how many standard errors a row's estimate may miss the k-th best, and the row still go on to
/// the next, finer stage.
const BYTE_SLACK: f32 = 2.5;
const BIT_SLACK: f32 = 1.3;
/// The lists that one unit of effort reads.
const LISTS_PER_EFFORT: f32 = 1.5;

/// Estimated scores, and where their rows are listed.
#[derive(Default)]
struct Estimates<'a> {
    scores: Vec<[f32; LANES]>,
    rows: Vec<&'a [u32]>,
}

impl Approximate {
    #[inline(always)]
    pub(super) fn shortlist(
        &self,
        point: &[f32],
        count: usize,
        among: Option<&Selection>,
        effort: usize,
    ) -> (Vec<u32>, Strategy) {
        let (code, weight) = (Code::of(point), self.space.length_weight());
        let matches = among.map_or(self.placed.len() as usize, |among| among.rows.len());
        if self.clusters.in_use.is_empty() || matches <= self.scan_limit().max(4 * count) {
            let is_placed = |row: &u32| self.unplaced.is_empty() || !self.unplaced.contains(*row);
            let rows = match among {
                Some(among) => Vec::from_iter(among.rows.iter().copied().filter(is_placed)),
                None => Vec::from_iter(&self.placed),
            };
            let scores = self.codes.scores(self.kernels, &code, &rows, weight);
            return (self.contenders(&code, rows, &scores, count), Strategy::Bytes);
        }

        let share = (matches as f32 / self.placed.len() as f32).min(1.0);
        let wanted = LISTS_PER_EFFORT
            * (effort.max(count) * self.list_size().min(160)) as f32
            * share.sqrt();
        let estimated = self.probe(point, &code, (wanted as usize).max(4 * count), among);

        // Rescoring the best rows by bytes gives the k-th best score, and the error of the bits.
        let peaks = Vec::from_iter(estimated.scores.iter().map(peak));
        let first_cut = nth_highest(&peaks, 2 * count + 4).max(f32::MIN);
        let (mut rows, guesses) = estimated.between(&peaks, first_cut, f32::INFINITY);
        let mut scores = self.codes.scores(self.kernels, &code, &rows, weight);
        let misses: f64 =
            scores.iter().zip(guesses).map(|(score, guess)| f64::from(score - guess).powi(2)).sum();
        let error = (misses / rows.len().max(1) as f64).sqrt() as f32;
        let slack = BIT_SLACK * (effort as f32).log10().max(1.0) * error;
        let slack =
            rows.first().map_or(0.0, |row| margin(code.size, self.codes.sizes[*row as usize]))
                + slack;
        let (more, _) = estimated.between(
            &peaks,
            (nth_highest(&scores, count) - slack).max(f32::MIN),
            first_cut,
        );
        scores.extend(self.codes.scores(self.kernels, &code, &more, weight));
        rows.extend(more);
        (self.contenders(&code, rows, &scores, count), Strategy::Lists)
    }

    /// Reads lists, nearest first, until `wanted` rows have matched and the next centre is clearly
    /// farther than the first.
    #[inline(always)]
    fn probe(
        &self,
        point: &[f32],
        code: &Code,
        wanted: usize,
        among: Option<&Selection>,
    ) -> Estimates<'_> {
        let (clusters, weight, levels) =
            (&self.clusters, self.space.length_weight(), Levels::of(point));
        let on_centres = clusters.centres.scores(self.kernels, code, &clusters.in_use, weight);
        let mut rank = on_centres.clone();
        // The centre of a widely spread list has a small norm, so its inner product underrates the
        // list. This term restores the order by distance, which is how rows were assigned to lists.
        if self.space.metric == Metric::InnerProduct {
            for (rank, at) in rank.iter_mut().zip(&clusters.in_use) {
                let rows = clusters.lists[*at as usize].square.max(f32::MIN_POSITIVE);
                let spread = (rows - clusters.centres.sizes[*at as usize].square).max(0.0);
                *rank += 0.5 * code.size.square.sqrt() * (spread / rows.sqrt());
            }
        }
        let mut order = Vec::from_iter(
            (0u32..).zip(rank).map(|(at, score)| u64::from(!ordered(score)) << 32 | u64::from(at)),
        );
        let (mut estimated, mut sums, mut seen) = (Estimates::default(), Vec::new(), 0);
        estimated.scores.reserve(wanted / 8);
        estimated.rows.reserve(wanted / 8);
        let (mut rest, mut batch) = (&mut order[..], wanted / self.list_size() + 8);
        let mut tied_from = None;
        while !rest.is_empty() {
            if batch < rest.len() {
                rest.select_nth_unstable(batch);
            }
            let (next, later) = rest.split_at_mut(batch.min(rest.len()));
            next.sort_unstable();
            (rest, batch) = (later, 3 * batch);
            for (place, key) in next.iter().enumerate() {
                if let Some(coming) = next.get(place + 1) {
                    let list = &clusters.lists[clusters.in_use[*coming as u32 as usize] as usize];
                    prefetch(&list.signs);
                    prefetch(&list.terms);
                }
                let (at, rank) = (*key as u32 as usize, unordered(!(*key >> 32) as u32));
                let number = clusters.in_use[at] as usize;
                let tied_from = *tied_from.get_or_insert_with(|| {
                    rank - 2.0 * margin(code.size, clusters.centres.sizes[number])
                });
                if seen >= wanted && rank < tied_from {
                    return estimated;
                }
                let (list, on_centre) = (
                    &clusters.lists[number],
                    on_centres[at] + weight * clusters.centres.sizes[number].square,
                );
                self.kernels.level_sums(&levels.tables, &list.signs, &mut sums);
                for ((terms, sums), rows) in
                    list.terms.iter().zip(&sums).zip(list.rows.chunks(LANES))
                {
                    let mut scores = levels.estimates(terms, sums, on_centre);
                    seen += rows.len();
                    if let Some(among) = among {
                        for (score, row) in scores.iter_mut().zip(rows) {
                            let is_out = !among.contains(*row);
                            *score += [0.0, f32::NEG_INFINITY][usize::from(is_out)];
                            seen -= usize::from(is_out);
                        }
                    }
                    estimated.scores.push(scores);
                    estimated.rows.push(rows);
                }
            }
        }
        estimated
    }

    /// The rows that could be among the best `count`, given what rounding to bytes does to a score.
    #[inline(always)]
    fn contenders(
        &self,
        query: &Code,
        mut rows: Vec<u32>,
        scores: &[f32],
        count: usize,
    ) -> Vec<u32> {
        let margins = Vec::from_iter(
            rows.iter().map(|row| margin(query.size, self.codes.sizes[*row as usize])),
        );
        let least =
            Vec::from_iter(scores.iter().zip(&margins).map(|(score, margin)| score - margin));
        let (bar, mut most) = (nth_highest(&least, count), scores.iter().zip(&margins));
        rows.retain(|_| most.next().is_some_and(|(score, margin)| score + margin >= bar));
        rows
    }
}

impl Estimates<'_> {
    /// The rows whose estimates are from `low` up to but not `high`, and those estimates.
    #[inline(always)]
    fn between(&self, peaks: &[f32], low: f32, high: f32) -> (Vec<u32>, Vec<f32>) {
        let (mut found, mut estimates) = (Vec::with_capacity(256), Vec::with_capacity(256));
        for ((scores, rows), _) in
            self.scores.iter().zip(&self.rows).zip(peaks).filter(|(_, peak)| **peak >= low)
        {
            let mut lanes = (0..LANES).fold(0u32, |bits, at| {
                bits | u32::from((scores[at] >= low) & (scores[at] < high)) << at
            });
            while lanes != 0 {
                let lane = lanes.trailing_zeros() as usize;
                found.push(rows[lane]);
                estimates.push(scores[lane]);
                lanes &= lanes - 1;
            }
        }
        (found, estimates)
    }
}

/// How far rounding to bytes may move the score of `row`.
#[inline(always)]
fn margin(query: Size, row: Size) -> f32 {
    // A rounding error's deviation is 0.29 of a step. The last term is that of `f32` itself.
    BYTE_SLACK * 0.29 * 0.7 * (query.square.sqrt() * row.step + row.square.sqrt() * query.step)
        + 1e-6 * row.square
}

#[inline(always)]
fn peak(scores: &[f32; LANES]) -> f32 {
    unordered(scores.iter().fold(0, |most, score| ordered(*score).max(most)))
}

/// Minus infinity if there are fewer than `n` scores.
#[inline(always)]
fn nth_highest(scores: &[f32], n: usize) -> f32 {
    if n == 0 || n > scores.len() {
        return f32::NEG_INFINITY;
    }
    let mut keys = Vec::from_iter(scores.iter().map(|score| !ordered(*score)));
    unordered(!*keys.select_nth_unstable(n - 1).1)
}
