//! A fetch whose answer may be slow and long, as one that is paid for is, and its form at a broker.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{FetchRequest, FetchResponse};

const MAX_WAIT: Duration = Duration::from_secs(15 * 60);
/// For the body, once the answer has begun.
const TRANSFER_LIMIT: Duration = Duration::from_secs(30 * 60);
const QUEUED_PIECES: usize = 2;

/// Where the scrubbed body goes, in place of the response's `body`.
#[derive(Clone)]
pub struct Download {
    /// For the answer to begin.
    pub(crate) wait: Duration,
    pub(crate) pieces: mpsc::Sender<Vec<u8>>,
}

/// The body of `POST /v1/access/download`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DownloadRequest {
    pub request: FetchRequest,
    pub wait_ms: u64,
}

/// One event of that route's reply: any number of pieces, and then one of the others.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DownloadEvent {
    /// In base64.
    Piece(String),
    Answer(FetchResponse),
    Refusal {
        status: u16,
        error: Value,
    },
}

impl Download {
    pub const MAX_BYTES: usize = 100 << 20;

    /// The receiver must be read while the fetch runs. It ends when the last clone is dropped.
    pub fn channel(wait: Duration) -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (pieces, receiver) = mpsc::channel(QUEUED_PIECES);
        (Self { wait: wait.min(MAX_WAIT), pieces }, receiver)
    }

    pub(crate) fn time_limit(&self) -> Duration {
        self.wait + TRANSFER_LIMIT
    }
}

/// Writing blocks until the receiver has room.
impl Write for Download {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pieces.blocking_send(bytes.to_vec()).map_err(|_| ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl DownloadEvent {
    pub fn piece(bytes: &[u8]) -> Self {
        Self::Piece(BASE64_STANDARD.encode(bytes))
    }
}
