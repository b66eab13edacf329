//! Sparse rows, end to end. A merge gains nothing from `f32`, so it sums in `f64`.

use std::cmp::Ordering;
use std::ops::Range;

use roaring::RoaringBitmap;

use crate::Metric;
use crate::best::Best;
use crate::sums::{Term, distance};

/// Ascending indices, and their values.
type Entries<'a> = (&'a [u32], &'a [f32]);

#[derive(Default)]
pub(crate) struct Sparse {
    indices: Vec<u32>,
    values: Vec<f32>,
    rows: Vec<Row>,
}

struct Row {
    span: Range<usize>,
    squared_norm: f64,
}

impl Sparse {
    pub fn push(&mut self, indices: &[u32], values: &[f32]) -> u32 {
        let span = self.indices.len()..self.indices.len() + indices.len();
        self.indices.extend_from_slice(indices);
        self.values.extend_from_slice(values);
        self.rows.push(Row { span, squared_norm: Term::Product.wide_sum(values, values) });
        self.rows.len() as u32 - 1
    }

    pub fn scan(&self, query: Entries, metric: Metric, rows: &RoaringBitmap, best: &mut Best) {
        let (term, query_square) = (Term::of(metric), Term::Product.wide_sum(query.1, query.1));
        for row in rows.range(..self.rows.len() as u32) {
            let Row { span, squared_norm } = &self.rows[row as usize];
            let sum = merge(term, query, (&self.indices[span.clone()], &self.values[span.clone()]));
            best.offer(row, distance(metric, sum, query_square * squared_norm));
        }
    }
}

fn merge(term: Term, (a_indices, a): Entries, (b_indices, b): Entries) -> f64 {
    let (mut sum, mut i, mut j) = (0.0, 0, 0);
    while i < a.len() && j < b.len() {
        let order = a_indices[i].cmp(&b_indices[j]);
        sum += match order {
            Ordering::Less => term.wide(a[i], 0.0),
            Ordering::Equal => term.wide(a[i], b[j]),
            Ordering::Greater => term.wide(0.0, b[j]),
        };
        i += usize::from(order.is_le());
        j += usize::from(order.is_ge());
    }
    sum + a[i..].iter().chain(&b[j..]).map(|alone| term.wide(*alone, 0.0)).sum::<f64>()
}
