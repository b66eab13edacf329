//! Cutting a long text into overlapping passages. A vector is an average of its text, so one
//! sentence is lost in a passage much longer than these.

use std::ops::Range;

const MAX_TOKENS: usize = 64;
/// Only the last passage of a paragraph may be shorter.
const MIN_TOKENS: usize = 40;
/// A shorter paragraph, such as a heading, joins the next.
const MIN_PARAGRAPH_TOKENS: usize = 8;
/// A passage repeats whole sentences of the one before, up to this many tokens.
const MAX_OVERLAP: usize = 24;
/// What it repeats when no sentence starts so near.
const WORD_OVERLAP: usize = 12;
/// Bounds a "word" in scripts without spaces.
const MAX_WORD_BYTES: usize = 16;

/// Where a token starts and ends in its text, in bytes.
pub type Span = (usize, usize);

/// The tokens of each passage. There is always at least one passage.
pub fn split(text: &str, tokens: &[Span]) -> Vec<Range<usize>> {
    let (mut passages, mut start) = (Vec::new(), 0);
    for at in 1..tokens.len() {
        let follows_blank_line = gap(text, tokens, at).matches('\n').count() > 1;
        if follows_blank_line && at - start >= MIN_PARAGRAPH_TOKENS {
            passages.extend(split_paragraph(text, &tokens[..at], start));
            start = at;
        }
    }
    passages.extend(split_paragraph(text, tokens, start));
    passages
}

/// The bytes of each passage, for a model whose tokenizer is unknown.
pub fn word_passages(text: &str) -> Vec<Range<usize>> {
    let words = words(text);
    split(text, &words).into_iter().map(|passage| bytes(text, &words[passage])).collect()
}

/// From the first of the tokens to the last. Without any, all of the text.
pub fn bytes(text: &str, tokens: &[Span]) -> Range<usize> {
    tokens.first().zip(tokens.last()).map_or(0..text.len(), |(first, last)| first.0..last.1)
}

pub fn words(text: &str) -> Vec<Span> {
    let mut words: Vec<Span> = Vec::new();
    for (at, c) in text.char_indices().filter(|(_, c)| !c.is_whitespace()) {
        match words.last_mut() {
            Some((start, end)) if *end == at && at - *start < MAX_WORD_BYTES => {
                *end += c.len_utf8();
            }
            _ => words.push((at, at + c.len_utf8())),
        }
    }
    words
}

/// The paragraph runs from `start` to the last of `tokens`.
fn split_paragraph(text: &str, tokens: &[Span], mut start: usize) -> Vec<Range<usize>> {
    let starts_word = |&at: &usize| !gap(text, tokens, at).is_empty();
    let starts_sentence = |&at: &usize| {
        let before = text.get(..tokens[at - 1].1).unwrap_or("");
        let last = before.chars().rev().take(3).find(|c| !"\"')”’".contains(*c));
        match last {
            Some('。' | '！' | '？') => true,
            Some('.' | '!' | '?') => starts_word(&at),
            _ => false,
        }
    };

    let mut passages = Vec::new();
    while tokens.len() - start > MAX_TOKENS {
        let ends = || start + MIN_TOKENS..=start + MAX_TOKENS;
        let end = ends().rfind(starts_sentence).or_else(|| ends().rfind(starts_word));
        let end = end.unwrap_or(start + MAX_TOKENS);
        passages.push(start..end);
        start = (end - MAX_OVERLAP..end)
            .find(starts_sentence)
            .or_else(|| (end - WORD_OVERLAP..end).find(starts_word))
            .unwrap_or(end - WORD_OVERLAP);
    }
    passages.push(start..tokens.len());
    passages
}

/// What lies between a token and the one before it.
fn gap<'a>(text: &'a str, tokens: &[Span], at: usize) -> &'a str {
    text.get(tokens[at - 1].1..tokens[at].0).unwrap_or("")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn of_words(text: &str) -> Vec<&str> {
        word_passages(text).into_iter().map(|span| &text[span]).collect()
    }

    #[test]
    fn prose_is_cut_between_sentences() {
        let text = "She said \"version 1.2 of the plan is quite good.\" ".repeat(40);
        let passages = of_words(&text);
        assert!(passages.len() > 5);
        for passage in passages {
            assert!(passage.starts_with("She") && passage.ends_with("good.\""), "{passage}");
        }
        assert_eq!(of_words("Short. Whole."), ["Short. Whole."]);
    }

    #[test]
    fn a_paragraph_stands_alone_with_its_heading() {
        let first = "# Keys\n\nThe spare one is under the blue flowerpot.";
        assert_eq!(of_words(&format!("{first}\r\n\r\nRent is due.")), [first, "Rent is due."]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(64)
        })]

        #[test]
        fn passages_are_bounded_overlap_and_cover_the_text(text in "([aé語 .。\"]{0,900}\n{1,2}){0,4}") {
            let tokens = words(&text);
            let passages = split(&text, &tokens);
            prop_assert_eq!(passages.len(), of_words(&text).len());
            prop_assert_eq!((passages[0].start, passages.last().unwrap().end), (0, tokens.len()));
            prop_assert!(passages.iter().all(|passage| passage.len() <= MAX_TOKENS));
            for pair in passages.windows(2) {
                let ends_paragraph = gap(&text, &tokens, pair[0].end).matches('\n').count() > 1;
                prop_assert!(pair[1].start < pair[0].end + usize::from(ends_paragraph));
                prop_assert!(pair[1].start >= pair[0].start + MIN_PARAGRAPH_TOKENS);
            }
        }
    }
}
