//! Reads and checks the home's log in PostgreSQL.

use sovr_core::Result;
use sovr_home::journal::Position;
use sovr_home::postgres::{HOME_SCHEMA, Postgres, Session};

use super::{Entry, rewritten, shortfall};
use crate::audit::postgres::{PAGE, head};

pub(super) fn search(
    database: &Postgres,
    limit: usize,
    wanted: impl Fn(&Entry) -> bool,
) -> Result<Vec<Entry>> {
    let select = "SELECT seq, line FROM audit WHERE seq < $1 ORDER BY seq DESC LIMIT $2";
    let (mut before, mut entries) = (i64::MAX, Vec::new());
    while entries.len() < limit {
        let page: Vec<(i64, Vec<u8>)> = database
            .session(&HOME_SCHEMA, |session| session.pairs(select, &[&before, &(PAGE as i64)]))?;
        let Some((oldest, _)) = page.last() else { break };
        before = *oldest;
        entries.extend(page.iter().map(|(_, line)| Entry::of(line)).filter(&wanted));
    }
    entries.truncate(limit);
    Ok(entries)
}

/// Checks the chain, and advances `reached` to the last valid entry.
pub(super) fn first_problem(
    session: &Session,
    mut anchor: Option<&str>,
    reached: &mut Position,
) -> Result<Option<String>> {
    // Read first: a writer beside us only ever moves the log past it.
    let mark = head(session)?;
    let select = "SELECT seq, line FROM audit WHERE seq > $1 ORDER BY seq LIMIT $2";
    let mut after = i64::MIN;
    loop {
        let page: Vec<(i64, Vec<u8>)> = session.pairs(select, &[&after, &(PAGE as i64)])?;
        let Some((newest, _)) = page.last() else { break };
        after = *newest;
        for (_, line) in &page {
            match reached.follow(line) {
                Ok(next) => *reached = next,
                Err(flaw) => {
                    return Ok(Some(format!("is broken: line {} {flaw}", reached.seq + 1)));
                }
            }
            if reached.seq == mark.seq && reached.hash != mark.hash {
                return Ok(Some(rewritten(&mark)));
            }
            anchor.take_if(|anchor| anchor.trim().eq_ignore_ascii_case(&reached.hash));
        }
    }
    Ok(shortfall(reached, Some(&mark), anchor))
}
