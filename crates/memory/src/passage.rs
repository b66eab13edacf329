//! The part of a document that a hit shows.

use std::ops::Range;

use sovr_index::{Vector, cosine};

use crate::Scalar;
use crate::api::Passage;
use crate::embed::passages::word_passages;
use crate::labels::{FIRST_LINE, HEADING};
use crate::ranking::{TextQuery, Weights};
use crate::store::Stored;
use crate::words::Analyzer;

/// A document up to this size is shown whole.
const WHOLE_BYTES: usize = 1000;
/// What matched is shown with the rest of its paragraph, up to this size.
const WINDOW_BYTES: usize = 640;
const MAX_HEADING_BYTES: usize = 120;
/// What the query's words count for, beside a cosine.
const WORDS_SHARE: f32 = 0.4;
/// Files in which `#` begins a comment, and not a heading.
const COMMENTED: [&str; 20] = [
    "py", "pyi", "sh", "bash", "zsh", "rb", "pl", "r", "toml", "yaml", "yml", "ini", "conf", "cfg",
    "tf", "nix", "mk", "cmake", "ex", "jl",
];

/// `None` if the entity has no document. `weights` are empty where words do not count.
pub(crate) fn best(stored: &Stored, query: &TextQuery, weights: &Weights) -> Option<Passage> {
    let document = stored.document.as_deref()?;
    let shown = match document.len() {
        ..=WHOLE_BYTES => 0..document.len(),
        _ => best_window(stored, document, query, weights)?,
    };
    let attribute = |name: &str| stored.record.attributes.get(name);
    let (first_line, inherited) = match (attribute(FIRST_LINE), attribute(HEADING)) {
        (Some(Scalar::I32(line @ 1..)), Some(Scalar::Str(heading))) => (*line, Some(&**heading)),
        (Some(Scalar::I32(line @ 1..)), _) => (*line, None),
        _ => (1, None),
    };
    let heading = heading(&stored.record.id, document, shown.start).or(inherited);
    Some(Passage {
        offset: shown.start,
        line: first_line.unsigned_abs() as usize + document[..shown.start].matches('\n').count(),
        heading: heading.map(|text| text[..text.floor_char_boundary(MAX_HEADING_BYTES)].to_owned()),
        text: document[shown].to_owned(),
    })
}

fn best_window(
    stored: &Stored,
    document: &str,
    query: &TextQuery,
    weights: &Weights,
) -> Option<Range<usize>> {
    let by_vector = with_vectors(stored, document, query);
    // Without a vector for each passage, words have to choose, even in a search by vector.
    let even = (by_vector.is_none() && weights.terms.is_empty())
        .then(|| Weights::new(query, 1, std::iter::repeat(1)));
    let weights = even.as_ref().unwrap_or(weights);
    let mut uses = Vec::new();
    if !weights.terms.is_empty() {
        Analyzer::default().each(document, &mut |term| {
            let place = query.terms.iter().position(|wanted| wanted.text == term.text);
            uses.extend(place.map(|place| (term.offset, place)));
        });
        uses.sort_unstable();
    }
    let possible: f32 = weights.terms.iter().map(|term| term.bm25).sum();
    let words_in = |span: &Range<usize>| {
        let [from, to] =
            [span.start, span.end].map(|end| uses.partition_point(|(at, _)| *at < end));
        let mut present = Vec::from_iter(uses[from..to].iter().map(|(_, place)| *place));
        present.sort_unstable();
        present.dedup();
        let worth = present.into_iter().map(|place| weights.terms[place]);
        worth.map(|term| WORDS_SHARE * term.bm25 / possible + term.identifiers).sum::<f32>()
    };
    let by_words = || word_passages(document).into_iter().map(|span| (span, 0.0)).collect();
    let scored = by_vector.unwrap_or_else(by_words).into_iter().map(|(span, meaning)| {
        let window = widened(document, span.clone());
        (meaning + (words_in(&span) + words_in(&window)) / 2.0, window)
    });
    // Reversed, so that the first of equals wins.
    scored.rev().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, window)| window)
}

/// Each passage with what its vector earns, if each has one of its own.
fn with_vectors(
    stored: &Stored,
    document: &str,
    query: &TextQuery,
) -> Option<Vec<(Range<usize>, f32)>> {
    let query = query.embedding.as_ref().filter(|_| stored.vectors.len() > 1)?;
    let recorded = stored.record.passages.iter().map(|[start, end]| *start as usize..*end as usize);
    let spans = match recorded.len() {
        // Version 0.1 did not record them.
        0 => query.embedder.passages(document),
        _ => recorded.collect(),
    };
    let fits = spans.len() == stored.vectors.len()
        && spans.iter().all(|span| document.get(span.clone()).is_some());
    let earned = |vector: &Vector| query.trust * cosine(&query.vector, &dense(vector));
    fits.then(|| spans.into_iter().zip(stored.vectors.iter().map(earned)).collect())
}

pub(crate) fn dense(vector: &Vector) -> Vec<f32> {
    match vector {
        Vector::F32(values) => values.clone(),
        Vector::F16(values) => values.iter().map(|value| value.to_f32()).collect(),
        Vector::Bits { .. } | Vector::Sparse { .. } => Vec::new(),
    }
}

/// Takes in the text around `span`, as far as the ends of its paragraph, or else of a line, a
/// sentence or a word.
fn widened(document: &str, span: Range<usize>) -> Range<usize> {
    const BREAKS: [&str; 5] = ["\n", ". ", "。", "; ", " "];
    let end = span.end.min(document.floor_char_boundary(span.start + WHOLE_BYTES));
    let room = WINDOW_BYTES.saturating_sub(end - span.start);

    let least = document.ceil_char_boundary(span.start.saturating_sub(room / 2));
    let before = &document[least..span.start];
    let after_break = |mark: &&str| before.find(mark).map(|at| at + mark.len());
    let paragraph =
        ["\n\n", "\n\r\n"].iter().filter_map(|gap| Some(before.rfind(gap)? + gap.len()));
    let start = least
        + (paragraph.max().or((least == 0).then_some(0)))
            .or_else(|| BREAKS.iter().find_map(after_break))
            .unwrap_or(0);

    let most = document.floor_char_boundary(end + room.saturating_sub(span.start - start));
    let after = &document[end..most];
    let at_break = |mark: &&str| after.rfind(mark).map(|at| at + mark.len());
    let paragraph = ["\n\n", "\n\r\n"].iter().filter_map(|gap| after.find(gap));
    let more = (paragraph.min().or((most == document.len()).then_some(after.len())))
        .or_else(|| BREAKS.iter().find_map(at_break))
        .unwrap_or(after.len());
    start..start + document[start..end + more].trim_end().len()
}

/// The last Markdown heading before the text that begins at `start`, or that this text opens with.
fn heading<'a>(id: &str, document: &'a str, start: usize) -> Option<&'a str> {
    let extension = id.split('#').next().and_then(|name| name.rsplit_once('.')).map(|it| it.1);
    if document.starts_with("#!") || extension.is_some_and(|it| COMMENTED.contains(&it)) {
        return None;
    }
    let (mut found, mut is_fenced, mut offset) = (None, false, 0);
    let mut lines = document.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        offset += line.len();
        let text = line.trim_start_matches('#');
        is_fenced ^= ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
        let is_marked = (1..=6).contains(&(line.len() - text.len())) && text.starts_with(' ');
        let is_underlined = lines.peek().is_some_and(|next| is_rule(next)) && !line.contains(':');
        if !is_fenced && !text.trim().is_empty() && (is_marked || is_underlined) {
            found = Some(text.trim().trim_end_matches(" #"));
        } else if offset > start && !line.trim().is_empty() {
            break;
        }
    }
    found
}

fn is_rule(line: &str) -> bool {
    let line = line.trim_end();
    line.len() > 2 && ['=', '-'].iter().any(|mark| line.chars().all(|c| c == *mark))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shown(document: &str, text: &str) -> Passage {
        let query = TextQuery::new(text, &[], None);
        let weights = Weights::new(&query, 10, std::iter::repeat(1));
        let stored = Stored { document: Some(document.to_owned()), ..Stored::default() };
        best(&stored, &query, &weights).unwrap()
    }

    #[test]
    fn a_passage_is_the_paragraph_that_matched_under_its_heading() {
        let filler = "Nothing of note is said in this paragraph at all.\n\n".repeat(30);
        let fact = "The spare key is under the blue flowerpot.\nAsk the neighbour first.";
        let code = "```sh\n# not a heading, though it looks much like one\n```";
        let document = format!(
            "# House\n\n{filler}Keys\n----\n\n{filler}{code}\n\n{fact}\n\n## Rent\n\n{filler}"
        );
        for document in [document.replace('\n', "\r\n"), document] {
            let Passage { text, offset, line, heading } = shown(&document, "spare keys");
            assert_eq!(
                (text.replace('\r', ""), line, heading.as_deref()),
                (fact.to_owned(), 130, Some("Keys"))
            );
            assert!(document[offset..].starts_with(&text));
            assert_eq!(shown(&document, "rent").heading.as_deref(), Some("Rent"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(48)
        })]

        #[test]
        fn a_passage_is_a_bounded_slice_with_the_word_that_was_sought(
            before in "[aé語 .。#\r\n]{0,1500}",
            after in "[aé語 .。#\r\n]{0,1500}",
        ) {
            let document = format!("{before} needle {after}");
            let Passage { text, offset, .. } = shown(&document, "needle");
            prop_assert!(text.contains("needle") && text.len() <= WHOLE_BYTES);
            prop_assert!(document[offset..].starts_with(&text));
        }
    }
}
