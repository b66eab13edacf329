//! An identity's signature on the length and latest hash of its log. Rewriting or cutting earlier
//! entries needs the identity's key, and a checkpoint that was kept elsewhere detects even that.

use serde::{Deserialize, Serialize};
use sovr_core::{Error, Result};
use sovr_home::journal::{Journal, Position};
use sovr_home::{ScopeDir, clock};
use sovr_keys::{Keys, statement};

use super::AUDIT_FILE;
use crate::freeze::COMMIT_LOCK;

pub const CHECKPOINT_FILE: &str = "audit-checkpoint.json";
const FORM: &str = "checkpoint";
const REPAIR: &str = "If you know why, delete it, and the next server signs the log as it is then.";

#[derive(Debug, Clone, Serialize)]
pub struct Checkpoint {
    /// The whole signed statement, to keep outside the home.
    pub signed: String,
    pub ts: i64,
    #[serde(flatten)]
    pub position: Position,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    ts: i64,
    position: Position,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    checkpoint: String,
}

impl Checkpoint {
    pub fn parse(dir: &ScopeDir, text: &str) -> Result<Self> {
        let checked = statement::check::<Claims>(FORM, text)?;
        if Some(&checked.signer) != dir.scope().address() {
            let message =
                format!("That checkpoint is of {}, not of {}.", checked.signer, dir.selector());
            return Err(Error::invalid(message, "Give one from this identity's own log."));
        }
        let Claims { ts, position } = checked.claims;
        Ok(Self { signed: checked.signed, ts, position })
    }

    pub fn latest(dir: &ScopeDir) -> Result<Option<Self>> {
        let parse = |stored: Stored| {
            let unsigned =
                || format!("{} is not signed by this identity.", dir.place(CHECKPOINT_FILE));
            Self::parse(dir, &stored.checkpoint).map_err(|_| Error::corrupt(unsigned(), REPAIR))
        };
        dir.read_json(CHECKPOINT_FILE, REPAIR)?.map(parse).transpose()
    }

    /// Signs the log's head, but only if the log continues from the last checkpoint, so that a
    /// server never signs a log that someone has rewritten. This blocks, and holds the lock only to
    /// write.
    pub fn sign(dir: &ScopeDir, keys: &Keys) -> Result<()> {
        let Some(log) = Journal::open(&dir.file(AUDIT_FILE))? else { return Ok(()) };
        let last = Checkpoint::latest(dir)?.map_or_else(Position::start, |last| last.position);
        if last.seq > 0 && !log.holds(&last)? {
            let message = format!("{} no longer matches its checkpoint.", dir.place(AUDIT_FILE));
            return Err(Error::corrupt(message, "The owner can run `sovr audit verify`."));
        }
        let mut position = last.clone();
        for line in log.lines(last.offset)? {
            let line = line?;
            let Some(next) = position.follow(&line).ok().filter(|_| line.ends_with(b"\n")) else {
                break;
            };
            position = next;
        }
        if position == last {
            return Ok(());
        }
        // The entries must be on disk before the checkpoint that covers them.
        log.sync()?;
        dir.locked(COMMIT_LOCK, || {
            let is_held = log.holds(&position)?;
            if !is_held
                || Checkpoint::latest(dir)?.is_some_and(|it| it.position.seq >= position.seq)
            {
                return Ok(());
            }
            let checkpoint =
                statement::sign(keys, FORM, &Claims { ts: clock::now().wall, position })?;
            dir.write_json(CHECKPOINT_FILE, &Stored { checkpoint })
        })
    }
}
