//! Cutting a text that is too long for one entity.

const PART_BYTES: usize = 32 << 10;
/// No better place to cut is worth a smaller part than this.
const MIN_PART_BYTES: usize = PART_BYTES / 2;
/// What a `str` holds on every backing.
const MAX_HEADING_BYTES: usize = 128;

pub(super) struct Part<'a> {
    pub text: &'a str,
    /// From 1.
    pub first_line: usize,
    /// In force at its start. The first part has none.
    pub heading: Option<&'a str>,
}

/// Where a part may begin, from the worst to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Boundary {
    Line,
    Paragraph,
    Heading,
}

/// A place in the text, and what the lines before it have set.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    offset: usize,
    lines_before: usize,
    heading: Option<&'a str>,
    /// The marks that opened the block of code that it is in.
    fence: Option<&'a str>,
}

/// One part if the text has at most `whole_bytes`. Lines end in LF.
pub(super) fn split(text: &str, whole_bytes: usize, has_headings: bool) -> Vec<Part<'_>> {
    if text.len() <= whole_bytes {
        return vec![Part { text, first_line: 1, heading: None }];
    }
    let (mut parts, mut start) = (Vec::new(), Place::default());
    while start.offset < text.len() {
        let end = next_cut(text, start, has_headings);
        let text = text[start.offset..end.offset].trim_end();
        if !text.is_empty() {
            let heading = start.heading.filter(|_| !parts.is_empty());
            parts.push(Part { text, first_line: start.lines_before + 1, heading });
        }
        start = end;
    }
    parts
}

/// The last of the best boundaries within a part's reach.
fn next_cut<'a>(text: &'a str, start: Place<'a>, has_headings: bool) -> Place<'a> {
    let limit = text.floor_char_boundary(start.offset + PART_BYTES);
    if limit == text.len() {
        return Place { offset: limit, ..start };
    }
    let (mut place, mut best, mut after_blank) = (start, None::<(Boundary, Place)>, false);
    for line in text[start.offset..limit].split_inclusive('\n') {
        let is_whole =
            line.ends_with('\n') && (place.offset == 0 || text[..place.offset].ends_with('\n'));
        let is_markup = has_headings && is_whole;
        let heading = heading_of(line).filter(|_| is_markup && place.fence.is_none());
        place.heading = heading.or(place.heading);
        let boundary = match heading {
            Some(_) => Boundary::Heading,
            None if after_blank && place.fence.is_none() => Boundary::Paragraph,
            None => Boundary::Line,
        };
        if place.offset - start.offset >= MIN_PART_BYTES
            && best.is_none_or(|(best, _)| boundary >= best)
        {
            best = Some((boundary, place));
        }
        if is_markup {
            place.fence = fence_after(line, place.fence);
        }
        after_blank = line.trim().is_empty();
        place.offset += line.len();
        place.lines_before += usize::from(line.ends_with('\n'));
    }
    best.map(|(_, place)| place).unwrap_or_else(|| {
        // The last line fills half of the part or more, so it is cut after a word.
        let from = text.ceil_char_boundary(start.offset + MIN_PART_BYTES);
        let space = text[from..limit].rfind([' ', '\n']);
        Place { offset: space.map_or(limit, |at| from + at + 1), ..place }
    })
}

fn heading_of(line: &str) -> Option<&str> {
    let rest = line.trim_start_matches('#');
    let is_marked = (1..=6).contains(&(line.len() - rest.len())) && rest.starts_with([' ', '\t']);
    let title = rest.trim();
    let title = title.trim_end_matches('#').strip_suffix(' ').unwrap_or(title).trim_end();
    (is_marked && !title.is_empty()).then(|| &title[..title.floor_char_boundary(MAX_HEADING_BYTES)])
}

fn fence_after<'a>(line: &'a str, open: Option<&'a str>) -> Option<&'a str> {
    let line = line.trim();
    let mark = if line.starts_with('~') { '~' } else { '`' };
    let (marks, rest) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    match open {
        Some(open) => (!(marks.starts_with(open) && rest.is_empty())).then_some(open),
        None => (marks.len() >= 3 && !rest.contains('`')).then_some(marks),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_cut_prefers_a_heading_and_a_comment_in_code_is_none() {
        let prose = "Some words.\n\n".repeat(1500);
        let text = format!("# One\n{prose}## C# ##\n{prose}```sh\n# comment\n```\n{prose}");
        let parts = split(&text, 0, true);
        let headings = Vec::from_iter(parts.iter().map(|part| part.heading));
        assert_eq!(headings, [None, Some("C#"), Some("C#")]);
        assert!(parts[1].text.starts_with("## C#") && parts[2].text.starts_with("Some"));
        assert!(split(&text, 0, false).iter().all(|part| part.heading.is_none()));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 48,
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn parts_hold_every_word_and_know_their_lines(
            runs in prop::collection::vec(("[#` \nx日]{1,6}", 1..9000_usize), 1..12),
        ) {
            let text: String = runs.iter().map(|(run, times)| run.repeat(*times)).collect();
            let parts = split(&text, 0, true);
            for part in &parts {
                prop_assert!(part.text.len() <= PART_BYTES && !part.text.trim().is_empty());
                let before = &text[..part.text.as_ptr().addr() - text.as_ptr().addr()];
                prop_assert_eq!(part.first_line, before.matches('\n').count() + 1);
            }
            let kept = parts.iter().flat_map(|part| part.text.split_whitespace());
            prop_assert!(String::from_iter(kept) == String::from_iter(text.split_whitespace()));
        }
    }
}
