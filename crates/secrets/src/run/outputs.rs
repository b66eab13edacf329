//! Long output, a page at a time. A command cannot be run again for the rest, so that is kept in
//! memory, scrubbed, and in a `shared` vault where the next call may reach another replica.

use std::collections::VecDeque;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use sovr_core::result_size::{RESULT_BYTES, fitting_start, json_bytes};
use sovr_core::{Error, MINUTE_MS, Result, lock};
use sovr_home::clock;

use super::wire::{Output, PerStream, Ran};
use crate::{AnswerName, Vault, invalid};

const MAX_CHAR_BYTES: usize = 4;
const KEPT_PER_CALLER: usize = 8;
const KEPT_IN_ALL: usize = 64;
const SHARED_MS: i64 = 60 * MINUTE_MS;
/// For `nextCursor` and [`READ_ON`].
const CURSOR_BYTES: usize = 200;
const READ_ON: &str =
    "For more, repeat this call with cursor set to nextCursor. That runs nothing.";

/// How much of each stream a result holds: a program's own limit, or else what a model takes.
#[derive(Clone, Copy)]
pub struct OutputPortion(Option<usize>);

/// A command's result, with one portion of its output.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OutputPage {
    #[serde(flatten)]
    ran: Ran,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_bytes: Option<PerStream>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

/// Oldest first. Its methods block.
#[derive(Default)]
pub struct Outputs(Mutex<VecDeque<Kept>>);

#[derive(Serialize, Deserialize)]
struct Kept {
    id: String,
    who: String,
    /// The result, with its streams left empty.
    head: Ran,
    streams: [String; 2],
}

impl OutputPortion {
    /// The most of a stream that is kept.
    pub const MAX_BYTES: usize = 1 << 20;

    pub fn new(max_bytes: Option<usize>) -> Result<Self> {
        // Models that must fill in every field put a zero there.
        match max_bytes.filter(|bytes| *bytes > 0) {
            Some(bytes) if !(MAX_CHAR_BYTES..=Self::MAX_BYTES).contains(&bytes) => {
                let most = Self::MAX_BYTES;
                let message = format!("maxBytes is {bytes}; it takes {MAX_CHAR_BYTES} to {most}.");
                Err(invalid(message, "Leave it out. Nothing was run."))
            }
            max_bytes => Ok(Self(max_bytes)),
        }
    }
}

impl Outputs {
    /// The start of a command's result. The rest is kept for [`Self::read_on`], also in `shared`.
    pub fn first_page(
        &self,
        who: &str,
        shared: Option<&Vault>,
        mut head: Ran,
        portion: OutputPortion,
    ) -> Result<OutputPage> {
        let Some(Output { stdout, stderr, .. }) = &mut head.output else {
            return Ok(OutputPage { ran: head, ..OutputPage::default() });
        };
        let streams = [stdout, stderr].map(std::mem::take);
        if head.truncated && head.hint.is_none() {
            head.hint =
                Some("The end of the output was not kept. Have the command print less.".into());
        }
        let id = sovr_keys::random_id()?.to_string();
        let kept = Kept { id, who: who.to_owned(), head, streams };
        let page = kept.page([0, 0], portion).ok_or_else(|| Error::internal("no first page"))?;
        if page.next_cursor.is_some() {
            let (name, until) = (shared_name(who, &kept.id), clock::now().wall + SHARED_MS);
            // The command has run, so a failure here must not keep its result from the caller.
            if let Some(Err(error)) = shared.map(|vault| vault.share_answer(&name, &kept, until)) {
                tracing::warn!("{error}");
            }
            let mut all = lock(&self.0);
            let own = Vec::from_iter((0..all.len()).filter(|place| all[*place].who == who));
            if own.len() >= KEPT_PER_CALLER {
                all.remove(own[0]);
            } else if all.len() >= KEPT_IN_ALL {
                all.pop_front();
            }
            all.push_back(kept);
        }
        Ok(page)
    }

    pub fn read_on(
        &self,
        who: &str,
        shared: Option<&Vault>,
        cursor: &str,
        portion: OutputPortion,
    ) -> Result<OutputPage> {
        let (id, places) = cursor.trim().split_once('.').unwrap_or_default();
        let page_of = |kept: &Kept| {
            let (stdout, stderr) = places.split_once('.')?;
            kept.page([stdout.parse().ok()?, stderr.parse().ok()?], portion)
        };
        let mut page =
            lock(&self.0).iter().find(|it| it.id == id && it.who == who).and_then(page_of);
        if let (None, Some(vault)) = (&page, shared) {
            page = vault.shared_answer(&shared_name(who, id))?.and_then(|(kept, _)| page_of(&kept));
        }
        page.ok_or_else(|| {
            Error::not_found(
                format!("No output is kept for this cursor: a running server has only your last {KEPT_PER_CALLER} long ones. Nothing was run."),
                "Give nextCursor as it came. Without a cursor, the command runs again.",
            )
        })
    }
}

fn shared_name(who: &str, id: &str) -> AnswerName {
    AnswerName { who: who.to_owned(), request: format!("output/{id}"), key: None }
}

impl Kept {
    /// `None` if these are no places in the streams.
    fn page(
        &self,
        from: [usize; 2],
        OutputPortion(max_bytes): OutputPortion,
    ) -> Option<OutputPage> {
        let [stdout, stderr] = &self.streams;
        let rest = [stdout.get(from[0]..)?, stderr.get(from[1]..)?];
        let output_bytes = Some(PerStream { stdout: stdout.len(), stderr: stderr.len() });
        let mut page = OutputPage { ran: self.head.clone(), output_bytes, ..OutputPage::default() };
        let shown = match max_bytes {
            Some(bytes) => rest.map(|text| &text[..text.floor_char_boundary(bytes)]),
            None => {
                // Each stream has half of the room, and what the other leaves.
                let room = RESULT_BYTES.saturating_sub(json_bytes(&page) + CURSOR_BYTES).max(100);
                let left_by = |other: &str| room + 2 - json_bytes(&other);
                let first = fitting_start(rest[0], left_by(fitting_start(rest[1], room / 2)));
                [first, fitting_start(rest[1], left_by(first))]
            }
        };
        let output = page.ran.output.as_mut()?;
        (output.stdout, output.stderr) = (shown[0].into(), shown[1].into());
        if shown != rest {
            let [out, err] = [0, 1].map(|stream| from[stream] + shown[stream].len());
            page.ran.truncated = true;
            page.next_cursor = format!("{}.{out}.{err}", self.id).into();
            page.note = READ_ON.into();
        }
        Some(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_serves_only_its_caller_and_only_the_latest_outputs() {
        let (outputs, portion) = (Outputs::default(), OutputPortion(Some(4)));
        let run = |who| {
            let output = Some(Output { stdout: "abcédf".into(), ..Output::default() });
            let ran = Ran { output, ..Ran::default() };
            let page = outputs.first_page(who, None, ran, portion).unwrap();
            page.next_cursor.unwrap()
        };
        let (alices, bobs) = (run("alice"), run("bob"));
        let rest = |who, cursor: &str| {
            outputs.read_on(who, None, cursor, portion).ok()?.ran.output.map(|it| it.stdout)
        };
        assert_eq!(rest("alice", &alices).unwrap(), "édf");
        assert_eq!(rest("bob", &alices), None);
        for wrong in [".4.0", ".99.0", ".3"] {
            assert_eq!(rest("alice", &alices.replace(".3.0", wrong)), None);
        }
        (0..KEPT_PER_CALLER).for_each(|_| drop(run("alice")));
        assert!(rest("alice", &alices).is_none() && rest("bob", &bobs).is_some());
    }
}
