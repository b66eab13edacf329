//! Points at one byte a dimension.

use super::space::dot;
use crate::kernels::{self, Kernels, LINE, Line};

/// Adding this rounds a small number to a whole one, which is then the sum's last bits.
const ROUNDER: f32 = 12_582_912.0;

#[derive(Clone)]
pub(super) struct Code {
    pub lines: Vec<Line>,
    pub size: Size,
}

#[derive(Clone, Copy)]
pub(super) struct Size {
    /// What one unit of the code stands for.
    pub step: f32,
    pub square: f32,
}

/// Codes end to end.
pub(super) struct Codes {
    lines_each: usize,
    lines: Vec<Line>,
    pub sizes: Vec<Size>,
}

impl Code {
    #[inline(always)]
    pub fn of(point: &[f32]) -> Self {
        // As whole numbers, magnitudes compare alike and the loop vectorises.
        let largest =
            f32::from_bits(point.iter().fold(0, |most, value| value.abs().to_bits().max(most)));
        let step = (largest / 127.0).max(f32::MIN_POSITIVE);
        let mut lines = vec![Line([0; LINE]); point.len() / LINE];
        for (line, values) in lines.iter_mut().zip(point.as_chunks::<LINE>().0) {
            for (unit, value) in line.0.iter_mut().zip(values) {
                *unit = rounded(value * step.recip()) as i8;
            }
        }
        Self { lines, size: Size { step, square: dot(point, point) } }
    }
}

impl Codes {
    pub fn new(width: usize) -> Self {
        Self { lines_each: width / LINE, lines: Vec::new(), sizes: Vec::new() }
    }

    pub fn len(&self) -> u32 {
        self.sizes.len() as u32
    }

    pub fn reserve(&mut self, more: usize) {
        self.lines.reserve(more * self.lines_each);
    }

    pub fn push(&mut self, code: &Code) {
        self.lines.extend(&code.lines);
        self.sizes.push(code.size);
    }

    pub fn set(&mut self, at: u32, code: &Code) {
        self.lines[at as usize * self.lines_each..][..self.lines_each].copy_from_slice(&code.lines);
        self.sizes[at as usize] = code.size;
    }

    #[inline(always)]
    pub fn lines(&self, at: u32) -> &[Line] {
        kernels::row(&self.lines, self.lines_each, at)
    }

    pub fn code(&self, at: u32) -> Code {
        Code { lines: self.lines(at).to_vec(), size: self.sizes[at as usize] }
    }

    #[inline(always)]
    pub fn point(&self, at: u32) -> Vec<f32> {
        let (step, mut point) = (self.sizes[at as usize].step, vec![[0.0; LINE]; self.lines_each]);
        for (values, line) in point.iter_mut().zip(self.lines(at)) {
            values
                .iter_mut()
                .zip(&line.0)
                .for_each(|(value, unit)| *value = f32::from(*unit) * step);
        }
        point.into_flattened()
    }

    /// Dot products, less `weight` times each row's squared length.
    #[inline(always)]
    pub fn scores(&self, kernels: Kernels, query: &Code, chosen: &[u32], weight: f32) -> Vec<f32> {
        let (dots, mut scores) =
            (kernels.dots(&query.lines, &self.lines, chosen), vec![0.0; chosen.len()]);
        for ((score, dot), at) in scores.iter_mut().zip(dots).zip(chosen) {
            let Size { step, square } = self.sizes[*at as usize];
            *score = dot as f32 * (step * query.size.step) - weight * square;
        }
        scores
    }
}

#[inline(always)]
pub(super) fn rounded(value: f32) -> i32 {
    (value + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()).cast_signed()
}
