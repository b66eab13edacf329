//! One layer of the network: self-attention, then a feed-forward block.

use pulp::Arch;

use crate::attention::attend;
use crate::floats::Aligned;
use crate::linear::{Linear, Output, Rounded};
use crate::norm::Norm;
use crate::onnx::{LoadError, Weights};
use crate::{MAX_TOKENS, Processor, Shape};

/// The tokens that are multiplied at once. Their inner states stay in the cache.
const BLOCK: usize = 66;

pub struct Layer {
    shape: Shape,
    /// To queries, keys and values.
    project: Linear,
    merge_heads: Linear,
    attention_norm: Norm,
    expand: Linear,
    contract: Linear,
    output_norm: Norm,
}

/// Working memory, which all layers share.
pub struct Scratch {
    projected: Aligned,
    mixed: Aligned,
    inner: Aligned,
    rounded: Rounded,
}

impl Layer {
    pub fn load(
        arch: Arch,
        weights: &Weights,
        name: &str,
        shape: Shape,
    ) -> Result<Self, LoadError> {
        let Shape { width, inner } = shape;
        let linear = |parts: &[&str], shape| {
            let names = Vec::from_iter(parts.iter().map(|part| format!("{name}.{part}")));
            Linear::load(arch, weights, &names, shape)
        };
        let projections = ["attention.self.query", "attention.self.key", "attention.self.value"];
        Ok(Self {
            shape,
            project: linear(&projections, [width, width])?,
            merge_heads: linear(&["attention.output.dense"], [width, width])?,
            attention_norm: Norm::load(weights, &format!("{name}.attention.output"), width)?,
            expand: linear(&["intermediate.dense"], [width, inner])?,
            contract: linear(&["output.dense"], [inner, width])?,
            output_norm: Norm::load(weights, &format!("{name}.output"), width)?,
        })
    }

    /// `states` has a row for each token, of texts with these `lengths`.
    pub fn apply(
        &self,
        processor: Processor,
        lengths: &[usize],
        states: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let (Scratch { projected, mixed, inner, rounded }, width) = (scratch, self.shape.width);
        let (arch, block) = (processor.arch, BLOCK * width);
        for (states, projected) in states.chunks(block).zip(projected.chunks_mut(3 * block)) {
            self.project.apply(processor, states, (Output::Store, projected), rounded);
        }
        let mut start = 0;
        for length in lengths {
            let end = start + length * width;
            attend(arch, width, &projected[3 * start..3 * end], &mut mixed[start..end]);
            start = end;
        }
        for (states, mixed) in states.chunks_mut(block).zip(mixed[..start].chunks(block)) {
            let inner = &mut inner[..states.len() / width * self.shape.inner];
            self.merge_heads.apply(processor, mixed, (Output::Add, states), rounded);
            self.attention_norm.apply(arch, states);
            self.expand.apply(processor, states, (Output::StoreGelu, inner), rounded);
            self.contract.apply(processor, inner, (Output::Add, states), rounded);
            self.output_norm.apply(arch, states);
        }
    }
}

impl Scratch {
    pub fn new(Shape { width, inner }: Shape) -> Self {
        let tokens = MAX_TOKENS + 2;
        Self {
            projected: Aligned::new(tokens * 3 * width),
            mixed: Aligned::new(tokens * width),
            inner: Aligned::new(BLOCK * inner),
            rounded: Rounded::new(BLOCK, inner.max(width)),
        }
    }
}
