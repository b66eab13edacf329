//! Takes in a paid answer's body as it arrives, holding no more than its start in memory.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};
use sovr_core::{Id, Result};
use sovr_home::{blocking, files, hooks};
use sovr_secrets::{Cut, Download, FetchResponse};
use tokio::sync::mpsc::Receiver;

use super::media;
use crate::purchases::goods::{Body, Place};

const HELD_BYTES: usize = 1 << 20;
/// Text that takes no more than this as JSON fits a result, and so needs no file.
const SHORT_BYTES: usize = 8000;

pub(super) struct Spool {
    folder: PathBuf,
    payment: Id,
    start: Vec<u8>,
    /// Opened once `start` is full. It then has the whole body.
    file: Option<File>,
    size: usize,
    digest: Sha256,
    /// The start of a character that the next piece must finish. `None` once the body is no text.
    unfinished: Option<Vec<u8>>,
    cut: Option<Cut>,
}

impl Spool {
    pub async fn fill(folder: PathBuf, payment: Id, mut pieces: Receiver<Vec<u8>>) -> Result<Self> {
        let (start, digest, unfinished) = (Vec::new(), Sha256::new(), Some(Vec::new()));
        let mut spool =
            Self { folder, payment, start, file: None, size: 0, digest, unfinished, cut: None };
        while spool.cut.is_none()
            && let Some(piece) = pieces.recv().await
        {
            spool = blocking(move || Ok(spool.add(&piece))).await?;
        }
        Ok(spool)
    }

    /// Syncs any file, and notes in `head` what is missing. If there is no room for a file, the
    /// start is kept without one. It blocks.
    pub fn finish(mut self, head: &mut FetchResponse) -> Body {
        let label = head.headers.get("content-type").map(String::as_str);
        let is_text = self.unfinished.as_ref().is_some_and(Vec::is_empty);
        let (content_type, extension) = media::kind(&self.start, is_text, label);
        let is_short = is_text
            && self.size <= SHORT_BYTES
            && serde_json::json!(String::from_utf8_lossy(&self.start)).to_string().len()
                <= SHORT_BYTES;
        let mut sha256 = hex::encode(self.digest.finalize_reset());
        // The name has the digest, so that a retry's error page cannot overwrite what was bought.
        let name = format!("{}-{}.{extension}", self.payment, &sha256[..8]);
        let is_filed = !is_short
            && self.cut != Some(Cut::NotStored)
            && self.persist(&name).inspect_err(|error| tracing::warn!("{error}")).is_ok();
        let is_all_there = is_filed || self.size == self.start.len();
        if !is_all_there {
            (self.size, self.cut) = (self.start.len(), Some(Cut::NotStored));
            sha256 = hex::encode(Sha256::digest(&self.start));
        }
        head.incomplete = self.cut.or(head.incomplete);
        head.truncated = head.incomplete.is_some();
        let place = match is_filed {
            true => Place::File(name),
            false => Place::Base64(BASE64_STANDARD.encode(&self.start)),
        };
        let (is_text, folder) = (is_text && is_all_there, self.folder.clone());
        Body { size: self.size, sha256, content_type, is_text, place, folder }
    }

    fn add(mut self, piece: &[u8]) -> Self {
        // A broker keeps to the limit too, but it is another machine.
        let room = Download::MAX_BYTES - self.size;
        self.cut = (piece.len() > room).then_some(Cut::TooLong);
        let piece = &piece[..piece.len().min(room)];
        self.size += piece.len();
        self.digest.update(piece);
        self.unfinished = self.unfinished.take().and_then(|before| {
            let bytes = [&before, piece].concat();
            match str::from_utf8(&bytes) {
                _ if bytes.contains(&0) => None,
                Ok(_) => Some(Vec::new()),
                Err(flaw) => flaw.error_len().is_none().then(|| bytes[flaw.valid_up_to()..].into()),
            }
        });
        let (held, rest) = piece.split_at(piece.len().min(HELD_BYTES - self.start.len()));
        self.start.extend_from_slice(held);
        if !rest.is_empty()
            && let Err(cause) = self.file().and_then(|file| file.write_all(rest))
        {
            tracing::warn!("{}", files::failed("write", &self.draft())(cause));
            self.cut = Some(Cut::NotStored);
        }
        self
    }

    fn persist(&mut self, name: &str) -> Result<()> {
        let draft = self.draft();
        hooks::point("purchase.file")?;
        self.file().and_then(|file| file.sync_all()).map_err(files::failed("write", &draft))?;
        files::rename(&draft, &self.folder.join(name))
    }

    fn file(&mut self) -> io::Result<&mut File> {
        let draft = self.draft();
        match &mut self.file {
            Some(file) => Ok(file),
            unopened => {
                let mut options = OpenOptions::new();
                options.write(true).create(true).truncate(true).mode(0o600);
                let file = unopened.insert(options.open(draft)?);
                file.write_all(&self.start).map(|()| file)
            }
        }
    }

    fn draft(&self) -> PathBuf {
        self.folder.join(format!("{}.part", self.payment))
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        if self.file.is_some() {
            std::fs::remove_file(self.draft()).ok();
        }
    }
}
