use std::path::PathBuf;
use std::sync::Mutex;

use sha2::{Digest, Sha256};
use sovr_core::{Error, Result, lock};
use sovr_home::journal::{self, Flaw, Journal, Link, Position, Stamp};
use sovr_home::{ScopeDir, hooks};

use super::{AUDIT_FILE, AuditSink, Event, MAX_ENTRY_BYTES};

/// Starts the `prevHash` of the first entry after damage, so that the break stays on record.
const CHAIN_BROKEN: &str = "CHAIN-BROKEN:";
/// Enough for nearly every entry, so that an append reads one small block.
const USUAL_ENTRY_BYTES: u64 = 2 << 10;

/// The hash-chained `audit.jsonl` in an identity's folder.
pub struct JsonlAuditSink {
    path: PathBuf,
    /// Where the last append ended. It saves reading the file back while nothing else has changed it.
    last: Mutex<Option<(Stamp, Position)>>,
}

impl JsonlAuditSink {
    pub fn new(dir: &ScopeDir) -> Self {
        Self { path: dir.file(AUDIT_FILE), last: Mutex::default() }
    }

    /// Finds where the next entry goes, from the end of the file alone.
    fn head(&self, log: &Journal, ts: i64) -> Result<Position> {
        let mark = journal::mark(&self.path);
        let len = log.stamp()?.len;
        let mut last = last_line(log, len)?;
        let intact = mark.as_ref().map_or(Ok(true), |mark| log.holds(mark))?;

        if !last.is_empty() && !last.ends_with(b"\n") {
            let whole = len - last.len() as u64;
            let before = position_at(whole, &last_line(log, whole)?);
            if let Some(head) = before.ok().filter(|head| intact && head.could_be_torn_next(&last))
            {
                // A crash left half a line. Its action never ran, because actions wait for the
                // sync.
                log.cut(whole)?;
                return write(
                    log,
                    &head,
                    ts,
                    &Event::new("audit.repaired").with("cut", last.len()),
                );
            }
            log.terminate()?;
            last.push(b'\n');
        }

        let len = log.stamp()?.len;
        match position_at(len, &last) {
            Ok(head) if mark.as_ref().map_or(Ok(true), |mark| log.holds(mark))? => Ok(head),
            Err(Flaw::Newer(version)) => Err(Error::newer_format(self.path.display(), version, 1)),
            found => {
                let seq = found.ok().into_iter().chain(mark).map(|at| at.seq).max().unwrap_or(0);
                let hash = format!("{CHAIN_BROKEN}{}", hex::encode(Sha256::digest(&last)));
                Ok(Position { offset: len, seq, hash })
            }
        }
    }
}

impl AuditSink for JsonlAuditSink {
    fn append(&self, ts: i64, event: &Event) -> Result<()> {
        hooks::point(&format!("audit.{}", event.action))?;
        let log = Journal::open_or_create(&self.path)?;
        let head = match lock(&self.last).take() {
            Some((stamp, head)) if stamp == log.stamp()? => head,
            _ => self.head(&log, ts)?,
        };
        let end = write(&log, &head, ts, event)?;
        *lock(&self.last) = log.stamp().ok().map(|stamp| (stamp, end));
        Ok(())
    }
}

fn write(log: &Journal, head: &Position, ts: i64, event: &Event) -> Result<Position> {
    let entry = event.to_entry(ts)?;
    if !event.synced {
        return log.append_unsynced(head, &entry);
    }
    let (_, position) = log.append(head, &entry)?;
    log.set_mark(&position)?;
    Ok(position)
}

pub(super) fn last_line(log: &Journal, end: u64) -> Result<Vec<u8>> {
    let line = log.line_before(end, USUAL_ENTRY_BYTES)?;
    if (line.len() as u64) < USUAL_ENTRY_BYTES {
        return Ok(line);
    }
    log.line_before(end, MAX_ENTRY_BYTES)
}

fn position_at(offset: u64, last_line: &[u8]) -> Result<Position, Flaw> {
    if offset == 0 {
        return Ok(Position::start());
    }
    Link::of(last_line).map(|link| Position { offset, seq: link.seq, hash: link.hash })
}
