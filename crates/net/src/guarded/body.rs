//! A body on its way from the connection, decompressed. Servers compress even when asked not to.

use std::future::ready;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use bytes::Bytes;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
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
    /// If not, reading from an empty queue fails with `WouldBlock`.
    waits: bool,
}

#[derive(Clone, Copy)]
enum Coding {
    Gzip,
    Deflate,
}

impl DecodedBody {
    pub(super) fn channel(headers: &HeaderMap) -> (mpsc::Sender<Option<Bytes>>, Self) {
        let (sender, queue) = mpsc::channel(QUEUED_CHUNKS);
        let chunks = Chunks { queue, current: Some(Cursor::default()), waits: true };
        (sender, Self { codings: Coding::all_in(headers), chunks })
    }

    /// Whether a body with these headers is compressed. `None` if that cannot be undone.
    pub fn is_coded(headers: &HeaderMap) -> Option<bool> {
        Coding::all_in(headers).map(|codings| !codings.is_empty())
    }

    /// Gives each piece as soon as it can be decoded. It takes no thread.
    pub fn stream(
        headers: &HeaderMap,
        encoded: BoxStream<'static, io::Result<Bytes>>,
    ) -> BoxStream<'static, io::Result<Bytes>> {
        let (sender, Self { codings, mut chunks }) = Self::channel(headers);
        chunks.waits = false;
        let pieces = async move {
            let mut encoded = encoded.try_filter(|chunk| ready(!chunk.is_empty()));
            // A decoder looks at the first byte when it is made.
            let _ = sender.try_send(encoded.try_next().await?);
            let reader = Coding::decoders(&codings, chunks);
            io::Result::Ok(stream::try_unfold(
                (reader, encoded, sender),
                |(mut reader, mut encoded, sender)| async {
                    let mut piece = vec![0; DECODED_CHUNK_BYTES];
                    loop {
                        match reader.read(&mut piece) {
                            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                                _ = sender.try_send(encoded.try_next().await?)
                            }
                            Ok(0) => return Ok(None),
                            read => break piece.truncate(read?),
                        }
                    }
                    // A small body can decode to gigabytes, and other connections must have their turn.
                    tokio::task::coop::consume_budget().await;
                    Ok(Some((piece.into(), (reader, encoded, sender))))
                },
            ))
        };
        stream::once(pieces).try_flatten().boxed()
    }

    /// If not, [`Self::reader`] gives the bytes as they were sent.
    pub fn has_known_coding(&self) -> bool {
        self.codings.is_some()
    }

    /// Reading blocks, and fails if the body breaks off.
    pub fn reader(&mut self) -> Box<dyn Read + '_> {
        Coding::decoders(&self.codings, &mut self.chunks)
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

    fn decoders<'a>(
        codings: &Option<Vec<Self>>,
        encoded: impl Read + Send + 'a,
    ) -> Box<dyn Read + Send + 'a> {
        codings.iter().flatten().rev().fold(Box::new(encoded), |body, coding| coding.decoder(body))
    }

    fn decoder<'a>(self, packed: Box<dyn Read + Send + 'a>) -> Box<dyn Read + Send + 'a> {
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
            let next = match self.waits {
                true => self.queue.blocking_recv().ok_or(ErrorKind::ConnectionAborted)?,
                false => self.queue.try_recv().map_err(|_| ErrorKind::WouldBlock)?,
            };
            self.current = next.map(Cursor::new);
        }
        Ok(0)
    }
}
