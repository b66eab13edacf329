//! The everyday tools of an identity's private memory.

use serde_json::json;
use sovr_agent::arguments;
use sovr_agent::memory::notes::{NewNote, NoteQuery, NotesFound};
use sovr_agent::memory::{Memory, PRIVATE_COLLECTION, Purpose};
use sovr_core::result_size::{RESULT_BYTES, fitting, json_bytes};

use super::memory::reading;
use super::{Call, Effect, Reply, Run, Tool, non_blank, reply};

/// A caller who asks for more notes than these gets as much room for each.
const DEFAULT_LIMIT: usize = 10;
/// For a cursor, and the names of the result's fields.
const ENVELOPE_BYTES: usize = 200;
const PASSAGE_HINT: &str = "Where there is a passage, text is only that part of the note. \
    arkivector_get reads on: collection \"memory\", ref the id, and an offset.";
const NEAR_HINT: &str = "If a near note is now stale, forget it. To replace one, save with its id.";

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "sovr_memory_save",
        description: "Remember a fact, decision or preference in your private memory. Gives near \
            notes, which may be stale.",
        effect: Effect::Switches,
        handler: &Run(save),
    },
    Tool {
        name: "sovr_memory_search",
        description: "Recall your notes by meaning, words and any date in the query. Without a \
            query, lists the newest.",
        effect: Effect::Reads,
        handler: &Run(|call, args| reading(search(call, args))),
    },
    Tool {
        name: "sovr_memory_forget",
        description: "Delete notes.",
        effect: Effect::Removes,
        handler: &Run(forget),
    },
];

arguments! {
    struct Save {
        text: String = "The note.",
        id: Option<String> = "Of a note to replace, or a new one.",
        tags: Option<Vec<String>> = "Labels.",
        at: Option<String> = "Its date or time. Default now.",
        thread: Option<String> = "Names a conversation.",
    }

    struct Search {
        query: Option<String> = "A question or words.",
        limit: Option<usize> = "Default 10.",
        since: Option<String> = "A date or time.",
        until: Option<String> = "Inclusive.",
        tags: Option<Vec<String>> = "All must match.",
        cursor: Option<String> = "From the last page.",
    }

    struct Forget {
        ids: Vec<String> = "Their ids.",
    }
}

async fn save(call: Call, Save { text, id, tags, at, thread }: Save) -> Reply {
    let memory = call.open(PRIVATE_COLLECTION, Purpose::Write { entities: 1 }).await?;
    let note =
        NewNote { text, id: non_blank(id), tags, at: non_blank(at), thread: non_blank(thread) };
    let mut saved = memory.for_tool_call().save_note(note).await?;
    saved.near.truncate(fitting(&saved.near, RESULT_BYTES / 2));
    let mut result = json!(saved);
    if !saved.near.is_empty() {
        (result["hint"], result["untrusted"]) = (NEAR_HINT.into(), true.into());
    }
    reply(result)
}

async fn search(call: Call, Search { query, limit, since, until, tags, cursor }: Search) -> Reply {
    let [since, until, cursor] = [since, until, cursor].map(non_blank);
    let request = NoteQuery { query, limit, since, until, tags: tags.unwrap_or_default(), cursor };
    let search = |memory: Memory| async move { memory.search_notes(request).await };
    let NotesFound { notes, has_more, notice } = call.read(PRIVATE_COLLECTION, search).await?;
    let (mut notes, cursors): (Vec<_>, Vec<_>) = notes.into_iter().unzip();

    let room = RESULT_BYTES * notes.len().max(DEFAULT_LIMIT) / DEFAULT_LIMIT;
    let count = fitting(&notes, room - ENVELOPE_BYTES - json_bytes(&(&notice, PASSAGE_HINT)));
    notes.truncate(count);
    let mut result = json!({ "results": notes, "untrusted": true });
    if has_more || count < cursors.len() {
        result["cursor"] = cursors[..count].last().cloned().into();
    }
    if notes.iter().any(|note| note.passage.is_some()) {
        result["hint"] = PASSAGE_HINT.into();
    }
    if let Some(notice) = notice {
        result["notice"] = notice.into();
    }
    reply(result)
}

async fn forget(call: Call, Forget { ids }: Forget) -> Reply {
    let memory = call.open(PRIVATE_COLLECTION, Purpose::Delete { entities: ids.len() }).await?;
    let mut outcome = memory.forget_notes(ids).await?;
    if json_bytes(&outcome) <= RESULT_BYTES {
        return reply(outcome);
    }
    let counts =
        json!({ "forgotten": outcome.forgotten.len(), "notFound": outcome.not_found.len() });
    for ids in [&mut outcome.forgotten, &mut outcome.not_found] {
        ids.truncate(fitting(ids.iter(), RESULT_BYTES / 2 - ENVELOPE_BYTES));
    }
    let mut result = json!(outcome);
    (result["counts"], result["hint"]) =
        (counts, "The lists are cut. counts has their lengths.".into());
    reply(result)
}
