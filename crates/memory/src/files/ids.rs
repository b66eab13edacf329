//! The ids that a file and its parts may take, best first.

use std::iter;
use std::path::Component;

use super::stamp::fingerprint;
use super::walk::Source;
use crate::attribute::as_key;

const MAX_ID_BYTES: usize = 128;
const KEPT_AT_START: usize = 36;
const KEPT_AT_END: usize = 78;

/// Its name, then ever longer paths. A public collection learns of one more folder at most.
pub(super) fn for_file(source: &Source, is_public: bool) -> impl Iterator<Item = String> {
    let folders = source.path.components().rev().skip(source.name.split('/').count());
    let folders = folders.filter(|folder| matches!(folder, Component::Normal(_)));
    let longer = folders.take(if is_public { 1 } else { usize::MAX });
    let longer = longer.scan(source.name.clone(), |id, folder| {
        *id = format!("{}/{id}", folder.as_os_str().to_string_lossy());
        Some(id.clone())
    });
    let all = iter::once(source.name.clone()).chain(longer);
    all.chain(tagged(source.name.clone(), &source.tag)).map(|id| fitted(&id))
}

pub(super) fn for_part(file_id: &str, part: usize, tag: &str) -> impl Iterator<Item = String> {
    let id = format!("{file_id}#{part}");
    iter::once(id.clone()).chain(tagged(id, tag)).map(|id| fitted(&id))
}

/// The path itself if it can be an id, or else its start, a digest and its end.
pub(super) fn fitted(path: &str) -> String {
    if path.len() <= MAX_ID_BYTES && as_key(path).is_none() {
        return path.to_owned();
    }
    let (start, rest) = path.split_at(path.floor_char_boundary(KEPT_AT_START));
    let end = &rest[rest.ceil_char_boundary(rest.len().saturating_sub(KEPT_AT_END))..];
    format!("{start}~{}~{end}", fingerprint(path.as_bytes()))
}

/// `a/b/c`, `b/c` and `c`.
pub(super) fn endings(id: &str) -> impl Iterator<Item = &str> {
    iter::successors(Some(id), |id| id.split_once('/').map(|(_, rest)| rest))
}

fn tagged(id: String, tag: &str) -> impl Iterator<Item = String> {
    (1..).map(move |attempt: u64| format!("{id}~{tag}{attempt}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn paths_that_differ_anywhere_get_ids_that_fit_and_differ(
            start in "[a/é日]{0,90}",
            end in "[a/é日]{0,90}",
        ) {
            let [a, b] = ['x', 'y'].map(|middle| fitted(&format!("{start}{middle}{end}")));
            prop_assert!(a.len() <= MAX_ID_BYTES && a != b);
            prop_assert_eq!(fitted(&a), a);
        }
    }
}
