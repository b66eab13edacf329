//! The home's audit chain in PostgreSQL. Each row is a line exactly as `audit.jsonl` would have it.

use sovr_core::{Error, Result};
use sovr_home::journal::{Journal, Position};
use sovr_home::postgres::{HOME_SCHEMA, Postgres, Session};
use sovr_home::{ScopeDir, hooks};

use super::{AUDIT_FILE, AuditSink, Event};

pub(super) const PAGE: usize = 500;

pub(crate) struct PostgresAuditSink(pub Postgres);

impl AuditSink for PostgresAuditSink {
    fn append(&self, ts: i64, event: &Event) -> Result<()> {
        hooks::point(&format!("audit.{}", event.action))?;
        self.0.session(&HOME_SCHEMA, |session| {
            let (line, head) = head(session)?.next_line(&event.to_entry(ts)?)?;
            store(session, &[line], &head)
        })
    }
}

/// Copies the log of `from` into a database that has none. Call it under both commit locks.
pub fn copy(from: &ScopeDir, to: &Postgres) -> Result<()> {
    let Some(log) = Journal::open(&from.file(AUDIT_FILE))? else { return Ok(()) };
    to.session(&HOME_SCHEMA, |session| {
        let (mut head, mut page) = (Position::start(), Vec::new());
        for line in log.lines(0)? {
            let line = line?;
            if !line.ends_with(b"\n") && head.could_be_torn_next(&line) {
                break;
            }
            head = head.follow(&line).map_err(|flaw| {
                let message =
                    format!("Line {} of {} {flaw}.", head.seq + 1, from.place(AUDIT_FILE));
                Error::corrupt(message, "Restore it from a copy.")
            })?;
            page.push(line);
            if page.len() == PAGE {
                store(session, &std::mem::take(&mut page), &head)?;
            }
        }
        store(session, &page, &head)
    })
}

/// The head is stored apart from the lines, so that deleting the newest lines leaves a visible gap.
pub(super) fn head(session: &Session) -> Result<Position> {
    let row = session.pairs::<i64, String>("SELECT seq, hash FROM audit_head", &[])?.pop();
    let (seq, hash) = row.ok_or_else(|| {
        Error::corrupt("The table audit_head is empty.", "Restore the database from a copy.")
    })?;
    Ok(Position { offset: 0, seq: seq.unsigned_abs(), hash })
}

/// Adds the lines that end at `head`, and moves the head, in one statement.
fn store(session: &Session, lines: &[Vec<u8>], head: &Position) -> Result<()> {
    let insert = "
        WITH moved AS (UPDATE audit_head SET seq = $2, hash = $3)
        INSERT INTO audit SELECT $2 - cardinality($1::bytea[]) + place, line
        FROM unnest($1::bytea[]) WITH ORDINALITY AS lines (line, place)";
    let seq = i64::try_from(head.seq).map_err(Error::internal)?;
    session.execute(insert, &[&lines, &seq, &head.hash]).map(drop)
}
