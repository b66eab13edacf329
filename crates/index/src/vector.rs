use half::f16;

/// Its values are finite.
#[derive(Debug, Clone, PartialEq)]
pub enum Vector {
    F32(Vec<f32>),
    F16(Vec<f16>),
    /// Most significant bit first, padded with zeros.
    Bits {
        count: u32,
        bytes: Vec<u8>,
    },
    /// Indices ascend from 0, and no value is zero.
    Sparse {
        dimensions: u32,
        indices: Vec<u32>,
        values: Vec<f32>,
    },
}

/// `Hamming` and `Jaccard` are for bits, and the others for everything else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    L2,
    /// Minus the dot product.
    InnerProduct,
    /// 1 where either vector is zero.
    Cosine,
    L1,
    Hamming,
    /// 1 where no bit is shared.
    Jaccard,
}

impl Vector {
    pub fn dimensions(&self) -> u32 {
        match self {
            Self::F32(values) => values.len() as u32,
            Self::F16(values) => values.len() as u32,
            Self::Bits { count, .. } => *count,
            Self::Sparse { dimensions, .. } => *dimensions,
        }
    }
}
