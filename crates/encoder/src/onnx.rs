//! Finds the weights in an ONNX file, without copying them.

use std::fmt;

use bytes::Bytes;
use prost::Message;

/// ONNX's number for float32.
pub(crate) const FLOAT: i32 = 1;

/// Why a file is not the model.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LoadError {
    NotOnnx,
    Missing(String),
    Misshapen(String),
    NotFinite(String),
}

pub(crate) struct Weights(Graph);

/// Little-endian float32 values, at any alignment.
pub(crate) type Raw = [[u8; 4]];

impl Weights {
    pub fn parse(onnx: Vec<u8>) -> Result<Self, LoadError> {
        let model = Model::decode(Bytes::from(onnx)).ok();
        model.and_then(|model| model.graph).map(Self).ok_or(LoadError::NotOnnx)
    }

    pub fn has_any_under(&self, name: &str) -> bool {
        let prefix = format!("{name}.");
        self.0.tensors.iter().any(|tensor| tensor.name.starts_with(&prefix))
    }

    /// A tensor's first dimension, which must be a multiple of `unit`.
    pub fn length(&self, name: &str, unit: usize) -> Result<usize, LoadError> {
        let length = self.find(name)?.dims.first().and_then(|it| u32::try_from(*it).ok());
        let length = length.map(|it| it as usize).filter(|it| *it > 0 && it.is_multiple_of(unit));
        length.ok_or_else(|| LoadError::Misshapen(name.into()))
    }

    pub fn floats(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, LoadError> {
        Ok(self.raw(name, shape)?.iter().copied().map(f32::from_le_bytes).collect())
    }

    /// The matrix of a linear layer, with a row for each input. The export gives it a number for a
    /// name, so it is found through the node that multiplies by it.
    pub fn matrix(&self, layer: &str, shape: [usize; 2]) -> Result<&Raw, LoadError> {
        let name = format!("/{}/MatMul", layer.replace('.', "/").replace("/layer/", "/layer."));
        let node = self.0.nodes.iter().find(|node| node.name == name);
        self.raw(node.and_then(|node| node.inputs.get(1)).ok_or(LoadError::Missing(name))?, &shape)
    }

    pub fn raw(&self, name: &str, shape: &[usize]) -> Result<&Raw, LoadError> {
        let tensor = self.find(name)?;
        let bytes = shape.iter().try_fold(4_usize, |bytes, length| bytes.checked_mul(*length));
        let has_shape = tensor.dims.iter().copied().eq(shape.iter().map(|it| *it as u64));
        if tensor.data_type != FLOAT || !has_shape || bytes != Some(tensor.data.len()) {
            return Err(LoadError::Misshapen(name.into()));
        }
        let (values, _) = tensor.data.as_chunks();
        // Without an early exit, the loop is vectorised.
        let is_finite =
            values.iter().fold(true, |all, it| all & f32::from_le_bytes(*it).is_finite());
        is_finite.then_some(values).ok_or_else(|| LoadError::NotFinite(name.into()))
    }

    fn find(&self, name: &str) -> Result<&Tensor, LoadError> {
        let tensor = self.0.tensors.iter().find(|tensor| tensor.name == name);
        tensor.ok_or_else(|| LoadError::Missing(name.into()))
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOnnx => write!(out, "The model is not an ONNX file."),
            Self::Missing(name) => write!(out, "The model has no {name}."),
            Self::Misshapen(name) => write!(out, "The model's {name} has the wrong shape or type."),
            Self::NotFinite(name) => write!(out, "The model's {name} is not all finite numbers."),
        }
    }
}

impl std::error::Error for LoadError {}

// The fields of onnx.proto that are read.

#[derive(Clone, Message)]
pub(crate) struct Model {
    #[prost(message, optional, tag = "7")]
    pub graph: Option<Graph>,
}

#[derive(Clone, Message)]
pub(crate) struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub tensors: Vec<Tensor>,
}

#[derive(Clone, Message)]
pub(crate) struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
}

#[derive(Clone, Message)]
pub(crate) struct Tensor {
    #[prost(uint64, repeated, tag = "1")]
    pub dims: Vec<u64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub data: Bytes,
}
