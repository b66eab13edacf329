//! The outcome for each member of a group, within the size of a result.

use serde::Serialize;
use sovr_core::result_size::{RESULT_BYTES, fitting, fitting_start, json_bytes};
use sovr_core::{Code, Error};
use sovr_messaging::{Posted, State};

use crate::pages::Size;

const EXAMPLE_BYTES: usize = 400;

#[derive(Debug, Serialize)]
pub struct GroupResults {
    results: Vec<MemberResult>,
    /// The members that `results` has no room for. All were tried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    others: Vec<Alike>,
}

#[derive(Debug, Serialize)]
pub(crate) struct MemberResult {
    pub member: String,
    pub ok: bool,
    #[serde(flatten)]
    pub posted: Option<Posted>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

/// Members with the same outcome.
#[derive(Debug, Serialize)]
struct Alike {
    #[serde(flatten)]
    outcome: Outcome,
    /// The start of the first one's error or note.
    #[serde(skip_serializing_if = "Option::is_none")]
    example: Option<String>,
    /// Where they stand in `members`, from 0.
    positions: Vec<usize>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Outcome {
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duplicate: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Code>,
    /// Notes are told apart by kind, since their words could differ for every member.
    #[serde(skip)]
    has_note: bool,
    #[serde(skip)]
    not_dialled: bool,
}

impl GroupResults {
    /// Gives up to `limit` results in full.
    pub(crate) fn new(mut results: Vec<MemberResult>, limit: Option<usize>) -> Self {
        let wanted = limit.unwrap_or(usize::MAX);
        let all_fit = wanted >= results.len() && json_bytes(&results) + 20 <= RESULT_BYTES;
        let shown = match Size::of(limit) {
            Size::Default if !all_fit => wanted.min(fitting_beside_others(&results)),
            _ => wanted,
        };
        let others = summarise(&results, shown);
        results.truncate(shown);
        Self { results, others }
    }
}

fn fitting_beside_others(results: &[MemberResult]) -> usize {
    // Later examples can be longer than the first ones.
    let others = summarise(results, 0);
    let room = RESULT_BYTES - 40;
    let room = room.saturating_sub(json_bytes(&others) + others.len() * EXAMPLE_BYTES);
    let first_fits = results.first().is_some_and(|first| json_bytes(first) < room);
    if first_fits { fitting(results, room) } else { 0 }
}

fn summarise(results: &[MemberResult], from: usize) -> Vec<Alike> {
    let mut kinds: Vec<Alike> = Vec::new();
    for (position, MemberResult { ok, posted, error, .. }) in results.iter().enumerate().skip(from)
    {
        let outcome = Outcome {
            ok: *ok,
            state: posted.as_ref().map(|posted| posted.state),
            duplicate: posted.as_ref().map(|posted| posted.duplicate),
            code: error.as_ref().map(|error| error.code),
            has_note: posted.as_ref().is_some_and(|posted| posted.note.is_some()),
            not_dialled: posted.as_ref().is_some_and(|posted| posted.not_dialled),
        };
        if let Some(alike) = kinds.iter_mut().find(|alike| alike.outcome == outcome) {
            alike.positions.push(position);
            continue;
        }
        let words = error.as_ref().map(Error::to_string).or_else(|| posted.as_ref()?.note.clone());
        let example = words.map(|words| fitting_start(&words, EXAMPLE_BYTES - 20).to_owned());
        kinds.push(Alike { outcome, example, positions: vec![position] });
    }
    kinds
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sovr_keys::{Keys, Phrase};

    use super::*;

    #[test]
    fn a_low_limit_keeps_the_size_and_a_note_past_the_cut_is_still_told() {
        let to = Keys::derive(&Phrase::generate().unwrap()).unwrap().address().clone();
        let result = |place| {
            let not_dialled = place == 45;
            let note = not_dialled.then(|| "was not dialled".to_owned());
            let (id, to, state) = (sovr_keys::random_id().unwrap(), to.clone(), State::Sent);
            let posted = Some(Posted { id, to, state, duplicate: false, note, not_dialled });
            MemberResult { member: "m".repeat(300), ok: true, posted, error: None }
        };
        let shown = json!(GroupResults::new((0..50).map(result).collect(), Some(50)));
        assert!(json_bytes(&shown) <= RESULT_BYTES);
        let noted = &shown["others"][1];
        assert_eq!(noted["example"], "was not dialled");
        assert_eq!(noted["positions"], json!([45]));
    }
}
