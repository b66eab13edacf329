//! A client's request on its way, and how much of its body is read before it goes on.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use hyper::Request;
use hyper::body::Body as _;
use hyper::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::http::Extensions;
use sovr_core::Result;
use sovr_net::upstream::Body;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::credential::Head;
use crate::invalid;

/// A body of a stated length up to this is read before the request is judged.
const SMALL_BYTES: usize = 1 << 20;
/// Of a body that must be read whole, to be signed or approved.
const MAX_READ_BYTES: usize = 64 << 20;

/// Bounds the memory of all the larger bodies that are held whole.
static LARGE_BODIES: Semaphore = Semaphore::const_new(4);

pub(super) struct Pending {
    pub head: Head,
    /// They hold the spelling of the headers, and the way to an upgrade.
    pub extensions: Extensions,
    unread: Body,
    whole: Option<Bytes>,
    room: Option<SemaphorePermit<'static>>,
}

impl Pending {
    pub fn new(head: Head, extensions: Extensions, unread: Body) -> Self {
        Self { head, extensions, unread, whole: None, room: None }
    }

    /// `None` until it has been read.
    pub fn body(&self) -> Option<&Bytes> {
        self.whole.as_ref()
    }

    pub fn is_small(&self) -> bool {
        self.unread.size_hint().exact().is_some_and(|len| len <= SMALL_BYTES as u64)
    }

    pub async fn read(&mut self) -> Result<()> {
        let (mut pieces, mut bytes) =
            (std::mem::take(&mut self.unread).into_data_stream(), Vec::new());
        while let Some(piece) =
            pieces.try_next().await.map_err(|_| invalid("The body broke off.", "Send it again."))?
        {
            bytes.extend_from_slice(&piece);
            if bytes.len() > MAX_READ_BYTES {
                let message = "The body is over the limit of 64 MiB for one that is approved, checked or signed whole.";
                return Err(invalid(message, "Send less at a time."));
            }
            if bytes.len() > SMALL_BYTES && self.room.is_none() {
                self.room = LARGE_BODIES.acquire().await.ok();
            }
        }
        self.whole = Some(bytes.into());
        Ok(())
    }

    /// A client that is still sending would see a broken connection, and not why it was refused.
    pub async fn discard(self) {
        let (mut pieces, mut count) = (self.unread.into_data_stream(), 0);
        while let Some(Ok(piece)) = pieces.next().await.filter(|_| count < MAX_READ_BYTES) {
            count += piece.len();
        }
    }

    /// A body that streams can be sent only once.
    pub fn build(&mut self, Head { method, mut headers, .. }: Head) -> Request<Body> {
        if let Some(bytes) =
            self.whole.as_ref().filter(|_| headers.remove(TRANSFER_ENCODING).is_some())
        {
            headers.insert(CONTENT_LENGTH, bytes.len().into());
        }
        let mut request = Request::new(
            self.whole.clone().map_or_else(|| std::mem::take(&mut self.unread), Body::from),
        );
        (*request.method_mut(), *request.headers_mut()) = (method, headers);
        *request.extensions_mut() = self.extensions.clone();
        request
    }
}
