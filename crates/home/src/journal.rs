//! Append-only files of hash-chained JSON lines: the form of the ledger and the audit log.
//!
//! A line is `{"v":1,"seq":N,"prevHash":"…",<body>,"hash":"…"}`. Its hash is the SHA-256 of the
//! line with the `hash` field left out. Callers hold the commit lock.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sovr_core::{Error, Result};

use crate::files::{self, failed};
use crate::hooks::{self, unsynced};

const VERSION: u64 = 1;
const MAX_LINE_BYTES: u64 = 4 << 20;
const HASH_FIELD: &[u8] = b",\"hash\":\"";
const HASH_DIGITS: usize = 64;
const MARK_BYTES: usize = 160;

pub struct Journal {
    path: PathBuf,
    file: File,
}

/// The place just after a line, with that line's number and hash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: u64,
    pub seq: u64,
    pub hash: String,
}

/// The chaining fields of a line whose hash is right.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    pub seq: u64,
    pub prev_hash: String,
    pub hash: String,
}

/// Why a line does not belong in its chain.
#[derive(Debug, PartialEq, Eq, derive_more::Display)]
pub enum Flaw {
    #[display("does not match its hash")]
    Altered,
    #[display("does not follow the line before it")]
    OutOfPlace,
    #[display("has format version {_0}, which needs a newer sovr")]
    Newer(u64),
}

/// Differs whenever the file has been written to or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub len: u64,
    inode: u64,
    changed: (i64, i64),
}

impl Journal {
    pub fn open(path: &Path) -> Result<Option<Self>> {
        match OpenOptions::new().read(true).write(true).open(path) {
            Ok(file) => Ok(Some(Self { path: path.to_owned(), file })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failed("open", path)(error)),
        }
    }

    pub fn open_or_create(path: &Path) -> Result<Self> {
        if let Some(journal) = Self::open(path)? {
            return Ok(journal);
        }
        let file = files::open_private(path)?;
        files::sync_parent(path)?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// The SHA-256 of a stretch of the file, as far as it exists.
    pub fn digest(&self, from: u64, to: u64) -> Result<[u8; 32]> {
        let mut hasher = Sha256::new();
        let mut block = vec![0; 64 << 10];
        let mut offset = from;
        while offset < to {
            let wanted = block.len().min((to - offset) as usize);
            let read = self.file.read_at(&mut block[..wanted], offset);
            let read = read.map_err(failed("read", &self.path))?;
            if read == 0 {
                break;
            }
            hasher.update(&block[..read]);
            offset += read as u64;
        }
        Ok(hasher.finalize().into())
    }

    pub fn stamp(&self) -> Result<Stamp> {
        let meta = self.file.metadata().map_err(failed("read", &self.path))?;
        Ok(Stamp { len: meta.len(), inode: meta.ino(), changed: (meta.ctime(), meta.ctime_nsec()) })
    }

    /// The lines from `offset` on, each with its newline. A torn last line has none.
    pub fn lines(&self, offset: u64) -> Result<impl Iterator<Item = Result<Vec<u8>>>> {
        let mut reader = BufReader::with_capacity(64 << 10, &self.file);
        reader.seek(SeekFrom::Start(offset)).map_err(failed("read", &self.path))?;
        Ok(std::iter::from_fn(move || {
            let mut line = Vec::new();
            match reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
                Ok(0) => None,
                Ok(read) if read as u64 == MAX_LINE_BYTES => Some(Err(Error::corrupt(
                    format!("{} is damaged: it has a line of 4 MiB.", self.path.display()),
                    "Restore it from a copy.",
                ))),
                read => Some(read.map(|_| line).map_err(failed("read", &self.path))),
            }
        }))
    }

    /// The line that ends at `end`, or as much of it as fits in `at_most` bytes.
    pub fn line_before(&self, end: u64, at_most: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; end.min(at_most) as usize];
        let start = end - bytes.len() as u64;
        self.file.read_exact_at(&mut bytes, start).map_err(failed("read", &self.path))?;
        let before_last_byte = &bytes[..bytes.len().saturating_sub(1)];
        let line_start = before_last_byte.iter().rposition(|b| *b == b'\n').map_or(0, |at| at + 1);
        Ok(bytes.split_off(line_start))
    }

    /// Whether the line that ends at `position` is still the one that did.
    pub fn holds(&self, position: &Position) -> Result<bool> {
        if position.offset > self.stamp()?.len {
            return Ok(false);
        }
        let ending = format!("{}\"}}\n", position.hash);
        Ok(self.line_before(position.offset, ending.len() as u64)? == ending.as_bytes())
    }

    /// Writes the next line durably, and returns it. A failure leaves no part of it behind.
    pub fn append<T: Serialize>(&self, after: &Position, body: &T) -> Result<(Vec<u8>, Position)> {
        let (line, position) = after.next_line(body)?;
        self.write_at(after.offset, &line)?;
        Ok((line, position))
    }

    /// Like [`Journal::append`], without waiting for the disk. The next durable line covers it.
    pub fn append_unsynced<T: Serialize>(&self, after: &Position, body: &T) -> Result<Position> {
        let (line, position) = after.next_line(body)?;
        self.put(after.offset, &line).map_err(failed("write", &self.path))?;
        Ok(position)
    }

    /// Ends a last line that lacks only its newline.
    pub fn terminate(&self) -> Result<()> {
        self.write_at(self.stamp()?.len, b"\n")
    }

    pub fn sync(&self) -> Result<()> {
        self.sync_data().map_err(failed("sync", &self.path))
    }

    pub fn cut(&self, len: u64) -> Result<()> {
        let cut = self.file.set_len(len).and_then(|()| self.sync_data());
        cut.map_err(failed("write", &self.path))
    }

    /// Notes beside the journal that it has durably reached `position`, so that a later loss of
    /// its end can be told from a crash in mid-write. A stale or lost mark only detects less.
    pub fn set_mark(&self, position: &Position) -> Result<()> {
        let path = mark_path(&self.path);
        let Position { offset, seq, hash } = position;
        let mark = serde_json::json!({"v": VERSION, "offset": offset, "seq": seq, "hash": hash});
        let padded = format!("{:<MARK_BYTES$}\n", mark.to_string());
        let written = files::open_private(&path)?.write_all_at(padded.as_bytes(), 0);
        written.map_err(failed("write", &path))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let written = self.put(offset, bytes).and_then(|()| self.sync_data());
        if written.is_err() {
            // If this fails too, the next writer finds a torn line and cuts it.
            let _ = self.cut(offset);
        }
        written.map_err(failed("write", &self.path))
    }

    fn put(&self, offset: u64, bytes: &[u8]) -> std::io::Result<()> {
        unsynced::begin(&self.path);
        let first = |len| self.file.write_all_at(&bytes[..len], offset);
        hooks::write(|| drop(first(bytes.len() / 2)), || first(bytes.len()))?
    }

    fn sync_data(&self) -> std::io::Result<()> {
        unsynced::end(&self.path);
        self.file.sync_data()
    }
}

/// How far the journal at `path` is known to have reached.
pub fn mark(path: &Path) -> Option<Position> {
    files::read_json(&mark_path(path), "").ok().flatten()
}

pub fn mark_path(journal: &Path) -> PathBuf {
    journal.with_extension("mark")
}

impl Position {
    pub fn start() -> Self {
        Self { offset: 0, seq: 0, hash: "0".repeat(HASH_DIGITS) }
    }

    /// Checks that `line` comes next, and gives the position after it.
    pub fn follow(&self, line: &[u8]) -> Result<Self, Flaw> {
        let link = Link::of(line)?;
        if link.seq.checked_sub(1) != Some(self.seq) || link.prev_hash != self.hash {
            return Err(Flaw::OutOfPlace);
        }
        Ok(Self { offset: self.offset + line.len() as u64, seq: link.seq, hash: link.hash })
    }

    /// Whether `bytes` could be what a crash left of the next line.
    pub fn could_be_torn_next(&self, bytes: &[u8]) -> bool {
        let opening = format!("{{\"v\":{VERSION},\"seq\":{},", self.seq.saturating_add(1));
        // Some file systems fill what they lost with zeros.
        bytes.iter().zip(opening.bytes()).all(|(byte, expected)| *byte == expected || *byte == 0)
    }

    pub fn next_line<T: Serialize>(&self, body: &T) -> Result<(Vec<u8>, Self)> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Unhashed<'a, T> {
            v: u64,
            seq: u64,
            prev_hash: &'a str,
            #[serde(flatten)]
            body: &'a T,
        }
        let seq = self.seq.saturating_add(1);
        let unhashed = Unhashed { v: VERSION, seq, prev_hash: &self.hash, body };
        let mut line = serde_json::to_vec(&unhashed).map_err(Error::internal)?;
        let hash = hex::encode(Sha256::digest(&line));
        line.pop();
        line.extend([HASH_FIELD, hash.as_bytes(), b"\"}\n"].concat());
        if line.len() as u64 >= MAX_LINE_BYTES {
            return Err(Error::internal("a journal line would pass 4 MiB"));
        }
        let offset = self.offset + line.len() as u64;
        Ok((line, Self { offset, seq, hash }))
    }
}

impl Link {
    pub fn of(line: &[u8]) -> Result<Self, Flaw> {
        #[derive(Deserialize)]
        struct Version {
            v: u64,
        }
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let Version { v } = serde_json::from_slice(line).map_err(|_| Flaw::Altered)?;
        if v > VERSION {
            return Err(Flaw::Newer(v));
        }
        let link: Self = serde_json::from_slice(line).map_err(|_| Flaw::Altered)?;
        let ending = [HASH_FIELD, link.hash.as_bytes(), b"\"}"].concat();
        let hashed = line.strip_suffix(ending.as_slice()).ok_or(Flaw::Altered)?;
        let actual = hex::encode(Sha256::new().chain_update(hashed).chain_update("}").finalize());
        if actual == link.hash { Ok(link) } else { Err(Flaw::Altered) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_changed_byte_or_missing_line_is_a_flaw() {
        let start = Position::start();
        let (first, middle) = start.next_line(&json!({"amount": "100"})).unwrap();
        let (second, end) = middle.next_line(&json!({"amount": "200"})).unwrap();
        assert_eq!(start.follow(&first).unwrap().follow(&second), Ok(end));
        assert_eq!(start.follow(&second), Err(Flaw::OutOfPlace));
        for at in 0..first.len() {
            let mut changed = first.clone();
            changed[at] ^= 1;
            assert!(start.follow(&changed).is_err(), "byte {at}");
        }
    }
}
