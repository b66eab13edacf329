//! A body on its way from the connection, decompressed. Servers compress even when asked not to.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use bytes::Bytes;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use reqwest::header::{CONTENT_ENCODING, HeaderMap, TRANSFER_ENCODING};
use tokio::sync::mpsc;

const MAX_CODINGS: usize = 2;
const QUEUED_CHUNKS: usize = 4;
const DECODED_CHUNK_BYTES: usize = 64 << 10;
const MAX_TRAILING_BYTES: u64 = 4096;

pub struct DecodedBody {
    codings: Option<Vec<Coding>>,
    chunks: Chunks,
}

/// The bytes as they arrive. Reading fails if the sender goes before it has sent `None`.
struct Chunks {
    queue: mpsc::Receiver<Option<Bytes>>,
    /// `None` after the last.
    current: Option<Cursor<Bytes>>,
}

#[derive(Clone, Copy)]
enum Coding {
    Gzip,
    Deflate,
}

impl DecodedBody {
    pub(super) fn channel(headers: &HeaderMap) -> (mpsc::Sender<Option<Bytes>>, Self) {
        let (sender, queue) = mpsc::channel(QUEUED_CHUNKS);
        let chunks = Chunks { queue, current: Some(Cursor::default()) };
        (sender, Self { codings: Coding::all_in(headers), chunks })
    }

    /// Whether a body with these headers is compressed. `None` if that cannot be undone.
    pub fn is_coded(headers: &HeaderMap) -> Option<bool> {
        Coding::all_in(headers).map(|codings| !codings.is_empty())
    }

    /// Gives each piece as soon as it can be decoded.
    pub fn stream(
        headers: &HeaderMap,
        encoded: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> BoxStream<'static, io::Result<Bytes>> {
        let ((chunks, mut body), (decoded, mut queue)) = (Self::channel(headers), mpsc::channel(1));
        let mut feeding = tokio::task::JoinSet::new();
        feeding.spawn(async move {
            let mut encoded = std::pin::pin!(encoded);
            while let Ok(chunk) = encoded.next().await.transpose() {
                let is_last = chunk.is_none();
                if chunks.send(chunk).await.is_err() || is_last {
                    break;
                }
            }
        });
        tokio::task::spawn_blocking(move || {
            let (mut reader, mut buffer) = (body.reader(), vec![0; DECODED_CHUNK_BYTES]);
            loop {
                let piece = match reader.read(&mut buffer) {
                    Ok(0) => break,
                    read => read.map(|count| Bytes::copy_from_slice(&buffer[..count])),
                };
                let has_failed = piece.is_err();
                if decoded.blocking_send(piece).is_err() || has_failed {
                    return;
                }
            }
            drop(reader);
            body.finish();
        });
        let pieces = stream::poll_fn(move |context| {
            let _ends_with_the_stream = &feeding;
            queue.poll_recv(context)
        });
        pieces.boxed()
    }

    /// If not, [`Self::reader`] gives the bytes as they were sent.
    pub fn has_known_coding(&self) -> bool {
        self.codings.is_some()
    }

    /// Reading blocks, and fails if the body breaks off.
    pub fn reader(&mut self) -> Box<dyn Read + '_> {
        let encoded: Box<dyn Read + '_> = Box::new(&mut self.chunks);
        self.codings.iter().flatten().rev().fold(encoded, |body, coding| coding.decoder(body))
    }

    /// Reads past a compressed stream's end, which lets the connection be used again.
    pub fn finish(self) {
        io::copy(&mut self.chunks.take(MAX_TRAILING_BYTES), &mut io::sink()).ok();
    }
}

impl Coding {
    /// In the order in which they were applied. `None` if they cannot be undone.
    fn all_in(headers: &HeaderMap) -> Option<Vec<Self>> {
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

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(chunk) = &mut self.current {
            let count = chunk.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let next = self.queue.blocking_recv().ok_or(ErrorKind::ConnectionAborted)?;
            self.current = next.map(Cursor::new);
        }
        Ok(0)
    }
}
