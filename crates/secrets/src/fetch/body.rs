//! Undoes a body's compression, which servers apply even when asked not to.

use std::io::Read;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use reqwest::header::{CONTENT_ENCODING, HeaderMap, TRANSFER_ENCODING};
use sovr_keys::Zeroizing;

const MAX_CODINGS: usize = 2;

#[derive(Clone, Default)]
pub(crate) struct Body {
    pub bytes: Zeroizing<Vec<u8>>,
    /// False if more was sent, or was meant to be.
    pub is_whole: bool,
}

impl Body {
    /// What cannot be decoded cannot be scrubbed, so it is left out.
    pub(super) fn decoded(&self, headers: &HeaderMap, limit: usize) -> Self {
        let codings: Vec<_> = [CONTENT_ENCODING, TRANSFER_ENCODING]
            .iter()
            .flat_map(|name| headers.get_all(name))
            .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
            .map(|coding| coding.trim_ascii().to_ascii_lowercase())
            .filter(|coding| !matches!(&coding[..], b"" | b"identity" | b"chunked"))
            .collect();
        if codings.len() > MAX_CODINGS {
            return Self::default();
        }
        codings.iter().rev().fold(self.clone(), |body, coding| body.inflated(coding, limit))
    }

    fn inflated(self, coding: &[u8], limit: usize) -> Self {
        let packed = self.bytes.as_slice();
        let decoder: Box<dyn Read> = match (coding, packed) {
            (_, []) => return self.clone(),
            (b"gzip" | b"x-gzip", _) => Box::new(MultiGzDecoder::new(packed)),
            // It should have zlib's header, which names method 8, but some servers send it bare.
            (b"deflate", [first, ..]) if first & 0xf == 8 => Box::new(ZlibDecoder::new(packed)),
            (b"deflate", _) => Box::new(DeflateDecoder::new(packed)),
            _ => return Self::default(),
        };
        let mut bytes = Zeroizing::new(Vec::new());
        let ended = decoder.take(limit as u64 + 1).read_to_end(&mut bytes).is_ok();
        Self { is_whole: self.is_whole && ended && bytes.len() <= limit, bytes }
    }
}
