//! A document as the rows of its passages.

use std::ops::Range;

use pulp::Arch;

use crate::Index;
use crate::dense::{Element, squared_norm};
use crate::simd::{self, vectorised};
use crate::sums::Term;

/// How many times a document's first passage counts in its vector. It usually names the subject.
pub const LEAD_WEIGHT: u8 = 3;

/// Cosines between a query and a document.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Similarity {
    pub best_passage: f32,
    pub whole: f32,
}

impl Index {
    /// `None` if there are no rows, or they are not dense.
    pub fn similarity(&self, query: &[f32], rows: Range<u32>) -> Option<Similarity> {
        let (mut scratch, square) = (Vec::new(), squared_norm(self.arch, query));
        let mut best_passage = f32::MIN;
        for row in rows.clone() {
            let values = self.dense_row(row, &mut scratch)?;
            best_passage = best_passage.max(cosine_with(self.arch, query, square, values));
        }
        let whole = match rows.len() {
            1 => best_passage,
            _ => cosine_with(self.arch, query, square, &self.document_vector(rows)?),
        };
        Some(Similarity { best_passage, whole })
    }

    /// The weighted sum of the rows, which stands for the whole document.
    pub fn document_vector(&self, mut rows: Range<u32>) -> Option<Vec<f32>> {
        let mut scratch = Vec::new();
        let lead = self.dense_row(rows.next()?, &mut scratch)?;
        let mut sum = Vec::from_iter(lead.iter().map(|value| value * f32::from(LEAD_WEIGHT)));
        for row in rows {
            let values = self.dense_row(row, &mut scratch)?;
            vectorised(
                self.arch,
                #[inline(always)]
                || sum.iter_mut().zip(values).for_each(|(total, value)| *total += value),
            );
        }
        Some(sum)
    }

    fn dense_row<'a>(&'a self, row: u32, scratch: &'a mut Vec<f32>) -> Option<&'a [f32]> {
        if row < self.singles.len() {
            return Some(self.singles.row(row));
        }
        (row < self.halves.len()).then(|| Element::widen(self.halves.row(row), scratch))
    }
}

/// Zero if either vector is zero, or their lengths differ.
pub fn cosine(first: &[f32], second: &[f32]) -> f32 {
    let arch = Arch::new();
    cosine_with(arch, first, squared_norm(arch, first), second)
}

fn cosine_with(arch: Arch, query: &[f32], query_square: f64, values: &[f32]) -> f32 {
    if query.len() != values.len() {
        return 0.0;
    }
    let [dot] = simd::sums(arch, Term::Product, query, [values]);
    let cosine = (f64::from(dot) / (query_square * squared_norm(arch, values)).sqrt()) as f32;
    if cosine.is_finite() { cosine.clamp(-1.0, 1.0) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Vector;

    #[test]
    fn a_document_is_its_passages_with_the_first_counted_thrice() {
        let mut index = Index::default();
        for values in [[1.0, 0.0], [0.0, 4.0], [0.0, 0.0]] {
            index.push(Vector::F32(values.into()));
        }
        let similarity = |rows| index.similarity(&[0.0, 2.0], rows);
        assert_eq!(similarity(0..2), Some(Similarity { best_passage: 1.0, whole: 0.8 }));
        assert_eq!(similarity(2..3), Some(Similarity::default()));
        assert_eq!(similarity(1..1), None);
    }
}
