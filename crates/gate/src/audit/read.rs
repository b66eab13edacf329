//! Reads and checks the audit log. Neither needs keys or changes it.

mod database;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sovr_core::Result;
use sovr_home::ScopeDir;
use sovr_home::journal::{self, Journal, Position};
use sovr_home::postgres::HOME_SCHEMA;
use sovr_keys::Keys;

use super::jsonl::last_line;
use super::{AUDIT_FILE, Checkpoint, SEALED};
use crate::sealed::{Sealed, damaged};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub seq: u64,
    pub ts: i64,
    pub action: String,
    pub details: Map<String, Value>,
    pub prev_hash: String,
    pub hash: String,
}

#[derive(Debug, Serialize)]
pub struct Verification {
    pub ok: bool,
    /// How many entries are valid, counted from the first.
    pub entries: u64,
    /// The hash of the last of them.
    pub head: String,
    /// The latest signed checkpoint. No signature protects the entries after it.
    pub checkpoint: Option<Checkpoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl Entry {
    /// The details that are in the clear.
    pub fn clear_details(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.details.iter().filter(|(key, _)| *key != SEALED)
    }

    /// Replaces the outline of each sealed detail with its decrypted value. This needs the vault's
    /// keys for a use of a secret, and the identity's keys for a purchase.
    pub fn unseal(&mut self, keys: &Keys) -> Result<()> {
        let all = self.details.get(SEALED).and_then(Value::as_object).cloned();
        for (key, sealed) in all.unwrap_or_default() {
            let sealed = Sealed::deserialize(sealed).map_err(|_| damaged())?;
            self.details.insert(key, sealed.open(keys)?.into());
        }
        self.details.shift_remove(SEALED);
        Ok(())
    }

    fn of(line: &[u8]) -> Self {
        let unreadable = |_| Self { action: "unreadable".to_owned(), ..Self::default() };
        serde_json::from_slice(line).unwrap_or_else(unreadable)
    }
}

/// The newest `limit` entries, oldest first. A line that is no entry has the action `unreadable`.
pub fn recent(dir: &ScopeDir, limit: usize) -> Result<Vec<Entry>> {
    let mut entries = search(dir, limit, |_| true)?;
    entries.reverse();
    Ok(entries)
}

/// The newest `limit` entries that are `wanted`, newest first.
pub fn search(dir: &ScopeDir, limit: usize, wanted: impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
    if let Some(database) = dir.database() {
        return self::database::search(database, limit, wanted);
    }
    let Some(log) = Journal::open(&dir.file(AUDIT_FILE))? else { return Ok(Vec::new()) };
    let mut end = log.stamp()?.len;
    let mut entries = Vec::new();
    while end > 0 && entries.len() < limit {
        let line = last_line(&log, end)?;
        end -= line.len() as u64;
        let entry = Entry::of(&line);
        entries.extend(wanted(&entry).then_some(entry));
    }
    Ok(entries)
}

/// Checks every link, and that the log still reaches as far as its checkpoint. `anchor` is a head
/// from an earlier check, kept outside the home: nothing up to it can have changed if it is found.
pub fn verify(dir: &ScopeDir, anchor: Option<&str>) -> Result<Verification> {
    let mut head = Position::start();
    let (checkpoint, forged) = match Checkpoint::latest(dir) {
        Err(error) if error.is_damage() => (None, Some(error.message)),
        latest => (latest?, None),
    };
    let problem = match dir.database() {
        Some(database) => database.session(&HOME_SCHEMA, |session| {
            self::database::first_problem(session, anchor, &mut head)
        })?,
        None => first_problem(&dir.file(AUDIT_FILE), anchor, checkpoint.as_ref(), &mut head)?,
    };
    let problem = problem.map(|problem| format!("{} {problem}.", dir.place(AUDIT_FILE))).or(forged);
    Ok(Verification {
        ok: problem.is_none(),
        entries: head.seq,
        head: head.hash,
        checkpoint,
        problem,
    })
}

fn first_problem(
    path: &Path,
    mut anchor: Option<&str>,
    checkpoint: Option<&Checkpoint>,
    head: &mut Position,
) -> Result<Option<String>> {
    // Read the mark first: a concurrent writer can only make the log longer than it says.
    let mark = journal::mark(path);
    let Some(log) = Journal::open(path)? else { return Ok(Some("is missing".to_owned())) };
    for line in log.lines(0)? {
        let line = line?;
        // An entry that is being written, or that a crash interrupted, never took effect.
        if !line.ends_with(b"\n") && head.could_be_torn_next(&line) {
            break;
        }
        match head.follow(&line) {
            Ok(next) => *head = next,
            Err(flaw) => return Ok(Some(format!("is broken: line {} {flaw}", head.seq + 1))),
        }
        anchor.take_if(|anchor| anchor.trim().eq_ignore_ascii_case(&head.hash));
    }
    let reached = Vec::from_iter(mark.iter().chain(checkpoint.map(|signed| &signed.position)));
    for mark in &reached {
        if mark.seq <= head.seq && !log.holds(mark)? {
            return Ok(Some(rewritten(mark)));
        }
    }
    Ok(shortfall(head, reached.into_iter().max_by_key(|mark| mark.seq), anchor))
}

fn rewritten(mark: &Position) -> String {
    format!("has been rewritten: entry {} is not the one that was logged", mark.seq)
}

/// What is missing from a valid chain that ends at `head`. `anchor` is given only if the chain did
/// not contain it.
fn shortfall(head: &Position, mark: Option<&Position>, anchor: Option<&str>) -> Option<String> {
    match mark {
        Some(mark) if mark.seq > head.seq => {
            Some(format!("has been cut: it had {} entries and has {}", mark.seq, head.seq))
        }
        _ if anchor.is_some() => {
            Some("has been cut or rewritten: no entry has the anchor's hash".to_owned())
        }
        _ if head.seq == 0 => Some("is empty".to_owned()),
        _ => None,
    }
}
