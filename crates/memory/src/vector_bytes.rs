//! VectorBytes version 1, the form in which vectors are stored and returned.

use half::f16;
use sovr_index::Vector;

use crate::VectorType;

pub(crate) const MAX_NON_ZEROS: usize = 16_000;

/// A `VB_` code.
pub(crate) type Checked<T> = Result<T, &'static str>;

pub(crate) fn encode(vector: &Vector) -> Vec<u8> {
    let mut bytes = vec![b'A', b'V', 0x11 + type_of(vector) as u8, 0];
    // A 16-bit dimension and its zero padding read the same as one 32-bit number.
    bytes.extend(vector.dimensions().to_le_bytes());
    match vector {
        Vector::F32(values) => bytes.extend(values.iter().flat_map(|value| value.to_le_bytes())),
        Vector::F16(values) => bytes.extend(values.iter().flat_map(|value| value.to_le_bytes())),
        Vector::Bits { bytes: bits, .. } => bytes.extend(bits),
        Vector::Sparse { indices, values, .. } => {
            bytes.extend(
                [indices.len() as u32, 0].iter().chain(indices).flat_map(|word| word.to_le_bytes()),
            );
            bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        }
    }
    bytes
}

/// Reports the first failure, in the order that the format prescribes.
pub(crate) fn decode(bytes: &[u8]) -> Checked<Vector> {
    let (&[a, v, tag, flags, size @ ..], body) =
        bytes.split_first_chunk::<8>().ok_or("VB_TOO_SHORT")?;
    ensure(tag != 0x14 || body.len() >= 8, "VB_TOO_SHORT")?;
    ensure([a, v] == *b"AV", "VB_BAD_MAGIC")?;
    ensure(tag >> 4 == 1, "VB_BAD_VERSION")?;
    let types = [VectorType::Vector, VectorType::Halfvec, VectorType::Bit, VectorType::Sparsevec];
    let kind = *types.get(usize::from(tag & 15).wrapping_sub(1)).ok_or("VB_UNKNOWN_TYPE")?;
    ensure(flags <= 1, "VB_BAD_FLAGS")?;
    let unused = match kind {
        VectorType::Vector | VectorType::Halfvec => &size[2..],
        VectorType::Bit => &[],
        VectorType::Sparsevec => &body[4..8],
    };
    ensure(unused.iter().all(|byte| *byte == 0), "VB_UNUSED_NONZERO")?;
    let dimensions = u32::from_le_bytes(size);
    ensure((1..=kind.max_dimensions()).contains(&dimensions.into()), "VB_DIM_OUT_OF_RANGE")?;

    let count = dimensions as usize;
    let sized = |len: usize| ensure(body.len() == len, "VB_LENGTH_MISMATCH");
    let vector = match kind {
        VectorType::Vector => {
            sized(4 * count).map(|()| Vector::F32(words(body, f32::from_le_bytes)))?
        }
        VectorType::Halfvec => {
            sized(2 * count).map(|()| Vector::F16(words(body, f16::from_le_bytes)))?
        }
        VectorType::Bit => sized(count.div_ceil(8))
            .map(|()| Vector::Bits { count: dimensions, bytes: body.to_vec() })?,
        VectorType::Sparsevec => {
            let non_zeros = words(&body[..4], u32::from_le_bytes)[0] as usize;
            ensure(non_zeros <= count.min(MAX_NON_ZEROS), "VB_NNZ_OUT_OF_RANGE")?;
            sized(8 + 8 * non_zeros)?;
            let (indices, values) = body[8..].split_at(4 * non_zeros);
            Vector::Sparse {
                dimensions,
                indices: words(indices, u32::from_le_bytes),
                values: words(values, f32::from_le_bytes),
            }
        }
    };
    check_values(&vector).map(|()| vector)
}

pub(crate) fn check_values(vector: &Vector) -> Checked<()> {
    let finite =
        |values: &[f32]| ensure(values.iter().all(|value| value.is_finite()), "VB_NON_FINITE");
    match vector {
        Vector::F32(values) => finite(values),
        Vector::F16(values) => {
            ensure(values.iter().all(|value| value.is_finite()), "VB_NON_FINITE")
        }
        Vector::Bits { count, bytes } => {
            let padding = count.next_multiple_of(8) - count;
            let is_padded = bytes.last().is_none_or(|last| last.trailing_zeros() >= padding);
            ensure(is_padded, "VB_BIT_PADDING")
        }
        Vector::Sparse { dimensions, indices, values } => {
            ensure(indices.len() <= MAX_NON_ZEROS, "VB_NNZ_OUT_OF_RANGE")?;
            ensure(indices.len() == values.len(), "VB_LENGTH_MISMATCH")?;
            finite(values)?;
            let is_sorted = indices.is_sorted_by(|a, b| a.cast_signed() < b.cast_signed());
            ensure(is_sorted, "VB_SPARSE_UNSORTED")?;
            ensure(indices.iter().all(|index| index < dimensions), "VB_SPARSE_INDEX_OUT_OF_RANGE")?;
            ensure(!values.contains(&0.0), "VB_SPARSE_ZERO_VALUE")
        }
    }
}

pub(crate) fn type_of(vector: &Vector) -> VectorType {
    match vector {
        Vector::F32(_) => VectorType::Vector,
        Vector::F16(_) => VectorType::Halfvec,
        Vector::Bits { .. } => VectorType::Bit,
        Vector::Sparse { .. } => VectorType::Sparsevec,
    }
}

pub(crate) fn words<const N: usize, T>(bytes: &[u8], read: impl Fn([u8; N]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().copied().map(read).collect()
}

fn ensure(holds: bool, code: &'static str) -> Checked<()> {
    holds.then_some(()).ok_or(code)
}
