//! A body on its way from the connection: decompressed, which servers make necessary even when asked
//! not to, and scrubbed.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Write};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use reqwest::header::{CONTENT_ENCODING, HeaderMap, TRANSFER_ENCODING};
use tokio::sync::mpsc;

use crate::scrub::Copied;
use crate::{Cut, Scrubber};

const MAX_CODINGS: usize = 2;
const QUEUED_CHUNKS: usize = 4;
/// Reading past a compressed stream's end lets the connection be used again.
const MAX_TRAILING_BYTES: u64 = 4096;

/// The bytes as they arrive. Reading blocks, and fails if the sender goes before it has sent `None`.
pub(super) struct Wire {
    chunks: mpsc::Receiver<Option<Vec<u8>>>,
    /// `None` after the last.
    chunk: Option<Cursor<Vec<u8>>>,
}

/// Writing blocks until the receiver has room.
pub(super) struct Pieces(pub mpsc::Sender<Vec<u8>>);

#[derive(Clone, Copy)]
pub(super) enum Coding {
    Gzip,
    Deflate,
}

impl Wire {
    pub fn channel() -> (mpsc::Sender<Option<Vec<u8>>>, Self) {
        let (sender, chunks) = mpsc::channel(QUEUED_CHUNKS);
        (sender, Self { chunks, chunk: Some(Cursor::default()) })
    }

    /// What cannot be decoded cannot be scrubbed, so it passes only if no secret was sent.
    pub fn copy(
        mut self,
        codings: Option<&[Coding]>,
        scrubber: &Scrubber,
        to: impl Write,
        limit: usize,
    ) -> Copied {
        if codings.is_none() && !scrubber.is_empty() {
            let is_empty = matches!(self.read(&mut [0]), Ok(0));
            return Copied { cut: (!is_empty).then_some(Cut::UnknownCoding), ..Copied::default() };
        }
        let mut body: Box<dyn Read + '_> = Box::new(&mut self);
        for coding in codings.unwrap_or_default().iter().rev() {
            body = coding.decoder(body);
        }
        let copied = scrubber.copy(body, to, limit);
        if copied.cut.is_none() {
            io::copy(&mut self.take(MAX_TRAILING_BYTES), &mut io::sink()).ok();
        }
        copied
    }
}

impl Coding {
    /// In the order in which they were applied. `None` if they cannot be undone.
    pub fn all_in(headers: &HeaderMap) -> Option<Vec<Self>> {
        let codings: Vec<_> = [CONTENT_ENCODING, TRANSFER_ENCODING]
            .iter()
            .flat_map(|name| headers.get_all(name))
            .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
            .filter_map(|coding| match &coding.trim_ascii().to_ascii_lowercase()[..] {
                b"" | b"identity" | b"chunked" => None,
                b"gzip" | b"x-gzip" => Some(Some(Self::Gzip)),
                b"deflate" => Some(Some(Self::Deflate)),
                _ => Some(None),
            })
            .collect::<Option<_>>()?;
        (codings.len() <= MAX_CODINGS).then_some(codings)
    }

    fn decoder<'a>(self, packed: Box<dyn Read + 'a>) -> Box<dyn Read + 'a> {
        let mut packed = BufReader::new(packed);
        match (self, packed.fill_buf().map(|start| start.first().copied())) {
            (_, Ok(None)) => Box::new(packed),
            (Self::Gzip, _) => Box::new(MultiGzDecoder::new(packed)),
            // It should have zlib's header, which names method 8, but some servers send it bare.
            (Self::Deflate, Ok(Some(first))) if first & 0xf == 8 => {
                Box::new(ZlibDecoder::new(packed))
            }
            (Self::Deflate, _) => Box::new(DeflateDecoder::new(packed)),
        }
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(chunk) = &mut self.chunk {
            let count = chunk.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let next = self.chunks.blocking_recv().ok_or(ErrorKind::ConnectionAborted)?;
            self.chunk = next.map(Cursor::new);
        }
        Ok(0)
    }
}

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(bytes.to_vec()).map_err(|_| ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
